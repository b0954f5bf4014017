//! Links: what carries messages between the core and a peer.
//!
//! There are two families. A [`Connection`] runs a ZMTP session over any [`ByteStream`], so a new
//! transport of that kind implements only `ByteStream`. A link to a multicast group has no session, and implements
//! [`Link`] itself.

mod connection;
mod context;
mod large_messages;
mod pool;
mod read_buffer;
mod session_link;
mod stream;

use std::any::Any;
use std::fmt::Debug;
use std::io;
use std::time::{Duration, Instant};

use bytes::Bytes;
use fanwire_core::{PeerStats, Reason, Stats};
use fanwire_sys::poll::Interest;
use fanwire_zmtp::{Gap, Gaps, Negotiated};

pub use crate::attachment::{Attachment, Side};
use crate::inbox::{Inboxes, Origin};
use crate::queue::{Queue, Run};
pub(crate) use connection::Introduction;
pub use connection::{ClusterKeys, Connection, SessionConfig};
pub(crate) use context::Lifecycle;
pub use context::{Context, Entropy, LinkContext};
pub use pool::{Pool, PoolReader};
pub use session_link::SessionLink;
pub use stream::{ByteStream, HighWaterMarks, MessageWindow, StreamCapabilities};

/// Carries whole messages to and from one peer, or one multicast group. No call blocks.
///
/// After each `handle_` call, the core takes the link's inputs until there are none. The defaults are those of a
/// link that only receives.
pub trait Link: Any + Debug + Send {
    /// What the link can do. That never changes.
    fn capabilities(&self) -> Capabilities;

    /// The link's ZMTP session with its one peer. A link to a group has none.
    fn session(&self) -> Option<&dyn SessionLink> {
        None
    }

    /// Like [`Self::session`], for changes.
    fn session_mut(&mut self) -> Option<&mut dyn SessionLink> {
        None
    }

    /// Does the I/O that the poller has `reported` ready. The report may be stale, so there may be nothing to do.
    /// The core also calls this once when the link is added.
    fn handle_ready(&mut self, reported: Interest, context: &mut LinkContext<'_>);

    /// Acts on the link's deadlines. A group is called at [`Timer::Group`](crate::Timer::Group), and any other
    /// link at [`Timer::Sweep`](crate::Timer::Sweep). The link sets that timer again for its next deadline.
    fn handle_timeout(&mut self, context: &mut LinkContext<'_>);

    /// The next thing that the link has for the core.
    fn poll_input(&mut self, _context: &mut LinkContext<'_>) -> Option<Input> {
        None
    }

    /// The program has taken messages, and the link has [asked](LinkContext::await_room) to be told. Returns whether
    /// the link has gone on reading.
    fn on_room(&mut self, _context: &mut LinkContext<'_>) -> bool {
        false
    }

    /// Tells the poller and the timers what the link now waits for. The core calls this after each read and write.
    fn watch(&mut self, context: &mut LinkContext<'_>) -> io::Result<()>;

    /// Whether the link could take a message straight away.
    fn is_idle(&self) -> bool {
        false
    }

    /// Sends as much of `queue` as it can.
    fn drain(&mut self, _queue: &mut Queue) -> io::Result<()> {
        Ok(())
    }

    /// Sends messages from where they lie, while the link is idle. Returns those that it has not taken.
    fn write_run<'a>(&mut self, run: Run<'a>) -> io::Result<Run<'a>> {
        Ok(run)
    }

    /// Sends one large message from where it lies, while the link is idle. Returns how many bytes of its frames
    /// it has taken. Unless that is none or all, the core calls [`Self::finish_parts`] next.
    fn write_parts(&mut self, _parts: &[&[u8]]) -> io::Result<usize> {
        Ok(0)
    }

    /// Keeps the rest of a large message, of which `written` bytes have gone.
    fn finish_parts(&mut self, _parts: &[Bytes], _written: usize) {}

    /// Tells the peer that the socket's subscriptions have changed.
    fn send_subscription(
        &mut self,
        _change: SubscriptionChange<'_>,
        _context: &mut LinkContext<'_>,
    ) {
    }

    /// The number of a group's subscribers that are known to want `topic`.
    fn count_subscribers(&self, _topic: &[u8]) -> usize {
        0
    }

    /// Asks a group's subscribers whether they want `topic`.
    fn ask_subscribers(&mut self, _topic: &[u8], _now: Instant) {}

    /// No more messages will be sent. The link ends its stream once it has sent what it has.
    fn finish(&mut self) {}

    /// Nobody waits for the link any more, so its process may end at any time.
    fn leave_to_kernel(&mut self) {}

    /// Takes a step towards the link's end, which `began` then, and says what keeps it from ending.
    fn wind_down(
        &mut self,
        _began: Instant,
        _linger: Option<Duration>,
        _now: Instant,
    ) -> Outstanding {
        Outstanding::default()
    }

    /// The bytes that are on their way, and might not arrive if the link were closed now.
    fn unconfirmed(&self) -> usize {
        0
    }

    /// Ends the link at once. `gaps` stand for what was still queued for it. Returns the number of messages that
    /// it had taken and not wholly sent.
    fn close(&mut self, reason: &Reason, gaps: Gaps, context: &mut LinkContext<'_>) -> u64;

    /// Adds what only the link knows to its peer's counters.
    fn count_into(&self, _stats: &mut PeerStats) {}

    /// Adds the publishers or subscribers that a group's link knows to the socket's counters.
    fn count_members(&self, _stats: &mut Stats, _inboxes: &Inboxes) {}
}

/// What a link can do. The core asks this, and never which transport a link is.
#[derive(Debug, Clone, Copy, Default)]
pub struct Capabilities {
    /// The link reaches any number of peers, and has no connection that could be dropped and made again.
    pub is_group: bool,
    /// The link wants every message, since it may reach subscribers that cannot say what they want.
    pub wants_everything: bool,
    /// What the link does not read in time is lost, rather than held back at its sender.
    pub drops_unread: bool,
    /// A write is a system call that concerns no other link, so several threads can share a round of them.
    pub writes_in_kernel: bool,
    /// A write is only a copy into shared memory, and the peer can read the socket's [`Pool`].
    pub has_pool: bool,
}

/// What a link has for the core.
#[derive(Debug)]
pub enum Input {
    /// The link is ready to carry messages.
    Opened(Box<Opened>),
    /// Whole messages have arrived.
    Messages {
        /// The messages, as ZMTP frames.
        frames: Bytes,
        /// Their number.
        count: usize,
        /// The memory that `frames` keeps alive.
        pinned: usize,
    },
    /// Messages are missing here.
    Gap(Gap),
    /// The peer asks for the messages that start with a prefix.
    Subscribe(Bytes),
    /// The peer withdraws a prefix.
    Cancel(Bytes),
    /// The peer is a forwarder that is about to subscribe to a prefix, which it may have cancelled before.
    Renew {
        /// The prefix.
        prefix: Bytes,
        /// The number of our messages that it has passed on or dropped so far.
        read: u64,
    },
    /// The peer's receive queue has dropped this many of our messages so far.
    Dropped(u64),
    /// The link has room to write.
    Writable,
    /// The link has commands of its own, such as a heartbeat, and wants them written at once.
    HasCommands,
    /// The peer has refused us, and must not be dialled again.
    Refused(Reason),
    /// The link has ended.
    Closed(Reason),
}

/// What is known of a peer when its link opens.
#[derive(Debug, Default)]
pub struct Opened {
    /// The outcome of the handshake, if the link has one.
    pub negotiated: Option<Negotiated>,
    /// The routing id that the peer has announced. It may be empty.
    pub identity: Vec<u8>,
    /// What the peer's messages will have in common.
    pub origin: Origin,
}

/// A change to a subscriber's subscriptions.
#[derive(Debug, Clone, Copy)]
pub enum SubscriptionChange<'a> {
    /// The prefix is wanted.
    Subscribe(&'a [u8]),
    /// The prefix is no longer wanted.
    Cancel(&'a [u8]),
}

impl<'a> SubscriptionChange<'a> {
    /// The prefix that changes.
    pub fn prefix(self) -> &'a [u8] {
        let (Self::Subscribe(prefix) | Self::Cancel(prefix)) = self;
        prefix
    }

    /// Whether the prefix is wanted from now on.
    pub fn is_subscribe(self) -> bool {
        matches!(self, Self::Subscribe(_))
    }
}

/// What keeps a link from ending.
#[derive(Debug, Clone, Copy, Default)]
pub struct Outstanding {
    /// The bytes that have not been sent, or not confirmed. Closing makes progress while this falls.
    pub bytes: usize,
    /// The link stays to answer requests for repair, even if no bytes are outstanding.
    pub stays: bool,
    /// The link waits for its own pace, which counts as progress.
    pub is_pacing: bool,
}
