//! A connection after its handshake: its messages, its commands and its signs of life.

use std::mem;
use std::time::Duration;

use bytes::{Buf, Bytes};
use fanwire_zmtp::curve::Decrypter;
use fanwire_zmtp::{
    Command, Evidence, Item, Limits, Liveness, Negotiated, Pings, ProtocolError, Scanner, frame,
};

use super::config::SessionConfig;
use super::membership::Membership;
use super::writer::Writer;
use crate::link::Input;
use crate::link::context::{Context, LinkContext};
use crate::link::read_buffer::ReadBuffer;
use crate::link::stream::ByteStream;
use crate::timers::Timer;

#[derive(Debug)]
pub(super) struct Session {
    pub(super) negotiated: Negotiated,
    pub(super) liveness: Liveness,
    /// Whether the peer has said that its stream is complete.
    pub(super) heard_goodbye: bool,
    /// What is wrong with the bytes that came together with the end of the handshake.
    pub(super) early_error: Option<ProtocolError>,
    pub(super) membership: Option<Box<Membership>>,
    scanner: Scanner,
    decryption: Option<Decryption>,
    /// Whether the peer can die without this process, so that it has to be watched.
    is_remote: bool,
    pings: Option<Pings>,
    /// Whether a PING has been queued whose answer is due once it is written.
    has_queued_ping: bool,
    /// The number of dropped messages in our last heartbeat.
    told_dropped: u64,
}

/// Under CURVE, the input starts with decrypted frames and ends with a part of an encrypted one.
#[derive(Debug)]
struct Decryption {
    decrypter: Decrypter,
    limits: Limits,
    /// The length of that encrypted part, and the bytes that it lacks.
    encrypted: usize,
    missing: usize,
}

/// What the input holds next.
pub(super) enum Parsed {
    Input(Input),
    /// No whole message or command has arrived. The present frame lacks `missing` bytes.
    Incomplete {
        missing: usize,
    },
}

impl Session {
    pub(super) fn new(
        negotiated: Negotiated,
        decrypter: Option<Decrypter>,
        is_remote: bool,
        config: &SessionConfig,
        socket: &mut Context,
    ) -> Self {
        let limits = config.limits();
        let plan = config.pings.filter(|_| is_remote && !socket.role.is_raw);
        let session = Self {
            negotiated,
            liveness: Liveness::new(config.liveness, &negotiated, socket.now),
            heard_goodbye: false,
            early_error: None,
            membership: None,
            scanner: Scanner::new(limits),
            decryption: decrypter.map(|decrypter| Decryption {
                decrypter,
                limits,
                encrypted: 0,
                missing: 0,
            }),
            is_remote,
            pings: plan.map(|plan| Pings::new(plan, socket.now)),
            has_queued_ping: false,
            told_dropped: 0,
        };
        session.schedule_check(socket);
        session
    }

    /// Prepares the last `count` bytes of the input, which have just arrived, for [`Self::parse`].
    #[inline]
    pub(super) fn on_bytes(
        &mut self,
        input: &mut ReadBuffer,
        count: usize,
        socket: &Context,
    ) -> Result<(), ProtocolError> {
        self.liveness.heard(socket.now);
        let Some(decryption) = &mut self.decryption else { return Ok(()) };
        let start = input.bytes.len() - count - decryption.encrypted;
        let (decrypted, encrypted, missing) =
            decryption.decrypter.open(&mut input.bytes[start..], decryption.limits)?;
        input.bytes.truncate(start + decrypted + encrypted);
        decryption.encrypted = encrypted;
        decryption.missing = missing;
        Ok(())
    }

    /// Takes the next messages or command off the input. It acts itself on the commands that concern only the session.
    #[inline]
    pub(super) fn parse(
        &mut self,
        input: &mut ReadBuffer,
        writer: &mut Writer,
        socket: &mut Context,
    ) -> Result<Parsed, ProtocolError> {
        if let Some(error) = self.early_error.take() {
            return Err(error);
        }
        if socket.role.is_raw {
            return Ok(parse_raw(input));
        }
        loop {
            let end = input.bytes.len() - self.decryption.as_ref().map_or(0, |it| it.encrypted);
            match self.scanner.next(&mut input.bytes[..end])? {
                Item::Messages { len, count, consumed } => {
                    let mut frames = input.bytes.split_to(consumed).freeze();
                    frames.truncate(len);
                    return Ok(Parsed::Input(Input::Messages {
                        frames,
                        count,
                        pinned: input.size,
                    }));
                }
                Item::Command { body, consumed } => {
                    let command = Command::parse(&input.bytes[body])?;
                    let for_core = self.on_command(command, writer, socket);
                    input.bytes.advance(consumed);
                    if let Some(input) = for_core {
                        return Ok(Parsed::Input(input));
                    }
                }
                Item::Incomplete { missing } => {
                    let missing = self.decryption.as_ref().map_or(missing, |it| it.missing);
                    return Ok(Parsed::Incomplete { missing });
                }
            }
        }
    }

    /// Completes the unfinished message with the value that the stream has in place, which is as long as what the
    /// last frame lacks. That works if the frame is the last part of a message.
    pub(super) fn finish_in_place(
        &mut self,
        input: &mut ReadBuffer,
        stream: &mut dyn ByteStream,
        socket: &Context,
    ) -> Option<Input> {
        if self.decryption.is_some() || !self.scanner.lacks_only_end(&input.bytes) {
            return None;
        }
        let frames = stream.take_in_place(&input.bytes)?;
        input.bytes.clear();
        self.scanner.restart();
        self.liveness.heard(socket.now);
        Some(Input::Messages { pinned: frames.len(), frames, count: 1 })
    }

    /// Whether the peer has been silent for too long. The transport is asked for its `evidence` only if the times alone
    /// do not settle that.
    pub(super) fn is_peer_dead(
        &mut self,
        evidence: impl Fn() -> Evidence,
        socket: &Context,
    ) -> bool {
        let heard = self.liveness.last_heard();
        let owes_answer =
            |pings: &mut Pings| pings.is_overdue(socket.now, heard, || evidence().unread);
        self.is_remote
            && (self.liveness.is_dead(socket.now, &evidence)
                || self.pings.as_mut().is_some_and(owes_answer))
    }

    /// Queues the PING and the heartbeat that are due, and arranges the next check.
    pub(super) fn keep_alive(
        &mut self,
        writer: &mut Writer,
        stream: &mut dyn ByteStream,
        context: &mut LinkContext<'_>,
    ) {
        let now = context.socket.now;
        let is_beat_due = writer.is_fanwire && self.is_remote && self.liveness.take_beat(now);
        if is_beat_due || self.has_drops_to_report(context) {
            self.put_heartbeat(writer, context);
        }
        if let Some(plan) = self.pings.as_mut().and_then(|pings| pings.take_due(now)) {
            if !stream.ping() {
                writer.put_ping(plan.ttl);
            }
            // A Fanwire peer is judged by its heartbeats, which it sends even while it is not reading.
            self.has_queued_ping = !writer.is_fanwire;
        }
        self.schedule_check(context.socket);
    }

    /// Sends a PING to a peer that is not Fanwire, and gives it `timeout` to answer. A peer with ZMTP 3.0 knows no
    /// PING, and gets none.
    pub(super) fn probe(&mut self, timeout: Duration, writer: &mut Writer) {
        if self.is_remote && !writer.is_fanwire && !self.negotiated.is_zmtp_3_0 {
            self.liveness.promised(timeout);
            writer.put_ping(None);
        }
    }

    /// Starts waiting for the answer to a PING that has just been written. As in libzmq, no answer is due to one
    /// that waits behind messages.
    #[inline]
    pub(super) fn after_write(&mut self, writer: &Writer, socket: &mut Context) {
        if mem::take(&mut self.has_queued_ping)
            && writer.is_idle()
            && let Some(pings) = &mut self.pings
        {
            pings.sent(socket.now);
            socket.timers.fire_by(Timer::Sweep, pings.deadline());
        }
    }

    /// Whether our receive queue has dropped messages that the peer has not been told of.
    pub(super) fn has_drops_to_report(&self, context: &LinkContext<'_>) -> bool {
        self.negotiated.peer.extension.is_some() && self.told_dropped != dropped(context)
    }

    pub(super) fn put_heartbeat(&mut self, writer: &mut Writer, context: &LinkContext<'_>) {
        let dropped = dropped(context);
        if writer.put_sign_of_life(Command::Beat { dropped }) {
            self.told_dropped = dropped;
        }
    }

    fn schedule_check(&self, socket: &mut Context) {
        if let Some(interval) = self.liveness.check_interval().filter(|_| self.is_remote) {
            socket.timers.fire_by(Timer::Sweep, socket.now + interval);
        }
        if let Some(pings) = &self.pings {
            socket.timers.fire_by(Timer::Sweep, pings.deadline());
        }
    }

    /// Acts on a command. Returns what the core has to know of it.
    fn on_command(
        &mut self,
        command: Command<'_>,
        writer: &mut Writer,
        socket: &mut Context,
    ) -> Option<Input> {
        match command {
            Command::Subscribe(_) | Command::Cancel(_) if socket.role.matches_exactly() => None,
            Command::Join(_) | Command::Leave(_) if !socket.role.matches_exactly() => None,
            Command::Subscribe(prefix) | Command::Join(prefix) => {
                Some(Input::Subscribe(Bytes::copy_from_slice(prefix)))
            }
            Command::Cancel(prefix) | Command::Leave(prefix) => {
                Some(Input::Cancel(Bytes::copy_from_slice(prefix)))
            }
            Command::Renew { read, prefix } => {
                Some(Input::Renew { prefix: Bytes::copy_from_slice(prefix), read })
            }
            Command::Ping { ttl, context } => {
                if let Some(ttl) = ttl {
                    self.liveness.promised(ttl);
                    socket.timers.fire_by(Timer::Sweep, socket.now + ttl);
                }
                writer.put_sign_of_life(Command::Pong(context)).then_some(Input::HasCommands)
            }
            Command::Gap(gap) if writer.is_fanwire => Some(Input::Gap(gap)),
            Command::Beat { dropped } if writer.is_fanwire => Some(Input::Dropped(dropped)),
            Command::Keys(proofs) => {
                self.membership.as_mut()?.on_proofs(proofs);
                None
            }
            Command::Bye if writer.is_fanwire => {
                self.heard_goodbye = true;
                None
            }
            _ => None,
        }
    }
}

/// Makes one message of all the bytes that have arrived from a STREAM socket's peer, which speaks no ZMTP.
fn parse_raw(input: &mut ReadBuffer) -> Parsed {
    if input.bytes.is_empty() {
        return Parsed::Incomplete { missing: 0 };
    }
    let mut frames = Vec::with_capacity(frame::encoded_len(input.bytes.len()));
    frame::put(&mut frames, 0, &input.bytes);
    input.bytes.clear();
    Parsed::Input(Input::Messages { pinned: frames.len(), frames: frames.into(), count: 1 })
}

fn dropped(context: &LinkContext<'_>) -> u64 {
    context.receive_queue().map_or(0, |queue| queue.dropped())
}
