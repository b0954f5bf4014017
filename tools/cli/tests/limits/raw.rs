//! Peers that write their own bytes, and so can send what no socket would.

use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, SocketAddrV4, TcpStream, UdpSocket};

use crate::PATIENCE;

/// Where the command listens.
pub(crate) const ADDRESS: SocketAddrV4 = SocketAddrV4::new(Ipv4Addr::LOCALHOST, 7500);
pub(crate) const ENDPOINT: &str = "tcp://127.0.0.1:7500";
pub(crate) const GROUP: SocketAddrV4 = SocketAddrV4::new(Ipv4Addr::new(239, 192, 1, 1), 5555);
pub(crate) const GROUP_ENDPOINT: &str = "epgm://239.192.1.1:5555";

pub(crate) const MORE: u8 = 1;
const LONG: u8 = 2;
const COMMAND: u8 = 4;

pub(crate) fn connect() -> TcpStream {
    let stream = TcpStream::connect(ADDRESS).unwrap();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    stream.set_nodelay(true).unwrap();
    stream.set_write_timeout(Some(PATIENCE)).unwrap();
    stream
}

/// A connection that is through its handshake as a socket of this kind.
pub(crate) fn peer(kind: &str) -> TcpStream {
    let (mut stream, mut greeting) = (connect(), b"\xff\0\0\0\0\0\0\0\0\x7f\x03\x01NULL".to_vec());
    greeting.resize(64, 0);
    let property = [b"\x0bSocket-Type\0\0\0", &[kind.len() as u8][..], kind.as_bytes()].concat();
    stream.write_all(&[&greeting[..], &command("READY", &property)].concat()).unwrap();
    stream.read_exact(&mut greeting).unwrap();
    assert!(read_frame(&mut stream).starts_with(b"\x05READY"));
    stream
}

pub(crate) fn header(flags: u8, size: usize) -> Vec<u8> {
    match u8::try_from(size) {
        Ok(size) => vec![flags, size],
        Err(_) => [&[flags | LONG][..], &(size as u64).to_be_bytes()].concat(),
    }
}

pub(crate) fn frame(flags: u8, body: &[u8]) -> Vec<u8> {
    [&header(flags, body.len()), body].concat()
}

pub(crate) fn command(name: &str, data: &[u8]) -> Vec<u8> {
    frame(COMMAND, &[&[name.len() as u8], name.as_bytes(), data].concat())
}

/// The body of the next frame.
#[track_caller]
pub(crate) fn read_frame(stream: &mut impl Read) -> Vec<u8> {
    let (mut flags, mut size) = ([0], [0; 8]);
    stream.read_exact(&mut flags).unwrap();
    stream.read_exact(&mut size[if flags[0] & LONG == 0 { 7 } else { 0 }..]).unwrap();
    let mut body = vec![0; u64::from_be_bytes(size) as usize];
    stream.read_exact(&mut body).unwrap();
    body
}

/// Returns once the other end has read all that was written. It answers no PING while it has more to write.
#[track_caller]
pub(crate) fn settle(stream: &mut TcpStream) {
    stream.write_all(&command("PING", b"\0\0last")).unwrap();
    while read_frame(stream) != b"\x04PONGlast" {}
}

/// Writes `pieces`, and returns once the other end has ended the connection.
#[track_caller]
pub(crate) fn write_until_refused(
    mut stream: TcpStream,
    mut pieces: impl Iterator<Item = Vec<u8>>,
) {
    let outcome = pieces
        .try_for_each(|piece| stream.write_all(&piece))
        .and_then(|()| io::copy(&mut stream, &mut io::sink()));
    assert!(
        !outcome.is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock),
        "it was not refused"
    );
}

/// So many different subscriptions of this length, a thousand at a time.
pub(crate) fn subscriptions(count: usize, len: usize) -> impl Iterator<Item = Vec<u8>> {
    let one = move |number| {
        command("SUBSCRIBE", (format!("x{number:07}") + &"x".repeat(len - 8)).as_bytes())
    };
    (0..count)
        .step_by(1000)
        .map(move |first| (first..count.min(first + 1000)).flat_map(one).collect())
}

/// A PGM packet for [`GROUP`]. `ports` are in the order of its direction.
pub(crate) fn pgm(kind: u8, ports: [u16; 2], gsi: &[u8], fields: &[u8], data: &[u8]) -> Vec<u8> {
    let ([from, to], len) = (ports.map(u16::to_be_bytes), (data.len() as u16).to_be_bytes());
    let mut packet = [&from[..], &to, &[kind, 0, 0, 0], gsi, &len, fields, data].concat();
    let word = |pair: &[u8]| u32::from(pair[0]) << 8 | u32::from(*pair.get(1).unwrap_or(&0));
    let sum = packet.chunks(2).map(word).sum::<u32>() % 0xFFFF;
    packet[6..8].copy_from_slice(&(!sum as u16).to_be_bytes());
    packet
}

/// A data packet of a source like libzmq's, with one short message.
pub(crate) fn odata(source: u64, number: u32, message: &[u8]) -> Vec<u8> {
    let fields = [number, 0].map(u32::to_be_bytes).concat();
    let data = [&[0, 0, message.len() as u8 + 1, 0], message].concat();
    pgm(4, [1, GROUP.port()], &source.to_be_bytes()[2..], &fields, &data)
}

pub(crate) fn udp() -> UdpSocket {
    let socket = UdpSocket::bind("0.0.0.0:0").unwrap();
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    socket
}
