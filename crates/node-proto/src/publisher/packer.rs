//! Packs items into batches for connections and groups, or into shares for the brokers.

use std::collections::BTreeMap;
use std::time::Instant;

use bytes::Bytes;
use fanwire_core::{Endpoint, Error};

use super::log::Stamp;
use super::peer::{Alias, Peer, PeerIndex, Route};
use super::table::Peers;
use super::uplink::{Priority, Uplink};
use super::window::Load;
use crate::NodeId;
use crate::protocol::relay::Message;
use crate::protocol::{
    BATCH, Batch, ConnId, GroupPlace, Head, Urgency, seal, seal_with_tail, set_head,
};

/// A batch on a group is sent once it is this long, since losing any one packet loses the whole
/// batch.
const GROUP_BATCH: usize = 48 * 1024;
/// Items of at least this size are sent as a batch of their own, which saves copying them.
pub(super) const WORTH_A_BATCH: usize = 16 * 1024;

/// The transport that a publisher sends through. None of these methods waits.
pub trait Transport {
    /// Sends whole frames to a subscriber or a broker. None is dropped while the connection lasts.
    fn send(&mut self, conn: ConnId, frames: &[u8]);

    /// Like [`Self::send`], for frames whose last one ends with `tail`. That should not be copied.
    fn send_with_tail(&mut self, conn: ConnId, head: &[u8], tail: &Bytes) {
        self.send(conn, &[head, tail].concat());
    }

    /// Whether the subscriber on a connection would read `value` where it lies, so that its size costs no time.
    fn reads_in_place(&self, _conn: ConnId, _value: &Bytes) -> bool {
        false
    }

    /// Notes that the subscriber on a connection does not mind if its frames wait for a few milliseconds.
    fn on_patient(&mut self, _conn: ConnId) {}

    /// Prepares to send to a multicast group.
    fn open_group(&mut self, group: &Endpoint) -> Result<(), Error>;

    /// Releases a group that is no longer used.
    fn close_group(&mut self, group: &Endpoint);

    /// Sends one frame to a group.
    fn send_to_group(&mut self, group: &Endpoint, frame: &[u8]);

    /// Whether a group's queue can take another frame.
    fn group_has_room(&self, group: &Endpoint) -> bool;

    /// Whether there are plain subscribers, which are ZeroMQ sockets and not nodes.
    fn has_plain(&self) -> bool {
        false
    }

    /// Whether the queues of the plain subscribers can take more.
    fn plain_has_room(&self) -> bool {
        true
    }

    /// Gives each topic and value to the plain subscribers that want it. Returns how many were
    /// wanted.
    fn send_plain<'a>(&mut self, _messages: impl Iterator<Item = (&'a str, &'a [u8])>) -> u64 {
        0
    }

    /// Like [`Self::send_plain`], for one large value. That should not be copied.
    fn send_plain_large(&mut self, topic: &str, value: &Bytes) -> u64 {
        self.send_plain([(topic, &value[..])].into_iter())
    }
}

#[derive(Debug)]
pub(super) struct Packer<T> {
    pub(super) transport: T,
    pub(super) publisher: NodeId,
    /// Every batch is at least this urgent.
    pub(super) urgency: Urgency,
    /// The present time.
    pub(super) now: Instant,
    /// The publisher's clock at `now`.
    pub(super) clock: Stamp,
    /// The number of messages that have been sent, counted once for each peer.
    pub(super) transmitted: u64,
    pub(super) uplinks: BTreeMap<ConnId, Uplink>,
    /// The batch that is being written.
    frame: Vec<u8>,
    /// Where that batch goes, and how urgent it is.
    to: Option<(Target, Urgency)>,
    /// The brokers and aliases that the present items go to.
    aliases: Vec<(ConnId, u32, Urgency)>,
    numbers: Vec<u32>,
}

#[derive(Debug)]
enum Target {
    Conn(ConnId),
    Group(u32, Endpoint),
}

impl<T: Transport> Packer<T> {
    pub(super) fn new(transport: T, publisher: NodeId, urgency: Urgency, now: Instant) -> Self {
        Self {
            transport,
            publisher,
            urgency,
            now,
            clock: 0,
            transmitted: 0,
            uplinks: Default::default(),
            frame: Default::default(),
            to: None,
            aliases: Default::default(),
            numbers: Default::default(),
        }
    }

    /// Sets the present time, for a publisher that was `created` then. The clock never shows the
    /// same reading twice, so whatever is sealed after a batch has a later stamp than that batch.
    pub(super) fn advance(&mut self, created: Instant, now: Instant) {
        self.now = self.now.max(now);
        self.clock = (self.clock + 1).max((self.now - created).as_nanos() as u64);
    }

    /// Returns the bytes that a peer can be sent now.
    pub(super) fn room(&self, peer: &Peer, priority: Priority) -> usize {
        match &peer.route {
            Route::Direct(_) => peer.window.room(),
            Route::Relayed(alias) => {
                peer.window.room().min(self.uplink_room(alias.broker, priority))
            }
            Route::Group(group) => {
                let has_room = self.is_writing_to(group.number)
                    || self.transport.group_has_room(&group.endpoint);
                if has_room { GROUP_BATCH } else { 0 }
            }
            Route::Away { .. } => 0,
        }
    }

    pub(super) fn uplink_window(&self, broker: ConnId) -> usize {
        self.uplinks.get(&broker).map_or(0, Uplink::window_size)
    }

    pub(super) fn uplink_room(&self, broker: ConnId, priority: Priority) -> usize {
        self.uplinks.get(&broker).map_or(0, |uplink| uplink.room(priority))
    }

    /// Sends whole items to some peers. Each broker is sent the items only once.
    pub(super) fn put(&mut self, peers: &mut Peers, to: &[PeerIndex], items: &[u8], load: Load) {
        self.transmitted += load.messages * to.len() as u64;
        for &index in to {
            let peer = &mut peers[index];
            match &mut peer.route {
                &mut Route::Direct(conn) => {
                    let urgency = peer.window.on_send(items.len(), load, self.now);
                    self.put_direct(conn, items, urgency);
                }
                &mut Route::Relayed(Alias { broker, number, .. }) => {
                    self.aliases.push((
                        broker,
                        number,
                        peer.window.on_send(items.len(), load, self.now),
                    ));
                }
                Route::Group(group) => {
                    if !self.is_writing_to(group.number) {
                        let target = Target::Group(group.number, group.endpoint.clone());
                        self.begin(target, Some((group.number, group.batches)));
                        group.batches += 1;
                    }
                    group.on_send(load.earliest);
                    self.frame.extend_from_slice(items);
                    if self.frame.len() >= GROUP_BATCH {
                        self.finish_batch();
                    }
                }
                Route::Away { .. } => {}
            }
        }
        self.share(items, None);
    }

    /// Like [`Self::put`], for items whose last one ends with `tail`. That ends its batch, and is not copied. No
    /// peer may be a group.
    pub(super) fn put_with_tail(
        &mut self,
        peers: &mut Peers,
        to: &[PeerIndex],
        (items, tail): (&[u8], &Bytes),
        load: Load,
    ) {
        self.transmitted += load.messages * to.len() as u64;
        let len = items.len() + tail.len();
        for &index in to {
            let peer = &mut peers[index];
            match peer.route {
                Route::Direct(conn) => {
                    let urgency = peer.window.on_send(len, load, self.now);
                    self.put_direct(conn, items, urgency);
                    let urgency = self.to.take().map_or(urgency, |(_, most)| most);
                    let head = self.head(urgency);
                    seal_with_tail(&mut self.frame, tail.len());
                    set_head(&mut self.frame, head);
                    self.transport.send_with_tail(conn, &self.frame, tail);
                    self.frame.clear();
                }
                Route::Relayed(Alias { broker, number, .. }) => {
                    self.aliases.push((broker, number, peer.window.on_send(len, load, self.now)));
                }
                Route::Group(_) | Route::Away { .. } => {}
            }
        }
        self.share(items, Some(tail));
    }

    /// Starts a batch in the empty buffer `frame`, for [`Self::put_batch`]. Returns where its items
    /// start.
    pub(super) fn begin_batch(&self, frame: &mut Vec<u8>) -> usize {
        Batch {
            publisher: self.publisher,
            head: Head::default(),
            group: None,
            items: &[],
            buffer: None,
        }
        .put(frame);
        frame.len()
    }

    /// Like [`Self::put`], for the items from `start` on in a frame. A long frame is sent in place,
    /// without a copy.
    pub(super) fn put_batch(
        &mut self,
        peers: &mut Peers,
        to: &[PeerIndex],
        (frame, start): (&mut [u8], usize),
        load: Load,
    ) {
        let len = frame.len() - start;
        if let ([index], WORTH_A_BATCH..) = (to, len)
            && let Route::Direct(conn) = peers[*index].route
        {
            self.finish_batch();
            let urgency = peers[*index].window.on_send(len, load, self.now);
            seal(frame);
            set_head(frame, self.head(urgency));
            self.transmitted += load.messages;
            return self.transport.send(conn, frame);
        }
        self.put(peers, to, &frame[start..], load);
    }

    /// Sends a batch with no items, which carries the clock and asks for an acknowledgement.
    pub(super) fn put_empty(&mut self, route: &Route) {
        match *route {
            Route::Direct(conn) => self.put_direct(conn, &[], Urgency::Leisurely),
            Route::Relayed(alias) => {
                self.aliases.push((alias.broker, alias.number, Urgency::Leisurely))
            }
            Route::Group(_) | Route::Away { .. } => {}
        }
        self.share(&[], None);
    }

    pub(super) fn put_message(&mut self, broker: ConnId, message: Message<'_>) {
        if let Some(uplink) = self.uplinks.get_mut(&broker) {
            make_room(broker, uplink, 0, &mut self.transport, self.now);
            uplink.put_message(message);
        }
    }

    /// Sends all batches and shares that have gathered.
    pub(super) fn finish(&mut self) {
        self.finish_batch();
        for (&broker, uplink) in &mut self.uplinks {
            make_room(broker, uplink, BATCH, &mut self.transport, self.now);
        }
    }

    fn head(&self, urgency: Urgency) -> Head {
        Head { urgency: urgency.max(self.urgency), clock: self.clock }
    }

    fn is_writing_to(&self, group: u32) -> bool {
        matches!(self.to, Some((Target::Group(open, _), _)) if open == group)
    }

    fn put_direct(&mut self, conn: ConnId, items: &[u8], urgency: Urgency) {
        let goes_on = matches!(self.to, Some((Target::Conn(open), _)) if open == conn);
        if !goes_on || self.frame.len() + items.len() > BATCH {
            self.begin(Target::Conn(conn), None);
        }
        self.frame.extend_from_slice(items);
        if let Some((_, most)) = &mut self.to {
            *most = urgency.max(*most);
        }
    }

    /// Adds the items to the brokers' shares, for the aliases that have been noted. A `tail` belongs to the last item, and
    /// has the share sent at once.
    fn share(&mut self, items: &[u8], tail: Option<&Bytes>) {
        self.aliases.sort_unstable();
        for aliases in self.aliases.chunk_by(|a, b| a.0 == b.0) {
            let urgency = aliases.iter().map(|&(.., urgency)| urgency).max().unwrap_or_default();
            let broker = aliases[0].0;
            let head = self.head(urgency);
            let Some(uplink) = self.uplinks.get_mut(&broker) else { continue };
            self.numbers.clear();
            self.numbers.extend(aliases.iter().map(|&(_, number, _)| number));
            let len = items.len() + tail.map_or(0, Bytes::len);
            make_room(broker, uplink, len, &mut self.transport, self.now);
            uplink.share(&self.numbers, items, head);
            if let Some(tail) = tail {
                uplink.end_share(tail.len());
                uplink.on_send(self.now);
                self.transport.send_with_tail(broker, &uplink.out, tail);
                uplink.out.clear();
            }
        }
        self.aliases.clear();
    }

    fn begin(&mut self, target: Target, group: Option<GroupPlace>) {
        self.finish_batch();
        Batch { publisher: self.publisher, head: Head::default(), group, items: &[], buffer: None }
            .put(&mut self.frame);
        self.to = Some((target, Urgency::Leisurely));
    }

    fn finish_batch(&mut self) {
        let Some((target, urgency)) = self.to.take() else { return };
        let head = self.head(urgency);
        seal(&mut self.frame);
        set_head(&mut self.frame, head);
        match target {
            Target::Conn(conn) => self.transport.send(conn, &self.frame),
            Target::Group(_, endpoint) => self.transport.send_to_group(&endpoint, &self.frame),
        }
        self.frame.clear();
    }
}

/// Sends what an uplink has gathered, unless `len` more bytes fit beside it.
fn make_room(
    broker: ConnId,
    uplink: &mut Uplink,
    len: usize,
    transport: &mut impl Transport,
    now: Instant,
) {
    if !uplink.out.is_empty() && uplink.is_full(len) {
        uplink.on_send(now);
        transport.send(broker, &uplink.out);
        uplink.out.clear();
        uplink.out.shrink_to(4 * BATCH);
    }
}
