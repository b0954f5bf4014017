//! What sockets and nodes allocate. One test, since the counters are the whole process's.

#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::io::Write;
use std::net::TcpStream;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use fanwire::{Node, NodeOptions, Options, Overflow, Publisher, Subscriber, TopicFilter};
use fanwire_testkit::isolated;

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
    isolated(|_| {
        small_messages_allocate_nothing_and_memory_follows_the_bytes_received();
        stalled_subscribers_share_what_is_queued_for_them();
        a_node_allocates_by_the_batch_and_a_kept_message_holds_no_batch();
        a_drained_backlog_leaves_no_resident_memory_behind();
    });
}

fn a_node_allocates_by_the_batch_and_a_kept_message_holds_no_batch() {
    const TOPICS: usize = 500;
    const BURST: usize = 1000;
    let options = NodeOptions::new("test").unwrap().overflow(Overflow::Block).unwrap();
    let [publisher, subscriber] = [(); 2].map(|()| Node::with_options(options.clone()).unwrap());
    let mut receiver = subscriber.receiver(TopicFilter::prefix("")).unwrap();
    let topics: Vec<_> = (0..TOPICS).map(|number| format!("px/{number}")).collect();
    topics.iter().for_each(|topic| publisher.register_pub(topic).unwrap());
    publisher.wait_for_subscribers(&topics[0], 1, PATIENCE).unwrap();

    // The message that is kept of each burst comes in another batch than all the others.
    let mut kept = Vec::with_capacity(TOPICS);
    let calls = CALLS.load(Relaxed);
    for _ in 0..TOPICS {
        (0..BURST).for_each(|index| publisher.publish(&topics[index % TOPICS], [7; 64]).unwrap());
        kept.extend(
            (0..BURST).fold(None, |_, _| receiver.recv_timeout(PATIENCE).unwrap().message()),
        );
    }
    let (calls, messages) = (CALLS.load(Relaxed) - calls, TOPICS * BURST);
    assert!(calls < messages / 10, "{calls} allocations for {messages} messages");

    drop((receiver, publisher, subscriber));
    let with_messages = LIVE_BYTES.load(Relaxed);
    assert_eq!(kept.len(), TOPICS);
    // A thread frees the spare memory of its dropped messages when it ends.
    std::thread::spawn(move || drop(kept)).join().unwrap();
    let held = with_messages - LIVE_BYTES.load(Relaxed);
    assert!((64 * TOPICS..512 * TOPICS).contains(&held), "{TOPICS} messages held {held} bytes");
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

fn resident_megabytes() -> usize {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let line = status.lines().find(|line| line.starts_with("RssAnon:")).unwrap();
    line.split_whitespace().nth(1).unwrap().parse::<usize>().unwrap() / 1024
}

fn a_drained_backlog_leaves_no_resident_memory_behind() {
    let options = NodeOptions::new("backlog").unwrap();
    let subscriber = Node::with_options(options.clone().queue_bytes(64 << 20).unwrap()).unwrap();
    let options = options.history_bytes(1 << 20).unwrap().overflow(Overflow::Block).unwrap();
    let publisher = Node::with_options(options).unwrap();
    let mut receiver = subscriber.receiver(TopicFilter::prefix("")).unwrap();
    let topics: Vec<_> = (0..1000).map(|number| format!("px/{number}")).collect();
    topics.iter().for_each(|topic| publisher.register_pub(topic).unwrap());
    publisher.wait_for_subscribers(&topics[0], 1, PATIENCE).unwrap();

    let before = resident_megabytes();
    for topic in topics.iter().cycle().take(100_000) {
        publisher.publish(topic, [1; 1000]).unwrap();
    }
    assert!(resident_megabytes() > before + 40);
    while receiver.recv_timeout(Duration::from_millis(500)).is_ok() {}
    let start = Instant::now();
    while resident_megabytes() > before + 16 {
        assert!(start.elapsed() < PATIENCE, "{before} MB have become {}", resident_megabytes());
        std::thread::sleep(Duration::from_millis(100));
    }
}
