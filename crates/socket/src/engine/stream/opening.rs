//! A connection from its first moment until its handshake is done.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use bytes::{Buf, BytesMut};
use fanwire_zmtp::{
    Established, Extension, Freshness, Gap, Handshake, Liveness, Mechanism, Metadata, Negotiated,
    Pings, Properties, ProtocolError, Scanner, SocketType, Stall, Step,
};

use crate::engine::state::attachment::Role;
use crate::engine::state::connection::{Connection, Phase, Session};
use crate::engine::state::peer::Link;
use crate::engine::state::wire::Codec;
use crate::engine::{Engine, Timer};
use crate::message::Origin;
use crate::options::quirks::Notice;
use crate::queue::Queue;
use crate::transport::Stream;
use crate::{Event, Overflow, Reason};
use fanwire_core::keys::random;

/// A fresh attempt beats waiting for TCP's ever slower retransmissions of a SYN.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(4);

impl Engine {
    pub(in crate::engine) fn add_connection(
        &mut self,
        origin: usize,
        address: String,
        stream: Stream,
    ) -> usize {
        let options = &self.attachments[origin].options;
        let timeout = options
            .quirks
            .connect_timeout
            .unwrap_or(CONNECT_TIMEOUT.min(options.handshake_timeout));
        let deadline = self.now + timeout;
        // On loopback the connection is there by now, but `connect` has said that it is not.
        if stream.is_tcp() && matches!(self.attachments[origin].role, Role::Dialer(_)) {
            self.notify(origin, Notice::Delayed);
        }
        self.timers.by(Timer::Sweep, deadline);
        let key = self.add_peer(
            origin,
            address,
            Link::Stream(Box::new(Connection::new(stream, deadline))),
        );
        if self.peers[key].shared().is_some() {
            self.begin_sharing(key);
        }
        self.continue_connecting(key);
        key
    }

    pub(super) fn continue_connecting(&mut self, key: usize) {
        match self.start_handshake(key) {
            Ok(()) => self.write(key),
            Err(error) => self.doom(key, error.into()),
        }
    }

    /// Does nothing until the stream is connected.
    fn start_handshake(&mut self, key: usize) -> io::Result<()> {
        let (origin, fresh) = (self.peers[key].origin, self.peers[key].outbox.is_fresh());
        let metadata = self.metadata(origin);
        let (options, marks) = (Arc::clone(&self.attachments[origin].options), self.marks());
        let Some(connection) = self.peers[key].connection() else { return Ok(()) };
        if !connection.stream.is_connected()? {
            return Ok(());
        }
        connection.stream.tune(&options, fresh)?;
        connection.post_marks(marks);
        let (descriptor, bare) =
            (connection.stream.descriptor(), self.socket_type == SocketType::Stream);
        if !bare {
            let mechanism = if connection.stream.is_remote() {
                options.mechanism.clone()
            } else {
                Mechanism::Null
            };
            let entropy = if mechanism.name() == "CURVE" { random()? } else { [0; _] };
            let mut handshake = Handshake::start(
                metadata,
                &options.routing_id,
                mechanism,
                entropy,
                connection.wire.commands(),
            );
            // Waiting for the peer's version would cost a dialer a round trip, so it does that only
            // after a failure. A listener's peer has usually sent its version already.
            let is_wary = match &mut self.attachments[origin].role {
                Role::Dialer(dialer) => std::mem::replace(&mut dialer.was_rebuffed, true),
                _ => true,
            };
            if is_wary && connection.stream.is_tcp() {
                handshake.hold_back(connection.wire.commands());
            }
            if self.attachments[origin].is_direct() {
                handshake.accept_any_type();
            }
            if options.quirks.two_way {
                handshake.mirror();
            }
            let deadline = self.now + options.handshake_timeout;
            self.timers.by(Timer::Sweep, deadline);
            connection.phase = Phase::Handshake {
                handshake: Box::new(handshake),
                deadline,
                granted: Properties::default(),
            };
        }
        let accepted = matches!(self.attachments[origin].role, Role::Listener(_));
        self.notify(
            origin,
            if accepted { Notice::Accepted(descriptor) } else { Notice::Connected(descriptor) },
        );
        if bare {
            let negotiated =
                Negotiated { peer: Metadata { extension: None, ..metadata }, legacy: true };
            self.open(
                key,
                Established { negotiated, properties: Properties::default(), ciphers: None },
            );
        }
        Ok(())
    }

    /// Looks at what the peer has sent so far. Whatever follows the handshake stays in `input`.
    pub(super) fn continue_handshake(
        &mut self,
        key: usize,
        input: &mut BytesMut,
    ) -> Result<(), ProtocolError> {
        while let Some(Connection {
            phase: Phase::Handshake { handshake, .. },
            wire,
            explained,
            ..
        }) = self.peers[key].connection()
        {
            let mut rest = &input[..];
            let step = handshake.advance(&mut rest, wire.commands());
            input.advance(input.len() - rest.len());
            *explained |= step.is_err();
            match step {
                Ok(Step::Ask(credentials)) => self.judge(key, credentials),
                Ok(Step::Done(established)) => {
                    self.open(key, *established);
                    self.write(key);
                }
                Ok(Step::Wait) => {
                    self.write(key);
                    break;
                }
                Err(error) => return Err(self.fail_handshake(key, error)),
            }
        }
        Ok(())
    }

    fn fail_handshake(&mut self, key: usize, error: ProtocolError) -> ProtocolError {
        // What we have to say goes out first, so that the peer can name the mismatch too.
        self.write(key);
        let origin = self.peers[key].origin;
        self.notify(origin, Notice::HandshakeFailed(&error));
        if let (ProtocolError::Refused(_), Role::Dialer(_)) =
            (&error, &self.attachments[origin].role)
        {
            // RFC 37 forbids reconnecting after an ERROR command.
            self.stop_attachment(origin);
        }
        error
    }

    fn metadata(&self, origin: usize) -> Metadata {
        let bytes = self.options.queue_bytes as u64;
        let freshness = match self.options.overflow.filter(|_| self.publishes()) {
            Some(Overflow::DropOldest) => Some(Freshness::DropOldest(bytes)),
            Some(Overflow::LatestPerTopic) => Some(Freshness::Latest(bytes)),
            _ => None,
        };
        let heartbeat = self.attachments[origin].options.liveness.map(Liveness::heartbeat_for);
        let caller = match &self.attachments[origin].role {
            Role::Dialer(dialer) if self.publishes() => Some(dialer.caller),
            _ => None,
        };
        Metadata {
            socket_type: self.socket_type,
            extension: Some(Extension { heartbeat, freshness, caller, stall: self.stall() }),
        }
    }

    fn open(&mut self, key: usize, Established { negotiated, properties, ciphers }: Established) {
        if let Some(caller) = negotiated.peer.extension.and_then(|extension| extension.caller)
            && !self.take_over(key, caller)
        {
            return self.doom(key, Reason::TimedOut);
        }
        let (channel, routing_id) = match self.join_channel(key, properties.identity()) {
            Ok(joined) => joined,
            Err(reason) => return self.doom(key, reason),
        };
        let options = Arc::clone(&self.attachments[self.peers[key].origin].options);
        let (limits, bare, peer) =
            (options.limits(), self.socket_type == SocketType::Stream, &mut self.peers[key]);
        self.pending.remove(&peer.info.id);
        if let Role::Dialer(dialer) = &mut self.attachments[peer.origin].role {
            dialer.was_rebuffed = false;
        }
        peer.info.fanwire = negotiated.peer.extension.is_some();
        if let Some(held) = self.attachments[peer.origin].held.take() {
            (peer.info.sent, peer.outbox) = (held.messages() as u64 + held.dropped(), held);
        }
        let Some(connection) = peer.connection() else { return };
        let liveness = Liveness::new(options.liveness, &negotiated, self.now);
        if let Some(interval) = liveness.check_interval().filter(|_| connection.stream.is_remote())
        {
            self.timers.by(Timer::Sweep, self.now + interval);
        }
        let plan =
            options.quirks.pings.filter(|_| connection.stream.is_remote() && !negotiated.legacy);
        let pings = plan.map(|plan| Pings::new(plan, self.now));
        pings.iter().for_each(|pings| self.timers.by(Timer::Sweep, pings.deadline()));
        let (codec, decrypter) = match ciphers {
            Some((encrypter, decrypter)) => (Codec::Curve(encrypter), Some((decrypter, 0))),
            None => (if bare { Codec::Bare } else { Codec::Frames }, None),
        };
        connection.wire.set_codec(codec);
        if let Some(end) = connection.stream.shared_mut().filter(|_| negotiated.peer_publishes()) {
            end.accept_loans(limits);
        }
        let session = Session {
            negotiated,
            scanner: Scanner::new(limits),
            decrypter,
            liveness,
            pings,
            heard_goodbye: false,
            told_dropped: 0,
        };

        // What this end knows comes first, so that a peer cannot claim it.
        let mut known = Properties::default();
        if let Some((_, spelled)) = connection.stream.peer_ip(&options) {
            known.push("Peer-Address", spelled.as_bytes());
        }
        if let Phase::Handshake { granted, .. } =
            std::mem::replace(&mut connection.phase, Phase::Open(Box::new(session)))
        {
            known.append(&granted);
        }
        known.append(&properties);
        let mut origin = Origin::new(&known, connection.stream.descriptor());
        (origin.channel, origin.routing_id) = (channel, routing_id);
        origin.publishes = negotiated.peer_publishes();

        self.io.open.fetch_add(1, Ordering::Relaxed);
        if origin.publishes || !self.options.quirks.two_way {
            self.filter.for_each(|prefix| {
                negotiated.put_subscription(connection.wire.commands(), true, prefix)
            });
        }
        if origin.publishes && self.options.quirks.two_way {
            if self.filter.publishers.len() >= 2 * self.keys.len() {
                self.filter.publishers.retain(|id| self.keys.contains_key(id));
            }
            self.filter.publishers.push(peer.info.id);
        }
        self.reporter.emit(Event::connected(peer.info.clone()));
        if let Some(Stall { time, subscriber }) = negotiated.peer.extension.and_then(|it| it.stall)
        {
            self.reporter.emit(Event::stalled(peer.info.clone(), time, subscriber));
        }
        self.open_inbox(key, origin, negotiated);
        self.greet(key);
    }

    fn open_inbox(&mut self, key: usize, origin: Origin, negotiated: Negotiated) {
        let parting = self.attachments[self.peers[key].origin].is_parting();
        if parting || matches!(self.socket_type, SocketType::Pub | SocketType::Push) {
            return;
        }
        let queue =
            self.receive_queue(negotiated.peer.extension.and_then(|extension| extension.freshness));
        let (peer, quirks) = (&mut self.peers[key], &self.options.quirks);
        let attachment = &mut self.attachments[peer.origin];
        let filtered = quirks.trust_publishers.unwrap_or(peer.info.fanwire);
        let inbox = self.inboxes.open(peer.info.id, attachment.id, queue, filtered);
        let may_resume = origin.publishes || !quirks.two_way;
        self.inboxes.set_origin(inbox, origin);
        let resumes = may_resume && std::mem::take(&mut attachment.interrupted);
        if resumes && !self.filter.is_empty() {
            self.inboxes.push_gap(inbox, Gap::Unknown);
        }
        peer.inbox = Some(inbox);
    }

    fn greet(&mut self, key: usize) {
        let origin = self.peers[key].origin;
        if self.socket_type == SocketType::Stream {
            return self.push_bytes(key, &[]);
        }
        self.notify(origin, Notice::HandshakeSucceeded);
        // libzmq decides on a probe when it makes a queue: at a `connect`, or else when the peer comes.
        let attachment = &self.attachments[origin];
        let has_early_queue =
            matches!(attachment.role, Role::Dialer(_)) && !attachment.options.quirks.immediate;
        let options = if has_early_queue { &*attachment.options } else { &self.options };
        let greeting =
            self.options.quirks.welcome.clone().or(options.quirks.probe_router.then(Vec::new));
        if let Some(greeting) = greeting {
            let mut frames = Vec::new();
            fanwire_zmtp::frame::put(&mut frames, 0, &greeting);
            let Some(connection) = self.peers[key].connection() else { return };
            connection.wire.push_copy(&frames, 0);
        }
    }

    /// The queue for what a peer sends, which follows the peer's wish unless the program has a policy.
    pub(in crate::engine) fn receive_queue(&self, wish: Option<Freshness>) -> Queue {
        let (own, quirks) = (self.options.queue_bytes, &self.options.quirks);
        let within = |bytes: u64| usize::try_from(bytes).map_or(own, |bytes| bytes.min(own));
        let queue = match (self.options.overflow, wish) {
            _ if quirks.conflate => return Queue::new(own, Overflow::DropOldest).counting(Some(1)),
            _ if !self.subscribes() => Queue::new(own, Overflow::Block),
            (None, Some(Freshness::DropOldest(bytes))) => {
                Queue::new(within(bytes), Overflow::DropOldest)
            }
            (None, Some(Freshness::Latest(bytes))) => {
                Queue::new(within(bytes), Overflow::LatestPerTopic)
            }
            (policy, _) => Queue::new(own, policy.unwrap_or(Overflow::Block)),
        };
        queue.counting(quirks.receive_messages)
    }
}
