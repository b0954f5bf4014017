//! Three nodes that subscribe to each other and to themselves, by connections and by groups.

use std::collections::{BTreeMap, VecDeque};
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use fanwire_node_proto::discovery::{Change, Hint, Member};
use fanwire_node_proto::protocol::ConnId;
use fanwire_node_proto::status::NodeStatus;
use fanwire_node_proto::{ConnKey, Farewells, Output, own_endpoint, shared_endpoint};
use fanwire_socket::{Endpoint, Reason};

use super::bus::BusUser;
use super::driver::{Action, GROUPS};
use super::final_checks::{self, Nodes};
use super::forgery;
use super::ledger::Ledger;
use super::program::{self, Program};
use crate::flight::{Faults, InFlight, World, deliver_packets, run_steps, settle};
use crate::{Choices, Unstructured};

const NODES: usize = 3;

struct Mesh {
    now: Instant,
    is_unforged: bool,
    uses_bus: bool,
    ledger: Ledger,
    hosts: Vec<Host>,
    conns: BTreeMap<ConnId, Conn>,
    /// The last number that was given to a connection or a node.
    count: u64,
    flight: InFlight<Route>,
}

struct Host {
    program: Program,
    bus_user: Option<BusUser>,
    /// The host's node as discovery last announced it. It is `None` once the node has left.
    member: Option<Member>,
    /// The changes that discovery has yet to report to this host.
    pending_changes: VecDeque<Change>,
    dialled: Vec<(Endpoint, Option<ConnId>)>,
    goodbye: Goodbye,
}

/// How much of a closing node's goodbye discovery brings to the others.
#[derive(Clone, Copy, PartialEq)]
enum Goodbye {
    Whole,
    WithoutEnds,
    Lost,
}

#[derive(Clone, Copy)]
struct Conn {
    subscriber: usize,
    publisher: usize,
}

#[derive(Clone, Copy, PartialEq)]
enum Route {
    ToPublisher(ConnId),
    ToSubscriber(ConnId),
    /// The end of a connection, which comes after what was sent on it.
    End(ConnId),
    Group(usize),
    /// A packet on this route makes discovery report a host's next pending change.
    Discovery(usize),
}

pub(crate) fn run(input: &mut Unstructured<'_>) {
    run_with(input.one_in(2), false, input);
}

/// The simulation checks what honest nodes do on the bus, so here there is always forgery.
pub(crate) fn run_bus(input: &mut Unstructured<'_>) {
    run_with(false, true, input);
}

fn run_with(is_unforged: bool, uses_bus: bool, input: &mut Unstructured<'_>) {
    let now = Instant::now();
    let flight = InFlight::new();
    let mut mesh = Mesh {
        now,
        is_unforged,
        uses_bus,
        ledger: Ledger::default(),
        hosts: Vec::new(),
        conns: BTreeMap::new(),
        count: 0,
        flight,
    };
    for index in 0..NODES {
        let host = mesh.start(index, input);
        mesh.hosts.push(host);
    }
    mesh.advance(Duration::ZERO);
    (0..NODES).for_each(|index| mesh.tell(index, Change::Settled));
    deliver_packets(&mut mesh, input.pick(&[100, 100, 6]));
    run_steps(&mut mesh, if is_unforged { Faults::None } else { Faults::Forgery }, input);

    if is_unforged {
        mesh.hosts.iter_mut().for_each(|host| host.program.recover());
        (0..NODES).for_each(|index| mesh.announce(index));
        settle(&mut mesh);
        final_checks::assert_all(&mut mesh);
    }
    if uses_bus {
        mesh.advance(Duration::from_secs(6));
    }
    for Host { program, bus_user, .. } in &mut mesh.hosts {
        program.finish(&mesh.ledger, mesh.now);
        bus_user.iter_mut().for_each(|user| user.finish(&mut program.driver, mesh.now));
    }
}

fn address(host: usize) -> SocketAddr {
    ([10, 0, 0, host as u8 + 1], 7400).into()
}

impl Mesh {
    fn start(&mut self, index: usize, input: &mut Unstructured<'_>) -> Host {
        self.count += 1;
        let config = program::config(input);
        let ledger = &mut self.ledger;
        let mut program =
            Program::new(self.count, config, self.is_unforged, ledger, self.now, input);
        program.driver.core.set_addresses(vec![address(index)], self.now);
        let goodbye =
            input.pick(&[Goodbye::Whole, Goodbye::Whole, Goodbye::WithoutEnds, Goodbye::Lost]);
        Host {
            bus_user: self.uses_bus.then(|| BusUser::new(&mut program.driver, self.now, input)),
            program,
            member: None,
            pending_changes: VecDeque::new(),
            dialled: Vec::new(),
            goodbye,
        }
    }

    /// Kills a node, unless it has closed, and starts another at its address.
    fn restart(&mut self, index: usize, input: &mut Unstructured<'_>) {
        let is_its = |conn: &Conn| conn.subscriber == index || conn.publisher == index;
        let conns = self.conns.iter().filter(|(_, conn)| is_its(conn)).map(|(&id, _)| id);
        Vec::from_iter(conns).into_iter().for_each(|conn| self.disconnect(conn));
        if let Some(member) = self.hosts[index].member.take() {
            self.tell_others(index, Change::Absent(member.id, Reason::TimedOut));
        }
        self.hosts[index].program.finish(&self.ledger, self.now);
        self.hosts[index] = self.start(index, input);
        (0..NODES).for_each(|other| self.announce(other));
        self.tell(index, Change::Settled);
    }

    fn announce(&mut self, index: usize) {
        if let Some(member) = self.hosts[index].member.clone() {
            self.tell_others(index, Change::Present(member));
        }
    }

    fn say_goodbye(&mut self, index: usize, farewells: Farewells) {
        let Some(Member { id, .. }) = self.hosts[index].member.take() else { return };
        let goodbye = self.hosts[index].goodbye;
        if goodbye == Goodbye::Lost {
            return self.tell_others(index, Change::Absent(id, Reason::TimedOut));
        }
        for other in (0..NODES).filter(|&other| other != index) {
            let (farewell, ends) = farewells.of(self.hosts[other].program.id);
            if goodbye == Goodbye::Whole {
                self.tell(other, Change::Ends(id, ends.into()));
            }
            self.tell(other, Change::Farewell(id, farewell));
        }
        self.tell_others(index, Change::Absent(id, Reason::Closed));
    }

    fn tell_others(&mut self, index: usize, change: Change) {
        (0..NODES).filter(|&other| other != index).for_each(|to| self.tell(to, change.clone()));
    }

    fn tell(&mut self, to: usize, change: Change) {
        self.hosts[to].pending_changes.push_back(change);
        self.flight.push(Route::Discovery(to), Vec::new());
    }

    fn listener(&self, endpoint: &Endpoint) -> Option<usize> {
        (0..NODES).find(|&index| {
            let Program { id, driver, .. } = &self.hosts[index].program;
            let is_named = [own_endpoint(*id), shared_endpoint(*id)].contains(endpoint);
            !driver.has_closed
                && (is_named || endpoint.as_ref() == format!("tcp://{}", address(index)))
        })
    }

    /// Makes the connections that a host dials and lacks.
    fn connect(&mut self, subscriber: usize) {
        for place in 0..self.hosts[subscriber].dialled.len() {
            let (endpoint, None) = &self.hosts[subscriber].dialled[place] else { continue };
            let Some(publisher) = self.listener(endpoint) else { continue };
            self.count += 1;
            self.conns.insert(self.count, Conn { subscriber, publisher });
            let Host { program, dialled, .. } = &mut self.hosts[subscriber];
            dialled[place].1 = Some(self.count);
            program.driver.core.on_connect(self.count, &dialled[place].0, self.now);
        }
    }

    fn disconnect(&mut self, conn: ConnId) {
        let Some(Conn { subscriber, publisher }) = self.conns.remove(&conn) else { return };
        self.hosts[publisher].program.driver.core.on_disconnect(ConnKey::Accepted(conn), self.now);
        let Host { program, dialled, .. } = &mut self.hosts[subscriber];
        program.driver.core.on_disconnect(ConnKey::Dialled(conn), self.now);
        for (_, made) in dialled {
            made.take_if(|made| *made == conn);
        }
    }

    fn turn(&mut self, index: usize) {
        for action in self.hosts[index].program.turn(&self.ledger, self.now) {
            match action {
                Action::Send(ConnKey::Dialled(conn), message) => {
                    self.flight.push(Route::ToPublisher(conn), message);
                }
                Action::Send(ConnKey::Accepted(conn), message) => {
                    self.flight.push(Route::ToSubscriber(conn), message);
                }
                Action::Multicast(group, message) => {
                    let hears = |&to: &usize| self.hosts[to].program.driver.hears(&group);
                    for to in (0..NODES).filter(hears) {
                        self.flight.push(Route::Group(to), message.clone());
                    }
                }
                Action::Other(output) => self.carry_out(index, output),
            }
        }
    }

    fn carry_out(&mut self, index: usize, output: Output) {
        let host = &mut self.hosts[index];
        match output {
            Output::Dial(endpoint) => {
                assert!(host.dialled.iter().all(|(other, _)| *other != endpoint), "dialled twice");
                host.dialled.push((endpoint, None));
            }
            Output::HangUp(endpoint) => {
                let ended = host.dialled.extract_if(.., |(other, _)| *other == endpoint);
                for conn in ended.filter_map(|(_, conn)| conn) {
                    self.flight.push(Route::End(conn), Vec::new());
                }
            }
            Output::Expel(conn, _) => self.flight.push(Route::End(conn), Vec::new()),
            Output::Hint(Hint::Record(record)) => {
                let addresses = record.addresses.clone();
                host.member =
                    Some(Member { addresses, ..Member::without_address(host.program.id, record) });
                self.announce(index);
            }
            Output::Record(record) => assert!(!record.addresses.is_empty()),
            Output::Hint(Hint::Heard(_, then)) => assert!(then <= self.now),
            Output::Hint(Hint::Stalled(node)) => {
                let nudge = Change::Nudge(host.program.id);
                if let Some(to) = self.hosts.iter().position(|host| host.program.id == node) {
                    self.tell(to, nudge);
                }
            }
            Output::Closed(_, farewells) => self.say_goodbye(index, farewells),
            other => panic!("the mesh has no use for {other:?}"),
        }
    }

    /// Stalls one connection, or a host's groups or discovery, or ends any stall.
    fn stall(&mut self, host: usize, conn: ConnId, input: &mut Unstructured<'_>) {
        use Route::{Discovery, End, Group, ToPublisher, ToSubscriber};
        let routes = match input.below(6) {
            0 => vec![ToPublisher(conn), ToSubscriber(conn), End(conn)],
            1 => vec![ToSubscriber(conn), End(conn)],
            2 => vec![Group(host)],
            3 => vec![Discovery(host)],
            _ => Vec::new(),
        };
        self.flight.stall(move |route| routes.contains(&route));
    }

    /// Gives a host a further address, or takes that away.
    fn readdress(&mut self, index: usize, input: &mut Unstructured<'_>) {
        let addresses = [address(index), address(NODES + index)][..=input.below(2)].to_vec();
        self.hosts[index].program.driver.core.set_addresses(addresses, self.now);
    }

    /// Reports forged changes of a host's node to the others, so that it may seem to have closed.
    fn forge_changes(&mut self, index: usize, input: &mut Unstructured<'_>) {
        let id = self.hosts[index].program.id;
        for change in forgery::changes(id, self.now, input) {
            self.tell_others(index, change);
        }
        if input.one_in(2) {
            self.tell_others(index, Change::Absent(id, Reason::Closed));
        }
    }

    fn turn_and_connect(&mut self, index: usize) {
        self.turn(index);
        let before = self.count;
        self.connect(index);
        if self.count > before {
            self.turn(index);
        }
    }
}

impl Nodes for Mesh {
    fn programs(&mut self) -> (Vec<&mut Program>, &Ledger, Instant) {
        (self.hosts.iter_mut().map(|host| &mut host.program).collect(), &self.ledger, self.now)
    }
}

impl World for Mesh {
    type Route = Route;

    fn flight(&mut self) -> &mut InFlight<Route> {
        &mut self.flight
    }

    fn deliver(&mut self, route: Route, message: Vec<u8>) {
        self.now += Duration::from_micros(20);
        let end = |conn| self.conns.get(&conn).copied();
        let arrival = match route {
            Route::ToPublisher(conn) => end(conn).map(|it| (it.publisher, ConnKey::Accepted(conn))),
            Route::ToSubscriber(conn) => {
                end(conn).map(|it| (it.subscriber, ConnKey::Dialled(conn)))
            }
            Route::Group(to) => Some((to, GROUPS)),
            Route::End(conn) => {
                self.disconnect(conn);
                return (0..NODES).for_each(|index| self.turn(index));
            }
            Route::Discovery(to) => {
                let Host { program, pending_changes, .. } = &mut self.hosts[to];
                if let Some(change) = pending_changes.pop_front() {
                    program.on_change(change, to == 0, self.now);
                }
                return self.turn_and_connect(to);
            }
        };
        if let Some((to, conn_key)) = arrival {
            self.hosts[to].program.take(conn_key, &message, self.now);
            self.turn(to);
        }
    }

    fn act(&mut self, input: &mut Unstructured<'_>) {
        let index = input.below(NODES);
        self.now += Duration::from_micros(20);
        if let Host { program, bus_user: Some(user), .. } = &mut self.hosts[index]
            && !program.driver.has_closed
            && !input.one_in(4)
        {
            user.act(&mut program.driver, self.now, input);
            return self.turn_and_connect(index);
        }
        let conn = self.conns.keys().copied().nth(input.below(self.conns.len()));
        let Program { id, ref driver, .. } = self.hosts[index].program;
        match (input.below(44), conn) {
            _ if driver.has_closed => self.restart(index, input),
            (1 | 2, Some(conn)) => self.disconnect(conn),
            (3, Some(conn)) => self.flight.push(Route::ToPublisher(conn), NodeStatus::inquiry(id)),
            (4, _) if input.one_in(2) => self.restart(index, input),
            (4, _) => self.hosts[index].program.close(self.now),
            // The others take it for dead, until it is next announced.
            (5, _) => self.tell_others(index, Change::Absent(id, Reason::TimedOut)),
            (6, _) => self.announce(index),
            (7 | 8, Some(conn)) => self.stall(index, conn, input),
            (9, _) => self.tell_others(index, Change::Suspected(id)),
            (10, _) if input.one_in(2) => self.tell_others(index, Change::Nudge(id)),
            (10, _) => self.readdress(index, input),
            (11..=16, _) if !self.is_unforged => forgery::deliver_forged_tail(self, input),
            (17 | 18, _) if !self.is_unforged => self.forge_changes(index, input),
            (19 | 20, Some(conn)) if !self.is_unforged => {
                self.deliver(Route::ToPublisher(conn), forgery::replay_request(input));
            }
            _ => self.hosts[index].program.act(&mut self.ledger, self.now, input),
        }
        self.turn_and_connect(index);
    }

    fn advance(&mut self, time: Duration) {
        self.now += time;
        for index in 0..NODES {
            self.hosts[index].program.driver.flush(self.now);
            self.turn_and_connect(index);
        }
    }
}
