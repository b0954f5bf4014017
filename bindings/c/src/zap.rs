//! Asking the program's ZAP handler whether a peer may connect (RFC 27).

use std::sync::Weak;
use std::time::Duration;

use fanwire_core::auth::Verdict;
use fanwire_socket::inner::{AnySocket, Properties, SocketType};
use fanwire_socket::{Applicant, Credentials, Endpoint, Error, Multipart, Options};

use crate::context::Context;

const HANDLER: &str = "zeromq.zap.01";
const VERSION: &[u8] = b"1.0";
const REQUEST_ID: &[u8] = b"1";
/// The longest wait for the handler. The peer's handshake has usually timed out before then.
const HANDLER_TIMEOUT: Duration = Duration::from_secs(30);
const INTERNAL_ERROR: u16 = 500;
/// The causes for which a handler has given no status. The peer is not told of them. All but the last are the low
/// bits of a `ZMQ_PROTOCOL_ERROR_ZAP` value.
pub(crate) const MALFORMED_REPLY: u16 = 1;
const BAD_REQUEST_ID: u16 = 2;
const BAD_VERSION: u16 = 3;
const INVALID_STATUS: u16 = 4;
pub(crate) const INVALID_METADATA: u16 = 5;
pub(crate) const NO_HANDLER: u16 = 6;

/// What each of a socket's requests says about the socket itself.
#[derive(Debug)]
pub(crate) struct RequestFields {
    pub(crate) domain: Vec<u8>,
    /// RFC 27 means the peer's routing id, but libzmq sends the socket's own, and handlers rely on that.
    pub(crate) routing_id: Vec<u8>,
    /// Whether every peer is refused while no handler is bound.
    pub(crate) strict: bool,
}

/// Returns the function that authenticates a socket's peers. While no handler is bound, it accepts
/// every peer, except under PLAIN, where nobody could check the password.
pub(crate) fn authenticator(
    context: Weak<Context>,
    fields: RequestFields,
) -> impl Fn(&Applicant, &str) -> Verdict {
    move |applicant, address| {
        let context = context.upgrade().ok_or(INTERNAL_ERROR)?;
        let handler = context.inproc(HANDLER).map_err(|_| INTERNAL_ERROR)?;
        if context.is_bound(&handler) {
            return ask(&handler, &fields, applicant, address).unwrap_or(Err(INTERNAL_ERROR));
        }
        if fields.strict || matches!(applicant.credentials, Credentials::Password { .. }) {
            return Err(NO_HANDLER);
        }
        Ok(Properties::default())
    }
}

/// Sends one request to the handler and waits for its verdict.
fn ask(
    handler: &Endpoint,
    fields: &RequestFields,
    applicant: &Applicant,
    address: &str,
) -> Result<Verdict, Error> {
    let (mechanism, credentials): (&[u8], _) = match &applicant.credentials {
        Credentials::Password { user, password, .. } => {
            (b"PLAIN", vec![user.clone(), password.clone()])
        }
        Credentials::Key(key) => (b"CURVE", vec![key.to_bytes().into()]),
        _ => (b"NULL", Vec::new()),
    };
    let mut request = vec![
        VERSION,
        REQUEST_ID,
        &fields.domain,
        address.as_bytes(),
        &fields.routing_id,
        mechanism,
    ];
    request.extend(credentials.iter().map(Vec::as_slice));

    let mut socket = AnySocket::new(SocketType::Req, Options::new().linger(Some(Duration::ZERO)))?;
    socket.connect(handler)?;
    socket.send(Multipart(request), Some(HANDLER_TIMEOUT))?;
    let reply: Vec<_> = socket.recv(Some(HANDLER_TIMEOUT))?.0.parts().collect();
    Ok(verdict_of(&reply))
}

fn verdict_of(reply: &[&[u8]]) -> Verdict {
    match *reply {
        [VERSION, REQUEST_ID, b"200", _, user, metadata] => {
            let mut properties = Properties::default();
            properties.push("User-Id", user);
            properties.append(&Properties::parse(metadata).map_err(|_| INVALID_METADATA)?);
            Ok(properties)
        }
        [VERSION, REQUEST_ID, [class @ b'3'..=b'5', b'0', b'0'], _, _, _] => {
            Err(u16::from(class - b'0') * 100)
        }
        [VERSION, REQUEST_ID, _, _, _, _] => Err(INVALID_STATUS),
        [VERSION, _, _, _, _, _] => Err(BAD_REQUEST_ID),
        [_, _, _, _, _, _] => Err(BAD_VERSION),
        _ => Err(MALFORMED_REPLY),
    }
}
