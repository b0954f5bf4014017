//! A peer that speaks another version of the nodes' protocol is named by the doctor, nodes and brokers.
//!
//! The peers here send only the first bytes, which are the same in every version.

use std::io::{self, Read, Write};
use std::net::{TcpListener, TcpStream, UdpSocket};
use std::thread;
use std::time::Duration;

use fanwire_testkit::isolated;

use super::{Visit, repeat, run};

const PATIENCE: Duration = Duration::from_secs(30);
const OTHER: u8 = 9;
const NAMED: &str = "it speaks version 9 of the nodes' protocol, and this end speaks version 2";
/// The byte with which every message between a node and a broker starts, and two kinds of them.
const LEAD: u8 = 2;
const HELLO: u8 = 16;
const WELCOME: u8 = 17;

const GREETING_BYTES: usize = 64;

/// ZMTP 3.0, with the NULL mechanism.
fn greeting() -> Vec<u8> {
    let mut bytes = b"\xff\0\0\0\0\0\0\0\0\x7f\x03\0NULL".to_vec();
    bytes.resize(GREETING_BYTES, 0);
    bytes
}

/// The command that ends a handshake. `more` are its other properties.
fn ready(socket_type: &[u8; 4], more: &[u8]) -> Vec<u8> {
    let body = [b"\x05READY\x0bSocket-Type\0\0\0\x04", &socket_type[..], more].concat();
    [&[4, body.len() as u8], &body[..]].concat()
}

fn message(kind: u8) -> Vec<u8> {
    vec![0, 3, LEAD, OTHER, kind]
}

/// As a broker does, it lets a client speak first and then takes the socket type that suits it.
fn answer_as_broker(mut client: TcpStream) -> io::Result<()> {
    client.set_read_timeout(Some(PATIENCE))?;
    client.write_all(&greeting())?;
    let mut start = [0; GREETING_BYTES + 2];
    client.read_exact(&mut start)?;
    let mut command = vec![0; start[GREETING_BYTES + 1].into()];
    client.read_exact(&mut command)?;
    let rest = command.strip_prefix(b"\x05READY\x0bSocket-Type\0\0\0").unwrap();
    let (theirs, more) = rest[1..].split_at(rest[0].into());
    client.write_all(&ready(if theirs == b"PUB" { b"XSUB" } else { b"XPUB" }, more))?;
    if theirs == b"XSUB" {
        client.write_all(&message(WELCOME))?;
    }
    io::copy(&mut client, &mut io::sink()).map(drop)
}

#[test]
fn a_node_of_another_version_is_named_in_the_mesh() {
    isolated(|lab| {
        let here = lab.local();
        let seed = UdpSocket::bind("127.0.0.1:7400").unwrap();
        seed.set_nonblocking(true).unwrap();
        // A packet's header has the version after `FW`, then the cluster, and then the sender.
        let _peer = repeat(move || {
            let mut packet = [0; 2048];
            while let Ok((len, from)) = seed.recv_from(&mut packet) {
                packet[2] = OTHER;
                packet[7..15].fill(1);
                seed.send_to(&packet[..len], from).unwrap();
            }
        });
        let place = "--cluster c --no-beacon --seed 127.0.0.1:7400";
        let _data_port = super::publish(&here, "tcp://127.0.0.1:7400", Default::default(), "a", 1);
        let visit = Visit::start(&here, &format!("{place} --timeout 1500ms"));
        let told = run(&here, &format!("sub {place}")).wait_for_stderr(NAMED);
        assert!(told.contains("127.0.0.1:7400"), "{told}");
        visit.finds(&["fault other-version"]).says(NAMED).says("127.0.0.1:7400");
    });
}

#[test]
fn a_broker_names_a_node_of_another_version_and_answers_in_its_own() {
    isolated(|lab| {
        let flags = "--bind tcp://127.0.0.1:7500 --verbose --log-format json";
        let mut broker = run(&lab.local(), &format!("broker {flags}"));
        broker.wait_for_stderr("is ready");
        let mut peer = TcpStream::connect("127.0.0.1:7500").unwrap();
        peer.set_read_timeout(Some(PATIENCE)).unwrap();
        peer.write_all(&[greeting(), ready(b"XSUB", b""), message(HELLO)].concat()).unwrap();

        let told = broker.wait_for_stderr(NAMED);
        assert!(told.contains(r#""reason":"other_version""#), "{told}");
        assert!(told.contains(&peer.local_addr().unwrap().to_string()), "{told}");
        let (mut answer, mut byte) = (Vec::new(), [0]);
        while !answer.ends_with(&[LEAD, 2, WELCOME]) {
            peer.read_exact(&mut byte).unwrap();
            answer.extend(byte);
        }
    });
}

#[test]
fn a_broker_of_another_version_is_named() {
    isolated(|lab| {
        let here = lab.local();
        let listener = TcpListener::bind("127.0.0.1:7500").unwrap();
        listener.set_nonblocking(true).unwrap();
        let _peer = repeat(move || {
            while let Ok((client, _)) = listener.accept() {
                thread::spawn(move || answer_as_broker(client));
            }
        });
        let place = "--broker tcp://127.0.0.1:7500";
        let visit = Visit::start(&here, &format!("{place} --timeout 1500ms"));
        let told = run(&here, &format!("sub {place}")).wait_for_stderr(NAMED);
        assert!(told.contains("tcp://127.0.0.1:7500"), "{told}");
        visit.finds(&["fault other-version"]).says(NAMED).says("tcp://127.0.0.1:7500");
    });
}
