//! What the tests share. They wait for events; `PATIENCE` only bounds a failure.

use std::time::{Duration, Instant};

use fanwire::{Endpoint, Event, Gap, Monitor, Options, Overflow, Publisher, Received, Subscriber};

pub const PATIENCE: Duration = Duration::from_secs(30);
pub const MS: Duration = Duration::from_millis(1);
pub const TCP: &str = "tcp://127.0.0.1:*";
pub const GROUP: &str = "epgm://239.192.1.1:5555";

pub type Parts = Vec<Vec<u8>>;

/// An unused endpoint of each stream transport.
pub fn transports() -> [String; 4] {
    [TCP.into(), "ipc://*".into(), "shm://*".into(), format!("inproc://{}", fastrand::u64(..))]
}

pub fn blocking() -> Options {
    Options::new().overflow(Overflow::Block)
}

/// Options with which little fits between two ends.
pub fn cramped(queue_bytes: usize) -> Options {
    let options = Options::new().queue_bytes(queue_bytes).unwrap();
    options.kernel_send_buffer(64 * 1024).unwrap().kernel_receive_buffer(64 * 1024).unwrap()
}

pub fn publisher(options: Options, endpoint: &str) -> (Publisher, Endpoint) {
    let publisher = Publisher::with_options(options).unwrap();
    let bound = publisher.bind(endpoint).unwrap();
    (publisher, bound)
}

pub fn subscriber(options: Options, endpoint: impl AsRef<str>, prefixes: &[&str]) -> Subscriber {
    let mut subscriber = Subscriber::with_options(options).unwrap();
    prefixes.iter().for_each(|prefix| subscriber.subscribe(prefix).unwrap());
    subscriber.connect(endpoint).unwrap();
    subscriber
}

/// A publisher, and a subscriber to everything that it has seen.
pub fn pair(endpoint: &str, sending: Options, receiving: Options) -> (Publisher, Subscriber) {
    let (mut publisher, bound) = publisher(sending, endpoint);
    let subscriber = subscriber(receiving, bound, &[""]);
    publisher.wait_for_subscribers("", 1, PATIENCE).unwrap();
    (publisher, subscriber)
}

#[track_caller]
pub fn parts(subscriber: &mut Subscriber) -> Parts {
    match subscriber.recv_timeout(PATIENCE).unwrap() {
        Received::Message(message) => message.parts().map(<[u8]>::to_vec).collect(),
        Received::Gap(gap) => panic!("expected a message, but {gap}"),
    }
}

/// The next message, with its parts joined by spaces.
#[track_caller]
pub fn text(subscriber: &mut Subscriber) -> String {
    String::from_utf8(parts(subscriber).join(&b' ')).unwrap()
}

#[track_caller]
pub fn gap(subscriber: &mut Subscriber) -> Gap {
    match subscriber.recv_timeout(PATIENCE).unwrap() {
        Received::Gap(gap) => gap,
        Received::Message(message) => panic!("expected a gap, but got {message:?}"),
    }
}

pub fn numbered(number: u64, size: usize) -> Vec<u8> {
    let mut message = vec![number as u8; size];
    message[..8].copy_from_slice(&number.to_be_bytes());
    message
}

pub fn number(message: &[u8]) -> u64 {
    u64::from_be_bytes(*message.first_chunk().unwrap())
}

/// Reads messages `0..sent`, and checks that each gap stands exactly for those missing at its
/// place. Returns the number lost.
#[track_caller]
pub fn account(subscriber: &mut Subscriber, sent: u64) -> u64 {
    let (mut next, mut lost) = (0, 0);
    while next < sent {
        match subscriber.recv_timeout(PATIENCE).unwrap() {
            Received::Message(message) => {
                let last = message.parts().last().unwrap();
                assert_eq!(number(last), next);
                assert!(last[8..].iter().all(|&byte| byte == next as u8));
                next += 1;
            }
            Received::Gap(gap) => {
                (next, lost) = (next + gap.lost().unwrap(), lost + gap.lost().unwrap())
            }
        }
    }
    assert_eq!(next, sent);
    lost
}

/// Messages of every awkward shape: empty, around each header's limit, multipart and large.
pub fn assortment(seed: u64, count: usize) -> Vec<Parts> {
    let mut rng = fastrand::Rng::with_seed(seed);
    let part = |rng: &mut fastrand::Rng| {
        let sizes = [0, 1, 64, 64, 64, 253, 254, 255, 256, 1500, 5000];
        let size = if rng.u8(..100) == 0 { 300_000 } else { sizes[rng.usize(..sizes.len())] };
        let mut bytes = vec![0; size];
        rng.fill(&mut bytes);
        bytes
    };
    (0..count)
        .map(|_| (0..[1, 1, 2, 5][rng.usize(..4)]).map(|_| part(&mut rng)).collect())
        .collect()
}

/// The first event that `pick` accepts.
#[track_caller]
pub fn event<T>(monitor: &Monitor, mut pick: impl FnMut(Event) -> Option<T>) -> T {
    let deadline = Instant::now() + PATIENCE;
    loop {
        let event = monitor.recv_timeout(deadline.saturating_duration_since(Instant::now()));
        if let Some(picked) = pick(event.expect("the event did not come")) {
            return picked;
        }
    }
}

#[track_caller]
pub fn connected(monitor: &Monitor) -> fanwire::PeerStats {
    event(
        monitor,
        |event| if let Event::Connected { peer, .. } = event { Some(peer) } else { None },
    )
}

#[track_caller]
pub fn disconnected(monitor: &Monitor) -> (fanwire::PeerStats, fanwire::Reason) {
    event(monitor, |event| {
        if let Event::Disconnected { peer, reason, .. } = event {
            Some((peer, reason))
        } else {
            None
        }
    })
}

/// Waits for something that raises no event, such as a counter.
#[track_caller]
pub fn eventually(mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < PATIENCE, "the condition never held");
        std::thread::sleep(MS);
    }
}
