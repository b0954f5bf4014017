//! A socket's events for the thread that steers by them.

use super::AnySocket;
use crate::{Error, Event};

/// Every event of a socket, in order. Unlike a [`Monitor`](crate::Monitor), it never drops one.
///
/// It is for the thread that does the socket's I/O, which takes the events after each
/// [`AnySocket::poll_io`]. A new event wakes that thread. The queue is bounded by back-pressure: while
/// 4,096 events wait, the socket makes and accepts no connection and runs no multicast timer, so only
/// the peers that it has already can add more.
#[derive(Debug)]
pub struct EventQueue(flume::Receiver<Event>);

impl EventQueue {
    /// Starts keeping every event of `socket`, in the place of any earlier queue of its events.
    pub fn of(socket: &AnySocket) -> Result<Self, Error> {
        Ok(Self(socket.handle.lock()?.keep_events()))
    }

    /// Takes the events that wait. If one tells of a peer's end, all of that peer's messages can
    /// already be received.
    pub fn take(&self) -> Vec<Event> {
        self.0.drain().collect()
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::net::TcpStream;
    use std::thread;
    use std::time::{Duration, Instant};

    use fanwire_sys::poll::{Interest, PollSet};

    use super::*;
    use crate::inner::{PeerSender, SocketType};
    use crate::{Options, Reason};

    const PATIENCE: Duration = Duration::from_secs(60);
    const QUEUE_LIMIT: usize = 4096;

    fn eventually(mut condition: impl FnMut() -> bool) {
        let start = Instant::now();
        while !condition() {
            assert!(start.elapsed() < PATIENCE, "the condition never held");
            thread::sleep(Duration::from_millis(1));
        }
    }

    fn new_socket(kind: SocketType) -> AnySocket {
        AnySocket::new(kind, Options::new()).unwrap()
    }

    #[test]
    fn a_full_queue_stops_the_accepting_and_loses_no_event() {
        let socket = new_socket(SocketType::XPub);
        let events = EventQueue::of(&socket).unwrap();
        let endpoint = socket.bind("tcp://127.0.0.1:*", None).unwrap();
        let fail_handshakes = |count: usize| {
            for _ in 0..count {
                let mut stream = TcpStream::connect(&endpoint.as_ref()["tcp://".len()..]).unwrap();
                stream.write_all(b"GET / HTTP/1.1\r\n\r\n").unwrap();
            }
        };
        for round in 1..=QUEUE_LIMIT / 64 {
            fail_handshakes(64);
            eventually(|| events.0.len() == 64 * round);
        }
        fail_handshakes(64);
        // The socket has this long to show that it accepts nothing.
        thread::sleep(Duration::from_millis(300));
        let mut all = events.take();
        assert_eq!(all.len(), QUEUE_LIMIT);

        eventually(|| {
            all.extend(events.take());
            all.len() == QUEUE_LIMIT + 64
        });
        assert!(all.iter().all(|event| matches!(event, Event::HandshakeFailed { .. })));
    }

    #[test]
    fn a_full_queue_stops_the_dialling_and_still_takes_the_ends_of_connections() {
        let (mut server, mut client) = (new_socket(SocketType::XPub), new_socket(SocketType::XSub));
        let events = EventQueue::of(&client).unwrap();
        let endpoint = server.bind("tcp://127.0.0.1:*", None).unwrap();
        client.connect(&endpoint).unwrap();
        eventually(|| client.is_connected() && server.is_connected());
        for number in 0..QUEUE_LIMIT {
            let nowhere = format!("inproc://event-queue-{number}").parse().unwrap();
            client.connect(&nowhere).unwrap();
            client.detach(&nowhere).unwrap();
        }
        server.detach(&endpoint).unwrap();
        eventually(|| !client.is_connected());
        server.bind(endpoint.as_ref(), None).unwrap();
        // The socket has this long to show that it dials nobody.
        thread::sleep(Duration::from_millis(300));
        assert!(!client.is_connected());

        let all = events.take();
        assert_eq!(all.len(), QUEUE_LIMIT + 2);
        assert!(matches!(all.last(), Some(Event::Disconnected { .. })));
        eventually(|| client.is_connected());
    }

    #[test]
    fn an_event_that_another_thread_causes_wakes_the_owner() {
        let (mut server, client) = (new_socket(SocketType::XPub), new_socket(SocketType::XSub));
        let events = EventQueue::of(&server).unwrap();
        client.connect(&server.bind("tcp://127.0.0.1:*", None).unwrap()).unwrap();
        eventually(|| server.is_connected());
        let poller = PollSet::new().unwrap();
        poller.change(server.begin_wait().unwrap(), 0, Interest::NONE, Interest::READ).unwrap();
        server.poll_io().unwrap();
        let [Event::Connected { peer, .. }] = &events.take()[..] else {
            panic!("one peer has come")
        };

        PeerSender::of(&server).expel(peer.id, "it is not wanted");
        let mut ready = Vec::new();
        poller.wait(&mut ready, Some(Duration::ZERO)).unwrap();
        assert_eq!(ready.len(), 1);
        let all = events.take();
        assert!(matches!(all[..], [Event::Disconnected { reason: Reason::Protocol(_), .. }]));
    }
}
