//! Which brokers a node dials, and which of their failures it reports.

use std::collections::VecDeque;
use std::io;
use std::mem::{self, Discriminant};
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use fanwire_node_proto::{NodeEvent, make};
use fanwire_socket::{Endpoint, Error, Event, PeerId, Reason};
use foldhash::HashMap;

/// How long a peer that has accepted a connection has to show that it is a broker.
const GREETING_TIMEOUT: Duration = Duration::from_secs(3);
/// How often the brokers that are not connected are dialled again.
const REVIEW_PERIOD: Duration = Duration::from_millis(250);

/// The brokers that a node knows of. After each call, the owner carries out what [`Self::poll_action`] gives.
#[derive(Debug)]
pub(crate) struct BrokerTable {
    /// The endpoints in the node's options.
    configured: Vec<Endpoint>,
    /// The configured names that stand for several hosts, with the endpoints that are dialled in their place.
    expanded: HashMap<Endpoint, ResolvedName>,
    /// The endpoints of each broker in ZooKeeper.
    listed: Vec<Vec<Endpoint>>,
    dialled: HashMap<Endpoint, Dialled>,
    next_review: Instant,
    actions: VecDeque<Action>,
}

#[derive(Debug)]
pub(crate) enum Action {
    /// Connect, and call [`BrokerTable::on_dial_error`] if the socket refuses to.
    Dial(Endpoint),
    HangUp(Endpoint),
    Report(Box<NodeEvent>),
}

/// The outcome of looking up the host in a broker's endpoint.
#[derive(Debug)]
pub(crate) struct Lookup {
    pub(crate) name: Endpoint,
    /// The addresses from the last look-up that succeeded.
    pub(crate) addresses: Vec<SocketAddr>,
    /// The error, if the name has just begun to fail.
    pub(crate) error: Option<io::Error>,
}

#[derive(Debug, Default)]
struct ResolvedName {
    ipv4: Vec<Endpoint>,
    ipv6: Vec<Endpoint>,
}

/// The state of one endpoint that is being dialled.
#[derive(Debug, Default)]
struct Dialled {
    connection: Option<(PeerId, Greeting)>,
    /// The address of the last connection.
    address: Option<SocketAddr>,
    /// Each kind of failure is reported once, until the broker is up again.
    reported: Vec<FailureKind>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum FailureKind {
    CannotDial,
    NotABroker,
    System(io::ErrorKind),
    Other(Discriminant<Reason>),
}

/// What has come of the node's hello on a connection.
#[derive(Debug, Clone, Copy)]
enum Greeting {
    UnansweredSince(Instant),
    Welcomed,
    Refused,
}

impl BrokerTable {
    pub(crate) fn new(configured: Vec<Endpoint>, now: Instant) -> Self {
        Self {
            configured,
            expanded: HashMap::default(),
            listed: Vec::new(),
            dialled: HashMap::default(),
            next_review: now,
            actions: VecDeque::new(),
        }
    }

    pub(crate) fn poll_action(&mut self) -> Option<Action> {
        self.actions.pop_front()
    }

    /// When [`Self::handle_timeout`] is next due.
    pub(crate) fn deadline(&self) -> Instant {
        self.next_review
    }

    /// Dials each wanted broker that has no connection. A broker that has left ZooKeeper or its name stays in
    /// use for as long as it answers.
    pub(crate) fn handle_timeout(&mut self, now: Instant) {
        if now < self.next_review {
            return;
        }
        self.next_review = now + REVIEW_PERIOD;
        let wanted = Vec::from_iter(self.wanted().cloned());
        let is_unwanted =
            |endpoint: &Endpoint, state: &mut Dialled| !state.is_up() && !wanted.contains(endpoint);
        for (endpoint, _) in self.dialled.extract_if(is_unwanted) {
            self.actions.push_back(Action::HangUp(endpoint));
        }
        for endpoint in wanted {
            match self.dialled.entry(endpoint.clone()).or_default().connection {
                // A socket stops retrying after a refusal, so it has to be asked again.
                None => self.actions.push_back(Action::Dial(endpoint)),
                Some((_, Greeting::UnansweredSince(since))) if now >= since + GREETING_TIMEOUT => {
                    let text = "it is a plain ZeroMQ socket or a node of the mesh, and no broker";
                    let reason = Reason::Protocol(text.into());
                    self.on_failure(&endpoint, FailureKind::NotABroker, reason);
                }
                Some(_) => {}
            }
        }
    }

    /// Replaces the list from ZooKeeper.
    pub(crate) fn set_listed(&mut self, listed: Vec<Vec<Endpoint>>, now: Instant) {
        self.listed = listed;
        self.next_review = now;
    }

    /// A socket that dials a name takes the first address that answers, so two nodes could end up at different
    /// brokers and never meet. Once a name is seen to stand for several hosts, each of its addresses is dialled.
    pub(crate) fn on_lookup(&mut self, lookup: Lookup, now: Instant) {
        self.next_review = now;
        let Lookup { name, addresses, error } = lookup;
        let connected = self.dialled.get(&name).filter(|state| state.connection.is_some());
        let has_moved = connected
            .and_then(|state| state.address)
            .is_some_and(|address| !addresses.is_empty() && !addresses.contains(&address));
        let resolved = ResolvedName::new(addresses);
        let has_several_hosts = has_moved || resolved.ipv4.len() > 1 || resolved.ipv6.len() > 1;
        // Until then, the socket dials the name itself and reports its failures.
        if !has_several_hosts && !self.expanded.contains_key(&name) {
            return;
        }
        if let Some(error) = error {
            self.report(make::unavailable(format!("the name in {name}"), error));
        }
        self.expanded.insert(name, resolved);
    }

    pub(crate) fn on_dial_error(&mut self, endpoint: &Endpoint, error: &Error) {
        self.on_failure(endpoint, FailureKind::CannotDial, Reason::Protocol(error.to_string()));
    }

    /// Takes an event of the socket that dials the brokers and joins the groups.
    pub(crate) fn on_socket_event(&mut self, event: Event, now: Instant) {
        let Some(endpoint) = broker_of(&event).cloned() else {
            if !matches!(event, Event::Connected { .. } | Event::Disconnected { .. }) {
                self.report(NodeEvent::Socket(event));
            }
            return;
        };
        let Some(state) = self.dialled.get_mut(&endpoint) else { return };
        match event {
            Event::Connected { peer, .. } => {
                state.connection = Some((peer.id, Greeting::UnansweredSince(now)));
                state.address = peer.address.parse().ok();
            }
            Event::Disconnected { reason, .. }
            | Event::HandshakeFailed { reason, .. }
            | Event::Unavailable { reason, .. } => {
                state.connection = None;
                self.on_failure(&endpoint, FailureKind::of(&reason), reason);
            }
            _ => {}
        }
    }

    /// A broker has answered, and serves this node.
    pub(crate) fn on_welcome(&mut self, peer: PeerId) {
        let Some(endpoint) = self.endpoint(peer).cloned() else { return };
        let state = self.dialled.entry(endpoint.clone()).or_default();
        state.connection = Some((peer, Greeting::Welcomed));
        state.reported.clear();
        self.report(make::broker_up(endpoint));
    }

    /// A broker has answered, and cannot serve this node.
    pub(crate) fn on_refusal(&mut self, peer: PeerId, reason: Reason) {
        let Some(endpoint) = self.endpoint(peer).cloned() else { return };
        let state = self.dialled.entry(endpoint.clone()).or_default();
        state.connection = Some((peer, Greeting::Refused));
        self.on_failure(&endpoint, FailureKind::of(&reason), reason);
    }

    /// The endpoint to which a connection leads.
    pub(crate) fn endpoint(&self, peer: PeerId) -> Option<&Endpoint> {
        let has_peer = |state: &Dialled| state.connection.is_some_and(|(other, _)| other == peer);
        self.dialled.iter().find(|(_, state)| has_peer(state)).map(|(endpoint, _)| endpoint)
    }

    fn wanted(&self) -> impl Iterator<Item = &Endpoint> {
        let single = self.configured.iter().filter(|name| !self.expanded.contains_key(name));
        let expanded = self.expanded.values().flat_map(|name| name.ipv4.iter().chain(&name.ipv6));
        single.chain(expanded).chain(self.listed.iter().flatten())
    }

    /// Whether this is an IPv6 address of a name that has IPv4 addresses too. Both mostly lead to the same
    /// brokers, which often listen on IPv4 alone.
    fn is_second_choice(&self, endpoint: &Endpoint) -> bool {
        let is_its_ipv6 =
            |name: &ResolvedName| !name.ipv4.is_empty() && name.ipv6.contains(endpoint);
        !self.configured.contains(endpoint) && self.expanded.values().any(is_its_ipv6)
    }

    /// Whether ZooKeeper lists this endpoint for a broker that is up at one of its endpoints.
    fn is_listed_broker_up(&self, endpoint: &Endpoint) -> bool {
        let mut endpoints = self.listed.iter().filter(|all| all.contains(endpoint)).flatten();
        endpoints.any(|other| self.dialled.get(other).is_some_and(Dialled::is_up))
    }

    fn on_failure(&mut self, endpoint: &Endpoint, kind: FailureKind, reason: Reason) {
        let is_wanted = self.wanted().any(|wanted| wanted == endpoint);
        if !is_wanted || self.is_listed_broker_up(endpoint) || self.is_second_choice(endpoint) {
            return;
        }
        if let Some(state) = self.dialled.get_mut(endpoint)
            && !state.reported.contains(&kind)
        {
            state.reported.push(kind);
            self.report(make::broker_down(endpoint.clone(), reason));
        }
    }

    fn report(&mut self, event: NodeEvent) {
        self.actions.push_back(Action::Report(Box::new(event)));
    }
}

impl ResolvedName {
    fn new(mut addresses: Vec<SocketAddr>) -> Self {
        addresses.sort();
        addresses.dedup();
        let mut name = Self::default();
        for address in addresses {
            let family = if address.is_ipv4() { &mut name.ipv4 } else { &mut name.ipv6 };
            if let Ok(endpoint) = format!("tcp://{address}").parse() {
                family.push(endpoint);
            }
        }
        name
    }
}

impl FailureKind {
    fn of(reason: &Reason) -> Self {
        match reason {
            Reason::System(kind, _) => Self::System(*kind),
            other => Self::Other(mem::discriminant(other)),
        }
    }
}

impl Dialled {
    fn is_up(&self) -> bool {
        matches!(self.connection, Some((_, Greeting::Welcomed)))
    }
}

/// The broker's endpoint, if the event is about a connection to a broker.
fn broker_of(event: &Event) -> Option<&Endpoint> {
    let endpoint = match event {
        Event::Connected { peer, .. }
        | Event::Disconnected { peer, .. }
        | Event::HandshakeFailed { peer, .. } => &peer.endpoint,
        Event::Unavailable { endpoint, .. } => endpoint,
        _ => return None,
    };
    (!endpoint.is_multicast()).then_some(endpoint)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn actions(table: &mut BrokerTable) -> Vec<String> {
        let describe = |action| match action {
            Action::Dial(endpoint) => format!("dial {endpoint}"),
            Action::HangUp(endpoint) => format!("hang up {endpoint}"),
            Action::Report(event) => match *event {
                NodeEvent::BrokerDown { endpoint, .. } => format!("down {endpoint}"),
                other => other.to_string(),
            },
        };
        std::iter::from_fn(|| table.poll_action()).map(describe).collect()
    }

    #[test]
    fn a_name_gives_way_to_its_addresses_once_it_stands_for_several_hosts() {
        let now = Instant::now();
        let name: Endpoint = "tcp://brokers:1".parse().unwrap();
        let mut table = BrokerTable::new(vec![name.clone()], now);
        let mut look_up = |addresses: &[&str]| {
            let addresses = addresses.iter().map(|text| text.parse().unwrap()).collect();
            table.on_lookup(Lookup { name: name.clone(), addresses, error: None }, now);
            table.handle_timeout(now);
            actions(&mut table)
        };
        assert_eq!(look_up(&["10.0.0.1:1", "[fd00::1]:1"]), ["dial tcp://brokers:1"]);
        assert_eq!(
            look_up(&["10.0.0.2:1", "10.0.0.1:1"]),
            ["hang up tcp://brokers:1", "dial tcp://10.0.0.1:1", "dial tcp://10.0.0.2:1"]
        );
    }

    #[test]
    fn a_broker_is_dialled_at_each_review_and_its_failure_is_reported_once() {
        let start = Instant::now();
        let broker: Endpoint = "tcp://10.0.0.1:1".parse().unwrap();
        let mut table = BrokerTable::new(vec![broker.clone()], start);
        for now in [start, start + REVIEW_PERIOD / 2, start + REVIEW_PERIOD] {
            table.handle_timeout(now);
            table.on_dial_error(&broker, &Error::Closed);
        }
        assert_eq!(
            actions(&mut table),
            ["dial tcp://10.0.0.1:1", "down tcp://10.0.0.1:1", "dial tcp://10.0.0.1:1"]
        );
    }
}
