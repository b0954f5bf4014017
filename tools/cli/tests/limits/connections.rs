//! Too many connections.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::thread;

use fanwire_testkit::isolated;

use crate::capped::{Cap, METRICS, metric};
use crate::served::{Role, Served};
use crate::{MS, raw};

const STALLED: &str = "its handshake stalled, and others were waiting";

#[test]
fn half_open_connections_make_way_for_a_newcomer() {
    isolated(|_| {
        for role in Role::ALL {
            let mut served = Served::new(role, Cap::memory(64));
            let count = if role == Role::Broker { 4500 } else { 1000 };
            let stalled = served.during(|| Vec::from_iter((0..count).map(|_| raw::connect())));
            let _newcomer = raw::peer(role.partner());
            served.says(STALLED);
            (&stalled[0]).read_to_end(&mut Vec::new()).unwrap();
            served.finish();
        }
    });
}

#[test]
fn bad_connections_do_not_flood_the_log_nor_hide_another_trouble() {
    isolated(|_| {
        for role in Role::ALL {
            let mut served = Served::new(role, Cap::memory(64));
            let refused = |stream, bytes| raw::write_until_refused(stream, [bytes].into_iter());
            served.during(|| {
                (1 << 30..)
                    .take(400)
                    .for_each(|size| refused(raw::peer(role.partner()), raw::header(0, size)))
            });
            served.says("is over the limit");
            served.says("one a second");
            refused(raw::connect(), b"GET / HTTP/1.1\r\n\r\n".to_vec());
            served.says("does not speak ZMTP");
            served.finish();
        }
    });
}

#[test]
fn with_no_descriptors_left_it_says_so_idles_and_recovers() {
    isolated(|_| {
        for role in Role::ALL {
            let mut served = Served::new(role, Cap { mebibytes: 64, descriptors: Some(64) });
            let stalled = [(); 80].map(|()| raw::connect());
            served.says("Too many open files");
            assert!(metric(if role == Role::Node { "node_published" } else { "socket_peers" }) > 0);

            // A loop that spins would take far more than a tenth of a processor.
            let before = served.usage().cpu;
            thread::sleep(300 * MS);
            let spent = served.usage().cpu - before;
            assert!(spent < 30 * MS, "{spent:?}");

            served.during(|| raw::peer(role.partner()));
            served.says(STALLED);
            drop(stalled);
            served.finish();
        }
    });
}

#[test]
fn idle_and_endless_requests_do_not_stop_a_scrape() {
    isolated(|_| {
        let mut served =
            Served::new(Role::Subscriber, Cap { mebibytes: 64, descriptors: Some(64) });
        let _idle = [(); 100].map(|()| TcpStream::connect(METRICS).unwrap());
        assert_eq!(metric("socket_received_messages_total"), 1);
        let _newcomer = raw::peer("PUB");

        let mut endless = TcpStream::connect(METRICS).unwrap();
        endless.write_all(b"GET /").unwrap();
        assert!(served.during(|| (0..1024).any(|_| endless.write_all(&[b'a'; 65_536]).is_err())));
        served.finish();
    });
}
