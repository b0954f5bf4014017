//! The engine's transport traits on the simulated network.

use std::collections::{BTreeMap, VecDeque};
use std::io::{self, IoSlice};
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use bytes::BytesMut;
use fanwire_netem::{Arrival, HostId, Network, StreamId};
use fanwire_sys::poll::Interest;
use fanwire_zmtp::Evidence;

use crate::{Accepted, ByteStream, Connector, Destination, Listener, StreamCapabilities, Token};

/// The bytes that one direction of a stream holds, as the kernel's buffers would.
const BUFFER: usize = 32 * 1024;
/// The network itself never gives a stream up, so that the core has to.
const NEVER: Duration = Duration::from_secs(1 << 24);

/// A stream, and whether this is the end that has made it.
type EndId = (StreamId, bool);

/// The network, with what a kernel would keep for each host.
#[derive(Debug, Clone)]
pub(super) struct Kernel(Arc<Mutex<State>>);

#[derive(Debug)]
pub(super) struct State {
    pub(super) network: Network,
    ends: BTreeMap<EndId, End>,
    accept_queues: BTreeMap<HostId, AcceptQueue>,
}

#[derive(Debug, Default)]
struct End {
    host: HostId,
    other_host: HostId,
    incoming: VecDeque<u8>,
    is_connected: bool,
    /// Whether the other end has sent its last byte, and whether it is gone altogether.
    has_ended: bool,
    is_broken: bool,
    watch: Option<(Token, Interest)>,
}

#[derive(Debug, Default)]
struct AcceptQueue {
    waiting: VecDeque<StreamId>,
    token: Option<Token>,
}

/// The address of a host.
pub(super) fn address(host: HostId) -> SocketAddr {
    (Ipv4Addr::new(10, 0, 0, host as u8), 5555).into()
}

impl Kernel {
    pub(super) fn new(network: Network) -> Self {
        Self(Arc::new(Mutex::new(State {
            network,
            ends: BTreeMap::new(),
            accept_queues: BTreeMap::new(),
        })))
    }

    pub(super) fn lock(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(|poisoned| poisoned.into_inner())
    }

    pub(super) fn listener(&self, host: HostId) -> Box<dyn Listener> {
        self.lock().accept_queues.insert(host, AcceptQueue::default());
        Box::new(SimulatedListener { kernel: self.clone(), host })
    }

    pub(super) fn connector(&self, host: HostId, destination: Destination) -> Box<dyn Connector> {
        Box::new(SimulatedConnector { kernel: self.clone(), host, destination })
    }
}

impl State {
    /// Takes what has arrived by now into the hosts' buffers.
    pub(super) fn deliver(&mut self) {
        while let Some((host, arrival)) = self.network.poll() {
            match arrival {
                Arrival::Connected(id) => self.on_connected(id),
                Arrival::Message(id, is_maker, bytes) => {
                    if let Some(end) = self.ends.get_mut(&(id, is_maker)) {
                        end.has_ended |= bytes.is_empty();
                        end.incoming.extend(bytes);
                    }
                }
                Arrival::Closed(id, _) => {
                    for (_, end) in
                        self.ends.range_mut((id, false)..=(id, true)).filter(|it| it.1.host == host)
                    {
                        end.is_broken = true;
                    }
                }
                Arrival::Datagram(..) => unreachable!("no datagram is sent"),
            }
        }
    }

    /// What a host's poller would report.
    pub(super) fn ready(&self, host: HostId) -> Vec<(Token, Interest)> {
        let streams =
            self.ends.iter().filter(|(_, end)| end.host == host).filter_map(|(&id, end)| {
                let (token, wanted) = end.watch?;
                let read =
                    wanted.read && (!end.incoming.is_empty() || end.has_ended || end.is_broken);
                let write =
                    wanted.write && (end.is_broken || (end.is_connected && self.room(id) > 0));
                (read || write).then_some((token, Interest { read, write }))
            });
        let accept_queue =
            self.accept_queues.get(&host).filter(|accept_queue| !accept_queue.waiting.is_empty());
        streams
            .chain(
                accept_queue.and_then(|accept_queue| Some((accept_queue.token?, Interest::READ))),
            )
            .collect()
    }

    fn on_connected(&mut self, id: StreamId) {
        let Some(maker) = self.ends.get_mut(&(id, true)) else { return };
        maker.is_connected = true;
        let (host, other_host) = (maker.other_host, maker.host);
        match self.accept_queues.get_mut(&host) {
            Some(accept_queue) => {
                accept_queue.waiting.push_back(id);
                self.ends.insert(
                    (id, false),
                    End { host, other_host, is_connected: true, ..End::default() },
                );
            }
            None => self.network.reset(id),
        }
    }

    fn room(&self, (id, is_maker): EndId) -> usize {
        let unread = self.ends.get(&(id, !is_maker)).map_or(0, |other| other.incoming.len());
        BUFFER.saturating_sub(unread + self.network.backlog(id, !is_maker))
    }
}

#[derive(Debug)]
struct SimulatedListener {
    kernel: Kernel,
    host: HostId,
}

impl Listener for SimulatedListener {
    fn watch(&mut self, token: Option<Token>) -> io::Result<()> {
        self.kernel.lock().accept_queues.entry(self.host).or_default().token = token;
        Ok(())
    }

    fn accept(&mut self) -> io::Result<Accepted> {
        let mut state = self.kernel.lock();
        let waiting = state
            .accept_queues
            .get_mut(&self.host)
            .and_then(|accept_queue| accept_queue.waiting.pop_front());
        let end = (waiting.ok_or(io::ErrorKind::WouldBlock)?, false);
        let from = address(state.ends[&end].other_host);
        Ok(Accepted::Stream(
            Box::new(SimulatedStream { kernel: self.kernel.clone(), end: Some(end) }),
            Some(from),
        ))
    }
}

impl Drop for SimulatedListener {
    fn drop(&mut self) {
        let mut state = self.kernel.lock();
        for id in state.accept_queues.remove(&self.host).unwrap_or_default().waiting {
            state.ends.remove(&(id, false));
            state.network.close(id, false);
        }
    }
}

#[derive(Debug)]
struct SimulatedConnector {
    kernel: Kernel,
    host: HostId,
    destination: Destination,
}

impl Connector for SimulatedConnector {
    fn destination(&self) -> Destination {
        self.destination.clone()
    }

    fn connect(&mut self, to: Option<SocketAddr>) -> io::Result<Box<dyn ByteStream>> {
        let mut state = self.kernel.lock();
        let listening = state.accept_queues.keys().copied().find(|&host| Some(address(host)) == to);
        let other_host = listening.ok_or(io::ErrorKind::ConnectionRefused)?;
        let end = state.network.connect(self.host, other_host, [NEVER; 2]).map(|id| (id, true));
        state
            .ends
            .extend(end.map(|end| (end, End { host: self.host, other_host, ..End::default() })));
        Ok(Box::new(SimulatedStream { kernel: self.kernel.clone(), end }))
    }
}

#[derive(Debug)]
struct SimulatedStream {
    kernel: Kernel,
    /// There is none if the attempt to connect has gone into a black hole.
    end: Option<EndId>,
}

impl SimulatedStream {
    fn with_end<T>(&self, work: impl FnOnce(&mut End) -> T) -> Option<T> {
        self.kernel.lock().ends.get_mut(&self.end?).map(work)
    }
}

impl ByteStream for SimulatedStream {
    fn capabilities(&self) -> StreamCapabilities {
        StreamCapabilities { crosses_processes: true, crosses_hosts: true, ..Default::default() }
    }

    fn is_connected(&mut self) -> io::Result<bool> {
        match self.with_end(|end| (end.is_connected, end.is_broken)) {
            Some((false, true)) => Err(io::ErrorKind::ConnectionRefused.into()),
            state => Ok(state.is_some_and(|(is_connected, _)| is_connected)),
        }
    }

    fn read(&mut self, buffer: &mut BytesMut, most: usize) -> io::Result<usize> {
        let count = self.with_end(|end| {
            let count = most.min(end.incoming.len());
            buffer.extend(end.incoming.drain(..count));
            (count > 0 || end.has_ended || end.is_broken).then_some(count)
        });
        count.flatten().ok_or(io::ErrorKind::WouldBlock.into())
    }

    fn write(&mut self, pieces: &[IoSlice<'_>]) -> io::Result<usize> {
        let (mut state, end) = (self.kernel.lock(), self.end.ok_or(io::ErrorKind::NotConnected)?);
        if state.ends[&end].is_broken {
            return Err(io::ErrorKind::BrokenPipe.into());
        }
        let (mut bytes, room) = (Vec::new(), state.room(end));
        for piece in pieces {
            bytes.extend_from_slice(&piece[..piece.len().min(room - bytes.len())]);
        }
        // Segments of an odd size cut messages and their headers anywhere.
        for segment in bytes.chunks(1447) {
            state.network.send(end.0, end.1, segment.to_vec());
        }
        Ok(bytes.len())
    }

    fn watch(&mut self, token: Token, interest: Interest) -> io::Result<()> {
        self.with_end(|end| end.watch = Some((token, interest)));
        Ok(())
    }

    fn unconfirmed(&self) -> usize {
        self.end.map_or(0, |(id, is_maker)| self.kernel.lock().network.backlog(id, !is_maker))
    }

    fn evidence(&self) -> Evidence {
        Evidence {
            unread: self.with_end(|end| !end.incoming.is_empty()) == Some(true),
            ..Evidence::default()
        }
    }

    /// An empty message stands for TCP's FIN.
    fn finish(&mut self) {
        if let Some((id, is_maker)) = self.end {
            self.kernel.lock().network.send(id, is_maker, Vec::new());
        }
    }
}

impl Drop for SimulatedStream {
    fn drop(&mut self) {
        if let Some(end @ (id, is_maker)) = self.end {
            let mut state = self.kernel.lock();
            state.ends.remove(&end);
            state.network.close(id, is_maker);
        }
    }
}
