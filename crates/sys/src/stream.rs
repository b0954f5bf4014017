//! TCP and Unix stream sockets: reading, writing, and what the kernel knows about the peer.

use std::io::{self, IoSlice};
use std::os::fd::AsRawFd;
use std::time::Duration;

use bytes::BytesMut;
use libc::c_int;
use socket2::{SockAddr, Socket, TcpKeepalive};

use crate::option::{self, check};

/// Caps the retransmission timeout, and with it the pause between zero-window probes. Linux 6.15.
const TCP_RTO_MAX_MS: c_int = 44;

/// Appends up to `most` bytes to `buffer`, within its spare capacity.
pub fn read(socket: &Socket, buffer: &mut BytesMut, most: usize) -> io::Result<usize> {
    let spare = buffer.spare_capacity_mut();
    let most = most.min(spare.len());
    let count = socket.recv(&mut spare[..most])?;
    // SAFETY: the kernel has initialised the first `count` bytes of the spare capacity.
    unsafe { buffer.set_len(buffer.len() + count) };
    Ok(count)
}

/// Writes without raising SIGPIPE.
pub fn write(socket: &Socket, pieces: &[IoSlice<'_>]) -> io::Result<usize> {
    match pieces {
        [only] => socket.send_with_flags(only, libc::MSG_NOSIGNAL),
        _ => socket.send_vectored_with_flags(pieces, libc::MSG_NOSIGNAL),
    }
}

/// The address of a Unix socket that has no file. Its name is private to the network namespace, and is free again
/// once the socket is closed, however its process ends.
pub fn fileless_address(name: &str) -> io::Result<SockAddr> {
    SockAddr::unix(format!("\0{name}"))
}

/// Whether a non-blocking connect has merely not finished yet.
pub fn is_in_progress(error: &io::Error) -> bool {
    error.raw_os_error() == Some(libc::EINPROGRESS)
}

/// The error of connecting to a port at which nobody listens, in the system's own words.
pub fn refusal() -> io::Error {
    io::Error::from_raw_os_error(libc::ECONNREFUSED)
}

/// Whether the process or the system has no descriptor left.
pub fn is_out_of_descriptors(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::EMFILE | libc::ENFILE))
}

/// The process, user and group at the other end of a Unix socket. The process is 0 if it is outside
/// this PID namespace, which rustix's form of this call does not allow for.
pub fn peer_ids(socket: &Socket) -> io::Result<[u32; 3]> {
    option::get_words(socket, libc::SOL_SOCKET, libc::SO_PEERCRED)
}

/// The bytes that have arrived and not been read.
pub fn unread(socket: &Socket) -> io::Result<u64> {
    Ok(rustix::io::ioctl_fionread(socket)?)
}

/// The bytes written to a TCP socket that the peer's host has not acknowledged.
pub fn unacknowledged(socket: &Socket) -> io::Result<usize> {
    let mut bytes: c_int = 0;
    // SAFETY: this request writes one `c_int`.
    check(unsafe { libc::ioctl(socket.as_raw_fd(), libc::TIOCOUTQ, &raw mut bytes) })?;
    Ok(bytes.max(0) as usize)
}

/// Makes a TCP socket refuse writes while it holds `bytes` that it has not yet sent. Bytes in
/// flight do not count, so a long link still fills.
pub fn limit_unsent(socket: &Socket, bytes: c_int) -> io::Result<()> {
    option::set(socket, libc::IPPROTO_TCP, libc::TCP_NOTSENT_LOWAT, bytes)
}

/// Makes TCP ask the peer's host for an answer about every `interval`, also while the connection
/// is idle or the peer's window is closed. [`unanswered`] reads the outcome.
pub fn probe_every(socket: &Socket, interval: Duration) -> io::Result<()> {
    let seconds = Duration::from_secs(interval.as_secs().clamp(1, 120));
    socket.set_tcp_keepalive(
        &TcpKeepalive::new().with_time(seconds).with_interval(seconds).with_retries(127),
    )?;
    // An older kernel refuses this, and lets the probes of a closed window drift up to 120 s apart.
    let _ = option::set(socket, libc::IPPROTO_TCP, TCP_RTO_MAX_MS, seconds.as_millis() as c_int);
    Ok(())
}

/// Lets the probes drift apart again. Once a socket is closed, Linux discards its unsent bytes as soon as the time between
/// probes has reached its limit, so a low limit would cut off a peer that has only paused.
pub fn probe_patiently(socket: &Socket) {
    let _ = option::set(socket, libc::IPPROTO_TCP, TCP_RTO_MAX_MS, 120_000);
}

/// If TCP is retransmitting or probing in vain, the time since the peer's host was last heard.
pub fn unanswered(socket: &Socket) -> io::Result<Option<Duration>> {
    let info = tcp_info(socket)?;
    // One probe may be in flight to a healthy host, after a long and innocent silence.
    let in_vain = info.tcpi_retransmits > 0 || info.tcpi_probes > 1;
    let silence = info.tcpi_last_ack_recv.min(info.tcpi_last_data_recv);
    Ok(in_vain.then(|| Duration::from_millis(silence.into())))
}

/// The longest round trip that TCP now expects: the mean and four deviations, as in RFC 6298.
pub fn longest_round_trip(socket: &Socket) -> io::Result<Duration> {
    let info = tcp_info(socket)?;
    Ok(Duration::from_micros(u64::from(info.tcpi_rtt) + 4 * u64::from(info.tcpi_rttvar)))
}

fn tcp_info(socket: &Socket) -> io::Result<libc::tcp_info> {
    // SAFETY: the structure is plain integers.
    let mut info: libc::tcp_info = unsafe { std::mem::zeroed() };
    let mut size = size_of_val(&info) as libc::socklen_t;
    // SAFETY: the kernel writes at most `size` bytes to `info`.
    check(unsafe {
        libc::getsockopt(
            socket.as_raw_fd(),
            libc::IPPROTO_TCP,
            libc::TCP_INFO,
            (&raw mut info).cast(),
            &raw mut size,
        )
    })?;
    Ok(info)
}

/// Sets the priority of a socket's packets in the host's queues.
pub fn set_priority(socket: &Socket, priority: i32) -> io::Result<()> {
    crate::option::set(socket, libc::SOL_SOCKET, libc::SO_PRIORITY, priority)
}

/// Has a read poll the device for up to so many microseconds.
pub fn set_busy_poll(socket: &Socket, microseconds: i32) -> io::Result<()> {
    crate::option::set(socket, libc::SOL_SOCKET, libc::SO_BUSY_POLL, microseconds)
}
