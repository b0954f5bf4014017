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
/// The handshake has usually timed out before this.
const PATIENCE: Duration = Duration::from_secs(30);
const TRY_LATER: u16 = 300;
const BROKEN: u16 = 500;

/// What each of a socket's requests says about the socket itself.
#[derive(Debug)]
pub(crate) struct Inquirer {
    pub(crate) domain: Vec<u8>,
    /// RFC 27 means the peer's, but libzmq sends the socket's own, and handlers rely on that.
    pub(crate) routing_id: Vec<u8>,
    /// Nobody is let in without a handler.
    pub(crate) strict: bool,
}

/// With no handler, everyone is let in, except under PLAIN, where that would make no sense.
pub(crate) fn judge(
    context: Weak<Context>,
    inquirer: Inquirer,
) -> impl Fn(&Applicant, &str) -> Verdict {
    move |applicant, address| {
        let context = context.upgrade().ok_or(BROKEN)?;
        let handler = context.inproc(HANDLER).map_err(|_| BROKEN)?;
        if context.is_bound(&handler) {
            return ask(&handler, &inquirer, applicant, address)
                .ok()
                .flatten()
                .unwrap_or(Err(BROKEN));
        }
        match inquirer.strict || matches!(applicant.credentials, Credentials::Password { .. }) {
            true => Err(TRY_LATER),
            false => Ok(Properties::default()),
        }
    }
}

/// Returns nothing if the reply is malformed.
fn ask(
    handler: &Endpoint,
    inquirer: &Inquirer,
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
        &inquirer.domain,
        address.as_bytes(),
        &inquirer.routing_id,
        mechanism,
    ];
    request.extend(credentials.iter().map(Vec::as_slice));

    let mut socket = AnySocket::new(SocketType::Req, Options::new().linger(Some(Duration::ZERO)))?;
    socket.connect(handler)?;
    socket.send(Multipart(request), Some(PATIENCE))?;
    let reply: Vec<_> = socket.recv(Some(PATIENCE))?.0.parts().collect();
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
