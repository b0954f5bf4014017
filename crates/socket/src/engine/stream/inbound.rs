//! Reading a connection, and acting on its messages and commands.

use std::io;
use std::time::Duration;

use bytes::{Buf, BytesMut};
use fanwire_sys::poll::Interest;
use fanwire_zmtp::{Command, Item, ProtocolError, SocketType, frame};

use crate::Reason;
use crate::engine::state::connection::Connection;
use crate::engine::state::peer::Link;
use crate::engine::state::reader::Buffer;
use crate::engine::{Engine, Timer, Token};
use crate::queue::{Backing, Run};
use crate::transport::Stream;

/// How soon a publisher learns of messages that our receive queue has dropped.
const REPORT_DELAY: Duration = Duration::from_millis(100);

impl Engine {
    pub(in crate::engine) fn on_stream_ready(&mut self, key: usize, reported: Interest) {
        let Some(connection) = self.peers[key].connection() else { return };
        if connection.is_connecting() {
            return self.continue_connecting(key);
        }
        let ready = connection.stream.readiness(reported);
        if ready.read {
            self.read(key);
        }
        if ready.write && self.has_crew() {
            self.mark_dirty(key);
        } else if ready.write {
            self.write(key);
        } else if self.peers[key].shared().is_some() && !self.peers[key].doomed {
            self.after_write(key, Ok(()));
        }
    }

    /// The token of the socket's only peer, if there is nothing to do but to read that from the kernel.
    pub(crate) fn only_stream(&self) -> Option<u64> {
        let (key, peer) = self.peers.iter().next().filter(|_| self.peers.len() == 1)?;
        let Link::Stream(connection) = &peer.link else { return None };
        let is_read =
            peer.is_open() && peer.is_idle() && !connection.paused && connection.is_in_kernel();
        (is_read && !self.attendance.has_datagrams).then(|| Token::Peer(key).into())
    }

    /// Starts or stops reading a connection.
    pub(in crate::engine) fn set_paused(&mut self, key: usize, paused: bool) {
        let Some(connection) = self.peers[key].connection() else { return };
        connection.paused = paused;
        connection.session_mut().into_iter().for_each(|session| session.liveness.heard(self.now));
        self.after_write(key, Ok(()));
    }

    fn read(&mut self, key: usize) {
        if self.peers[key].inbox.is_some_and(|inbox| self.inboxes.is_full(inbox)) {
            self.paused.push(Token::Peer(key));
            return self.set_paused(key, true);
        }
        if self.awaits_turn(key) {
            return self.set_paused(key, true);
        }
        self.take_in(key, |stream, buffer, most| stream.read(buffer, most).map(|count| count > 0));
    }

    /// Looks again at what a connection has sent, now that it can go on.
    pub(super) fn digest_again(&mut self, key: usize) {
        self.take_in(key, |_, _, _| Ok(true));
    }

    /// `fetch` adds to the input, and returns false at its end.
    fn take_in(
        &mut self,
        key: usize,
        fetch: impl FnOnce(&mut Stream, &mut BytesMut, usize) -> io::Result<bool>,
    ) {
        let Some(connection) = self.peers[key].connection() else { return };
        let (mut buffer, most) = self.reader.lend(&mut connection.partial);
        let fetched = fetch(&mut connection.stream, &mut buffer.bytes, most);
        buffer.size = buffer.size.max(buffer.bytes.capacity());
        let outcome = match fetched {
            Ok(false) => Err(Reason::Closed),
            Ok(true) => self.digest(key, &mut buffer).map_err(Reason::protocol),
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => Ok(()),
            Err(error) => Err(error.into()),
        };
        let Some(connection) = self.peers[key].connection() else { return };
        let unfinished = !buffer.bytes.is_empty();
        self.reader.take_back(buffer, &mut connection.partial);
        let held = connection.partial.held();
        let reason = match (outcome, connection.session()) {
            (Ok(()), _) => return self.note_unfinished(key, held),
            (Err(Reason::Closed), Some(_)) if unfinished => {
                Reason::protocol(ProtocolError::Truncated)
            }
            (Err(Reason::Closed), None) if unfinished || connection.has_greeted() => {
                Reason::protocol(ProtocolError::Abandoned(self.socket_type))
            }
            (Err(reason), _) => reason,
        };
        self.doom(key, reason);
    }

    fn digest(&mut self, key: usize, buffer: &mut Buffer) -> Result<(), ProtocolError> {
        self.continue_handshake(key, &mut buffer.bytes)?;
        let options = &self.attachments[self.peers[key].origin].options;
        let Some(session) = self.peers[key].connection().and_then(Connection::session_mut) else {
            return Ok(());
        };
        session.liveness.heard(self.now);
        if self.socket_type == SocketType::Stream {
            self.push_bytes(key, &buffer.bytes);
            buffer.bytes.clear();
            return Ok(());
        }
        // Under CURVE, the end of the input is not open yet.
        let (mut sealed, mut lacking) = (0, None);
        if let Some((decrypter, opened)) = &mut session.decrypter {
            let (frames, rest, missing) =
                decrypter.open(&mut buffer.bytes[*opened..], options.limits())?;
            buffer.bytes.truncate(*opened + frames + rest);
            (sealed, lacking) = (rest, Some(missing));
        }
        while let Some(connection) = self.peers[key].connection()
            && let Some(session) = connection.session_mut()
        {
            let open = buffer.bytes.len() - sealed;
            match session.scanner.next(&mut buffer.bytes[..open])? {
                Item::Messages { len, count, consumed } => {
                    let bytes = buffer.bytes.split_to(consumed).freeze();
                    let metered = connection.owe(count);
                    self.on_messages(
                        key,
                        Run {
                            bytes: &bytes[..len],
                            messages: count,
                            backing: Backing::Buffer(&bytes, buffer.size),
                        },
                    );
                    if metered {
                        self.repay(key);
                    }
                }
                Item::Command { body, consumed } => {
                    self.on_command(key, Command::parse(&buffer.bytes[body])?);
                    buffer.bytes.advance(consumed);
                }
                Item::Incomplete { missing } => {
                    session.decrypter.iter_mut().for_each(|(_, opened)| *opened = open);
                    connection.partial.missing = lacking.unwrap_or(missing);
                    break;
                }
            }
        }
        Ok(())
    }

    /// Delivers a STREAM peer's bytes as a message. None means that it has come or gone.
    pub(super) fn push_bytes(&mut self, key: usize, bytes: &[u8]) {
        let told = !bytes.is_empty() || !self.options.quirks.quiet_streams;
        if let Some(inbox) = self.peers[key].inbox.filter(|_| told) {
            let mut frames = Vec::with_capacity(frame::encoded_len(bytes.len()));
            frame::put(&mut frames, 0, bytes);
            self.inboxes.push(inbox, Run::borrowed(&frames, 1), &self.filter);
        }
    }

    /// Whether this end is a publisher to a peer.
    pub(in crate::engine) fn serves(&self, key: usize) -> bool {
        let publishes = |link: &Link| match link {
            Link::Stream(connection) => {
                connection.session().is_some_and(|session| session.negotiated.peer_publishes())
            }
            Link::Group(_) => false,
        };
        self.publishes() && !(self.options.quirks.two_way && publishes(&self.peers[key].link))
    }

    fn on_messages(&mut self, key: usize, run: Run<'_>) {
        if self.serves(key) {
            return frame::messages(run.bytes).for_each(|message| self.on_upstream(key, message));
        }
        if self.socket_type == SocketType::Req && !self.awaits_reply {
            self.peers[key].info.received += run.messages as u64;
            return;
        }
        let Some(inbox) = self.peers[key].inbox else { return };
        let dropped = self.inboxes.queue(inbox).dropped();
        self.inboxes.push(inbox, run, &self.filter);
        let queue = self.inboxes.queue(inbox);
        if queue.has_failed() {
            self.doom(key, Reason::Overflow);
        } else if queue.dropped() > dropped {
            self.timers.by(Timer::Sweep, self.now + REPORT_DELAY);
        }
    }

    /// A subscriber's message is a subscription in the old form, or else for an XPUB's program.
    fn on_upstream(&mut self, key: usize, message: frame::Framed<'_>) {
        match (Command::from_message(message), self.peers[key].inbox) {
            (Some(command), _) => self.on_command(key, command),
            (None, Some(inbox)) => {
                self.inboxes.push(inbox, Run::borrowed(message.bytes, 1), &self.filter)
            }
            (None, None) => {}
        }
    }

    fn on_command(&mut self, key: usize, command: Command<'_>) {
        let (publishes, peer) = (self.serves(key), &mut self.peers[key]);
        let (fanwire, inbox) = (peer.info.fanwire, peer.inbox);
        let Some(connection) = peer.connection() else { return };
        let Some(session) = connection.session_mut() else { return };
        match command {
            Command::Subscribe(prefix) if publishes => self.on_subscription(key, true, prefix),
            Command::Cancel(prefix) if publishes => self.on_subscription(key, false, prefix),
            Command::Renew { read, prefix } if publishes => self.on_renewal(key, prefix, read),
            Command::Ping { ttl, context } => {
                if let Some(ttl) = ttl {
                    session.liveness.promised(ttl);
                    self.timers.by(Timer::Sweep, self.now + ttl);
                }
                if connection.send_sign_of_life(Command::Pong(context)) {
                    self.write(key);
                }
            }
            Command::Gap(gap) if fanwire => {
                inbox.into_iter().for_each(|inbox| self.inboxes.push_gap(inbox, gap))
            }
            Command::Bye if fanwire => session.heard_goodbye = true,
            Command::Beat { dropped } if fanwire => {
                peer.dropped_there = dropped.min(peer.info.sent);
                self.check_overflow(key);
            }
            _ => {}
        }
    }
}
