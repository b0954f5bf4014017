//! What `ws://` has beyond the conformance suite: origins, and keys.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;

use fanwire::*;

use crate::support::*;

const WS: &str = "ws://127.0.0.1:*";

/// The status with which a browser's request is answered.
fn status(bound: &Endpoint, origin: &str) -> String {
    let address = bound.as_ref().trim_start_matches("ws://").trim_end_matches('/');
    let mut stream = TcpStream::connect(address).unwrap();
    let request = format!(
        "GET / HTTP/1.1\r\nHost: {address}\r\nUpgrade: websocket\r\nConnection: Upgrade\r\nOrigin: {origin}\r\n\
         Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n\
         Sec-WebSocket-Protocol: ZWS2.0\r\n\r\n"
    );
    stream.write_all(request.as_bytes()).unwrap();
    BufReader::new(stream).lines().next().unwrap().unwrap()[9..12].into()
}

#[test]
fn only_a_listed_origin_is_let_in() {
    let (_closed, closed) = publisher(Options::new(), WS);
    assert_eq!(status(&closed, "https://desk.example"), "403");
    let (_open, open) =
        publisher(Options::new().ws_origin("HTTPS://desk.example:443/").unwrap(), WS);
    let origins =
        ["https://desk.example", "http://desk.example", "https://desk.example.net", "null"];
    assert_eq!(origins.map(|origin| status(&open, origin)), ["101", "403", "403", "403"]);
    assert!(
        ["*", "null", "desk.example", "https://a/b"]
            .iter()
            .all(|it| Options::new().ws_origin(it).is_err())
    );
}

#[test]
fn curve_works_and_keeps_out_a_page_that_has_no_key() {
    let keys = KeyPair::generate().unwrap();
    let server = Options::new().curve_key(&keys).ws_origin("https://desk.example").unwrap();
    let client = Options::new()
        .curve_key(&KeyPair::generate().unwrap())
        .curve_server_key(keys.public())
        .unwrap();
    let (mut publisher, bound) = publisher(server, WS);
    assert_eq!(status(&bound, "https://desk.example"), "400");
    let mut subscriber = subscriber(client, bound, &[""]);
    publisher.wait_for_subscribers("", 1, PATIENCE).unwrap();
    publisher.send("secret").unwrap();
    assert_eq!(text(&mut subscriber), "secret");
}
