//! `notify`.

use std::os::unix::process::ExitStatusExt;
use std::process::Command;
use std::sync::mpsc;
use std::thread;

use fanwire::{Delivery, Node, NodeEvent};
use fanwire_testkit::isolated;

use crate::support::*;

#[test]
fn four_calls_are_enough_in_any_order_and_with_no_waiting() {
    isolated(|lab| {
        let subscriber = lab.host().run(|| Node::join("test").unwrap());
        subscriber.register_sub("t").unwrap();
        lab.host().run(|| {
            let publisher = Node::join("test").unwrap();
            publisher.register_pub("t").unwrap();
            publisher.publish("t", "hello").unwrap();
        });
        let (sender, got) = mpsc::channel();
        subscriber.notify("t", move |delivery| sender.send(delivery).unwrap()).unwrap();
        assert_eq!(got.recv_timeout(PATIENCE).unwrap().message().unwrap().value(), b"hello");
    });
}

#[test]
fn a_stuck_callback_holds_up_nothing_and_gets_its_gaps() {
    isolated(|lab| {
        let publisher = node(&lab.host(), blocking());
        let subscriber = node(&lab.host(), options().queue_bytes(100_000).unwrap());
        let ((release, stuck), (sender, counts)) = (mpsc::channel::<()>(), mpsc::channel());
        let callback = move |delivery| {
            let _ = stuck.recv();
            sender.send(if let Delivery::Gap(gap) = delivery { gap.lost() } else { 1 }).unwrap();
        };
        subscriber.notify("slow", callback).unwrap();
        let mut quick = follow(&publisher, &subscriber, "quick");
        publisher.register_pub("slow").unwrap();
        let monitor = publisher.monitor().unwrap();
        publish(&publisher, "slow", 0..50_000, 1000);

        // This is longer than it takes to evict a silent node.
        for number in 0..50 {
            publish(&publisher, "quick", number..number + 1, 8);
            assert_eq!(account(&mut quick, number..number + 1), 0);
            thread::sleep(100 * MS);
        }
        assert!(
            !std::iter::from_fn(|| monitor.try_recv())
                .any(|event| matches!(event, NodeEvent::Left { .. }))
        );
        drop(release);
        assert!(subscriber.close().unwrap().lost > 40_000);
        assert_eq!(counts.iter().sum::<u64>(), 50_000);
    });
}

#[test]
fn a_callback_may_panic_publish_and_close() {
    isolated(|_| {
        let node = Node::join("test").unwrap();
        let (monitor, own) = (node.monitor().unwrap(), node.clone());
        let mut echoes = follow(&node, &node, "echo");
        let callback = move |delivery: Delivery| match delivery.message().unwrap().value() {
            b"panic" => panic!("as asked"),
            b"close" => drop(own.close()),
            value => own.publish("echo", value).unwrap(),
        };
        node.notify("orders", callback).unwrap();
        node.register_pub("orders").unwrap();
        ["panic", "go", "close"].iter().for_each(|order| node.publish("orders", order).unwrap());
        let topic = event(&monitor, |event| match event {
            NodeEvent::CallbackPanicked { topic, .. } => Some(topic),
            _ => None,
        });
        assert_eq!((&*topic, &*text(&mut echoes)), ("orders", "echo go"));
        assert!(echoes.next().is_none());
    });
}

#[test]
fn a_process_that_a_callback_starts_can_be_terminated() {
    isolated(|lab| {
        let (node, (sender, ended)) = (node(&lab.local(), options()), mpsc::channel());
        let run = || Command::new("bash").args(["-c", "kill -TERM $$"]).status();
        node.notify("t", move |_| sender.send(run()).unwrap()).unwrap();
        node.register_pub("t").unwrap();
        node.publish("t", "go").unwrap();
        assert_eq!(ended.recv_timeout(PATIENCE).unwrap().unwrap().signal(), Some(libc::SIGTERM));
    });
}
