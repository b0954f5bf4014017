//! Sending to one peer past its queue, for protocols that bound what is on its way themselves.

use fanwire_zmtp::frame;

use super::Engine;
use crate::queue::Run;
use crate::{PeerId, Reason};

/// More than any honest peer leaves unread, besides one message.
const BACKLOG: usize = 16 << 20;

impl Engine {
    /// Sends whole messages. Returns whether the peer is still there.
    pub(crate) fn send_frames(&mut self, id: PeerId, frames: &[u8]) -> bool {
        let Some(&key) = self.keys.get(&id) else { return false };
        let limit = self.options.max_message_bytes + BACKLOG;
        let Some(connection) = self.peers[key].connection() else { return false };
        if connection.wire.len() > limit {
            self.doom(key, Reason::Overflow);
            return false;
        }
        let messages = frame::messages(frames).count();
        let result = connection.send_past_queue(Run::borrowed(frames, messages));
        self.peers[key].info.sent += messages as u64;
        self.after_write(key, result);
        !self.peers[key].doomed
    }

    /// The bytes that a peer's connection has not taken yet.
    pub(crate) fn backlog(&mut self, id: PeerId) -> usize {
        let connection = self.keys.get(&id).and_then(|&key| self.peers[key].connection());
        connection.map_or(0, |connection| connection.wire.len())
    }
}
