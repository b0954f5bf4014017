//! Sending to one peer past its queue, for protocols that bound what is on its way themselves.

use fanwire_zmtp::frame;

use super::Engine;
use crate::queue::Run;
use crate::{PeerId, Reason};

/// More than any honest peer leaves unread, besides one message.
const BACKLOG: usize = 16 << 20;

impl Engine {
    /// Sends whole messages, at once unless there is a crew to wait for [`Self::write_marked`]. Returns whether the peer is still there.
    pub(crate) fn send_frames(&mut self, id: PeerId, frames: &[u8]) -> bool {
        let Some(&key) = self.keys.get(&id) else { return false };
        let (limit, has_crew) = (self.options.max_message_bytes + BACKLOG, self.has_crew());
        let Some(connection) = self.peers[key].connection() else { return false };
        if connection.wire.len() > limit {
            self.doom(key, Reason::Overflow);
            return false;
        }
        let messages = frame::messages(frames).count();
        let result = connection.send_past_queue(Run::borrowed(frames, messages), !has_crew);
        self.peers[key].info.sent += messages as u64;
        if has_crew {
            self.mark_dirty(key)
        } else {
            self.after_write(key, result)
        }
        !self.peers[key].doomed
    }

    /// The bytes that a peer's connection has not taken yet.
    pub(crate) fn backlog(&mut self, id: PeerId) -> usize {
        let connection = self.keys.get(&id).and_then(|&key| self.peers[key].connection());
        connection.map_or(0, |connection| connection.wire.len())
    }
}
