//! What a transport through shared memory has to offer, so that a publisher can write each message once for all
//! of its subscribers. The message lies in the publisher's pool, and each stream carries only a reference to it.

use std::fmt::Debug;
use std::io;
use std::os::fd::BorrowedFd;

use fanwire_sys::shared::{Probe, Reference};
use fanwire_zmtp::Limits;

/// A publisher's ring of shared memory. A position in it counts all bytes that have ever been added.
pub trait Pool: Debug + Send {
    /// The most bytes that can be added at once.
    fn largest(&self) -> usize;

    /// The position before which everything would be overwritten, if `len` bytes were added.
    fn floor_after(&self, len: usize) -> u64;

    /// Adds pieces of `len` bytes in all, and returns their position.
    fn add(&mut self, pieces: &[&[u8]], len: usize) -> u64;

    /// The file that a reader maps.
    fn file(&self) -> BorrowedFd<'_>;
}

/// One stream's part in sharing a [`Pool`].
pub trait PoolReader {
    /// Makes a pool of at most `bytes` that this stream's peer, and others of its transport, can read.
    fn new_pool(&self, bytes: usize) -> io::Result<Box<dyn Pool>>;

    /// Lets the peer, which is a publisher, refer to its own pool for messages within these limits.
    fn accept_references(&mut self, limits: Limits);

    /// Whether `len` bytes can go through the stream itself, and leave room there for references.
    fn takes_whole(&mut self, len: usize) -> bool;

    /// Adds a reference to the stream, between two messages. Returns whether there was room for it.
    fn send_reference(&mut self, pool: &dyn Pool, reference: Reference) -> io::Result<bool>;

    /// Counts the unread references that start before `floor` as lost. Returns where the oldest of the others starts.
    fn oldest_unread(&mut self, floor: u64) -> Option<u64>;

    /// The bytes in the pool that the peer has yet to read.
    fn unread_bytes(&mut self) -> usize;

    /// The messages in the pool that the peer has yet to read, and their size.
    fn lag(&self) -> (u64, u64);

    /// The messages that the pool overwrote before the peer read them.
    fn overwritten(&self) -> u64;

    /// Whether a value in one of the socket's slots reaches the peer as a record of a few bytes.
    fn takes_slots(&self) -> bool;

    /// Tells the peer to unmap the slots that the socket has freed.
    fn forget_freed_slots(&mut self);

    /// Lets a spinning caller watch for data itself, so that the peer need not wake this socket.
    fn start_spinning(&mut self) -> Option<Probe>;

    /// Ends that. Returns whether the stream has to be watched by the poller again.
    fn stop_spinning(&mut self) -> bool;
}
