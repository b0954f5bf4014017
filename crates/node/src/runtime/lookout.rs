//! The thread that runs discovery.

use std::io;
use std::net::{IpAddr, SocketAddr, UdpSocket};
use std::os::fd::AsFd;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::sync::mpsc::{Receiver, Sender};
use std::time::{Duration, Instant};

use fanwire_socket::Reason;
use fanwire_sys::poll::wait_readable;
use foldhash::HashMap;

use super::{Runtime, beacons, seeds};
use crate::discovery::{Change, Destination, Discovery, MAX_ADDRESSES, Member, Record};
use crate::{NodeEvent, NodeOptions, lock};

const INTERFACE_PERIOD: Duration = Duration::from_secs(1);
/// So many packets are read before the timers get their turn. Those come second, so that a node that
/// was not run for a while does not blame the others.
const MAX_READS: usize = 1024;
const REFUSAL_PERIOD: Duration = Duration::from_secs(60);
const MAX_REFUSED: usize = 256;

pub(super) struct Lookout {
    runtime: Arc<Runtime>,
    discovery: Discovery,
    socket: UdpSocket,
    bound: SocketAddr,
    beacons: bool,
    listener: Option<UdpSocket>,
    interfaces: Vec<(IpAddr, u32)>,
    seeds: Option<Receiver<Vec<SocketAddr>>>,
    changes: Sender<Change>,
    refused: HashMap<SocketAddr, Instant>,
    next_survey: Instant,
    next_record: Instant,
}

impl Lookout {
    pub(super) fn new(
        runtime: Arc<Runtime>,
        options: &NodeOptions,
        socket: UdpSocket,
        secret: Option<&[u8; 32]>,
        changes: Sender<Change>,
    ) -> io::Result<Self> {
        let (bound, now) = (socket.local_addr()?, Instant::now());
        let seeds = (!options.seeds.is_empty())
            .then(|| seeds::watch(&runtime, &options.seeds, bound.is_ipv6()));
        let mut lookout = Self {
            discovery: Discovery::new(&options.cluster, secret, runtime.id, Record::default(), now),
            runtime,
            socket,
            bound,
            beacons: options.beacons,
            listener: None,
            interfaces: Vec::new(),
            seeds: seeds.transpose()?,
            changes,
            refused: HashMap::default(),
            next_survey: now,
            next_record: now,
        };
        lookout.survey(now);
        Ok(lookout)
    }

    pub(super) fn run(mut self) {
        while !self.runtime.lookout.is_stopped() {
            self.turn();
            let is_changed = self.runtime.record_changed.load(Ordering::Acquire);
            let next =
                self.discovery.deadline().into_iter().chain(is_changed.then_some(self.next_record));
            let timeout =
                next.fold(self.next_survey, Instant::min).saturating_duration_since(Instant::now());
            let signal = &self.runtime.lookout.flag;
            let fds = [signal.as_fd(), self.socket.as_fd()]
                .into_iter()
                .chain(self.listener.as_ref().map(AsFd::as_fd));
            if wait_readable(fds, Some(timeout)).is_ok_and(|mut ready| ready.next() == Some(true)) {
                signal.lower();
            }
        }
        let farewells = std::mem::take(&mut lock(&self.runtime.directory).farewells);
        self.discovery.leave(|node| farewells.get(&node).cloned().unwrap_or_default());
        self.transmit();
    }

    fn turn(&mut self) {
        let now = Instant::now();
        if now >= self.next_survey {
            self.survey(now);
        }
        if now >= self.next_record && self.runtime.record_changed.swap(false, Ordering::AcqRel) {
            let own = self.runtime.own();
            self.discovery.set_record(Record::clone(&own.record), now);
            self.pass_on(Change::Present(Member { addresses: Vec::new(), ..own }));
            self.next_record = super::next_record(now);
        }
        if let Some(seeds) = self.seeds.as_ref().and_then(|seeds| seeds.try_iter().last()) {
            self.discovery.set_seeds(&seeds, now);
        }
        let mut buffer = [0; 2048];
        for socket in self.listener.iter().chain([&self.socket]) {
            for _ in 0..MAX_READS {
                let Ok((len, from)) = socket.recv_from(&mut buffer) else { break };
                let from = (from.ip().to_canonical(), from.port()).into();
                self.discovery.handle(&mut buffer[..len], from, Instant::now());
            }
        }
        self.discovery.handle_timeout(Instant::now());
        self.transmit();
        lock(&self.runtime.directory).counters = self.discovery.counters();
        while let Some(change) = self.discovery.poll_change() {
            self.on_change(change, now);
        }
    }

    /// Looks at the host's interfaces, which come and go and change their addresses.
    fn survey(&mut self, now: Instant) {
        self.next_survey = now + INTERFACE_PERIOD;
        let Some(found) =
            beacons::interfaces(self.bound.ip()).ok().filter(|found| *found != self.interfaces)
        else {
            return;
        };
        let any = found.iter().take(MAX_ADDRESSES).map(|&(ip, _)| (ip, self.bound.port()).into());
        lock(&self.runtime.directory).addresses =
            if self.bound.ip().is_unspecified() { any.collect() } else { vec![self.bound] };
        self.runtime.record_changed.store(true, Ordering::Release);
        self.interfaces = found;
        if !self.beacons {
            return;
        }
        let tell = |error: io::Error| {
            let what = format!("the beacons' port, {},", beacons::GROUP.port());
            self.runtime.events.emit(NodeEvent::Unavailable { what, reason: error.into() });
        };
        self.listener = beacons::listen(&self.interfaces).map_err(tell).ok();
        self.discovery.start_beacons(now);
    }

    /// A packet that cannot be sent is one more that is lost.
    fn transmit(&mut self) {
        while let Some((destination, bytes)) = self.discovery.poll_transmit() {
            let send = |to: SocketAddr| drop(self.socket.send_to(&bytes, to));
            match destination {
                Destination::Node(address) => send(address),
                Destination::Subnets => beacons::on_each(&self.socket, &self.interfaces, send),
            }
        }
    }

    fn on_change(&mut self, change: Change, now: Instant) {
        if let Change::Refused(address, reason) = change {
            return self.on_refusal(address, reason, now);
        }
        self.runtime.note(&change);
        self.pass_on(change);
    }

    fn on_refusal(&mut self, address: SocketAddr, reason: Reason, now: Instant) {
        self.refused.retain(|_, told| now < *told + REFUSAL_PERIOD);
        if self.refused.len() < MAX_REFUSED && !self.refused.contains_key(&address) {
            self.refused.insert(address, now);
            self.runtime.events.emit(NodeEvent::Refused { address, reason });
        }
    }

    fn pass_on(&self, change: Change) {
        if self.changes.send(change).is_ok() {
            self.runtime.exchange.flag.raise();
        }
    }
}
