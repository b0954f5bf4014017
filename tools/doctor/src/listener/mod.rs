//! Listens to a multicast group without sending anything.

mod sequence;
mod source;

use std::collections::BTreeMap;
use std::io;
use std::net::IpAddr;
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use fanwire_pgm::overhear::{Overheard, Overhearer};
use fanwire_pgm::{PacketError, Tsi};
use fanwire_socket::inner::inspect::{GroupEndpoint, GroupReceiver, secret};
use fanwire_socket::{Endpoint, Error, Options, SharedKey};
use fanwire_sys::poll::wait_readable;
use fanwire_sys::udp::Arrival;

pub use source::{Source, Topic};

const MAX_SOURCES: usize = 256;
const MAX_REFUSALS: usize = 64;
/// When the table is full, a source that has been silent for this long makes room.
const EVICTABLE: Duration = Duration::from_secs(2);

/// Counts what each source of a group sends, libzmq's too.
///
/// It sends nothing, so no publisher counts it as a subscriber or waits for it. It asks for no repair,
/// so its figures are those of the bare network.
#[derive(Debug)]
pub struct Listener {
    pub(crate) receiver: GroupReceiver,
    socket_reader: Overhearer,
    /// The reader for nodes' packets, which a cluster encrypts with a key that it derives from its own.
    node_reader: Overhearer,
    statistics: Statistics,
}

/// Datagrams from one host that could not be read, for one reason.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Refusal {
    /// The host.
    pub address: IpAddr,
    /// The reason.
    pub why: PacketError,
    /// How many such datagrams came.
    pub packets: u64,
}

#[derive(Debug, Default)]
struct Statistics {
    /// libzmq's identifiers repeat between hosts, so the address is part of the key.
    sources: BTreeMap<(IpAddr, Tsi), Source>,
    refusals: Vec<Refusal>,
    /// Prefixes, each with the number of messages that have it.
    wanted: Vec<(Vec<u8>, u64)>,
}

impl Listener {
    /// Joins an `epgm://` or `pgm://` group. With a key, it reads only the packets of sockets that have
    /// that key, and of the nodes of a cluster that has it.
    pub fn open(endpoint: &Endpoint, key: Option<SharedKey>) -> Result<Self, Error> {
        let group_endpoint =
            GroupEndpoint::of(endpoint).ok_or_else(|| io::Error::other("it is no multicast group"));
        group_endpoint
            .and_then(|group_endpoint| {
                Self::join(&group_endpoint, &Options::new(), key.as_ref(), &[])
            })
            .map_err(|cause| Error::unavailable(endpoint.clone(), cause))
    }

    /// Like [`Self::open`], and counts the messages that start with each of `prefixes`.
    pub(crate) fn join(
        group_endpoint: &GroupEndpoint,
        options: &Options,
        key: Option<&SharedKey>,
        prefixes: &[Vec<u8>],
    ) -> io::Result<Self> {
        let overhearer = |key: Option<SharedKey>| {
            let options = match key {
                Some(key) => Options::new().key(key),
                None => Options::new(),
            };
            secret(&options)
                .map(|secret| Overhearer::new(group_endpoint.address(), secret, Instant::now()))
        };
        let wanted = prefixes.iter().map(|prefix| (prefix.clone(), 0)).collect();
        Ok(Self {
            receiver: GroupReceiver::join(group_endpoint, options)?,
            socket_reader: overhearer(key.cloned())?,
            node_reader: overhearer(key.map(SharedKey::for_groups))?,
            statistics: Statistics { wanted, ..Statistics::default() },
        })
    }

    /// Listens for `duration`. Between calls, packets wait in the socket's buffer as far as they fit.
    pub fn listen(&mut self, duration: Duration) -> io::Result<()> {
        self.listen_with(duration, |_, _| {})
    }

    /// Like [`Self::listen`], and passes to `other` the valid datagrams that are not from a source, such as probes.
    pub(crate) fn listen_with(
        &mut self,
        duration: Duration,
        mut other: impl FnMut(Arrival, &[u8]),
    ) -> io::Result<()> {
        let start = Instant::now();
        loop {
            let more = self.receiver.receive(|arrival, datagram| {
                let packet = match self.socket_reader.read(datagram, arrival.time) {
                    Err(PacketError::WrongKey) => self.node_reader.read(datagram, arrival.time),
                    packet => packet,
                };
                match packet {
                    Ok(Some(packet)) => self.statistics.count(arrival, &packet, datagram.len()),
                    Ok(None) => other(arrival, datagram),
                    Err(why) => self.statistics.refuse(arrival.from.ip(), why),
                }
            });
            let Some(left) = duration.checked_sub(start.elapsed()) else { return Ok(()) };
            if !more {
                wait_readable([self.receiver.as_fd()].into_iter(), Some(left)).map(drop)?;
            }
        }
    }

    /// The sources heard so far, by address. There are at most 256. A new one replaces the one that has been
    /// silent for longest.
    pub fn sources(&self) -> impl Iterator<Item = &Source> {
        self.statistics.sources.values()
    }

    /// The datagrams that could not be read, for example because the key is missing.
    pub fn refusals(&self) -> &[Refusal] {
        &self.statistics.refusals
    }

    /// The datagrams that were missed only because this listener did not keep up.
    pub fn overruns(&self) -> u64 {
        self.receiver.drops().into()
    }

    /// Each prefix that it was given, with the number of messages that had it.
    pub(crate) fn matches(&self) -> &[(Vec<u8>, u64)] {
        &self.statistics.wanted
    }
}

impl Statistics {
    fn count(&mut self, arrival: Arrival, packet: &Overheard<'_>, size: usize) {
        let key = (arrival.from.ip(), packet.tsi);
        if !self.sources.contains_key(&key) && !self.make_room(arrival.time) {
            return self.refuse(key.0, PacketError::TooManySources);
        }
        let source = self.sources.entry(key).or_insert_with(|| Source::new(arrival, packet));
        source.count(arrival, packet, size, &mut self.wanted);
    }

    fn make_room(&mut self, now: Instant) -> bool {
        if self.sources.len() < MAX_SOURCES {
            return true;
        }
        let quietest = self.sources.iter().min_by_key(|(_, source)| source.last_heard);
        match quietest {
            Some((&key, source)) if now >= source.last_heard + EVICTABLE => {
                self.sources.remove(&key);
                true
            }
            _ => false,
        }
    }

    fn refuse(&mut self, address: IpAddr, why: PacketError) {
        let room = self.refusals.len() < MAX_REFUSALS;
        match self.refusals.iter_mut().find(|known| (known.address, known.why) == (address, why)) {
            Some(known) => known.packets += 1,
            None if room => self.refusals.push(Refusal { address, why, packets: 1 }),
            None => {}
        }
    }
}
