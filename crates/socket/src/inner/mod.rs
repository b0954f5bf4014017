//! The sockets' inner API: what the C library, nodes, brokers and the doctor need beyond the stable one.
//! It can change with any release.

mod event_queue;
mod groups;
pub mod inspect;
mod io_waiter;
mod peer_sender;
mod weak_socket;

use std::io;

use fanwire_core::endpoint::Target;
use fanwire_engine::ClusterKeys;
use socket2::Socket;

pub use crate::driver::background_thread;
pub use crate::handle::{Buffers, TimeSlice, WakeCoalescing};
pub use crate::hook::Hook;
pub use crate::options::{DriverConfig, Observer, Settings};
pub use crate::sockets::{AnySocket, Delivery};
pub use crate::transport::{
    AcceptFilter, FormatAddress, KernelConfig, MulticastConfig, Prepare, SocksConfig,
    TransportConfig,
};
use crate::{Endpoint, KeyError, Options, SharedKey, transport};
pub use event_queue::EventQueue;
pub use fanwire_engine::{Announcements, Ends, Notice, Origin, Place, Refiltering};
pub use fanwire_zmtp::{Mechanism, PingPlan, Properties, ProtocolError, SocketType};
pub use io_waiter::{IoControl, IoWaiter};
pub use peer_sender::{PeerSender, frames_of, share_first, size_of_gap};
pub use weak_socket::WeakSocket;

/// Changes settings that have no public setter.
pub fn tune(mut options: Options, change: impl FnOnce(&mut Settings)) -> Options {
    change(&mut options.0);
    options
}

/// Secures a socket with a cluster's keys, as the server of its handshakes or as the client.
pub fn in_cluster(options: Options, key: &SharedKey, is_server: bool) -> Result<Options, KeyError> {
    let (server, client) = (key.first().server(), key.first().client());
    let options = match is_server {
        true => options.curve_key(&server).allow([client.public()]),
        false => options.curve_key(&client).curve_server_key(server.public())?,
    };
    Ok(tune(options, |settings| {
        settings.engine.session.cluster = Some(ClusterKeys { key: key.clone(), is_server })
    }))
}

/// Marks what an IP socket sends with the options' DSCP, if they have one.
pub fn mark(socket: &Socket, options: &Options) -> io::Result<()> {
    options.0.transports.kernel.dscp.map_or(Ok(()), |dscp| transport::set_dscp(socket, dscp))
}

/// Whether a socket of this user, in this network namespace, is bound to an `shm://` endpoint.
pub fn is_shared(endpoint: &Endpoint) -> bool {
    matches!(endpoint.target(), Target::Shm(name) if transport::shm::is_bound(name))
}

/// Tells the calling thread's sockets that it is about to wait for something else. It must hold no socket's lock.
pub fn about_to_wait() {
    crate::handle::thread::pause();
}
