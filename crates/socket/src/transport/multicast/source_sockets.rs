//! The sockets of a source.

use std::io;
use std::net::{IpAddr, SocketAddr};

use fanwire_pgm::{Handling, MIN_PACKET, Tsi};
use fanwire_sys::fork::keep_from_children;
use fanwire_sys::poll::{Interest, PollSet};
use fanwire_sys::stream::fileless_address;
use fanwire_sys::udp::{self, Arrival, Batch, RunSender};
use socket2::{Domain, SockAddr, Socket, Type};

use super::tracking::TrackedInterface;
use super::{KERNEL_BUFFER, Place, bind_shared, mark, open};
use crate::transport::interface::{self, Local};
use crate::transport::setup::TransportConfig;
use fanwire_core::endpoint::{Encapsulation, Group, Interface};
use fanwire_core::keys::random;

/// So many batches at a time from each socket, so that data goes in between.
const MAX_BATCHES: usize = 4;
/// The port of the Discard Protocol (RFC 863).
const DISCARD_PORT: u16 = 9;

#[derive(Debug)]
pub(crate) struct SourceSockets {
    pub(crate) bound: Bound,
    /// Takes the requests that a neighbour has got at the endpoint's port. Raw sockets need none, since each
    /// gets a copy of every request.
    relay: Option<Socket>,
    /// Keeps its instance until the process ends, however that happens.
    _holder: Socket,
    group: Group,
    config: TransportConfig,
    batch: Batch,
    interest: Interest,
    pub(crate) tsi: Tsi,
}

/// The sockets that are bound to the interface's address.
#[derive(Debug)]
pub(crate) struct Bound {
    /// Sends everything. In UDP it has a port of its own, for the requests of Fanwire receivers.
    own: Socket,
    /// The endpoint's UDP port, which all sources on a host share. libzmq sends its NAKs there, and Fanwire
    /// its copies. The kernel gives each to one source, which passes it on if it is for a neighbour.
    shared: Option<Socket>,
    runs: RunSender,
    tracked: TrackedInterface,
    pub(crate) address: IpAddr,
    pub(crate) place: Place,
    pub(crate) nak_port: Option<u16>,
    /// The bytes of IP and UDP headers around each packet.
    pub(crate) overhead: usize,
    pub(crate) packet_size: usize,
}

impl Bound {
    fn open(local: Local, group: &Group, config: &TransportConfig) -> io::Result<Self> {
        let (encapsulation, at) =
            (group.encapsulation, |port| local.scope((local.ip, port).into()));
        let own = open(encapsulation, local, config.multicast.hops, config.multicast.loopback)?;
        mark(&own, local, config)?;
        own.set_send_buffer_size(config.kernel.send_buffer.unwrap_or(KERNEL_BUFFER))?;
        own.set_recv_buffer_size(config.kernel.receive_buffer.unwrap_or(KERNEL_BUFFER))?;
        own.bind(&at(0).into())?;
        let (shared, nak_port) = match encapsulation {
            Encapsulation::Raw => (None, None),
            Encapsulation::Udp => {
                // With no hops, what it passes on stays on this host if anything here has joined
                // the group. Otherwise Linux sends it to the subnet, where it is for nobody.
                let shared = open(encapsulation, local, 0, true)?;
                bind_shared(&shared, at(group.address.port()))?;
                (Some(shared), own.local_addr()?.as_socket().map(|address| address.port()))
            }
        };
        let overhead = super::overhead(encapsulation, local.ip);
        Ok(Self {
            runs: RunSender::new(&own),
            own,
            shared,
            tracked: TrackedInterface::new(local)?,
            address: local.ip,
            place: Place::new(group, local),
            nak_port,
            overhead,
            packet_size: largest_packet(local, local.scope(group.address), config)? - overhead,
        })
    }
}

impl SourceSockets {
    pub(crate) fn open(group: &Group, config: &TransportConfig) -> io::Result<Self> {
        let bound = Bound::open(sending_interface(group)?, group, config)?;
        let (instance, holder) = claim_instance(group.address)?;
        let tsi = Tsi::from_random(u64::from_be_bytes(random()?)).with_instance(instance);
        let open_relay = || {
            let relay = Socket::new(Domain::UNIX, Type::DGRAM.nonblocking(), None)?;
            keep_from_children(&relay)?;
            relay.bind(&relay_address(tsi)?).map(|()| relay)
        };
        Ok(Self {
            relay: bound.shared.is_some().then(open_relay).transpose()?,
            bound,
            _holder: holder,
            group: group.clone(),
            config: config.clone(),
            batch: Batch::default(),
            interest: Interest::NONE,
            tsi,
        })
    }

    /// Opens the bound sockets anew if their interface has changed, and returns whether it has. They then
    /// have to be watched again.
    pub(crate) fn review(&mut self, poller: &PollSet) -> io::Result<bool> {
        let Some(local) = self.bound.tracked.review(&self.group)? else { return Ok(false) };
        let local =
            if self.group.source.is_some() { sending_interface(&self.group)? } else { local };
        let bound = Bound::open(local, &self.group, &self.config)?;
        self.watch(poller, 0, Interest::NONE)?;
        self.bound = bound;
        Ok(true)
    }

    /// Sends each of `hosts` an empty datagram, so that this host asks for their hardware addresses and thereby
    /// tells them its own. Multicast never does that, and after an interface has been made anew their requests
    /// would go to its old hardware address for up to a minute.
    pub(crate) fn greet(&self, hosts: impl Iterator<Item = IpAddr>) {
        // If this fails, the hosts still recover once their entries expire.
        let local = self.bound.tracked.local;
        let Ok(socket) = open(Encapsulation::Udp, local, 0, false) else { return };
        let _ = socket.bind(&local.scope((local.ip, 0).into()).into());
        for host in hosts {
            let _ = socket.send_to(&[], &local.scope((host, DISCARD_PORT).into()).into());
        }
    }

    /// Sends packets of `segment` bytes to the group. Returns how many bytes went.
    pub(crate) fn send(&mut self, run: &[u8], segment: usize) -> io::Result<usize> {
        let Bound { own, runs, tracked, .. } = &mut self.bound;
        runs.send(own, &tracked.local.scope(self.group.address).into(), run, segment)
    }

    /// Shows `handle` the requests that wait, and passes on those that it says are a neighbour's.
    pub(crate) fn receive(&mut self, mut handle: impl FnMut(Arrival, &[u8]) -> Handling) {
        let Self { bound: Bound { own, shared, tracked, .. }, relay, group, batch, .. } = self;
        drain(own, batch, |arrival, datagram| {
            _ = handle(arrival, super::packet_in(group.encapsulation, datagram))
        });
        let Some((shared, relay)) = shared.as_ref().zip(relay.as_ref()) else { return };
        // The receiver asks again if passing its request on fails.
        drain(shared, batch, |arrival, request| match handle(arrival, request) {
            Handling::Handled => {}
            Handling::FanwireNeighbour(tsi) => _ = pass_on(relay, arrival.from.ip(), request, tsi),
            Handling::Neighbour { tsi, group: named } => {
                // A source that has no relay is libzmq's, which listens to its group too.
                if pass_on(relay, arrival.from.ip(), request, tsi).is_err() {
                    let ip = named.filter(IpAddr::is_multicast).unwrap_or(group.address.ip());
                    let to = tracked.local.scope((ip, group.address.port()).into());
                    let _ = shared.send_to(request, &to.into());
                }
            }
        });
        drain(relay, batch, |arrival, datagram| {
            if let Some((&sender, request)) = datagram.split_first_chunk::<16>() {
                let from = (IpAddr::from(sender).to_canonical(), 0).into();
                handle(Arrival { from, ..arrival }, request);
            }
        });
    }

    /// Has `poller` report `token` for as long as the sockets are ready for `new`.
    pub(crate) fn watch(&mut self, poller: &PollSet, token: u64, new: Interest) -> io::Result<()> {
        let old = std::mem::replace(&mut self.interest, new);
        let reading = |interest: Interest| Interest { write: false, ..interest };
        poller.change(&self.bound.own, token, old, new)?;
        let mut others = self.bound.shared.iter().chain(&self.relay);
        others.try_for_each(|socket| poller.change(socket, token, reading(old), reading(new)))
    }
}

fn drain(socket: &Socket, batch: &mut Batch, mut take: impl FnMut(Arrival, &[u8])) {
    for _ in 0..MAX_BATCHES {
        // The only failures are reports about earlier sends, which reading clears.
        let more = batch.receive(socket).unwrap_or(false);
        batch.datagrams().for_each(|(arrival, datagram)| take(arrival, datagram));
        if !more {
            break;
        }
    }
}

/// Sends a request to the Fanwire source `tsi` on this host, after its sender's IPv6 or IPv4-mapped address.
fn pass_on(relay: &Socket, sender: IpAddr, request: &[u8], tsi: Tsi) -> io::Result<usize> {
    let sender = match sender {
        IpAddr::V4(ip) => ip.to_ipv6_mapped(),
        IpAddr::V6(ip) => ip,
    };
    relay.send_to(&[&sender.octets(), request].concat(), &relay_address(tsi)?)
}

/// The size of the largest IP packet that a source sends to `group`.
pub(crate) fn largest_packet(
    local: Local,
    group: SocketAddr,
    config: &TransportConfig,
) -> io::Result<usize> {
    let probe = open(Encapsulation::Udp, local, 0, false)?;
    // An interface that is down has no route to ask, and may well come up.
    let mtu = probe.connect(&group.into()).and_then(|()| udp::path_mtu(&probe));
    Ok(mtu.unwrap_or(usize::MAX).clamp(MIN_PACKET, config.multicast.packet_bytes))
}

/// A publisher in a source-specific group must be that source, or no member would hear it.
pub(crate) fn sending_interface(group: &Group) -> io::Result<Local> {
    let Some(source) = group.source else { return interface::choose(&group.interface, group) };
    let local = interface::choose(&Interface::Address(source), group)?;
    if local.ip != source
        || (group.interface != Interface::Routed
            && interface::choose(&group.interface, group)?.index != local.index)
    {
        return Err(io::Error::new(
            io::ErrorKind::AddrNotAvailable,
            format!("the source {source} is not an address of that interface"),
        ));
    }
    Ok(local)
}

/// The lowest instance in `group` that no source on this host holds, or zero, and a socket that holds it.
fn claim_instance(group: SocketAddr) -> io::Result<(u8, Socket)> {
    let holder = Socket::new(Domain::UNIX, Type::DGRAM, None)?;
    keep_from_children(&holder)?;
    let is_free = |instance: &u8| {
        let name = fileless_address(&format!("fanwire/pgm/1/{group}/{instance}"));
        name.and_then(|name| holder.bind(&name)).is_ok()
    };
    Ok(((1..=u8::MAX).find(is_free).unwrap_or(0), holder))
}

/// Where a source on this host takes the requests that its neighbours pass on.
fn relay_address(tsi: Tsi) -> io::Result<SockAddr> {
    fileless_address(&format!("fanwire/pgm/2/{tsi}"))
}
