//! A node's status, for its metrics and for those who ask.

use std::time::Instant;

use fanwire_socket::PeerId;
use fanwire_socket::compat::Courier;

use super::Runtime;
use crate::protocol::relay::Message;
use crate::status::{FRESH, NodeFigures, NodeStatus};
use crate::{NodeId, NodeStats, lock};

/// Nobody is answered on a connection where more waits than data alone accounts for.
const BACKLOG: usize = 8 << 20;

/// The last status, encoded.
#[derive(Debug, Default)]
pub(super) struct Answering(Option<(Instant, Vec<u8>)>);

impl Answering {
    /// The answer names `node`: to a broker the one that has asked, and otherwise this one.
    pub(super) fn answer(
        &mut self,
        runtime: &Runtime,
        courier: &Courier,
        peer: PeerId,
        node: NodeId,
    ) {
        if courier.backlog(peer) > BACKLOG {
            return;
        }
        self.0.take_if(|(made, _)| made.elapsed() > FRESH);
        let (_, status) = self.0.get_or_insert_with(|| {
            let status = runtime.status().1.encode();
            (Instant::now(), status)
        });
        let mut frame = Vec::new();
        Message::Status { node, status }.put(&mut frame);
        courier.send_to(peer, &frame);
    }
}

impl Runtime {
    pub(crate) fn status(&self) -> (NodeStats, NodeStatus) {
        let stats = self.stats();
        let NodeStats {
            published,
            transmitted,
            unconfirmed,
            overrun,
            stranded,
            received,
            lost,
            ..
        } = stats;
        let figures = NodeFigures {
            published,
            transmitted,
            unconfirmed,
            overrun,
            stranded,
            received,
            lost,
            ..NodeFigures::default()
        };
        let mut status = NodeStatus { age: self.born.elapsed(), figures, ..NodeStatus::default() };
        lock(&self.intake).describe(&mut status.figures);
        let mut state = lock(&self.publishing);
        state.outlet.flush(Instant::now());
        state.outlet.describe(&mut status);
        let groups =
            Vec::from_iter(state.outlet.wire().groups.values().map(|(socket, _)| socket.remote()));
        drop(state);
        for socket in groups.iter().chain([&self.client]).filter_map(|socket| socket.stats()) {
            status.figures.naks += socket.naks;
            status.figures.repairs += socket.repairs;
        }
        (stats, status)
    }
}
