//! Which brokers a node connects to, and what it says of their troubles.

use std::io;
use std::mem::{self, Discriminant};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use fanwire_node_proto::make;
use fanwire_socket::inner::AnySocket;
use fanwire_socket::{Endpoint, Event, PeerId, Reason};
use foldhash::HashMap;

use super::broker_names::Lookup;
use crate::NodeEvent;
use crate::monitor::Events;

/// How long whatever has taken a connection has to show that it is a broker.
const GREETING: Duration = Duration::from_secs(3);

#[derive(Debug)]
pub(super) struct Finder {
    events: Arc<Events>,
    fixed: Vec<Endpoint>,
    /// Those of them that are names for several brokers, each with the IPv4 and the IPv6 endpoints that take its place.
    named: HashMap<Endpoint, [Vec<Endpoint>; 2]>,
    /// The endpoints of each broker in ZooKeeper.
    listed: Vec<Vec<Endpoint>>,
    places: HashMap<Endpoint, Place>,
}

#[derive(Debug, Default)]
struct Place {
    connection: Option<(PeerId, Greeting)>,
    /// Where its last connection has led.
    address: Option<SocketAddr>,
    /// The troubles that have been told. Each is told once, until the broker is up again.
    troubles: Vec<Trouble>,
}

/// A kind of reason for which a broker cannot be used.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Trouble {
    CannotDial,
    NotABroker,
    System(io::ErrorKind),
    Other(Discriminant<Reason>),
}

/// What has come of a node's hello on a connection.
#[derive(Debug, Clone, Copy)]
enum Greeting {
    UnansweredSince(Instant),
    Welcomed,
    Refused,
}

impl Finder {
    pub(super) fn new(events: Arc<Events>, fixed: Vec<Endpoint>) -> Self {
        Self {
            events,
            fixed,
            named: HashMap::default(),
            listed: Vec::new(),
            places: HashMap::default(),
        }
    }

    pub(super) fn set_listed(&mut self, listed: Vec<Vec<Endpoint>>) {
        self.listed = listed;
    }

    pub(super) fn on_lookup(&mut self, lookup: Lookup) {
        let place = self.places.get(&lookup.name).filter(|place| place.connection.is_some());
        // Until a name is known to stand for several hosts, the socket dials it and reports its failures.
        if !self.named.contains_key(&lookup.name)
            && !lookup.has_several_hosts(place.and_then(|place| place.address))
        {
            return;
        }
        self.named.insert(lookup.name.clone(), lookup.endpoints());
        if let Some(error) = lookup.error {
            self.events.emit(make::unavailable(format!("the name in {}", lookup.name), error));
        }
    }

    /// Dials all that are wanted. A broker that has left ZooKeeper or its name is used for as long as it answers.
    pub(super) fn review(&mut self, socket: &mut AnySocket, now: Instant) {
        let wanted = Vec::from_iter(self.wanted().cloned());
        let unwanted =
            |endpoint: &Endpoint, place: &mut Place| !place.is_up() && !wanted.contains(endpoint);
        self.places.extract_if(unwanted).for_each(|(endpoint, _)| drop(socket.detach(&endpoint)));
        for endpoint in wanted {
            // A refusal ends a socket's retries until it is asked again.
            let (trouble, text) = match self.places.entry(endpoint.clone()).or_default().connection
            {
                None => match socket.connect(&endpoint) {
                    Ok(_) => continue,
                    Err(error) => (Trouble::CannotDial, error.to_string()),
                },
                Some((_, Greeting::UnansweredSince(since))) if now >= since + GREETING => {
                    let text = "it is a plain ZeroMQ socket or a node of the mesh, and no broker";
                    (Trouble::NotABroker, text.into())
                }
                Some(_) => continue,
            };
            self.on_trouble(&endpoint, trouble, Reason::Protocol(text));
        }
    }

    pub(super) fn on_event(&mut self, event: Event, now: Instant) {
        let endpoint = match &event {
            Event::Connected { peer, .. }
            | Event::Disconnected { peer, .. }
            | Event::HandshakeFailed { peer, .. } => Some(&peer.endpoint),
            Event::Unavailable { endpoint, .. } => Some(endpoint),
            _ => None,
        };
        let Some(endpoint) = endpoint.filter(|endpoint| !endpoint.is_multicast()).cloned() else {
            if !matches!(event, Event::Connected { .. } | Event::Disconnected { .. }) {
                self.events.emit(NodeEvent::Socket(event));
            }
            return;
        };
        let Some(place) = self.places.get_mut(&endpoint) else { return };
        match event {
            Event::Connected { peer, .. } => {
                place.connection = Some((peer.id, Greeting::UnansweredSince(now)));
                place.address = peer.address.parse().ok();
            }
            Event::Disconnected { reason, .. }
            | Event::HandshakeFailed { reason, .. }
            | Event::Unavailable { reason, .. } => {
                place.connection = None;
                self.on_trouble(&endpoint, Trouble::of(&reason), reason);
            }
            _ => {}
        }
    }

    pub(super) fn on_welcome(&mut self, peer: PeerId) {
        let Some(endpoint) = self.endpoint(peer).cloned() else { return };
        let place = self.places.entry(endpoint.clone()).or_default();
        (place.connection, place.troubles) = (Some((peer, Greeting::Welcomed)), Vec::new());
        self.events.emit(make::broker_up(endpoint));
    }

    /// A broker has answered, and cannot serve this node.
    pub(super) fn on_refusal(&mut self, peer: PeerId, reason: Reason) {
        let Some(endpoint) = self.endpoint(peer).cloned() else { return };
        self.places.entry(endpoint.clone()).or_default().connection =
            Some((peer, Greeting::Refused));
        self.on_trouble(&endpoint, Trouble::of(&reason), reason);
    }

    /// Where a connection leads.
    pub(super) fn endpoint(&self, peer: PeerId) -> Option<&Endpoint> {
        let is_at = |place: &Place| place.connection.is_some_and(|(other, _)| other == peer);
        self.places.iter().find(|(_, place)| is_at(place)).map(|(endpoint, _)| endpoint)
    }

    fn wanted(&self) -> impl Iterator<Item = &Endpoint> {
        let single = self.fixed.iter().filter(|endpoint| !self.named.contains_key(endpoint));
        single.chain(self.named.values().flatten().flatten()).chain(self.listed.iter().flatten())
    }

    /// Whether it is an IPv6 address of a name that has IPv4 ones too. Those are mostly the same brokers, which often
    /// do not listen at both.
    fn is_second_choice(&self, endpoint: &Endpoint) -> bool {
        !self.fixed.contains(endpoint)
            && self.named.values().any(|[ipv4, ipv6]| !ipv4.is_empty() && ipv6.contains(endpoint))
    }

    fn on_trouble(&mut self, endpoint: &Endpoint, trouble: Trouble, reason: Reason) {
        let mut others = self.listed.iter().filter(|all| all.contains(endpoint)).flatten();
        let is_reached = others.any(|other| self.places.get(other).is_some_and(Place::is_up));
        let matters = !is_reached
            && !self.is_second_choice(endpoint)
            && self.wanted().any(|wanted| wanted == endpoint);
        let Some(Place { troubles, .. }) = self.places.get_mut(endpoint).filter(|_| matters) else {
            return;
        };
        if !troubles.contains(&trouble) {
            troubles.push(trouble);
            self.events.emit(make::broker_down(endpoint.clone(), reason));
        }
    }
}

impl Trouble {
    fn of(reason: &Reason) -> Self {
        match reason {
            Reason::System(kind, _) => Self::System(*kind),
            other => Self::Other(mem::discriminant(other)),
        }
    }
}

impl Place {
    fn is_up(&self) -> bool {
        matches!(self.connection, Some((_, Greeting::Welcomed)))
    }
}
