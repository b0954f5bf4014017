//! The broker's event loop, which joins its socket, its switch and its plain sockets.

use std::sync::Arc;
use std::task::{Wake, Waker};
use std::time::{Duration, Instant};
use std::{fmt, io, thread};

use fanwire_node::{Metrics, NodeEvent, inner};
use fanwire_node_proto::make;
use fanwire_node_proto::protocol::{ConnId, NODES_PREFIX, version_mismatch};
use fanwire_socket::inner::{AnySocket, EventQueue, PeerSender, SocketType, share_first};
use fanwire_socket::{Endpoint, Error, Event, PeerId, Received, Upstream};
use fanwire_sys::poll::{Flag, Interest, PollSet};

use crate::BrokerOptions;
use crate::plain::{Demand, Plain};
use crate::ports::Sockets;
use crate::switch::{Report, Switch};

const SOCKET: u64 = 0;
const GATEWAY: u64 = 1;
/// A stopping broker gives the nodes this long to move their circuits, and then the gateway as long
/// to finish.
const DRAINING: Duration = Duration::from_secs(1);
const POLL_INTERVAL: Duration = Duration::from_millis(5);

/// Something that the broker's operator should see.
#[derive(Debug)]
#[expect(clippy::large_enum_variant, reason = "they are few, and not kept")]
pub enum Notice {
    /// A node has joined or left, or the socket has an event.
    Event(NodeEvent),
    /// A client has met a limit, or messages were lost. The text is safe to print.
    Trouble(String),
}

/// A broker. It does its work only during calls to it, on the caller's thread.
#[derive(Debug)]
pub struct Broker {
    id: u64,
    socket: AnySocket,
    events: EventQueue,
    switch: Switch<Sockets>,
    plain: Plain,
    poll_set: PollSet,
    ready: Vec<(u64, Interest)>,
    gateway_waker: Arc<GatewayWaker>,
    due: Option<Duration>,
    has_threads: bool,
    /// When a node of another version was last reported.
    refused: Option<Instant>,
}

/// Wakes the broker's loop when the gateway has messages.
#[derive(Debug)]
struct GatewayWaker(Flag);

impl Broker {
    /// Makes a broker that has no endpoint yet.
    pub fn new(options: &BrokerOptions) -> Result<Self, Error> {
        let id = getrandom::u64().map_err(io::Error::from)?;
        let socket = AnySocket::new(SocketType::XPub, options.socket()?)?;
        let inside = socket.bind(&format!("inproc://fanwire-broker-{id:016x}"), None)?;
        let poll_set = PollSet::new()?;
        let gateway_waker = Arc::new(GatewayWaker(Flag::new()?));
        poll_set.change(socket.begin_wait()?, SOCKET, Interest::NONE, Interest::READ)?;
        poll_set.change(&gateway_waker.0, GATEWAY, Interest::NONE, Interest::READ)?;
        Ok(Self {
            id,
            events: EventQueue::of(&socket)?,
            switch: Switch::new(
                id,
                options.limits,
                Sockets(PeerSender::of(&socket)),
                Instant::now(),
            ),
            plain: Plain::new(
                PeerSender::of(&socket),
                inside,
                options.limits,
                Waker::from(Arc::clone(&gateway_waker)),
            ),
            socket,
            poll_set,
            ready: Vec::new(),
            gateway_waker,
            due: None,
            has_threads: options.io_threads > 1,
            refused: None,
        })
    }

    /// Returns the broker's identifier, which is random.
    pub fn id(&self) -> u64 {
        self.id
    }

    /// Accepts clients at an endpoint. Returns it with any wildcard port filled in.
    pub fn bind(&self, endpoint: &Endpoint) -> Result<Endpoint, Error> {
        self.socket.bind(endpoint.as_ref(), None)
    }

    /// Returns the broker's counters, and those of its socket.
    pub fn metrics(&self) -> Result<Metrics, Error> {
        let mut metrics = Metrics::new();
        metrics.add_socket("broker", &self.socket.stats()?);
        inner::add_broker(&mut metrics, &self.switch.figures());
        Ok(metrics)
    }

    /// Serves for `duration`.
    pub fn run_for(
        &mut self,
        duration: Duration,
        notify: &mut impl FnMut(Notice),
    ) -> Result<(), Error> {
        let mut now = Instant::now();
        let end = now + duration;
        while now < end {
            let timeout = self.due.map_or(end - now, |due| due.min(end - now));
            self.poll_set.wait(&mut self.ready, Some(timeout))?;
            now = Instant::now();
            self.turn(now, notify)?;
        }
        Ok(())
    }

    /// Moves the nodes to the other brokers, delivers what is left, and closes. Returns the number
    /// of messages that plain subscribers were not sent.
    pub fn close(mut self, notify: &mut impl FnMut(Notice)) -> Result<u64, Error> {
        let had_publishing_nodes = self.plain.has_publishing_nodes();
        self.switch.drain();
        self.run_until(|this| this.switch.is_drained(), notify)?;
        if let Some(node) = self.plain.gateway_node() {
            match thread::Builder::new().spawn(move || node.close()) {
                Ok(closing) => self.run_until(|_| closing.is_finished(), notify)?,
                Err(error) => notify(Notice::Trouble(format!(
                    "cannot start a thread, so the plain publishers' last messages may not reach the nodes: {error}"
                ))),
            }
        }
        self.plain.end_streams(had_publishing_nodes);
        // Publishers resend what is still queued for a node, so that is dropped here and not
        // counted as unsent.
        let sender = PeerSender::of(&self.socket);
        let behind = self
            .switch
            .connections()
            .map(PeerId::from_number)
            .filter(|&peer| sender.backlog(peer) > 0);
        for peer in behind {
            sender.expel(peer, "the broker is stopping");
        }
        Ok(self.socket.finish()?.unsent)
    }

    fn run_until(
        &mut self,
        is_done: impl Fn(&Self) -> bool,
        notify: &mut impl FnMut(Notice),
    ) -> Result<(), Error> {
        let start = Instant::now();
        loop {
            self.run_for(POLL_INTERVAL, notify)?;
            if is_done(self) || start.elapsed() >= DRAINING {
                return Ok(());
            }
        }
    }

    fn turn(&mut self, now: Instant, notify: &mut impl FnMut(Notice)) -> Result<(), Error> {
        let [socket, gateway] =
            [SOCKET, GATEWAY].map(|token| self.ready.iter().any(|ready| ready.0 == token));
        if socket {
            self.socket.poll_io()?;
        }
        // The events are taken before the messages are read, so that all messages of a connection
        // are handled before its end.
        let events = self.events.take();
        if !events.is_empty() {
            self.switch.on_plain_publishers(PeerSender::of(&self.socket).has_publishers(), now);
        }
        self.read(now)?;
        for event in events {
            self.on_event(event, now, notify);
        }
        if gateway {
            self.gateway_waker.0.lower();
        }
        for report in self.switch.take_reports() {
            match report {
                Report::Event(event) => notify(Notice::Event(event)),
                Report::Trouble(text) => notify(Notice::Trouble(text)),
                Report::OtherVersion(conn, theirs) => {
                    self.report_version(conn, theirs, now, notify)?
                }
                Report::Subscribed(prefix) => self.plain.on_demand_change(
                    &mut self.socket,
                    Demand::Subscribe,
                    prefix.as_bytes(),
                )?,
                Report::Unsubscribed(prefix) => self.plain.on_demand_change(
                    &mut self.socket,
                    Demand::Unsubscribe,
                    prefix.as_bytes(),
                )?,
            }
        }
        self.plain.turn(&mut self.socket, &mut self.switch, now)?;
        for text in self.plain.take_troubles() {
            notify(Notice::Trouble(text));
        }
        self.due = self.switch.flush(now);
        if self.has_threads {
            PeerSender::of(&self.socket).flush();
        }
        Ok(())
    }

    /// Reports that a node speaks another version of the protocol, at most once a second.
    fn report_version(
        &mut self,
        conn: ConnId,
        theirs: u8,
        now: Instant,
        notify: &mut impl FnMut(Notice),
    ) -> Result<(), Error> {
        if self.refused.is_some_and(|last| now < last + Duration::from_secs(1)) {
            return Ok(());
        }
        self.refused = Some(now);
        let peer = self
            .socket
            .stats()?
            .peers
            .into_iter()
            .find(|peer| peer.id == PeerId::from_number(conn));
        let address = peer.map(|peer| peer.address).unwrap_or_default();
        let reason = version_mismatch(theirs);
        notify(match address.parse() {
            Ok(address) => Notice::Event(make::refused(address, reason)),
            Err(_) => Notice::Trouble(format!("a node on this host is refused: {reason}")),
        });
        Ok(())
    }

    fn read(&mut self, now: Instant) -> Result<(), Error> {
        let mut greeted = Vec::new();
        while let Some((received, is_published)) = self.socket.take_ready()? {
            match (received, is_published) {
                (Received::Message(message), true) => {
                    self.plain.on_message(message, &mut self.switch, now)
                }
                (Received::Gap(gap), true) => self.plain.on_gap(gap),
                (received, false) => match Upstream::from(received) {
                    Upstream::Subscribe { peer, prefix, .. } => {
                        self.plain.on_subscription(peer, Demand::Subscribe, prefix, now)
                    }
                    Upstream::Unsubscribe { peer, prefix, .. } => {
                        self.plain.on_subscription(peer, Demand::Unsubscribe, prefix, now);
                    }
                    Upstream::Message(message) if message.first().starts_with(NODES_PREFIX) => {
                        let peer = message.peer();
                        let was_known = self.switch.has(message.peer().into());
                        self.switch.on_message_in(
                            peer.into(),
                            message.first(),
                            share_first(&message).as_ref(),
                            now,
                        );
                        if !was_known && self.switch.has(peer.into()) {
                            greeted.push(peer);
                        }
                    }
                    Upstream::Message(_) => self.plain.on_subscribers_message(),
                    _ => {}
                },
            }
        }
        // A node's socket subscribes for the sake of its multicast groups, and must not count as a
        // plain subscriber.
        for &peer in &greeted {
            self.socket.subscribe_peer(peer, false, NODES_PREFIX)?;
        }
        if greeted.is_empty() { Ok(()) } else { self.read(now) }
    }

    fn on_event(&mut self, event: Event, now: Instant, notify: &mut impl FnMut(Notice)) {
        match event {
            Event::Disconnected { peer, reason, .. } if self.switch.has(peer.id.into()) => {
                self.switch.on_disconnect(peer.id.into(), reason, now);
            }
            event => notify(Notice::Event(NodeEvent::Socket(event))),
        }
    }
}

impl Wake for GatewayWaker {
    fn wake(self: Arc<Self>) {
        self.0.raise();
    }
}

impl fmt::Display for Notice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Event(event) => event.fmt(f),
            Self::Trouble(text) => f.write_str(text),
        }
    }
}
