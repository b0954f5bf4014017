//! Closing a node that has requests or jobs under way.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use fanwire::{Error, Node, ReceiverOptions, RequestOptions};
use fanwire_testkit::isolated;

use crate::support::*;

fn crew() -> ReceiverOptions {
    ReceiverOptions::new().worker_group("crew").unwrap()
}

fn offer_jobs(publisher: &Node, count: u64) {
    publisher.register_pub("t").unwrap();
    publisher.wait_for_subscribers("t", 1, PATIENCE).unwrap();
    publish(publisher, "t", 0..count, 8);
}

#[test]
fn a_job_that_has_been_begun_can_still_publish_and_ask() {
    isolated(|lab| {
        let host = lab.host();
        let [publisher, worker] = [(); 2].map(|()| node(&host, options().linger(Some(PATIENCE))));
        publisher.serve("question", |_| Ok("answer")).unwrap();
        let mut results = follow(&worker, &publisher, "result");
        let (begun, has_begun) = mpsc::channel();
        let inner = worker.clone();
        let work = move |_| {
            begun.send(()).unwrap();
            // A node that has begun to close takes no new server.
            while inner.server("probe").is_ok() {
                thread::sleep(MS);
            }
            let reply = inner.request("question", "", PATIENCE).unwrap();
            inner.publish("result", reply.value()).unwrap();
        };
        worker.notify_with("t", crew(), work).unwrap();
        offer_jobs(&publisher, 1);
        has_begun.recv().unwrap();
        worker.close().unwrap();
        assert_eq!(results.recv_timeout(PATIENCE).unwrap().message().unwrap().value(), b"answer");
        assert_eq!(publisher.close().unwrap().unconfirmed, 0);
    });
}

#[test]
fn work_that_hangs_holds_up_the_close_only_for_the_linger_time_and_its_job_goes_to_another() {
    isolated(|lab| {
        let host = lab.host();
        let [publisher, stuck] = [(); 2].map(|()| node(&host, options().linger(Some(1500 * MS))));
        let (mut server, mut worker) =
            (stuck.server("r").unwrap(), stuck.receiver_with("t", crew()).unwrap());
        let pending =
            publisher.start_request("r", "", &RequestOptions::new(Duration::MAX)).unwrap();
        offer_jobs(&publisher, 1);
        let _unfinished = host.run(|| (server.recv().unwrap(), worker.recv().unwrap()));
        let (closed, has_closed) = mpsc::channel();
        thread::spawn(move || closed.send(stuck.close().is_ok()));
        assert_eq!(has_closed.recv_timeout(PATIENCE), Ok(true));
        assert!(matches!(pending.wait(), Err(Error::ServerGone)));
        let again = publisher.receiver_with("t", crew()).unwrap().recv_timeout(PATIENCE).unwrap();
        assert!(again.message().unwrap().is_redelivered());
    });
}

#[test]
fn a_node_does_its_own_jobs_before_it_closes() {
    isolated(|lab| {
        let node = node(&lab.host(), options().linger(Some(PATIENCE)));
        let (done, finished) = mpsc::channel();
        node.notify_with("t", crew(), move |_| done.send(()).unwrap()).unwrap();
        node.register_pub("t").unwrap();
        publish(&node, "t", 0..50, 8);
        assert_eq!((node.close().unwrap().unconfirmed, finished.iter().count()), (0, 50));
    });
}

#[test]
fn jobs_that_were_handed_over_and_never_read_are_counted_at_both_ends() {
    isolated(|lab| {
        let host = lab.host();
        let [publisher, idle] = [(); 2].map(|()| node(&host, options()));
        let worker = idle.receiver_with("t", crew()).unwrap();
        offer_jobs(&publisher, 10);
        assert_eq!(publisher.close().unwrap().unconfirmed, 10);
        drop(worker);
        assert_eq!(idle.close().unwrap().lost, 10);
    });
}

#[test]
fn servers_that_close_fail_no_request_while_another_stays() {
    isolated(|lab| {
        let host = lab.host();
        let serving = || {
            let (server, (served, has_served)) =
                (node(&host, options().linger(Some(PATIENCE))), mpsc::channel());
            let handler = move |_: &_| {
                let _ = served.send(());
                Ok("")
            };
            server.serve("t", handler).unwrap();
            (server, has_served)
        };
        let (caller, (_staying, _), is_done) =
            (node(&host, options()), serving(), AtomicBool::new(false));
        thread::scope(|scope| {
            for _ in 0..4 {
                scope.spawn(|| {
                    while !is_done.load(Ordering::Relaxed) {
                        caller.request("t", "", PATIENCE).unwrap();
                    }
                });
            }
            for _ in 0..8 {
                let (server, has_served) = serving();
                let _ = has_served.recv_timeout(PATIENCE);
                server.close().unwrap();
            }
            is_done.store(true, Ordering::Relaxed);
        });
    });
}
