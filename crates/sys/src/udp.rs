//! Datagrams in batches: segmentation offload (GSO) going out, `recvmmsg` and GRO coming in.

use std::io::{self, IoSlice};
use std::net::{IpAddr, SocketAddr};
use std::os::fd::AsRawFd;
use std::time::{Duration, Instant, SystemTime};
use std::{array, mem, ptr};

use libc::c_int;
use rustix::net::sockopt;
use socket2::{MsgHdr, SockAddr, Socket};

use crate::option::{self, check};

/// The datagrams, or GRO runs, that one receive takes.
const BUFFERS: usize = 32;
const BUFFER_BYTES: usize = 1 << 16;

/// Stamps come from the wall clock, which can jump, so no datagram is taken to be older than this.
const MAX_AGE: Duration = Duration::from_millis(250);

/// Room for the control messages of one datagram: its time of arrival, its size under GRO, its TTL.
#[repr(C, align(8))]
struct Controls([u8; 80]);

/// A control message that carries one small number, with the padding that the kernel expects.
#[repr(C)]
#[derive(Clone, Copy)]
struct Control {
    header: libc::cmsghdr,
    data: [u8; size_of::<usize>()],
}

/// Sends runs of equal-sized datagrams, with GSO where the kernel and the device have it.
#[derive(Debug)]
pub struct RunSender {
    gso: bool,
}

impl RunSender {
    /// A sender for `socket`.
    pub fn new(socket: &Socket) -> Self {
        // A kernel without GSO would ignore the control message and send one huge datagram.
        Self { gso: option::set(socket, libc::SOL_UDP, libc::UDP_SEGMENT, 0).is_ok() }
    }

    /// Sends `run` as datagrams of `segment` bytes, of which the last may be shorter.
    /// Returns how many bytes went: always whole datagrams. A run has at most 65,507 bytes and 64
    /// datagrams, or the kernel refuses it and GSO is given up.
    pub fn send(
        &mut self,
        socket: &Socket,
        to: &SockAddr,
        run: &[u8],
        segment: usize,
    ) -> io::Result<usize> {
        let segmented = self.gso && run.len() > segment;
        if segmented {
            match send_segmented(socket, to, run, segment as u16) {
                Err(error)
                    if matches!(
                        error.raw_os_error(),
                        Some(libc::EIO | libc::EINVAL | libc::EMSGSIZE)
                    ) => {}
                result => return result,
            }
        }
        let sent = socket.send_to(&run[..segment.min(run.len())], to)?;
        // Only now is it clear that GSO was the trouble, and not the interface.
        self.gso &= !segmented;
        Ok(sent)
    }
}

fn send_segmented(socket: &Socket, to: &SockAddr, run: &[u8], segment: u16) -> io::Result<usize> {
    // SAFETY: the structure is plain integers.
    let mut control: Control = unsafe { mem::zeroed() };
    control.header.cmsg_len = (size_of::<libc::cmsghdr>() + size_of::<u16>()) as _;
    control.header.cmsg_level = libc::SOL_UDP;
    control.header.cmsg_type = libc::UDP_SEGMENT;
    control.data[..2].copy_from_slice(&segment.to_ne_bytes());
    // SAFETY: the structure has no padding, and the array has its size.
    let control: [u8; size_of::<Control>()] = unsafe { mem::transmute(control) };
    socket.sendmsg(
        &MsgHdr::new().with_addr(to).with_buffers(&[IoSlice::new(run)]).with_control(&control),
        0,
    )
}

/// Lets the kernel hand over runs of datagrams as one buffer, if it can.
pub fn enable_gro(socket: &Socket) {
    let _ = option::set(socket, libc::SOL_UDP, libc::UDP_GRO, 1);
}

/// Has a socket get only the groups that it has joined itself. By default Linux delivers whatever any socket of
/// the host has joined, on any interface.
pub fn receive_only_own_groups(socket: &Socket, is_ipv4: bool) -> io::Result<()> {
    if is_ipv4 { socket.set_multicast_all_v4(false) } else { socket.set_multicast_all_v6(false) }
}

/// Has the kernel note when each datagram arrives. Without that, it is taken to arrive when it is read.
pub fn enable_timestamps(socket: &Socket) {
    let _ = option::set(socket, libc::SOL_SOCKET, libc::SO_TIMESTAMPNS, 1);
}

/// Has the kernel tell what is left of each datagram's TTL.
pub fn enable_ttl(socket: &Socket) -> io::Result<()> {
    match socket.local_addr()?.is_ipv4() {
        true => option::set(socket, libc::IPPROTO_IP, libc::IP_RECVTTL, 1),
        false => option::set(socket, libc::IPPROTO_IPV6, libc::IPV6_RECVHOPLIMIT, 1),
    }
}

/// The MTU of the route that a connected socket uses.
pub fn path_mtu(socket: &Socket) -> io::Result<usize> {
    let mtu = if socket.local_addr()?.is_ipv4() {
        sockopt::ip_mtu(socket)
    } else {
        sockopt::ipv6_mtu(socket)
    };
    Ok(mtu? as usize)
}

/// Whether a socket's receive buffer is half full, or has ever overflowed.
pub fn is_strained(socket: &Socket) -> io::Result<bool> {
    memory(socket).map(|[used, size, drops]| used >= size / 2 || drops > 0)
}

/// The datagrams that a socket's receive buffer had no room for.
pub fn drops(socket: &Socket) -> io::Result<u32> {
    memory(socket).map(|[_, _, drops]| drops)
}

fn memory(socket: &Socket) -> io::Result<[u32; 3]> {
    let info: [u32; 9] = option::get_words(socket, libc::SOL_SOCKET, libc::SO_MEMINFO)?;
    Ok([libc::SK_MEMINFO_RMEM_ALLOC, libc::SK_MEMINFO_RCVBUF, libc::SK_MEMINFO_DROPS]
        .map(|index| info[index as usize]))
}

/// Whether a send has failed because its address is of the other family, or its tunnel carries no multicast.
pub fn is_unusable_path(error: &io::Error) -> bool {
    let codes = [libc::EAFNOSUPPORT, libc::ENODEV, libc::ENOKEY, libc::EDESTADDRREQ];
    error.raw_os_error().is_some_and(|code| codes.contains(&code))
}

/// Whether a [`join`] has failed because the socket has as many memberships as the system allows.
pub fn has_too_many_groups(error: &io::Error) -> bool {
    error.raw_os_error() == Some(libc::ENOBUFS)
}

/// Joins `group` on the interface with the given index: for one source, or else for all.
pub fn join(
    socket: &Socket,
    interface: u32,
    group: IpAddr,
    source: Option<IpAddr>,
) -> io::Result<()> {
    let level = if group.is_ipv4() { libc::IPPROTO_IP } else { libc::IPPROTO_IPV6 };
    // SAFETY: `SockAddrStorage` is a transparent wrapper of `sockaddr_storage`.
    let storage = |ip| unsafe {
        *SockAddr::from(SocketAddr::new(ip, 0)).as_storage().view_as::<libc::sockaddr_storage>()
    };
    match source {
        None => option::set(
            socket,
            level,
            libc::MCAST_JOIN_GROUP,
            libc::group_req { gr_interface: interface, gr_group: storage(group) },
        ),
        Some(source) => {
            let request = libc::group_source_req {
                gsr_interface: interface,
                gsr_group: storage(group),
                gsr_source: storage(source),
            };
            option::set(socket, level, libc::MCAST_JOIN_SOURCE_GROUP, request)
        }
    }
}

/// Buffers for receiving datagrams. Only the pages that are written become resident.
#[derive(Debug)]
pub struct Batch {
    bytes: Box<[u8]>,
    received: Vec<Received>,
}

#[derive(Debug)]
struct Received {
    arrival: Arrival,
    len: usize,
    segment: usize,
}

/// Where a datagram came from, and when.
#[derive(Debug, Clone, Copy)]
pub struct Arrival {
    /// Its sender.
    pub from: SocketAddr,
    /// When it reached this host, however long it then waited to be read.
    pub time: Instant,
    /// What was left of its TTL, after [`enable_ttl`].
    pub ttl: Option<u8>,
}

impl Default for Batch {
    fn default() -> Self {
        Self {
            bytes: vec![0; BUFFERS * BUFFER_BYTES].into(),
            received: Vec::with_capacity(BUFFERS),
        }
    }
}

impl Batch {
    /// Replaces the contents with what waits in `socket`. Returns whether more may be waiting.
    pub fn receive(&mut self, socket: &Socket) -> io::Result<bool> {
        self.received.clear();
        let mut chunks = self.bytes.chunks_exact_mut(BUFFER_BYTES);
        let mut buffers: [libc::iovec; BUFFERS] = array::from_fn(|_| {
            let chunk = chunks.next().unwrap_or_default();
            libc::iovec { iov_base: chunk.as_mut_ptr().cast(), iov_len: chunk.len() }
        });
        // SAFETY: all three are integers and pointers, for which zero is valid.
        let (mut names, mut controls, mut headers): (
            [libc::sockaddr_in6; BUFFERS],
            [Controls; BUFFERS],
            [libc::mmsghdr; BUFFERS],
        ) = unsafe { mem::zeroed() };
        let targets = names.iter_mut().zip(&mut controls).zip(&mut buffers);
        for (header, ((name, control), buffer)) in headers.iter_mut().zip(targets) {
            let header = &mut header.msg_hdr;
            (header.msg_name, header.msg_namelen) =
                (ptr::from_mut(name).cast(), size_of::<libc::sockaddr_in6>() as _);
            (header.msg_control, header.msg_controllen) =
                (ptr::from_mut(control).cast(), size_of::<Controls>() as _);
            (header.msg_iov, header.msg_iovlen) = (buffer, 1);
        }
        // SAFETY: each header points to a name, a control buffer and a data buffer of its own, with their
        // true sizes, and all of them outlive the call.
        let result = unsafe {
            libc::recvmmsg(
                socket.as_raw_fd(),
                headers.as_mut_ptr(),
                BUFFERS as _,
                libc::MSG_DONTWAIT as _,
                ptr::null_mut(),
            )
        };
        let count = match check(result) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => 0,
            result => result?,
        };
        let (wall, now) = (
            SystemTime::now().duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default(),
            Instant::now(),
        );
        for (header, name) in headers[..count].iter().zip(&names) {
            // SAFETY: the kernel has filled in the header, and `controls`, to which it points, is alive.
            let (stamp, segment, ttl) = unsafe { read_controls(&header.msg_hdr) };
            let age = stamp.map_or(Duration::ZERO, |stamp| wall.saturating_sub(stamp).min(MAX_AGE));
            let len = header.msg_len as usize;
            // An IPv4 address lies where an IPv6 one has its flow label.
            let from = match c_int::from(name.sin6_family) {
                libc::AF_INET => IpAddr::from(name.sin6_flowinfo.to_ne_bytes()),
                _ => IpAddr::from(name.sin6_addr.s6_addr),
            };
            let from = SocketAddr::new(from, u16::from_be(name.sin6_port));
            let arrival = Arrival { from, time: now.checked_sub(age).unwrap_or(now), ttl };
            self.received.push(Received { arrival, len, segment: segment.unwrap_or(len).max(1) });
        }
        Ok(count == BUFFERS)
    }

    /// The datagrams received.
    pub fn datagrams(&self) -> impl Iterator<Item = (Arrival, &[u8])> {
        self.received.iter().zip(self.bytes.chunks(BUFFER_BYTES)).flat_map(|(received, chunk)| {
            // A datagram can be empty, which gives no chunk.
            chunk[..received.len]
                .chunks(received.segment)
                .chain((received.len == 0).then_some(&[][..]))
                .map(|datagram| (received.arrival, datagram))
        })
    }
}

/// A datagram's time of arrival since the epoch, the size of its segments under GRO, and its TTL.
///
/// # Safety
///
/// `header` must point to control messages that the kernel has written.
unsafe fn read_controls(header: &libc::msghdr) -> (Option<Duration>, Option<usize>, Option<u8>) {
    let (mut stamp, mut segment, mut ttl) = (None, None, None);
    // SAFETY: the macros stay within the buffer, and data is read only if its length is right.
    unsafe {
        let mut next = libc::CMSG_FIRSTHDR(header);
        while let Some(control) = next.as_ref() {
            // The field's type differs between glibc and musl.
            let len: usize = control.cmsg_len as _;
            let (data, len) = (libc::CMSG_DATA(next), len - libc::CMSG_LEN(0) as usize);
            match (control.cmsg_level, control.cmsg_type) {
                (libc::SOL_SOCKET, libc::SCM_TIMESTAMPNS) if len == size_of::<libc::timespec>() => {
                    let time = data.cast::<libc::timespec>().read_unaligned();
                    stamp = Some(Duration::new(time.tv_sec.max(0) as u64, time.tv_nsec as u32));
                }
                (libc::SOL_UDP, libc::UDP_GRO) if len == size_of::<c_int>() => {
                    segment = usize::try_from(data.cast::<c_int>().read_unaligned()).ok();
                }
                (libc::IPPROTO_IP, libc::IP_TTL) | (libc::IPPROTO_IPV6, libc::IPV6_HOPLIMIT)
                    if len == size_of::<c_int>() =>
                {
                    ttl = u8::try_from(data.cast::<c_int>().read_unaligned()).ok();
                }
                _ => {}
            }
            next = libc::CMSG_NXTHDR(header, next);
        }
    }
    (stamp, segment, ttl)
}

#[cfg(test)]
mod tests {
    use std::net::UdpSocket;

    use super::*;

    #[test]
    fn a_run_arrives_as_its_datagrams_with_or_without_offloads() {
        for (gso, gro) in [(true, true), (true, false), (false, true)] {
            let [from, to] =
                [(); 2].map(|()| Socket::from(UdpSocket::bind("127.0.0.1:0").unwrap()));
            enable_timestamps(&to);
            if gro {
                enable_gro(&to);
            }
            let run: Vec<u8> = (0..250).collect();
            let (mut sender, mut sent) = (RunSender { gso }, 0);
            while sent < run.len() {
                sent += sender.send(&from, &to.local_addr().unwrap(), &run[sent..], 100).unwrap();
            }
            let (mut batch, mut seen) = (Batch::default(), Vec::new());
            while seen.len() < 3 {
                let timeout = Some(std::time::Duration::from_secs(10));
                let fds = [std::os::fd::AsFd::as_fd(&to)].into_iter();
                assert!(crate::poll::wait_readable(fds, timeout).unwrap().all(|ready| ready));
                batch.receive(&to).unwrap();
                seen.extend(batch.datagrams().map(|(_, datagram)| datagram.to_vec()));
            }
            assert_eq!(seen, run.chunks(100).collect::<Vec<_>>());
        }
    }
}
