//! Driving the core with the node's sockets and the system's clock. Any thread can do that, one at a time.

use std::mem;
use std::sync::Arc;
use std::sync::mpsc::Receiver;
use std::time::Instant;

use fanwire_node_proto::discovery::Change;
use fanwire_node_proto::protocol::version_mismatch;
use fanwire_node_proto::{
    ConnKey, Core, Farewells, NodeEvent, NodeId, NodeStats, Output, make, shared_endpoint,
};
use fanwire_socket::inner::{AnySocket, EventQueue, PeerSender, is_shared, share_first};
use fanwire_socket::{Error, Event, PeerId, Reason};
use fanwire_sys::suspension::SuspensionWatch;

use super::groups::{self, JoinedGroups};
use super::{Input, Topology};
use crate::lock;
use crate::logic::brokers::Action;
use crate::logic::failures;
use crate::runtime::Runtime;
use crate::runtime::status::{MAX_BACKLOG, Responder};

pub(super) struct DataPath {
    runtime: Arc<Runtime>,
    /// The socket that dials publishers or brokers, and joins groups.
    client: AnySocket,
    client_sender: PeerSender,
    client_events: EventQueue,
    topology: Topology,
    groups: JoinedGroups,
    responder: Responder,
    suspension: SuspensionWatch,
    inputs: Receiver<Input>,
    /// The bytes of all batches but those with a large value, for which a wake-up costs little.
    bytes_read: u64,
    /// The final counters and farewells, once the core has closed.
    result: Option<(NodeStats, Farewells)>,
    is_aborted: bool,
    /// Whether this turn has served subscribers.
    has_served: bool,
}

/// What has something to be read.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Ready {
    pub(super) inputs: bool,
    pub(super) server: bool,
    pub(super) client: bool,
}

/// What a turn has come to.
#[derive(Debug, Clone, Copy)]
pub(super) struct Turn {
    /// When the next turn is due. There is none once the node has closed or failed.
    pub(super) next: Option<Instant>,
    /// Whether subscribers have been served. Those who wait for that are to be woken once all locks are released.
    pub(super) has_served: bool,
    pub(super) bytes_read: u64,
}

impl DataPath {
    pub(super) fn new(
        runtime: Arc<Runtime>,
        client: AnySocket,
        topology: Topology,
        inputs: Receiver<Input>,
    ) -> Result<Self, Error> {
        Ok(Self {
            runtime,
            client_sender: PeerSender::of(&client),
            client_events: EventQueue::of(&client)?,
            client,
            topology,
            groups: JoinedGroups::default(),
            responder: Responder::default(),
            suspension: SuspensionWatch::new(Instant::now()),
            inputs,
            bytes_read: 0,
            result: None,
            is_aborted: false,
            has_served: false,
        })
    }

    pub(super) fn client(&self) -> &AnySocket {
        &self.client
    }

    /// Reads what is `ready`, and does all work that is due.
    pub(super) fn turn(&mut self, ready: Ready) -> Turn {
        let mut next = None;
        if !self.is_over() {
            let runtime = Arc::clone(&self.runtime);
            let outcome = self.try_turn(ready, &mut lock(&runtime.core));
            next = outcome.inspect_err(|error| self.fail(error)).ok().filter(|_| !self.is_over());
        }
        Turn { next, has_served: mem::take(&mut self.has_served), bytes_read: self.bytes_read }
    }

    /// Reports an error after which the node cannot go on.
    pub(super) fn fail(&mut self, error: &Error) {
        self.runtime.events.emit(failures::sockets_failed(error));
        self.is_aborted = true;
    }

    /// Closes the sockets. Returns the final counters, and what discovery is to say as it leaves.
    pub(super) fn finish(self) -> (NodeStats, Farewells) {
        let (mut stats, farewells) = self.result.unwrap_or_else(|| self.runtime.abort());
        drop(self.client.finish());
        if let Topology::Mesh { server, .. } = self.topology {
            stats.unconfirmed += server.socket.finish().map_or(0, |closed| closed.unsent);
        }
        (stats, farewells)
    }

    fn is_over(&self) -> bool {
        self.result.is_some() || self.is_aborted
    }

    fn try_turn(&mut self, ready: Ready, core: &mut Core) -> Result<Instant, Error> {
        if ready.inputs {
            self.take_inputs(core);
        }
        self.read_client(ready.client, core)?;
        let mut plain_change = None;
        if let Topology::Mesh { server, .. } = &mut self.topology {
            plain_change = server.read(ready.server, core, &self.runtime.events)?;
        }
        self.drive_core(core);
        if plain_change.is_some() || core.needs_publisher(Instant::now()) {
            self.serve_subscribers(core, plain_change);
            self.drive_core(core);
        }
        let now = Instant::now();
        let mut deadline =
            if core.needs_publisher(now) { now } else { core.deadline().unwrap_or(now) };
        if let Topology::Brokers(brokers) = &mut self.topology {
            brokers.handle_timeout(now);
            deadline = deadline.min(brokers.deadline());
            self.carry_out_broker_actions();
        }
        Ok(deadline)
    }

    fn take_inputs(&mut self, core: &mut Core) {
        if self.runtime.publishing.take_topics_changed() {
            core.on_offers_changed();
        }
        for input in self.inputs.try_iter() {
            match (input, &mut self.topology) {
                (Input::Member(change), _) => {
                    let is_local = match &change {
                        Change::Present(member) => is_shared(&shared_endpoint(member.id)),
                        _ => false,
                    };
                    core.on_change(change, is_local, Instant::now());
                }
                (Input::Addresses(addresses), _) => core.set_addresses(addresses, Instant::now()),
                (Input::Brokers(listed), Topology::Brokers(brokers)) => {
                    brokers.set_listed(listed, Instant::now());
                }
                (Input::Lookup(lookup), Topology::Brokers(brokers)) => {
                    brokers.on_lookup(lookup, Instant::now());
                }
                (Input::Brokers(_) | Input::Lookup(_), Topology::Mesh { .. }) => {}
                (Input::Abort, _) => self.is_aborted = true,
            }
        }
    }

    fn read_client(&mut self, is_ready: bool, core: &mut Core) -> Result<(), Error> {
        if is_ready {
            self.client.poll_io()?;
        }
        // The events are taken first and handled last, so that a connection's end follows all of its messages.
        let events = self.client_events.take();
        while let Some((message, _)) = self.client.recv_ready()? {
            let conn = message.peer().into();
            match share_first(&message) {
                Some(large) => core.on_shared_message(conn, &large, Instant::now()),
                None => {
                    self.bytes_read += message.first().len() as u64;
                    core.on_message(ConnKey::Dialled(conn), message.first(), Instant::now());
                }
            }
        }
        for event in events {
            self.on_client_event(event, core);
        }
        Ok(())
    }

    fn on_client_event(&mut self, event: Event, core: &mut Core) {
        let now = Instant::now();
        match &event {
            Event::Connected { peer, .. } if !peer.endpoint.is_multicast() => {
                core.on_connect(peer.id.into(), &peer.endpoint, now);
            }
            Event::Disconnected { peer, .. } => {
                core.on_disconnect(ConnKey::Dialled(peer.id.into()), now);
            }
            _ => {}
        }
        if let Topology::Brokers(brokers) = &mut self.topology {
            brokers.on_socket_event(event, now);
            self.carry_out_broker_actions();
        } else if failures::is_client_event_reported(&event) {
            self.runtime.events.emit(NodeEvent::Socket(event));
        }
    }

    /// Passes the subscribers' requests on to the publisher.
    fn serve_subscribers(&mut self, core: &mut Core, plain_change: Option<isize>) {
        let mut state = self.runtime.publishing.lock();
        if let Some(change) = plain_change {
            state.publisher.transport().on_plain_change(change);
        }
        core.serve(&mut state.publisher, Instant::now());
        let group_failures = state.publisher.transport().take_group_failures();
        self.runtime.publishing.unlock(state);
        self.has_served = true;
        for event in group_failures {
            self.runtime.events.emit(NodeEvent::Socket(event));
        }
    }

    /// Gives the core a turn, and does what it asks for.
    fn drive_core(&mut self, core: &mut Core) {
        let now = Instant::now();
        if self.suspension.has_woken(now) {
            core.on_suspension(now);
        }
        core.turn(now);
        while let Some(output) = core.poll_output() {
            self.carry_out(output, core);
        }
    }

    fn carry_out(&mut self, output: Output, core: &Core) {
        let runtime = &*self.runtime;
        match (output, &mut self.topology) {
            (Output::Dial(endpoint), _) => {
                // The core dials again if this attempt brings no answer.
                if let Err(error) = self.client.connect(&endpoint) {
                    let what = format!("the address {endpoint}");
                    let reason = Reason::Protocol(error.to_string());
                    runtime.events.emit(make::unavailable(what, reason));
                }
            }
            (Output::HangUp(endpoint), _) => drop(self.client.detach(&endpoint)),
            (Output::Send(conn, frames), _) => {
                self.client_sender.send_to(PeerId::from_number(conn), &frames);
            }
            (Output::Expel(conn, why), Topology::Mesh { server, .. }) => {
                server.sender.expel(PeerId::from_number(conn), why);
            }
            (Output::Groups(wanted), _) => {
                let wanted = wanted.iter().filter_map(|(group, at)| groups::localise(group, *at));
                self.groups.set(wanted.collect(), &mut self.client, &runtime.events);
            }
            (Output::Event(event), _) => runtime.events.emit(event),
            (Output::Hint(hint), Topology::Mesh { hints, .. }) => {
                hints.send(hint);
            }
            (Output::Change(change), _) => runtime.directory.apply(&change),
            (Output::Record(record), _) => runtime.directory.set_own(record),
            (Output::Welcomed(conn), Topology::Brokers(brokers)) => {
                brokers.on_welcome(PeerId::from_number(conn));
                self.carry_out_broker_actions();
            }
            (Output::OtherVersion(conn, theirs), Topology::Brokers(brokers)) => {
                brokers.on_refusal(PeerId::from_number(conn), version_mismatch(theirs));
                self.carry_out_broker_actions();
            }
            (Output::Inquiry(conn_key, node), _) => self.answer_inquiry(conn_key, node, core),
            (Output::Answer(conn, frame), Topology::Mesh { server, .. }) => {
                let peer = PeerId::from_number(conn);
                if server.sender.backlog(peer) <= MAX_BACKLOG {
                    server.sender.send_to(peer, &frame);
                }
            }
            (Output::Testimony(broker, it), _) => runtime.answers.add_testimony(broker, it),
            (Output::NodeStatus(node, status), _) => runtime.answers.add_node(node, status),
            (Output::BrokerStatus(conn, status), Topology::Brokers(brokers)) => {
                if let Some(endpoint) = brokers.endpoint(PeerId::from_number(conn)) {
                    runtime.answers.add_broker(endpoint.to_string(), status);
                }
            }
            (Output::ReleaseMemory, _) => fanwire_sys::heap::release_free_pages(),
            (Output::Closed(stats, farewells), _) => self.result = Some((stats, farewells)),
            // The core asks only for what its topology has.
            _ => {}
        }
    }

    fn answer_inquiry(&mut self, conn_key: ConnKey, node: NodeId, core: &Core) {
        let (sender, conn) = match (conn_key, &self.topology) {
            (ConnKey::Accepted(conn), Topology::Mesh { server, .. }) => (&server.sender, conn),
            (ConnKey::Dialled(conn), _) => (&self.client_sender, conn),
            _ => return,
        };
        let make_status = || self.runtime.status_of(core).1;
        self.responder.answer(sender, PeerId::from_number(conn), node, make_status);
    }

    fn carry_out_broker_actions(&mut self) {
        let Topology::Brokers(brokers) = &mut self.topology else { return };
        while let Some(action) = brokers.poll_action() {
            match action {
                Action::Dial(endpoint) => {
                    if let Err(error) = self.client.connect(&endpoint) {
                        brokers.on_dial_error(&endpoint, &error);
                    }
                }
                Action::HangUp(endpoint) => drop(self.client.detach(&endpoint)),
                Action::Report(event) => self.runtime.events.emit(*event),
            }
        }
    }
}
