//! A group with a source, two receivers and a listener.

mod forgery;
mod program;
#[cfg(test)]
mod tests;

use std::net::{IpAddr, SocketAddr};
use std::time::{Duration, Instant};

use fanwire_pgm::overhear::{Content, Heads, Overhearer};
use fanwire_pgm::probe::{Echo, Probe};
use fanwire_pgm::{Receiver, ReceiverConfig, Secret, Source, SourceConfig, Tsi};
use fanwire_zmtp::{Gap, frame};

use crate::flight::{Faults, InFlight, World, deliver_packets, run_steps};
use crate::{Choices, Unstructured};
use program::{LIMITS, Program};

const KEY: [u8; 32] = [7; 32];
const PORT: u16 = 5555;
const WINDOW: usize = 16 * 1024;
/// The number of the source's host. Each receiver's host has the receiver's index.
const SOURCE: usize = 2;

struct Group {
    now: Instant,
    address: SocketAddr,
    is_sealed: bool,
    /// Whether the forger has the key. If not, no changed packet may get through.
    has_key: bool,
    /// Counts the senders that have started.
    started: u8,
    source: Source,
    is_finished: bool,
    sent: u64,
    receivers: Vec<(Receiver, Program)>,
    listener: (Overhearer, Heads),
    /// Each route names the sending host and the receiving one.
    flight: InFlight<(usize, usize)>,
}

pub(crate) fn run(input: &mut Unstructured<'_>) {
    if input.one_in(32) {
        return probes(input);
    }
    let now = Instant::now();
    let is_sealed = input.one_in(4);
    let address = input.pick(&["239.192.1.1:5555", "[ff15::1]:5555"]).parse().unwrap();
    let faults = if input.one_in(8) { Faults::Disorder } else { Faults::Forgery };
    let has_key = !is_sealed || !input.one_in(4);
    let mut group = Group {
        now,
        address,
        is_sealed,
        has_key,
        started: 2,
        source: Source::new(source_config(address, 2, input), secret(is_sealed, 2), now),
        is_finished: false,
        sent: 0,
        receivers: Vec::new(),
        listener: (Overhearer::new(address, secret(is_sealed, 1), now), Heads::default()),
        flight: InFlight::new(),
    };
    for _ in 0..SOURCE {
        let program = Program::new(faults == Faults::Disorder || !has_key);
        let receiver = group.receiver(input);
        group.receivers.push((receiver, program));
    }
    for _ in 0..input.pick(&[4, 4, 0]) {
        group.advance(Duration::from_millis(6));
        deliver_packets(&mut group, 32);
    }
    run_steps(&mut group, faults, input);
}

fn secret(is_sealed: bool, serial: u8) -> Option<Secret> {
    is_sealed.then_some(Secret { key: KEY, salt: [serial; 16] })
}

fn host(group: SocketAddr, index: usize) -> IpAddr {
    if group.is_ipv4() {
        [10, 0, 0, index as u8 + 1].into()
    } else {
        [0xfd00, 0, 0, 0, 0, 0, 0, index as u16 + 1].into()
    }
}

fn source_config(group: SocketAddr, serial: u8, input: &mut Unstructured<'_>) -> SourceConfig {
    SourceConfig {
        tsi: Tsi::from_random(serial.into()).with_instance(1),
        address: host(group, SOURCE),
        group: group.ip(),
        port: PORT,
        nak_port: Some(PORT + 1),
        overhead: 28,
        packet_size: input.pick(&[528, 1472]),
        rate: input.pick(&[None, Some(1_000_000), Some(10_000_000_000)]),
        fixed_rate: input.one_in(8),
        keep_pace: input.one_in(2),
        spins: input.one_in(8),
        on_demand: input.one_in(2),
        liveness: (!input.one_in(8)).then_some(Duration::from_secs(2)),
        recovery: Duration::from_millis(input.pick(&[10_000, 50])),
        window_bytes: input.pick(&[1 << 20, 1 << 16]),
        first_sequence: input.boundary_value() as u32,
    }
}

fn receiver_config(group: SocketAddr, serial: u8, input: &mut Unstructured<'_>) -> ReceiverConfig {
    ReceiverConfig {
        group: group.ip(),
        port: PORT,
        recovery: Duration::from_millis(input.pick(&[10_000, 50])),
        window_bytes: WINDOW,
        max_sources: input.pick(&[32, 1]),
        limits: LIMITS,
        socket_packets: input.pick(&[128, 4]),
        peer_repair: input.one_in(2),
        spins: input.one_in(8),
        seed: serial.into(),
    }
}

impl Group {
    fn receiver(&mut self, input: &mut Unstructured<'_>) -> Receiver {
        self.started += 1;
        let config = receiver_config(self.address, self.started, input);
        Receiver::new(config, secret(self.is_sealed, self.started), self.now)
    }

    fn publish(&mut self, input: &mut Unstructured<'_>) {
        let count = 1 + input.size(40);
        let parts = input.pick(&[1, 1, 2, 5]);
        let len = input.size(40_000 / count / parts);
        let mut frames = Vec::new();
        for _ in 0..if self.source.backlog() < 1 << 16 { count } else { 0 } {
            frame::put_message(&mut frames, &program::message(self.sent, parts, len));
            self.sent += 1;
        }
        self.source.write(&frames, self.now);
    }

    fn run_source(&mut self) {
        let now = self.now;
        let mut packets = Vec::new();
        for round in 0.. {
            assert!(round < 10_000, "the source sends without end");
            let sent = self.source.transmit(now, |run| {
                packets.extend(run.bytes.chunks(run.segment).map(<[u8]>::to_vec));
                run.bytes.len()
            });
            if sent.is_none() {
                break;
            }
        }
        assert!(self.source.deadline() > now, "the source would spin");
        while self.source.next_change().is_some() || self.source.next_demand().is_some() {}
        for packet in packets {
            (0..SOURCE).for_each(|to| self.flight.push((SOURCE, to), packet.clone()));
        }
    }

    fn run_receiver(&mut self, index: usize) {
        let (receiver, program) = &mut self.receivers[index];
        receiver.poll(self.now, program);
        assert!(receiver.deadline().is_none_or(|due| due > self.now), "a receiver would spin");
        assert!(receiver.memory() <= 2 * WINDOW + LIMITS.message + 8192);
        for (to, packet) in program.outbox.drain(..) {
            if to == self.address {
                self.flight.push((index, 1 - index), packet.clone());
            }
            self.flight.push((index, SOURCE), packet);
        }
    }

    fn overhear(&mut self, packet: &[u8]) {
        let (listener, heads) = &mut self.listener;
        let Ok(Some(heard)) = listener.read(packet, self.now) else { return };
        if let Content::Data { payload, .. } = heard.content {
            heads.feed(payload, 16, |head, _| assert!(head.len() <= 16));
        }
    }
}

impl World for Group {
    type Route = (usize, usize);

    fn flight(&mut self) -> &mut InFlight<Self::Route> {
        &mut self.flight
    }

    fn deliver(&mut self, (from, to): Self::Route, packet: Vec<u8>) {
        self.now += Duration::from_micros(20);
        let from = host(self.address, from);
        if to == SOURCE {
            let _ = self.source.handle(from, &packet, self.now);
            return self.run_source();
        }
        if to == 0 {
            self.overhear(&packet);
        }
        let (receiver, program) = &mut self.receivers[to];
        let _ = receiver.handle((from, PORT + 1).into(), &packet, self.now, program);
        self.run_receiver(to);
    }

    fn act(&mut self, input: &mut Unstructured<'_>) {
        let index = input.below(SOURCE);
        let now = self.now;
        let (receiver, program) = &mut self.receivers[index];
        match input.below(32) {
            0..=2 => program.has_room ^= true,
            3 => program.want(input.bytes_up_to(300)),
            4 => self.source.query(input.bytes_up_to(300), now),
            5 => self.source.members().for_each(drop),
            6 if self.started < 200 => {
                if input.one_in(2) {
                    receiver.leave(now, program);
                }
                program.restart();
                self.receivers[index].0 = self.receiver(input);
            }
            7 if self.started < 200 => {
                self.started += 1;
                self.is_finished = false;
                let config = source_config(self.address, self.started, input);
                self.source = Source::new(config, secret(self.is_sealed, self.started), now);
            }
            _ if self.is_finished => {}
            8 => {
                self.is_finished = true;
                if input.one_in(2) { _ = self.source.abort() } else { self.source.finish() }
            }
            9 => {
                let count = input.size(1000) as u64;
                self.sent += count;
                self.source.skip(input.pick(&[Gap::Exact(count), Gap::Unknown]), now);
            }
            _ => self.publish(input),
        }
        self.advance(Duration::ZERO);
    }

    fn advance(&mut self, time: Duration) {
        self.now += time;
        self.run_source();
        (0..SOURCE).for_each(|index| self.run_receiver(index));
    }

    fn forge(&mut self, packet: &mut Vec<u8>, serial: u8, edit: impl FnOnce(&mut Vec<u8>)) {
        if self.is_sealed && self.has_key {
            forgery::reseal(packet, self.address, serial, edit)
        } else {
            forgery::rewrite(packet, edit)
        }
    }
}

/// Checks that the doctor's packets mean the same after being parsed and written again.
fn probes(input: &mut Unstructured<'_>) {
    let [session, round, listener, ttl, size] = [1, 2, 3, 4, 100];
    let ttl = ttl as u8;
    let size = size as u16;
    let confirmed = vec![(listener, 1); input.size(40)];
    let probe = Probe { session, round, ttl, hops: 1, ways: 3, size, full_size: 1500, confirmed };
    let echo = Echo { session, listener, ttl, size, done: true };
    for mut packet in [probe.to_bytes(PORT, 28), echo.to_bytes(PORT)] {
        forgery::rewrite(&mut packet, |packet| input.mutate(packet));
        if let Some(mut probe) = Probe::parse(&packet, PORT) {
            let again = Probe::parse(&probe.to_bytes(PORT, 28), PORT);
            probe.confirmed.truncate(fanwire_pgm::probe::MAX_CONFIRMED);
            assert_eq!(again, Some(probe));
        }
        if let Some(echo) = Echo::parse(&packet, PORT) {
            assert_eq!(Echo::parse(&echo.to_bytes(PORT), PORT), Some(echo));
        }
    }
}
