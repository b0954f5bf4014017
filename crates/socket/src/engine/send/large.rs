//! Large messages, which bypass the stage.
//!
//! An idle peer is written to from the caller's own memory. Only if a peer cannot take it all is
//! the message turned into shared buffers, once, which for an owned payload is no copy either.

use bytes::Bytes;
use smallvec::SmallVec;

use crate::engine::Engine;
use crate::engine::state::peer::Link;
use crate::message::{Parts, Size};

impl Engine {
    pub(crate) fn send_large(&mut self, message: impl Parts, size: Size) {
        if self.deals() {
            self.send_next(message, size, true);
            return;
        }
        let len = size.framed;
        let behind = self.write_large(&message.slices().collect::<SmallVec<[_; 4]>>(), len);
        if !behind.is_empty() {
            self.queue_large(&message.into_buffers(), &behind);
        }
    }

    /// Returns the peers that need the message queued, each with the bytes that it has taken.
    fn write_large(&mut self, parts: &[&[u8]], len: usize) -> Vec<(usize, usize)> {
        self.flush();
        self.reporter.totals.sent += 1;
        self.audience.round += 1;
        self.note_outage(1);
        let mut behind = Vec::new();
        let recipients = self.recipients(parts[0]);
        self.sharing.note_takers((self.audience.round, len), recipients.iter().copied());
        for key in recipients {
            let peer = &mut self.peers[key];
            peer.info.sent += 1;
            let drained = if peer.is_idle() { Ok(()) } else { peer.link.drain(&mut peer.outbox) };
            let idle = peer.is_idle();
            let lent =
                drained.and_then(|()| if idle { self.lend_parts(key, parts) } else { Ok(false) });
            let peer = &mut self.peers[key];
            let written = lent.and_then(|is_lent| match &mut peer.link {
                _ if is_lent => Ok(len),
                Link::Stream(connection) if idle => connection.write_parts(parts),
                Link::Group(sender) if idle => {
                    sender.write_parts(parts);
                    Ok(len)
                }
                _ => Ok(0),
            });
            let taken = *written.as_ref().unwrap_or(&0);
            if taken < len && (taken > 0 || !peer.outbox.turns_away(len)) {
                behind.push((key, taken));
            }
            self.after_write(key, written.map(drop));
            self.check_overflow(key);
        }
        behind
    }

    fn queue_large(&mut self, parts: &[Bytes], behind: &[(usize, usize)]) {
        for &(key, taken) in behind {
            let peer = &mut self.peers[key];
            match &mut peer.link {
                Link::Stream(connection) if taken > 0 => connection.finish_parts(parts, taken),
                _ => peer.outbox.push_parts(parts, |topic| self.audience.longest_match(key, topic)),
            }
            self.write(key);
            self.check_overflow(key);
        }
    }
}
