//! Notices when the node has been out of touch with some or all members. It may have been frozen or cut off, perhaps too
//! briefly for anybody to be given up.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use super::local::LocalNode;
use super::peer::Peer;
use crate::NodeId;

/// A node hears the answer to one of its own probes within this time, not counting round trips.
const LONGEST: Duration = Duration::from_millis(450);
/// The node remembers this many members that it has given up.
const MAX_GIVEN_UP: usize = 64;

#[derive(Debug)]
pub(super) struct Silence {
    /// When any member was last heard.
    heard: Instant,
    /// When a member on another host was last heard. Those on the node's own host share its cuts and its pauses.
    heard_remote: Instant,
    /// The members that have been given up, each with the time at which it was last heard.
    given_up: VecDeque<(NodeId, Instant)>,
}

/// A time in which the node was out of touch.
#[derive(Debug, Clone, Copy)]
pub(super) struct Lapse {
    pub(super) since: Instant,
    /// It concerns more members than the one that has ended it.
    pub(super) is_general: bool,
}

impl Silence {
    pub(super) fn new(now: Instant) -> Self {
        Self { heard: now, heard_remote: now, given_up: VecDeque::new() }
    }

    pub(super) fn on_given_up(&mut self, node: NodeId, heard: Instant) {
        self.given_up.truncate(MAX_GIVEN_UP - 1);
        self.given_up.push_front((node, heard));
    }

    /// Takes a member's packet, before its `peer` has noted that. Returns the lapse that the packet ends, if any.
    pub(super) fn on_packet(
        &mut self,
        (node, peer): (NodeId, &Peer),
        local: &LocalNode,
    ) -> Option<Lapse> {
        let now = local.now;
        let silence = |heard: &mut Instant| {
            Some(std::mem::replace(heard, now))
                .filter(|&then| now - then > LONGEST + 2 * peer.round_trip)
        };
        let of_all = silence(&mut self.heard);
        let of_remote = local.is_remote(peer).then(|| silence(&mut self.heard_remote)).flatten();
        let index = self.given_up.iter().position(|&(other, _)| other == node);
        let of_given_up = index.and_then(|index| self.given_up.remove(index)).map(|it| it.1);
        // A member has to prove its address again once it has failed a probe.
        let of_suspect = peer.heard.filter(|&then| !peer.verified && now - then > LONGEST);
        let since = [of_all, of_remote, of_given_up, of_suspect].into_iter().flatten().min()?;
        Some(Lapse { since, is_general: of_all.or(of_remote).is_some() })
    }
}
