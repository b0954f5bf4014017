//! ZooKeeper that is absent, cut off, restarted or wiped.

use std::io::Write;
use std::net::TcpListener;
use std::time::{Duration, Instant};
use std::{fs, thread};

use fanwire_testkit::{ZooKeeper, isolated};
use fanwire_zookeeper::Notice;

use crate::operator::Operator;
use crate::support::{broker, brokers, entry, node, place, register, watch};

const WATCH_LINGER: Duration = Duration::from_millis(100);
const BROKER_LINGER: Duration = Duration::from_millis(500);

#[test]
fn each_absent_server_is_named_with_its_cause() {
    isolated(|lab| {
        let silent = lab.host();
        silent.unplug();
        // Ports that belong to something else: a web server, and a ZeroMQ socket.
        let answers = [&b"HTTP/1.1 400 Bad Request\r\n\r\n"[..], b"\xFF\0\0\0\0\0\0\0\x01\x7F"];
        for (port, answer) in [80, 5555].into_iter().zip(answers) {
            let listener = TcpListener::bind(("127.0.0.1", port)).unwrap();
            thread::spawn(move || {
                listener.incoming().flatten().for_each(|mut it| drop(it.write_all(answer)));
            });
        }
        let start = Instant::now();
        let cases = [
            ("127.0.0.1:2181", "accepts no session"),
            ("127.0.0.1:80", "accepts no session"),
            ("127.0.0.1:5555", "accepts no session"),
            ("zk.invalid:2181", "has an unknown name"),
            (&format!("{}:2181", silent.address()), "does not answer"),
        ];
        let parties = cases.map(|(host, cause)| {
            let place = format!("{host}/p").parse().unwrap();
            (watch(&place, None), register(&place, None, entry(1)), format!("({host} {cause})"))
        });
        for (watch, broker, cause) in &parties {
            watch.trouble(cause);
            broker.trouble(cause);
        }
        assert!(start.elapsed() < Duration::from_secs(3), "{:?}", start.elapsed());
        for (watch, broker, _) in parties {
            assert_eq!(watch.stop(WATCH_LINGER), []);
            assert_eq!(broker.stop(BROKER_LINGER), []);
        }
    });
}

#[test]
fn the_limit_on_connections_from_one_address_is_named() {
    isolated(|lab| {
        let server = lab.local();
        let crowded = lab.host();
        let mut zookeeper = ZooKeeper::start(&[&server]);
        let path = format!("/run/zookeeper/{}/zoo.cfg", server.name());
        let settings = fs::read_to_string(&path).unwrap();
        fs::write(path, settings.replace("maxClientCnxns=0", "maxClientCnxns=2")).unwrap();
        zookeeper.restart(0);

        let place = place(&zookeeper, "/p");
        let admitted = crowded.run(|| [1, 2].map(|id| broker(&place, None, id)));
        let excess = crowded.run(|| register(&place, None, entry(3)));
        excess.trouble("raise maxClientCnxns");
        drop(admitted);
        excess.until(Notice::Registered);
    });
}

#[test]
fn zookeeper_may_start_last_and_lose_its_data() {
    isolated(|lab| {
        let place = "10.77.0.1/p".parse().unwrap();
        let broker = register(&place, None, entry(1));
        broker.trouble("unreachable");
        let mut zookeeper = ZooKeeper::start(&[&lab.local()]);
        broker.expect(Notice::Recovered);
        broker.expect(Notice::Registered);
        // So that the clients have seen later transactions than the next server will have.
        let operator = Operator::new(&zookeeper, "a:b");
        (0..100).for_each(|_| operator.set("/p", "").unwrap());
        drop(operator);
        let watch = watch(&place, None);
        watch.expect(brokers(&[1]));

        zookeeper.wipe();
        watch.trouble("unreachable");
        broker.trouble("unreachable");
        zookeeper.start_all();
        watch.expect(Notice::Recovered);
        watch.trouble("session expired");
        broker.expect(Notice::Recovered);
        broker.trouble("session expired");
        broker.expect(Notice::Registered);
        let _second = crate::support::broker(&place, None, 2);
        watch.until(brokers(&[1, 2]));
    });
}

#[test]
fn a_session_that_expires_while_its_owner_is_cut_off_is_replaced() {
    isolated(|lab| {
        let zookeeper = ZooKeeper::start(&[&lab.local()]);
        let island = lab.host();
        let place = place(&zookeeper, "/p");
        let [stays, leaves] = island.run(|| [1, 2].map(|id| broker(&place, None, id)));
        let [far, dropped] = island.run(|| [(); 2].map(|()| watch(&place, None)));
        let near = watch(&place, None);
        [&near, &far, &dropped].iter().for_each(|watch| watch.expect(brokers(&[1, 2])));

        // These two still take their connections for alive.
        island.unplug();
        dropped.stop(WATCH_LINGER);
        leaves.stop(BROKER_LINGER);
        near.until(brokers(&[]));
        stays.trouble("unreachable");
        far.trouble("unreachable");

        island.plug();
        stays.expect(Notice::Recovered);
        stays.trouble("session expired");
        stays.expect(Notice::Registered);
        near.expect(brokers(&[1]));
        far.expect(Notice::Recovered);
        far.until(brokers(&[1]));
    });
}

#[test]
fn the_list_outlasts_the_leader_and_the_whole_ensemble() {
    isolated(|lab| {
        let hosts = [lab.host(), lab.host(), lab.host()];
        let mut zookeeper = ZooKeeper::start(&hosts.each_ref());
        let place = place(&zookeeper, "/p");
        let first = broker(&place, None, 1);
        let watch = watch(&place, None);
        watch.expect(brokers(&[1]));
        let session = Operator::new(&zookeeper, "a:b").owner(&node("/p", 1));

        let leader = zookeeper.leader();
        zookeeper.kill(leader);
        assert_ne!(zookeeper.leader(), leader);
        let second = register(&place, None, entry(2));
        watch.next_list(brokers(&[1, 2]));
        zookeeper.restart(leader);

        zookeeper.stop_all();
        watch.trouble("unreachable");
        // Its entry comes back with ZooKeeper's data, and stays until its session expires.
        second.stop(BROKER_LINGER);
        zookeeper.start_all();
        watch.expect(Notice::Recovered);
        watch.expect(brokers(&[1]));
        assert_eq!(Operator::new(&zookeeper, "a:b").owner(&node("/p", 1)), session);

        first.stop(BROKER_LINGER);
        watch.expect(brokers(&[]));
    });
}
