//! The thread that drives discovery with the node's UDP sockets and the system's clock.

pub(super) mod beacons;
mod seeds;

use std::io;
use std::net::{IpAddr, SocketAddr, UdpSocket};
use std::os::fd::AsFd;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::{Duration, Instant};

use fanwire_core::SharedKey;
use fanwire_core::keys::Secret;
use fanwire_node_proto::Farewells;
use fanwire_node_proto::discovery::{Change, Destination, Discovery, Hint, MAX_ADDRESSES, Record};
use fanwire_sys::poll::wait_readable;

use super::Runtime;
use super::data::Input;
use super::names::{self, Families};
use super::signal::{Signal, WakingSender};
use crate::logic::failures::{Call, FailureFilter};
use crate::monitor::Events;
use crate::{NodeOptions, lock};
use beacons::Interface;

/// How often the host's interfaces are listed, since they come and go.
const INTERFACE_PERIOD: Duration = Duration::from_secs(1);
/// The number of packets that are read from a socket before the timers run. Packets go first, so that a node
/// that was not scheduled for a while does not take the others for dead.
const MAX_READS: usize = 1024;
/// How often the sockets are read while waiting for them fails.
const FALLBACK_POLL_PERIOD: Duration = Duration::from_millis(10);

/// Ends the discovery thread.
#[derive(Debug)]
pub(super) struct DiscoveryHandle {
    farewells: WakingSender<Farewells>,
    /// Nothing is sent on this channel. It disconnects when the thread has ended.
    ended: Receiver<()>,
}

/// The thread's side of a [`DiscoveryHandle`].
pub(super) struct DiscoveryInputs {
    pub(super) signal: Arc<Signal>,
    farewells: Receiver<Farewells>,
    _running: Sender<()>,
}

pub(super) fn handle() -> io::Result<(DiscoveryHandle, DiscoveryInputs)> {
    let signal = Signal::new()?;
    let (farewell_sender, farewells) = signal.channel();
    let (running, ended) = mpsc::channel();
    let handle = DiscoveryHandle { farewells: farewell_sender, ended };
    Ok((handle, DiscoveryInputs { signal, farewells, _running: running }))
}

impl DiscoveryHandle {
    /// Has the thread tell the members that the node leaves, and waits until it has ended.
    pub(super) fn leave(&self, farewells: Farewells) {
        self.farewells.send(farewells);
        let _ = self.ended.recv();
    }
}

pub(super) struct DiscoveryThread {
    runtime: Arc<Runtime>,
    discovery: Discovery,
    /// The cluster's key, and the version of it that discovery has.
    key: Option<(SharedKey, u64)>,
    socket: UdpSocket,
    bound: SocketAddr,
    advertised: Vec<SocketAddr>,
    uses_beacons: bool,
    listener: beacons::Listener,
    /// Whether the listener has to be opened again, because it does not hear all interfaces.
    is_listener_incomplete: bool,
    interfaces: Vec<Interface>,
    next_interface_check: Instant,
    reporter: Reporter,
    seeds: Receiver<Vec<SocketAddr>>,
    hints: Receiver<Hint>,
    to_data: WakingSender<Input>,
    /// This is the last field, so the sockets are closed before the handle learns that the thread has ended.
    inputs: DiscoveryInputs,
}

/// Emits the failures that the filter lets through.
struct Reporter {
    filter: FailureFilter,
    events: Arc<Events>,
}

impl Reporter {
    fn report(&mut self, call: Call, error: io::Error) {
        if let Some(event) = self.filter.on_error(call, error, Instant::now()) {
            self.events.emit(event);
        }
    }
}

impl DiscoveryThread {
    pub(super) fn new(
        runtime: Arc<Runtime>,
        options: &NodeOptions,
        socket: UdpSocket,
        inputs: DiscoveryInputs,
        hints: Receiver<Hint>,
        to_data: WakingSender<Input>,
    ) -> io::Result<Self> {
        let now = Instant::now();
        let bound = socket.local_addr()?;
        let advertised = options.advertised.iter().map(|text| resolve_advertised(text));
        let advertised = advertised.collect::<io::Result<_>>()?;
        let cluster = &options.config.cluster;
        let secret = options.key.as_ref().map(|key| key.first().discovery());
        let mut discovery = Discovery::new(
            cluster,
            secret.as_ref().map(Secret::bytes),
            runtime.id,
            Record::default(),
            now,
        );
        discovery.set_liveness(options.config.liveness);
        let (seed_sender, seeds) = inputs.signal.channel();
        if !options.seeds.is_empty() {
            let families = if bound.is_ipv6() { Families::Ipv4AndIpv6 } else { Families::Ipv4Only };
            seeds::watch(&options.seeds, families, Arc::clone(&runtime.events), seed_sender)?;
            discovery.expect_seeds();
        }
        let mut thread = Self {
            reporter: Reporter {
                filter: FailureFilter::default(),
                events: Arc::clone(&runtime.events),
            },
            runtime,
            discovery,
            key: options.key.clone().map(|key| (key, 0)),
            socket,
            bound,
            advertised,
            uses_beacons: options.beacons,
            listener: beacons::Listener::default(),
            is_listener_incomplete: true,
            interfaces: Vec::new(),
            next_interface_check: now,
            seeds,
            hints,
            to_data,
            inputs,
        };
        if thread.refresh_interfaces(now) {
            lock(&thread.runtime.core).set_addresses(thread.own_addresses(), now);
        }
        Ok(thread)
    }

    pub(super) fn run(mut self) {
        // The first hint is the node's record. Waiting for it lets the others know the node's name from its
        // first packet on.
        let Ok(record) = self.hints.recv() else { return };
        self.discovery.on_hint(record, Instant::now());
        let farewells = loop {
            if let Ok(farewells) = self.inputs.farewells.try_recv() {
                break farewells;
            }
            self.turn();
            self.wait();
        };
        self.discovery.leave(&farewells);
        self.transmit();
    }

    fn wait(&mut self) {
        let next_check = self.next_interface_check;
        let deadline = self.discovery.deadline().unwrap_or(next_check).min(next_check);
        let timeout = deadline.saturating_duration_since(Instant::now());
        let signal = &self.inputs.signal;
        let descriptors = [signal.as_fd(), self.socket.as_fd()]
            .into_iter()
            .chain(self.listener.sockets.iter().map(AsFd::as_fd));
        match wait_readable(descriptors, Some(timeout)) {
            Ok(mut are_readable) => {
                let is_signal_raised = are_readable.next().unwrap_or(false);
                if is_signal_raised {
                    signal.lower();
                }
            }
            Err(error) => {
                self.reporter.report(Call::Wait, error);
                std::thread::sleep(timeout.min(FALLBACK_POLL_PERIOD));
            }
        }
    }

    fn turn(&mut self) {
        let now = Instant::now();
        if now >= self.next_interface_check && self.refresh_interfaces(now) {
            self.to_data.send(Input::Addresses(self.own_addresses()));
        }
        for hint in self.hints.try_iter() {
            self.discovery.on_hint(hint, now);
        }
        if let Some(seeds) = self.seeds.try_iter().last() {
            self.discovery.set_seeds(&seeds, now);
        }
        self.update_keys();
        self.receive();
        self.discovery.handle_timeout(Instant::now());
        self.transmit();
        self.runtime.directory.set_counters(self.discovery.counters());
        while let Some(change) = self.discovery.poll_change() {
            self.on_change(change, now);
        }
    }

    fn update_keys(&mut self) {
        if let Some((key, known)) = &mut self.key
            && std::mem::replace(known, key.version()) != *known
        {
            let secrets = Vec::from_iter(key.secrets().iter().map(Secret::discovery));
            self.discovery.set_secrets(secrets.iter().map(Secret::bytes));
        }
    }

    fn receive(&mut self) {
        let mut buffer = [0; 2048];
        for socket in self.listener.sockets.iter().chain([&self.socket]) {
            for _ in 0..MAX_READS {
                let (len, from) = match socket.recv_from(&mut buffer) {
                    Ok(received) => received,
                    Err(error) if error.kind() == io::ErrorKind::WouldBlock => break,
                    Err(error) => {
                        self.reporter.report(Call::Receive, error);
                        break;
                    }
                };
                let from = SocketAddr::new(from.ip().to_canonical(), from.port());
                self.discovery.handle(&mut buffer[..len], from, Instant::now());
            }
        }
    }

    /// Lists the host's interfaces, and returns whether they have changed.
    fn refresh_interfaces(&mut self, now: Instant) -> bool {
        self.next_interface_check = now + INTERFACE_PERIOD;
        let interfaces = match beacons::interfaces(self.bound.ip()) {
            Ok(interfaces) => interfaces,
            Err(error) => {
                self.reporter.report(Call::ListInterfaces, error);
                return false;
            }
        };
        let have_changed = interfaces != self.interfaces;
        self.interfaces = interfaces;
        if self.uses_beacons && (have_changed || self.is_listener_incomplete) {
            self.reopen_listener();
        }
        if self.uses_beacons && have_changed {
            self.discovery.start_beacons(now);
        }
        have_changed
    }

    /// The addresses at which others can reach this node. The advertised ones come first.
    fn own_addresses(&self) -> Vec<SocketAddr> {
        let mut local = vec![self.bound];
        if self.bound.ip().is_unspecified() {
            let with_port =
                |interface: &Interface| SocketAddr::new(interface.ip, self.bound.port());
            local = self.interfaces.iter().map(with_port).collect();
        }
        local.retain(|address| !self.advertised.contains(address));
        self.advertised.iter().copied().chain(local).take(MAX_ADDRESSES).collect()
    }

    /// If no new listener can be opened, the old one stays.
    fn reopen_listener(&mut self) {
        match beacons::Listener::open(&self.interfaces) {
            Ok((listener, failures)) => {
                self.listener = listener;
                self.is_listener_incomplete = !failures.is_empty();
                for (interface, error) in failures {
                    self.reporter.report(Call::HearBeacons { interface }, error);
                }
            }
            Err(error) => {
                self.is_listener_incomplete = true;
                self.reporter.report(Call::BindBeacons { port: beacons::GROUP.port() }, error);
            }
        }
    }

    /// Discovery repeats whatever matters, so a packet that cannot be sent is not kept.
    fn transmit(&mut self) {
        while let Some((destination, bytes)) = self.discovery.poll_transmit() {
            match destination {
                Destination::Node(address) => {
                    if let Err(error) = self.socket.send_to(&bytes, address) {
                        self.reporter.report(Call::Send, error);
                    }
                }
                Destination::Subnets => self.send_beacon(&bytes),
            }
        }
    }

    fn send_beacon(&mut self, beacon: &[u8]) {
        for interface in &self.interfaces {
            if let IpAddr::V4(ip) = interface.ip
                && let Err(error) = beacons::send(&self.socket, ip, beacon)
            {
                self.reporter.report(Call::SendBeacon { interface: interface.ip }, error);
            }
        }
    }

    fn on_change(&mut self, change: Change, now: Instant) {
        if let Change::Refused(sender, reason) = change {
            if let Some(event) = self.reporter.filter.on_refusal(sender, reason, now) {
                self.runtime.events.emit(event);
            }
            return;
        }
        self.runtime.directory.apply(&change);
        self.to_data.send(Input::Member(change));
    }
}

/// Looks up an advertised `HOST:PORT`, and prefers an IPv4 address.
fn resolve_advertised(text: &str) -> io::Result<SocketAddr> {
    let addresses = names::resolve(text, Families::Ipv4AndIpv6).map_err(|error| {
        io::Error::new(error.kind(), format!("cannot advertise {text}: {error}"))
    })?;
    Ok(addresses.iter().copied().find(SocketAddr::is_ipv4).unwrap_or(addresses[0]))
}
