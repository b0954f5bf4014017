use bytes::BytesMut;
use fanwire_zmtp::{SocketType, frame, greeting};
use proptest::prelude::*;

use super::*;

const KEY: &str = "Sec-WebSocket-Key: dGhlIHNhbXBsZSBub25jZQ==";

fn config(mechanism: &'static str) -> Config {
    let origins = vec!["https://Desk.example".into()];
    Config { socket_type: SocketType::Pub, mechanism, routing_id: Vec::new(), origins }
}

fn request(headers: &str) -> Vec<u8> {
    let common =
        "Host: a\r\nUpgrade: websocket\r\nConnection: Upgrade\r\nSec-WebSocket-Version: 13";
    format!("GET /x HTTP/1.1\r\n{common}\r\n{KEY}\r\n{headers}\r\n\r\n").into()
}

fn take_output(end: &mut Translator) -> Vec<u8> {
    let output = end.output().to_vec();
    end.advance(output.len());
    output
}

/// A server that has accepted a client with this subprotocol.
fn upgraded(subprotocol: &str) -> Translator {
    let mut server = Translator::server(config("NULL"));
    let request = request(&format!("Sec-WebSocket-Protocol: {subprotocol}"));
    server.receive(&request, &mut BytesMut::new()).unwrap();
    take_output(&mut server);
    server
}

/// A client's frame with a mask of zeros.
fn masked(first: u8, payload: &[u8]) -> Vec<u8> {
    [&[first, 0x80 | payload.len() as u8, 0, 0, 0, 0], payload].concat()
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::with_cases(64) })]

    #[test]
    fn frames_cross_both_ways_however_the_bytes_are_cut(
        frames in prop::collection::vec((prop::sample::select(vec![0, 1, 4]), prop::sample::select(vec![0, 1, 3, 124, 125, 255, 256, 65_534, 65_535])), 0..8),
        cuts in (1..40_usize, 1..40_usize),
    ) {
        let mut ends = [Translator::client(config("NULL"), "ws://a:1/x").unwrap(), Translator::server(config("NULL"))];
        let mut stream = greeting::of_version_3_0("NULL").to_vec();
        for (flags, len) in frames {
            frame::put(&mut stream, flags, &Vec::from_iter((0..len).map(|at| at as u8)));
        }
        let mut received = [BytesMut::new(), BytesMut::new()];
        for (from, sends) in [(0, false), (1, false), (0, true), (1, true)] {
            if sends {
                stream.chunks(cuts.0).for_each(|piece| ends[from].send(piece));
            }
            for piece in take_output(&mut ends[from]).chunks(cuts.1) {
                ends[1 - from].receive(piece, &mut received[1 - from]).unwrap();
            }
        }
        prop_assert!(received.iter().all(|bytes| *bytes == stream));
    }
}

#[test]
fn a_page_gets_in_only_from_a_listed_origin_and_only_with_the_sockets_mechanism() {
    let bare = "Sec-WebSocket-Protocol: chat, ZWS2.0";
    for (mechanism, headers, status) in [
        ("NULL", bare.to_owned(), "101"),
        ("NULL", format!("{bare}\r\nOrigin: https://desk.example"), "101"),
        ("NULL", format!("{bare}\r\nOrigin: https://desk.example.evil"), "403"),
        ("NULL", format!("{bare}\r\norigin: null"), "403"),
        ("NULL", format!("{bare}\r\nOrigin: https://desk.example\r\nOrigin: x"), "403"),
        ("NULL", "Sec-WebSocket-Protocol: chat".into(), "400"),
        ("CURVE", format!("{bare}, ZWS2.0/NULL"), "400"),
        ("NULL", format!("{bare}\r\nCookie: {}", "x".repeat(MAX_UPGRADE)), "400"),
    ] {
        let (mut server, mut zmtp) = (Translator::server(config(mechanism)), BytesMut::new());
        let outcome = server.receive(&request(&headers), &mut zmtp);
        let response = String::from_utf8_lossy(server.output()).into_owned();
        assert_eq!(&response[9..12], status, "{headers}");
        assert_eq!([outcome.is_ok(), !zmtp.is_empty()], [status == "101"; 2]);
        // RFC 6455 gives this answer to its sample key.
        assert_eq!(response.contains("s3pPLMBiTxaQ9kYGzzhZRbK+xOo="), status == "101");
    }
}

#[test]
fn a_request_with_no_host_or_of_another_version_is_refused_and_told_our_version() {
    let request = String::from_utf8(request("Sec-WebSocket-Protocol: ZWS2.0")).unwrap();
    for changed in [request.replace("Host: a\r\n", ""), request.replace(": 13", ": 8")] {
        let mut server = Translator::server(config("NULL"));
        assert!(server.receive(changed.as_bytes(), &mut BytesMut::new()).is_err());
        let response = String::from_utf8_lossy(server.output());
        assert!(response.starts_with("HTTP/1.1 400") && response.contains("Version: 13\r\n"));
    }
}

#[test]
fn a_client_refuses_a_response_that_breaks_a_rule() {
    for (sound, changed, cause) in [
        (": websocket", ": h2c", "does not upgrade"),
        (": Upgrade", ": close", "does not upgrade"),
        ("=\r\n", "\r\n", "does not answer our key"),
        ("\r\n\r\n", "\r\nSec-WebSocket-Extensions: permessage-deflate\r\n\r\n", "extension"),
        ("ZWS2.0/NULL", "ZWS2.0/NULL, chat", "more than one"),
        ("ZWS2.0/NULL", "chat", "needs ZWS2.0/NULL"),
    ] {
        let mut client = Translator::client(config("NULL"), "ws://a:1/").unwrap();
        let mut server = Translator::server(config("NULL"));
        server.receive(client.output(), &mut BytesMut::new()).unwrap();
        let response = String::from_utf8_lossy(server.output()).replace(sound, changed);
        let error = client.receive(response.as_bytes(), &mut BytesMut::new()).unwrap_err();
        assert!(error.to_string().contains(cause), "{cause}: {error}");
    }
}

#[test]
fn fragments_are_joined_and_a_ping_between_them_is_answered() {
    let (mut server, mut zmtp) = (upgraded("ZWS2.0/NULL"), BytesMut::new());
    let frames =
        [masked(0x02, b""), masked(0x00, b"\x01a"), masked(0x89, b"p"), masked(0x80, b"b")];
    server.receive(&frames.concat(), &mut zmtp).unwrap();
    assert_eq!((&zmtp[..], server.output()), (&b"\x01\x02ab"[..], &b"\x8a\x01p"[..]));
}

#[test]
fn a_control_frame_waits_for_the_end_of_a_message_and_nothing_follows_a_close() {
    let mut server = upgraded("ZWS2.0/NULL");
    server.send(&[&[0; greeting::LEN][..], b"\x00\x02a"].concat());
    server.receive(&[masked(0x89, b""), masked(0x88, b"")].concat(), &mut BytesMut::new()).unwrap();
    assert_eq!([take_output(&mut server), take_output(&mut server)], [&b"\x82\x03\x00a"[..], b""]);
    server.send(b"b");
    assert_eq!(
        [take_output(&mut server), take_output(&mut server)],
        [&b"b"[..], b"\x8a\x00\x88\x02\x03\xe8"]
    );
    server.send(b"\x00\x01c");
    assert!(server.is_over() && server.output().is_empty());
}

#[test]
fn frames_that_break_a_rule_end_the_connection() {
    let long_fragment =
        [&[0x02, 0xFF][..], &(MAX_FRAGMENTED as u64 + 1).to_be_bytes(), &[0; 4]].concat();
    for (subprotocol, frames, cause) in [
        ("ZWS2.0/NULL", masked(0x81, b"\x00a"), "text"),
        ("ZWS2.0/NULL", masked(0xC2, b"\x00a"), "reserved bit"),
        ("ZWS2.0/NULL", masked(0x83, b""), "unknown kind"),
        ("ZWS2.0/NULL", b"\x82\x01\x00".into(), "not by a client"),
        ("ZWS2.0/NULL", masked(0x80, b"a"), "out of order"),
        ("ZWS2.0/NULL", masked(0x82, b""), "without its byte of flags"),
        ("ZWS2.0/NULL", masked(0x82, b"\x03"), "not 0, 1 or 2"),
        ("ZWS2.0/NULL", masked(0x09, b""), "control frame"),
        ("ZWS2.0/NULL", masked(0x88, b"\x03"), "not a status and a text"),
        ("ZWS2.0/NULL", masked(0x88, b"\x03\xe8\xff"), "not a status and a text"),
        ("ZWS2.0/NULL", [&[0x82, 0xFF, 0x80][..], &[0; 11]].concat(), "top bit"),
        ("ZWS2.0/NULL", long_fragment, "in fragments"),
        ("ZWS2.0", masked(0x82, b"\x01a"), "no routing id"),
    ] {
        let error = upgraded(subprotocol).receive(&frames, &mut BytesMut::new()).unwrap_err();
        assert!(error.to_string().contains(cause), "{cause}: {error}");
    }
}

#[test]
fn a_close_after_a_malformed_frame_says_so() {
    let (mut server, mut zmtp) = (Translator::server(config("NULL")), BytesMut::new());
    server.receive(&request("Sec-WebSocket-Protocol: ZWS2.0/NULL"), &mut zmtp).unwrap();
    let response = server.output().len();
    server.advance(response);
    assert!(server.receive(b"\x81\x81\0\0\0\0a", &mut zmtp).is_err());
    server.close();
    assert_eq!(server.output(), [&[0x88, 2][..], &1002_u16.to_be_bytes()].concat());
}
