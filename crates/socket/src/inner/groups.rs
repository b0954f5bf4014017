//! A group's sockets with no protocol behind them, for listening in and for probing.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::{AsFd, BorrowedFd};

use fanwire_sys::udp::{self, Arrival, Batch};
use socket2::Socket;

use crate::transport::interface::{self, Local};
use crate::transport::multicast::member_socket::MemberSocket;
use crate::transport::multicast::source_sockets::{largest_packet, sending_interface};
use crate::transport::multicast::{bind_shared, open, overhead, packet_in};
use crate::{Endpoint, Options};
use fanwire_core::endpoint::{Encapsulation, Group, Interface, Target};

/// The parts of a multicast endpoint.
#[derive(Debug, Clone)]
pub struct GroupEndpoint(Group);

/// A socket that has joined a group, as a subscriber's has.
#[derive(Debug)]
pub struct GroupReceiver {
    member: MemberSocket,
    batch: Batch,
}

/// Sockets that send to a group and take answers, as a publisher's do.
#[derive(Debug)]
pub struct GroupSender {
    own: Socket,
    /// A socket on the endpoint's port. There is none if another socket has that port, because this one would take its
    /// NAKs.
    shared: Option<Socket>,
    encapsulation: Encapsulation,
    group: SocketAddr,
    batch: Batch,
    /// The bytes of IP and UDP headers around each packet.
    pub overhead: usize,
    /// The largest IP packet that a publisher would send.
    pub largest: usize,
}

impl GroupEndpoint {
    /// Returns the parts of `endpoint`, or `None` if it is not a multicast group.
    pub fn of(endpoint: &Endpoint) -> Option<Self> {
        let endpoint = crate::transport::locate(endpoint);
        let Target::Multicast(group) = endpoint.target() else { return None };
        Some(Self(group.clone()))
    }

    /// The group and its port.
    pub fn address(&self) -> SocketAddr {
        self.0.address
    }

    /// The only publisher, for a source-specific join.
    pub fn source(&self) -> Option<IpAddr> {
        self.0.source
    }

    /// Whether it is `pgm://`.
    pub fn is_raw(&self) -> bool {
        self.0.encapsulation == Encapsulation::Raw
    }

    /// Whether the routing table chooses the interface.
    pub fn is_routed(&self) -> bool {
        self.0.interface == Interface::Routed
    }

    /// The interface's name, if it is given by that.
    pub fn interface_name(&self) -> Option<&str> {
        if let Interface::Name(name) = &self.0.interface { Some(name) } else { None }
    }

    /// The address and the index of the interface that a publisher or a subscriber would use.
    pub fn interface(&self, sending: bool) -> io::Result<(IpAddr, u32)> {
        self.local(sending).map(|local| (local.ip, local.index))
    }

    /// The index of the interface that the routing table has for the group.
    pub fn route(&self) -> Option<u32> {
        interface::choose(&Interface::Routed, &self.0).ok().map(|local| local.index)
    }

    /// Fails as opening and binding a publisher's or a subscriber's socket would. It joins nothing.
    pub fn try_socket(&self, sending: bool) -> io::Result<()> {
        let (local, Group { encapsulation, address, .. }) = (self.local(sending)?, &self.0);
        let (socket, ip) =
            (open(*encapsulation, local, 0, false)?, if sending { local.ip } else { address.ip() });
        if self.is_raw() {
            Ok(())
        } else {
            bind_shared(&socket, local.scope((ip, address.port()).into()))
        }
    }

    fn local(&self, sending: bool) -> io::Result<Local> {
        if sending {
            sending_interface(&self.0)
        } else {
            interface::choose(&self.0.interface, &self.0)
        }
    }
}

impl GroupReceiver {
    /// Joins the group.
    pub fn join(group_endpoint: &GroupEndpoint, options: &Options) -> io::Result<Self> {
        let member = MemberSocket::join(&group_endpoint.0, &options.0.transports)?;
        udp::enable_ttl(&member.socket)?;
        Ok(Self { member, batch: Batch::default() })
    }

    /// Shows `take` a batch of the packets that wait. Returns whether more may be waiting.
    pub fn receive(&mut self, take: impl FnMut(Arrival, &[u8])) -> bool {
        self.member.receive(&mut self.batch, take)
    }

    /// Sends a packet the way that a NAK goes.
    pub fn send(&self, to: SocketAddr, packet: &[u8]) {
        self.member.send(to, packet);
    }

    /// The size of its buffer, without what Linux adds for its own bookkeeping.
    pub fn buffer(&self) -> usize {
        self.member.socket.recv_buffer_size().unwrap_or(0) / 2
    }

    /// The datagrams that its buffer has had no room for.
    pub fn drops(&self) -> u32 {
        udp::drops(&self.member.socket).unwrap_or(0)
    }
}

impl AsFd for GroupReceiver {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.member.as_fd()
    }
}

impl GroupSender {
    /// Opens the sockets.
    pub fn open(group_endpoint: &GroupEndpoint, options: &Options) -> io::Result<Self> {
        let (encapsulation, local) = (group_endpoint.0.encapsulation, group_endpoint.local(true)?);
        let (group, at) =
            (local.scope(group_endpoint.address()), |port| local.scope((local.ip, port).into()));
        let own = open(encapsulation, local, 1, true)?;
        own.bind(&at(0).into())?;
        let take_if_free = || {
            let socket = open(encapsulation, local, 0, true)?;
            socket.bind(&at(group.port()).into())?;
            // Only from now on is the port shared, with whatever starts later.
            socket.set_reuse_address(true).and(socket.set_reuse_port(true)).map(|()| socket)
        };
        Ok(Self {
            own,
            shared: (!group_endpoint.is_raw()).then(take_if_free).and_then(io::Result::ok),
            encapsulation,
            group,
            batch: Batch::default(),
            overhead: overhead(encapsulation, local.ip),
            largest: largest_packet(local, group, &options.0.transports)?,
        })
    }

    /// Whether it hears what comes to the endpoint's port, as libzmq's NAKs do.
    pub fn has_shared_port(&self) -> bool {
        self.shared.is_some()
    }

    /// Sends a packet to the group.
    pub fn send(&self, packet: &[u8], ttl: u8) -> io::Result<()> {
        match self.group {
            SocketAddr::V4(_) => self.own.set_multicast_ttl_v4(ttl.into()),
            SocketAddr::V6(_) => self.own.set_multicast_hops_v6(ttl.into()),
        }?;
        self.own.send_to(packet, &self.group.into()).map(drop)
    }

    /// Calls `take` with each waiting packet, its sender, and whether it came to the endpoint's port. If `take` returns
    /// false for a packet at that port, the packet is for a publisher that has started since. It is then passed on to
    /// the group on this host.
    pub fn receive(&mut self, mut take: impl FnMut(IpAddr, &[u8], bool) -> bool) {
        for (socket, shared) in
            self.shared.iter().map(|socket| (socket, true)).chain([(&self.own, false)])
        {
            // The only failures are reports about earlier sends, which reading clears.
            let _ = self.batch.receive(socket);
            for (arrival, datagram) in self.batch.datagrams() {
                if !take(arrival.from.ip(), packet_in(self.encapsulation, datagram), shared)
                    && shared
                {
                    let _ = socket.send_to(datagram, &self.group.into());
                }
            }
        }
    }

    /// The sockets to wait on.
    pub fn descriptors(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.shared.iter().chain([&self.own]).map(AsFd::as_fd)
    }
}
