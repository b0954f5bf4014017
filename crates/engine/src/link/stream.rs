//! What a transport of ordered bytes has to offer, so that a [`Connection`](super::Connection) can run on it.

use std::fmt::Debug;
use std::io::{self, IoSlice};
use std::net::IpAddr;
use std::os::fd::RawFd;

use bytes::{Bytes, BytesMut};
use fanwire_sys::poll::Interest;
use fanwire_zmtp::Evidence;

use super::pool::PoolReader;
use crate::keys::Token;
use crate::reporter::Ends;

/// An ordered, reliable stream of bytes to one peer. No call blocks.
pub trait ByteStream: Debug + Send {
    /// What the stream can do. That never changes.
    fn capabilities(&self) -> StreamCapabilities;

    /// Whether connecting has finished. It fails if connecting has.
    fn is_connected(&mut self) -> io::Result<bool> {
        Ok(true)
    }

    /// Sets the stream up, once it is connected. With `keeps_fresh`, it should hold only a little unsent data,
    /// because no overflow policy can drop that.
    fn prepare(&mut self, _keeps_fresh: bool) -> io::Result<()> {
        Ok(())
    }

    /// Appends up to `most` bytes to `buffer`, and returns how many. Zero means that the peer has ended the stream.
    /// It fails with `WouldBlock` if nothing has arrived.
    fn read(&mut self, buffer: &mut BytesMut, most: usize) -> io::Result<usize>;

    /// If reading has stopped at a large value that the stream can give without a copy, this is its length. The next
    /// [`Self::read`] copies it, unless it is [taken](Self::take_in_place) first.
    fn next_in_place(&self) -> Option<usize> {
        None
    }

    /// Takes that value, and returns it in one piece with `head` in front of it. The stream may decline.
    fn take_in_place(&mut self, _head: &[u8]) -> Option<Bytes> {
        None
    }

    /// Writes as much as fits now, and returns how many bytes that is, which may be none.
    fn write(&mut self, pieces: &[IoSlice<'_>]) -> io::Result<usize>;

    /// Has the poller report `token` for as long as the stream is ready for `interest`.
    fn watch(&mut self, token: Token, interest: Interest) -> io::Result<()>;

    /// What the stream may be ready for, given what the poller has `reported`.
    fn readiness(&mut self, reported: Interest) -> Interest {
        reported
    }

    /// The bytes that have been written, and would be lost if the stream were closed now.
    fn unconfirmed(&self) -> usize {
        0
    }

    /// What the transport knows about a peer that has been silent.
    fn evidence(&self) -> Evidence;

    /// Ends our direction, so that the peer reads the end after all that has been written. A transport that
    /// cannot end one direction alone does so when it is dropped.
    fn finish(&mut self);

    /// Has the kernel deliver what it holds for as long as it can, since the stream or its process may end at any time now.
    fn leave_to_kernel(&mut self) {}

    /// The kernel's descriptor for the bytes, which libzmq's programs can ask for.
    fn descriptor(&self) -> Option<RawFd> {
        None
    }

    /// The addresses of the two ends, once the stream is connected.
    fn ends(&self) -> Ends {
        Ends::default()
    }

    /// Asks the peer for a sign of life in the transport's own way, if it has one. Returns whether it has. The answer
    /// is then a part of the stream's [evidence](Self::evidence).
    fn ping(&mut self) -> bool {
        false
    }

    /// The peer's IP address, also as the text that its messages carry. It fails if there should be one, but
    /// the peer has already reset the connection.
    fn peer_ip(&self) -> io::Result<Option<(IpAddr, String)>> {
        Ok(None)
    }

    /// The stream's count of messages in flight, if it [has one](StreamCapabilities::has_window).
    fn window(&mut self) -> Option<&mut dyn MessageWindow> {
        None
    }

    /// The peer's access to the socket's pool, if it [has any](StreamCapabilities::has_pool).
    fn pool_reader(&self) -> Option<&dyn PoolReader> {
        None
    }

    /// Like [`Self::pool_reader`], for changes.
    fn pool_reader_mut(&mut self) -> Option<&mut dyn PoolReader> {
        None
    }
}

/// What a stream can do.
#[derive(Debug, Clone, Copy, Default)]
pub struct StreamCapabilities {
    /// The peer may be another process. Such a stream is secured, and its peer can die on its own.
    pub crosses_processes: bool,
    /// The peer may be on another host, so connecting takes time and the peer may speak an old ZMTP.
    pub crosses_hosts: bool,
    /// Each write is a system call.
    pub writes_in_kernel: bool,
    /// The stream has a [`MessageWindow`].
    pub has_window: bool,
    /// The stream has a [`PoolReader`].
    pub has_pool: bool,
    /// The stream may give large values [in place](ByteStream::next_in_place).
    pub reads_in_place: bool,
}

/// The most messages that a socket queues for one peer, and from it.
#[derive(Debug, Clone, Copy, Default)]
pub struct HighWaterMarks {
    /// The mark for sending.
    pub send: Option<usize>,
    /// The mark for receiving.
    pub receive: Option<usize>,
}

/// A bound on the messages in a stream within one process.
///
/// Such a stream is bounded in bytes, which can be thousands of small messages. Under libzmq's high-water
/// marks, the stream and the receive queue together hold only the receiver's mark. With the
/// sender's queue, that makes the sum of the two marks, as in libzmq.
pub trait MessageWindow {
    /// Tells the other end this socket's marks.
    fn set_marks(&mut self, marks: HighWaterMarks);

    /// Whether this end has to [claim](Self::claim) room for its messages.
    fn is_limited(&self) -> bool;

    /// Whether this end has to [release](Self::release) the messages that it has read.
    fn is_peer_limited(&self) -> bool;

    /// Counts up to `wanted` messages as in flight, and returns how many the window had room for.
    fn claim(&mut self, wanted: usize) -> usize;

    /// Tells the other end that so many of its messages are no longer in flight.
    fn release(&mut self, messages: usize);

    /// Says whether the stream is to count as writable only while its window is open.
    fn await_opening(&mut self, awaits: bool);

    /// Lets this end write any amount from now on.
    fn lift(&mut self);
}
