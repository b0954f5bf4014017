//! A socket's settings. A wrong value fails where it is set.

pub(crate) mod checks;
mod security;
mod settings;

use std::time::Duration;

use fanwire_core::limits::within;
use fanwire_pgm::{MAX_PACKET, MIN_PACKET};

use crate::{OptionError, Overflow};
pub use settings::{DriverConfig, Observer, Settings};

const MILLISECOND: Duration = Duration::from_millis(1);
const DAY: Duration = Duration::from_secs(24 * 60 * 60);

/// The settings of a socket. The defaults are meant to need no tuning.
///
/// Setters that can be given a wrong value return a `Result`.
#[derive(Debug, Clone, Default)]
#[must_use]
pub struct Options(pub(crate) Settings);

impl Options {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// The size of a publisher's queue for each subscriber, or of a subscriber's receive queue.
    /// An empty queue admits one message of any size, so 1 means "one message". Default: 16 MiB.
    pub fn queue_bytes(mut self, bytes: usize) -> Result<Self, OptionError> {
        self.0.engine.queues.bytes = within("the queue size in bytes", bytes, 1..=1 << 40)?;
        Ok(self)
    }

    /// What happens when a queue is full. Default: [`Overflow::DropNewest`] at a publisher, and
    /// [`Overflow::Block`] at a subscriber.
    ///
    /// A subscriber that sets no policy adopts a Fanwire publisher's `DropOldest` or
    /// `LatestPerTopic`, with its queue size, so that messages do not go stale on its side instead.
    pub fn overflow(mut self, policy: Overflow) -> Self {
        self.0.engine.queues.overflow = Some(policy);
        self
    }

    /// Whether a publisher sends through only one of the proxies that it connects to, and keeps the
    /// others ready to take over. Subscribers connect to all of them. Such a publisher can neither
    /// bind nor multicast. Default: off.
    pub fn failover(mut self, on: bool) -> Self {
        self.0.engine.pattern.publish.failover = on;
        self
    }

    /// Whether a heavy stream is handled in batches. A publisher writes messages that closely follow
    /// one another together, up to 400 µs late; off, each send is a system call for each subscriber.
    /// A subscriber under more than 1 Gbit/s, or 200 Mbit/s of multicast, reads up to 60 µs late.
    /// Default: on.
    pub fn batching(mut self, on: bool) -> Self {
        self.0.driver.batching = on;
        self
    }

    /// How long a blocking call polls before it sleeps, trading a busy core for a faster reaction.
    /// [`Duration::MAX`] never sleeps. Any but zero also shortens the timers of multicast repair. Default: zero.
    pub fn spin(mut self, duration: Duration) -> Self {
        self.0.driver.spin = duration;
        self.0.transports.multicast.spins = !duration.is_zero();
        self
    }

    /// The most threads that share a publisher's writes and its encryption, from 1 to 256. It uses one for
    /// each 16 subscribers on `tcp://` and `ipc://`. That pays only if there are cores to spare. Default: 1.
    pub fn io_threads(mut self, count: usize) -> Result<Self, OptionError> {
        self.0.driver.io_threads = within("the number of I/O threads", count, 1..=256)?;
        Ok(self)
    }

    /// `SO_SNDBUF`, which Linux caps at `net.core.wmem_max`. Default: TCP's own tuning, 512 KiB
    /// for ipc, and 4 MiB for multicast.
    pub fn kernel_send_buffer(mut self, bytes: usize) -> Result<Self, OptionError> {
        let bytes = within("the kernel send buffer in bytes", bytes, 1..=1 << 30)?;
        self.0.transports.kernel.send_buffer = Some(bytes);
        Ok(self)
    }

    /// `SO_RCVBUF`, which Linux caps at `net.core.rmem_max`. Default: TCP's own tuning, and 4 MiB
    /// for multicast.
    pub fn kernel_receive_buffer(mut self, bytes: usize) -> Result<Self, OptionError> {
        let bytes = within("the kernel receive buffer in bytes", bytes, 1..=1 << 30)?;
        self.0.transports.kernel.receive_buffer = Some(bytes);
        Ok(self)
    }

    /// The Differentiated Services code point, from 0 to 63, that marks each IP packet for the network's
    /// queues: on TCP and on multicast groups. Expedited Forwarding is 46. Default: no mark.
    pub fn dscp(mut self, code_point: u32) -> Result<Self, OptionError> {
        self.0.transports.kernel.dscp = Some(within("the DSCP", code_point, 0..=63)? as u8);
        Ok(self)
    }

    /// How long closing waits without progress before it gives up on what is queued. `None` waits
    /// for as long as the peer lives. Default: 1 s.
    pub fn linger(mut self, duration: Option<Duration>) -> Self {
        self.0.engine.closing.linger = duration.filter(|&duration| duration <= 365 * DAY);
        self
    }

    /// How long a peer may give no sign of life; it is dropped within a quarter more. A peer that
    /// is merely not reading is alive. `None` turns the checks off. Default: 6 s.
    pub fn liveness(mut self, timeout: Option<Duration>) -> Result<Self, OptionError> {
        let check = |timeout| within("the liveness timeout", timeout, 100 * MILLISECOND..=DAY);
        self.0.engine.session.liveness = timeout.map(check).transpose()?;
        Ok(self)
    }

    /// The pause before connecting again, which doubles from `first` to `longest` and is shortened
    /// at random by up to half. Default: 10 ms to 500 ms.
    pub fn reconnect(mut self, first: Duration, longest: Duration) -> Result<Self, OptionError> {
        let first = within("the first reconnect pause", first, MILLISECOND..=DAY)?;
        let longest = within("the longest reconnect pause", longest, first..=DAY)?;
        self.0.engine.dial.pauses = first..=longest;
        Ok(self)
    }

    /// How long a new connection may take to finish its handshake. Default: 10 s.
    pub fn handshake_timeout(mut self, timeout: Duration) -> Result<Self, OptionError> {
        self.0.engine.session.handshake_timeout =
            within("the handshake timeout", timeout, MILLISECOND..=DAY)?;
        Ok(self)
    }

    /// How many accepted connections may be in their handshake. One more pushes out the oldest.
    /// Default: 512.
    pub fn max_pending_handshakes(mut self, count: usize) -> Result<Self, OptionError> {
        self.0.engine.session.max_pending_handshakes =
            within("the number of pending handshakes", count, 1..=1 << 30)?;
        Ok(self)
    }

    /// The largest message, as the sum of its parts, to send or to receive. Memory follows the
    /// bytes that arrive, never a declared length. Default: 64 MiB.
    pub fn max_message_bytes(mut self, bytes: usize) -> Result<Self, OptionError> {
        self.0.engine.session.max_message_bytes =
            within("the largest message in bytes", bytes, 1..=1 << 40)?;
        Ok(self)
    }

    /// The most parts in a message, to send or to receive. Default: 65,536.
    pub fn max_parts(mut self, count: usize) -> Result<Self, OptionError> {
        self.0.engine.session.max_parts = within("the number of parts", count, 1..=1 << 30)?;
        Ok(self)
    }

    /// Adds a user, by number, with whose processes `shm://` is shared. Both ends must allow each other, and
    /// a subscriber can then read all that the publisher sends there. Default: only this process's own.
    pub fn shm_user(mut self, user: u32) -> Self {
        self.0.transports.shm_users.push(user);
        self
    }

    /// Whether a message's last part of 32 KiB or more is read where its sender has put it, between processes of
    /// one user on `shm://`. That trusts the sender not to change what it has sent, as Fanwire never does. If this
    /// is off at either end, the receiver gets a copy of its own. Default: on.
    pub fn in_place(mut self, on: bool) -> Self {
        self.0.transports.copies_large = !on;
        self
    }

    /// The most distinct prefixes of one subscriber. Each may have up to 64 KiB, and together they
    /// may take that much plus 128 bytes for each one allowed. Default: 2,000,000.
    pub fn max_subscriptions(mut self, count: usize) -> Result<Self, OptionError> {
        self.0.engine.pattern.subscriptions.max_count =
            within("the number of subscriptions", count, 1..=1 << 30)?;
        Ok(self)
    }

    /// The name, of 1 to 255 bytes, under which a [`Router`](crate::Router) knows this requester,
    /// dealer or router, also after a reconnect. Default: the router makes one up.
    pub fn routing_id(mut self, id: impl AsRef<[u8]>) -> Result<Self, OptionError> {
        within("the length of a routing id", id.as_ref().len(), 1..=255)?;
        self.0.engine.session.routing_id = id.as_ref().into();
        Ok(self)
    }

    /// The ceiling of a multicast publisher's data and repairs, in bits a second of IP packets. It
    /// starts there, and slows down when its subscribers need that. Default: none; it starts at
    /// 100 Mbit/s and finds what the network can carry.
    pub fn rate(mut self, bits_per_second: u64) -> Result<Self, OptionError> {
        let rate =
            within("the multicast rate in bit/s", bits_per_second, 12_000..=1_000_000_000_000)?;
        self.0.transports.multicast.rate = Some(rate);
        Ok(self)
    }

    /// How long a multicast publisher keeps a packet for repair, and how long a subscriber asks
    /// for one. Default: 10 s.
    pub fn recovery(mut self, interval: Duration) -> Result<Self, OptionError> {
        self.0.transports.multicast.recovery =
            within("the multicast recovery interval", interval, MILLISECOND..=DAY)?;
        Ok(self)
    }

    /// The most memory for repair, for each group: a publisher's sent packets, or the packets that
    /// wait behind gaps or a full queue at a subscriber, over all sources. Default: 64 MiB.
    pub fn recovery_bytes(mut self, bytes: usize) -> Result<Self, OptionError> {
        self.0.transports.multicast.recovery_bytes =
            within("the multicast window in bytes", bytes, 1 << 16..=1 << 40)?;
        Ok(self)
    }

    /// The TTL of multicast packets: 1 stays on the subnet, 2 crosses one router. Default: 1.
    pub fn hops(mut self, hops: u32) -> Result<Self, OptionError> {
        self.0.transports.multicast.hops = within("the number of multicast hops", hops, 1..=255)?;
        Ok(self)
    }

    /// The largest IP packet of a multicast publisher, from 576 to 9,000 bytes. The publisher sends smaller
    /// ones if its interface or the path to a Fanwire subscriber carries less. libzmq drops packets of over
    /// 1,500 bytes by default. Default: 1,480, which is what libzmq sends.
    pub fn packet_bytes(mut self, bytes: usize) -> Result<Self, OptionError> {
        self.0.transports.multicast.packet_bytes =
            within("the multicast packet size in bytes", bytes, MIN_PACKET..=MAX_PACKET)?;
        Ok(self)
    }

    /// Whether a multicast publisher also reaches subscribers on its own host. Default: on.
    pub fn loopback(mut self, on: bool) -> Self {
        self.0.transports.multicast.loopback = on;
        self
    }

    /// Whether a publisher sends a group only what its Fanwire subscribers want, and an XPUB shows
    /// their prefixes as the group's. libzmq's subscribers cannot ask for anything. Default: off;
    /// a group wants everything.
    pub fn on_demand(mut self, on: bool) -> Self {
        self.0.transports.multicast.on_demand = on;
        self
    }

    /// Whether a multicast subscriber repairs its neighbours' losses, and asks them before it asks
    /// the publisher. Only those that set it take part. Not for source-specific joins. Default: off.
    pub fn peer_repair(mut self, on: bool) -> Self {
        self.0.transports.multicast.peer_repair = on;
        self
    }

    /// The most publishers that a subscriber follows in one group. Default: 1,024.
    pub fn max_sources(mut self, count: usize) -> Result<Self, OptionError> {
        self.0.transports.multicast.max_sources =
            within("the number of multicast sources", count, 1..=1 << 30)?;
        Ok(self)
    }
}
