//! Receivers that wait, and so read the node's connections themselves.

use std::time::Duration;
use std::{fs, thread};

use fanwire::Error;
use fanwire_testkit::isolated;

use crate::support::*;

/// How often the data threads of this process have slept.
fn sleeps_of_data_threads() -> u64 {
    let statuses = fs::read_dir("/proc/self/task")
        .unwrap()
        .filter_map(|task| fs::read_to_string(task.ok()?.path().join("status")).ok());
    let sleeps = |status: String| {
        status
            .split_once("\nvoluntary_ctxt_switches:")?
            .1
            .split_whitespace()
            .next()?
            .parse::<u64>()
            .ok()
    };
    statuses
        .filter(|status| status.contains("fanwire-data"))
        .map(|status| sleeps(status).unwrap())
        .sum()
}

#[test]
fn messages_for_a_waiting_receiver_do_not_wake_the_data_thread() {
    isolated(|lab| {
        let (publisher, subscriber) = (node(&lab.host(), options()), node(&lab.host(), options()));
        let mut receiver = follow(&publisher, &subscriber, "t");
        let reading = thread::spawn(move || account(&mut receiver, 0..1000));
        let before = sleeps_of_data_threads();
        for number in 0..1000 {
            thread::sleep(MS / 4);
            publish(&publisher, "t", number..number + 1, 64);
        }
        assert_eq!(reading.join().unwrap(), 0);
        let sleeps = sleeps_of_data_threads() - before;
        assert!(sleeps < 900, "{sleeps}");
    });
}

#[test]
fn each_of_several_waiting_receivers_gets_its_own_whoever_reads_for_them() {
    isolated(|lab| {
        for spin in [Duration::ZERO, MS / 10] {
            let (publisher, subscriber) =
                (node(&lab.host(), blocking()), node(&lab.host(), blocking().spin(spin)));
            let topics = ["a", "b", "c"];
            let mut quiet = follow(&publisher, &subscriber, "quiet");
            let idle = thread::spawn(move || quiet.recv().map(drop));
            let readers = topics.map(|topic| {
                let mut receiver = follow(&publisher, &subscriber, topic);
                thread::spawn(move || account(&mut receiver, 0..300))
            });
            for number in 0..300 {
                topics.iter().for_each(|topic| publish(&publisher, topic, number..number + 1, 64));
                thread::sleep(MS / 8 * (number % 3) as u32);
            }
            assert_eq!(readers.map(|reader| reader.join().unwrap()), [0; 3]);
            subscriber.close().unwrap();
            assert!(matches!(idle.join().unwrap(), Err(Error::Closed)));
        }
    });
}

#[test]
fn a_node_goes_on_receiving_after_its_spinning_receiver_has_timed_out() {
    isolated(|lab| {
        let (publisher, subscriber) =
            (node(&lab.host(), options()), node(&lab.host(), options().spin(Duration::MAX)));
        let mut receiver = follow(&publisher, &subscriber, "t");
        for number in 0..10 {
            assert!(matches!(receiver.recv_timeout(MS), Err(Error::Timeout)));
            publish(&publisher, "t", number..number + 1, 64);
            eventually(|| receiver.try_recv().unwrap().is_some());
        }
    });
}

#[test]
fn waits_that_end_before_they_poll_do_not_keep_the_node_from_reading() {
    isolated(|lab| {
        let (publisher, subscriber) = (node(&lab.host(), options()), node(&lab.host(), options()));
        let [mut wanted, mut quiet] =
            ["t", "quiet"].map(|topic| follow(&publisher, &subscriber, topic));
        for number in 0..20 {
            publish(&publisher, "t", number..number + 1, 64);
            let waits = (0..10_000).position(|_| {
                assert!(quiet.recv_timeout(Duration::from_nanos(100)).is_err());
                thread::sleep(MS / 20);
                wanted.try_recv().unwrap().is_some()
            });
            assert!(waits.is_some(), "message {number} has not been read");
        }
    });
}
