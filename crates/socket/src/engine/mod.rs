//! The state of one socket, and the code that drives it.
//!
//! The engine never blocks and owns no thread. Whoever holds its lock drives it: the caller while
//! it is inside a call, and the background thread otherwise (`run`). `state` is what it knows of
//! endpoints and peers. `endpoints` make peers; `stream` and `multicast` are the two kinds of link to
//! them; `send` and `receive` are the two directions that messages take.

mod closing;
mod direct;
mod endpoints;
mod multicast;
mod peer;
mod receive;
mod reconfigure;
mod report;
mod run;
mod send;
mod state;
mod stream;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use fanwire_sys::poll::Interest;
use fanwire_zmtp::SocketType;
use slab::Slab;

use crate::{Options, PeerId, Reason};
use closing::Closing;
use multicast::Summary;
pub(crate) use receive::Lane;
use receive::{Filter, Inboxes};
use run::{Attendance, Io, Timer, Timers, Token};
pub(crate) use run::{Locked, Shared};
pub use send::Burst;
use state::attachment::Attachment;
use state::peer::Peer;
use state::reporter::Reporter;

use send::{Audience, Batch, Channels, Failover};
use state::reader::Reader;
use stream::{Retiring, Sharing, Unfinished};

/// How long the work that can bring new peers is put off while the owner's events are backed up.
const BACKED_UP_PAUSE: Duration = Duration::from_millis(20);

#[derive(Debug)]
pub(crate) struct Engine {
    socket_type: SocketType,
    options: Options,
    io: Arc<Io>,
    pub(crate) me: Weak<Shared>,
    /// The time when the lock was taken, or when a long step ended.
    now: Instant,
    timers: Timers,
    attendance: Attendance,

    attachments: Slab<Attachment>,
    peers: Slab<Peer>,
    keys: HashMap<PeerId, usize>,
    /// Each connecting publisher's peer, by the key of our endpoint and the publisher's number.
    callers: HashMap<(usize, u64), usize>,
    /// Accepted connections that are still in their handshake, oldest first, with their keys
    /// and arrival times.
    pending: BTreeMap<PeerId, (usize, Instant)>,
    /// Each thread that is judging a peer holds a reference.
    judges: Arc<()>,
    /// Peers to remove once the current step is over, so that no loop loses its footing.
    doomed: Vec<(usize, Reason)>,
    retiring: Retiring,

    batch: Batch,
    blocked: Option<send::Blocked>,
    audience: Audience,
    channels: Channels,
    failover: Failover,
    sharing: Sharing,
    reader: Reader,
    unfinished: Unfinished,
    filter: Filter,
    summary: Summary,
    inboxes: Inboxes,
    /// Connections and groups that wait for room in the receive queue.
    paused: Vec<Token>,
    /// Peers whose pipes wait to hear that their messages have been delivered.
    creditors: BTreeSet<usize>,
    /// Whether a requester has sent a request whose reply its program has not received yet.
    awaits_reply: bool,

    reporter: Reporter,
    closing: Option<Closing>,
    /// Every wait of the caller fails from now on.
    pub(crate) cancelled: bool,
    /// Its present or next wait is to time out at once.
    pub(crate) interrupted: bool,
}

impl Engine {
    fn new(
        socket_type: SocketType,
        options: Options,
        io: Arc<Io>,
        me: Weak<Shared>,
        attendance: Attendance,
    ) -> Self {
        let now = Instant::now();
        Self {
            inboxes: Inboxes::new(options.queue_bytes, Arc::clone(&io)),
            reporter: Reporter::new(options.quirks.quiet),
            socket_type,
            options,
            io,
            me,
            now,
            timers: Timers::default(),
            attendance,
            attachments: Slab::new(),
            peers: Slab::new(),
            keys: HashMap::new(),
            callers: HashMap::new(),
            pending: BTreeMap::new(),
            judges: Arc::default(),
            blocked: None,
            doomed: Vec::new(),
            retiring: Retiring::default(),
            batch: Batch::default(),
            audience: Audience::default(),
            channels: Channels::default(),
            failover: Failover::default(),
            sharing: Sharing::default(),
            reader: Reader::default(),
            unfinished: Unfinished::default(),
            filter: Filter::default(),
            summary: Summary::default(),
            paused: Vec::new(),
            creditors: BTreeSet::new(),
            awaits_reply: false,
            closing: None,
            cancelled: false,
            interrupted: false,
        }
    }

    /// Ends the caller's waits, and those of a closed socket's pipes.
    pub(crate) fn cancel(&mut self) {
        self.cancelled = true;
        self.continue_closing();
    }

    pub(crate) fn options(&self) -> &Options {
        &self.options
    }

    fn subscribes(&self) -> bool {
        matches!(self.socket_type, SocketType::Sub | SocketType::XSub)
    }

    /// Whether each message goes to one peer, in turn.
    fn deals(&self) -> bool {
        matches!(
            self.socket_type,
            SocketType::Pair | SocketType::Push | SocketType::Req | SocketType::Dealer
        )
    }

    /// Whether each message goes to the peer that it names.
    fn addresses(&self) -> bool {
        matches!(self.socket_type, SocketType::Rep | SocketType::Router | SocketType::Stream)
    }

    fn publishes(&self) -> bool {
        matches!(self.socket_type, SocketType::Pub | SocketType::XPub)
    }

    /// Acts on what epoll reported, and on the timers that are due. An event may be stale, since
    /// two threads can see the same one, so every handler copes with finding nothing to do.
    pub(crate) fn dispatch(&mut self, ready: &[(u64, Interest)]) {
        for &(token, ready) in ready {
            match Token::from(token) {
                Token::Wake => self.io.wake.lower(),
                Token::Peer(key) => self.on_peer_ready(key, ready),
                Token::Attachment(key) => self.on_attachment_ready(key),
            }
        }
        if self.has_crew() {
            self.write_marked();
        }
        self.run_timers();
        self.reap();
        if self.closing.is_some() {
            self.continue_closing();
        }
    }

    /// Returns whether any timer had work for the socket itself.
    fn run_timers(&mut self) -> bool {
        let mut worked = false;
        for timer in self.timers.take_due(self.now) {
            worked |= timer != Timer::Lease;
            match timer {
                Timer::Retry | Timer::Multicast if self.reporter.is_backed_up() => {
                    self.timers.by(timer, self.now + BACKED_UP_PAUSE)
                }
                Timer::Flush => self.on_flush_timer(),
                Timer::Multicast => self.on_multicast_timer(),
                Timer::Retry => self.on_retry_timer(),
                Timer::Sweep => self.sweep(),
                Timer::Retire => self.continue_retiring(),
                Timer::Close => self.continue_closing(),
                Timer::Part if self.is_closing() => self.continue_closing(),
                Timer::Part => self.continue_parting(),
                Timer::Lease => self.hand_over(),
            }
        }
        worked
    }
}
