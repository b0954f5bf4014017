//! Accepting connections.

use std::io;
use std::time::Duration;

use fanwire_sys::poll::Interest;
use fanwire_sys::stream;

use super::failure;
use crate::Reason;
use crate::engine::state::attachment::Role;
use crate::engine::{BACKED_UP_PAUSE, Engine, Token};
use crate::options::quirks::Notice;

/// So many at a time, so that a storm of connections does not starve the open ones.
const BATCH: usize = 32;
/// The pause when the process is out of descriptors or memory.
const PAUSE: Duration = Duration::from_millis(100);
/// A handshake this old gives up its descriptor when there are no others.
const STALLED: Duration = Duration::from_millis(500);

impl Engine {
    pub(super) fn accept(&mut self, origin: usize) {
        if self.reporter.is_backed_up() {
            return self.pause_accepting(origin, BACKED_UP_PAUSE, None);
        }
        for _ in 0..BATCH {
            let attachment = &self.attachments[origin];
            let Role::Listener(listener) = &attachment.role else { return };
            match listener.accept(&attachment.options) {
                Ok((stream, _)) if !stream.is_screened(&attachment.options) => {
                    self.reporter.totals.bad_connections += 1
                }
                Ok((stream, from)) => {
                    let address = from
                        .map_or_else(|| attachment.endpoint.to_string(), |from| from.to_string());
                    let key = self.add_connection(origin, address, stream);
                    if !self.peers[key].is_open() {
                        self.admit(key);
                    }
                }
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => return,
                Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
                Err(error)
                    if stream::is_out_of_descriptors(&error)
                        && self
                            .pending
                            .values()
                            .next()
                            .is_some_and(|&(_, since)| self.now >= since + STALLED) =>
                {
                    self.evict_oldest_handshake();
                    self.reap();
                }
                Err(error) => {
                    self.notify(origin, Notice::AcceptFailed(&error));
                    return self.pause_accepting(origin, PAUSE, Some(failure(&error)));
                }
            }
        }
    }

    fn pause_accepting(&mut self, origin: usize, pause: Duration, trouble: Option<Reason>) {
        let Role::Listener(listener) = &self.attachments[origin].role else { return };
        // The listener stays readable, so watching it would spin.
        let _ = self.io.epoll.change(listener, 0, Interest::READ, Interest::NONE);
        self.retry(origin, self.now + pause, trouble);
    }

    pub(super) fn resume_accepting(&mut self, origin: usize) {
        let Role::Listener(listener) = &self.attachments[origin].role else { return };
        if let Err(error) = self.io.epoll.change(
            listener,
            Token::Attachment(origin).into(),
            Interest::NONE,
            Interest::READ,
        ) {
            self.retry(origin, self.now + PAUSE, Some(failure(&error)));
        }
    }

    /// Refusing the newcomer instead would let stalled connections lock good peers out.
    fn admit(&mut self, key: usize) {
        self.pending.insert(self.peers[key].info.id, (key, self.now));
        if self.pending.len() > self.options.max_pending_handshakes {
            self.evict_oldest_handshake();
        }
    }

    fn evict_oldest_handshake(&mut self) {
        if let Some((_, (oldest, _))) = self.pending.pop_first() {
            self.doom(
                oldest,
                Reason::Protocol("its handshake stalled, and others were waiting".into()),
            );
        }
    }
}
