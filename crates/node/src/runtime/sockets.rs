//! Opening a node's sockets, with the keys that its cluster's key yields.

use std::io;
use std::net::{SocketAddr, UdpSocket};
use std::time::Duration;

use fanwire_node_proto::protocol::{BATCH, NODES_PREFIX};
use fanwire_node_proto::{Config, Policy, own_endpoint, shared_endpoint};
use fanwire_socket::inner::{AnySocket, SocketType, in_cluster, mark, tune};
use fanwire_socket::{Error, Options, Overflow};
use fanwire_sys::fork::keep_from_children;
use socket2::{Domain, SockRef, Socket, Type};

use crate::{NodeId, NodeOptions};

/// The liveness time of subscribers' connections. Discovery does not watch plain subscribers, so only this finds them dead.
const SERVER_LIVENESS: Duration = Duration::from_secs(8);
/// The liveness time of connections to publishers. Discovery finds a dead publisher sooner, so this only ends
/// idle connections that a firewall has forgotten.
const CLIENT_LIVENESS: Duration = Duration::from_secs(30);
/// Connecting to a broker over a long link can take this long.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
/// This exceeds a request with the most topics, and also what a batch holds besides its largest value.
const LARGEST_REQUEST: usize = 8 << 20;
/// The size of a group's socket queue. It is small, because a quiet topic can overtake others only in the history.
const GROUP_QUEUE: usize = 3 * BATCH;
/// Discovery's receive buffer holds the answers of a thousand members to a newcomer.
const DATAGRAM_BUFFER: usize = 2 << 20;
/// The number of free TCP ports that are tried in search of one that is free for UDP too.
const PORT_TRIES: usize = 32;

pub(super) struct Sockets {
    /// An XSUB for publishers or brokers, and for groups.
    pub(super) client: AnySocket,
    /// The options for sending to groups.
    pub(super) groups: Options,
    pub(super) mesh: Option<Mesh>,
}

/// What a node needs unless it uses brokers.
pub(super) struct Mesh {
    /// An XPUB for subscribers, nodes or plain.
    pub(super) server: AnySocket,
    /// Discovery's socket, which has the same port as the server.
    pub(super) datagrams: UdpSocket,
}

impl Sockets {
    pub(super) fn open(id: NodeId, options: &NodeOptions) -> Result<Self, Error> {
        let common = common(options)?;
        let policy = match options.config.policy {
            Policy::Block => Overflow::Block,
            Policy::DropOldest => Overflow::DropNewest,
            Policy::LatestPerTopic => Overflow::LatestPerTopic,
        };
        let sending = common.clone().overflow(policy).queue_bytes(options.config.queue.bytes)?;
        let server =
            tune(sending, |it| it.engine.session.max_received_bytes = Some(LARGEST_REQUEST));
        let mut server = server.linger(options.config.linger);
        // Subscribers confirm what they have, and ask the history for the rest. So a group need not keep pace with
        // its slowest member, not even under `Block`.
        let mut groups = common
            .overflow(Overflow::DropNewest)
            .queue_bytes(GROUP_QUEUE)?
            .linger(Some(Duration::ZERO));
        if let Some(key) = &options.key {
            let is_server = true;
            server = in_cluster(server, key, is_server)?;
            groups = groups.key(key.for_groups());
        }
        let client = open_client(options)?;
        if options.uses_brokers() {
            return Ok(Self { client, groups, mesh: None });
        }
        let mut server = AnySocket::new(SocketType::XPub, server)?;
        server.bind(own_endpoint(id).as_ref(), None)?;
        if options.shared_memory {
            server.bind(shared_endpoint(id).as_ref(), None)?;
        }
        let datagrams = listen(&mut server, &options.listen)?;
        mark(&SockRef::from(&datagrams), &options.socket)?;
        Ok(Self { client, groups, mesh: Some(Mesh { server, datagrams }) })
    }
}

/// An XSUB that hears what nodes and brokers say.
pub(crate) fn open_client(options: &NodeOptions) -> Result<AnySocket, Error> {
    let client = match options.uses_brokers() {
        true => for_brokers(common(options)?, &options.config)?,
        false => common(options)?.liveness(Some(CLIENT_LIVENESS.max(options.config.liveness)))?,
    };
    // With no policy of its own, it would take over a publisher's `LatestPerTopic` and drop whole batches.
    let client = client.overflow(Overflow::Block);
    let mut client = client.linger(Some(Duration::from_millis(100)));
    if let Some(key) = &options.key {
        let is_server = false;
        client = in_cluster(client, key, is_server)?.key(key.for_groups());
    }
    let mut client = AnySocket::new(SocketType::XSub, client)?;
    client.subscribe(true, NODES_PREFIX).map(|()| client)
}

fn common(options: &NodeOptions) -> Result<Options, Error> {
    // A node has events of its own.
    let common = tune(options.socket.clone(), |settings| settings.driver.is_quiet = true);
    let common = common.liveness(Some(SERVER_LIVENESS.max(options.config.liveness)))?;
    Ok(common.max_message_bytes(options.config.max_message_bytes + LARGEST_REQUEST)?)
}

/// What goes to a broker is bounded by the protocol, and not by the largest message.
fn for_brokers(options: Options, config: &Config) -> Result<Options, Error> {
    let largest = config.max_message_bytes + LARGEST_REQUEST;
    let options = tune(options.max_message_bytes(1 << 40)?, |settings| {
        settings.engine.session.max_received_bytes = Some(largest);
        settings.engine.session.connect_timeout = Some(CONNECT_TIMEOUT.max(config.liveness));
    });
    let options = options.reconnect(Duration::from_millis(10), Duration::from_millis(250))?;
    Ok(options.liveness(Some(config.liveness))?)
}

/// Binds the server and discovery's socket to the same port.
fn listen(server: &mut AnySocket, place: &str) -> Result<UdpSocket, Error> {
    let mut tries = if place.ends_with(":0") || place.ends_with('*') { PORT_TRIES } else { 1 };
    loop {
        let endpoint = server.bind(&format!("tcp://{place}"), None)?;
        let address = endpoint
            .socket_addr()
            .ok_or_else(|| io::Error::other("the bound endpoint has no IP address"));
        tries -= 1;
        match address.and_then(bind_udp) {
            Ok(socket) => return Ok(socket),
            Err(_) if tries > 0 => server.detach(&endpoint)?,
            Err(error) => {
                let cause = io::Error::new(
                    error.kind(),
                    format!("discovery needs the same port for UDP: {error}"),
                );
                return Err(Error::unavailable(endpoint, cause));
            }
        }
    }
}

fn bind_udp(address: SocketAddr) -> io::Result<UdpSocket> {
    let socket = Socket::new(Domain::for_address(address), Type::DGRAM.nonblocking(), None)?;
    if address.is_ipv6() {
        socket.set_only_v6(false)?;
    }
    keep_from_children(&socket)?;
    socket.set_recv_buffer_size(DATAGRAM_BUFFER)?;
    socket.bind(&address.into())?;
    Ok(socket.into())
}
