//! A socket's endpoints and peers together: acting on what links report, from a peer's opening to its removal.

use fanwire_core::{Event, Reason};
use fanwire_zmtp::Stall;

use crate::endpoints::Endpoints;
use crate::keys::PeerKey;
use crate::link::{Input, Opened, SubscriptionChange};
use crate::pattern::{Pattern, Publish, Refiltering};
use crate::peers::{Peers, Writing};
use crate::queue::Run;
use crate::reporter::Notice;
use crate::routing::Routing;

#[derive(Debug)]
pub(crate) struct Topology {
    pub(crate) endpoints: Endpoints,
    pub(crate) routing: Routing,
    pub(crate) refiltering: Refiltering,
}

impl Topology {
    /// Finishes a step: it lets new links speak, and removes the peers that are to go.
    #[inline]
    pub(crate) fn settle(&mut self) {
        loop {
            if let Some(key) = self.routing.peers.next_added() {
                self.take_inputs(key);
            } else if let Some((key, reason)) = self.routing.peers.next_leaving() {
                self.remove_peer(key, reason);
            } else {
                return;
            }
        }
    }

    /// Acts on all that a peer's link has for the core.
    pub(crate) fn take_inputs(&mut self, key: PeerKey) {
        while self.routing.peers.is_live(key) {
            let (link, mut context) = self.routing.peers.link(key);
            match link.poll_input(&mut context) {
                Some(input) => self.on_input(key, input),
                None => {
                    self.routing.peers.after_write(key, Ok(()));
                    break;
                }
            }
        }
        self.routing.peers.give_turns();
    }

    #[inline]
    fn on_input(&mut self, key: PeerKey, input: Input) {
        let peers = &mut self.routing.peers;
        match input {
            Input::Messages { frames, count, pinned } => {
                // A subscriber's messages can be subscriptions.
                if peers.context.role.publishes() {
                    self.routing.route_staged(Writing::AtFlush);
                }
                let Routing { pattern, peers, .. } = &mut self.routing;
                pattern.behaviour_mut().on_messages(
                    key,
                    Run::shared(&frames, count, pinned),
                    peers,
                );
            }
            Input::Gap(gap) => {
                if let Some(inbox) = peers[key].inbox {
                    peers.context.inboxes.push_gap(inbox, gap);
                }
            }
            Input::Subscribe(prefix) => {
                self.on_request(key, SubscriptionChange::Subscribe(&prefix))
            }
            Input::Cancel(prefix) => self.on_request(key, SubscriptionChange::Cancel(&prefix)),
            Input::Renew { prefix, read } => {
                if let Some((publish, peers)) = self.publisher_to(key) {
                    publish.on_renewal(key, &prefix, read, peers);
                }
            }
            Input::Dropped(messages) => {
                peers[key].dropped_there = messages.min(peers[key].stats.sent);
                peers.check_overflow(key);
            }
            Input::Writable if peers.has_threads() => peers.mark(key),
            Input::Writable | Input::HasCommands => peers.write(key),
            Input::Opened(opened) => self.open_peer(key, *opened),
            Input::Refused(reason) => {
                let endpoint = peers[key].attachment.key;
                peers.drop_peer(key, reason);
                self.endpoints.stop_dialling(endpoint, &mut self.routing);
            }
            Input::Closed(reason) => peers.drop_peer(key, reason),
        }
    }

    fn on_request(&mut self, key: PeerKey, change: SubscriptionChange<'_>) {
        if let Some((publish, peers)) = self.publisher_to(key) {
            publish.on_request(key, change, peers);
        }
    }

    /// The socket's publishing part, ready for a change of subscriptions, if the peer is one of its subscribers.
    fn publisher_to(&mut self, key: PeerKey) -> Option<(&mut Publish, &mut Peers)> {
        self.routing.route_staged(Writing::AtFlush);
        let Routing { pattern, peers, .. } = &mut self.routing;
        if matches!(pattern, Pattern::TwoWay(_)) && peers[key].publishes() {
            return None;
        }
        Some((pattern.publish_mut()?, peers))
    }

    #[cold]
    fn open_peer(&mut self, key: PeerKey, mut opened: Opened) {
        let extension = opened.negotiated.and_then(|negotiated| negotiated.peer.extension);
        let caller = extension.and_then(|extension| extension.caller);
        // A connection that this one replaces goes at once, so that its messages and its gap come first.
        if let Some(replaced) = self.endpoints.on_peer_opened(key, caller, &mut self.routing)
            && let Some(reason) = self.routing.peers.take_leaving(replaced)
        {
            self.remove_peer(replaced, reason);
        }
        let Routing { pattern, peers, .. } = &mut self.routing;
        if !peers.is_live(key) {
            return;
        }
        if let Err(reason) = pattern.behaviour_mut().admit(key, &mut opened, peers) {
            return peers.drop_peer(key, reason);
        }
        peers[key].negotiated = opened.negotiated;
        peers[key].stats.fanwire = extension.is_some();
        peers.open(key);

        let (peer, socket) = peers.peer_and_context(key);
        if let Some(Stall { time, subscriber }) = extension.and_then(|extension| extension.stall) {
            socket.reporter.emit(Event::stalled(peer.stats.clone(), time, subscriber));
        }
        if opened.negotiated.is_some() && !socket.role.is_raw {
            socket.reporter.notify(&peer.attachment, peer.ends, Notice::HandshakeSucceeded);
        }
        if socket.role.receives && !peer.is_parting {
            let queue =
                socket.queues.receive_queue(socket.role, extension.and_then(|it| it.freshness));
            let is_matched = match self.refiltering {
                Refiltering::Always => false,
                Refiltering::StockPeers => peer.stats.fanwire,
                Refiltering::Never => true,
            };
            let inbox = socket.inboxes.open(peer.stats.id, peer.attachment.id, queue, is_matched);
            socket.inboxes.set_origin(inbox, opened.origin);
            peer.inbox = Some(inbox);
        }
        // A group subscribes by opening.
        if peer.can.wants_everything {
            self.routing.route_staged(Writing::AtFlush);
        }
        let Routing { pattern, peers, .. } = &mut self.routing;
        pattern.behaviour_mut().on_open(key, peers);
        peers.write(key);
    }

    #[cold]
    fn remove_peer(&mut self, key: PeerKey, reason: Reason) {
        self.routing.route_staged(Writing::AtFlush);
        let Routing { pattern, peers, .. } = &mut self.routing;
        if pattern.publish_mut().is_some_and(|publish| publish.begin_retiring(key, peers)) {
            return;
        }
        pattern.behaviour_mut().on_leaving(key, &reason, peers);
        let stats = peers.close(key, &reason);
        pattern.behaviour_mut().forget_peer(key, peers);
        let peer = peers.remove(key, stats, reason.clone());
        self.endpoints.on_peer_removed(key, &peer, reason, &mut self.routing);
    }
}
