//! A socket's endpoints: attaching them, retrying them and detaching them.

mod arrivals;
mod dialer;
mod endpoint;
mod transport;

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use fanwire_core::{Endpoint, Reason};

use crate::keys::{EndpointKey, PeerKey, Table, Token};
use crate::link::{Attachment, Link, SessionConfig, SessionLink, Side};
use crate::peers::{Peer, Peers, Writing};
use crate::routing::Routing;
use crate::timers::Timer;
use arrivals::Arrivals;
pub use dialer::DialConfig;
use dialer::Dialer;
pub(crate) use endpoint::BACKED_UP_PAUSE;
use endpoint::{Attached, PeerSource, State};
pub use transport::{Accepted, Connector, Destination, Listener};

/// libzmq takes a moment to see that the other end of an `inproc://` connection has closed. A program that sends a
/// last word just then relies on that, since with no pipe the send would wait for ever. So the pipe of such a
/// connection stays this long, if it is the socket's only one.
const GRACE: Duration = Duration::from_millis(50);

#[derive(Debug, Default)]
pub(crate) struct Endpoints {
    /// The settings that new endpoints get.
    session: Arc<SessionConfig>,
    dial: DialConfig,
    table: Table<EndpointKey, Attached>,
    arrivals: Arrivals,
    /// The endpoint whose one connection has ended, and that only keeps its pipe for the [`GRACE`].
    in_grace: Option<EndpointKey>,
    last_id: u64,
}

/// An endpoint that has been detached, and whose peers still get what was queued for them.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Parting {
    pub(crate) key: EndpointKey,
    pub(crate) is_direct: bool,
    pub(crate) began: Instant,
    pub(crate) deadline: Option<Instant>,
}

impl Endpoints {
    pub(crate) fn configure(&mut self, session: &SessionConfig, dial: &DialConfig) {
        self.session = Arc::new(session.clone());
        self.dial = dial.clone();
    }

    pub(crate) fn listen(
        &mut self,
        endpoint: Endpoint,
        mut listener: Box<dyn Listener>,
        routing: &mut Routing,
    ) -> io::Result<()> {
        listener.watch(Some(Token::Endpoint(self.table.next_key())))?;
        let is_direct = listener.is_direct();
        self.attach(endpoint, Side::Listening, is_direct, PeerSource::Listener(listener), routing);
        Ok(())
    }

    /// Whether a `connect` to this endpoint would only double every message.
    pub(crate) fn is_connected_to(&self, endpoint: &Endpoint) -> bool {
        self.connected_to(endpoint).is_some_and(|key| {
            let attached = &self.table[key];
            attached.attachment.side == Side::Group
                || !matches!(attached.source, PeerSource::Stopped)
        })
    }

    pub(crate) fn dial(
        &mut self,
        endpoint: Endpoint,
        connector: Box<dyn Connector>,
        routing: &mut Routing,
    ) -> io::Result<()> {
        let (is_direct, caller) = (connector.is_direct(), routing.peers.context.secure_random()?);
        let dialer = PeerSource::Dialer(Dialer::new(
            connector,
            self.dial.clone(),
            u64::from_be_bytes(caller),
        ));
        // If the endpoint is still attached, a peer's refusal has ended its retries. This call starts them again.
        let key = match self.connected_to(&endpoint) {
            Some(refused) => refused,
            None => self.attach(endpoint, Side::Dialling, is_direct, PeerSource::Stopped, routing),
        };
        let attached = &mut self.table[key];
        attached.source = dialer;
        routing.pattern.behaviour_mut().on_dialling(&attached.attachment, &mut routing.peers);
        attached.dial(routing);
        Ok(())
    }

    pub(crate) fn join(
        &mut self,
        endpoint: Endpoint,
        address: String,
        link: Box<dyn Link>,
        routing: &mut Routing,
    ) {
        let key = self.attach(endpoint, Side::Group, false, PeerSource::Stopped, routing);
        routing.peers.add(Arc::clone(&self.table[key].attachment), address, link);
    }

    /// The first bind or connect of this endpoint that has not been undone.
    pub(crate) fn find(&self, endpoint: &Endpoint) -> Option<&Attachment> {
        let all = self.table.iter().map(|(_, attached)| attached);
        let mut attached = all.filter(|it| it.state == State::Attached).map(|it| &*it.attachment);
        attached.find(|attachment| attachment.endpoint == *endpoint)
    }

    pub(crate) fn on_ready(&mut self, key: EndpointKey, routing: &mut Routing) {
        if let Some(attached) = self.table.get_mut(key) {
            attached.accept(&mut self.arrivals, routing);
        }
    }

    pub(crate) fn on_resolved(
        &mut self,
        id: u64,
        found: io::Result<Vec<SocketAddr>>,
        routing: &mut Routing,
    ) {
        if let Some((_, attached)) = self.table.iter_mut().find(|(_, it)| it.attachment.id == id) {
            attached.on_resolved(found, routing);
        }
    }

    pub(crate) fn on_retry_timer(&mut self, routing: &mut Routing) {
        for (key, attached) in self.table.iter_mut() {
            match attached.retry_at {
                Some(at) if at > routing.peers.context.now => {
                    routing.peers.context.timers.fire_by(Timer::Retry, at)
                }
                Some(_) if self.in_grace.take_if(|it| *it == key).is_some() => {
                    attached.stop(routing)
                }
                Some(_) => attached.try_again(routing),
                None => {}
            }
        }
    }

    /// Dials now wherever a direct endpoint is waiting to try again.
    pub(crate) fn hurry_direct(&mut self, routing: &mut Routing) {
        for (_, attached) in self.table.iter_mut().filter(|(_, it)| it.attachment.is_direct) {
            attached.retry_at = attached.retry_at.map(|_| routing.peers.context.now);
        }
        self.on_retry_timer(routing);
    }

    /// A peer's handshake is done, in which it may have named itself as a `caller`. Returns the earlier connection
    /// of the same caller, which has been dropped.
    pub(crate) fn on_peer_opened(
        &mut self,
        key: PeerKey,
        caller: Option<u64>,
        routing: &mut Routing,
    ) -> Option<PeerKey> {
        if !routing.peers[key].is_parting {
            self.end_grace(routing);
        }
        self.arrivals.on_opened(key, caller, &mut routing.peers)
    }

    /// Dials a removed peer's endpoint again, if that is how it came.
    pub(crate) fn on_peer_removed(
        &mut self,
        key: PeerKey,
        peer: &Peer,
        reason: Reason,
        routing: &mut Routing,
    ) {
        self.arrivals.on_removed(key, peer.stats.id);
        let endpoint = peer.attachment.key;
        let attached = &mut self.table[endpoint];
        let PeerSource::Dialer(dialer) = &mut attached.source else { return };
        if peer.link.session().is_some_and(SessionLink::is_connecting) {
            return attached.redial(Some(reason), routing);
        }
        dialer.was_rebuffed = !peer.is_open;
        if !peer.attachment.is_direct {
            attached.redial(None, routing);
        } else if routing.pattern.pipes_mut().is_some_and(|pipes| pipes.has_only_pipe_of(endpoint))
        {
            self.in_grace = Some(endpoint);
            attached.retry(GRACE, None, &mut routing.peers.context);
        } else {
            attached.stop(routing);
        }
    }

    /// Lets no new peers come through an endpoint.
    pub(crate) fn stop(&mut self, key: EndpointKey, routing: &mut Routing) {
        self.in_grace.take_if(|it| *it == key);
        self.table[key].stop(routing);
    }

    /// Like [`Self::stop`], but a listener goes on.
    pub(crate) fn stop_dialling(&mut self, key: EndpointKey, routing: &mut Routing) {
        if self.table[key].attachment.side == Side::Dialling {
            self.stop(key, routing);
        }
    }

    /// Takes a direct listener's name from it, and leaves it its peers.
    pub(crate) fn unbind(&mut self, key: EndpointKey, routing: &mut Routing) {
        self.table[key].state = State::Unbound;
        self.stop(key, routing);
    }

    /// Has an endpoint's peers get what is queued for them within the `linger` time, and nothing new.
    pub(crate) fn begin_parting(
        &mut self,
        key: EndpointKey,
        linger: Option<Duration>,
        routing: &mut Routing,
    ) {
        self.end_grace(routing);
        routing.route_staged(Writing::AtFlush);
        let Routing { pattern, peers, .. } = routing;
        pattern.behaviour_mut().on_parting(key, peers);
        for peer in peers_of(key, peers) {
            peers[peer].is_parting = true;
            pattern.behaviour_mut().forget_peer(peer, peers);
            if let Some(inbox) = peers.take_inbox(peer) {
                peers.context.inboxes.orphan(inbox);
            }
        }
        peers.resume_reading();
        let began = peers.context.now;
        self.table[key].state =
            State::Parting { began, deadline: linger.map(|linger| began + linger) };
    }

    /// The endpoints that are parting.
    pub(crate) fn parting(&self) -> Vec<Parting> {
        let parting = self.table.iter().filter_map(|(key, attached)| match attached.state {
            State::Parting { began, deadline } => {
                Some(Parting { key, is_direct: attached.attachment.is_direct, began, deadline })
            }
            _ => None,
        });
        parting.collect()
    }

    /// Removes the endpoints that have been detached, and have nothing left to do.
    pub(crate) fn remove_finished(&mut self, routing: &mut Routing) {
        for key in self.table.keys_where(|attached| attached.state != State::Attached) {
            let Routing { pattern, peers, .. } = routing;
            if !pattern.behaviour().awaits_peer(key, peers) && peers_of(key, peers).is_empty() {
                self.remove(key, routing);
            }
        }
    }

    /// Removes an endpoint that has no peers.
    pub(crate) fn remove(&mut self, key: EndpointKey, routing: &mut Routing) {
        self.stop(key, routing);
        self.table.remove(key);
        routing.pattern.behaviour_mut().forget_endpoint(key);
    }

    /// The endpoints that are direct, and not yet parting.
    pub(crate) fn direct(&self) -> Vec<EndpointKey> {
        self.table.keys_where(|attached| attached.attachment.is_direct && !attached.is_parting())
    }

    /// The endpoints that are not direct, which are those that closing waits for.
    pub(crate) fn indirect(&self) -> Vec<EndpointKey> {
        self.table.keys_where(|attached| !attached.attachment.is_direct)
    }

    pub(crate) fn has_direct(&self) -> bool {
        self.table.iter().any(|(_, attached)| attached.attachment.is_direct)
    }

    /// The earlier `connect` that a new one to this endpoint would repeat.
    fn connected_to(&self, endpoint: &Endpoint) -> Option<EndpointKey> {
        let is_same = |attached: &Attached| {
            let Attachment { side, is_direct, .. } = *attached.attachment;
            let counts =
                side == Side::Group || (side == Side::Dialling && !is_direct && !self.dial.repeats);
            counts && attached.state == State::Attached && attached.attachment.endpoint == *endpoint
        };
        self.table.iter().find(|(_, attached)| is_same(attached)).map(|(key, _)| key)
    }

    fn attach(
        &mut self,
        endpoint: Endpoint,
        side: Side,
        is_direct: bool,
        source: PeerSource,
        routing: &mut Routing,
    ) -> EndpointKey {
        self.end_grace(routing);
        self.last_id += 1;
        let attachment =
            Attachment { endpoint, side, key: self.table.next_key(), id: self.last_id, is_direct };
        self.table.insert(Attached::new(attachment, source, Arc::clone(&self.session)))
    }

    /// A pipe that leads nowhere must not take turns with one that does, so its grace ends when another may come.
    fn end_grace(&mut self, routing: &mut Routing) {
        if let Some(key) = self.in_grace {
            self.stop(key, routing);
        }
    }
}

/// The peers that have come through an endpoint.
pub(crate) fn peers_of(endpoint: EndpointKey, peers: &Peers) -> Vec<PeerKey> {
    peers.keys_where(|peer| peer.attachment.key == endpoint)
}
