//! The HTTP request and response that open a connection (RFC 6455, section 4).

use std::fmt::Display;

use tungstenite::client::IntoClientRequest;
use tungstenite::handshake::machine::TryParse;
use tungstenite::handshake::{client, derive_accept_key, server};
use tungstenite::http::header::{
    CONNECTION, HOST, HeaderName, ORIGIN, SEC_WEBSOCKET_ACCEPT, SEC_WEBSOCKET_EXTENSIONS,
    SEC_WEBSOCKET_PROTOCOL, UPGRADE,
};
use tungstenite::http::{HeaderMap, HeaderValue, StatusCode};

use crate::{Config, Error, MAX_UPGRADE};

/// The most characters of a peer's text in an error.
const MAX_QUOTED: usize = 100;
/// The subprotocol of peers that have no mechanism at all, such as simple web pages.
const BARE: &str = "ZWS2.0";

/// An upgrade that has succeeded.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Upgraded {
    /// The bytes of the peer's request or response.
    pub(crate) len: usize,
    /// Whether the connection has no mechanism, and so starts with a routing id in the place of READY.
    pub(crate) is_bare: bool,
}

/// Returns a client's request for a `ws://` URL, and the key that the response has to answer.
pub(crate) fn request(url: &str, config: &Config) -> Result<(Vec<u8>, String), Error> {
    let mut request = url.into_client_request().map_err(not_web_socket)?;
    let offered = Vec::from_iter(subprotocols(config)).join(",");
    request.headers_mut().insert(SEC_WEBSOCKET_PROTOCOL, header(&offered));
    client::generate_request(request).map_err(not_web_socket)
}

/// Checks a server's response, if `input` holds all of it.
pub(crate) fn check_response(
    input: &[u8],
    key: &str,
    config: &Config,
) -> Result<Option<Upgraded>, Error> {
    let Some((len, response)) = parse::<client::Response>(input)? else { return Ok(None) };
    if response.status() != StatusCode::SWITCHING_PROTOCOLS {
        return Err(Error::Refused(response.status().as_u16()));
    }
    let headers = response.headers();
    let has = |name, token: &str| {
        tokens(headers, name).any(|named| named.eq_ignore_ascii_case(token.as_bytes()))
    };
    if !has(UPGRADE, "websocket") || !has(CONNECTION, "Upgrade") {
        return Err(Error::Malformed("a response that does not upgrade to WebSocket"));
    }
    if headers.get(SEC_WEBSOCKET_ACCEPT) != Some(&header(&derive_accept_key(key.as_bytes()))) {
        return Err(Error::Malformed("a WebSocket response that does not answer our key"));
    }
    if tokens(headers, SEC_WEBSOCKET_EXTENSIONS).next().is_some() {
        return Err(Error::Malformed(
            "a WebSocket response with an extension that we have not offered",
        ));
    }
    if tokens(headers, SEC_WEBSOCKET_PROTOCOL).count() > 1 {
        return Err(Error::Malformed("a WebSocket response with more than one subprotocol"));
    }
    Ok(Some(Upgraded { len, is_bare: choose(headers, config)? == BARE }))
}

/// Answers a client's request, if `input` holds all of it. A refusal is written to `out` too.
pub(crate) fn respond(
    input: &[u8],
    config: &Config,
    out: &mut Vec<u8>,
) -> Result<Option<Upgraded>, Error> {
    let outcome = accept(input, config, out);
    if let Err(error) = &outcome {
        let status = match error {
            Error::Origin(_) => StatusCode::FORBIDDEN,
            _ => StatusCode::BAD_REQUEST,
        };
        // A client of another version must be told ours.
        let headers = "Connection: close\r\nContent-Length: 0\r\nSec-WebSocket-Version: 13";
        out.extend(format!("HTTP/1.1 {status}\r\n{headers}\r\n\r\n").bytes());
    }
    outcome
}

fn accept(input: &[u8], config: &Config, out: &mut Vec<u8>) -> Result<Option<Upgraded>, Error> {
    let Some((len, request)) = parse::<server::Request>(input)? else { return Ok(None) };
    let mut response = server::create_response(&request).map_err(not_web_socket)?;
    if !request.headers().contains_key(HOST) {
        return Err(Error::Malformed("a WebSocket upgrade with no Host"));
    }
    // A browser lets any page connect to any address, and only tells the server which page that is.
    for origin in request.headers().get_all(ORIGIN) {
        let is_it = |listed: &String| listed.as_bytes().eq_ignore_ascii_case(origin.as_bytes());
        if !config.origins.iter().any(is_it) {
            return Err(Error::Origin(quote(origin.as_bytes())));
        }
    }
    let chosen = choose(request.headers(), config)?;
    response.headers_mut().insert(SEC_WEBSOCKET_PROTOCOL, header(&chosen));
    server::write_response(out, &response).map_err(not_web_socket)?;
    Ok(Some(Upgraded { len, is_bare: chosen == BARE }))
}

fn parse<T: TryParse>(input: &[u8]) -> Result<Option<(usize, T)>, Error> {
    match T::try_parse(&input[..input.len().min(MAX_UPGRADE)]).map_err(not_web_socket)? {
        None if input.len() >= MAX_UPGRADE => Err(Error::LongUpgrade),
        parsed => Ok(parsed),
    }
}

/// The subprotocols that suit the socket's mechanism, with the preferred one first.
fn subprotocols(config: &Config) -> impl Iterator<Item = String> {
    let bare = (config.mechanism == "NULL").then(|| BARE.into());
    [format!("{BARE}/{}", config.mechanism)].into_iter().chain(bare)
}

/// Returns the best of the subprotocols that the peer has named.
fn choose(headers: &HeaderMap, config: &Config) -> Result<String, Error> {
    let named = Vec::from_iter(tokens(headers, SEC_WEBSOCKET_PROTOCOL));
    subprotocols(config).find(|ours| named.contains(&ours.as_bytes())).ok_or_else(|| {
        Error::Subprotocol { ours: config.mechanism, theirs: quote(&named.join(&b',')) }
    })
}

/// Returns the entries of a header whose value is a list, which may be spread over several lines.
fn tokens(headers: &HeaderMap, name: HeaderName) -> impl Iterator<Item = &[u8]> {
    let lines = headers.get_all(name).into_iter().map(HeaderValue::as_bytes);
    let entries = lines.flat_map(|line| line.split(|&byte| byte == b','));
    entries.map(<[u8]>::trim_ascii).filter(|entry| !entry.is_empty())
}

fn header(text: &str) -> HeaderValue {
    HeaderValue::from_str(text).expect("our own headers are printable ASCII")
}

fn quote(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).chars().take(MAX_QUOTED).collect()
}

fn not_web_socket(error: impl Display) -> Error {
    Error::NotWebSocket(quote(error.to_string().as_bytes()).escape_debug().to_string())
}
