//! Closing a socket or detaching an endpoint: delivering what is queued while there is time, and then accounting
//! for the rest.

use std::time::{Duration, Instant};

use fanwire_core::{Closed, Reason};

use crate::endpoints::peers_of;
use crate::keys::PeerKey;
use crate::link::{Lifecycle, Outstanding};
use crate::peers::Peers;
use crate::reporter::Output;
use crate::routing::Routing;
use crate::timers::Timer;
use crate::topology::Topology;

/// Acknowledgements raise no event, so they are polled, ever less often.
const FIRST_CHECK: Duration = Duration::from_micros(200);
const SLOWEST_CHECK: Duration = Duration::from_millis(50);
/// After giving up, a socket goes on for this long to tell stalled subscribers exactly what they have lost.
const FAREWELL: Duration = Duration::from_secs(60);

/// How a socket closes, and how it detaches an endpoint.
#[derive(Debug, Clone, Copy)]
pub struct ClosingConfig {
    /// How long closing waits without progress. Without a time, it waits for as long as the peer lives.
    pub linger: Option<Duration>,
    /// Whether that time counts from the close, whatever the progress.
    pub linger_is_total: bool,
    /// Whether detaching delivers what is queued, within the linger time, and drops what a `connect` has received.
    pub detach_lingers: bool,
    /// Whether a detached endpoint is dialled no more, even if messages wait for it.
    pub parts_without_dialling: bool,
}

impl Default for ClosingConfig {
    fn default() -> Self {
        Self {
            linger: Some(Duration::from_secs(1)),
            linger_is_total: false,
            detach_lingers: false,
            parts_without_dialling: false,
        }
    }
}

/// The progress of a socket's closing.
#[derive(Debug)]
pub(crate) struct Closing {
    began: Instant,
    /// The bytes that were outstanding at the last check, and when that number last fell.
    outstanding: usize,
    progressed: Instant,
    pub(crate) outcome: Option<Closed>,
    /// Whether it has let go of all the peers that it waits for.
    pub(crate) has_ended: bool,
}

impl Closing {
    pub(crate) fn begin(topology: &mut Topology) -> Self {
        let Topology { endpoints, routing, .. } = topology;
        routing.flush();
        let socket = &mut routing.peers.context;
        let began = socket.now;
        socket.lifecycle = Lifecycle::Lingering;
        socket.reporter.unsent = 0;
        socket.reporter.unconfirmed_bytes = 0;
        if let Some(pipes) = routing.pattern.pipes_mut() {
            pipes.abandon_strays(&mut routing.peers);
        }
        // A direct connection delivers its queue whatever the linger time, so it is detached, and closing does not wait
        // for it.
        for key in endpoints.direct() {
            endpoints.begin_parting(key, None, routing);
        }
        stop_unless_awaited(topology);
        stop_receiving(&mut topology.routing.peers);
        Self { began, outstanding: usize::MAX, progressed: began, outcome: None, has_ended: false }
    }

    /// Takes closing as far as it can go now, and sets the timer for the next step.
    pub(crate) fn advance(&mut self, config: ClosingConfig, topology: &mut Topology) {
        self.wind_down_peers(config, &mut topology.routing);
        topology.settle();
        let is_awaited = stop_unless_awaited(topology);
        let peers = &mut topology.routing.peers;
        let (now, deadline) = (peers.context.now, self.deadline(config));
        let is_done = !is_awaited && lingering_peers(peers).is_empty();
        if !is_done && deadline.is_none_or(|deadline| now < deadline) {
            peers.context.timers.set(Timer::Close, next_check(self.began, now, deadline));
        } else if self.outcome.is_none() {
            self.conclude(topology);
            self.advance(config, topology);
        } else {
            for key in lingering_peers(peers) {
                peers.drop_peer(key, Reason::Detached);
            }
            topology.settle();
            self.has_ended = true;
        }
    }

    fn wind_down_peers(&mut self, config: ClosingConfig, routing: &mut Routing) {
        let (mut bytes, mut is_pacing) = (0, false);
        for key in lingering_peers(&routing.peers) {
            match wind_down(key, self.began, config.linger, routing) {
                Some(outstanding) => {
                    bytes += outstanding.bytes;
                    is_pacing |= outstanding.is_pacing;
                }
                None => routing.peers.drop_peer(key, Reason::Detached),
            }
        }
        if bytes < self.outstanding || (is_pacing && config.linger != Some(Duration::ZERO)) {
            self.progressed = routing.peers.context.now;
        }
        self.outstanding = bytes;
    }

    fn deadline(&self, config: ClosingConfig) -> Option<Instant> {
        if config.linger_is_total {
            config.linger.map(|linger| self.began + linger)
        } else if self.outcome.is_some() {
            Some(self.progressed + FAREWELL)
        } else {
            config.linger.map(|linger| self.progressed + linger)
        }
    }

    /// Gives up on what is still queued, and writes the outcome.
    fn conclude(&mut self, Topology { endpoints, routing, .. }: &mut Topology) {
        for key in endpoints.indirect() {
            endpoints.stop(key, routing);
        }
        let peers = &mut routing.peers;
        for key in lingering_peers(peers) {
            let (peer, socket) = peers.peer_and_context(key);
            socket.reporter.count_unconfirmed(peer.link.unconfirmed() as u64);
            socket.reporter.unsent += peer.send_queue.abandon();
            peer.link.leave_to_kernel();
        }
        let mut outcome = Closed::default();
        outcome.stats = peers.stats();
        let socket = &mut peers.context;
        outcome.unsent = socket.reporter.unsent;
        outcome.unconfirmed_bytes = socket.reporter.unconfirmed_bytes;
        socket.lifecycle = Lifecycle::Closed;
        socket.reporter.push(Output::Closed);
        self.progressed = socket.now;
        self.outcome = Some(outcome);
    }
}

/// Takes the delivery to detached endpoints as far as it can go now, and sets the timer for the next step. Once the
/// socket `is_cancelled`, direct connections are given up too.
pub(crate) fn advance_parting(config: ClosingConfig, is_cancelled: bool, topology: &mut Topology) {
    let Topology { endpoints, routing, .. } = topology;
    let now = routing.peers.context.now;
    for parting in endpoints.parting() {
        let is_over =
            parting.deadline.is_some_and(|it| now >= it) || (parting.is_direct && is_cancelled);
        if is_over
            || config.parts_without_dialling
            || !routing.pattern.behaviour().awaits_peer(parting.key, &routing.peers)
        {
            endpoints.stop(parting.key, routing);
        }
        for key in peers_of(parting.key, &routing.peers) {
            empty_into_stream(key, &mut routing.peers);
            if wind_down(key, parting.began, config.linger, routing).is_none() || is_over {
                routing.peers.drop_peer(key, Reason::Detached);
            }
        }
    }
    topology.settle();
    let Topology { endpoints, routing, .. } = topology;
    endpoints.remove_finished(routing);
    for parting in endpoints.parting() {
        let check = next_check(parting.began, now, parting.deadline);
        routing.peers.context.timers.fire_by(Timer::Part, check);
    }
}

/// Takes a peer a step towards its end. Returns what it still waits for, or `None` if it can go.
fn wind_down(
    key: PeerKey,
    began: Instant,
    linger: Option<Duration>,
    routing: &mut Routing,
) -> Option<Outstanding> {
    let Routing { pattern, peers, .. } = routing;
    let is_needed_later = match peers[key].is_open {
        true => pattern.publish().is_some_and(|publish| publish.is_in_reserve(key, peers)),
        false => pattern.behaviour().awaits_peer(peers[key].attachment.key, peers),
    };
    if is_needed_later {
        return Some(Outstanding::default());
    }
    let (peer, socket) = peers.peer_and_context(key);
    if peer.is_leaving() || !peer.is_open || (peer.stats.sent == 0 && !socket.role.publishes()) {
        return None;
    }
    if peer.send_queue.is_empty() {
        peer.link.finish();
    }
    peers.write(key);
    let (peer, socket) = peers.peer_and_context(key);
    let mut outstanding = peer.link.wind_down(began, linger, socket.now);
    // A queue that holds only a gap is not done either.
    outstanding.bytes += if peer.send_queue.is_empty() { 0 } else { peer.send_queue.cost() + 1 };
    (outstanding.bytes > 0 || outstanding.stays).then_some(outstanding)
}

/// Moves a peer's whole queue into its stream, if that is within this process. The messages take the same memory
/// either way, and in the stream they need no sender.
fn empty_into_stream(key: PeerKey, peers: &mut Peers) {
    if peers[key].link.session_mut().is_some_and(|session| session.lift_window()) {
        let mut before = usize::MAX;
        while let queued = peers[key].send_queue.messages()
            && queued < before
        {
            before = queued;
            peers.write(key);
        }
    }
}

/// Lets no new peers come, except where messages wait for one. Returns whether any do.
fn stop_unless_awaited(Topology { endpoints, routing, .. }: &mut Topology) -> bool {
    let mut is_any_awaited = false;
    for key in endpoints.indirect() {
        if routing.pattern.behaviour().awaits_peer(key, &routing.peers) {
            is_any_awaited = true;
        } else {
            endpoints.stop(key, routing);
        }
    }
    is_any_awaited
}

/// Tells each peer what our queue has dropped, and discards whatever arrives from now on.
fn stop_receiving(peers: &mut Peers) {
    for key in peers.keys_where(|_| true) {
        if peers.session(key).is_some_and(|(session, context)| session.report_drops(&context)) {
            peers.write(key);
        }
        peers.take_inbox(key);
    }
    peers.resume_reading();
}

/// The peers that closing waits for.
fn lingering_peers(peers: &Peers) -> Vec<PeerKey> {
    peers.keys_where(|peer| !peer.attachment.is_direct)
}

/// When to see again how a delivery that `began` then is getting on.
fn next_check(began: Instant, now: Instant, deadline: Option<Instant>) -> Instant {
    let check = now + ((now - began) / 4).clamp(FIRST_CHECK, SLOWEST_CHECK);
    deadline.map_or(check, |deadline| deadline.min(check))
}
