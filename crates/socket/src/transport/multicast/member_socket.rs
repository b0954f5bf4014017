//! The kernel's socket with which a subscriber receives a multicast group.

use std::cell::RefCell;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::{AsFd, BorrowedFd};

use fanwire_sys::udp::{self, Arrival, Batch};
use socket2::Socket;

use super::tracking::TrackedInterface;
use super::{KERNEL_BUFFER, Place, bind_shared, mark, open};
use crate::transport::interface::{self, Local};
use crate::transport::setup::TransportConfig;
use fanwire_core::endpoint::{Encapsulation, Group};

/// What Linux charges a socket for a full packet.
const PACKET_COST: usize = 2304;

/// A socket that has joined a group, and that NAKs are sent from.
#[derive(Debug)]
pub(crate) struct MemberSocket {
    pub(crate) socket: Socket,
    group: Group,
    config: TransportConfig,
    tracked: TrackedInterface,
    /// To which host a request could not be sent and why, if that has happened since the interface was last reviewed.
    failure: RefCell<Option<(IpAddr, io::Error)>>,
    pub(crate) place: Place,
    /// The only host that it hears, if it has joined for one.
    pub(crate) source: Option<IpAddr>,
    /// How many full packets its buffer holds.
    pub(crate) packets: u32,
    /// The buffer size that Linux granted and the size that was wanted, if the first is less and that has not been
    /// reported yet.
    shortfall: Option<(usize, usize)>,
}

impl MemberSocket {
    pub(crate) fn join(group: &Group, config: &TransportConfig) -> io::Result<Self> {
        Self::join_at(interface::choose(&group.interface, group)?, group, config)
    }

    /// Returns a new socket to replace this one, if its interface has changed. The system does not announce such a
    /// change, so this looks for one when the group `is_silent` or a request could not be sent. If a request has failed
    /// and the interface is unchanged, that failure is returned.
    pub(crate) fn review(&mut self, is_silent: bool) -> io::Result<Option<Self>> {
        let failure = self.failure.take().map(|(_, error)| error);
        if failure.is_none() && !is_silent {
            return Ok(None);
        }
        match self.tracked.review(&self.group)? {
            Some(local) => Self::join_at(local, &self.group, &self.config).map(Some),
            None => failure.map_or(Ok(None), Err),
        }
    }

    fn join_at(local: Local, group: &Group, config: &TransportConfig) -> io::Result<Self> {
        let socket = open(group.encapsulation, local, config.multicast.hops, true)?;
        mark(&socket, local, config)?;
        let wanted = config.kernel.receive_buffer.unwrap_or(KERNEL_BUFFER);
        socket.set_recv_buffer_size(wanted)?;
        // Linux doubles the size for its own bookkeeping.
        let size = socket.recv_buffer_size()?;
        let (packets, shortfall) =
            ((size / PACKET_COST) as u32, Some((size / 2, wanted)).filter(|_| size / 2 < wanted));
        config.kernel.send_buffer.map_or(Ok(()), |bytes| socket.set_send_buffer_size(bytes))?;
        match group.encapsulation {
            Encapsulation::Udp => {
                udp::enable_gro(&socket);
                bind_shared(&socket, local.scope(group.address))
            }
            Encapsulation::Raw => socket.bind(&group.address.into()),
        }?;
        udp::join(&socket, local.index, group.address.ip(), group.source)?;
        let (place, source) = (Place::new(group, local), group.source);
        let (group, config, tracked) =
            (group.clone(), config.clone(), TrackedInterface::new(local)?);
        Ok(Self {
            socket,
            group,
            config,
            tracked,
            failure: RefCell::default(),
            place,
            source,
            packets,
            shortfall,
        })
    }

    /// Shows `take` a batch of the packets that wait. Returns whether more may be waiting.
    pub(crate) fn receive(&self, batch: &mut Batch, mut take: impl FnMut(Arrival, &[u8])) -> bool {
        // The only failures are reports about earlier sends, which reading clears.
        let more = batch.receive(&self.socket).unwrap_or(false);
        batch.datagrams().for_each(|(arrival, datagram)| {
            take(arrival, super::packet_in(self.group.encapsulation, datagram))
        });
        more
    }

    /// Returns the granted and the wanted buffer size when a buffer that Linux has kept small is filling up. It does so
    /// only once.
    pub(crate) fn take_shortfall(&mut self) -> Option<(usize, usize)> {
        self.shortfall.take_if(|_| udp::is_strained(&self.socket).unwrap_or(false))
    }

    /// Sends a request to a source. One that cannot be sent is repeated later, like a lost one. The failure is
    /// forgotten when another packet to the same host goes out, as happens where a firewall opens only the endpoint's
    /// port.
    pub(crate) fn send(&self, to: SocketAddr, packet: &[u8]) {
        let (host, mut failure) = (to.ip(), self.failure.borrow_mut());
        match self.socket.send_to(packet, &self.tracked.local.scope(to).into()) {
            Ok(_) => drop(failure.take_if(|(failed, _)| *failed == host)),
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
            Err(error) => {
                let text = format!("requests cannot be sent to {host}: {error}");
                *failure = Some((host, io::Error::new(error.kind(), text)));
            }
        }
    }
}

impl AsFd for MemberSocket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}
