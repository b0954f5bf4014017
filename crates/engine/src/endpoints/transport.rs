//! What a transport of connections has to offer for a bind and for a connect.

use std::fmt::Debug;
use std::io;
use std::net::SocketAddr;

use crate::keys::Token;
use crate::link::ByteStream;

/// A bound endpoint. No call blocks.
pub trait Listener: Debug + Send {
    /// Has the poller report `token` while a connection waits. With none, the listener leaves the poller.
    fn watch(&mut self, token: Option<Token>) -> io::Result<()>;

    /// Takes the next waiting connection. It fails with `WouldBlock` if there is none.
    fn accept(&mut self) -> io::Result<Accepted>;

    /// Whether its connections are like those of libzmq's `inproc://`.
    fn is_direct(&self) -> bool {
        false
    }
}

/// What a listener has done with a waiting connection.
#[derive(Debug)]
pub enum Accepted {
    /// It has taken the connection, whose peer has this address if the transport has addresses.
    Stream(Box<dyn ByteStream>, Option<SocketAddr>),
    /// It has closed the connection, because the socket's settings keep that peer out.
    Refused,
}

/// Makes the connections of one `connect`. No call blocks.
pub trait Connector: Debug + Send {
    /// Where the connections go.
    fn destination(&self) -> Destination {
        Destination::Local
    }

    /// Starts a connection, to one of its destination's addresses if that has any.
    fn connect(&mut self, address: Option<SocketAddr>) -> io::Result<Box<dyn ByteStream>>;

    /// Whether its connections are like those of libzmq's `inproc://`.
    fn is_direct(&self) -> bool {
        false
    }
}

/// Where a connector's connections go.
#[derive(Debug, Clone)]
pub enum Destination {
    /// To a place on this host, which has no IP address.
    Local,
    /// To this address.
    Address(SocketAddr),
    /// To this host and port. The name is looked up for each round of attempts, since its addresses may change.
    Name(String, u16),
}
