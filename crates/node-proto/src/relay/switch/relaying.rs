//! Carrying the circuits. Nothing on one is dropped: where there is no room, both ends are told that it
//! has ended, and the subscriber dials again from where it was. A circuit ends once, and nothing passes on
//! it afterwards, so one node cannot make words pile up for another.

use std::time::{Duration, Instant};

use super::{Ports, Report, Switch};
use crate::NodeId;
use crate::protocol::relay::{Circuit, Group, MAX_CLIENTS, MAX_COPIES, Message};
use crate::protocol::{BATCH, ConnId, Head};
use crate::wire::Fields;

/// Large values travel in pieces, so no share is longer than this, and no subscriber has to take more.
const MAX_SHARE: usize = 4 * BATCH;
const REPORT_PERIOD: Duration = Duration::from_secs(10);

/// A connection, and its node.
type Sender = (ConnId, NodeId);

/// A subscriber's latest circuit to one publisher.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Line {
    serial: u64,
    is_open: bool,
}

impl<P: Ports> Switch<P> {
    pub(super) fn ask(
        &mut self,
        (conn, node): Sender,
        circuit: Circuit,
        request: &[u8],
    ) -> Option<()> {
        let (serial, refusal) = (circuit.serial, Message::HangUp { circuit, to_publisher: false });
        let Some(to) = self.registry.reach(conn, circuit.node) else {
            self.post.put(conn, refusal);
            return None;
        };
        self.owed.extend(self.registry.nodes[&to].owed.members.contains(&conn).then_some(to));
        let lines = &mut self.registry.nodes.get_mut(&conn)?.lines;
        let last = lines.get(&to).copied();
        if last.is_some_and(|last| serial < last.serial || (serial == last.serial && !last.is_open))
        {
            return None;
        }
        let is_open = self.post.has_room_for_request(to, request.len());
        lines.insert(to, Line { serial, is_open });
        if is_open {
            self.post.put_with(to, Message::Ask { circuit: Circuit { node, serial }, request }, []);
            return Some(());
        }
        self.post.put(conn, refusal);
        let circuit = Circuit { node, serial: last.filter(|last| last.is_open)?.serial };
        self.post.put(to, Message::HangUp { circuit, to_publisher: true });
        None
    }

    /// Ends one of a node's circuits, and tells the other end.
    pub(super) fn hang_up(
        &mut self,
        (conn, node): Sender,
        circuit: Circuit,
        to_publisher: bool,
    ) -> Option<()> {
        let to = self.registry.conn_of(circuit.node)?;
        let (subscriber, publisher) = if to_publisher { (conn, to) } else { (to, conn) };
        let line = self.registry.nodes.get_mut(&subscriber)?.lines.get_mut(&publisher);
        line.filter(|line| line.is_open && line.serial == circuit.serial)?.is_open = false;
        self.post.put(to, Message::HangUp { circuit: Circuit { node, ..circuit }, to_publisher });
        Some(())
    }

    /// Sends each seat one batch, with the items of all groups that name it.
    pub(super) fn share(
        &mut self,
        from: Sender,
        head: Head,
        groups: &[u8],
        now: Instant,
    ) -> Option<()> {
        self.figures.bytes_in += groups.len() as u64;
        let mut copies = std::mem::take(&mut self.copies);
        let (mut fields, seats) = (Fields(groups), self.sessions.get(&from.0)?.seats.len());
        while !fields.0.is_empty() {
            let (group, mut least) = (Group::parse(&mut fields)?, 0);
            let end = groups.len() - fields.0.len();
            for range in group.seats() {
                let fits = copies.len() + range.len() <= MAX_COPIES + MAX_CLIENTS;
                let is_sound = (least..seats).contains(&range.start) && range.end <= seats;
                (fits && is_sound && end <= MAX_SHARE).then_some(())?;
                least = range.end;
                copies.extend(range.map(|seat| (seat, end - group.items.len(), end)));
            }
        }
        copies.sort_unstable();
        for copies in copies.chunk_by(|a, b| a.0 == b.0) {
            let pieces = copies.iter().map(|&(_, start, end)| &groups[start..end]);
            self.copy(from, copies[0].0, head, pieces, now);
        }
        copies.clear();
        self.copies = copies;
        Some(())
    }

    fn copy<'a>(
        &mut self,
        (conn, node): Sender,
        seat: usize,
        head: Head,
        pieces: impl Iterator<Item = &'a [u8]> + Clone,
        now: Instant,
    ) -> Option<()> {
        let circuit = self.sessions.get(&conn)?.seats[seat];
        let to = self.registry.conn_of(circuit.node)?;
        let subscriber = self.registry.nodes.get(&to)?;
        subscriber.lines.get(&conn).filter(|line| line.is_open && line.serial == circuit.serial)?;
        let len = pieces.clone().map(<[u8]>::len).sum::<usize>();
        if self.post.load(to) <= self.limits.queue {
            let batch = Message::Batch { circuit: Circuit { node, ..circuit }, head, items: &[] };
            self.post.put_with(to, batch, pieces);
            self.figures.bytes_out += len as u64;
            return Some(());
        }
        self.hang_up((conn, node), circuit, false);
        self.post.put(conn, Message::HangUp { circuit, to_publisher: true });
        self.figures.overflows += 1;
        let reported = &mut self.sessions.get_mut(&to)?.reported;
        if reported.is_none_or(|at| now >= at + REPORT_PERIOD) {
            *reported = Some(now);
            let node = self.registry.describe(to);
            self.reports.push(Report::Trouble(format!(
                "{node} is slow: its queue is full, so its publishers' histories hold the rest"
            )));
        }
        Some(())
    }
}
