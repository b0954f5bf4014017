//! The link for any stream of bytes: it connects, shakes hands, and then runs a ZMTP session.

mod config;
mod membership;
mod opening;
mod reader;
mod session;
mod write_buffer;
mod writer;

use std::io;
use std::mem;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use fanwire_core::auth::Verdict;
use fanwire_core::{PeerStats, Reason};
use fanwire_sys::poll::Interest;
use fanwire_zmtp::{
    Command, Established, Evidence, Gaps, Metadata, Negotiated, Properties, ProtocolError, frame,
};

use super::context::LinkContext;
use super::large_messages::CHECK_INTERVAL;
use super::pool::PoolReader;
use super::stream::{ByteStream, StreamCapabilities};
use super::{Capabilities, Input, Link, Opened, Outstanding, SessionLink, SubscriptionChange};
use crate::attachment::Side;
use crate::inbox::Origin;
use crate::queue::{Queue, Run};
use crate::reporter::Notice;
use crate::timers::Timer;
pub use config::SessionConfig;
pub use membership::ClusterKeys;
pub(crate) use opening::Introduction;
use opening::Opening;
use reader::Reader;
use session::{Parsed, Session};
use write_buffer::Codec;
use writer::Writer;

/// A fresh attempt to connect beats waiting for TCP's ever slower retransmissions of a SYN.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(4);
/// Each sweep visits every peer, so handshakes that expire within this time share one.
const SHARED_EXPIRY: Duration = Duration::from_millis(50);

/// A ZMTP connection over some [`ByteStream`].
#[derive(Debug)]
pub struct Connection {
    stream: Box<dyn ByteStream>,
    can: StreamCapabilities,
    /// What the stream is being watched for.
    interest: Interest,
    config: Arc<SessionConfig>,
    /// Whether its socket is a publisher, and whether it also takes messages from this peer.
    publishes: bool,
    takes_messages: bool,
    probes_stock_peer: bool,
    phase: Phase,
    reader: Reader,
    writer: Writer,
    /// An input that comes before anything else that the reader has.
    next_input: Option<Input>,
    is_writable: bool,
}

#[derive(Debug)]
enum Phase {
    Connecting { deadline: Instant, introduction: Box<Introduction> },
    Opening(Box<Opening>),
    Open(Box<Session>),
}

impl Connection {
    pub(crate) fn new(
        stream: Box<dyn ByteStream>,
        config: Arc<SessionConfig>,
        introduction: Introduction,
        socket: &mut super::Context,
    ) -> Self {
        let timeout =
            config.connect_timeout.unwrap_or(CONNECT_TIMEOUT.min(config.handshake_timeout));
        let deadline = socket.now + timeout;
        socket.timers.fire_by(Timer::Sweep, deadline);
        let can = stream.capabilities();
        Self {
            stream,
            can,
            interest: Interest::NONE,
            config,
            publishes: socket.role.publishes(),
            takes_messages: !socket.role.publishes() || introduction.is_two_way,
            probes_stock_peer: introduction.probes_stock_peer,
            phase: Phase::Connecting { deadline, introduction: Box::new(introduction) },
            reader: Reader::default(),
            writer: Writer::new(can.has_window),
            next_input: None,
            is_writable: false,
        }
    }

    /// Starts the handshake if the stream is connected by now.
    fn continue_connecting(
        &mut self,
        introduction: Introduction,
        context: &mut LinkContext<'_>,
    ) -> io::Result<()> {
        if !self.stream.is_connected()? {
            return Ok(());
        }
        self.stream.prepare(context.send_queue.is_fresh())?;
        self.update_marks(context);
        if context.socket.role.is_raw {
            let peer = Metadata { extension: None, ..introduction.metadata };
            let negotiated = Negotiated { peer, is_zmtp_3_0: true };
            self.open(
                Established { negotiated, properties: Properties::default(), ciphers: None },
                context,
            );
        } else {
            let out = self.writer.buffer.commands();
            let opening = Opening::start(introduction, &self.config, &*self.stream, out, context)?;
            context.socket.timers.fire_by(Timer::Sweep, opening.deadline);
            self.phase = Phase::Opening(Box::new(opening));
        }
        let notice = match context.attachment.side {
            Side::Listening => Notice::Accepted(self.stream.descriptor()),
            _ => Notice::Connected(self.stream.descriptor()),
        };
        *context.ends = self.stream.ends();
        context.notify(notice);
        self.is_writable = true;
        Ok(())
    }

    fn read(&mut self, context: &mut LinkContext<'_>) {
        let reason = match (
            self.reader.read(&mut *self.stream, self.config.least_read, context),
            &mut self.phase,
        ) {
            (Ok(0), _) => Reason::Closed,
            (Ok(count), Phase::Open(session)) => {
                let input = self.reader.input.as_mut().expect("a read leaves its input");
                match session.on_bytes(input, count, context.socket) {
                    Ok(()) => return,
                    Err(error) => Reason::protocol(error),
                }
            }
            (Ok(_), _) => return self.continue_handshake(context),
            // The input stays for parsing, which may find that the value in place ends its message.
            (Err(error), Phase::Open(_))
                if error.kind() == io::ErrorKind::WouldBlock
                    && self.stream.next_in_place().is_some() =>
            {
                return;
            }
            (Err(error), _) if error.kind() == io::ErrorKind::WouldBlock => {
                return self.reader.end(None, context);
            }
            (Err(error), _) => error.into(),
        };
        self.next_input = Some(Input::Closed(self.explain_end(reason, context)));
        self.reader.end(None, context);
    }

    /// A peer that closes its end in the middle of a message or of the handshake has broken the protocol.
    fn explain_end(&self, reason: Reason, context: &LinkContext<'_>) -> Reason {
        let has_unfinished = self.reader.has_unfinished();
        match &self.phase {
            _ if reason != Reason::Closed => reason,
            Phase::Open(_) if has_unfinished => Reason::protocol(ProtocolError::Truncated),
            Phase::Opening(opening) if has_unfinished || opening.has_greeted() => {
                Reason::protocol(ProtocolError::Abandoned(context.socket.role.socket_type))
            }
            _ => reason,
        }
    }

    fn continue_handshake(&mut self, context: &mut LinkContext<'_>) {
        let (Phase::Opening(opening), Some(input)) = (&mut self.phase, &mut self.reader.input)
        else {
            return;
        };
        let out = self.writer.buffer.commands();
        self.is_writable = true;
        match opening.advance(&mut input.bytes, out, &self.config, &*self.stream, context) {
            Ok(Some(established)) => self.open(established, context),
            Ok(None) => self.reader.end(None, context),
            Err(end) => self.end_handshake(end),
        }
    }

    fn end_handshake(&mut self, end: Input) {
        // What we have to say goes out first if it can, so that the peer can name the cause too.
        let _ = self.writer.buffer.write(&mut *self.stream);
        self.next_input = Some(end);
    }

    /// Starts the session. Whatever is left of the input belongs to it.
    fn open(&mut self, established: Established, context: &mut LinkContext<'_>) {
        let Established { negotiated, properties, ciphers } = established;
        let (encrypter, decrypter) = ciphers.unzip();
        let binding = encrypter.as_ref().map(|encrypter| encrypter.binding());
        let plain = if context.socket.role.is_raw { Codec::Bare } else { Codec::Frames };
        self.writer.buffer.set_codec(encrypter.map_or(plain, Codec::Curve));
        self.writer.is_fanwire = negotiated.peer.extension.is_some();
        if let Some(reader) = self.stream.pool_reader_mut().filter(|_| negotiated.peer_publishes())
        {
            reader.accept_references(self.config.limits());
        }

        // What this end knows comes first, so that a peer cannot claim it.
        let mut known = Properties::default();
        if let Ok(Some((_, address))) = self.stream.peer_ip() {
            known.push("Peer-Address", address.as_bytes());
        }
        if let Phase::Opening(opening) = &self.phase {
            known.append(&opening.granted);
        }
        known.append(&properties);
        let mut origin = Origin::new(&known, self.stream.descriptor());
        origin.publishes = negotiated.peer_publishes();
        let identity = properties.identity().to_vec();

        let is_remote = self.can.crosses_processes;
        let mut session =
            Session::new(negotiated, decrypter, is_remote, &self.config, context.socket);
        if let Phase::Opening(opening) = &mut self.phase
            && let Some((mut membership, binding)) = opening.membership.take().zip(binding)
        {
            membership.on_open(binding);
            session.membership = Some(membership);
            // The sweep sends the proofs, and notices if the keys have changed during the handshake.
            context.socket.timers.fire_by(Timer::Sweep, context.socket.now + SHARED_EXPIRY);
        }
        if let Some(input) = &mut self.reader.input {
            let count = input.bytes.len();
            // The handshake has succeeded whatever follows it, so an error here ends an open connection.
            session.early_error = session.on_bytes(input, count, context.socket).err();
        }
        self.phase = Phase::Open(Box::new(session));
        let opened = Opened { negotiated: Some(negotiated), identity, origin };
        self.next_input = Some(Input::Opened(Box::new(opened)));
    }

    /// Checks that the peer is alive and makes progress, and queues our own signs of life.
    fn check(&mut self, context: &mut LinkContext<'_>) -> Result<(), Reason> {
        let now = context.socket.now;
        let evidence = || {
            let evidence = self.stream.evidence();
            Evidence { unread: evidence.unread || !self.interest.read, ..evidence }
        };
        let next_check = match &mut self.phase {
            Phase::Connecting { deadline, .. } if *deadline <= now => return Err(Reason::TimedOut),
            Phase::Connecting { deadline, .. } => Some((*deadline).max(now + SHARED_EXPIRY)),
            Phase::Opening(opening) if opening.deadline <= now => {
                // A long link gets more time, since a handshake takes up to three round trips.
                let deadline = opening.deadline + evidence().grace() * 3 / 2;
                if deadline <= now {
                    return Err(Reason::TimedOut);
                }
                Some(deadline)
            }
            Phase::Opening(opening) => Some(opening.deadline.max(now + SHARED_EXPIRY)),
            Phase::Open(session) => {
                if let Some(membership) = &mut session.membership
                    && !membership
                        .review(self.writer.is_fanwire.then(|| self.writer.buffer.commands()))
                {
                    return Err(Reason::WrongKey);
                }
                if session.is_peer_dead(evidence, context.socket) {
                    return Err(Reason::TimedOut);
                }
                if let Some(timeout) = self.config.liveness.filter(|_| self.probes_stock_peer) {
                    session.probe(timeout, &mut self.writer);
                }
                None
            }
        };
        if let Some(next_check) = next_check {
            context.socket.timers.fire_by(Timer::Sweep, next_check);
        }
        let large = &mut context.socket.large_messages;
        if large.has_waiters() {
            if large.has_stalled(context.key, self.reader.is_paused, now) && !evidence().unread {
                return Err(Reason::Protocol(
                    "its message stalled, and others were waiting".into(),
                ));
            }
            context.socket.timers.fire_by(Timer::Sweep, now + CHECK_INTERVAL);
        }
        if let Phase::Open(session) = &mut self.phase {
            session.keep_alive(&mut self.writer, &mut *self.stream, context);
            self.is_writable = self.writer.buffer.has_commands();
        }
        Ok(())
    }

    /// What the peer sent before it left may still wait in the kernel. So when a write fails, a socket that takes
    /// messages only stops writing, and reads on until the stream's end. The write's result is then
    /// `nothing_taken`.
    #[inline]
    fn survive<T>(&mut self, written: io::Result<T>, nothing_taken: T) -> io::Result<T> {
        if written.is_ok() || !self.takes_messages {
            return written;
        }
        self.writer.stop();
        Ok(nothing_taken)
    }
}

impl Link for Connection {
    fn capabilities(&self) -> Capabilities {
        let StreamCapabilities { writes_in_kernel, has_pool, .. } = self.can;
        Capabilities { writes_in_kernel, has_pool, ..Capabilities::default() }
    }

    fn session(&self) -> Option<&dyn SessionLink> {
        Some(self)
    }

    fn session_mut(&mut self) -> Option<&mut dyn SessionLink> {
        Some(self)
    }

    fn handle_ready(&mut self, reported: Interest, context: &mut LinkContext<'_>) {
        if let Phase::Connecting { introduction, .. } = &self.phase {
            if let Err(error) = self.continue_connecting(**introduction, context) {
                self.next_input = Some(Input::Closed(error.into()));
            }
            return;
        }
        let ready = self.stream.readiness(reported);
        self.is_writable |= ready.write && self.interest.write;
        if ready.read && self.interest.read && !self.reader.pause_if_full(context) {
            self.read(context);
        }
    }

    fn handle_timeout(&mut self, context: &mut LinkContext<'_>) {
        if let Err(reason) = self.check(context) {
            self.next_input = Some(Input::Closed(reason));
        }
    }

    fn poll_input(&mut self, context: &mut LinkContext<'_>) -> Option<Input> {
        if self.next_input.is_some() {
            return self.next_input.take();
        }
        if let (Phase::Open(session), Some(input)) = (&mut self.phase, &mut self.reader.input) {
            match session.parse(input, &mut self.writer, context.socket) {
                Ok(Parsed::Input(input)) => {
                    if let Input::Messages { frames, count, .. } = &input {
                        self.reader.on_messages(frames.len(), *count);
                        if self.can.has_window {
                            self.reader.count_in_flight(*count, &mut *self.stream);
                        }
                    }
                    return Some(input);
                }
                Ok(Parsed::Incomplete { missing }) => {
                    if self.can.reads_in_place
                        && self.stream.next_in_place() == Some(missing)
                        && let Some(message) =
                            session.finish_in_place(input, &mut *self.stream, context.socket)
                    {
                        if self.can.has_window {
                            self.reader.count_in_flight(1, &mut *self.stream);
                        }
                        return Some(message);
                    }
                    self.reader.end(Some(missing), context);
                    self.reader.release(&mut *self.stream, context);
                }
                Err(error) => return Some(Input::Closed(Reason::protocol(error))),
            }
        }
        if !mem::take(&mut self.is_writable) {
            return None;
        }
        Some(if self.writer.buffer.has_commands() { Input::HasCommands } else { Input::Writable })
    }

    fn on_room(&mut self, context: &mut LinkContext<'_>) -> bool {
        self.reader.release(&mut *self.stream, context);
        let has_resumed = self.reader.resume(context);
        // The silence while it was not read was our doing.
        if has_resumed && let Phase::Open(session) = &mut self.phase {
            session.liveness.heard(context.socket.now);
        }
        has_resumed
    }

    fn watch(&mut self, context: &mut LinkContext<'_>) -> io::Result<()> {
        if let Phase::Open(session) = &mut self.phase {
            session.after_write(&self.writer, context.socket);
        }
        // With nothing half written, a stream with a window is of use only once that window is open.
        if self.can.has_window
            && let Some(window) = self.stream.window()
        {
            window.await_opening(self.writer.buffer.is_empty());
        }
        let write = self.writer.wants_room(context.send_queue) || self.is_connecting();
        self.interest = Interest { read: !self.reader.is_paused, write };
        self.stream.watch(context.token(), self.interest)
    }

    fn is_idle(&self) -> bool {
        self.writer.is_idle()
    }

    fn drain(&mut self, queue: &mut Queue) -> io::Result<()> {
        let written = self.writer.drain(queue, &mut *self.stream);
        self.survive(written, ())
    }

    fn write_run<'a>(&mut self, run: Run<'a>) -> io::Result<Run<'a>> {
        let written = self.writer.write_run(run, &mut *self.stream);
        self.survive(written, run)
    }

    fn write_parts(&mut self, parts: &[&[u8]]) -> io::Result<usize> {
        let written = self.writer.write_parts(parts, &mut *self.stream);
        self.survive(written, 0)
    }

    fn finish_parts(&mut self, parts: &[Bytes], written: usize) {
        self.writer.finish_parts(parts, written);
    }

    fn send_subscription(&mut self, change: SubscriptionChange<'_>, _: &mut LinkContext<'_>) {
        if let Phase::Open(session) = &self.phase {
            let out = self.writer.buffer.commands();
            session.negotiated.put_subscription(out, change.is_subscribe(), change.prefix());
        }
    }

    fn finish(&mut self) {
        self.writer.finish(self.publishes);
    }

    fn leave_to_kernel(&mut self) {
        self.stream.leave_to_kernel();
    }

    fn wind_down(&mut self, _: Instant, _: Option<Duration>, _: Instant) -> Outstanding {
        Outstanding { bytes: self.writer.wind_down(&mut *self.stream), ..Outstanding::default() }
    }

    fn unconfirmed(&self) -> usize {
        self.writer.unconfirmed(&*self.stream)
    }

    fn close(&mut self, reason: &Reason, _: Gaps, context: &mut LinkContext<'_>) -> u64 {
        // A peer that has closed its end is owed nothing more.
        if !matches!(reason, Reason::Closed | Reason::Detached) && context.stats.sent > 0 {
            context.stats.unconfirmed_bytes = self.unconfirmed() as u64;
        }
        context.socket.large_messages.note(context.key, None, context.socket.now);
        self.unwatch(context);
        self.stream.finish();
        self.stream.leave_to_kernel();
        self.writer.stop()
    }

    fn count_into(&self, stats: &mut PeerStats) {
        let (messages, bytes) = self.pool_reader().map(|reader| reader.lag()).unwrap_or_default();
        stats.queued_messages += self.writer.buffer.messages() + messages;
        stats.queued_bytes += self.writer.buffer.len() as u64 + bytes;
    }
}

impl SessionLink for Connection {
    fn is_connecting(&self) -> bool {
        matches!(self.phase, Phase::Connecting { .. })
    }

    fn is_paused(&self) -> bool {
        self.reader.is_paused
    }

    fn heard_goodbye(&self) -> bool {
        matches!(&self.phase, Phase::Open(session) if session.heard_goodbye)
    }

    fn backlog(&self) -> usize {
        self.writer.buffer.len()
    }

    fn unwritten_messages(&self) -> usize {
        self.writer.buffer.messages() as usize
    }

    fn max_message_bytes(&self) -> usize {
        self.config.max_message_bytes
    }

    fn is_verbatim(&self) -> bool {
        self.writer.buffer.is_verbatim()
    }

    fn pool_reader(&self) -> Option<&dyn PoolReader> {
        self.stream.pool_reader()
    }

    fn pool_reader_mut(&mut self) -> Option<&mut dyn PoolReader> {
        self.stream.pool_reader_mut()
    }

    fn put_run(&mut self, run: Run<'_>) {
        self.writer.put_run(run);
    }

    fn put_with_tail(&mut self, head: &[u8], tail: &Bytes, messages: usize) {
        self.writer.put_with_tail(head, tail, messages);
    }

    fn put_greeting(&mut self, body: &[u8]) {
        let mut frames = Vec::new();
        frame::put(&mut frames, 0, body);
        self.writer.buffer.push_copy(&frames, 0);
    }

    fn put_command(&mut self, command: Command<'_>) {
        command.put(self.writer.buffer.commands());
    }

    fn put_subscriptions(&mut self, context: &LinkContext<'_>) {
        if let Phase::Open(session) = &self.phase {
            let out = self.writer.buffer.commands();
            let filter = &context.socket.inboxes.filter;
            filter.for_each(|prefix| session.negotiated.put_subscription(out, true, prefix));
        }
    }

    fn report_drops(&mut self, context: &LinkContext<'_>) -> bool {
        let Phase::Open(session) = &mut self.phase else { return false };
        let is_due = session.has_drops_to_report(context);
        if is_due {
            session.put_heartbeat(&mut self.writer, context);
        }
        is_due
    }

    fn update_marks(&mut self, context: &LinkContext<'_>) {
        if let Some(window) = self.stream.window() {
            window.set_marks(context.high_water_marks());
        }
    }

    fn lift_window(&mut self) -> bool {
        let Some(window) = self.stream.window() else { return false };
        window.lift();
        true
    }

    fn unwatch(&mut self, context: &LinkContext<'_>) {
        self.interest = Interest::NONE;
        // Taking a stream out of the poller does not fail.
        let _ = self.stream.watch(context.token(), Interest::NONE);
    }

    fn on_verdict(&mut self, verdict: Verdict, context: &mut LinkContext<'_>) {
        let Phase::Opening(opening) = &mut self.phase else { return };
        match opening.apply(verdict, self.writer.buffer.commands(), context) {
            Ok(()) => {
                self.reader.begin(context);
                self.continue_handshake(context);
            }
            Err(end) => self.end_handshake(end),
        }
    }

    fn notify_end(&self, was_open: bool, is_detached: bool, context: &mut LinkContext<'_>) {
        let mut notify = |notice| context.notify(notice);
        if self.is_connecting() {
            return notify(Notice::Closed(self.stream.descriptor()));
        }
        if is_detached {
            return;
        }
        if !was_open && !matches!(&self.phase, Phase::Opening(opening) if opening.is_explained) {
            notify(Notice::HandshakeBroke);
        }
        notify(Notice::Disconnected(self.stream.descriptor()));
    }
}
