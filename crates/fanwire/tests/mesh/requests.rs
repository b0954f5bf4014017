//! Requests and replies.

use std::collections::BTreeMap;
use std::sync::mpsc;
use std::time::Instant;

use fanwire::{Error, Headers, Node, RequestOptions};
use fanwire_testkit::isolated;
use futures_lite::future::{block_on, zip};

use crate::support::*;

fn echo(node: &Node, topic: &str) {
    node.serve(topic, |request| Ok(request.value().to_vec())).unwrap();
}

#[test]
fn a_request_gets_its_reply_or_the_handlers_error_in_any_start_order() {
    isolated(|lab| {
        let (caller, servers_host) = (node(&lab.host(), options()), lab.host());
        let early = caller.start_request("half", "8", &RequestOptions::new(PATIENCE)).unwrap();
        let server = node(&servers_host, options());
        server
            .serve("half", |request| {
                let number: u32 = str::from_utf8(request.value())?.parse()?;
                assert!(number.is_multiple_of(2));
                Ok((number / 2).to_string())
            })
            .unwrap();
        let reply = early.wait().unwrap();
        assert_eq!(
            (reply.value(), reply.topic(), reply.publisher()),
            (&b"4"[..], "half", server.id())
        );
        for (value, cause) in [("x", "invalid digit found in string"), ("7", "it panicked")] {
            assert!(
                matches!(caller.request("half", value, PATIENCE), Err(Error::Handler(text)) if text == cause)
            );
        }
        assert_eq!(server.request("half", "2", PATIENCE).unwrap().value(), b"1");
        assert_eq!(server.info().unwrap().served, ["half"]);
        let stats = caller.close().unwrap();
        assert_eq!((stats.published, stats.received, stats.unconfirmed), (0, 0, 0));
        assert!(matches!(caller.request("half", "2", PATIENCE), Err(Error::Closed)));
    });
}

#[test]
fn the_error_tells_no_server_from_a_timeout_and_a_late_request_is_not_run() {
    isolated(|lab| {
        let [caller, server] = [(); 2].map(|()| node(&lab.host(), options()));
        let start = Instant::now();
        assert!(
            matches!(caller.request("t", "", PATIENCE), Err(Error::NoServer(topic)) if topic == "t")
        );
        assert!(start.elapsed() < PATIENCE / 2);
        let mut requests = server.server("t").unwrap();
        caller.wait_for_servers("t", 1, PATIENCE).unwrap();
        assert!(matches!(caller.request("t", "late", 200 * MS), Err(Error::Timeout)));
        std::thread::sleep(200 * MS);
        let pending = caller.start_request("t", "fresh", &RequestOptions::new(PATIENCE)).unwrap();
        assert_eq!(requests.recv().unwrap().value(), b"fresh");
        assert!(
            matches!(pending.wait(), Err(Error::Handler(text)) if text.contains("without an answer"))
        );
        server.stop_serving("t").unwrap();
        assert!(matches!(requests.recv(), Err(Error::Closed)));
        assert!(matches!(caller.request("t", "", PATIENCE), Err(Error::NoServer(_))));
    });
}

#[test]
fn a_request_goes_to_a_second_server_only_if_its_caller_allows_retries() {
    isolated(|lab| {
        let quick = || options().liveness(1000 * MS).unwrap();
        let host = lab.host();
        let [caller, doomed, spare] =
            [node(&observing_host(lab), quick()), node(&host, quick()), node(&lab.host(), quick())];
        let mut requests = doomed.server("t").unwrap();
        let [once, twice] = [0, 1].map(|retries| {
            caller
                .start_request(
                    "t",
                    [retries as u8],
                    &RequestOptions::new(PATIENCE).retries(retries),
                )
                .unwrap()
        });
        let _running = host.run(|| [(); 2].map(|()| requests.recv().unwrap()));
        let (runs, seen) = mpsc::channel();
        spare
            .serve("t", move |request| Ok(runs.send(request.value()[0]).map(|()| "done")?))
            .unwrap();
        host.sh("ip link set eth0 down");
        assert!(matches!(once.wait(), Err(Error::ServerGone)));
        assert_eq!(twice.wait().unwrap().publisher(), spare.id());
        assert_eq!(Vec::from_iter(seen.try_iter()), [1]);
    });
}

#[test]
fn requests_are_balanced_and_one_can_go_to_all() {
    isolated(|lab| {
        let [caller, servers @ ..] = [(); 4].map(|()| node(&lab.host(), options()));
        servers.iter().for_each(|server| echo(server, "t"));
        caller.wait_for_servers("t", 3, PATIENCE).unwrap();
        let replies = caller.request_all("t", "all", &RequestOptions::new(PATIENCE)).unwrap();
        assert_eq!(replies.len(), 3);
        assert!(replies.iter().all(|(node, reply)| {
            reply.as_ref().is_ok_and(|it| it.publisher() == *node && it.value() == b"all")
        }));
        let mut counts = BTreeMap::new();
        for _ in 0..30 {
            *counts.entry(caller.request("t", "", PATIENCE).unwrap().publisher()).or_insert(0) += 1;
        }
        assert_eq!(Vec::from_iter(counts.into_values()), [10; 3]);
    });
}

#[test]
fn pending_requests_are_bounded_and_none_is_lost_to_a_small_queue_or_history() {
    isolated(|lab| {
        let small = || options().history_bytes(1 << 20).unwrap().queue_bytes(1 << 16).unwrap();
        let [caller, server] = [(); 2].map(|()| node(&lab.host(), small()));
        let (options, size) = (RequestOptions::new(PATIENCE), 1 << 20);
        echo(&server, "t");
        let pending =
            Vec::from_iter((0..40).map(|number| {
                caller.start_request("t", numbered(number, size), &options).unwrap()
            }));
        assert!(
            (0..)
                .zip(pending)
                .all(|(number, reply)| reply.wait().unwrap().value() == numbered(number, size))
        );
        for (value, most) in [(vec![], 65_536), (vec![0; size], 64)] {
            let outcomes = Vec::from_iter(
                (0..=most).map(|_| caller.start_request("nobody", &value, &options)),
            );
            assert!(
                outcomes[most - 1].is_ok()
                    && matches!(outcomes[most], Err(Error::OverLimit { .. }))
            );
        }
    });
}

#[test]
fn tasks_ask_and_answer_with_headers_and_a_value_too_large_is_named() {
    isolated(|lab| {
        let caller = node(&lab.host(), options());
        let server = node(&lab.host(), options().max_message_bytes(1 << 18).unwrap());
        let mut requests = server.server("t").unwrap();
        let options =
            RequestOptions::new(PATIENCE).headers(Headers::new().with("trace", "7").unwrap());
        let answer = async {
            let request = requests.recv_async().await.unwrap();
            let headers = request.headers();
            request.reply_with_headers("ok", &headers).unwrap();
            requests.recv_async().await.unwrap().reply(vec![0; 1 << 19]).unwrap_err()
        };
        let ask = async {
            (
                caller.request_all_async("t", "", &options).await.unwrap(),
                caller.request_async("t", "", PATIENCE).await,
            )
        };
        let (error, (mut replies, second)) = block_on(zip(answer, ask));
        assert_eq!(replies.remove(0).1.unwrap().headers().get("trace"), Some("7"));
        assert!(matches!(second, Err(Error::Handler(text)) if text == error.to_string()));
        assert!(matches!(
            caller.request("t", vec![0; 1 << 19], PATIENCE),
            Err(Error::OverLimit { .. })
        ));
    });
}

#[test]
fn a_closing_server_answers_what_it_has_begun() {
    isolated(|lab| {
        let [caller, server] = [(); 2].map(|()| node(&lab.host(), options().linger(None)));
        let mut requests = server.server("t").unwrap();
        let pending = caller.start_request("t", "", &RequestOptions::new(PATIENCE)).unwrap();
        let request = requests.recv().unwrap();
        let closing = std::thread::spawn(move || server.close());
        assert!(matches!(requests.recv(), Err(Error::Closed)));
        request.reply("last").unwrap();
        assert_eq!(
            (pending.wait().unwrap().value(), closing.join().unwrap().unwrap().unconfirmed),
            (&b"last"[..], 0)
        );
    });
}

#[test]
fn a_new_caller_waits_for_the_server_that_it_names() {
    isolated(|lab| {
        let [server, other] = [(); 2].map(|()| node(&lab.host(), options()));
        echo(&server, "t");
        let caller = node(&lab.host(), options());
        let ask = |node: &Node| {
            caller.start_request("t", "", &RequestOptions::new(PATIENCE).server(node.id()))?.wait()
        };
        assert_eq!(ask(&server).unwrap().publisher(), server.id());
        assert!(matches!(ask(&other), Err(Error::NoServer(_))));
    });
}

#[test]
fn a_request_avoids_a_server_that_hangs_and_one_that_it_is_too_large_for() {
    isolated(|lab| {
        let host = lab.host();
        let [caller, hung, sound] = [(); 3].map(|()| node(&host, options()));
        let small = node(&host, options().max_message_bytes(1 << 18).unwrap());
        let _unread = hung.server("t").unwrap();
        echo(&sound, "t");
        caller.wait_for_servers("t", 2, PATIENCE).unwrap();
        assert!((0..100).any(|_| caller.request("t", "", 1000 * MS).is_err()));
        echo(&small, "t");
        caller.wait_for_servers("t", 3, PATIENCE).unwrap();
        caller
            .start_request("t", "", &RequestOptions::new(PATIENCE).server(small.id()))
            .unwrap()
            .wait()
            .unwrap();
        for _ in 0..6 {
            assert_eq!(
                caller.request("t", vec![0; 1 << 19], PATIENCE).unwrap().publisher(),
                sound.id()
            );
        }
    });
}
