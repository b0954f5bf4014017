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
const TEMPORARY_ERROR: u16 = 300;
const INTERNAL_ERROR: u16 = 500;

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
            return ask(&handler, &fields, applicant, address)
                .ok()
                .flatten()
                .unwrap_or(Err(INTERNAL_ERROR));
        }
        if fields.strict || matches!(applicant.credentials, Credentials::Password { .. }) {
            return Err(TEMPORARY_ERROR);
        }
        Ok(Properties::default())
    }
}

/// Sends one request to the handler and waits for its verdict. Returns `None` if the reply is malformed.
fn ask(
    handler: &Endpoint,
    fields: &RequestFields,
    applicant: &Applicant,
    address: &str,
) -> Result<Option<Verdict>, Error> {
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
    let [VERSION, REQUEST_ID, status, _, user, metadata] = reply[..] else { return Ok(None) };
    Ok(match (status, Properties::parse(metadata)) {
        (b"200", Ok(metadata)) => {
            let mut properties = Properties::default();
            properties.push("User-Id", user);
            properties.append(&metadata);
            Some(Ok(properties))
        }
        ([class @ b'3'..=b'5', b'0', b'0'], _) => Some(Err(u16::from(class - b'0') * 100)),
        _ => None,
    })
}
