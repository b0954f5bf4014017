//! The list, while ZooKeeper is well.

use std::io::ErrorKind;
use std::time::Duration;

use fanwire_testkit::{ZooKeeper, isolated};
use fanwire_zookeeper::{Entry, Notice, Registration};
use zookeeper_client::Error;

use crate::operator::Operator;
use crate::support::{broker, brokers, entry, node, place, register, watch};

const LINGER: Duration = Duration::from_millis(500);

fn content(id: u64) -> String {
    format!(r#"{{"version":1,"endpoints":["tcp://broker{id}:5555"]}}"#)
}

#[test]
fn brokers_come_and_go_under_a_path_that_is_only_text() {
    isolated(|lab| {
        let zookeeper = ZooKeeper::start(&[&lab.local()]);
        let path = "/fanwire/größe 1/%2F,*$(x)";
        let place = place(&zookeeper, path);
        let watch = watch(&place, None);
        watch.expect(brokers(&[]));
        assert_eq!(Operator::new(&zookeeper, "a:b").get("/fanwire"), Err(Error::NoNode));

        let last = broker(&place, None, u64::MAX);
        watch.expect(brokers(&[u64::MAX]));
        let first = broker(&place, None, 9);
        watch.expect(brokers(&[9, u64::MAX]));
        assert_eq!(zookeeper.cli(&["get", &node(path, 9)]), content(9));

        assert_eq!(last.stop(LINGER), []);
        // Well before the session could expire.
        assert_eq!(Operator::new(&zookeeper, "a:b").get(&node(path, u64::MAX)), Err(Error::NoNode));
        watch.expect(brokers(&[9]));
        assert_eq!(first.stop(LINGER), []);
        watch.expect(brokers(&[]));
    });
}

#[test]
fn an_entry_that_is_deleted_edited_or_taken_comes_back() {
    isolated(|lab| {
        let zookeeper = ZooKeeper::start(&[&lab.local()]);
        let place = place(&zookeeper, "/a/b");
        let operator = Operator::new(&zookeeper, "a:b");
        let first = broker(&place, None, 1);
        let node = node("/a/b", 1);
        let watch = watch(&place, None);
        watch.expect(brokers(&[1]));

        for paths in [&[node.as_str()][..], &[&node, "/a/b", "/a"]] {
            operator.delete(paths).unwrap();
            first.expect(Notice::Registered);
            assert_eq!(operator.get(&node), Ok(content(1)));
        }
        operator.set(&node, &content(7)).unwrap();
        first.expect(Notice::Registered);
        assert_eq!(operator.get(&node), Ok(content(1)));

        // To the newcomer, the entry is what a crash has left behind.
        let moved = Entry { id: 1, ..entry(2) };
        let second = register(&place, None, moved.clone());
        second.expect(Notice::Registered);
        watch.until(Notice::Brokers(vec![moved]));
        first.trouble("same id");
        assert_eq!(second.stop(LINGER), []);
        first.expect(Notice::Registered);
        watch.until(brokers(&[1]));
    });
}

#[test]
fn entries_that_cannot_be_used_are_skipped_and_told_once() {
    isolated(|lab| {
        let zookeeper = ZooKeeper::start(&[&lab.local()]);
        let operator = Operator::new(&zookeeper, "a:b");
        operator.create("/p", "").unwrap();
        operator.create("/p/staging", "another cluster's path").unwrap();
        let watch = watch(&place(&zookeeper, "/p"), None);
        watch.expect(brokers(&[]));

        for (id, data, cause) in [
            (1, "\x1b[2J", "not JSON"),
            (2, r#"{"version":2,"addresses":[]}"#, "upgrade Fanwire"),
            (3, r#"{"version":1,"endpoints":["inproc://a"]}"#, "can connect to"),
            (4, &" ".repeat(500_000), "8192 bytes"),
        ] {
            operator.create(&node("/p", id), data).unwrap();
            assert!(watch.trouble(cause).contains(&format!("broker-{id:016x}")));
        }
        operator.set(&node("/p", 1), &content(1)).unwrap();
        watch.expect(brokers(&[1]));

        operator.create("/many", "").unwrap();
        (0..257).for_each(|id| operator.create(&node("/many", id), &content(id)).unwrap());
        let crowded = crate::support::watch(&place(&zookeeper, "/many"), None);
        crowded.trouble("more than 256");
        crowded.expect(brokers(&Vec::from_iter(0..256)));
        operator.delete(&[&node("/many", 0)]).unwrap();
        crowded.expect(brokers(&Vec::from_iter(1..257)));
    });
}

#[test]
fn an_entry_that_watches_would_skip_is_refused() {
    let entry = Entry { id: 1, endpoints: vec!["tcp://0.0.0.0:5555".parse().unwrap()] };
    isolated(|_| {
        let place = "127.0.0.1/p".parse().unwrap();
        let error = Registration::start(&place, None, entry, drop).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidInput);
        assert!(error.to_string().contains("tcp://0.0.0.0:5555"), "{error}");
    });
}
