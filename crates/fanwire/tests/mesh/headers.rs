//! Headers beside a value.

use fanwire::{Headers, ReceiverOptions, Subscriber, TopicOptions, freeze_with_headers};
use fanwire_testkit::isolated;

use crate::support::*;

const SIZES: [usize; 6] = [8, 16_370, 16_383, 40_000, 200_000, 8];

#[test]
fn headers_stay_with_their_values_of_any_size_on_every_path() {
    isolated(|lab| {
        let [publisher, live, late] = [(); 3].map(|()| node(&lab.host(), options()));
        let grouped = TopicOptions::new().group("epgm://239.192.1.1:5555").unwrap();
        publisher.register_pub_with("t", grouped.keep_last(2 * SIZES.len()).unwrap()).unwrap();
        let receiver = live.receiver("t").unwrap();
        let worker =
            live.receiver_with("t", ReceiverOptions::new().worker_group("crew").unwrap()).unwrap();
        let mut plain = Subscriber::new().unwrap();
        plain
            .subscribe("t")
            .and(plain.connect(format!("tcp://{}", publisher.info().unwrap().addresses[0])))
            .unwrap();
        publisher.wait_for_subscribers("t", 3, PATIENCE).unwrap();
        let headers = |size: usize| {
            Headers::new().with("size", &size.to_string()).unwrap().with("id", b"\0\xff").unwrap()
        };
        for size in SIZES {
            publisher.publish_with_headers("t", numbered(1, size), &headers(size)).unwrap();
            publisher.publish("t", numbered(2, size)).unwrap();
        }
        for mut receiver in [receiver, worker, late.receiver("t").unwrap()] {
            for size in SIZES {
                let [with, without] =
                    [(); 2].map(|()| receiver.recv_timeout(PATIENCE).unwrap().message().unwrap());
                assert!(
                    with.value() == numbered(1, size) && with.clone().headers() == headers(size)
                );
                assert!(without.value() == numbered(2, size) && without.headers().is_empty());
                assert!(with.time().elapsed().unwrap() < PATIENCE);
            }
        }
        for value in SIZES.into_iter().flat_map(|size| [numbered(1, size), numbered(2, size)]) {
            assert!(
                plain
                    .recv_timeout(PATIENCE)
                    .unwrap()
                    .message()
                    .unwrap()
                    .parts()
                    .eq([&b"t"[..], &value])
            );
        }
    });
}

#[test]
fn a_loan_with_headers_is_read_where_it_was_written() {
    isolated(|lab| {
        let host = lab.host();
        let [publisher, subscriber] = [(); 2].map(|()| node(&host, options()));
        let (mut receiver, headers) = (
            follow(&publisher, &subscriber, "t"),
            Headers::new().with("shape", "1024x1024").unwrap(),
        );
        let mut frame = publisher.loan(1 << 20).unwrap();
        frame.fill(7);
        let frame = freeze_with_headers(frame, &headers);
        publisher.publish_with_headers("t", &frame, &headers).unwrap();
        let message = receiver.recv_timeout(PATIENCE).unwrap().message().unwrap();
        assert!(message.value() == frame && message.headers() == headers);
        let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
        let inode = |bytes: &[u8]| {
            let start =
                |line: &&str| usize::from_str_radix(line.split('-').next().unwrap(), 16).unwrap();
            maps.lines()
                .rfind(|line| start(line) <= bytes.as_ptr().addr())
                .unwrap()
                .split_whitespace()
                .nth(4)
                .unwrap()
        };
        assert!(inode(&frame) != "0" && inode(&frame) == inode(message.value()));
    });
}
