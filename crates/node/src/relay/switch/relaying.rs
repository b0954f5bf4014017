//! Carrying the circuits. Nothing on one is dropped: where there is no room, both ends are told that it
//! has ended, and the subscriber dials again from where it was.

use std::time::{Duration, Instant};

use super::{Ports, Report, Switch};
use crate::NodeId;
use crate::protocol::BATCH;
use crate::relay::message::{Circuit, Group, MAX_COPIES, Message};
use crate::relay::{ConnId, MAX_CLIENTS};
use crate::wire::Fields;

const REPORT_PERIOD: Duration = Duration::from_secs(10);

/// A connection, and its node.
type Sender = (ConnId, NodeId);

impl<P: Ports> Switch<P> {
    pub(super) fn ask(&mut self, (conn, node): Sender, circuit: Circuit, request: &[u8]) {
        match self.registry.partner(conn, circuit.node) {
            Some(to) if self.post.load(to) <= self.limits.queue => {
                self.post.put_with(
                    to,
                    Message::Ask { circuit: Circuit { node, ..circuit }, request },
                    [],
                );
            }
            _ => {
                self.hang_up(node, circuit, true);
                self.post.put(conn, Message::HangUp { circuit, to_publisher: false });
            }
        }
    }

    /// Tells the other end of one of a node's circuits.
    pub(super) fn hang_up(&mut self, node: NodeId, circuit: Circuit, to_publisher: bool) {
        let from = self.registry.conn_of(node);
        if let Some(to) = from.and_then(|from| self.registry.partner(from, circuit.node)) {
            self.post
                .put(to, Message::HangUp { circuit: Circuit { node, ..circuit }, to_publisher });
        }
    }

    /// Sends each seat one batch, with the items of all groups that name it.
    pub(super) fn share(
        &mut self,
        from: Sender,
        urgent: bool,
        groups: &[u8],
        now: Instant,
    ) -> Option<()> {
        let mut copies = std::mem::take(&mut self.copies);
        let (mut fields, seats) = (Fields(groups), self.sessions.get(&from.0)?.seats.len());
        while !fields.0.is_empty() {
            let (group, mut least) = (Group::parse(&mut fields)?, 0);
            let end = groups.len() - fields.0.len();
            for range in group.seats() {
                let fits = copies.len() + range.len() <= MAX_COPIES + MAX_CLIENTS;
                let is_sound = (least..seats).contains(&range.start) && range.end <= seats;
                (fits && is_sound && end <= self.limits.largest + 2 * BATCH).then_some(())?;
                least = range.end;
                copies.extend(range.map(|seat| (seat, end - group.items.len(), end)));
            }
        }
        copies.sort_unstable();
        for copies in copies.chunk_by(|a, b| a.0 == b.0) {
            let pieces = copies.iter().map(|&(_, start, end)| &groups[start..end]);
            self.copy(from, copies[0].0, urgent, pieces, now);
        }
        copies.clear();
        self.copies = copies;
        Some(())
    }

    fn copy<'a>(
        &mut self,
        (conn, node): Sender,
        seat: usize,
        urgent: bool,
        pieces: impl Iterator<Item = &'a [u8]>,
        now: Instant,
    ) -> Option<()> {
        let seat = &mut self.sessions.get_mut(&conn)?.seats[seat];
        let circuit = (*seat)?;
        let to = self.registry.partner(conn, circuit.node);
        if let Some(to) = to.filter(|&to| self.post.load(to) <= self.limits.queue) {
            let batch = Message::Batch { circuit: Circuit { node, ..circuit }, urgent, items: &[] };
            self.post.put_with(to, batch, pieces);
            return Some(());
        }
        *seat = None;
        self.hang_up(node, circuit, false);
        self.post.put(conn, Message::HangUp { circuit, to_publisher: true });
        let (slow, reported) =
            to.zip(self.sessions.get_mut(&to?).map(|session| &mut session.reported))?;
        if reported.is_none_or(|at| now >= at + REPORT_PERIOD) {
            *reported = Some(now);
            let node = self.registry.describe(slow);
            self.reports.push(Report::Trouble(format!(
                "{node} is slow: its queue is full, so its publishers' histories hold the rest"
            )));
        }
        Some(())
    }
}
