//! What the tests share. They wait for events; `PATIENCE` only bounds a failure.

use std::ops::Range;
use std::time::{Duration, Instant};

use fanwire::{Delivery, Node, NodeEvent, NodeMonitor, NodeOptions, Overflow, Reason, Receiver};
use fanwire_testkit::{Host, Lab};

pub const PATIENCE: Duration = Duration::from_secs(30);
pub const MS: Duration = Duration::from_millis(1);

pub fn options() -> NodeOptions {
    NodeOptions::new("test").unwrap()
}

pub fn blocking() -> NodeOptions {
    options().overflow(Overflow::Block).unwrap()
}

pub fn node(host: &Host, options: NodeOptions) -> Node {
    host.run(|| Node::with_options(options).unwrap())
}

/// A host for a test's first node, which is to see another host cut off.
///
/// The process's one background thread starts on this host, and may dial for any node. Such a connection to this host would
/// outlast the cut, so it is never let through.
pub fn observing_host(lab: &Lab) -> Host {
    let host = lab.host();
    host.drop_incoming("iif lo meta l4proto tcp");
    host
}

/// A receiver of a topic that `publisher` registers, once that has seen the subscriber.
pub fn follow(publisher: &Node, subscriber: &Node, topic: &str) -> Receiver {
    publisher.register_pub(topic).unwrap();
    let receiver = subscriber.receiver(topic).unwrap();
    publisher.wait_for_subscribers(topic, 1, PATIENCE).unwrap();
    receiver
}

/// The next message, as its topic and its value.
#[track_caller]
pub fn text(receiver: &mut Receiver) -> String {
    match receiver.recv_timeout(PATIENCE).unwrap() {
        Delivery::Message(message) => {
            format!("{} {}", message.topic(), message.value().escape_ascii())
        }
        Delivery::Gap(gap) => panic!("expected a message, but {gap}"),
    }
}

pub fn numbered(number: u64, size: usize) -> Vec<u8> {
    let mut value = vec![number as u8; size];
    value[..8].copy_from_slice(&number.to_be_bytes());
    value
}

pub fn publish(node: &Node, topic: &str, numbers: Range<u64>, size: usize) {
    numbers
        .for_each(|number| node.publish_timeout(topic, numbered(number, size), PATIENCE).unwrap());
}

/// Reads what [`publish`] sent, and checks that each gap stands exactly for the messages missing at its
/// place. Returns the number lost.
#[track_caller]
pub fn account(receiver: &mut Receiver, numbers: Range<u64>) -> u64 {
    let (mut next, mut lost) = (numbers.start, 0);
    while next < numbers.end {
        match receiver.recv_timeout(PATIENCE).unwrap() {
            Delivery::Message(message) => {
                assert_eq!(message.sequence(), next);
                assert!(message.value() == numbered(next, message.value().len()));
                next += 1;
            }
            Delivery::Gap(gap) => (next, lost) = (next + gap.lost(), lost + gap.lost()),
        }
    }
    assert_eq!(next, numbers.end);
    lost
}

/// The first event that `pick` accepts.
#[track_caller]
pub fn event<T>(monitor: &NodeMonitor, mut pick: impl FnMut(NodeEvent) -> Option<T>) -> T {
    let deadline = Instant::now() + PATIENCE;
    loop {
        let event = monitor.recv_timeout(deadline.saturating_duration_since(Instant::now()));
        if let Some(picked) = pick(event.expect("the event did not come")) {
            return picked;
        }
    }
}

#[track_caller]
pub fn joined(monitor: &NodeMonitor, who: &Node) {
    event(monitor, |event| {
        matches!(event, NodeEvent::Joined { node, .. } if node.id == who.id()).then_some(())
    });
}

#[track_caller]
pub fn left(monitor: &NodeMonitor, who: &Node) -> Reason {
    event(monitor, |event| match event {
        NodeEvent::Left { node, reason, .. } if node.id == who.id() => Some(reason),
        _ => None,
    })
}

/// Waits for something that raises no event, such as a counter.
#[track_caller]
pub fn eventually(mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < PATIENCE, "the condition never held");
        std::thread::sleep(5 * MS);
    }
}

pub fn connections(host: &Host) -> usize {
    host.sh("ss --no-header --tcp state established").lines().count()
}
