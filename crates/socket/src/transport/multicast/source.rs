//! The sockets of a source.

use std::io;
use std::net::{IpAddr, SocketAddr};

use fanwire_pgm::{Heard, Tsi};
use fanwire_sys::poll::{Epoll, Interest};
use fanwire_sys::udp::{self, Arrival, Batch, RunSender};
use socket2::{Domain, SockAddr, Socket, Type};

use super::{KERNEL_BUFFER, Place, bind_shared, open};
use crate::Options;
use crate::endpoint::{Carriage, Group, Interface};
use crate::security::random;
use crate::transport::interface::{self, Local};

/// libzmq silently drops larger IP packets, unless it is configured otherwise.
const MAX_MTU: usize = 1500;
const MIN_MTU: usize = 576;
/// So many batches at a time from each socket, so that data goes in between.
const MAX_BATCHES: usize = 4;

#[derive(Debug)]
pub(crate) struct SourceSockets {
    /// Sends everything. In UDP it has a port of its own, for the NAKs of Fanwire receivers.
    own: Socket,
    /// Raw sockets need none of this, since each gets a copy of every NAK.
    sharing: Option<Sharing>,
    /// Keeps its seat until the process ends, however that happens.
    _holder: Socket,
    carriage: Carriage,
    group: SocketAddr,
    runs: RunSender,
    batch: Batch,
    interest: Interest,
    pub(crate) tsi: Tsi,
    pub(crate) local: Local,
    pub(crate) place: Place,
    pub(crate) nak_port: Option<u16>,
    /// The bytes of IP and UDP headers around each packet.
    pub(crate) overhead: usize,
    pub(crate) packet_size: usize,
}

/// libzmq sends NAKs to the endpoint's UDP port, which all sources on a host share. The kernel
/// gives each NAK to one of them, which passes it on if it is for a neighbour.
#[derive(Debug)]
struct Sharing {
    port: Socket,
    /// Takes the NAKs that a neighbour got instead of us.
    relay: Socket,
}

impl SourceSockets {
    pub(crate) fn open(group: &Group, options: &Options) -> io::Result<Self> {
        let (carriage, local) = (group.carriage, sending_interface(group)?);
        let (seat, holder) = take_seat(group.address)?;
        let tsi = Tsi::from_random(u64::from_be_bytes(random()?)).seated(seat);
        let place = Place::new(group, local);
        let at = |port| local.scope((local.ip, port).into());

        let own = open(carriage, local, options.hops, options.loopback)?;
        own.set_send_buffer_size(options.kernel_send_buffer.unwrap_or(KERNEL_BUFFER))?;
        own.set_recv_buffer_size(options.kernel_receive_buffer.unwrap_or(KERNEL_BUFFER))?;
        own.bind(&at(0).into())?;
        let (sharing, nak_port) = match carriage {
            Carriage::Raw => (None, None),
            Carriage::Udp => {
                // With no hops, what it passes on stays on this host if anything here has joined
                // the group. Otherwise Linux sends it to the subnet, where it is for nobody.
                let port = open(carriage, local, 0, true)?;
                bind_shared(&port, at(group.address.port()))?;
                let relay = Socket::new(Domain::UNIX, Type::DGRAM.nonblocking(), None)?;
                relay.bind(&relay_address(tsi)?)?;
                let nak_port = own.local_addr()?.as_socket().map(|address| address.port());
                (Some(Sharing { port, relay }), nak_port)
            }
        };

        let (group, runs) = (local.scope(group.address), RunSender::new(&own));
        let overhead = carriage.overhead(local.ip);
        let packet_size = largest_packet(local, group, options)? - overhead;
        Ok(Self {
            own,
            sharing,
            _holder: holder,
            carriage,
            group,
            runs,
            batch: Batch::default(),
            interest: Interest::NONE,
            tsi,
            local,
            place,
            nak_port,
            overhead,
            packet_size,
        })
    }

    /// Sends packets of `segment` bytes to the group. Returns how many bytes went.
    pub(crate) fn send(&mut self, run: &[u8], segment: usize) -> io::Result<usize> {
        self.runs.send(&self.own, &self.group.into(), run, segment)
    }

    /// Shows `handle` the requests that wait, and passes on those that it says are a neighbour's.
    pub(crate) fn receive(&mut self, mut handle: impl FnMut(Arrival, &[u8]) -> Heard) {
        let mut drain = |socket: &Socket, sharing: Option<&Sharing>, relayed: bool| {
            for _ in 0..MAX_BATCHES {
                // The only failures are reports about earlier sends, which reading clears.
                let more = self.batch.receive(socket).unwrap_or(false);
                for (arrival, datagram) in self.batch.datagrams() {
                    let request = self.carriage.unwrap(datagram);
                    let from = if relayed { (self.local.ip, 0).into() } else { arrival.from };
                    let heard = handle(Arrival { from, ..arrival }, request);
                    if let (Heard::Neighbour { tsi, group }, Some(sharing)) = (heard, sharing) {
                        let group = group.filter(IpAddr::is_multicast).unwrap_or(self.group.ip());
                        sharing.pass_on(
                            request,
                            tsi,
                            self.local.scope((group, self.group.port()).into()),
                        );
                    }
                }
                if !more {
                    break;
                }
            }
        };
        drain(&self.own, None, false);
        if let Some(sharing) = &self.sharing {
            drain(&sharing.port, Some(sharing), false);
            drain(&sharing.relay, None, true);
        }
    }

    /// Has `epoll` report `token` for as long as the sockets are ready for `new`.
    pub(crate) fn watch(&mut self, epoll: &Epoll, token: u64, new: Interest) -> io::Result<()> {
        let old = std::mem::replace(&mut self.interest, new);
        let reading = |interest: Interest| Interest { write: false, ..interest };
        epoll.change(&self.own, token, old, new)?;
        let mut others = self.sharing.iter().flat_map(|sharing| [&sharing.port, &sharing.relay]);
        others.try_for_each(|socket| epoll.change(socket, token, reading(old), reading(new)))
    }
}

impl Sharing {
    /// If the source `tsi` is not Fanwire, the request goes to its group, where libzmq listens.
    /// The receiver asks again if this fails.
    fn pass_on(&self, request: &[u8], tsi: Tsi, group: SocketAddr) {
        if relay_address(tsi).and_then(|address| self.relay.send_to(request, &address)).is_err() {
            let _ = self.port.send_to(request, &group.into());
        }
    }
}

/// The size of the largest IP packet that a source sends to `group`.
pub(super) fn largest_packet(
    local: Local,
    group: SocketAddr,
    options: &Options,
) -> io::Result<usize> {
    let probe = open(Carriage::Udp, local, 0, false)?;
    // An interface that is down has no route to ask, and may well come up.
    let mtu = probe.connect(&group.into()).and_then(|()| udp::path_mtu(&probe)).unwrap_or(MAX_MTU);
    Ok(mtu.min(options.quirks.max_packet.unwrap_or(MAX_MTU)).max(MIN_MTU))
}

/// A publisher in a source-specific group must be that source, or no member would hear it.
pub(super) fn sending_interface(group: &Group) -> io::Result<Local> {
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

/// The lowest seat in `group` that no source on this host holds, or zero, and a socket that holds it.
fn take_seat(group: SocketAddr) -> io::Result<(u8, Socket)> {
    let holder = Socket::new(Domain::UNIX, Type::DGRAM, None)?;
    let is_free = |seat: &u8| {
        let name = SockAddr::unix(format!("\0fanwire/pgm/1/{group}/{seat}"));
        name.and_then(|name| holder.bind(&name)).is_ok()
    };
    Ok(((1..=u8::MAX).find(is_free).unwrap_or(0), holder))
}

/// An abstract name, which is private to the network namespace and leaves no file.
fn relay_address(tsi: Tsi) -> io::Result<SockAddr> {
    SockAddr::unix(format!("\0fanwire/pgm/1/{tsi}"))
}
