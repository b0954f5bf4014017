//! The receiving end, which follows every source in one group within one bound on memory.

mod admission;
mod backoff;
mod peer_repair;
mod stream;
mod types;

use std::collections::{BTreeMap, VecDeque};
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::time::{Duration, Instant};

use crate::packet::{Body, Extension, Origin, Packet, PacketError, Tsi};
use crate::seal::Secret;
use admission::Admission;
use backoff::GroupSizeEstimate;
use peer_repair::PeerRepair;
use stream::{ResumePoint, Start, Stream};
pub use types::{Departure, InboxState, ReceiverConfig, Sink, SourceId, SourceStats};

/// When the table is full, a source that has been silent for this long makes way for a new one.
/// Fanwire's sources are never evicted, because they expire soon anyway and a flood can drown out their
/// packets.
const EVICTABLE: Duration = Duration::from_secs(2);
/// The search for a source to evict visits every source, so it pauses for this long after a failure.
const EVICTION_PAUSE: Duration = Duration::from_millis(10);
/// The memory that a held packet takes besides its payload, and that a full-sized one takes in all.
const HELD_OVERHEAD: usize = 96;
const HELD_PACKET: usize = 1428 + HELD_OVERHEAD;
/// The packets that are kept for neighbours take this much memory, or at most a quarter of the window.
const PEER_BYTES: usize = 4 << 20;

/// Datagrams to send, with their destinations.
type Outbox = Vec<(SocketAddr, Vec<u8>)>;
/// libzmq's identifiers repeat from host to host, so the address is part of the key.
type Key = (Tsi, IpAddr);
type Streams = BTreeMap<Key, Stream>;

/// The receiver of one group. A receiver that sends reports is called a member of the group.
#[derive(Debug)]
pub struct Receiver {
    shared: Shared,
    streams: Streams,
    admission: Option<Box<Admission>>,
    peer_repair: Option<PeerRepair>,
    /// The sources whose packets are ignored.
    ignored: Vec<Tsi>,
    joined: u64,
    listening_since: Instant,
    /// Every source that has been forgotten without a resume point was joined by this time. So a source
    /// that has started since is certainly new.
    forgotten_until: Option<Instant>,
    /// The resume points of the sources that fell silent last, oldest first.
    resume_points: VecDeque<(Key, ResumePoint)>,
    /// Until this time, a full table takes no new source.
    closed_until: Instant,
    held_bytes: usize,
    partial_bytes: usize,
}

/// What a receiver's streams share.
#[derive(Debug)]
struct Shared {
    /// Here `window_bytes` is what remains after the packets that are kept for neighbours.
    config: ReceiverConfig,
    /// The random id of this member.
    name: u64,
    /// The serial number of the last report. It keeps rising when a source is given up and comes back.
    serial: u32,
    rng: fastrand::Rng,
    group_size: GroupSizeEstimate,
    outbox: Outbox,
    /// Datagrams to send again to the endpoint's port, each with its source's address and name.
    copies: Vec<(IpAddr, Tsi, Vec<u8>)>,
}

impl Shared {
    /// Queues a copy for the endpoint's port of a datagram that goes to a source's own port. Raw PGM
    /// has no ports, so there `to` has port 0 or the endpoint's, and no copy is made.
    fn copy(&mut self, to: SocketAddr, tsi: Tsi, datagram: &[u8]) {
        if ![0, self.config.port].contains(&to.port()) {
            self.copies.push((to.ip(), tsi, datagram.into()));
        }
    }
}

/// One busy stream's part of the free memory and of the socket's buffer, in packets.
#[derive(Debug, Clone, Copy)]
struct Quota {
    may_hold: bool,
    room: u32,
    buffer: u32,
}

impl Receiver {
    /// Creates a receiver. With a secret, it accepts only encrypted packets.
    pub fn new(mut config: ReceiverConfig, secret: Option<Secret>, now: Instant) -> Self {
        let kept = config.peer_repair.then_some(PEER_BYTES.min(config.window_bytes / 4));
        config.window_bytes -= kept.unwrap_or(0);
        let mut rng = fastrand::Rng::with_seed(config.seed);
        Self {
            admission: secret.map(|secret| Box::new(Admission::new(secret, &config, now))),
            peer_repair: kept.map(PeerRepair::new),
            shared: Shared {
                config,
                name: rng.u64(..),
                serial: 0,
                rng,
                group_size: GroupSizeEstimate::new(now),
                outbox: Vec::new(),
                copies: Vec::new(),
            },
            streams: BTreeMap::new(),
            ignored: Vec::new(),
            joined: 0,
            listening_since: now,
            forgotten_until: None,
            resume_points: VecDeque::new(),
            closed_until: now,
            held_bytes: 0,
            partial_bytes: 0,
        }
    }

    /// Replaces the keys of an encrypted group. The first is used, and all are accepted.
    pub fn set_keys<'a>(&mut self, keys: impl Iterator<Item = &'a [u8; 32]>) {
        if let Some(admission) = &mut self.admission {
            admission.seal.set_keys(keys);
        }
    }

    /// Takes a datagram that reached the group at `now`. Call [`Self::poll`] after a batch of them.
    pub fn handle(
        &mut self,
        from: SocketAddr,
        datagram: &[u8],
        now: Instant,
        sink: &mut impl Sink,
    ) -> Result<(), PacketError> {
        let Some(mut admission) = self.admission.take() else {
            return self.handle_plain(from, datagram, now, sink);
        };
        let outcome = match admission.open(from, datagram, &mut self.shared.rng, now) {
            Ok(Some((from, plain))) => self.handle_plain(from, plain, now, sink),
            Ok(None) => Ok(()),
            Err(error) => Err(error),
        };
        self.admission = Some(admission);
        outcome
    }

    fn handle_plain(
        &mut self,
        from: SocketAddr,
        datagram: &[u8],
        now: Instant,
        sink: &mut impl Sink,
    ) -> Result<(), PacketError> {
        let packet =
            Packet::parse(datagram)?.filter(|packet| packet.port == self.shared.config.port);
        let packet = packet.filter(|packet| !self.ignored.contains(&packet.tsi));
        let Some(packet) = packet else { return Ok(()) };
        let key = self.key_of(packet.tsi, from.ip());
        let stream = match packet.body {
            Body::Data(_) | Body::Spm(_) if !self.streams.contains_key(&key) => {
                self.admit(from, &packet, now, sink)?;
                self.streams.get_mut(&key)
            }
            Body::Data(_)
            | Body::Spm(_)
            | Body::Ncf(_)
            | Body::Extension(Extension::SizeProbe { .. }) => self.streams.get_mut(&key),
            Body::Extension(Extension::Fragment { total, offset, bytes }) => {
                let stream = self.streams.get_mut(&key);
                let whole = stream.and_then(|stream| stream.on_fragment(total, offset, bytes));
                return match whole {
                    Some(whole) if is_data(&whole) => self.handle_plain(from, &whole, now, sink),
                    _ => Ok(()),
                };
            }
            Body::Extension(
                Extension::PeerNak { source, .. } | Extension::PeerRepair { source, .. },
            ) if self.peer_repair.is_some() => find(&mut self.streams, packet.tsi, source),
            Body::Extension(Extension::Sealed) => return Err(PacketError::Encrypted),
            _ => None,
        };
        if let Body::Nak(_) | Body::Extension(Extension::PeerNak { .. }) = packet.body {
            self.shared.group_size.hear(from.ip(), now);
        }
        let Some(stream) = stream else { return Ok(()) };
        if let Some(peer_repair) = &mut self.peer_repair {
            update_peer_repair(peer_repair, stream, &packet, &mut self.shared, now);
        }
        let held = stream.held_bytes();
        let partial = stream.partial_bytes();
        let config = self.shared.config;
        stream.handle(&packet, self.held_bytes < config.window_bytes, &mut self.shared, now, sink);
        self.held_bytes = self.held_bytes + stream.held_bytes() - held;
        self.partial_bytes = self.partial_bytes + stream.partial_bytes() - partial;
        if self.partial_bytes > config.window_bytes.saturating_add(config.limits.message) {
            if let Some(largest) = self.streams.values_mut().max_by_key(|it| it.partial_bytes()) {
                largest.drop_partial_message(sink);
            }
            self.recount();
        }
        Ok(())
    }

    /// Finds a stream's key. A Fanwire source's TSI is random, so its stream continues when its address
    /// changes.
    fn key_of(&self, tsi: Tsi, address: IpAddr) -> Key {
        let alike = self.streams.range((tsi, IpAddr::V4(Ipv4Addr::UNSPECIFIED))..);
        let mut alike = alike.take_while(|((other, _), _)| *other == tsi);
        let found = alike.find(|((_, known), stream)| *known == address || stream.is_fanwire());
        found.map_or((tsi, address), |(&key, _)| key)
    }

    fn admit(
        &mut self,
        from: SocketAddr,
        packet: &Packet<'_>,
        now: Instant,
        sink: &mut impl Sink,
    ) -> Result<(), PacketError> {
        let id = SourceId(self.joined);
        let config = &self.shared.config;
        if self.streams.len() >= config.max_sources && now < self.closed_until {
            return Err(PacketError::TooManySources);
        }
        let age = packet.options.age;
        let since = |then| now.saturating_duration_since(then);
        let from_start = packet.options.position.is_some()
            && age.may_be_within(since(self.listening_since))
            && self
                .forgotten_until
                .is_none_or(|forgotten_until| age.is_within(since(forgotten_until)));
        let key = (packet.tsi, from.ip());
        let start = match self.resume_points.iter().find(|(known, _)| known.0 == packet.tsi) {
            Some(&(_, resume_point)) => Start::Resume(resume_point),
            None if from_start => Start::Beginning,
            None => Start::Here,
        };
        let Some(mut stream) = Stream::join(id, from, packet, start, config, now) else {
            return Ok(());
        };
        if stream.is_live_fanwire() && !matches!(start, Start::Resume(_)) {
            stream.set_predecessor(self.replace_predecessor(key, sink));
        }
        if self.streams.len() >= self.shared.config.max_sources && !self.evict_quietest(now, sink) {
            self.closed_until = now + EVICTION_PAUSE;
            return Err(PacketError::TooManySources);
        }
        self.resume_points.retain(|(known, _)| known.0 != packet.tsi);
        self.joined += 1;
        if stream.predecessor().is_none() {
            stream.announce(sink);
        }
        self.streams.insert(key, stream);
        Ok(())
    }

    /// Tries to make room for a new source, and returns whether it has.
    fn evict_quietest(&mut self, now: Instant, sink: &mut impl Sink) -> bool {
        let evictable = self.streams.iter_mut().filter(|(_, stream)| !stream.is_live_fanwire());
        let Some((&key, stream)) = evictable.min_by_key(|(_, stream)| stream.heard()) else {
            return false;
        };
        let is_evicted = now >= stream.heard() + EVICTABLE && stream.expire(sink);
        if is_evicted {
            self.forget(key, sink);
        }
        self.recount();
        is_evicted
    }

    /// Gives up at once on the source that has the same host and instance number as a new one. A
    /// proxy that has crashed has missed messages, and its gap belongs before its successor's first
    /// message. Returns the old source if the program has no room for its last messages yet.
    fn replace_predecessor(
        &mut self,
        (tsi, address): Key,
        sink: &mut impl Sink,
    ) -> Option<SourceId> {
        let holders = self.streams.iter_mut().filter(|(key, stream)| {
            key.1 == address && key.0.has_same_instance_number(tsi) && stream.is_live_fanwire()
        });
        let (&key, stream) = holders.max_by_key(|(_, stream)| stream.id())?;
        stream.is_replaced = true;
        let remains = (!stream.expire(sink)).then(|| stream.id());
        if remains.is_none() {
            self.forget(key, sink);
        }
        self.recount();
        remains
    }

    /// Delivers what has waited for room, sends what is due, and gives up on what is overdue.
    pub fn poll(&mut self, now: Instant, sink: &mut impl Sink) {
        while self.deliver_or_expire(now, sink) {}
        self.recount();
        let quota = self.quota(now);
        for stream in self.streams.values_mut() {
            stream.send_due(quota, &mut self.shared, now, sink);
        }
        let Shared { config: ReceiverConfig { group, port, .. }, outbox, .. } = &mut self.shared;
        if let Some(peer_repair) = &mut self.peer_repair {
            outbox.extend(
                peer_repair.take_due(*port, now).map(|repair| ((*group, *port).into(), repair)),
            );
        }
        if let Some(admission) = &mut self.admission {
            admission.poll(&mut self.shared, now, sink);
        }
        self.flush(now, sink);
    }

    /// Returns whether a source has expired, in which case its successor may have something to deliver.
    fn deliver_or_expire(&mut self, now: Instant, sink: &mut impl Sink) -> bool {
        let mut expired = Vec::new();
        for (key, stream) in &mut self.streams {
            if now >= stream.expiry(&self.shared.config) && stream.expire(sink) {
                expired.push(*key)
            } else {
                stream.deliver(&self.shared.config, now, sink)
            }
        }
        expired.iter().for_each(|&key| self.forget(key, sink));
        !expired.is_empty()
    }

    /// Tells the sources not to wait for this member any more.
    pub fn leave(&mut self, now: Instant, sink: &mut impl Sink) {
        let quota = self.quota(now);
        for stream in self.streams.values_mut() {
            stream.leave(quota, &mut self.shared, now, sink);
        }
        self.flush(now, sink);
    }

    /// Leaves one source for good, whether or not it has been heard yet.
    pub fn ignore(&mut self, tsi: Tsi, now: Instant, sink: &mut impl Sink) {
        self.ignored.push(tsi);
        let quota = self.quota(now);
        let ignored = self.streams.extract_if(.., |(other, _), _| *other == tsi);
        for (_, mut stream) in Vec::from_iter(ignored) {
            stream.leave(quota, &mut self.shared, now, sink);
            if stream.predecessor().is_none() {
                sink.left(stream.id(), stream.stats(), Departure::Finished);
            }
            self.start_successors(&stream, sink);
        }
        self.recount();
        self.flush(now, sink);
    }

    /// Returns when [`Self::poll`] must be called next.
    pub fn deadline(&self) -> Option<Instant> {
        let streams =
            self.streams.values().filter_map(|stream| stream.deadline(&self.shared.config));
        let peer_repair = self.peer_repair.as_ref().and_then(PeerRepair::deadline);
        streams
            .chain(peer_repair)
            .chain(self.admission.as_deref().and_then(Admission::deadline))
            .min()
    }

    /// Whether [`Self::poll`] must also be called when the sink has more room.
    pub fn is_held_up(&self) -> bool {
        self.streams.values().any(Stream::is_held_up)
    }

    /// Returns the counts of NAKs and repairs for each source.
    pub fn stats(&self) -> impl Iterator<Item = (SourceId, SourceStats)> {
        self.streams.values().map(|stream| (stream.id(), stream.stats()))
    }

    /// Returns the memory taken by held packets, by packets kept for neighbours, and by unfinished
    /// messages.
    pub fn memory(&self) -> usize {
        self.held_bytes
            + self.partial_bytes
            + self.peer_repair.as_ref().map_or(0, PeerRepair::memory)
    }

    /// Drops a stream that has expired. The source may only have been cut off, so a resume point is
    /// kept.
    fn forget(&mut self, key: Key, sink: &mut impl Sink) {
        let Some(stream) = self.streams.remove(&key) else { return };
        self.start_successors(&stream, sink);
        let forgotten = match stream.resume_point() {
            Some(resume_point) => {
                self.resume_points.push_back((key, resume_point));
                let is_full = self.resume_points.len() > self.shared.config.max_sources;
                self.resume_points
                    .pop_front_if(|_| is_full)
                    .map(|(_, resume_point)| resume_point.joined)
            }
            None => stream.joined_if_fanwire(),
        };
        self.forgotten_until = self.forgotten_until.max(forgotten);
    }

    /// Lets the streams that have waited for a replaced one take its place.
    fn start_successors(&mut self, gone: &Stream, sink: &mut impl Sink) {
        if !gone.is_replaced {
            return;
        }
        for next in self.streams.values_mut().filter(|next| next.predecessor() == Some(gone.id())) {
            next.set_predecessor(gone.predecessor());
            if next.predecessor().is_none() {
                next.announce(sink);
            }
        }
    }

    fn quota(&self, now: Instant) -> Quota {
        let ReceiverConfig { window_bytes, socket_packets, .. } = self.shared.config;
        let busy = self.streams.values().filter(|stream| stream.is_busy(now)).count().max(1);
        let free = window_bytes.saturating_sub(self.held_bytes);
        let room = (free / HELD_PACKET / busy).min(1 << 30) as u32;
        Quota { may_hold: free > 0, room, buffer: socket_packets / busy as u32 }
    }

    fn flush(&mut self, now: Instant, sink: &mut impl Sink) {
        let mut seal = |mut datagram: Vec<u8>| {
            if let Some(admission) = &mut self.admission {
                admission.seal.close(&std::mem::take(&mut datagram), now, &mut datagram);
            }
            datagram
        };
        for (to, datagram) in self.shared.outbox.drain(..) {
            sink.send(to, &seal(datagram));
        }
        let port = self.shared.config.port;
        for (to, tsi, datagram) in self.shared.copies.drain(..) {
            let datagram = seal(datagram);
            let copy = Packet::plain(tsi, port, Body::Extension(Extension::Copy(&datagram)));
            sink.send((to, port).into(), &copy.to_bytes());
        }
    }

    fn recount(&mut self) {
        self.held_bytes = self.streams.values().map(Stream::held_bytes).sum();
        self.partial_bytes = self.streams.values().map(Stream::partial_bytes).sum();
    }
}

fn is_data(datagram: &[u8]) -> bool {
    matches!(Packet::parse(datagram), Ok(Some(Packet { body: Body::Data(_), .. })))
}

/// Finds the stream that a neighbour's packet is about.
fn find(streams: &mut Streams, tsi: Tsi, source: Origin) -> Option<&mut Stream> {
    let alike = streams.range_mut((tsi, IpAddr::V4(Ipv4Addr::UNSPECIFIED))..);
    alike
        .take_while(|((other, _), _)| *other == tsi)
        .find_map(|((_, address), stream)| (Origin::from(*address) == source).then_some(stream))
}

/// Keeps a packet for the neighbours, or notes what they ask for and what they have been given.
fn update_peer_repair(
    peer_repair: &mut PeerRepair,
    stream: &Stream,
    packet: &Packet<'_>,
    shared: &mut Shared,
    now: Instant,
) {
    let id = stream.id();
    match packet.body {
        Body::Data(data) if !data.repair => {
            peer_repair.keep((id, data.sqn), packet.options.position, data.tsdu)
        }
        Body::Data(data) => peer_repair.withdraw((id, data.sqn)),
        Body::Extension(Extension::PeerRepair { sqn, .. }) => peer_repair.withdraw((id, sqn)),
        Body::Extension(Extension::PeerNak { source, list }) => {
            let members = stream.advice(shared).members;
            let due = now + backoff::draw(&mut shared.rng, peer_repair::WINDOW, members);
            for &sqn in list {
                peer_repair.offer((id, u32::from_be_bytes(sqn)), packet.tsi, source, due);
            }
        }
        _ => {}
    }
}
