//! The one thread of a node that uses brokers.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};

use fanwire_socket::compat::{AnySocket, Courier, peer_id};
use fanwire_socket::{Endpoint, Error, Event, Monitor};

use super::answering::Answering;
use super::chores::Chores;
use super::finder::Finder;
use super::groups::{Groups, localise};
use super::pulse::{CLIENT, Pulse, SIGNAL};
use super::{Answers, Runtime, clocks};
use crate::discovery::Change;
use crate::protocol::Batch;
use crate::relay::{Client, Notice};
use crate::{NodeOptions, lock};

/// How long the brokers get to confirm a goodbye, and with it the last values.
const PARTING: Duration = Duration::from_secs(1);

pub(super) struct Relaying {
    runtime: Arc<Runtime>,
    pulse: Pulse,
    socket: AnySocket,
    courier: Courier,
    monitor: Monitor,
    client: Client,
    answering: Answering,
    finder: Finder,
    groups: Groups,
    lists: Receiver<Vec<Vec<Endpoint>>>,
    #[cfg(feature = "zookeeper")]
    _watch: Option<fanwire_zookeeper::Watch>,
    next_record: Instant,
    bytes_read: u64,
}

impl Relaying {
    pub(super) fn new(
        runtime: Arc<Runtime>,
        options: &NodeOptions,
        socket: AnySocket,
    ) -> Result<Self, Error> {
        #[cfg_attr(not(feature = "zookeeper"), expect(unused_variables))]
        let (sender, lists) = mpsc::channel();
        Ok(Self {
            pulse: Pulse::new(&runtime, &[(&socket, CLIENT)])?,
            courier: socket.courier(),
            monitor: socket.monitor()?,
            socket,
            client: Client::new(runtime.id, options),
            finder: Finder::new(Arc::clone(&runtime.events), options.brokers.clone()),
            groups: Groups::default(),
            answering: Answering::default(),
            lists,
            #[cfg(feature = "zookeeper")]
            _watch: super::zookeeper::watch(&runtime, options, sender)?,
            next_record: Instant::now(),
            bytes_read: 0,
            runtime,
        })
    }

    pub(super) fn run(mut self) {
        let outcome = self.serve();
        self.runtime.report_failure(outcome);
        drop(self.socket.finish());
    }

    fn serve(&mut self) -> Result<(), Error> {
        let (mut chores, mut deadline, mut parting) = (Chores::new(), None, None);
        loop {
            let is_changed = self.runtime.record_changed.load(Ordering::Acquire);
            let next =
                [deadline, parting, is_changed.then_some(self.next_record)].into_iter().flatten();
            let next = next.fold(chores.next, Instant::min);
            self.pulse.wait(&self.runtime, next, self.bytes_read)?;
            let now = Instant::now();
            let list = self.pulse.is_ready(SIGNAL).then(|| self.lists.try_iter().last()).flatten();
            let is_listed = list.map(|list| self.finder.set_listed(list)).is_some();
            let is_tick = chores.run(&self.runtime, now);
            if is_tick || is_listed {
                self.finder.review(&mut self.socket, now);
            }
            if parting.is_none() && self.runtime.exchange.is_stopped() {
                self.client.leave();
                parting =
                    Some(now + self.runtime.linger.map_or(PARTING, |linger| linger.min(PARTING)));
            }
            if self.pulse.is_ready(CLIENT) || self.pulse.is_ready(SIGNAL) || now >= next {
                deadline = self.turn(now)?;
            }
            if parting.is_some_and(|end| now >= end || self.client.has_left()) {
                return Ok(());
            }
        }
    }

    /// Returns when more will be due.
    fn turn(&mut self, now: Instant) -> Result<Option<Instant>, Error> {
        if now >= self.next_record && self.runtime.record_changed.swap(false, Ordering::AcqRel) {
            // A topic that is registered after this moment asks for another record.
            let (begun, watches) = (Instant::now(), self.runtime.watches.load(Ordering::Acquire));
            self.client.set_record(&self.runtime.own().record, watches, begun);
            self.next_record = super::next_record(begun);
        }
        if self.pulse.is_ready(CLIENT) {
            self.socket.look()?;
        }
        if self.pulse.is_ready(SIGNAL)
            && lock(&self.runtime.inquiry)
                .as_mut()
                .is_some_and(|inquiry| std::mem::take(&mut inquiry.is_due))
        {
            self.client.inquire();
        }
        let deadline = self.take_in(now)?;
        self.transmit();
        if self.client.has_errands() {
            let mut state = lock(&self.runtime.publishing);
            self.client.serve(&mut state.outlet, clocks);
            self.runtime.unlock_with_progress(state);
            self.transmit();
        }
        self.take_notices();
        Ok(deadline)
    }

    fn take_in(&mut self, now: Instant) -> Result<Option<Instant>, Error> {
        // All that a connection has brought is here by the time that its end is told.
        let events = Vec::from_iter(std::iter::from_fn(|| self.monitor.try_recv()));
        let intake = &mut *lock(&self.runtime.intake);
        if intake.sweep() {
            self.runtime.announce();
        }
        while let Some((message, _)) = self.socket.recv_ready()? {
            self.bytes_read += message.first().len() as u64;
            let is_sound = match Batch::parse(message.first()) {
                Ok(batch) => !batch.by_group || intake.handle(batch, now),
                Err(_) => {
                    self.client.on_message(message.peer().into(), message.first(), intake, now)
                }
            };
            if !is_sound {
                self.runtime.count_bad_message();
            }
        }
        intake.wake_readers();
        for event in events {
            match &event {
                Event::Connected { peer, .. } if !peer.endpoint.is_multicast() => {
                    self.client.on_connect(peer.id.into());
                }
                Event::Disconnected { peer, .. } => {
                    self.client.on_disconnect(peer.id.into(), intake, now)
                }
                _ => {}
            }
            self.finder.on_event(event, now);
        }
        let deadline = self.client.dial(intake, now, clocks);
        intake.wake_readers();
        Ok(deadline)
    }

    fn transmit(&mut self) {
        while let Some((conn, frames)) = self.client.poll_transmit() {
            self.courier.send_to(peer_id(conn), &frames);
        }
    }

    fn note_answer(&self, add: impl FnOnce(&mut Answers)) {
        if let Some(inquiry) = &mut *lock(&self.runtime.inquiry) {
            add(&mut inquiry.answers);
        }
    }

    fn take_notices(&mut self) {
        for notice in self.client.take_notices() {
            match notice {
                Notice::Welcomed(conn) => self.finder.on_welcome(peer_id(conn)),
                Notice::Change(Change::Present(member)) if member.id == self.runtime.id => {}
                Notice::Change(change) => self.runtime.note(&change),
                Notice::Inquiry(conn, asker) => {
                    self.answering.answer(&self.runtime, &self.courier, peer_id(conn), asker)
                }
                Notice::NodeStatus(node, status) => {
                    self.note_answer(|answers| _ = answers.nodes.insert(node, status))
                }
                Notice::BrokerStatus(conn, status) => {
                    let peers = self.socket.stats().unwrap_or_default().peers;
                    let broker = peers.iter().find(|peer| peer.id == peer_id(conn));
                    let answer = broker.map(|broker| (broker.endpoint.to_string(), status));
                    self.note_answer(|answers| answers.brokers.extend(answer));
                }
            }
        }
        if let Some(groups) = self.client.poll_groups() {
            let groups = Vec::from_iter(groups.iter().filter_map(|group| localise(group, None)));
            self.groups.set(&groups.iter().collect(), &mut self.socket, &self.runtime.events);
        }
        self.runtime.knows_all.store(self.client.knows_all(), Ordering::Release);
    }
}
