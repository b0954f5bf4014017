//! Carries the circuits between subscribers and publishers.
//!
//! The broker never drops a message from a circuit that stays open. When there is no room, it tells
//! both ends that the circuit has ended, and the subscriber dials again and resumes. A circuit ends
//! only once and carries nothing afterwards, so one node cannot make messages pile up for another.

use std::ops::Range;
use std::time::{Duration, Instant};

use bytes::Bytes;
use fanwire_node_proto::NodeId;
use fanwire_node_proto::encoding::Fields;
use fanwire_node_proto::protocol::relay::{Circuit, MAX_CLIENTS, MAX_COPIES, Message, Part};
use fanwire_node_proto::protocol::{BATCH, ConnId, Head, MAX_WINDOW};

use super::Violation;
use super::outboxes::{Outboxes, Ports};
use super::registry::{CircuitState, Registry};

/// A value that is larger than a window travels in pieces. So no share is longer than this, and no subscriber has to take
/// more.
const MAX_SHARE: usize = MAX_WINDOW as usize + BATCH;
/// Items of this size lie in a buffer of their own, which is passed on instead of being copied.
const WORTH_SHARING: usize = 4 * BATCH;
/// A slow subscriber is reported at most this often.
const REPORT_PERIOD: Duration = Duration::from_secs(10);

/// Copies the items of publishers' shares to their subscribers, and counts the traffic.
#[derive(Debug, Default)]
pub(super) struct Relay {
    /// The copies that the present share asks for. The vector is kept for its memory.
    copies: Vec<ItemCopy>,
    pub(super) bytes_in: u64,
    pub(super) bytes_out: u64,
    /// The number of circuits that were ended because the subscriber's queue was full.
    pub(super) overflows: u64,
}

/// A `Share` message, with its sender.
#[derive(Debug, Clone, Copy)]
pub(super) struct Share<'a> {
    pub(super) conn: ConnId,
    pub(super) node: NodeId,
    /// The sender's circuits, indexed by alias.
    pub(super) aliases: &'a [Circuit],
    pub(super) head: Head,
    pub(super) parts: &'a [u8],
    /// The buffer that the parts lie in, if it may be kept.
    pub(super) buffer: Option<&'a Bytes>,
}

/// Some bytes of a share that go to one alias.
#[derive(Debug)]
struct ItemCopy {
    alias: usize,
    bytes: Range<usize>,
}

impl Relay {
    /// Sends each alias one batch, with the items of all parts that name it. Returns the subscribers
    /// that are to be reported as slow.
    pub(super) fn share(
        &mut self,
        share: Share<'_>,
        registry: &mut Registry,
        outboxes: &mut Outboxes<impl Ports>,
        now: Instant,
    ) -> Result<Vec<ConnId>, Violation> {
        let Share { conn, node, head, .. } = share;
        self.bytes_in += share.parts.len() as u64;
        let mut copies = std::mem::take(&mut self.copies);
        list_copies(share, &mut copies).ok_or("it has sent a malformed share")?;
        let mut slow = Vec::new();
        for copies in copies.chunk_by(|a, b| a.alias == b.alias) {
            let circuit = share.aliases[copies[0].alias];
            let Some(to) = registry.conn_of(circuit.node) else { continue };
            let Some(subscriber) = registry.nodes.get_mut(&to) else { continue };
            if subscriber.circuits.get(&conn) != Some(&CircuitState::open(circuit.serial)) {
                continue;
            }
            if outboxes.has_room(to) {
                let mut pieces = copies.iter().map(|copy| &share.parts[copy.bytes.clone()]);
                self.bytes_out += copies.iter().map(|copy| copy.bytes.len() as u64).sum::<u64>();
                let circuit = Circuit { node, ..circuit };
                let batch = Message::Batch { circuit, head, items: &[] };
                match share.buffer.zip(pieces.clone().next_back()) {
                    Some((buffer, last)) if last.len() >= WORTH_SHARING => {
                        pieces.next_back();
                        outboxes.send_with_tail(to, batch, pieces, &buffer.slice_ref(last));
                    }
                    _ => outboxes.put_with(to, batch, pieces),
                }
                continue;
            }
            self.overflows += 1;
            if subscriber.reported_slow.is_none_or(|at| now >= at + REPORT_PERIOD) {
                subscriber.reported_slow = Some(now);
                slow.push(to);
            }
            subscriber
                .circuits
                .insert(conn, CircuitState { serial: circuit.serial, is_open: false });
            outboxes.put(
                to,
                Message::HangUp { circuit: Circuit { node, ..circuit }, to_publisher: false },
            );
            outboxes.put(conn, Message::HangUp { circuit, to_publisher: true });
        }
        copies.clear();
        self.copies = copies;
        Ok(slow)
    }
}

/// Lists the copies that a share asks for, ordered by alias. Returns `None` if the share is
/// malformed.
fn list_copies(share: Share<'_>, copies: &mut Vec<ItemCopy>) -> Option<()> {
    let mut fields = Fields(share.parts);
    let alias_count = share.aliases.len();
    while !fields.0.is_empty() {
        let part = Part::parse(&mut fields)?;
        let end = share.parts.len() - fields.0.len();
        let start = end - part.items.len();
        let mut lowest_alias = 0;
        for range in part.aliases() {
            let is_valid =
                (lowest_alias..alias_count).contains(&range.start) && range.end <= alias_count;
            if !is_valid || end > MAX_SHARE || copies.len() + range.len() > MAX_COPIES + MAX_CLIENTS
            {
                return None;
            }
            lowest_alias = range.end;
            copies.extend(range.map(|alias| ItemCopy { alias, bytes: start..end }));
        }
    }
    copies.sort_unstable_by_key(|copy| (copy.alias, copy.bytes.start));
    Some(())
}

/// Forwards a subscriber's request to the connection of its `publisher`. A request with a new
/// serial number opens a circuit.
pub(super) fn forward_request(
    (conn, node): (ConnId, NodeId),
    publisher: ConnId,
    circuit: Circuit,
    request: &[u8],
    registry: &mut Registry,
    outboxes: &mut Outboxes<impl Ports>,
) {
    let Some(subscriber) = registry.nodes.get_mut(&conn) else { return };
    let serial = circuit.serial;
    let last = subscriber.circuits.get(&publisher).copied();
    let has_ended =
        |last: CircuitState| serial < last.serial || (serial == last.serial && !last.is_open);
    if last.is_some_and(has_ended) {
        return;
    }
    let is_open = outboxes.has_room_for_request(publisher, request.len());
    subscriber.circuits.insert(publisher, CircuitState { serial, is_open });
    if is_open {
        outboxes.put_with(
            publisher,
            Message::Ask { circuit: Circuit { node, serial }, request },
            [],
        );
        return;
    }
    outboxes.put(conn, Message::HangUp { circuit, to_publisher: false });
    if let Some(CircuitState { serial, is_open: true }) = last {
        outboxes.put(
            publisher,
            Message::HangUp { circuit: Circuit { node, serial }, to_publisher: true },
        );
    }
}

/// Ends one of a node's circuits, and tells the other end.
pub(super) fn hang_up(
    (conn, node): (ConnId, NodeId),
    circuit: Circuit,
    to_publisher: bool,
    registry: &mut Registry,
    outboxes: &mut Outboxes<impl Ports>,
) {
    let Some(to) = registry.conn_of(circuit.node) else { return };
    let (subscriber, publisher) = if to_publisher { (conn, to) } else { (to, conn) };
    if let Some(subscriber) = registry.nodes.get_mut(&subscriber)
        && let Some(state) = subscriber.circuits.get_mut(&publisher)
        && *state == CircuitState::open(circuit.serial)
    {
        state.is_open = false;
        outboxes.put(to, Message::HangUp { circuit: Circuit { node, ..circuit }, to_publisher });
    }
}
