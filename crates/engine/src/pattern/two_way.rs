//! A broker's socket: a subscriber to the peers that publish, and a publisher to all others.

use fanwire_core::Reason;

use super::behaviour::{Behaviour, Credit};
use super::publish::Publish;
use super::subscribe::Subscribe;
use crate::keys::{EndpointKey, PeerKey};
use crate::peers::{Peers, Writing};
use crate::queue::Run;

#[derive(Debug, Default)]
pub(crate) struct TwoWay {
    pub(super) publish: Publish,
    pub(super) subscribe: Subscribe,
}

impl TwoWay {
    /// The half that deals with a peer.
    fn half_for(&mut self, key: PeerKey, peers: &Peers) -> &mut dyn Behaviour {
        if peers[key].publishes() { &mut self.subscribe } else { &mut self.publish }
    }
}

impl Behaviour for TwoWay {
    fn route(&mut self, run: Run<'_>, writing: Writing, peers: &mut Peers) {
        self.publish.route(run, writing, peers);
    }

    fn credit(&self, peers: &Peers) -> Credit {
        self.publish.credit(peers)
    }

    fn has_room(&self, topic: Option<&[u8]>, len: usize, peers: &Peers) -> bool {
        self.publish.has_room(topic, len, peers)
    }

    fn on_open(&mut self, key: PeerKey, peers: &mut Peers) {
        self.half_for(key, peers).on_open(key, peers);
    }

    fn on_messages(&mut self, key: PeerKey, run: Run<'_>, peers: &mut Peers) {
        self.half_for(key, peers).on_messages(key, run, peers);
    }

    fn on_leaving(&mut self, key: PeerKey, reason: &Reason, peers: &mut Peers) {
        self.half_for(key, peers).on_leaving(key, reason, peers);
    }

    fn forget_peer(&mut self, key: PeerKey, peers: &mut Peers) {
        self.half_for(key, peers).forget_peer(key, peers);
    }

    fn forget_endpoint(&mut self, endpoint: EndpointKey) {
        self.subscribe.forget_endpoint(endpoint);
    }
}
