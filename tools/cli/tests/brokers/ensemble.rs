//! Three brokers and three ZooKeeper servers under steady traffic, through one fault after another.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::thread;

use fanwire::{Node, NodeOptions};
use fanwire_testkit::{Host, Process, Signal, ZooKeeper, isolated};

use crate::nodes::{MS, PATIENCE, eventually};
use crate::{FANWIRE, start_with};

/// So many that each broker all but surely carries some.
const PUBLISHERS: usize = 18;

struct Subscriber {
    process: Process,
    next: [u64; PUBLISHERS],
}

impl Subscriber {
    /// Reads until each publisher's first `count` messages have come, once and in order.
    #[track_caller]
    fn read(&mut self, count: u64) {
        while self.next.iter().any(|&next| next < count) {
            let line = self.process.line();
            let (topic, number) = line.split_once(' ').unwrap();
            let next = &mut self.next[topic.parse::<usize>().unwrap()];
            assert_eq!(number, next.to_string(), "on topic {topic}");
            *next += 1;
        }
    }
}

/// Ends the traffic, also when the test fails.
struct Over<'a>(&'a AtomicBool);

impl Drop for Over<'_> {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

fn broker(host: &Host, place: &str) -> Process {
    let arguments = format!("broker --bind tcp://*:7500 --zookeeper {place} --verbose");
    start_with(host.command(FANWIRE), &arguments)
}

/// Waits until all nodes have found a broker.
fn fill(broker: &mut Process) {
    (0..PUBLISHERS + 2).for_each(|_| drop(broker.wait_for_stderr("joined")));
}

#[test]
fn every_subscriber_has_every_message_once_and_in_order() {
    isolated(|lab| {
        let [servers, hosts] = [(); 2].map(|()| [(); 3].map(|()| lab.host()));
        let homes = [lab.host(), lab.host()];
        let mut zookeeper = ZooKeeper::start(&servers.each_ref());
        let place = format!("{}/fanwire", zookeeper.hosts());
        let mut brokers = hosts.each_ref().map(|host| broker(host, &place));
        let mut subscribers = homes.each_ref().map(|host| Subscriber {
            process: start_with(host.command(FANWIRE), &format!("sub --zookeeper {place}")),
            next: [0; PUBLISHERS],
        });
        let options = NodeOptions::unnamed().zookeeper(&place).unwrap();
        let publishers = [(); PUBLISHERS].map(|()| Node::with_options(options.clone()).unwrap());
        let topics: [_; PUBLISHERS] = std::array::from_fn(|index| index.to_string());
        for (publisher, topic) in publishers.iter().zip(&topics) {
            publisher.register_pub(topic).unwrap();
            publisher.wait_for_subscribers(topic, 2, PATIENCE).unwrap();
        }
        brokers.iter_mut().for_each(fill);

        let (sent, over) = (AtomicU64::new(0), AtomicBool::new(false));
        thread::scope(|scope| {
            let _over = Over(&over);
            scope.spawn(|| {
                while !over.load(Ordering::Relaxed) {
                    let number = sent.fetch_add(1, Ordering::Relaxed).to_string();
                    publishers
                        .iter()
                        .zip(&topics)
                        .for_each(|(node, topic)| node.publish(topic, &number).unwrap());
                    thread::sleep(5 * MS);
                }
            });
            let mut flows = |after: &str| {
                println!("after {after}");
                let count = sent.load(Ordering::Relaxed) + 20;
                subscribers.iter_mut().for_each(|subscriber| subscriber.read(count));
            };
            let entries = |zookeeper: &ZooKeeper| {
                zookeeper.cli(&["ls", "/fanwire"]).matches("broker-").count()
            };
            flows("the start");

            brokers[0].signal(Signal::KILL);
            flows("a broker's death");
            brokers[0] = broker(&hosts[0], &place);
            fill(&mut brokers[0]);
            flows("a new broker");

            brokers[1].signal(Signal::STOP);
            flows("a broker's freezing");
            brokers[1].signal(Signal::CONT);
            flows("its thaw");

            hosts[2].unplug();
            flows("a broker was cut off");
            eventually(|| entries(&zookeeper) == 2);
            hosts[2].plug();
            brokers[2].wait_for_stderr("expired");
            brokers[2].wait_for_stderr("registered in ZooKeeper");
            assert_eq!(entries(&zookeeper), 3);
            fill(&mut brokers[2]);
            flows("its return with a new session");

            homes[0].drop_incoming(&format!("ip saddr {}", hosts[0].address()));
            flows("a subscriber was cut off from one broker");
            homes[0].heal();

            for (host, old) in hosts.iter().zip(&mut brokers) {
                old.signal(Signal::TERM);
                old.wait_for_stderr("has stopped");
                *old = broker(host, &place);
                fill(old);
                flows("a restart");
            }

            zookeeper.kill(zookeeper.leader());
            flows("the death of ZooKeeper's leader");
            zookeeper.stop_all();
            brokers[0].wait_for_stderr("cannot be used");
            flows("the end of the ensemble");
            brokers[1].signal(Signal::KILL);
            flows("a broker's death with no ZooKeeper");
        });

        for publisher in &publishers {
            assert_eq!(publisher.close().unwrap().unconfirmed, 0);
        }
        let count = sent.into_inner();
        for mut subscriber in subscribers {
            subscriber.read(count);
            assert_eq!(subscriber.process.try_line(100 * MS), None);
            assert!(!subscriber.process.kill().stderr.contains("lost"));
        }
    });
}
