//! Large values between nodes: loans, and reading in place.

use fanwire::{Delivery, Error, Receiver, Subscriber, TopicMessage};
use fanwire_testkit::isolated;
use fanwire_testkit::mappings::{is_in_place, others_files, own_files};

use crate::support::*;

const FRAME: usize = 4 << 20;

fn message(receiver: &mut Receiver) -> TopicMessage {
    match receiver.recv_timeout(PATIENCE).unwrap() {
        Delivery::Message(message) => message,
        Delivery::Gap(gap) => panic!("expected a message, but {gap}"),
    }
}

#[test]
fn a_loan_is_read_in_place_on_its_host_and_reaches_all_others_too() {
    isolated(|lab| {
        let host = lab.host();
        let publisher = node(&host, blocking().listen("0.0.0.0:7400").unwrap());
        publisher.register_pub("t").unwrap();
        let nodes = [
            node(&host, options()),
            node(&host, options().in_place(false)),
            node(&lab.host(), options()),
            publisher.clone(),
        ];
        let mut receivers = nodes.each_ref().map(|node| node.receiver("t").unwrap());
        let mut plain = host.run(|| Subscriber::new().unwrap());
        plain.subscribe("t").unwrap();
        host.run(|| plain.connect("tcp://127.0.0.1:7400").unwrap());
        publisher.wait_for_subscribers("t", 5, PATIENCE).unwrap();
        let sizes = [FRAME, 8, 20_000, 70_000, 200_000, FRAME + 1, 30 << 20, FRAME];
        for (number, size) in (0..).zip(sizes) {
            let mut loan = publisher.loan(size).unwrap();
            loan.copy_from_slice(&numbered(number, size));
            publisher.publish("t", loan.freeze()).unwrap();
            let messages = receivers.each_mut().map(message);
            assert!(messages.iter().all(|message| message.value() == numbered(number, size)));
            assert_eq!(is_in_place(messages[0].value()), size >= 200_000, "{size}");
            assert!(!is_in_place(messages[1].value()));
            let received = plain.recv_timeout(PATIENCE).unwrap();
            assert!(received.message().unwrap().part(1).unwrap() == numbered(number, size));
        }
        assert!(matches!(publisher.loan(65 << 20), Err(Error::OverLimit { .. })));
    });
}

#[test]
fn a_stream_of_frames_uses_few_slots_and_leaves_none_behind() {
    isolated(|lab| {
        let host = lab.host();
        let (publisher, subscriber) = (node(&host, blocking()), node(&host, blocking()));
        let mut receiver = follow(&publisher, &subscriber, "t");
        publish(&publisher, "t", 0..1, FRAME);
        let held = message(&mut receiver);
        for number in 1..100 {
            publish(&publisher, "t", number..number + 1, FRAME);
            assert_eq!(account(&mut receiver, number..number + 1), 0);
        }
        assert!(own_files(FRAME) <= 12, "{}", own_files(FRAME));
        drop((publisher, subscriber, receiver));
        assert!(is_in_place(held.value()) && held.value() == numbered(0, FRAME));
        drop(held);
        eventually(|| own_files(FRAME) + others_files(FRAME) == 0);
    });
}
