//! Passing descriptors over a Unix socket, and knowing to whom.

use std::fs;
use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};

use rustix::net::{
    self, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, ReturnFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags,
};

/// The result of one read from a socket that passes descriptors.
#[derive(Debug)]
pub enum Passed {
    /// The peer has closed its end.
    End,
    /// Some bytes have arrived, with no descriptor.
    Bytes,
    /// A descriptor, and the byte that it came with.
    Descriptor(u8, OwnedFd),
}

/// The user at the other end, unless that is the one that this process runs as.
pub fn peer_user(socket: impl AsFd) -> io::Result<Option<u32>> {
    // rustix's form of this call assumes that the process id is not 0, but it is 0 from another PID namespace.
    let mut peer = libc::ucred { pid: 0, uid: 0, gid: 0 };
    let (fd, mut len) = (socket.as_fd().as_raw_fd(), size_of_val(&peer) as libc::socklen_t);
    // SAFETY: this option writes one `ucred`, of which `len` is the size.
    crate::option::check(unsafe {
        libc::getsockopt(
            fd,
            libc::SOL_SOCKET,
            libc::SO_PEERCRED,
            (&raw mut peer).cast(),
            &raw mut len,
        )
    })?;
    // SAFETY: it has no arguments, and cannot fail.
    let is_ours = peer.uid == unsafe { libc::geteuid() } && !may_be_anyone(peer.uid);
    Ok((!is_ours).then_some(peer.uid))
}

/// All users that have no number in this user namespace appear as one.
fn may_be_anyone(user: u32) -> bool {
    let stand_in = fs::read_to_string("/proc/sys/kernel/overflowuid")
        .ok()
        .and_then(|text| text.trim().parse().ok());
    let maps_all = |map: String| map.split_whitespace().eq(["0", "0", "4294967295"]);
    user == stand_in.unwrap_or(65534)
        && !fs::read_to_string("/proc/self/uid_map").is_ok_and(maps_all)
}

/// Sends one byte with a descriptor.
pub fn send_descriptor(socket: impl AsFd, byte: u8, file: impl AsFd) -> io::Result<()> {
    let (mut space, files) =
        ([MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))], [file.as_fd()]);
    let mut control = SendAncillaryBuffer::new(&mut space);
    control.push(SendAncillaryMessage::ScmRights(&files));
    net::sendmsg(socket, &[IoSlice::new(&[byte])], &mut control, SendFlags::NOSIGNAL)?;
    Ok(())
}

/// Returns the highest of the bytes that the next [`receive`] would read, or zero at the end. It reads nothing.
pub fn peek_highest(socket: impl AsFd) -> io::Result<u8> {
    let mut bytes = [0; 256];
    net::recv(socket, &mut bytes, RecvFlags::PEEK)?;
    Ok(bytes.into_iter().max().unwrap_or(0))
}

/// Reads once. Linux ends a read at a byte that has descriptors, of which all but the first are closed.
pub fn receive(socket: impl AsFd) -> io::Result<Passed> {
    let (mut bytes, mut space) =
        ([0; 256], [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))]);
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let read = net::recvmsg(
        socket,
        &mut [IoSliceMut::new(&mut bytes)],
        &mut control,
        RecvFlags::CMSG_CLOEXEC,
    )?;
    let file = control.drain().find_map(|message| match message {
        RecvAncillaryMessage::ScmRights(mut files) => files.next(),
        _ => None,
    });
    match (bytes[..read.bytes].last(), file) {
        (None, _) => Ok(Passed::End),
        (Some(&byte), Some(file)) => Ok(Passed::Descriptor(byte, file)),
        _ if read.flags.contains(ReturnFlags::CTRUNC) => {
            Err(io::Error::from_raw_os_error(libc::EMFILE))
        }
        _ => Ok(Passed::Bytes),
    }
}
