//! A real DISH or DGRAM socket, which is sent any datagrams on the loopback interface.

use std::net::UdpSocket;
use std::time::{Duration, Instant};

use fanwire_socket::inner::AnySocket;
use fanwire_socket::{Multipart, Options};
use fanwire_zmtp::SocketType::{Dgram, Dish};

use crate::{Choices, Unstructured};

pub(crate) fn run(input: &mut Unstructured<'_>) {
    let kind = input.pick(&[Dish, Dgram]);
    let mut socket = AnySocket::new(kind, Options::new()).unwrap();
    let bound = socket.bind("udp://127.0.0.1:*", None).unwrap().to_string();
    let stranger = UdpSocket::bind("127.0.0.1:0").unwrap();
    stranger.connect(bound.trim_start_matches("udp://")).unwrap();
    if kind == Dish {
        socket.subscribe(true, b"g").unwrap();
    }
    while !input.is_empty() {
        let mut datagram = [b"\x01g", input.bytes_up_to(300)].concat();
        input.mutate(&mut datagram);
        // The second is sound, so whatever came of the first has arrived by then.
        for datagram in [&datagram[..], b"\x01gend"] {
            stranger.send(datagram).unwrap();
            let expected =
                if kind == Dish { datagram.strip_prefix(b"\x01g") } else { Some(datagram) };
            if let Some(expected) = expected {
                assert_eq!(next_body(&mut socket), expected);
            }
        }
        if kind == Dgram {
            // The address is always malformed, so nothing is sent, and the socket has to go on receiving.
            let address = [b"127.0.0.1:x", input.bytes_up_to(8)].concat();
            let _ = socket.send(Multipart([&address[..], b"body"]), Some(Duration::ZERO));
        }
    }
}

fn next_body(socket: &mut AnySocket) -> Vec<u8> {
    let deadline = Instant::now() + Duration::from_secs(20);
    loop {
        if let Some((message, _)) = socket.recv_ready().unwrap() {
            assert_eq!(message.parts().count(), 2);
            return message.part(1).unwrap().to_vec();
        }
        assert!(Instant::now() < deadline, "a sound datagram has not arrived");
        socket.poll_io().unwrap();
    }
}
