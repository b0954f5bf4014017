//! A real socket, whose peers write what they like into a Unix socket or into shared memory.

use std::io::{Read, Write};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixStream};
use std::time::{Duration, Instant};

use fanwire_socket::inner::{AnySocket, Buffers};
use fanwire_socket::{Options, Overflow};
use fanwire_sys::shared::{HEADER, RECEIPT_BYTES, send_descriptor};
use fanwire_zmtp::{Entropy, Handshake, Mechanism, SocketType, Step, frame};

use crate::memory::SharedFile;
use crate::zmtp::{PARTNERS, TOPICS, frames, metadata};
use crate::{Choices, Unstructured, assert_printable};

const RING: usize = 1 << 20;
const POOL: usize = 1 << 16;
const LARGEST: usize = 2000;
const PARTS: usize = 8;

struct Peer {
    stream: UnixStream,
    shared: Option<Shared>,
}

/// A ring and a pool, as docs/wire.md has them, and how far each is written.
struct Shared {
    ring: SharedFile,
    pool: SharedFile,
    head: usize,
    pooled: usize,
}

pub(crate) fn run(input: &mut Unstructured<'_>) {
    let mut kinds = input.pick(&PARTNERS);
    kinds.rotate_left(input.below(2));
    let [kind, partner] = kinds;
    let is_shared = input.one_in(2);
    let mut socket = AnySocket::new(kind, options(kind, input)).unwrap();
    let monitor = socket.monitor().unwrap();
    let name = format!("fuzz-{}-{:?}", std::process::id(), std::thread::current().id());
    let path = format!("fanwire/shm/2/{name}");
    let endpoint = if is_shared { format!("shm://{name}") } else { format!("ipc://@{path}") };
    socket.bind(&endpoint, None).unwrap();

    let mut peers = vec![Peer::connect(&path, is_shared, partner, input)];
    while !input.is_empty() {
        let which = input.below(peers.len());
        match input.below(16) {
            0 if peers.len() < 3 => peers.push(Peer::connect(&path, is_shared, partner, input)),
            0 => peers[which] = Peer::connect(&path, is_shared, partner, input),
            1 => peers[which].read(input),
            2 | 3 => send(&mut socket, kind, input),
            4 | 5 => receive(&mut socket, kind),
            6 => drop(socket.stats().unwrap()),
            _ => peers[which].send_frames(input),
        }
        socket.poll_io().unwrap();
    }

    drop(peers);
    let deadline = Instant::now() + Duration::from_secs(20);
    while !socket.stats().unwrap().peers.is_empty() {
        assert!(Instant::now() < deadline, "a peer that has hung up stays");
        receive(&mut socket, kind);
        socket.poll_io().unwrap();
    }
    std::iter::from_fn(|| monitor.try_recv()).for_each(assert_printable);
    socket.finish().unwrap();
}

fn options(kind: SocketType, input: &mut Unstructured<'_>) -> Options {
    use Overflow::*;
    let options = Options::new().linger(Some(Duration::ZERO));
    let options = options.max_message_bytes(LARGEST).unwrap().max_parts(PARTS).unwrap();
    let options = options.max_subscriptions(6).unwrap();
    let options = options.queue_bytes(input.pick(&[1 << 20, 4096, 1])).unwrap();
    let policy = input.pick(&[DropNewest, DropOldest, LatestPerTopic, Block, Disconnect]);
    let has_policy = kind.name().ends_with("UB") && input.one_in(2);
    if has_policy { options.overflow(policy) } else { options }
}

/// A call may be refused, for want of room or out of turn.
fn send(socket: &mut AnySocket, kind: SocketType, input: &mut Unstructured<'_>) {
    let topic = input.pick(&TOPICS);
    let message = [topic, &vec![0; input.size(LARGEST - topic.len())]].concat();
    let _ = match kind {
        SocketType::Sub | SocketType::XSub => socket.subscribe(!input.one_in(4), topic),
        SocketType::Router => socket.send_to(topic, &message[..], Buffers::Copy),
        SocketType::Pull => Ok(()),
        _ => socket.send(&message[..], Some(Duration::ZERO)),
    };
}

fn receive(socket: &mut AnySocket, kind: SocketType) {
    if matches!(kind, SocketType::Pub | SocketType::Push) {
        return;
    }
    while let Some((message, _)) = socket.recv_ready().unwrap() {
        assert!(message.parts().count() <= PARTS);
        assert!(message.parts().map(<[u8]>::len).sum::<usize>() <= LARGEST);
        if kind == SocketType::Rep {
            socket.send(&b"reply"[..], Some(Duration::ZERO)).unwrap();
        }
    }
}

impl Peer {
    fn connect(
        path: &str,
        is_shared: bool,
        kind: SocketType,
        input: &mut Unstructured<'_>,
    ) -> Self {
        let stream = UnixStream::connect_addr(&SocketAddr::from_abstract_name(path).unwrap());
        let stream = stream.unwrap();
        stream.set_nonblocking(true).unwrap();
        let shared = is_shared.then(|| {
            let [ring, pool] =
                [RING + RECEIPT_BYTES, POOL].map(|size| SharedFile::new(HEADER + size));
            for (byte, file) in [(1, &ring), (2, &pool)] {
                let byte = if input.one_in(64) { input.byte() } else { byte };
                let _ = send_descriptor(&stream, byte, file.descriptor());
            }
            Shared { ring, pool, head: 0, pooled: 0 }
        });

        // The handshake is fed its own greeting in place of the socket's, which makes it write its
        // READY.
        let announced = metadata(kind, input);
        let mut opening = Vec::new();
        let (identity, entropy): (_, Entropy) = (input.pick(&TOPICS), std::array::from_fn(|_| 0));
        let mut handshake =
            Handshake::start(announced, identity, Mechanism::Null, entropy, &mut opening);
        let greeting = opening.clone();
        let unread = &mut &greeting[..];
        while let Ok(Step::Ask(_)) = handshake.advance(unread, &mut opening) {
            handshake.admit();
        }
        opening[11] = u8::from(!input.one_in(8));
        let mut peer = Self { stream, shared };
        peer.write(opening, input);
        peer
    }

    fn send_frames(&mut self, input: &mut Unstructured<'_>) {
        let mut bytes = Vec::new();
        frames(input).into_iter().for_each(|(flags, body)| frame::put(&mut bytes, flags, &body));
        self.write(bytes, input);
    }

    /// Writes to the socket, and ignores errors because the socket may have hung up.
    fn write(&mut self, mut bytes: Vec<u8>, input: &mut Unstructured<'_>) {
        if input.one_in(32) {
            input.mutate(&mut bytes);
        }
        if let Some(shared) = &mut self.shared {
            if input.one_in(4) {
                let head = input.size(bytes.len()).min(bytes.len());
                shared.write_with_slot(bytes.split_at(head), &self.stream, input);
            } else {
                shared.write(&bytes, input);
            }
            bytes = vec![0];
        }
        let _ = self.stream.write(&bytes);
    }

    /// Reads what has come. In shared memory, it stores any number as its position.
    fn read(&mut self, input: &mut Unstructured<'_>) {
        let _ = self.stream.read(&mut [0; 8192]);
        if let Some(shared) = &self.shared {
            let word =
                if input.one_in(2) { input.boundary_value() } else { 8 * input.size(512) as u64 };
            shared.ring.store(input.pick(&[0, 8, 8, 128, 136, HEADER + RING]), word);
        }
    }
}

impl Shared {
    /// Appends a record. It never wraps, because no input is long enough to fill the ring.
    fn write(&mut self, bytes: &[u8], input: &mut Unstructured<'_>) {
        let kind = input.pick(&[1, 1, 1, 1, 1, 1, 2, 3]);
        let mut len = bytes.len() as u64;
        let mut body = bytes.to_vec();
        if kind > 1 {
            let mut words = [self.pooled as u64, input.boundary_value(), self.pooled as u64 + len];
            self.pool.write(HEADER + self.pooled, bytes);
            self.pooled = (self.pooled + bytes.len().next_multiple_of(8)) % (POOL / 2);
            match input.below(8) {
                corrupt @ 5..=7 => words[corrupt - 5] = input.boundary_value(),
                4 => len = input.boundary_value(),
                _ => {}
            }
            self.pool.store(0, words[2]);
            body = [words[0], words[1]].map(u64::to_ne_bytes).concat();
        }
        self.put_record(kind, len, &body);
    }

    /// Appends `head` to the ring, and then a record for a slot that holds `tail`. Any part of that may be wrong.
    fn write_with_slot(
        &mut self,
        (head, tail): (&[u8], &[u8]),
        stream: &UnixStream,
        input: &mut Unstructured<'_>,
    ) {
        if !head.is_empty() {
            self.put_record(1, head.len() as u64, head);
        }
        let slot = SharedFile::new(if input.one_in(16) { input.size(64) } else { tail.len() + 8 });
        slot.write(0, tail);
        let mut record = [5, tail.len() as u64, input.below(3) as u64];
        match input.below(16) {
            0 => record[0] = input.pick(&[4, 6]),
            corrupt @ 1..=2 => record[corrupt] = input.boundary_value(),
            _ => {}
        }
        for _ in 0..if input.one_in(16) { input.below(3) } else { 1 } {
            let _ = send_descriptor(stream, 3, slot.descriptor());
        }
        self.put_record(record[0], record[1], &record[2].to_ne_bytes());
        if input.one_in(4) {
            self.put_record(6, input.below(3) as u64, &[]);
        }
    }

    fn put_record(&mut self, kind: u64, len: u64, body: &[u8]) {
        self.ring.write(HEADER + self.head + 8, body);
        self.ring.store(HEADER + self.head, len << 8 | kind);
        self.head += 8 + body.len().next_multiple_of(8);
    }
}
