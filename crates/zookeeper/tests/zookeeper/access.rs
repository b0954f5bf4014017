//! Logins and ACLs.

use fanwire_testkit::{ZooKeeper, isolated};
use fanwire_zookeeper::{Login, Notice};
use zookeeper_client::{Acl, AuthId, Error, Permission};

use crate::operator::Operator;
use crate::support::{broker, brokers, entry, node, place, register, watch};

/// The digests of `broker:one` and `reader:two`: SHA-1, in Base64.
const BROKER: &str = "broker:b/QM1zBBKG5G8/VKbUBTrTayhKg=";
const READER: &str = "reader:ogUpzVkEqbfjUlFNkdeiWBFEqxg=";

fn login(user: &str, password: &str) -> Option<Login> {
    Some(Login::new(user, password).unwrap())
}

#[test]
fn what_a_login_creates_anyone_may_read_and_nobody_else_may_change() {
    isolated(|lab| {
        let zookeeper = ZooKeeper::start(&[&lab.local()]);
        let place = place(&zookeeper, "/a/b");
        let node = node("/a/b", 1);
        let right = login("broker", "pass:wörd");
        let _first = broker(&place, right.as_ref(), 1);
        let watch = watch(&place, None);
        watch.expect(brokers(&[1]));

        let other = Operator::new(&zookeeper, "other:login");
        assert_eq!(other.delete(&[&node]), Err(Error::NoAuth));
        for path in ["/a", "/a/b", &node] {
            assert_eq!(other.set(path, ""), Err(Error::NoAuth));
            assert_eq!(other.create(&format!("{path}/c"), ""), Err(Error::NoAuth));
            let open = Acl::new(Permission::ALL, AuthId::anyone());
            assert_eq!(other.set_acl(path, &[open]), Err(Error::NoAuth));
        }
        register(&place, None, entry(2)).trouble("without a login");
        let wrong = register(&place, login("broker", "secret").as_ref(), entry(1));
        assert!(!wrong.trouble("check the password").contains("secret"));

        let _second = broker(&place, right.as_ref(), 3);
        watch.expect(brokers(&[1, 3]));
    });
}

#[test]
fn a_change_during_a_spell_without_the_right_to_read_is_not_missed() {
    isolated(|lab| {
        let zookeeper = ZooKeeper::start(&[&lab.local()]);
        let place = place(&zookeeper, "/p");
        let admin = Operator::new(&zookeeper, "a:b");
        let open_to = |who| admin.set_acl("/p", &[Acl::new(Permission::ALL, who)]).unwrap();
        admin.create("/p", "").unwrap();
        let watch = watch(&place, None);
        watch.expect(brokers(&[]));

        open_to(AuthId::authed());
        admin
            .create(&node("/p", 2), r#"{"version":1,"endpoints":["tcp://broker2:5555"]}"#)
            .unwrap();
        open_to(AuthId::anyone());
        watch.until(brokers(&[2]));
    });
}

#[test]
fn entries_follow_the_acl_of_their_path() {
    isolated(|lab| {
        let zookeeper = ZooKeeper::start(&[&lab.local()]);
        let place = place(&zookeeper, "/p");
        let node = node("/p", 1);
        let admin = Operator::new(&zookeeper, "a:b");
        let other = Operator::new(&zookeeper, "c:d");
        let allow = |broker: Permission| {
            let acl = [
                Acl::new(Permission::ALL, AuthId::authed()),
                Acl::new(broker, AuthId::new("digest", BROKER)),
                Acl::new(Permission::READ, AuthId::new("digest", READER)),
            ];
            admin.set_acl("/p", &acl).unwrap();
        };
        admin.create("/p", "").unwrap();
        allow(Permission::READ);
        let anonymous = watch(&place, None);
        anonymous.trouble("not authorised to read \"/p\"");
        let broker = register(&place, login("broker", "one").as_ref(), entry(1));
        broker.trouble("read, create and delete");
        let reader = watch(&place, login("reader", "two").as_ref());
        reader.expect(brokers(&[]));

        allow(Permission::READ | Permission::CREATE | Permission::DELETE);
        broker.trouble("admin permission");
        broker.expect(Notice::Registered);
        reader.trouble("not authorised to read it");

        allow(Permission::ALL);
        broker.expect(Notice::Registered);
        reader.expect(brokers(&[1]));
        assert_eq!(other.get(&node), Err(Error::NoAuth));
        assert_eq!(admin.set(&node, ""), Err(Error::NoAuth));

        // A new path is no more open than the one above it.
        let below = crate::support::place(&zookeeper, "/p/q");
        let _below = crate::support::broker(&below, login("broker", "one").as_ref(), 2);
        assert_eq!(other.get("/p/q"), Err(Error::NoAuth));
        watch(&below, login("reader", "two").as_ref()).expect(brokers(&[2]));

        admin.set_acl("/p", &[Acl::new(Permission::ALL, AuthId::anyone())]).unwrap();
        anonymous.until(brokers(&[1]));
    });
}
