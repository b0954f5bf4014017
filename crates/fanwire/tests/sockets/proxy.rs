//! The proxy: subscriptions up, messages and loss reports down.

use std::io::Write;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use fanwire::*;
use fanwire_testkit::isolated;

use crate::bad_input::{dial, extended};
use crate::support::*;

/// Runs a proxy until the returned closure is called.
fn start(
    from: impl AsRef<str>,
    to: &str,
    input: Options,
    output: Options,
) -> (Endpoint, impl FnOnce()) {
    let (input, output) =
        (XSubscriber::with_options(input).unwrap(), XPublisher::with_options(output).unwrap());
    input.connect(from).unwrap();
    let (bound, stop) = (output.bind(to).unwrap(), Arc::new(AtomicBool::new(false)));
    let stopped = Arc::clone(&stop);
    let thread = thread::spawn(move || {
        let mut proxy = Proxy::new(input, output);
        while !stopped.load(Ordering::Relaxed) {
            proxy.run_for(10 * MS).unwrap();
        }
        proxy.close().unwrap();
    });
    (bound, move || {
        stop.store(true, Ordering::Relaxed);
        thread.join().unwrap();
    })
}

#[test]
fn a_blocking_chain_loses_nothing() {
    let tight = cramped(50_000).overflow(Overflow::Block);
    for options in [blocking(), tight] {
        let (mut publisher, endpoint) = publisher(options.clone(), TCP);
        let (endpoint, stop) = start(endpoint, "ipc://*", options.clone(), options.clone());
        let mut subscriber = subscriber(options, endpoint, &[""]);
        publisher.wait_for_subscribers("", 1, PATIENCE).unwrap();
        let messages = assortment(4, 5000);
        thread::scope(|scope| {
            scope.spawn(|| {
                messages.iter().for_each(|message| publisher.send(Multipart(message)).unwrap())
            });
            messages.iter().for_each(|message| assert!(parts(&mut subscriber) == *message));
        });
        stop();
    }
}

#[test]
fn a_forwarder_that_subscribes_again_gets_a_gap_only_behind_messages_from_before() {
    for endpoint in [TCP, "shm://renewal", "inproc://renewal"] {
        let (mut publisher, endpoint) = publisher(Options::new(), endpoint);
        let mut input = XSubscriber::new().unwrap();
        input.connect(endpoint).unwrap();
        input.subscribe("a").unwrap();
        let next = |input: &mut XSubscriber| {
            input.recv_timeout(PATIENCE).unwrap().message().map(|it| it.first().to_vec())
        };
        for is_read in [true, false] {
            publisher.wait_for_subscribers("a", 1, PATIENCE).unwrap();
            publisher.send("a before").unwrap();
            if is_read {
                assert_eq!(next(&mut input).unwrap(), b"a before");
                assert!(input.try_recv().unwrap().is_none());
            }
            input.unsubscribe("a").unwrap();
            eventually(|| publisher.stats().unwrap().peers[0].subscriptions == 0);
            publisher.send("a between").unwrap();
            input.subscribe("a").unwrap();
            publisher.wait_for_subscribers("a", 1, PATIENCE).unwrap();
            publisher.send("a after").unwrap();
            if !is_read {
                assert_eq!([next(&mut input), next(&mut input)], [Some(b"a before".into()), None]);
            }
            assert_eq!(next(&mut input).unwrap(), b"a after");
        }
    }
}

#[test]
fn a_forwarder_that_subscribes_again_on_a_group_gets_a_gap_behind_messages_from_before() {
    isolated(|_| {
        let (mut publisher, group) = publisher(Options::new(), GROUP);
        let mut input = XSubscriber::new().unwrap();
        input.connect(group).unwrap();
        input.subscribe("a").unwrap();
        input.subscribe("b").unwrap();
        publisher.wait_for_subscribers("a", 1, PATIENCE).unwrap();
        publisher.send("a before").unwrap();
        eventually(|| input.stats().unwrap().received == 1);
        input.unsubscribe("a").unwrap();
        publisher.send("a between").unwrap();
        publisher.send("b").unwrap();
        eventually(|| input.stats().unwrap().received == 2);
        input.subscribe("a").unwrap();
        publisher.send("a after").unwrap();
        let mut next = || {
            let message = input.recv_timeout(PATIENCE).unwrap().message();
            message.map_or("gap".into(), |it| it.first().escape_ascii().to_string())
        };
        assert_eq!([next(), next(), next(), next()], ["a before", "b", "gap", "a after"]);
    });
}

#[test]
fn only_the_subscriber_that_gets_a_predecessors_messages_gets_the_gap_after_them() {
    let (input, output) = (XSubscriber::new().unwrap(), XPublisher::new().unwrap());
    let mut publisher = dial(&input.bind(TCP).unwrap(), &extended("PUB", b"", b""));
    let (endpoint, below) = (output.bind(TCP).unwrap(), output.monitor().unwrap());
    let mut proxy = Proxy::new(input, output);
    let mut until = |subscriptions: u64, sent| {
        eventually(|| {
            let stats = below.stats().unwrap();
            proxy.run_for(MS).unwrap();
            let total: u64 = stats.peers.iter().map(|peer| peer.subscriptions).sum();
            (total, stats.sent) == (subscriptions, sent)
        })
    };
    let [mut bystander, first] = ["b", "a"].map(|it| subscriber(Options::new(), &endpoint, &[it]));
    until(2, 0);
    drop(first);
    until(1, 0);
    let mut heir = subscriber(Options::new(), &endpoint, &["a"]);
    until(2, 0);
    publisher.write_all(b"\0\x02a1\x04\x0f\x05FWGAP\x03\0\0\0\0\0\0\0\0\0\x02a2\0\x01b").unwrap();
    until(2, 3);
    assert_eq!(text(&mut heir), "a1");
    assert_eq!(gap(&mut heir).lost(), None);
    assert_eq!([text(&mut heir), text(&mut bystander)], ["a2", "b"]);
}

#[test]
fn a_count_passes_beside_a_gap_of_unknown_size_on_connections_and_groups() {
    isolated(|_| {
        for to in [TCP, GROUP] {
            let (input, output) = (XSubscriber::new().unwrap(), XPublisher::new().unwrap());
            let mut publisher = dial(&input.bind(TCP).unwrap(), &extended("PUB", b"", b""));
            let (endpoint, below) = (output.bind(to).unwrap(), output.monitor().unwrap());
            let mut subscriber = subscriber(Options::new(), &endpoint, &[""]);
            let mut proxy = Proxy::new(input, output);
            let mut forward_until = |is_done: fn(Stats) -> bool| {
                eventually(|| {
                    let stats = below.stats().unwrap();
                    proxy.run_for(MS).unwrap();
                    is_done(stats)
                })
            };
            forward_until(|stats| stats.peers.iter().any(|peer| peer.subscriptions > 0));
            let [counted, unknown] = [
                b"\x04\x0f\x05FWGAP\0\0\0\0\0\0\0\0\x07",
                b"\x04\x0f\x05FWGAP\x02\0\0\0\0\0\0\0\0",
            ];
            publisher.write_all(&[&b"\0\x01a"[..], unknown, counted, b"\0\x01b"].concat()).unwrap();
            forward_until(|stats| stats.sent == 2);

            assert_eq!(text(&mut subscriber), "a");
            let gaps = [(); 2].map(|()| gap(&mut subscriber));
            let sizes = gaps.map(|gap| (gap.lost(), gap.is_upper_bound()));
            assert_eq!(sizes, [(Some(7), true), (None, false)], "{to}");
            assert_eq!(text(&mut subscriber), "b");
        }
    });
}

#[test]
fn a_prefix_stays_upstream_until_its_last_subscriber_has_gone() {
    let (mut publisher, endpoint) = publisher(Options::new(), TCP);
    let (endpoint, stop) = start(endpoint, TCP, Options::new(), Options::new());
    let [first, mut second] =
        [["a", "b"], ["a", "c"]].map(|prefixes| subscriber(Options::new(), &endpoint, &prefixes));
    let upstream = |publisher: &Publisher| {
        publisher.stats().unwrap().peers.iter().map(|peer| peer.subscriptions).sum::<u64>()
    };
    eventually(|| upstream(&publisher) == 3);
    drop(first);
    eventually(|| upstream(&publisher) == 2);
    ["b", "a", "c"].into_iter().for_each(|message| publisher.send(message).unwrap());
    assert_eq!([text(&mut second), text(&mut second)], ["a", "c"]);
    drop(second);
    eventually(|| upstream(&publisher) == 0);
    stop();
}

#[test]
fn loss_before_the_proxy_reaches_the_subscriber_as_an_upper_bound() {
    let (mut publisher, endpoint) = publisher(cramped(10_000), TCP);
    let (endpoint, stop) =
        start(endpoint, TCP, cramped(10_000), cramped(10_000).overflow(Overflow::Block));
    let mut subscriber = subscriber(cramped(10_000), endpoint, &[""]);
    publisher.wait_for_subscribers("", 1, PATIENCE).unwrap();
    (0..20_000).for_each(|number| publisher.send(numbered(number, 1000)).unwrap());
    let lost = account(&mut subscriber, 20_000);
    assert!(lost > 0 && lost == publisher.stats().unwrap().lost);

    (0..20_000).for_each(|number| publisher.send(numbered(number, 1000)).unwrap());
    let gap = std::iter::repeat_with(|| {
        if let Received::Gap(gap) = subscriber.recv().unwrap() { Some(gap) } else { None }
    });
    assert!(gap.flatten().next().unwrap().is_upper_bound());
    drop(subscriber);
    stop();
}

#[test]
fn flow_resumes_unaided_after_the_proxy_restarts() {
    isolated(|_| {
        let (mut publisher, from) = publisher(Options::new(), TCP);
        let monitor = publisher.monitor().unwrap();
        let mut subscriber = subscriber(Options::new(), "tcp://127.0.0.1:5556", &["a"]);
        for life in ["a1", "a2"] {
            let (_, stop) = start(&from, "tcp://127.0.0.1:5556", Options::new(), Options::new());
            publisher.wait_for_subscribers("a", 1, PATIENCE).unwrap();
            publisher.send(life).unwrap();
            if life == "a2" {
                assert_eq!(gap(&mut subscriber).lost(), None);
            }
            assert_eq!(text(&mut subscriber), life);
            stop();
            assert_eq!(gap(&mut subscriber).lost(), None);
            disconnected(&monitor);
        }
    });
}

#[test]
fn it_bridges_tcp_to_multicast_and_back_with_the_account_intact() {
    isolated(|_| {
        let (mut publisher, from) = publisher(cramped(10_000), TCP);
        let (end, stop_second) = start(GROUP, TCP, Options::new(), blocking());
        let mut subscriber = subscriber(Options::new(), end, &[""]);
        let slow = cramped(10_000).overflow(Overflow::Block).linger(Some(MS));
        let (_, stop_first) = start(from, GROUP, cramped(10_000), slow);
        publisher.wait_for_subscribers("", 1, PATIENCE).unwrap();
        eventually(|| {
            publisher.send("there?").unwrap();
            subscriber.try_recv().unwrap().is_some()
        });
        publisher.send("go").unwrap();
        while text(&mut subscriber) != "go" {}
        (0..20_000).for_each(|number| publisher.send(numbered(number, 1000)).unwrap());
        let lost = account(&mut subscriber, 20_000);
        assert!(lost > 0 && lost == publisher.stats().unwrap().lost);
        stop_first();
        stop_second();
    });
}
