//! The state of a socket that its links share.

use std::collections::BTreeSet;
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use fanwire_core::{PeerId, PeerStats};
use fanwire_sys::lending::Lender;

use super::large_messages::LargeMessages;
use super::read_buffer::ReadBuffers;
use super::stream::HighWaterMarks;
use crate::attachment::Attachment;
use crate::inbox::Inboxes;
use crate::keys::{InboxKey, PeerKey, Token};
use crate::queue::{Queue, QueueConfig};
use crate::reporter::{Ends, Notice, Reporter};
use crate::role::Role;
use crate::timers::{Timer, Timers};

/// A buffer for large messages is freed once it has been idle for one or two of these periods.
const TIDY_PERIOD: Duration = Duration::from_secs(1);

/// Fills a buffer with random bytes that are good enough for keys.
pub type Entropy = fn(&mut [u8]) -> io::Result<()>;

/// What every layer of a socket's core may use.
#[derive(Debug)]
pub struct Context {
    /// The time. A link whose I/O has taken long may move it on.
    pub now: Instant,
    /// What the socket's type does.
    pub role: Role,
    /// The socket's timers.
    pub timers: Timers,
    /// Where events and counts go.
    pub reporter: Reporter,
    /// Where received messages go.
    pub inboxes: Inboxes,
    /// The settings of the socket's queues.
    pub queues: QueueConfig,
    /// The buffers of the large messages that the socket sends.
    pub lender: Arc<Lender>,
    pub(crate) lifecycle: Lifecycle,
    /// Randomness for jitter and names, which need no secrecy.
    pub(crate) random: fastrand::Rng,
    pub(crate) entropy: Entropy,
    pub(crate) read_buffers: ReadBuffers,
    pub(crate) large_messages: LargeMessages,
    /// The peers whose links want to be told when the program has taken messages.
    pub(crate) awaiting_room: BTreeSet<PeerKey>,
    /// The number of peers that the program has been asked about, and has not answered for.
    pub(crate) pending_verdicts: usize,
}

/// How far a socket is on its way to being closed.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Lifecycle {
    Open,
    /// The socket is closing, and still delivers what was queued.
    Lingering,
    /// The socket has delivered or given up all that was queued.
    Closed,
}

impl Context {
    pub(crate) fn new(
        role: Role,
        queues: QueueConfig,
        entropy: Entropy,
        seed: u64,
        now: Instant,
    ) -> Self {
        Self {
            now,
            role,
            timers: Timers::default(),
            reporter: Reporter::default(),
            inboxes: Inboxes::new(queues.bytes, role),
            queues,
            lender: Arc::default(),
            lifecycle: Lifecycle::Open,
            random: fastrand::Rng::with_seed(seed),
            entropy,
            read_buffers: ReadBuffers::default(),
            large_messages: LargeMessages::default(),
            awaiting_room: BTreeSet::new(),
            pending_verdicts: 0,
        }
    }

    /// Makes sure that the buffers of large messages are freed once they are idle. It is due whenever one is taken.
    #[inline]
    pub fn tidy_later(&mut self) {
        if self.timers.deadline(Timer::Tidy).is_none() {
            self.timers.fire_by(Timer::Tidy, self.now + TIDY_PERIOD);
        }
    }

    /// An empty queue for the messages to one peer.
    pub(crate) fn send_queue(&self) -> Queue {
        self.queues.send_queue(self.role)
    }

    pub(crate) fn secure_random<const N: usize>(&self) -> io::Result<[u8; N]> {
        let mut bytes = [0; N];
        (self.entropy)(&mut bytes).map(|()| bytes)
    }
}

/// What a link is given with each call: the socket's shared state, and its own peer's.
#[derive(Debug)]
pub struct LinkContext<'a> {
    /// The socket's shared state.
    pub socket: &'a mut Context,
    /// The endpoint that the link came through.
    pub attachment: &'a Attachment,
    /// The peer's identity and counters.
    pub stats: &'a mut PeerStats,
    pub(crate) ends: &'a mut Ends,
    pub(crate) key: PeerKey,
    pub(crate) inbox: Option<InboxKey>,
    pub(crate) send_queue: &'a Queue,
}

impl LinkContext<'_> {
    /// The token under which the poller is to report the link.
    pub fn token(&self) -> Token {
        Token::Peer(self.key)
    }

    /// Has [`Link::on_room`](super::Link::on_room) called once, when the program has next taken messages.
    pub fn await_room(&mut self) {
        self.socket.awaiting_room.insert(self.key);
    }

    /// Makes an inbox for one of the publishers in a group. The link fills it with matching messages only, and
    /// [orphans](Inboxes::orphan) it when that publisher has gone.
    pub fn open_inbox(&mut self, publisher: PeerId) -> InboxKey {
        let queue = self.socket.queues.receive_queue(self.socket.role, None);
        self.socket.inboxes.open(publisher, self.attachment.id, queue, true)
    }

    /// Whether messages wait in the peer's send queue.
    pub fn has_queued(&self) -> bool {
        !self.send_queue.is_empty()
    }

    /// Reports a step in the life of the link's connection.
    pub(super) fn notify(&mut self, notice: Notice) {
        self.socket.reporter.notify(self.attachment, *self.ends, notice);
    }

    /// The queue of the peer's own inbox, if it has one.
    pub(super) fn receive_queue(&self) -> Option<&Queue> {
        self.inbox.map(|inbox| self.socket.inboxes.queue(inbox))
    }

    /// Whether the peer's own inbox has no room, so that the link should stop reading.
    pub fn is_inbox_full(&self) -> bool {
        self.inbox.is_some_and(|inbox| self.socket.inboxes.is_full(inbox))
    }

    /// The marks that a [`MessageWindow`](super::MessageWindow) has to keep to.
    pub(super) fn high_water_marks(&self) -> HighWaterMarks {
        let Context { queues, role, .. } = &*self.socket;
        if !self.attachment.is_direct || queues.conflate || role.is_raw {
            return HighWaterMarks::default();
        }
        HighWaterMarks { send: queues.send_messages, receive: queues.receive_messages }
    }
}
