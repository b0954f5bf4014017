//! The calls that a driver makes on a socket's core.

use std::io;
use std::net::SocketAddr;
use std::time::Instant;

use fanwire_core::auth::Verdict;
use fanwire_core::{Closed, Endpoint, Error, PeerId, Reason, Stats};
use fanwire_sys::poll::Interest;
use fanwire_zmtp::SocketType;

use crate::closing::{Closing, ClosingConfig, advance_parting};
use crate::config::Config;
use crate::endpoints::{BACKED_UP_PAUSE, Connector, Endpoints, Listener, peers_of};
use crate::keys::{PeerKey, Token};
use crate::link::{Attachment, Context, Entropy, Link, Side};
use crate::pattern::Pattern;
use crate::pattern::Refiltering;
use crate::peers::{Peers, Writing};
use crate::reporter::Output;
use crate::role::Role;
use crate::routing::Routing;
use crate::timers::Timer;
use crate::topology::Topology;

/// All that one socket knows and decides. It never blocks, and acts only when it is called.
#[derive(Debug)]
pub struct Core {
    topology: Topology,
    closing_config: ClosingConfig,
    closing: Option<Closing>,
    /// Whether the program no longer wants direct connections to deliver what is queued.
    is_cancelled: bool,
}

/// The means to reach an endpoint that the socket connects to.
#[derive(Debug)]
pub enum Outgoing {
    /// Connections are made by this, one after another.
    Connector(Box<dyn Connector>),
    /// This link reaches a whole group, which is described by the text.
    Group(Box<dyn Link>, String),
}

impl Core {
    /// A socket with no endpoint. The `seed` decides its jitter and the names that it makes up.
    pub fn new(
        socket_type: SocketType,
        config: &Config,
        entropy: Entropy,
        seed: u64,
        now: Instant,
    ) -> Self {
        let role = Role::of(socket_type);
        let peers = Peers::new(Context::new(role, config.queues, entropy, seed, now));
        let routing = Routing::new(Pattern::new(role, &config.pattern), peers);
        let topology = Topology {
            endpoints: Endpoints::default(),
            routing,
            refiltering: Refiltering::StockPeers,
        };
        let mut core =
            Self { topology, closing_config: config.closing, closing: None, is_cancelled: false };
        core.configure(config);
        core
    }

    /// Replaces the settings. As in libzmq, those of the socket and its queues apply at once, and an endpoint
    /// keeps those of its connections.
    pub fn configure(&mut self, config: &Config) {
        let Topology { endpoints, routing, refiltering } = &mut self.topology;
        routing.route_staged(Writing::AtFlush);
        routing.pattern.configure(&config.pattern);
        endpoints.configure(&config.session, &config.dial);
        *refiltering = config.pattern.subscriptions.refiltering;
        self.closing_config = config.closing;
        let socket = &mut routing.peers.context;
        socket.inboxes.is_filtered = socket.role.subscribes() && *refiltering != Refiltering::Never;
        socket.inboxes.filter.is_inverted = config.pattern.subscriptions.is_inverted;
        socket.large_messages.largest = config.session.limits().message;
        if std::mem::replace(&mut socket.queues, config.queues) != config.queues {
            routing.pattern.behaviour_mut().update_queues(&socket.send_queue());
            routing.peers.update_queues();
        }
    }

    /// The socket's pattern and peers, for sending and receiving.
    #[inline]
    pub fn routing(&mut self) -> &mut Routing {
        &mut self.topology.routing
    }

    /// The socket's peers.
    #[inline]
    pub fn peers(&self) -> &Peers {
        &self.topology.routing.peers
    }

    /// The time, the timers, the inboxes and the reporter.
    #[inline]
    pub fn context(&mut self) -> &mut Context {
        &mut self.topology.routing.peers.context
    }

    /// Accepts peers at a bound listener, whose `endpoint` has no wildcards left.
    pub fn listen(&mut self, endpoint: Endpoint, listener: Box<dyn Listener>) -> io::Result<()> {
        self.topology.endpoints.listen(endpoint, listener, &mut self.topology.routing)
    }

    /// Whether the socket connects to this endpoint already, so that doing so again would double every message.
    pub fn is_connected_to(&self, endpoint: &Endpoint) -> bool {
        self.topology.endpoints.is_connected_to(endpoint)
    }

    /// Dials an endpoint, or sends to or joins a group.
    pub fn connect(&mut self, endpoint: Endpoint, outgoing: Outgoing) -> io::Result<()> {
        let Topology { endpoints, routing, .. } = &mut self.topology;
        match outgoing {
            Outgoing::Connector(connector) => endpoints.dial(endpoint, connector, routing)?,
            Outgoing::Group(link, address) => endpoints.join(endpoint, address, link, routing),
        }
        self.topology.settle();
        Ok(())
    }

    /// Undoes one bind or connect.
    pub fn detach(&mut self, endpoint: &Endpoint) -> Result<(), Error> {
        let Topology { endpoints, routing, .. } = &mut self.topology;
        let unknown = || endpoint.error("this socket has not bound or connected it");
        let &Attachment { key, id, side, is_direct, .. } =
            endpoints.find(endpoint).ok_or_else(unknown)?;
        routing.flush();
        if !self.closing_config.detach_lingers || side == Side::Group {
            endpoints.stop(key, routing);
            for peer in peers_of(key, &routing.peers) {
                routing.peers.drop_peer(peer, Reason::Detached);
            }
            self.topology.settle();
            self.topology.endpoints.remove(key, &mut self.topology.routing);
            return Ok(());
        }
        if side == Side::Dialling {
            routing.peers.context.inboxes.discard(id);
        }
        if side == Side::Listening && is_direct {
            endpoints.unbind(key, routing);
        } else {
            endpoints.begin_parting(
                key,
                self.closing_config.linger.filter(|_| !is_direct),
                routing,
            );
        }
        self.advance_closing();
        Ok(())
    }

    /// Dials now wherever a direct endpoint is waiting to try again.
    pub fn hurry_direct(&mut self) {
        self.topology.endpoints.hurry_direct(&mut self.topology.routing);
        self.topology.settle();
    }

    /// Closes a raw socket's connection of that name, once what is queued for it has been written.
    pub fn hang_up(&mut self, name: &[u8]) -> Result<(), Error> {
        let Topology { endpoints, routing, .. } = &mut self.topology;
        let Pattern::Addressed(pattern) = &mut routing.pattern else {
            return Err(Error::Unroutable);
        };
        if let Some(endpoint) = pattern.hang_up(name, &mut routing.peers)? {
            endpoints.stop(endpoint, routing);
        }
        Ok(())
    }

    /// Whether a message of `len` bytes can go now, after writing whatever makes room. With no `topic`, whether
    /// a message on any topic can.
    pub fn make_room(&mut self, topic: Option<&[u8]>, len: usize) -> bool {
        let has_room =
            |routing: &Routing| routing.pattern.behaviour().has_room(topic, len, &routing.peers);
        let mut is_found = self.routing().credit().covers(len, 1);
        if !is_found {
            self.routing().route_staged(Writing::AtFlush);
            is_found = has_room(self.routing());
        }
        if !is_found {
            self.routing().flush();
            self.topology.settle();
            is_found = has_room(self.routing());
        }
        let Routing { pattern, peers, .. } = self.routing();
        match pattern.publish_mut() {
            Some(publish) if is_found => publish.on_room(),
            Some(publish) => publish.on_blocked(topic, len, peers),
            None => {}
        }
        is_found
    }

    /// The counters of the socket and of each peer, after writing what has been sent.
    pub fn stats(&mut self) -> Stats {
        self.routing().flush();
        self.topology.settle();
        self.peers().stats()
    }

    /// Does the I/O that the poller has reported. A report may be stale, since two threads can see the same one.
    #[inline]
    pub fn handle_ready(&mut self, ready: impl IntoIterator<Item = (Token, Interest)>) {
        for (token, reported) in ready {
            let Topology { endpoints, routing, .. } = &mut self.topology;
            match token {
                Token::Peer(key) if routing.peers.is_live(key) => {
                    let (link, mut context) = routing.peers.link(key);
                    link.handle_ready(reported, &mut context);
                    self.topology.take_inputs(key);
                }
                Token::Peer(_) => {}
                Token::Endpoint(key) => endpoints.on_ready(key, routing),
            }
        }
        self.settle();
        if self.closing.is_some() {
            self.advance_closing();
        }
    }

    /// When [`Self::handle_timeout`] is next to be called.
    #[inline]
    pub fn poll_timeout(&self) -> Option<Instant> {
        self.peers().context.timers.earliest()
    }

    /// Runs the timers that are due at `now`. Returns whether there were any.
    #[inline]
    pub fn handle_timeout(&mut self, now: Instant) -> bool {
        self.context().now = now;
        let is_due = self.poll_timeout().is_some_and(|deadline| deadline <= now);
        if is_due {
            for timer in self.context().timers.take_due(now) {
                self.on_timer(timer);
                self.settle();
            }
        }
        is_due
    }

    /// Takes the next thing that the driver is to pass on or to do.
    #[inline]
    pub fn poll_output(&mut self) -> Option<Output> {
        self.topology.settle();
        self.context().reporter.pop()
    }

    /// Has every link look at the keys, which have changed.
    pub fn on_keys_changed(&mut self) {
        let links = self.peers().keys_where(|_| true);
        self.run_link_timers(&links);
        self.settle();
    }

    /// Takes the result of a [`Task::Resolve`](crate::Task::Resolve).
    pub fn on_resolved(&mut self, endpoint: u64, found: io::Result<Vec<SocketAddr>>) {
        self.topology.endpoints.on_resolved(endpoint, found, &mut self.topology.routing);
        self.settle();
    }

    /// Takes the result of a [`Task::Authenticate`](crate::Task::Authenticate).
    pub fn on_verdict(&mut self, peer: PeerId, verdict: Verdict) {
        let peers = &mut self.topology.routing.peers;
        peers.context.pending_verdicts -= 1;
        if let Some(key) = peers.key_of(peer).filter(|&key| peers.is_live(key))
            && let Some((session, mut context)) = peers.session(key)
        {
            session.on_verdict(verdict, &mut context);
            self.topology.take_inputs(key);
            self.settle();
        }
    }

    /// Begins to close if that has not begun, and returns the outcome once there is one.
    pub fn close(&mut self) -> Option<Closed> {
        if self.closing.is_none() {
            self.closing = Some(Closing::begin(&mut self.topology));
            self.advance_closing();
        }
        self.closing.as_ref()?.outcome.clone()
    }

    /// Has direct connections give up what is queued for them, once they are detached or the socket is closed.
    pub fn cancel(&mut self) {
        self.is_cancelled = true;
        self.advance_closing();
    }

    /// Whether closing has begun.
    #[inline]
    pub fn is_closing(&self) -> bool {
        self.closing.is_some()
    }

    /// Whether the socket is closing, and has not yet delivered or given up all that was queued.
    pub fn is_lingering(&self) -> bool {
        self.closing.as_ref().is_some_and(|closing| closing.outcome.is_none())
    }

    /// Whether the socket has closed and has nothing more to do, so that it can be dropped.
    pub fn has_ended(&self) -> bool {
        self.closing.as_ref().is_some_and(|it| it.has_ended)
            && !self.topology.endpoints.has_direct()
    }

    /// Finishes a step in which links may have become writable.
    #[inline]
    fn settle(&mut self) {
        self.topology.settle();
        if self.peers().has_threads() {
            self.routing().peers.flush();
            self.topology.settle();
        }
    }

    fn on_timer(&mut self, timer: Timer) {
        let Topology { endpoints, routing, .. } = &mut self.topology;
        let Routing { pattern, peers, .. } = routing;
        match timer {
            // These can bring new peers, and so new events.
            Timer::Retry | Timer::Group if peers.context.reporter.is_backed_up() => {
                let socket = &mut peers.context;
                socket.timers.fire_by(timer, socket.now + BACKED_UP_PAUSE);
            }
            Timer::Retry => endpoints.on_retry_timer(routing),
            Timer::Group => {
                let groups = smallvec::SmallVec::<[_; 8]>::from_slice(peers.groups());
                self.run_link_timers(&groups);
            }
            Timer::Sweep => {
                let connections = peers.keys_where(|peer| !peer.can.is_group);
                self.run_link_timers(&connections);
                let Routing { pattern, peers, .. } = self.routing();
                for key in peers.keys_where(|peer| !peer.is_leaving()) {
                    peers.check_overflow(key);
                }
                if let Some(publish) = pattern.publish_mut() {
                    publish.review_proxies(peers);
                }
            }
            Timer::Retire => {
                if let Some(publish) = pattern.publish_mut() {
                    publish.continue_retiring(peers);
                }
            }
            Timer::Tidy => peers.tidy(),
            Timer::Close | Timer::Part => self.advance_closing(),
        }
    }

    fn run_link_timers(&mut self, keys: &[PeerKey]) {
        for &key in keys {
            if self.peers().is_live(key) {
                let (link, mut context) = self.routing().peers.link(key);
                link.handle_timeout(&mut context);
                self.topology.take_inputs(key);
            }
        }
    }

    /// Takes the next step for the endpoints that have been detached, and for the whole socket if it is closing.
    fn advance_closing(&mut self) {
        advance_parting(self.closing_config, self.is_cancelled, &mut self.topology);
        if let Some(closing) = &mut self.closing {
            closing.advance(self.closing_config, &mut self.topology);
        }
    }
}
