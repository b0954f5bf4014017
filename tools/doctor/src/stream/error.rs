//! The ways in which connecting or the handshake can fail, and the finding for each.

use std::io::{self, ErrorKind};

use fanwire_socket::Endpoint;
use fanwire_zmtp::{Mechanism, ProtocolError};

use super::Client;
use crate::{Finding, quote};

#[derive(Debug)]
pub(crate) enum HandshakeError {
    /// The host's name could not be looked up.
    Unresolved(io::Error),
    /// The connection could not be made.
    Dialling(io::Error),
    /// The peer refused the upgrade to WebSocket, or broke its rules.
    WebSocket(fanwire_zws::Error),
    /// The peer broke the protocol. The bytes are the start of what it had sent.
    Protocol(ProtocolError, Vec<u8>),
    /// The time ran out with the connection still open. `greeted` says whether the peer's ZMTP greeting had come.
    Silent { greeted: bool },
    /// The peer closed the connection. `past_greeting` counts its bytes after its greeting, if that was complete.
    Closed { past_greeting: Option<usize> },
}

impl HandshakeError {
    pub(crate) fn finding(&self, at: &Endpoint, client: Client<'_>) -> Finding {
        let is_curve = matches!(client.mechanism, Mechanism::CurveClient { .. });
        match self {
            Self::Unresolved(error) => Finding::fault(
                "unknown-host",
                error.to_string(),
                "Check the name and this host's resolver, or give an address.",
            ),
            Self::Dialling(error) => dialling(at, error),
            Self::WebSocket(error) => Finding::fault(
                "not-websocket",
                format!("{at} cannot be used, because {error}"),
                "Check that the other end has bound ws:// at this port, and that both ends have a key or neither has.",
            ),
            Self::Protocol(error, excerpt) => protocol(at, error, excerpt),
            Self::Silent { greeted: false } => not_zeromq(format!(
                "{at} takes connections, but sent no greeting in {:?}: it is not ZeroMQ, or its program is frozen",
                client.limit
            )),
            Self::Closed { past_greeting: None } => not_zeromq(format!(
                "{at} takes connections, and hangs up without a greeting: it is not ZeroMQ, or it forwards to nothing"
            )),
            // A server that cannot decrypt HELLO closes the connection without an answer.
            Self::Closed { past_greeting: Some(0) } if is_curve => Finding::fault(
                "wrong-key",
                format!(
                    "{at} hung up at our first CURVE message: the server's key is not the one that we have, or it is a client too"
                ),
                "Give --curve-server-key the server's public key, or --key-file the key of its cluster.",
            ),
            // A server that refuses a client's key sends an ERROR command first. So a close without one means that our
            // socket's type does not suit the server's.
            Self::Closed { .. } if is_curve => Finding::fault(
                "wrong-socket-type",
                format!(
                    "{at} has the key that we expect, and hung up on learning our socket's type"
                ),
                "Check the port. If publishers connect there, --send checks as one.",
            ),
            Self::Closed { .. } | Self::Silent { .. } => {
                unfinished(format!("{at} is ZeroMQ, but did not finish the handshake"))
            }
        }
    }
}

fn dialling(at: &Endpoint, error: &io::Error) -> Finding {
    let is_ipc = at.scheme() == "ipc";
    let (code, remedy) = match error.kind() {
        ErrorKind::ConnectionRefused | ErrorKind::NotFound if is_ipc => (
            "refused",
            "Nothing listens there. Start the end that binds, and give both the same path; a relative one depends on each one's folder.",
        ),
        ErrorKind::ConnectionRefused => (
            "refused",
            "Nothing listens there, or a firewall rejects it. Start the end that binds, and see with `ss -tlnp` there that it has not bound 127.0.0.1 alone.",
        ),
        ErrorKind::PermissionDenied if is_ipc => (
            "no-permission",
            "Connecting needs the right to write to the socket's file, and to search its folders.",
        ),
        ErrorKind::TimedOut => (
            "no-reply",
            "Its host is off, or a firewall drops the packets. Allow TCP to that port.",
        ),
        _ => (
            "unreachable",
            "Check the address, that its host is on, and the route to it, with `ip route get ADDRESS`.",
        ),
    };
    Finding::fault(code, format!("cannot connect to {at}: {error}"), remedy)
}

/// The finding for a protocol error. Any of the peer's text in `error` is escaped already.
fn protocol(at: &Endpoint, error: &ProtocolError, excerpt: &[u8]) -> Finding {
    let (code, remedy) = match error {
        ProtocolError::NotZmtp => {
            return not_zeromq(format!("{at} is not ZeroMQ: it says {}", quote(excerpt)));
        }
        ProtocolError::Mechanism { theirs, .. } => (
            "wrong-mechanism",
            match theirs.as_str() {
                "CURVE" => {
                    "Give --curve-server-key its public key, or --key-file the key of its cluster."
                }
                "NULL" => "It has no security. Give it a key too, or leave ours out.",
                _ => {
                    "Use the same mechanism at both ends. The command has NULL and CURVE, and the libraries PLAIN too."
                }
            },
        ),
        ProtocolError::TwoServers => ("wrong-mechanism", "Give one end the other's public key."),
        ProtocolError::Cryptographic(_) => {
            ("wrong-key", "Give the client the server's public key.")
        }
        ProtocolError::Refused(_) => {
            ("not-allowed", "Have the server allow this client; its log may say more.")
        }
        _ => return unfinished(format!("{at}: {error}")),
    };
    Finding::fault(code, format!("{at}: {error}"), remedy)
}

fn not_zeromq(problem: String) -> Finding {
    Finding::fault(
        "not-zeromq",
        problem,
        "Check the port. `ss -tlnp` at that host shows which program has it.",
    )
}

fn unfinished(problem: String) -> Finding {
    Finding::fault(
        "handshake-failed",
        problem,
        "See its log. Under CURVE one end must be the server and the other the client, and libzmq must be version 4 or later.",
    )
}
