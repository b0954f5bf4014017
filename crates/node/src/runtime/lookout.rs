//! The thread that runs discovery.

use std::io;
use std::net::{IpAddr, SocketAddr, UdpSocket};
use std::os::fd::AsFd;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender};
use std::time::{Duration, Instant};

use fanwire_node_proto::discovery::{Change, Destination, Discovery, Hint, MAX_ADDRESSES, Record};
use fanwire_node_proto::make;
use fanwire_socket::Reason;
use fanwire_sys::poll::wait_readable;
use foldhash::HashMap;

use super::exchange::News;
use super::troubles::{Call, Troubles};
use super::{Runtime, beacons, names, seeds};
use crate::{NodeOptions, lock};

const INTERFACE_PERIOD: Duration = Duration::from_secs(1);
/// So many packets are read before the timers get their turn. Those come second, so that a node that
/// was not run for a while does not blame the others.
const MAX_READS: usize = 1024;
/// While the sockets cannot be waited for, they are read this often.
const BLIND_WAIT: Duration = Duration::from_millis(10);
const REFUSAL_PERIOD: Duration = Duration::from_secs(60);
const MAX_REFUSED: usize = 256;

pub(super) struct Lookout {
    runtime: Arc<Runtime>,
    discovery: Discovery,
    socket: UdpSocket,
    bound: SocketAddr,
    advertised: Vec<SocketAddr>,
    beacons: bool,
    listener: beacons::Listener,
    /// It is to be opened anew, because the interfaces have changed or it could not hear them all.
    is_listener_stale: bool,
    troubles: Troubles,
    interfaces: Vec<(IpAddr, u32)>,
    seeds: Option<Receiver<Vec<SocketAddr>>>,
    news: Sender<News>,
    hints: Receiver<Hint>,
    refused: HashMap<SocketAddr, Instant>,
    next_survey: Instant,
}

impl Lookout {
    pub(super) fn new(
        runtime: Arc<Runtime>,
        options: &NodeOptions,
        (socket, secret): (UdpSocket, Option<&[u8; 32]>),
        (news, hints): (Sender<News>, Receiver<Hint>),
    ) -> io::Result<Self> {
        let (bound, now) = (socket.local_addr()?, Instant::now());
        let resolve = |text: &String| match names::resolve(text, true) {
            Ok(found) => Ok(found.iter().copied().find(SocketAddr::is_ipv4).unwrap_or(found[0])),
            Err(error) => {
                Err(io::Error::new(error.kind(), format!("cannot advertise {text}: {error}")))
            }
        };
        let advertised = options.advertised.iter().map(resolve).collect::<io::Result<_>>()?;
        let seeds = (!options.seeds.is_empty())
            .then(|| seeds::watch(&runtime, &options.seeds, bound.is_ipv6()));
        let mut lookout = Self {
            discovery: Discovery::new(
                &options.config.cluster,
                secret,
                runtime.id,
                Record::default(),
                now,
            ),
            troubles: Troubles::new(Arc::clone(&runtime.events)),
            runtime,
            socket,
            bound,
            advertised,
            beacons: options.beacons,
            listener: beacons::Listener::default(),
            is_listener_stale: true,
            interfaces: Vec::new(),
            seeds: seeds.transpose()?,
            news,
            hints,
            refused: HashMap::default(),
            next_survey: now,
        };
        lookout.discovery.set_liveness(options.config.liveness);
        if lookout.seeds.is_some() {
            lookout.discovery.expect_seeds();
        }
        if let Some(addresses) = lookout.survey(now) {
            lock(&lookout.runtime.core).set_addresses(addresses, now);
        }
        Ok(lookout)
    }

    pub(super) fn run(mut self) {
        // The first hint is the record, so the others know the node by its name from its first word on.
        let Ok(record) = self.hints.recv() else { return };
        self.discovery.on_hint(record, Instant::now());
        while !self.runtime.lookout.is_stopped() {
            self.turn();
            let next =
                self.discovery.deadline().map_or(self.next_survey, |it| it.min(self.next_survey));
            let timeout = next.saturating_duration_since(Instant::now());
            let signal = &self.runtime.lookout.flag;
            let fds = [signal.as_fd(), self.socket.as_fd()]
                .into_iter()
                .chain(self.listener.sockets.iter().map(AsFd::as_fd));
            match wait_readable(fds, Some(timeout)).map(|mut ready| ready.next()) {
                Ok(Some(true)) => signal.lower(),
                Ok(_) => {}
                Err(error) => {
                    self.troubles.report(Call::Wait, error);
                    std::thread::sleep(timeout.min(BLIND_WAIT));
                }
            }
        }
        let farewells = std::mem::take(&mut lock(&self.runtime.directory).farewells);
        self.discovery.leave(&farewells);
        self.transmit();
    }

    fn turn(&mut self) {
        let now = Instant::now();
        if now >= self.next_survey
            && let Some(addresses) = self.survey(now)
        {
            self.pass_on(News::Addresses(addresses));
        }
        self.hints.try_iter().for_each(|hint| self.discovery.on_hint(hint, now));
        if let Some(seeds) = self.seeds.as_ref().and_then(|seeds| seeds.try_iter().last()) {
            self.discovery.set_seeds(&seeds, now);
        }
        let mut buffer = [0; 2048];
        for socket in self.listener.sockets.iter().chain([&self.socket]) {
            for _ in 0..MAX_READS {
                let (len, from) = match socket.recv_from(&mut buffer) {
                    Ok(received) => received,
                    Err(error) if error.kind() == io::ErrorKind::WouldBlock => break,
                    Err(error) => {
                        self.troubles.report(Call::Receive, error);
                        break;
                    }
                };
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

    /// Looks at the host's interfaces, which come and go. Returns the node's addresses if those have changed.
    fn survey(&mut self, now: Instant) -> Option<Vec<SocketAddr>> {
        self.next_survey = now + INTERFACE_PERIOD;
        let found = beacons::interfaces(self.bound.ip())
            .map_err(|error| self.troubles.report(Call::ListInterfaces, error))
            .ok()?;
        let has_changed = found != self.interfaces;
        self.interfaces = found;
        if self.beacons && (has_changed || self.is_listener_stale) {
            self.listen_for_beacons();
        }
        if !has_changed {
            return None;
        }
        if self.beacons {
            self.discovery.start_beacons(now);
        }
        let any = self.interfaces.iter().map(|&(ip, _)| (ip, self.bound.port()).into());
        let own = if self.bound.ip().is_unspecified() { any.collect() } else { vec![self.bound] };
        let own = own.into_iter().filter(|address| !self.advertised.contains(address));
        Some(self.advertised.iter().copied().chain(own).take(MAX_ADDRESSES).collect())
    }

    /// If no new listener can be had, the old one stays.
    fn listen_for_beacons(&mut self) {
        match beacons::Listener::open(&self.interfaces) {
            Ok((listener, failures)) => {
                (self.listener, self.is_listener_stale) = (listener, !failures.is_empty());
                for (ip, error) in failures {
                    self.troubles.report(Call::HearBeacons(ip), error);
                }
            }
            Err(error) => {
                self.is_listener_stale = true;
                self.troubles.report(Call::BindBeacons, error);
            }
        }
    }

    /// Discovery repeats whatever matters, so a packet that cannot be sent is not kept.
    fn transmit(&mut self) {
        while let Some((destination, bytes)) = self.discovery.poll_transmit() {
            match destination {
                Destination::Node(address) => {
                    if let Err(error) = self.socket.send_to(&bytes, address) {
                        self.troubles.report_unsent(Call::Send, error);
                    }
                }
                Destination::Subnets => self.send_beacon(&bytes),
            }
        }
    }

    fn send_beacon(&mut self, beacon: &[u8]) {
        for &(ip, _) in &self.interfaces {
            if let IpAddr::V4(interface) = ip
                && let Err(error) = beacons::send(&self.socket, interface, beacon)
            {
                self.troubles.report_unsent(Call::SendBeacon(ip), error);
            }
        }
    }

    fn on_change(&mut self, change: Change, now: Instant) {
        if let Change::Refused(address, reason) = change {
            return self.on_refusal(address, reason, now);
        }
        self.runtime.note(&change);
        self.pass_on(News::Change(change));
    }

    fn on_refusal(&mut self, address: SocketAddr, reason: Reason, now: Instant) {
        self.refused.retain(|_, told| now < *told + REFUSAL_PERIOD);
        if self.refused.len() < MAX_REFUSED && !self.refused.contains_key(&address) {
            self.refused.insert(address, now);
            self.runtime.events.emit(make::refused(address, reason));
        }
    }

    fn pass_on(&self, news: News) {
        if self.news.send(news).is_ok() {
            self.runtime.exchange.flag.raise();
        }
    }
}
