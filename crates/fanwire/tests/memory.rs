//! What the engine allocates. One test, since the counters are the whole process's.

#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::io::Write;
use std::net::TcpStream;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use fanwire::{Options, Publisher, Subscriber};

const PATIENCE: Duration = Duration::from_secs(30);

static CALLS: AtomicUsize = AtomicUsize::new(0);
static LIVE_BYTES: AtomicUsize = AtomicUsize::new(0);

struct Counting;

// SAFETY: it passes every call on to the system's allocator unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        CALLS.fetch_add(1, Relaxed);
        LIVE_BYTES.fetch_add(layout.size(), Relaxed);
        // SAFETY: the caller's promises are the same.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        LIVE_BYTES.fetch_sub(layout.size(), Relaxed);
        // SAFETY: the caller's promises are the same.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

/// A connection that greets, sends `frames`, and never reads.
fn raw_peer(endpoint: &str, frames: &[u8]) -> TcpStream {
    let mut opening = b"\xff\0\0\0\0\0\0\0\0\x7f\x03\x01NULL".to_vec();
    opening.resize(64, 0);
    opening.extend(frames);
    let mut peer = TcpStream::connect(&endpoint["tcp://".len()..]).unwrap();
    peer.write_all(&opening).unwrap();
    peer
}

#[test]
fn memory_follows_the_traffic() {
    small_messages_allocate_nothing_and_memory_follows_the_bytes_received();
    stalled_subscribers_share_what_is_queued_for_them();
}

fn stalled_subscribers_share_what_is_queued_for_them() {
    let options = Options::new().batching(false).kernel_send_buffer(4096).unwrap();
    let mut publisher = Publisher::with_options(options.linger(Some(Duration::ZERO))).unwrap();
    let endpoint = publisher.bind("tcp://127.0.0.1:*").unwrap();
    let frames = b"\x04\x19\x05READY\x0bSocket-Type\0\0\0\x03SUB\x04\x0a\x09SUBSCRIBE";
    let _peers = [(); 50].map(|()| raw_peer(endpoint.as_ref(), frames));
    publisher.wait_for_subscribers("", 50, PATIENCE).unwrap();

    let before = LIVE_BYTES.load(Relaxed);
    (0..512).for_each(|_| publisher.send([7; 8192]).unwrap());
    let held = LIVE_BYTES.load(Relaxed) - before;
    assert!((2 << 20..24 << 20).contains(&held), "{held} bytes held for 4 MiB to each of 50");
}

fn small_messages_allocate_nothing_and_memory_follows_the_bytes_received() {
    let before = LIVE_BYTES.load(Relaxed);
    let (mut publisher, mut subscriber) = (Publisher::new().unwrap(), Subscriber::new().unwrap());
    subscriber.connect(publisher.bind("tcp://127.0.0.1:*").unwrap()).unwrap();
    subscriber.subscribe("").unwrap();
    publisher.wait_for_subscribers("", 1, PATIENCE).unwrap();

    for burst in [1, 1000] {
        let calls = CALLS.load(Relaxed);
        for _ in 0..20_000 / burst {
            (0..burst).for_each(|_| publisher.send([7; 64]).unwrap());
            (0..burst).for_each(|_| {
                assert!(subscriber.recv_timeout(PATIENCE).unwrap().message().is_some())
            });
        }
        let calls = CALLS.load(Relaxed) - calls;
        assert!(calls < 400, "{calls} allocations for 20,000 messages in bursts of {burst}");
    }

    // Each peer declares 60 MiB, and sends ten bytes of it.
    let endpoint = subscriber.bind("tcp://127.0.0.1:*").unwrap();
    let frames = b"\x04\x19\x05READY\x0bSocket-Type\0\0\0\x03PUB\0\x02hi\x02\0\0\0\0\x03\xc0\0\x000123456789";
    let _peers = [(); 200].map(|()| {
        let peer = raw_peer(endpoint.as_ref(), frames);
        assert_eq!(subscriber.recv_timeout(PATIENCE).unwrap().message().unwrap().first(), b"hi");
        peer
    });
    let held = LIVE_BYTES.load(Relaxed) - before;
    assert!(held < 2 << 20, "{held} bytes held");
}
