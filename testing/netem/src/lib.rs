//! A simulated network on a virtual clock, for Fanwire's tests.
//!
//! Hosts exchange unicast and multicast datagrams, and messages on streams that behave like TCP
//! connections with heartbeats. Each host has a delay, and a rate in each direction with one queue in
//! front of it. Datagrams can be lost, duplicated and reordered. Paths can be cut, and hosts frozen or
//! killed. All chance comes from one seed.

#![forbid(unsafe_code)]

mod datagrams;
mod faults;
mod host;
mod stream;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::{Duration, Instant};

pub use faults::Faults;
use host::Outage;
pub use host::{Bottleneck, Host};
use stream::{Segment, Stream};

const FOREVER: Duration = Duration::from_secs(1 << 30);

/// A host's number, counted from 0.
pub type HostId = usize;
/// A stream's number, counted from 1.
pub type StreamId = u64;

/// What has come for a host.
#[derive(Debug, PartialEq, Eq)]
pub enum Arrival {
    /// A stream that the host has asked for is ready.
    Connected(StreamId),
    /// A message on a stream, and whether the host has made that stream.
    Message(StreamId, bool, Vec<u8>),
    /// A stream has ended, and whether that was for silence.
    Closed(StreamId, bool),
    /// A datagram has come. The fields are its sender, its port and its bytes.
    Datagram(HostId, u16, Vec<u8>),
}

/// Hosts, and all that is on its way between them.
#[derive(Debug)]
pub struct Network {
    now: Instant,
    random: fastrand::Rng,
    hosts: Vec<Host>,
    /// Each host that has a datagram coming, under the time when it can take it. This index keeps
    /// polling fast with thousands of hosts. Hosts that are overdue are listed under the present time.
    datagrams_due: BTreeSet<(Instant, HostId)>,
    streams: BTreeMap<StreamId, Stream>,
    last_stream: StreamId,
    /// The paths that are cut, by their two hosts with the lower number first.
    cuts: BTreeMap<(HostId, HostId), Outage>,
}

impl Network {
    /// A network with no hosts.
    pub fn new(seed: u64, now: Instant) -> Self {
        Self {
            now,
            random: fastrand::Rng::with_seed(seed),
            hosts: Vec::new(),
            datagrams_due: BTreeSet::new(),
            streams: BTreeMap::new(),
            last_stream: 0,
            cuts: BTreeMap::new(),
        }
    }

    /// The present moment.
    pub fn now(&self) -> Instant {
        self.now
    }

    /// Moves the clock on.
    pub fn advance(&mut self, to: Instant) {
        self.now = self.now.max(to);
        self.cuts.retain(|_, cut| cut.until > to);
        while let Some(&(_, host)) = self.datagrams_due.first().filter(|(due, _)| *due < self.now) {
            self.update_due(host);
        }
    }

    /// Adds a host with a fast link.
    pub fn add_host(&mut self) -> HostId {
        self.hosts.push(Host::new(self.now));
        self.hosts.len() - 1
    }

    /// A host's link, to look at or to change.
    pub fn host(&mut self, host: HostId) -> &mut Host {
        &mut self.hosts[host]
    }

    /// Cuts the path between two hosts for a time. Streams go on afterwards, unless they have timed
    /// out.
    pub fn cut(&mut self, a: HostId, b: HostId, time: Duration) {
        let cut = self.cuts.entry((a.min(b), a.max(b))).or_insert(Outage::none(self.now));
        cut.extend(self.now, time);
    }

    /// Silently drops all further traffic of a stream between two hosts. Its ends are not told.
    pub fn swallow(&mut self, id: StreamId) {
        if let Some(stream) =
            self.streams.get_mut(&id).filter(|it| it.ends[0].host != it.ends[1].host)
        {
            stream.swallowed.get_or_insert(self.now);
        }
    }

    /// Stops a host for a time. It takes no arrivals and sends no heartbeats.
    pub fn freeze(&mut self, host: HostId, time: Duration) {
        self.hosts[host].frozen.extend(self.now, time);
        self.update_due(host);
    }

    /// Until when a host is frozen, if it is.
    pub fn frozen_until(&self, host: HostId) -> Option<Instant> {
        Some(self.hosts[host].frozen.until).filter(|&until| until > self.now)
    }

    /// Ends a host's process at once. What it had not put on the wire is lost, and its streams are
    /// closed.
    pub fn kill(&mut self, host: HostId) {
        self.hosts[host].frozen = Outage::none(self.now);
        self.hosts[host].datagrams.clear();
        self.update_due(host);
        for id in self.streams_of(host) {
            self.abort(id, host);
        }
    }

    /// The streams of which a host has an open end.
    pub fn streams_of(&self, host: HostId) -> Vec<StreamId> {
        let has = |stream: &Stream| stream.ends.iter().any(|end| end.host == host && end.is_open);
        self.streams.iter().filter(|(_, stream)| has(stream)).map(|(&id, _)| id).collect()
    }

    /// Asks for a stream, unless the path is cut or the other host is frozen. Each end gives it up after its
    /// own time of silence, the caller's first.
    pub fn connect(
        &mut self,
        from: HostId,
        to: HostId,
        liveness: [Duration; 2],
    ) -> Option<StreamId> {
        if self.cut_between(from, to).is_some() || self.frozen_until(to).is_some() {
            return None;
        }
        let mut stream = Stream::new([from, to], liveness);
        // TCP's handshake and the protocol's take a round trip each.
        stream.ends[0].push(self.now + 4 * self.delay(from, to), Segment::Ready);
        self.last_stream += 1;
        self.streams.insert(self.last_stream, stream);
        Some(self.last_stream)
    }

    /// Sends a message from the end that has made the stream, or else from the other.
    pub fn send(&mut self, id: StreamId, from_maker: bool, message: Vec<u8>) {
        let side = usize::from(!from_maker);
        let Some(stream) = self.streams.get(&id).filter(|stream| stream.ends[side].is_open) else {
            return;
        };
        let arrival =
            self.transmit(stream.ends[side].host, stream.ends[1 - side].host, message.len());
        self.streams
            .entry(id)
            .and_modify(|it| it.ends[1 - side].push(arrival, Segment::Message(message)));
    }

    /// The bytes that have yet to reach the end that has made the stream, or else the other.
    pub fn backlog(&self, id: StreamId, to_maker: bool) -> usize {
        self.streams.get(&id).map_or(0, |stream| stream.ends[usize::from(!to_maker)].bytes)
    }

    /// Closes one end in good order. The other learns of that after all that has been sent.
    pub fn close(&mut self, id: StreamId, by_maker: bool) {
        let Some(stream) = self.streams.get(&id) else { return };
        let at = self.now + self.delay(stream.ends[0].host, stream.ends[1].host);
        self.end(id, usize::from(!by_maker), at);
    }

    /// Closes a host's end of a stream, and drops what it has not put on the wire.
    pub fn abort(&mut self, id: StreamId, host: HostId) {
        let Some(stream) = self.streams.get(&id) else { return };
        let at = self.now + self.delay(stream.ends[0].host, stream.ends[1].host);
        for side in (0..2).filter(|&side| stream.ends[side].host == host).collect::<Vec<_>>() {
            self.streams.entry(id).and_modify(|stream| stream.ends[1 - side].drop_after(at));
            self.end(id, side, at);
        }
    }

    /// Ends a stream from somewhere on its path. Both ends learn of it, and all that was on its way is
    /// lost.
    pub fn reset(&mut self, id: StreamId) {
        for end in self.streams.get_mut(&id).into_iter().flat_map(|stream| &mut stream.ends) {
            end.drop_after(self.now);
            end.push(self.now, Segment::Closed);
        }
    }

    /// Sends one datagram to some hosts. It crosses the sender's link once, and each of them may lose it.
    pub fn send_datagram(&mut self, from: HostId, to: &[HostId], port: u16, bytes: &[u8]) {
        let copies =
            self.hosts[from].up.pass_datagram(self.now, self.now, bytes.len(), &mut self.random);
        for sent in copies.into_iter().flatten() {
            for &to in to {
                self.forward_datagram(from, to, sent, port, bytes);
            }
        }
    }

    /// Returns the next thing that has come for any host that is not frozen.
    pub fn poll(&mut self) -> Option<(HostId, Arrival)> {
        let now = self.now;
        if let Some(&(_, host)) = self.datagrams_due.first().filter(|(due, _)| *due <= now) {
            let (_, arrival) = self.hosts[host].datagrams.pop_front()?;
            self.update_due(host);
            return Some((host, arrival));
        }
        let (id, side, is_timeout) =
            self.ends().find(|it| it.3 <= now).map(|it| (it.0, it.1, it.2))?;
        let end = &mut self.streams.get_mut(&id)?.ends[side];
        let host = end.host;
        let arrival = match if is_timeout { Segment::Closed } else { end.pop()? } {
            Segment::Ready => Arrival::Connected(id),
            Segment::Message(message) => Arrival::Message(id, side == 0, message),
            Segment::Closed => {
                self.abort(id, host);
                Arrival::Closed(id, is_timeout)
            }
        };
        Some((host, arrival))
    }

    /// When [`Self::poll`] next has something.
    pub fn next_arrival(&self) -> Option<Instant> {
        let datagram = self.datagrams_due.first().map(|&(due, _)| due);
        self.ends().map(|(.., at)| at).chain(datagram).min()
    }

    /// Takes a datagram that has left its sender's link at `sent` to one receiver.
    fn forward_datagram(
        &mut self,
        from: HostId,
        to: HostId,
        sent: Instant,
        port: u16,
        bytes: &[u8],
    ) {
        let loss = self.hosts[from].loss.max(self.hosts[to].loss);
        if self.cut_between(from, to).is_some() || faults::happens(loss, &mut self.random) {
            return;
        }
        let reached = sent + self.delay(from, to);
        let host = &mut self.hosts[to];
        let copies = host.down.pass_datagram(self.now, reached, bytes.len(), &mut self.random);
        for arrival in copies.into_iter().flatten() {
            let place = host.datagrams.partition_point(|(other, _)| *other <= arrival);
            host.datagrams.insert(place, (arrival, Arrival::Datagram(from, port, bytes.into())));
        }
        self.update_due(to);
    }

    /// Brings a host's entry in `datagrams_due` up to date.
    fn update_due(&mut self, id: HostId) {
        let host = &mut self.hosts[id];
        let due = host.datagrams.front().map(|(at, _)| host.frozen.until.max(*at).max(self.now));
        if due == host.listed_at {
            return;
        }
        if let Some(old) = std::mem::replace(&mut host.listed_at, due) {
            self.datagrams_due.remove(&(old, id));
        }
        if let Some(due) = due {
            self.datagrams_due.insert((due, id));
        }
    }

    /// For each open end with something to come: its stream and side, whether that is a timeout, and when.
    fn ends(&self) -> impl Iterator<Item = (StreamId, usize, bool, Instant)> {
        let sides =
            self.streams.iter().flat_map(|(&id, stream)| [0, 1].map(|side| (id, side, stream)));
        sides.filter(|(_, side, stream)| stream.ends[*side].is_open).filter_map(
            |(id, side, stream)| {
                let end = &stream.ends[side];
                let other = stream.ends[1 - side].host;
                let hole = stream.swallowed.map(|since| Outage { since, until: since + FOREVER });
                let cut = hole.or(self.cut_between(end.host, other));
                let thaw = self.hosts[end.host].frozen.until;
                let passes =
                    |at: Instant| cut.filter(|cut| at >= cut.since).map_or(at, |cut| cut.until);
                let arrival = end.next().map(|at| passes(at).max(thaw));
                let silences = cut
                    .into_iter()
                    .chain([self.hosts[other].frozen])
                    .filter(|it| it.until > self.now);
                let timeout = |outage: Outage| {
                    Some((outage.since + end.liveness).max(thaw)).filter(|&at| at < outage.until)
                };
                match (arrival, silences.filter_map(timeout).min()) {
                    (Some(arrival), Some(timeout)) if timeout < arrival => {
                        Some((id, side, true, timeout))
                    }
                    (Some(arrival), _) => Some((id, side, false, arrival)),
                    (None, timeout) => timeout.map(|at| (id, side, true, at)),
                }
            },
        )
    }

    fn end(&mut self, id: StreamId, side: usize, told_at: Instant) {
        let Some(stream) = self.streams.get_mut(&id).filter(|it| it.ends[side].is_open) else {
            return;
        };
        stream.ends[side].is_open = false;
        stream.ends[side].incoming = VecDeque::new();
        stream.ends[side].bytes = 0;
        stream.ends[1 - side].push(told_at, Segment::Closed);
        if !stream.ends[1 - side].is_open {
            self.streams.remove(&id);
        }
    }

    fn cut_between(&self, a: HostId, b: HostId) -> Option<Outage> {
        self.cuts.get(&(a.min(b), a.max(b))).copied()
    }

    fn delay(&self, from: HostId, to: HostId) -> Duration {
        if from == to { Duration::ZERO } else { self.hosts[from].delay + self.hosts[to].delay }
    }

    /// When so many bytes of a stream arrive. A stream loses nothing, however long the queues are.
    fn transmit(&mut self, from: HostId, to: HostId, len: usize) -> Instant {
        if from == to {
            return self.now;
        }
        let reached = self.hosts[from].up.pass(self.now, self.now, len) + self.delay(from, to);
        self.hosts[to].down.pass(self.now, reached, len)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    /// All that arrives, with the seconds since the start.
    fn run(network: &mut Network) -> Vec<(u64, HostId, Arrival)> {
        let start = network.now();
        let mut arrivals = Vec::new();
        while let Some(next) = network.next_arrival() {
            network.advance(next);
            let (host, arrival) = network.poll().unwrap();
            arrivals.push(((next - start).as_secs(), host, arrival));
        }
        arrivals
    }

    fn pair() -> (Network, StreamId) {
        let mut network = Network::new(0, Instant::now());
        let a = network.add_host();
        let b = network.add_host();
        let stream = network.connect(a, b, [3 * SECOND, 8 * SECOND]).unwrap();
        assert_eq!(run(&mut network), [(0, a, Arrival::Connected(stream))]);
        (network, stream)
    }

    #[test]
    fn a_slow_link_delays_streams_and_datagrams_alike() {
        let (mut network, stream) = pair();
        network.host(1).down.rate = 1000;
        network.host(1).down.queue = 3 * SECOND;
        network.send(stream, true, vec![1; 2000]);
        (0..2).for_each(|_| network.send_datagram(0, &[1], 7, &[2; 2000]));
        let expected = [
            (2, 1, Arrival::Message(stream, false, vec![1; 2000])),
            (4, 1, Arrival::Datagram(0, 7, vec![2; 2000])),
        ];
        assert_eq!(run(&mut network), expected);
    }

    /// Sends numbered datagrams from host 0 to hosts 1 and 2. Returns the numbers that each gets.
    fn multicast(up: Faults, down: Faults) -> [Vec<u16>; 2] {
        let mut network = Network::new(0, Instant::now());
        let [sender, first, second] = [(); 3].map(|()| network.add_host());
        network.host(sender).up.faults = up;
        network.host(first).down.faults = down;
        for number in 0..10_000 {
            network.send_datagram(sender, &[first, second], number, &[0; 100]);
        }
        let mut numbers = [Vec::new(), Vec::new()];
        for (_, host, arrival) in run(&mut network) {
            let Arrival::Datagram(_, number, _) = arrival else { panic!("{arrival:?} has come") };
            numbers[host - 1].push(number);
        }
        numbers
    }

    #[test]
    fn a_burst_of_loss_at_the_sender_is_shared_by_all_receivers() {
        let [first, second] =
            multicast(Faults { loss: 0.2, burst: 8.0, ..Faults::NONE }, Faults::NONE);
        let lost = 10_000 - first.len();
        let bursts = first.windows(2).filter(|pair| pair[1] > pair[0] + 1).count();
        assert_eq!(first, second);
        assert!(
            (1600..2400).contains(&lost) && (6..10).contains(&(lost / bursts)),
            "{lost} in {bursts}"
        );
    }

    #[test]
    fn the_faults_of_one_receiver_spare_the_others() {
        let faults = Faults { duplication: 0.1, jitter: SECOND, ..Faults::NONE };
        let [first, second] = multicast(Faults::NONE, faults);
        assert!((10_800..11_200).contains(&first.len()) && !first.is_sorted());
        assert!(second.into_iter().eq(0..10_000));
        let arrived = multicast(Faults::NONE, Faults { mtu: 99, ..Faults::NONE });
        assert_eq!(arrived.map(|numbers| numbers.len()), [0, 10_000]);
    }

    #[test]
    fn a_frozen_host_takes_its_datagrams_late_and_a_killed_one_never() {
        let mut network = Network::new(0, Instant::now());
        let hosts = [(); 4].map(|()| network.add_host());
        network.send_datagram(0, &hosts[1..], 7, &[1]);
        network.freeze(1, 2 * SECOND);
        network.kill(2);
        let datagram = || Arrival::Datagram(0, 7, vec![1]);
        assert_eq!(run(&mut network), [(0, 3, datagram()), (2, 1, datagram())]);
    }

    #[test]
    fn a_stream_outlasts_a_short_cut_and_not_a_long_one() {
        let (mut network, stream) = pair();
        network.cut(0, 1, 2 * SECOND);
        network.send(stream, false, vec![1]);
        network.send_datagram(1, &[0], 7, &[2]);
        assert_eq!(run(&mut network), [(2, 0, Arrival::Message(stream, true, vec![1]))]);
        network.cut(0, 1, 5 * SECOND);
        network.send(stream, false, vec![1]);
        let expected =
            [(3, 0, Arrival::Closed(stream, true)), (5, 1, Arrival::Closed(stream, false))];
        assert_eq!(run(&mut network), expected);
    }
}
