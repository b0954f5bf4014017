//! A node's status, for its metrics and for those who ask.

use std::time::Instant;

use fanwire_node_proto::status::{FRESH, NodeStatus};
use fanwire_node_proto::{Core, NodeId, NodeStats};
use fanwire_socket::PeerId;
use fanwire_socket::inner::PeerSender;

use super::Runtime;
use crate::lock;

/// Nobody is answered on a connection where more waits than data alone accounts for.
const BACKLOG: usize = 8 << 20;

/// The last status, and when it was made.
#[derive(Debug, Default)]
pub(super) struct Answering(Option<(Instant, NodeStatus)>);

impl Answering {
    /// The answer names `node`.
    pub(super) fn answer(
        &mut self,
        runtime: &Runtime,
        core: &Core,
        (sender, peer): (&PeerSender, PeerId),
        node: NodeId,
    ) {
        if sender.backlog(peer) > BACKLOG {
            return;
        }
        self.0.take_if(|(made, _)| made.elapsed() > FRESH);
        let (_, status) = self.0.get_or_insert_with(|| {
            let status = runtime.status_of(core).1;
            (Instant::now(), status)
        });
        sender.send_to(peer, &status.answer(node));
    }
}

impl Runtime {
    pub(crate) fn status(&self) -> (NodeStats, NodeStatus) {
        let (stats, status) = self.status_of(&lock(&self.core));
        (self.with_discovery(stats), status)
    }

    fn status_of(&self, core: &Core) -> (NodeStats, NodeStatus) {
        let mut state = lock(&self.publishing);
        let (stats, mut status) = core.status(&mut state.publisher, Instant::now());
        let groups = Vec::from_iter(
            state.publisher.wire().groups.values().map(|(socket, ..)| socket.downgrade()),
        );
        drop(state);
        for socket in groups.iter().chain([&self.client]).filter_map(|socket| socket.stats()) {
            status.figures.naks += socket.naks;
            status.figures.repairs += socket.repairs;
        }
        (stats, status)
    }
}
