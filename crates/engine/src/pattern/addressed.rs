//! Giving each message to the pipe whose routing id it names: REP, ROUTER, STREAM, SERVER and PEER.

use std::collections::HashMap;

use bytes::Bytes;
use fanwire_core::{Error, Reason};
use fanwire_zmtp::SocketType;

use super::behaviour::{Behaviour, Credit};
use super::pipes::Pipes;
use crate::inbox::RoutingId;
use crate::keys::{EndpointKey, PeerKey, PipeKey, SideTable};
use crate::link::{Attachment, Opened};
use crate::payload::Measured;
use crate::payload::sealed::Parts;
use crate::peers::Peers;
use crate::queue::Queue;

#[derive(Debug, Default)]
pub(crate) struct Addressed {
    pub(super) pipes: Pipes,
    routes: HashMap<Bytes, PipeKey>,
    names: SideTable<PipeKey, Name>,
}

#[derive(Debug, Default)]
struct Name {
    routing_id: Option<Bytes>,
    /// Whether this end chose the routing id at a `connect`, so that the peer has no say.
    is_own_choice: bool,
}

impl Addressed {
    /// The routing id of the newest pipe.
    pub(crate) fn newest_route(&self) -> Option<RoutingId> {
        let newest = self.pipes.keys_from(0).max_by_key(|&pipe| self.pipes.id(pipe))?;
        self.names.get(newest)?.routing_id.clone().map(RoutingId)
    }

    /// Whether the peer of that name has room for `len` bytes.
    pub(crate) fn has_room_at(
        &self,
        name: &[u8],
        len: usize,
        peers: &Peers,
    ) -> Result<bool, Error> {
        self.find(name).map(|pipe| self.pipes.queue(pipe, peers).admits(len))
    }

    /// Sends one message to the peer of that name, whether or not it has room.
    pub(crate) fn send(
        &mut self,
        name: &[u8],
        message: Measured<impl Parts>,
        peers: &mut Peers,
    ) -> Result<(), Error> {
        self.find(name).map(|pipe| self.pipes.put_message(Some(pipe), message, peers))
    }

    /// Closes the connection of that name once what is queued for it has been written. Returns the endpoint that
    /// must no longer be dialled, if there is one.
    pub(crate) fn hang_up(
        &mut self,
        name: &[u8],
        peers: &mut Peers,
    ) -> Result<Option<EndpointKey>, Error> {
        let pipe = self.routes.remove(name).ok_or(Error::Unroutable)?;
        if let Some(key) = self.pipes.peer_of(pipe) {
            peers[key].is_hanging_up = true;
            peers.write(key);
        }
        Ok(self.pipes.keeper_of(pipe))
    }

    fn find(&self, name: &[u8]) -> Result<PipeKey, Error> {
        self.routes.get(name).copied().ok_or(Error::Unroutable)
    }

    /// Opens a pipe under a routing id, or under one that is made up.
    fn open_pipe(&mut self, name: Option<&[u8]>, peers: &mut Peers) -> PipeKey {
        let name = name.map_or_else(|| self.make_up_name(peers), Bytes::copy_from_slice);
        let pipe = self.pipes.open(peers);
        self.routes.insert(name.clone(), pipe);
        *self.names.entry(pipe) = Name { routing_id: Some(name), is_own_choice: false };
        pipe
    }

    /// As in libzmq, such a name is a number that is not zero. A ROUTER's has a zero byte before it.
    fn make_up_name(&self, peers: &mut Peers) -> Bytes {
        loop {
            let head: &[u8] = if peers.context.role.numbers_peers() { &[] } else { &[0] };
            let name = [head, &peers.context.random.u32(1..).to_be_bytes()].concat();
            if !self.routes.contains_key(&name[..]) {
                return name.into();
            }
        }
    }

    /// Frees the routing id of `pipe`, if there is one. This must be called for each pipe that has been closed.
    fn remove_name(&mut self, pipe: Option<PipeKey>) {
        if let Some(pipe) = pipe
            && let Some(name) = self.names.take(pipe).routing_id
            && self.routes.get(&name) == Some(&pipe)
        {
            self.routes.remove(&name);
        }
    }

    /// Frees a routing id for a new peer, or fails if an older one keeps it.
    fn make_way(&mut self, name: &[u8], peers: &mut Peers) -> Result<(), Reason> {
        let Some(&holder) = self.routes.get(name) else { return Ok(()) };
        match self.pipes.peer_of(holder) {
            Some(older) if self.pipes.config.hands_over => {
                peers.drop_peer(
                    older,
                    Reason::Protocol("a newer peer has taken its routing id".into()),
                );
            }
            None if !self.names.entry(holder).is_own_choice => {}
            _ => return Err(Reason::Protocol("another peer has its routing id".into())),
        }
        self.routes.remove(name);
        self.names.entry(holder).routing_id = None;
        Ok(())
    }
}

impl Behaviour for Addressed {
    /// The room depends on the peer that a message will name.
    fn credit(&self, _: &Peers) -> Credit {
        Credit::NONE
    }

    fn has_room(&self, _: Option<&[u8]>, len: usize, peers: &Peers) -> bool {
        self.pipes.any_has_room(len, peers)
    }

    fn admit(
        &mut self,
        key: PeerKey,
        opened: &mut Opened,
        peers: &mut Peers,
    ) -> Result<(), Reason> {
        if peers[key].is_parting {
            self.pipes.hand_last_messages(key, peers);
            return Ok(());
        }
        let endpoint = peers[key].attachment.key;
        let is_router = peers.context.role.socket_type == SocketType::Router;
        let announced = Some(&opened.identity[..]).filter(|name| is_router && !name.is_empty());
        // What waits under another name was not meant for this peer.
        if let Some(kept) = self.pipes.kept_by(endpoint)
            && let Name { routing_id, is_own_choice: false } = self.names.entry(kept)
            && announced.is_some_and(|name| routing_id.as_deref() != Some(name))
        {
            let closed = self.pipes.release(endpoint, peers);
            self.remove_name(closed);
        }
        let pipe = match self.pipes.kept_by(endpoint) {
            Some(kept) => kept,
            None => {
                announced.map_or(Ok(()), |name| self.make_way(name, peers))?;
                self.open_pipe(announced, peers)
            }
        };
        self.pipes.attach(key, pipe, peers);
        opened.origin.pipe = self.pipes.id(pipe);
        opened.origin.routing_id =
            RoutingId(self.names.entry(pipe).routing_id.clone().unwrap_or_default());
        Ok(())
    }

    fn on_open(&mut self, key: PeerKey, peers: &mut Peers) {
        self.pipes.greet(key, peers);
    }

    fn on_leaving(&mut self, key: PeerKey, reason: &Reason, peers: &mut Peers) {
        self.forget_peer(key, peers);
        self.pipes.config.announcements.on_leaving(key, reason, peers);
    }

    fn forget_peer(&mut self, key: PeerKey, peers: &mut Peers) {
        let closed = self.pipes.detach(key, peers);
        self.remove_name(closed);
    }

    fn on_dialling(&mut self, attachment: &Attachment, peers: &mut Peers) {
        let name = self.pipes.config.connect_routing_id.clone();
        let has_early_pipe = name.is_some()
            || matches!(peers.context.role.socket_type, SocketType::Stream | SocketType::Peer);
        let pipe = has_early_pipe.then(|| self.open_pipe(name.as_deref(), peers));
        if let Some(pipe) = pipe {
            self.names.entry(pipe).is_own_choice = true;
        }
        self.pipes.add_endpoint(attachment.key, pipe);
    }

    fn on_parting(&mut self, endpoint: EndpointKey, _: &mut Peers) {
        let closed = self.pipes.begin_parting(endpoint);
        self.remove_name(closed);
    }

    fn on_dialling_ended(&mut self, endpoint: EndpointKey, peers: &mut Peers) {
        let closed = self.pipes.remove_endpoint(endpoint, peers);
        self.remove_name(closed);
    }

    fn awaits_peer(&self, endpoint: EndpointKey, peers: &Peers) -> bool {
        self.pipes.awaits_peer(endpoint, peers)
    }

    fn update_queues(&mut self, model: &Queue) {
        self.pipes.update_queues(model);
    }
}
