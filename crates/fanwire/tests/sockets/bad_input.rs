//! Mistakes fail where they are made, and a bad peer costs only its own connection.

use std::io::{Read, Write};
use std::net::TcpStream;

use fanwire::*;

use crate::support::*;

pub(crate) fn dial(endpoint: &Endpoint, bytes: &[u8]) -> TcpStream {
    let mut stream = TcpStream::connect(&endpoint.as_ref()["tcp://".len()..]).unwrap();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    stream.write_all(bytes).unwrap();
    stream
}

/// A greeting and READY as `kind`, and then `traffic`.
fn opening(kind: &str, traffic: &[u8]) -> Vec<u8> {
    let mut bytes = b"\xff\0\0\0\0\0\0\0\0\x7f\x03\x01NULL".to_vec();
    bytes.resize(64, 0);
    [&bytes, &b"\x04\x19\x05READY\x0bSocket-Type\0\0\0\x03"[..], kind.as_bytes(), traffic].concat()
}

/// Like [`opening`], from Fanwire and with further properties.
pub(crate) fn extended(kind: &str, properties: &[u8], traffic: &[u8]) -> Vec<u8> {
    let properties = [b"\x09X-Fanwire\0\0\0\x011", properties].concat();
    let mut bytes = opening(kind, &[&properties, traffic].concat());
    bytes[65] += properties.len() as u8;
    bytes
}

fn failure(monitor: &Monitor) -> String {
    event(monitor, |event| match event {
        Event::HandshakeFailed { reason, .. } | Event::Disconnected { reason, .. } => {
            Some(reason.to_string())
        }
        _ => None,
    })
}

#[test]
fn each_bad_connection_is_named_and_counted_while_a_good_one_carries_on() {
    let options = Options::new().handshake_timeout(500 * MS).unwrap().max_parts(3).unwrap();
    let (mut publisher, mut subscriber) = pair(TCP, Options::new(), options);
    let (endpoint, monitor) = (subscriber.bind(TCP).unwrap(), subscriber.monitor().unwrap());
    let cases = [
        (b"GET / HTTP/1.1\r\n\r\n".to_vec(), "does not speak ZMTP"),
        (b"\xff\0\0".to_vec(), "did not answer in time"),
        (opening("REQ", b""), "a SUB socket cannot talk to a REQ socket"),
        (opening("PUB", b"\x02\x7f\xff\xff\xff\xff\xff\xff\xff"), "over the limit of 67108864"),
        (opening("PUB", b"\x01\0\x01\0\x01\0\x01\0"), "more than 3 parts"),
        (opening("PUB", b"\xf0\0"), "invalid flags"),
        (opening("PUB", b"\x04\x05\x04PING"), "malformed PING"),
    ];
    for (bytes, cause) in &cases {
        let mut stream = dial(&endpoint, bytes);
        let reason = failure(&monitor);
        assert!(reason.contains(cause), "{reason}");
        assert!(
            !matches!(stream.read_to_end(&mut Vec::new()), Err(error) if error.kind() == std::io::ErrorKind::WouldBlock)
        );
        publisher.send(cause).unwrap();
        let message = std::iter::repeat_with(|| {
            subscriber.recv_timeout(PATIENCE).unwrap().message().map(Message::into_owned)
        });
        assert_eq!(message.flatten().next().unwrap().first(), cause.as_bytes());
    }
    assert_eq!(subscriber.stats().unwrap().bad_connections, cases.len() as u64);
}

#[test]
fn no_claim_of_loss_overflows_a_counter() {
    let mut replier = Replier::new().unwrap();
    let (endpoint, monitor) = (replier.bind(TCP).unwrap(), replier.monitor().unwrap());
    let mut bytes = extended("REQ", b"", b"\x01\0\0\x03ask\x04\x0f\x05FWGAP\0");
    bytes.extend(u64::MAX.to_be_bytes());
    let stream = dial(&endpoint, &bytes);
    replier.recv_timeout(PATIENCE).unwrap();
    stream.shutdown(std::net::Shutdown::Write).unwrap();
    failure(&monitor);
    replier.send("too late").unwrap();
    assert_eq!(replier.stats().unwrap().lost, u64::MAX);
}

#[test]
fn an_abandoned_connection_that_ends_its_handshake_late_does_not_replace_the_next() {
    let mut subscriber = Subscriber::new().unwrap();
    subscriber.subscribe("").unwrap();
    let (endpoint, monitor) = (subscriber.bind(TCP).unwrap(), subscriber.monitor().unwrap());
    let bytes = extended("PUB", b"\x10X-Fanwire-Caller\0\0\0\x017", b"\0\x03one");
    let mut abandoned = dial(&endpoint, b"");
    let mut live = dial(&endpoint, &bytes);
    assert_eq!(text(&mut subscriber), "one");
    abandoned.write_all(&bytes).unwrap();
    failure(&monitor);
    live.write_all(b"\0\x03two").unwrap();
    assert_eq!(text(&mut subscriber), "two");
}

#[test]
fn a_truncated_message_is_a_gap_and_is_counted() {
    let mut subscriber = Subscriber::new().unwrap();
    subscriber.subscribe("").unwrap();
    let stream =
        dial(&subscriber.bind(TCP).unwrap(), &opening("PUB", b"\0\x05whole\x01\x04half\0\x09cut"));
    stream.shutdown(std::net::Shutdown::Write).unwrap();
    assert_eq!(text(&mut subscriber), "whole");
    assert_eq!(gap(&mut subscriber).lost(), None);
    assert_eq!(subscriber.stats().unwrap().bad_connections, 1);
}

#[test]
fn stalled_handshakes_make_way_for_good_peers() {
    let (mut publisher, endpoint) =
        publisher(Options::new().max_pending_handshakes(8).unwrap(), TCP);
    let _stalled: Vec<_> = (0..50).map(|_| dial(&endpoint, b"")).collect();
    let _good = subscriber(Options::new(), &endpoint, &[""]);
    publisher.wait_for_subscribers("", 1, PATIENCE).unwrap();
    assert!(publisher.stats().unwrap().bad_connections >= 43);
}

#[test]
fn a_flood_of_subscriptions_costs_that_connection() {
    let (publisher, endpoint) = publisher(Options::new().max_subscriptions(100).unwrap(), TCP);
    let monitor = publisher.monitor().unwrap();
    let flood: Vec<u8> = (0..=100).flat_map(|prefix| [0, 2, 1, prefix]).collect();
    let _stream = dial(&endpoint, &opening("SUB", &flood));
    assert_eq!(failure(&monitor), "the peer has too many subscriptions");
}

#[test]
fn wrong_options_endpoints_and_messages_fail_where_they_are_given() {
    let said = |error: &dyn std::error::Error, cause: &str| {
        assert!(error.to_string().contains(cause), "{error}")
    };
    said(&Options::new().hops(256).unwrap_err(), "hops cannot be 256: it must be from 1 to 255");
    said(&Options::new().rate(11).unwrap_err(), "multicast rate");
    said(&Options::new().rate(u64::MAX).unwrap_err(), "multicast rate");
    said(&Options::new().queue_bytes(0).unwrap_err(), "queue size");
    said(&Options::new().reconnect(5 * MS, MS).unwrap_err(), "longest reconnect pause");

    let limits = Options::new().max_message_bytes(10).unwrap().max_parts(2).unwrap();
    let (mut publisher, mut subscriber) = pair(TCP, limits, Options::new());
    said(&publisher.connect("tcp://*:5555").unwrap_err(), "* is for binding");
    said(&publisher.bind("tcp://127.0.0.1").unwrap_err(), "port is missing");
    said(&publisher.bind("tcp://192.0.2.1:5555").unwrap_err(), "lo (127.0.0.1)");
    publisher.send("0123456789").unwrap();
    said(&publisher.send("0123456789a").unwrap_err(), "size in bytes is 11, over the limit of 10");
    said(&publisher.send(("", "", "")).unwrap_err(), "number of parts is 3");
    said(&publisher.send(Multipart::<&[&str]>(&[])).unwrap_err(), "at least one part");
    said(&subscriber.subscribe([0; 65_537]).unwrap_err(), "over the limit of 65536");
    publisher.send("next").unwrap();
    assert_eq!([text(&mut subscriber), text(&mut subscriber)], ["0123456789", "next"]);
}

#[test]
fn an_ipc_path_is_taken_over_only_from_a_dead_socket() {
    let directory = tempfile::tempdir().unwrap();
    let (path, publisher) = (directory.path().join("feed"), Publisher::new().unwrap());
    let endpoint = format!("ipc://{}", path.display());
    std::fs::write(&path, "precious").unwrap();
    assert!(publisher.bind(&endpoint).unwrap_err().to_string().contains("not a socket"));
    assert_eq!(std::fs::read_to_string(&path).unwrap(), "precious");

    std::fs::remove_file(&path).unwrap();
    let listener = std::os::unix::net::UnixListener::bind(&path).unwrap();
    assert!(publisher.bind(&endpoint).unwrap_err().to_string().contains("another socket holds it"));
    drop(listener);
    // A child that another test is starting can hold the listener open for a moment.
    eventually(|| publisher.bind(&endpoint).is_ok());
}

#[test]
fn after_a_refusal_only_the_program_can_ask_for_another_try() {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let endpoint = format!("tcp://{}", listener.local_addr().unwrap());
    let mut subscriber = subscriber(Options::new(), &endpoint, &[""]);
    let (monitor, mut refusing) = (subscriber.monitor().unwrap(), listener.accept().unwrap().0);
    refusing.write_all(&[&opening("PUB", b"")[..64], b"\x04\x09\x05ERROR\x02no"].concat()).unwrap();
    assert_eq!(failure(&monitor), "the peer refused the connection: no");
    listener.set_nonblocking(true).unwrap();
    assert!(monitor.recv_timeout(100 * MS).is_err() && listener.accept().is_err());

    subscriber.connect(&endpoint).unwrap();
    listener.set_nonblocking(false).unwrap();
    let mut accepting = listener.accept().unwrap().0;
    accepting.write_all(&opening("PUB", b"\0\x03yes")).unwrap();
    assert_eq!(text(&mut subscriber), "yes");
}
