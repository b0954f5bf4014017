//! The outgoing queues of a socket that gives each message to one peer.
//!
//! A pipe is the outgoing half of RFC 28's "double queue". The pipe of an accepted peer lasts as long as its
//! connection. The pipe of a `connect` is there from the start and through every reconnect, and holds its
//! messages while there is no peer to do so.

use std::collections::HashMap;
use std::mem;

use smallvec::SmallVec;

use super::announcements::Announcements;
use super::behaviour::takes_at_once;
use crate::keys::{EndpointKey, PeerKey, PipeKey, SideTable, Table};
use crate::payload::Measured;
use crate::payload::sealed::Parts;
use crate::peers::{Peers, Writing};
use crate::queue::{Queue, Run};

/// The settings of a socket that has pipes.
#[derive(Debug, Clone, Default)]
pub struct PipeConfig {
    /// The routing id that the next `connect` gives its peer.
    pub connect_routing_id: Option<Vec<u8>>,
    /// Whether each new peer is sent an empty message, which makes this socket known to a router.
    pub probes_router: bool,
    /// Whether a new peer takes its routing id from an older peer that has the same.
    pub hands_over: bool,
    /// The messages that stand for a peer's coming and going.
    pub announcements: Announcements,
}

#[derive(Debug, Default)]
pub(crate) struct Pipes {
    pub(super) config: PipeConfig,
    /// Whether a new `connect` is to have no pipe until it has a peer.
    pub(super) immediate: bool,
    table: Table<PipeKey, Pipe>,
    of_peer: SideTable<PeerKey, Option<PipeKey>>,
    dialled: HashMap<EndpointKey, Dialled>,
    /// Messages that were accepted just as the last pipe went. The next pipe gets them.
    strays: Option<Queue>,
    last_id: u64,
}

#[derive(Debug)]
struct Pipe {
    /// Unlike its key, this is never used again.
    id: u64,
    holder: Holder,
}

/// Who holds a pipe's queue.
#[derive(Debug)]
enum Holder {
    Peer(PeerKey),
    Pipe(Queue),
}

/// An endpoint that is being dialled.
#[derive(Debug)]
struct Dialled {
    /// Whether it keeps a pipe from one connection to the next, and that pipe.
    keeps_pipe: bool,
    pipe: Option<PipeKey>,
    /// Whether its peers are probed. libzmq decides that when it makes a pipe.
    probes_router: bool,
    /// What was in its pipe when it was detached.
    last_messages: Option<Queue>,
}

impl Pipes {
    pub(super) fn configure(&mut self, config: &PipeConfig, immediate: bool) {
        self.config = config.clone();
        self.immediate = immediate;
    }

    pub(super) fn len(&self) -> usize {
        self.table.len()
    }

    /// All pipes, starting at the index `first` and wrapping round.
    pub(super) fn keys_from(&self, first: usize) -> impl Iterator<Item = PipeKey> + Clone {
        self.table.keys_from(first)
    }

    pub(super) fn id(&self, pipe: PipeKey) -> u64 {
        self.table[pipe].id
    }

    pub(super) fn peer_of(&self, pipe: PipeKey) -> Option<PeerKey> {
        match self.table[pipe].holder {
            Holder::Peer(key) => Some(key),
            Holder::Pipe(_) => None,
        }
    }

    pub(super) fn queue<'a>(&'a self, pipe: PipeKey, peers: &'a Peers) -> &'a Queue {
        match &self.table[pipe].holder {
            Holder::Peer(key) => &peers[*key].send_queue,
            Holder::Pipe(queue) => queue,
        }
    }

    /// The pipe that an endpoint keeps.
    pub(super) fn kept_by(&self, endpoint: EndpointKey) -> Option<PipeKey> {
        self.dialled.get(&endpoint)?.pipe
    }

    /// The endpoint that keeps a pipe.
    pub(super) fn keeper_of(&self, pipe: PipeKey) -> Option<EndpointKey> {
        self.dialled.iter().find(|(_, dialled)| dialled.pipe == Some(pipe)).map(|(&key, _)| key)
    }

    /// Whether an endpoint keeps a pipe, and there is no other.
    pub(crate) fn has_only_pipe_of(&self, endpoint: EndpointKey) -> bool {
        self.len() == 1 && self.kept_by(endpoint).is_some()
    }

    pub(super) fn open(&mut self, peers: &Peers) -> PipeKey {
        let queue = self.strays.take().unwrap_or_else(|| peers.context.send_queue());
        self.last_id += 1;
        self.table.insert(Pipe { id: self.last_id, holder: Holder::Pipe(queue) })
    }

    /// Notes an endpoint that is being dialled, with its `pipe` if messages can be meant for it already.
    pub(super) fn add_endpoint(&mut self, endpoint: EndpointKey, pipe: Option<PipeKey>) {
        let (keeps_pipe, probes_router) = (!self.immediate, self.config.probes_router);
        self.dialled
            .insert(endpoint, Dialled { keeps_pipe, pipe, probes_router, last_messages: None });
    }

    /// Gives a peer a pipe, with what waits in it.
    pub(super) fn attach(&mut self, key: PeerKey, pipe: PipeKey, peers: &mut Peers) {
        let peer = &mut peers[key];
        if let Some(dialled) = self.dialled.get_mut(&peer.attachment.key).filter(|it| it.keeps_pipe)
        {
            dialled.pipe = Some(pipe);
        }
        if let Holder::Pipe(queue) = mem::replace(&mut self.table[pipe].holder, Holder::Peer(key)) {
            peer.stats.sent = queue.messages() as u64;
            peer.send_queue = queue;
        }
        *self.of_peer.entry(key) = Some(pipe);
    }

    /// Gives the peer of a detached endpoint the last messages for it. Such a peer gets no pipe.
    pub(super) fn hand_last_messages(&mut self, key: PeerKey, peers: &mut Peers) {
        let peer = &mut peers[key];
        let dialled = self.dialled.get_mut(&peer.attachment.key);
        if let Some(queue) = dialled.and_then(|dialled| dialled.last_messages.take()) {
            peer.stats.sent = queue.messages() as u64 + queue.dropped();
            peer.send_queue = queue;
        }
    }

    /// Whether some pipe would take a message of `len` bytes at once.
    pub(super) fn any_has_room(&self, len: usize, peers: &Peers) -> bool {
        self.keys_from(0).any(|pipe| takes_at_once(self.queue(pipe, peers), len))
    }

    /// Sends a new peer its first messages and tells the program of it, as far as the settings ask for that.
    pub(super) fn greet(&self, key: PeerKey, peers: &mut Peers) {
        let peer = &mut peers[key];
        let early = self.dialled.get(&peer.attachment.key).filter(|dialled| dialled.keeps_pipe);
        if early.map_or(self.config.probes_router, |dialled| dialled.probes_router)
            && let Some(session) = peer.link.session_mut()
        {
            session.put_greeting(&[]);
        }
        self.config.announcements.on_open(key, peers);
    }

    /// Takes a peer's pipe from it. If its endpoint keeps the pipe, what is queued waits there for the next peer.
    /// Otherwise the pipe is closed, and returned.
    pub(super) fn detach(&mut self, key: PeerKey, peers: &mut Peers) -> Option<PipeKey> {
        let pipe = self.of_peer.take(key)?;
        if self.kept_by(peers[key].attachment.key) != Some(pipe) {
            self.table.remove(pipe);
            return Some(pipe);
        }
        let empty = peers.context.send_queue();
        let peer = &mut peers[key];
        peer.stats.sent -= peer.send_queue.messages() as u64;
        peer.send_queue.set_in_write_buffer(0);
        self.table[pipe].holder = Holder::Pipe(mem::replace(&mut peer.send_queue, empty));
        None
    }

    /// Has an endpoint no longer keep its pipe. Unless a peer has that, it is closed with its messages, and returned.
    pub(super) fn release(&mut self, endpoint: EndpointKey, peers: &mut Peers) -> Option<PipeKey> {
        let (pipe, queue) = self.take_pipe(endpoint)?;
        peers.context.reporter.count_unsent(queue.messages() as u64);
        Some(pipe)
    }

    /// Like [`Self::release`], but the endpoint holds on to the messages for its next peer.
    pub(super) fn begin_parting(&mut self, endpoint: EndpointKey) -> Option<PipeKey> {
        let (pipe, queue) = self.take_pipe(endpoint)?;
        self.dialled.get_mut(&endpoint)?.last_messages = Some(queue);
        Some(pipe)
    }

    /// Like [`Self::release`], for an endpoint that will be dialled no more.
    pub(super) fn remove_endpoint(
        &mut self,
        endpoint: EndpointKey,
        peers: &mut Peers,
    ) -> Option<PipeKey> {
        let closed = self.release(endpoint, peers);
        if let Some(queue) =
            self.dialled.remove(&endpoint).and_then(|dialled| dialled.last_messages)
        {
            peers.context.reporter.count_unsent(queue.messages() as u64);
        }
        closed
    }

    /// Whether messages wait for an endpoint's next peer.
    pub(super) fn awaits_peer(&self, endpoint: EndpointKey, peers: &Peers) -> bool {
        let Some(dialled) = self.dialled.get(&endpoint) else { return false };
        let queue =
            dialled.last_messages.as_ref().or(dialled.pipe.map(|pipe| self.queue(pipe, peers)));
        queue.is_some_and(|queue| queue.messages() > 0)
    }

    /// Gives up on the messages that have no pipe.
    pub(crate) fn abandon_strays(&mut self, peers: &mut Peers) {
        let messages = self.strays.take().map_or(0, |strays| strays.messages());
        peers.context.reporter.count_unsent(messages as u64);
    }

    pub(super) fn update_queues(&mut self, model: &Queue) {
        for (_, pipe) in self.table.iter_mut() {
            if let Holder::Pipe(queue) = &mut pipe.holder {
                queue.follow(model);
            }
        }
        let last = self.dialled.values_mut().filter_map(|dialled| dialled.last_messages.as_mut());
        for queue in last.chain(&mut self.strays) {
            queue.follow(model);
        }
    }

    /// Puts messages into a pipe, or with none among the strays.
    #[inline]
    pub(super) fn put_run(
        &mut self,
        pipe: Option<PipeKey>,
        run: Run<'_>,
        writing: Writing,
        peers: &mut Peers,
    ) {
        match pipe.and_then(|pipe| self.peer_of(pipe)) {
            Some(key) => peers.offer(key, run, writing, |_| 0),
            None => self.own_queue(pipe, peers).push(run, |_| 0),
        }
    }

    /// Like [`Self::put_run`], for one message that has not been framed.
    pub(super) fn put_message(
        &mut self,
        pipe: Option<PipeKey>,
        message: Measured<impl Parts>,
        peers: &mut Peers,
    ) {
        let Measured { parts, size, is_shared } = message;
        peers.begin_round(1);
        if !is_shared {
            let mut frames = SmallVec::<[u8; 1024]>::from_elem(0, size.framed);
            size.frame(&parts, &mut frames);
            return self.put_run(pipe, Run::borrowed(&frames, 1), Writing::AtFlush, peers);
        }
        let key = pipe.and_then(|pipe| self.peer_of(pipe));
        let for_slots = peers.is_for_slots(&parts, key.as_slice());
        let buffers = peers.share(parts, for_slots);
        let Some(key) = key else { return self.own_queue(pipe, peers).push_parts(&buffers, |_| 0) };
        peers[key].stats.sent += 1;
        peers[key].send_queue.push_parts(&buffers, |_| 0);
        peers.write(key);
    }

    /// Takes an endpoint's pipe from it. Unless a peer has the pipe, it is closed, and returned with its queue.
    fn take_pipe(&mut self, endpoint: EndpointKey) -> Option<(PipeKey, Queue)> {
        let pipe = self
            .dialled
            .get_mut(&endpoint)?
            .pipe
            .take()
            .filter(|&it| self.peer_of(it).is_none())?;
        match self.table.remove(pipe).holder {
            Holder::Pipe(queue) => Some((pipe, queue)),
            Holder::Peer(_) => None,
        }
    }

    /// The queue of a pipe that has no peer, or else that of the strays.
    fn own_queue(&mut self, pipe: Option<PipeKey>, peers: &Peers) -> &mut Queue {
        match pipe.map(|pipe| &mut self.table[pipe].holder) {
            Some(Holder::Pipe(queue)) => queue,
            _ => self.strays.get_or_insert_with(|| peers.context.send_queue()),
        }
    }
}
