//! The outgoing queues of a socket that does not publish.
//!
//! A channel is RFC 28's "double queue". That of an accepted peer lasts as long as its connection.
//! That of a `connect` is there from the start and through every reconnect, and holds its messages
//! while there is no peer to do so.

use std::collections::HashMap;
use std::mem;

use bytes::Bytes;
use fanwire_zmtp::SocketType;
use slab::Slab;

use crate::engine::Engine;
use crate::engine::state::attachment::Role;
use crate::queue::Queue;
use crate::{Reason, RoutingId};

#[derive(Debug, Default)]
pub(in crate::engine) struct Channels {
    pub(super) slots: Slab<Channel>,
    /// Whose turn is next.
    pub(super) cursor: usize,
    pub(super) routes: HashMap<Bytes, usize>,
    /// Messages that were accepted just as the last channel went. The next one gets them.
    pub(super) strays: Option<Queue>,
    opened: u64,
}

#[derive(Debug)]
pub(super) struct Channel {
    /// Unlike its key, this is never used again.
    pub(super) id: u64,
    pub(super) place: Place,
    routing_id: Option<Bytes>,
    /// This end chose the routing id, and the peer has no say.
    named_here: bool,
}

#[derive(Debug)]
pub(super) enum Place {
    Peer(usize),
    Parked(Queue),
}

impl Channels {
    pub(in crate::engine) fn len(&self) -> usize {
        self.slots.len()
    }

    /// The queues that no peer has.
    pub(in crate::engine) fn parked_queues(&mut self) -> impl Iterator<Item = &mut Queue> {
        let parked = self.slots.iter_mut().filter_map(|(_, channel)| match &mut channel.place {
            Place::Parked(queue) => Some(queue),
            Place::Peer(_) => None,
        });
        parked.chain(&mut self.strays)
    }
}

impl Engine {
    /// Gives a new `connect` its channel, if messages can be meant for it before it has a peer.
    pub(in crate::engine) fn reserve_channel(&mut self, origin: usize) {
        let quirks = &self.options.quirks;
        let name = quirks.connect_routing_id.clone().filter(|_| self.addresses());
        let wanted = match self.socket_type {
            SocketType::Pair if !self.channels.slots.is_empty() => false,
            SocketType::Stream => true,
            _ => name.is_some() || (self.deals() && !quirks.immediate),
        };
        if wanted {
            let key = self.open_channel(name.map(Bytes::from));
            self.channels.slots[key].named_here = true;
            self.attachments[origin].channel = Some(key);
        }
    }

    /// The routing id of the newest channel.
    pub(crate) fn newest_route(&self) -> Option<RoutingId> {
        let newest =
            self.channels.slots.iter().map(|(_, channel)| channel).max_by_key(|channel| channel.id);
        newest?.routing_id.clone().map(RoutingId)
    }

    /// Gives a peer that has announced `identity` its channel. Returns that one's id and routing id.
    pub(in crate::engine) fn join_channel(
        &mut self,
        key: usize,
        identity: &[u8],
    ) -> Result<(u64, RoutingId), Reason> {
        let origin = self.peers[key].origin;
        if (!self.deals() && !self.addresses()) || self.attachments[origin].is_parting() {
            return Ok(Default::default());
        }
        self.end_graces();
        let name = Some(identity)
            .filter(|name| !name.is_empty() && self.socket_type == SocketType::Router);
        let renamed = |channel: &Channel| {
            !channel.named_here
                && name.is_some_and(|name| channel.routing_id.as_deref() != Some(name))
        };
        if self.attachments[origin].channel.is_some_and(|kept| renamed(&self.channels.slots[kept]))
        {
            self.release_channel(origin);
        }
        let slot = match self.attachments[origin].channel {
            Some(kept) => kept,
            None => {
                self.make_way(name)?;
                self.open_channel(name.map(Bytes::copy_from_slice))
            }
        };
        let attachment = &mut self.attachments[origin];
        if matches!(attachment.role, Role::Dialer(_)) && !attachment.options.quirks.immediate {
            attachment.channel = Some(slot);
        }
        let (channel, peer) = (&mut self.channels.slots[slot], &mut self.peers[key]);
        if let Place::Parked(queue) = mem::replace(&mut channel.place, Place::Peer(key)) {
            (peer.info.sent, peer.outbox) = (queue.messages() as u64, queue);
        }
        peer.channel = Some(slot);
        Ok((channel.id, RoutingId(channel.routing_id.clone().unwrap_or_default())))
    }

    /// Fails if a newcomer's place is taken.
    fn make_way(&mut self, name: Option<&[u8]>) -> Result<(), Reason> {
        if self.socket_type == SocketType::Pair && !self.channels.slots.is_empty() {
            return Err(Reason::Protocol(
                "a PAIR socket has one peer, and this is a second".into(),
            ));
        }
        let Some((name, &holder)) =
            name.and_then(|name| Some((name, self.channels.routes.get(name)?)))
        else {
            return Ok(());
        };
        let channel = &mut self.channels.slots[holder];
        match channel.place {
            Place::Peer(key) if self.options.quirks.router_handover => {
                (channel.routing_id, _) = (None, self.channels.routes.remove(name));
                self.doom(key, Reason::Protocol("a newer peer has taken its routing id".into()));
            }
            Place::Parked(_) if !channel.named_here => {
                (channel.routing_id, _) = (None, self.channels.routes.remove(name));
            }
            _ => return Err(Reason::Protocol("another peer has its routing id".into())),
        }
        Ok(())
    }

    /// A peer is going. If its endpoint will dial again, what is queued waits for that.
    pub(in crate::engine) fn leave_channel(&mut self, key: usize) {
        self.route_staged(false);
        let empty = self.send_queue();
        let peer = &mut self.peers[key];
        let Some(slot) = peer.channel.take() else { return };
        if self.attachments[peer.origin].channel == Some(slot) {
            peer.info.sent -= peer.outbox.messages() as u64;
            self.channels.slots[slot].place = Place::Parked(mem::replace(&mut peer.outbox, empty));
        } else {
            self.close_channel(slot);
        }
    }

    /// An endpoint will dial no more. What is parked for it is lost.
    pub(in crate::engine) fn release_channel(&mut self, origin: usize) {
        let slot = self.attachments[origin].channel.take();
        if let Some(slot) =
            slot.filter(|&slot| matches!(self.channels.slots[slot].place, Place::Parked(_)))
        {
            self.close_channel(slot);
        }
    }

    /// An endpoint is to get no new messages. It holds on to what is parked for it.
    pub(in crate::engine) fn withdraw_channel(&mut self, origin: usize) {
        let empty = self.send_queue();
        let attachment = &mut self.attachments[origin];
        if let Some(slot) = attachment.channel
            && let Place::Parked(queue) = &mut self.channels.slots[slot].place
        {
            attachment.held = Some(mem::replace(queue, empty));
        }
        self.release_channel(origin);
    }

    /// Whether messages wait for an endpoint's next peer.
    pub(in crate::engine) fn is_awaited(&self, origin: usize) -> bool {
        let attachment = &self.attachments[origin];
        let queue = match attachment.role {
            Role::Dialer(_) if attachment.is_parting() => attachment.held.as_ref(),
            _ => attachment.channel.map(|slot| self.queue_of(slot)),
        };
        queue.is_some_and(|queue| queue.messages() > 0)
    }

    /// Gives up on the messages that have no channel.
    pub(in crate::engine) fn abandon_strays(&mut self) {
        let messages = self.channels.strays.take().map_or(0, |strays| strays.messages());
        self.count_unsent(messages as u64);
    }

    pub(super) fn queue_of(&self, slot: usize) -> &Queue {
        match &self.channels.slots[slot].place {
            Place::Peer(key) => &self.peers[*key].outbox,
            Place::Parked(queue) => queue,
        }
    }

    fn open_channel(&mut self, name: Option<Bytes>) -> usize {
        let queue = self.channels.strays.take().unwrap_or_else(|| self.send_queue());
        let (addresses, channels) = (self.addresses(), &mut self.channels);
        channels.opened += 1;
        // As in libzmq, a name that is made up is a zero and four more bytes.
        let mut made_up = std::iter::repeat_with(|| {
            Bytes::from([&[0][..], &fastrand::u32(..).to_be_bytes()].concat())
        });
        let routing_id = name.or_else(|| {
            addresses.then(|| made_up.find(|name| !channels.routes.contains_key(name)))?
        });
        channels.routes.extend(routing_id.clone().map(|name| (name, channels.slots.vacant_key())));
        channels.slots.insert(Channel {
            id: channels.opened,
            place: Place::Parked(queue),
            routing_id,
            named_here: false,
        })
    }

    fn close_channel(&mut self, slot: usize) {
        let channel = self.channels.slots.remove(slot);
        if let Some(name) =
            channel.routing_id.filter(|name| self.channels.routes.get(name) == Some(&slot))
        {
            self.channels.routes.remove(&name);
        }
        if let Place::Parked(queue) = channel.place {
            self.count_unsent(queue.messages() as u64);
        }
    }

    pub(crate) fn count_unsent(&mut self, messages: u64) {
        self.reporter.totals.offered += messages;
        self.reporter.count_lost(messages);
        self.closing.iter_mut().for_each(|closing| closing.count(messages, 0));
    }
}
