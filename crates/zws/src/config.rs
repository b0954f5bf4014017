//! The settings of a connection.

use fanwire_zmtp::SocketType;

/// What a connection needs to know of its socket.
#[derive(Debug, Clone)]
pub struct Config {
    /// The socket's type.
    pub socket_type: SocketType,
    /// The name of its security mechanism.
    pub mechanism: &'static str,
    /// The routing id that it announces, which may be empty.
    pub routing_id: Vec<u8>,
    /// The origins of the web pages that may connect.
    pub origins: Vec<String>,
}
