//! A socket's settings. A wrong value fails where it is set.

pub(crate) mod quirks;
mod security;

use std::ops::RangeInclusive;
use std::time::Duration;

use fanwire_pgm::{MAX_PACKET, MIN_PACKET};
use fanwire_zmtp::{Limits, Mechanism, SocketType};

use crate::{OptionError, Overflow, SharedKey};
use fanwire_core::auth::Gate;
use fanwire_core::limits::{MAX_PREFIX, within};
use quirks::Quirks;

const MIB: usize = 1 << 20;
const MILLISECOND: Duration = Duration::from_millis(1);
const DAY: Duration = Duration::from_secs(24 * 60 * 60);

/// The settings of a socket. The defaults are meant to need no tuning.
///
/// Setters that can be given a wrong value return a `Result`.
#[derive(Debug, Clone)]
#[must_use]
pub struct Options {
    pub(crate) queue_bytes: usize,
    pub(crate) overflow: Option<Overflow>,
    pub(crate) failover: bool,
    pub(crate) batching: bool,
    pub(crate) spin: Duration,
    pub(crate) io_threads: usize,
    pub(crate) kernel_send_buffer: Option<usize>,
    pub(crate) kernel_receive_buffer: Option<usize>,
    pub(crate) dscp: Option<u8>,
    pub(crate) linger: Option<Duration>,
    pub(crate) liveness: Option<Duration>,
    pub(crate) reconnect: RangeInclusive<Duration>,
    pub(crate) handshake_timeout: Duration,
    pub(crate) max_pending_handshakes: usize,
    pub(crate) max_message_bytes: usize,
    pub(crate) max_parts: usize,
    pub(crate) max_subscriptions: usize,
    pub(crate) rate: Option<u64>,
    pub(crate) recovery: Duration,
    pub(crate) recovery_bytes: usize,
    pub(crate) hops: u32,
    pub(crate) packet_bytes: usize,
    pub(crate) loopback: bool,
    pub(crate) on_demand: bool,
    pub(crate) peer_repair: bool,
    pub(crate) key: Option<SharedKey>,
    pub(crate) max_sources: usize,
    pub(crate) shm_users: Vec<u32>,
    pub(crate) routing_id: Vec<u8>,
    pub(crate) mechanism: Mechanism,
    pub(crate) gate: Option<Gate>,
    pub(crate) quirks: Quirks,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            queue_bytes: 16 * MIB,
            overflow: None,
            failover: false,
            batching: true,
            spin: Duration::ZERO,
            io_threads: 1,
            kernel_send_buffer: None,
            kernel_receive_buffer: None,
            dscp: None,
            linger: Some(Duration::from_secs(1)),
            liveness: Some(Duration::from_secs(6)),
            reconnect: 10 * MILLISECOND..=500 * MILLISECOND,
            handshake_timeout: Duration::from_secs(10),
            max_pending_handshakes: 512,
            max_message_bytes: 64 * MIB,
            max_parts: 65_536,
            max_subscriptions: 2_000_000,
            rate: None,
            recovery: Duration::from_secs(10),
            recovery_bytes: 64 * MIB,
            hops: 1,
            packet_bytes: 1480,
            loopback: true,
            on_demand: false,
            peer_repair: false,
            shm_users: Vec::new(),
            key: None,
            max_sources: 1024,
            routing_id: Vec::new(),
            mechanism: Mechanism::Null,
            gate: None,
            quirks: Quirks::default(),
        }
    }
}

impl Options {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// The size of a publisher's queue for each subscriber, or of a subscriber's receive queue.
    /// An empty queue admits one message of any size, so 1 means "one message". Default: 16 MiB.
    pub fn queue_bytes(self, bytes: usize) -> Result<Self, OptionError> {
        Ok(Self { queue_bytes: within("the queue size in bytes", bytes, 1..=1 << 40)?, ..self })
    }

    /// What happens when a queue is full. Default: [`Overflow::DropNewest`] at a publisher, and
    /// [`Overflow::Block`] at a subscriber.
    ///
    /// A subscriber that sets no policy adopts a Fanwire publisher's `DropOldest` or
    /// `LatestPerTopic`, with its queue size, so that messages do not go stale on its side instead.
    pub fn overflow(self, policy: Overflow) -> Self {
        Self { overflow: Some(policy), ..self }
    }

    /// Whether a publisher sends through only one of the proxies that it connects to, and keeps the
    /// others ready to take over. Subscribers connect to all of them. Such a publisher can neither
    /// bind nor multicast. Default: off.
    pub fn failover(self, on: bool) -> Self {
        Self { failover: on, ..self }
    }

    /// Whether a heavy stream is handled in batches. A publisher writes messages that closely follow
    /// one another together, up to 400 µs late; off, each send is a system call for each subscriber.
    /// A subscriber under more than 1 Gbit/s, or 200 Mbit/s of multicast, reads up to 60 µs late.
    /// Default: on.
    pub fn batching(self, on: bool) -> Self {
        Self { batching: on, ..self }
    }

    /// How long a blocking call polls before it sleeps, trading a busy core for a faster reaction.
    /// [`Duration::MAX`] never sleeps. Any but zero also shortens the timers of multicast repair. Default: zero.
    pub fn spin(self, duration: Duration) -> Self {
        Self { spin: duration, ..self }
    }

    /// The most threads that share a publisher's writes and its encryption, from 1 to 256. It uses one for
    /// each 16 subscribers on `tcp://` and `ipc://`. That pays only if there are cores to spare. Default: 1.
    pub fn io_threads(self, count: usize) -> Result<Self, OptionError> {
        Ok(Self { io_threads: within("the number of I/O threads", count, 1..=256)?, ..self })
    }

    /// `SO_SNDBUF`, which Linux caps at `net.core.wmem_max`. Default: TCP's own tuning, 512 KiB
    /// for ipc, and 4 MiB for multicast.
    pub fn kernel_send_buffer(self, bytes: usize) -> Result<Self, OptionError> {
        Ok(Self {
            kernel_send_buffer: Some(within(
                "the kernel send buffer in bytes",
                bytes,
                1..=1 << 30,
            )?),
            ..self
        })
    }

    /// `SO_RCVBUF`, which Linux caps at `net.core.rmem_max`. Default: TCP's own tuning, and 4 MiB
    /// for multicast.
    pub fn kernel_receive_buffer(self, bytes: usize) -> Result<Self, OptionError> {
        let bytes = within("the kernel receive buffer in bytes", bytes, 1..=1 << 30)?;
        Ok(Self { kernel_receive_buffer: Some(bytes), ..self })
    }

    /// The Differentiated Services code point, from 0 to 63, that marks each IP packet for the network's
    /// queues: on TCP and on multicast groups. Expedited Forwarding is 46. Default: no mark.
    pub fn dscp(self, code_point: u32) -> Result<Self, OptionError> {
        Ok(Self { dscp: Some(within("the DSCP", code_point, 0..=63)? as u8), ..self })
    }

    /// How long closing waits without progress before it gives up on what is queued. `None` waits
    /// for as long as the peer lives. Default: 1 s.
    pub fn linger(self, duration: Option<Duration>) -> Self {
        Self { linger: duration.filter(|&duration| duration <= 365 * DAY), ..self }
    }

    /// How long a peer may give no sign of life; it is dropped within a quarter more. A peer that
    /// is merely not reading is alive. `None` turns the checks off. Default: 6 s.
    pub fn liveness(self, timeout: Option<Duration>) -> Result<Self, OptionError> {
        let check = |timeout| within("the liveness timeout", timeout, 100 * MILLISECOND..=DAY);
        Ok(Self { liveness: timeout.map(check).transpose()?, ..self })
    }

    /// The pause before connecting again, which doubles from `first` to `longest` and is shortened
    /// at random by up to half. Default: 10 ms to 500 ms.
    pub fn reconnect(self, first: Duration, longest: Duration) -> Result<Self, OptionError> {
        let first = within("the first reconnect pause", first, MILLISECOND..=DAY)?;
        Ok(Self {
            reconnect: first..=within("the longest reconnect pause", longest, first..=DAY)?,
            ..self
        })
    }

    /// How long a new connection may take to finish its handshake. Default: 10 s.
    pub fn handshake_timeout(self, timeout: Duration) -> Result<Self, OptionError> {
        Ok(Self {
            handshake_timeout: within("the handshake timeout", timeout, MILLISECOND..=DAY)?,
            ..self
        })
    }

    /// How many accepted connections may be in their handshake. One more pushes out the oldest.
    /// Default: 512.
    pub fn max_pending_handshakes(self, count: usize) -> Result<Self, OptionError> {
        Ok(Self {
            max_pending_handshakes: within("the number of pending handshakes", count, 1..=1 << 30)?,
            ..self
        })
    }

    /// The largest message, as the sum of its parts, to send or to receive. Memory follows the
    /// bytes that arrive, never a declared length. Default: 64 MiB.
    pub fn max_message_bytes(self, bytes: usize) -> Result<Self, OptionError> {
        Ok(Self {
            max_message_bytes: within("the largest message in bytes", bytes, 1..=1 << 40)?,
            ..self
        })
    }

    /// The most parts in a message, to send or to receive. Default: 65,536.
    pub fn max_parts(self, count: usize) -> Result<Self, OptionError> {
        Ok(Self { max_parts: within("the number of parts", count, 1..=1 << 30)?, ..self })
    }

    /// Adds a user, by number, with whose processes `shm://` is shared. Both ends must allow each other, and
    /// a subscriber can then read all that the publisher sends there. Default: only this process's own.
    pub fn shm_user(mut self, user: u32) -> Self {
        self.shm_users.push(user);
        self
    }

    /// The most distinct prefixes of one subscriber. Each may have up to 64 KiB, and together they
    /// may take that much plus 128 bytes for each one allowed. Default: 2,000,000.
    pub fn max_subscriptions(self, count: usize) -> Result<Self, OptionError> {
        Ok(Self {
            max_subscriptions: within("the number of subscriptions", count, 1..=1 << 30)?,
            ..self
        })
    }

    /// The name, of 1 to 255 bytes, under which a [`Router`](crate::Router) knows this requester,
    /// dealer or router, also after a reconnect. Default: the router makes one up.
    pub fn routing_id(self, id: impl AsRef<[u8]>) -> Result<Self, OptionError> {
        within("the length of a routing id", id.as_ref().len(), 1..=255)?;
        Ok(Self { routing_id: id.as_ref().into(), ..self })
    }

    /// The ceiling of a multicast publisher's data and repairs, in bits a second of IP packets. It
    /// starts there, and slows down when its subscribers need that. Default: none; it starts at
    /// 100 Mbit/s and finds what the network can carry.
    pub fn rate(self, bits_per_second: u64) -> Result<Self, OptionError> {
        let rate =
            within("the multicast rate in bit/s", bits_per_second, 12_000..=1_000_000_000_000)?;
        Ok(Self { rate: Some(rate), ..self })
    }

    /// How long a multicast publisher keeps a packet for repair, and how long a subscriber asks
    /// for one. Default: 10 s.
    pub fn recovery(self, interval: Duration) -> Result<Self, OptionError> {
        Ok(Self {
            recovery: within("the multicast recovery interval", interval, MILLISECOND..=DAY)?,
            ..self
        })
    }

    /// The most memory for repair, for each group: a publisher's sent packets, or the packets that
    /// wait behind gaps or a full queue at a subscriber, over all sources. Default: 64 MiB.
    pub fn recovery_bytes(self, bytes: usize) -> Result<Self, OptionError> {
        Ok(Self {
            recovery_bytes: within("the multicast window in bytes", bytes, 1 << 16..=1 << 40)?,
            ..self
        })
    }

    /// The TTL of multicast packets: 1 stays on the subnet, 2 crosses one router. Default: 1.
    pub fn hops(self, hops: u32) -> Result<Self, OptionError> {
        Ok(Self { hops: within("the number of multicast hops", hops, 1..=255)?, ..self })
    }

    /// The largest IP packet of a multicast publisher, from 576 to 9,000 bytes. The publisher sends smaller
    /// ones if its interface or the path to a Fanwire subscriber carries less. libzmq drops packets of over
    /// 1,500 bytes by default. Default: 1,480, which is what libzmq sends.
    pub fn packet_bytes(self, bytes: usize) -> Result<Self, OptionError> {
        let packet_bytes =
            within("the multicast packet size in bytes", bytes, MIN_PACKET..=MAX_PACKET)?;
        Ok(Self { packet_bytes, ..self })
    }

    /// Whether a multicast publisher also reaches subscribers on its own host. Default: on.
    pub fn loopback(self, on: bool) -> Self {
        Self { loopback: on, ..self }
    }

    /// Whether a publisher sends a group only what its Fanwire subscribers want, and an XPUB shows
    /// their prefixes as the group's. libzmq's subscribers cannot ask for anything. Default: off;
    /// a group wants everything.
    pub fn on_demand(self, on: bool) -> Self {
        Self { on_demand: on, ..self }
    }

    /// Whether a multicast subscriber repairs its neighbours' losses, and asks them before it asks
    /// the publisher. Only those that set it take part. Not for source-specific joins. Default: off.
    pub fn peer_repair(self, on: bool) -> Self {
        Self { peer_repair: on, ..self }
    }

    /// The most publishers that a subscriber follows in one group. Default: 1,024.
    pub fn max_sources(self, count: usize) -> Result<Self, OptionError> {
        Ok(Self {
            max_sources: within("the number of multicast sources", count, 1..=1 << 30)?,
            ..self
        })
    }

    /// Refuses the options that would do nothing for a socket of this type.
    pub(crate) fn check_for(&self, kind: SocketType) -> Result<(), OptionError> {
        use SocketType::*;
        let refuse = |option, value: String| {
            Err(OptionError::new(option, value, format!("left unset on a {kind} socket")))
        };
        match self.overflow.filter(|&policy| policy != Overflow::Block) {
            Some(policy) if !matches!(kind, Pub | XPub | Sub | XSub) => {
                refuse("the overflow policy", format!("{policy:?}"))
            }
            _ if self.failover && !matches!(kind, Pub | XPub) => refuse("failover", "on".into()),
            _ if self.io_threads > 1 && (self.failover || !matches!(kind, Pub | XPub)) => {
                Err(OptionError::new(
                    "the number of I/O threads",
                    self.io_threads,
                    "1, except on a publisher without failover",
                ))
            }
            _ if self.on_demand && !matches!(kind, Pub | XPub) => {
                refuse("multicast on demand", "on".into())
            }
            _ if !self.routing_id.is_empty() && !kind.has_identity() => {
                refuse("the routing id", self.routing_id.escape_ascii().to_string())
            }
            _ if kind == Stream
                && (self.gate.is_some() || !matches!(self.mechanism, Mechanism::Null)) =>
            {
                refuse("security", "set".into())
            }
            _ => Ok(()),
        }
    }

    pub(crate) fn limits(&self) -> Limits {
        Limits {
            message: self.quirks.max_received_bytes.unwrap_or(self.max_message_bytes),
            parts: self.max_parts,
            command: MAX_PREFIX + 256,
        }
    }

    pub(crate) fn max_subscription_bytes(&self) -> usize {
        MAX_PREFIX + 128 * self.max_subscriptions
    }
}
