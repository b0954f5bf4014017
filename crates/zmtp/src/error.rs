//! The ways in which a peer can break the protocol.

use crate::SocketType;

/// A fault in what a peer sent. Each one ends the connection.
///
/// Text that came from the peer is held with its control characters escaped.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum ProtocolError {
    /// The first bytes are not a ZMTP signature.
    #[error("the peer does not speak ZMTP 3")]
    NotZmtp,
    /// The peer speaks ZMTP 2.0 or older.
    #[error(
        "the peer is too old: it speaks a ZMTP older than 3.0, as libzmq 3 and JeroMQ 0.3 do; upgrade its library"
    )]
    OldVersion,
    /// The peer uses another security mechanism.
    #[error("the peer uses the {theirs} security mechanism, and this socket uses {ours}")]
    Mechanism {
        /// This socket's mechanism.
        ours: &'static str,
        /// The mechanism that the peer announced.
        theirs: String,
    },
    /// A CURVE box does not open.
    #[error("a CURVE {0} does not decrypt: the keys do not match, or it was altered")]
    Cryptographic(&'static str),
    /// A CURVE public key has a low order, as one of all zeros has.
    #[error("a CURVE public key is one that anyone could use, such as all zeros")]
    WeakKey,
    /// A CURVE message does not have the next nonce.
    #[error("a CURVE message is out of sequence: it is a replay, or one before it was removed")]
    OutOfSequence,
    /// The two socket types do not go together.
    #[error("a {ours} socket cannot talk to a {theirs} socket")]
    SocketType {
        /// This socket's type.
        ours: SocketType,
        /// The type that the peer announced.
        theirs: String,
    },
    /// The peer sent an ERROR command.
    #[error("the peer refused the connection: {}", explain(.0))]
    Refused(String),
    /// Each end waits for the other to be the client.
    #[error(
        "both ends are CURVE servers; make one a client by giving it the other's public key, as with --curve-server-key"
    )]
    TwoServers,
    /// The peer sent something other than the named command.
    #[error("the peer sent something else where {0} was due; are both ends clients, or servers?")]
    Unexpected(&'static str),
    /// The peer closed during the handshake, which is how libzmq refuses a mismatch.
    #[error(
        "the peer broke off the handshake; it may need another security mechanism or key, or not accept a {0} socket"
    )]
    Abandoned(SocketType),
    /// The connection ended inside a frame or a multipart message.
    #[error("the connection ended in the middle of a message")]
    Truncated,
    /// A frame's flags are not a legal combination.
    #[error("a frame has the invalid flags {0:#04x}")]
    Flags(u8),
    /// The named command does not follow its grammar.
    #[error("malformed {0}")]
    Malformed(&'static str),
    /// A command is longer than any that we accept.
    #[error("a command of {size} bytes is over the limit of {limit}")]
    CommandTooLarge {
        /// The declared size.
        size: u64,
        /// The largest size accepted.
        limit: usize,
    },
    /// A message is longer than the socket accepts.
    #[error("a message of {size} bytes or more is over the limit of {limit}")]
    MessageTooLarge {
        /// The declared size of the parts so far.
        size: u64,
        /// The largest size accepted.
        limit: usize,
    },
    /// A message has more parts than the socket accepts.
    #[error("a message has more than {0} parts")]
    TooManyParts(usize),
}

/// Explains the reason in an ERROR. A server that has refused our credentials gives only ZAP's status
/// code (RFC 27).
fn explain(reason: &str) -> String {
    let meaning = match reason {
        "300" => "it cannot check credentials for now; try again later",
        "400" => {
            "it does not allow this client's key, password or address; have the server allow it, as with --allow, or use credentials that it knows, as with --curve-key"
        }
        "500" => "its check of credentials has failed; see the server's log",
        _ => return reason.into(),
    };
    format!("{reason}, which means that {meaning}")
}

/// Makes a peer's bytes safe to show, and short.
pub(crate) fn printable(bytes: &[u8]) -> String {
    bytes[..bytes.len().min(255)].escape_ascii().to_string()
}
