//! The thread that moves a node's data. It drives the core with the node's sockets and the system's clock.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::sync::mpsc::{Receiver, Sender};
use std::time::{Duration, Instant};

use fanwire_node_proto::discovery::{Change, Hint};
use fanwire_node_proto::protocol::version_mismatch;
use fanwire_node_proto::{
    Core, Farewells, Link, NodeEvent, NodeStats, Output, make, shared_endpoint,
};
use fanwire_socket::inner::{AnySocket, EventQueue, PeerSender, is_shared};
use fanwire_socket::{Endpoint, Error, Event, PeerId, Reason};

use super::Runtime;
use super::accepting::Accepting;
use super::answering::Answering;
use super::broker_names::Lookup;
use super::finder::Finder;
use super::groups::{Groups, localise};
use super::pulse::{CLIENT, Pulse, SERVER, SIGNAL};
use super::troubles::is_dead_end;
use crate::{NodeOptions, lock};

/// How often the brokers that cannot be reached are looked at again.
const FINDER_PERIOD: Duration = Duration::from_millis(250);

/// What other threads tell this one.
#[derive(Debug)]
pub(super) enum News {
    Change(Change),
    Addresses(Vec<std::net::SocketAddr>),
    /// The endpoints of each broker in ZooKeeper.
    #[cfg_attr(not(feature = "zookeeper"), expect(dead_code))]
    Brokers(Vec<Vec<Endpoint>>),
    /// A broker's name has been looked up.
    Lookup(Lookup),
}

impl From<Lookup> for News {
    fn from(lookup: Lookup) -> Self {
        Self::Lookup(lookup)
    }
}

pub(super) struct Exchange {
    runtime: Arc<Runtime>,
    pulse: Pulse,
    /// For publishers or brokers, and for groups.
    socket: AnySocket,
    sender: PeerSender,
    socket_events: EventQueue,
    topology: Topology,
    groups: Groups,
    answering: Answering,
    news: Receiver<News>,
    bytes_read: u64,
    closed: Option<(NodeStats, Farewells)>,
}

pub(super) enum Topology {
    /// With the way to tell discovery something.
    Mesh(Box<Accepting>, Sender<Hint>),
    /// With the time at which it is next due.
    Brokers(Finder, Instant),
}

impl Topology {
    pub(super) fn brokers(runtime: &Runtime, options: &NodeOptions) -> Self {
        Self::Brokers(
            Finder::new(Arc::clone(&runtime.events), options.brokers.clone()),
            Instant::now(),
        )
    }
}

impl Exchange {
    pub(super) fn new(
        runtime: Arc<Runtime>,
        socket: AnySocket,
        topology: Topology,
        news: Receiver<News>,
    ) -> Result<Self, Error> {
        let mut sockets = vec![(&socket, CLIENT)];
        if let Topology::Mesh(accepting, _) = &topology {
            sockets.push((&accepting.socket, SERVER));
        }
        Ok(Self {
            pulse: Pulse::new(&runtime, &sockets)?,
            sender: socket.peer_sender(),
            socket_events: socket.event_queue()?,
            runtime,
            socket,
            topology,
            groups: Groups::default(),
            answering: Answering::default(),
            news,
            bytes_read: 0,
            closed: None,
        })
    }

    /// Returns the final counters, and what discovery is to say in leaving.
    pub(super) fn run(mut self) -> (NodeStats, Farewells) {
        let outcome = self.serve();
        self.runtime.report_failure(outcome);
        let (mut stats, farewells) =
            self.closed.unwrap_or_else(|| (self.runtime.abort(), Farewells::of_failure()));
        drop(self.socket.finish());
        if let Topology::Mesh(accepting, _) = self.topology {
            stats.unconfirmed += accepting.socket.finish().map_or(0, |closed| closed.unsent);
        }
        (stats, farewells)
    }

    fn serve(&mut self) -> Result<(), Error> {
        let (runtime, mut deadline) = (Arc::clone(&self.runtime), Instant::now());
        while self.closed.is_none() && !runtime.exchange.is_stopped() {
            self.pulse.wait(&runtime, deadline, self.bytes_read)?;
            let has_work =
                [SIGNAL, SERVER, CLIENT].into_iter().any(|token| self.pulse.is_ready(token));
            if has_work || Instant::now() >= deadline {
                deadline = self.turn(&runtime, &mut lock(&runtime.core))?;
            }
        }
        Ok(())
    }

    /// Returns when the next is due.
    fn turn(&mut self, runtime: &Runtime, core: &mut Core) -> Result<Instant, Error> {
        if self.pulse.is_ready(SIGNAL) {
            self.take_news(core);
        }
        self.read(core)?;
        let plain_change = match &mut self.topology {
            Topology::Mesh(accepting, _) => {
                accepting.turn(self.pulse.is_ready(SERVER), core, &runtime.events)?;
                accepting.plain_change.take()
            }
            Topology::Brokers(..) => None,
        };
        self.settle(core);
        if plain_change.is_some() || core.needs_publisher(Instant::now()) {
            let mut state = lock(&runtime.publishing);
            if let Some(more) = plain_change {
                state.publisher.wire().on_plain_change(more);
            }
            core.serve(&mut state.publisher, Instant::now());
            let troubles = Vec::from_iter(state.publisher.wire().take_troubles());
            runtime.unlock_with_progress(state);
            troubles.into_iter().for_each(|event| runtime.events.emit(NodeEvent::Socket(event)));
            self.settle(core);
        }
        let now = Instant::now();
        let mut deadline =
            if core.needs_publisher(now) { now } else { core.deadline().unwrap_or(now) };
        if let Topology::Brokers(finder, next) = &mut self.topology {
            if now >= *next {
                *next = now + FINDER_PERIOD;
                finder.review(&mut self.socket, now);
            }
            deadline = deadline.min(*next);
        }
        Ok(deadline)
    }

    fn take_news(&mut self, core: &mut Core) {
        if self.runtime.offers_have_changed.swap(false, Ordering::AcqRel) {
            core.on_offers_changed();
        }
        for news in self.news.try_iter() {
            match (news, &mut self.topology) {
                (News::Change(change), _) => {
                    let is_local = matches!(&change, Change::Present(it) if is_shared(&shared_endpoint(it.id)));
                    core.on_change(change, is_local, Instant::now());
                }
                (News::Addresses(addresses), _) => core.set_addresses(addresses, Instant::now()),
                (News::Brokers(listed), Topology::Brokers(finder, next)) => {
                    finder.set_listed(listed);
                    *next = Instant::now();
                }
                (News::Lookup(lookup), Topology::Brokers(finder, next)) => {
                    finder.on_lookup(lookup);
                    *next = Instant::now();
                }
                (News::Brokers(_) | News::Lookup(_), Topology::Mesh(..)) => {}
            }
        }
    }

    fn read(&mut self, core: &mut Core) -> Result<(), Error> {
        if self.pulse.is_ready(CLIENT) {
            self.socket.look()?;
        }
        // All that a connection has brought is here by the time that its end is told.
        let events = self.socket_events.take();
        while let Some((message, _)) = self.socket.recv_ready()? {
            self.bytes_read += message.first().len() as u64;
            core.on_message(Link::Dialled(message.peer().into()), message.first(), Instant::now());
        }
        events.into_iter().for_each(|event| self.on_event(event, core));
        Ok(())
    }

    fn on_event(&mut self, event: Event, core: &mut Core) {
        let now = Instant::now();
        match &event {
            Event::Connected { peer, .. } if !peer.endpoint.is_multicast() => {
                core.on_connect(peer.id.into(), &peer.endpoint, now)
            }
            Event::Disconnected { peer, .. } => {
                core.on_disconnect(Link::Dialled(peer.id.into()), now)
            }
            _ => {}
        }
        match (&mut self.topology, &event) {
            (Topology::Brokers(finder, _), _) => finder.on_event(event, now),
            (_, Event::Connected { .. } | Event::Disconnected { .. }) => {}
            (_, Event::Unavailable { endpoint, reason, .. })
                if !endpoint.is_multicast() && is_dead_end(reason) => {}
            (_, Event::HandshakeFailed { reason: Reason::Closed | Reason::Detached, .. }) => {}
            _ => self.runtime.events.emit(NodeEvent::Socket(event)),
        }
    }

    /// Gives the core a turn, and does what it asks for.
    fn settle(&mut self, core: &mut Core) {
        core.turn(Instant::now());
        while let Some(output) = core.poll_output() {
            self.carry_out(output, core);
        }
    }

    fn carry_out(&mut self, output: Output, core: &Core) {
        let runtime = &*self.runtime;
        match (output, &mut self.topology) {
            (Output::Dial(endpoint), _) => {
                // The core dials again when this attempt has brought no answer.
                if let Err(error) = self.socket.connect(&endpoint) {
                    let reason = Reason::Protocol(error.to_string());
                    runtime
                        .events
                        .emit(make::unavailable(format!("the address {endpoint}"), reason));
                }
            }
            (Output::HangUp(endpoint), _) => drop(self.socket.detach(&endpoint)),
            (Output::Send(conn, frames), _) => {
                _ = self.sender.send_to(PeerId::from_number(conn), &frames)
            }
            (Output::Expel(conn, why), Topology::Mesh(accepting, _)) => {
                accepting.sender.expel(PeerId::from_number(conn), why)
            }
            (Output::Groups(groups), _) => {
                let groups =
                    Vec::from_iter(groups.iter().filter_map(|(group, at)| localise(group, *at)));
                self.groups.set(&groups.iter().collect(), &mut self.socket, &runtime.events);
            }
            (Output::Event(event), _) => runtime.events.emit(event),
            (Output::Hint(hint), Topology::Mesh(_, hints)) => {
                // Discovery has stopped only if the node has closed.
                drop(hints.send(hint));
                runtime.lookout.flag.raise();
            }
            (Output::Change(change), _) => runtime.note(&change),
            (Output::Welcomed(conn), Topology::Brokers(finder, _)) => {
                finder.on_welcome(PeerId::from_number(conn))
            }
            (Output::OtherVersion(conn, theirs), Topology::Brokers(finder, _)) => {
                finder.on_refusal(PeerId::from_number(conn), version_mismatch(theirs));
            }
            (Output::Inquiry(Link::Accepted(conn), node), Topology::Mesh(accepting, _)) => {
                self.answering.answer(
                    runtime,
                    core,
                    (&accepting.sender, PeerId::from_number(conn)),
                    node,
                );
            }
            (Output::Inquiry(Link::Dialled(conn), node), _) => {
                self.answering.answer(
                    runtime,
                    core,
                    (&self.sender, PeerId::from_number(conn)),
                    node,
                );
            }
            (Output::NodeStatus(node, status), _) => {
                runtime.note_answer(|answers| _ = answers.nodes.insert(node, status))
            }
            (Output::BrokerStatus(conn, status), Topology::Brokers(finder, _)) => {
                let answer = finder
                    .endpoint(PeerId::from_number(conn))
                    .map(|broker| (broker.to_string(), status));
                runtime.note_answer(|answers| answers.brokers.extend(answer));
            }
            (Output::Closed(stats, farewells), _) => self.closed = Some((stats, farewells)),
            // The core asks only for what its topology has.
            _ => {}
        }
    }
}
