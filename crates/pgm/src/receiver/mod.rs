//! The receiving end: every source in one group, within one bound on memory.

mod admission;
mod backoff;
mod peers;
mod stream;
mod types;

use std::collections::{BTreeMap, VecDeque};
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::time::{Duration, Instant};

use crate::packet::{Body, Extension, Origin, Packet, PacketError, Tsi};
use crate::seal::Secret;
use admission::Admission;
use backoff::Crowd;
use peers::Peers;
use stream::{Bookmark, Start, Stream};
pub use types::{Backlog, Departure, ReceiverConfig, Sink, SourceId, SourceStats};

/// When the table is full, a source that has been silent for this long makes way for a new one.
/// Fanwire's do not, since they expire soon anyway, and a flood can drown out their packets.
const EVICTABLE: Duration = Duration::from_secs(2);
/// Looking for one visits every source, so it is not done for each packet of a flood.
const EVICTION_PAUSE: Duration = Duration::from_millis(10);
/// What a held packet costs besides its payload, and what a full one costs in all.
const HELD_OVERHEAD: usize = 96;
const HELD_PACKET: usize = 1428 + HELD_OVERHEAD;
/// What is kept for neighbours: this much, or a quarter of the window.
const PEER_BYTES: usize = 4 << 20;
/// A member that leaves cannot wait to see whether it was heard.
const FAREWELLS: usize = 3;

/// Datagrams to send, with their destinations.
type Outbox = Vec<(SocketAddr, Vec<u8>)>;
/// libzmq's identifiers repeat from host to host, so the address is part of the key.
type Key = (Tsi, IpAddr);
type Streams = BTreeMap<Key, Stream>;

/// One member of one group.
#[derive(Debug)]
pub struct Receiver {
    common: Common,
    streams: Streams,
    admission: Option<Box<Admission>>,
    peers: Option<Peers>,
    /// The sources whose packets are passed over.
    ignored: Vec<Tsi>,
    joined: u64,
    listening_since: Instant,
    /// Every source that has left no trace was joined by then, so a younger one is new.
    forgot: Option<Instant>,
    /// Where the sources that fell silent last were left, oldest first.
    bookmarks: VecDeque<(Key, Bookmark)>,
    /// Until then, a full table takes no new source.
    closed_until: Instant,
    held_bytes: usize,
    partial_bytes: usize,
}

/// What a receiver's streams share.
#[derive(Debug)]
struct Common {
    /// Its window is what remains after the packets kept for neighbours.
    config: ReceiverConfig,
    name: u64,
    /// Counts its reports, also across a source that is given up and comes back.
    serial: u32,
    rng: fastrand::Rng,
    crowd: Crowd,
    outbox: Outbox,
    /// Datagrams to send again to the endpoint's port, each with its source's address and name.
    copies: Vec<(IpAddr, Tsi, Vec<u8>)>,
}

impl Common {
    /// Has a datagram that goes `to` a source's own port go to the endpoint's port too. Raw PGM has no
    /// ports, and shows as port 0 or as the endpoint's.
    fn copy(&mut self, to: SocketAddr, tsi: Tsi, datagram: &[u8]) {
        if ![0, self.config.port].contains(&to.port()) {
            self.copies.push((to.ip(), tsi, datagram.into()));
        }
    }
}

/// One busy stream's part of the free memory and of the socket's buffer, in packets.
#[derive(Debug, Clone, Copy)]
struct Share {
    may_hold: bool,
    room: u32,
    buffer: u32,
}

impl Receiver {
    /// A receiver that has heard nothing yet. With a secret, it takes only what is encrypted.
    pub fn new(mut config: ReceiverConfig, secret: Option<Secret<'_>>, now: Instant) -> Self {
        let kept = config.peer_repair.then_some(PEER_BYTES.min(config.window_bytes / 4));
        config.window_bytes -= kept.unwrap_or(0);
        let mut rng = fastrand::Rng::with_seed(config.seed);
        Self {
            admission: secret.map(|secret| Box::new(Admission::new(secret, &config, now))),
            peers: kept.map(Peers::new),
            common: Common {
                config,
                name: rng.u64(..),
                serial: 0,
                rng,
                crowd: Crowd::new(now),
                outbox: Vec::new(),
                copies: Vec::new(),
            },
            streams: BTreeMap::new(),
            ignored: Vec::new(),
            joined: 0,
            listening_since: now,
            forgot: None,
            bookmarks: VecDeque::new(),
            closed_until: now,
            held_bytes: 0,
            partial_bytes: 0,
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
        let outcome =
            admission.open(from, datagram, &mut self.common.rng, now).and_then(|opened| {
                opened.map_or(Ok(()), |(from, plain)| self.handle_plain(from, plain, now, sink))
            });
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
            Packet::parse(datagram)?.filter(|packet| packet.port == self.common.config.port);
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
                return whole
                    .filter(|whole| is_data(whole))
                    .map_or(Ok(()), |whole| self.handle_plain(from, &whole, now, sink));
            }
            Body::Extension(
                Extension::PeerNak { source, .. } | Extension::PeerRepair { source, .. },
            ) if self.peers.is_some() => find(&mut self.streams, packet.tsi, source),
            Body::Extension(Extension::Sealed) => return Err(PacketError::Encrypted),
            _ => None,
        };
        if let Body::Nak(_) | Body::Extension(Extension::PeerNak { .. }) = packet.body {
            self.common.crowd.hear(from.ip(), now);
        }
        let Some(stream) = stream else { return Ok(()) };
        if let Some(peers) = &mut self.peers {
            help(peers, stream, &packet, &mut self.common, now);
        }
        let (held, partial, config) =
            (stream.held_bytes(), stream.partial_bytes(), self.common.config);
        stream.handle(&packet, self.held_bytes < config.window_bytes, &mut self.common, now, sink);
        self.held_bytes = self.held_bytes + stream.held_bytes() - held;
        self.partial_bytes = self.partial_bytes + stream.partial_bytes() - partial;
        if self.partial_bytes > config.window_bytes.saturating_add(config.limits.message) {
            let largest = self.streams.values_mut().max_by_key(|stream| stream.partial_bytes());
            largest.into_iter().for_each(|stream| stream.shed(sink));
            self.recount();
        }
        Ok(())
    }

    /// A Fanwire source's name is random, so its stream goes on when its address changes.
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
        let (id, config) = (SourceId(self.joined), &self.common.config);
        if self.streams.len() >= config.max_sources && now < self.closed_until {
            return Err(PacketError::TooManySources);
        }
        let (age, since) = (packet.options.age, |then| now.saturating_duration_since(then));
        let from_start = packet.options.position.is_some()
            && age.may_be_within(since(self.listening_since))
            && self.forgot.is_none_or(|forgot| age.is_within(since(forgot)));
        let key = (packet.tsi, from.ip());
        let start = match self.bookmarks.iter().find(|(known, _)| known.0 == packet.tsi) {
            Some(&(_, bookmark)) => Start::Resume(bookmark),
            None if from_start => Start::Beginning,
            None => Start::Here,
        };
        let Some(mut stream) = Stream::join(id, from, packet, start, config, now) else {
            return Ok(());
        };
        if stream.is_live_fanwire() && !matches!(start, Start::Resume(_)) {
            stream.behind = self.unseat(key, sink);
        }
        if self.streams.len() >= self.common.config.max_sources {
            let stock = self.streams.iter_mut().filter(|(_, stream)| !stream.is_live_fanwire());
            let quietest = stock.min_by_key(|(_, stream)| stream.heard());
            let evicted = quietest.and_then(|(key, stream)| {
                (now >= stream.heard() + EVICTABLE && stream.expire(sink)).then_some(*key)
            });
            evicted.into_iter().for_each(|key| self.forget(key, sink));
            self.recount();
            if evicted.is_none() {
                self.closed_until = now + EVICTION_PAUSE;
                return Err(PacketError::TooManySources);
            }
        }
        self.bookmarks.retain(|(known, _)| known.0 != packet.tsi);
        self.joined += 1;
        if stream.behind.is_none() {
            stream.announce(sink);
        }
        self.streams.insert(key, stream);
        Ok(())
    }

    /// Gives up at once on the source whose seat a new one has taken. A proxy that has crashed
    /// has missed messages, and its gap belongs before its successor's first. Returns that source
    /// if the program has no room for its last messages yet.
    fn unseat(&mut self, (tsi, address): Key, sink: &mut impl Sink) -> Option<SourceId> {
        let holders = self.streams.iter_mut().filter(|(key, stream)| {
            key.1 == address && key.0.shares_seat_with(tsi) && stream.is_live_fanwire()
        });
        let (&key, stream) = holders.max_by_key(|(_, stream)| stream.id())?;
        stream.is_unseated = true;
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
        let share = self.share(now);
        self.streams
            .values_mut()
            .for_each(|stream| stream.speak(share, &mut self.common, now, sink));
        let Common { config: ReceiverConfig { group, port, .. }, outbox, .. } = &mut self.common;
        if let Some(peers) = &mut self.peers {
            outbox
                .extend(peers.take_due(*port, now).map(|repair| ((*group, *port).into(), repair)));
        }
        if let Some(admission) = &mut self.admission {
            admission.poll(&mut self.common, now, sink);
        }
        self.flush(now, sink);
    }

    /// Returns whether a source has gone, which may have let its successor begin.
    fn deliver_or_expire(&mut self, now: Instant, sink: &mut impl Sink) -> bool {
        let mut expired = Vec::new();
        for (key, stream) in &mut self.streams {
            match now >= stream.expiry(&self.common.config) && stream.expire(sink) {
                true => expired.push(*key),
                false => stream.deliver(&self.common.config, now, sink),
            }
        }
        expired.iter().for_each(|&key| self.forget(key, sink));
        !expired.is_empty()
    }

    /// Tells the sources not to wait for this member any more.
    pub fn leave(&mut self, now: Instant, sink: &mut impl Sink) {
        let share = self.share(now);
        for stream in self.streams.values_mut() {
            (0..FAREWELLS).for_each(|_| stream.leave(share, &mut self.common, now, sink));
        }
        self.flush(now, sink);
    }

    /// Leaves one source for good, whether or not it has been heard yet.
    pub fn ignore(&mut self, tsi: Tsi, now: Instant, sink: &mut impl Sink) {
        self.ignored.push(tsi);
        let share = self.share(now);
        let ignored = self.streams.extract_if(.., |(other, _), _| *other == tsi);
        for (_, mut stream) in Vec::from_iter(ignored) {
            (0..FAREWELLS).for_each(|_| stream.leave(share, &mut self.common, now, sink));
            if stream.behind.is_none() {
                sink.left(stream.id(), stream.stats, Departure::Finished);
            }
            self.pass_seat(&stream, sink);
        }
        self.recount();
        self.flush(now, sink);
    }

    /// When [`Self::poll`] must be called next.
    pub fn deadline(&self) -> Option<Instant> {
        let streams =
            self.streams.values().filter_map(|stream| stream.deadline(&self.common.config));
        let peers = self.peers.as_ref().and_then(Peers::deadline);
        streams.chain(peers).chain(self.admission.as_deref().and_then(Admission::deadline)).min()
    }

    /// Whether [`Self::poll`] must also be called when the sink has more room.
    pub fn is_held_up(&self) -> bool {
        self.streams.values().any(Stream::is_held_up)
    }

    /// The repair work for each source.
    pub fn stats(&self) -> impl Iterator<Item = (SourceId, SourceStats)> {
        self.streams.values().map(|stream| (stream.id(), stream.stats))
    }

    /// The memory in packets behind gaps or kept for neighbours, and in unfinished messages.
    pub fn memory(&self) -> usize {
        self.held_bytes + self.partial_bytes + self.peers.as_ref().map_or(0, Peers::memory)
    }

    /// Drops a stream that has expired. It may only have been cut off, so its place is noted.
    fn forget(&mut self, key: Key, sink: &mut impl Sink) {
        let Some(stream) = self.streams.remove(&key) else { return };
        self.pass_seat(&stream, sink);
        let traceless = match stream.bookmark() {
            Some(bookmark) => {
                self.bookmarks.push_back((key, bookmark));
                let is_full = self.bookmarks.len() > self.common.config.max_sources;
                self.bookmarks.pop_front_if(|_| is_full).map(|(_, bookmark)| bookmark.joined)
            }
            None => stream.joined_if_fanwire(),
        };
        self.forgot = self.forgot.max(traceless);
    }

    /// Lets whoever has waited for a stream move up.
    fn pass_seat(&mut self, gone: &Stream, sink: &mut impl Sink) {
        if !gone.is_unseated {
            return;
        }
        for next in self.streams.values_mut().filter(|next| next.behind == Some(gone.id())) {
            next.behind = gone.behind;
            if next.behind.is_none() {
                next.announce(sink);
            }
        }
    }

    fn share(&self, now: Instant) -> Share {
        let ReceiverConfig { window_bytes, socket_packets, .. } = self.common.config;
        let busy = self.streams.values().filter(|stream| stream.is_busy(now)).count().max(1);
        let free = window_bytes.saturating_sub(self.held_bytes);
        let room = (free / HELD_PACKET / busy).min(1 << 30) as u32;
        Share { may_hold: free > 0, room, buffer: socket_packets / busy as u32 }
    }

    fn flush(&mut self, now: Instant, sink: &mut impl Sink) {
        let mut seal = |mut datagram: Vec<u8>| {
            if let Some(admission) = &mut self.admission {
                admission.seal.close(&std::mem::take(&mut datagram), now, &mut datagram);
            }
            datagram
        };
        for (to, datagram) in self.common.outbox.drain(..) {
            sink.send(to, &seal(datagram));
        }
        let port = self.common.config.port;
        for (to, tsi, datagram) in self.common.copies.drain(..) {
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

/// The stream that a neighbour's packet is about.
fn find(streams: &mut Streams, tsi: Tsi, source: Origin) -> Option<&mut Stream> {
    let alike = streams.range_mut((tsi, IpAddr::V4(Ipv4Addr::UNSPECIFIED))..);
    alike
        .take_while(|((other, _), _)| *other == tsi)
        .find_map(|((_, address), stream)| (Origin::from(*address) == source).then_some(stream))
}

/// Keeps a packet for the neighbours, or notes what they ask for and what they have been given.
fn help(
    peers: &mut Peers,
    stream: &Stream,
    packet: &Packet<'_>,
    common: &mut Common,
    now: Instant,
) {
    let id = stream.id();
    match packet.body {
        Body::Data(data) if !data.repair => {
            peers.keep((id, data.sqn), packet.options.position, data.tsdu)
        }
        Body::Data(data) => peers.withdraw((id, data.sqn)),
        Body::Extension(Extension::PeerRepair { sqn, .. }) => peers.withdraw((id, sqn)),
        Body::Extension(Extension::PeerNak { source, list }) => {
            let members = stream.advice(common).members;
            let due = now + backoff::draw(&mut common.rng, peers::WINDOW, members);
            list.iter().for_each(|&sqn| {
                peers.offer((id, u32::from_be_bytes(sqn)), packet.tsi, source, due)
            });
        }
        _ => {}
    }
}
