//! The ways to wait: timeouts, tasks and the poller.

use std::io::Write;
use std::pin::pin;
use std::thread;
use std::time::Instant;

use fanwire::*;
use futures_lite::future::{block_on, poll_once};

use crate::support::*;

#[test]
fn waiting_for_subscribers_counts_only_those_that_match() {
    let (mut publisher, endpoint) = publisher(Options::new(), TCP);
    let _subscribers = [&["a"][..], &["ab", "a"], &["b"], &[]]
        .map(|prefixes| subscriber(Options::new(), &endpoint, prefixes));
    for (topic, count) in [("abc", 2), ("b", 1), ("", 3), ("c", 0)] {
        publisher.wait_for_subscribers(topic, count, PATIENCE).unwrap();
        let start = Instant::now();
        assert!(matches!(
            publisher.wait_for_subscribers(topic, count + 1, 20 * MS),
            Err(Error::Timeout)
        ));
        assert!(start.elapsed() >= 20 * MS);
    }
}

#[test]
fn an_empty_socket_times_out_or_says_so() {
    for options in [Options::new(), Options::new().spin(std::time::Duration::MAX)] {
        let (mut publisher, mut subscriber) = pair(TCP, Options::new(), options);
        assert!(subscriber.try_recv().unwrap().is_none());
        assert!(matches!(subscriber.recv_timeout(5 * MS), Err(Error::Timeout)));
        publisher.send("one").unwrap();
        eventually(|| subscriber.try_recv().unwrap().is_some());
    }
}

#[test]
fn the_tail_of_every_burst_arrives_while_the_sender_makes_no_further_call() {
    let (mut publisher, mut subscriber) = pair(TCP, Options::new(), Options::new());
    let (go, turns) = std::sync::mpsc::channel();
    thread::scope(|scope| {
        scope.spawn(|| {
            turns.into_iter().for_each(|count| {
                (0..count).for_each(|number| publisher.send(numbered(number, 64)).unwrap())
            })
        });
        let mut rng = fastrand::Rng::with_seed(2);
        for _ in 0..2000 {
            let most = [3, 30, 300, 6000][rng.usize(..4)];
            let count = rng.u64(1..most);
            go.send(count).unwrap();
            assert_eq!(account(&mut subscriber, count), 0);
        }
        drop(go);
    });
}

#[tokio::test]
async fn cancelled_receives_lose_nothing() {
    let (mut publisher, mut subscriber) = pair(TCP, blocking(), Options::new());
    let sender = tokio::spawn(async move {
        for number in 0..100_000 {
            publisher.send_async(numbered(number, 64)).await.unwrap();
            if number % 500 == 0 {
                tokio::time::sleep(MS).await;
            }
        }
        publisher.close_async().await.unwrap()
    });
    let (mut next, mut cancelled) = (0, 0);
    while next < 100_000 {
        tokio::select! {
            received = subscriber.recv_async() => {
                assert_eq!(number(received.unwrap().message().unwrap().first()), next);
                next += 1;
            }
            () = tokio::task::yield_now() => cancelled += 1,
        }
    }
    assert!(cancelled > 0 && sender.await.unwrap().is_complete());
}

#[test]
fn tasks_are_woken_on_a_bare_executor_and_a_cancelled_send_sends_nothing() {
    let (mut publisher, endpoint) = publisher(cramped(1).overflow(Overflow::Block), TCP);
    let mut subscriber = subscriber(cramped(1), endpoint, &[""]);
    block_on(publisher.wait_for_subscribers_async("", 1)).unwrap();
    let sent = (0..)
        .find(|&number| publisher.send_timeout(numbered(number, 1000), 200 * MS).is_err())
        .unwrap();
    assert!(block_on(poll_once(pin!(publisher.send_async("cancelled")))).is_none());
    thread::scope(|scope| {
        scope.spawn(|| {
            (sent..3000)
                .for_each(|number| block_on(publisher.send_async(numbered(number, 1000))).unwrap())
        });
        (0..3000).for_each(|next| {
            assert_eq!(
                number(block_on(subscriber.recv_async()).unwrap().message().unwrap().first()),
                next
            )
        });
    });
}

#[test]
fn a_slow_task_that_never_has_to_wait_still_yields() {
    let (mut publisher, mut subscriber) = pair(TCP, Options::new(), Options::new());
    (0..20).for_each(|number| publisher.send(numbered(number, 64)).unwrap());
    eventually(|| subscriber.stats().unwrap().received == 20);
    let (mut receiving, mut sending) = (0, 0);
    for _ in 0..20 {
        receiving += u32::from(block_on(poll_once(subscriber.recv_async())).is_none());
        sending += u32::from(block_on(poll_once(publisher.send_async("more"))).is_none());
        thread::sleep(2 * MS);
    }
    assert_eq!((receiving, sending), (10, 10));
}

#[test]
fn the_poller_names_what_is_ready() {
    let [(mut first, mut one), _, (mut second, mut two), _] =
        transports().map(|endpoint| pair(&endpoint, Options::new(), Options::new()));
    let (pipe, mut writer) = std::io::pipe().unwrap();
    let ready = |one: &mut Subscriber, two: &mut Subscriber, timeout| {
        poll(&mut [one.readable(), two.readable(), PollItem::fd(&pipe)], Some(timeout))
            .unwrap()
            .iter()
            .collect::<Vec<_>>()
    };
    assert!(ready(&mut one, &mut two, 5 * MS).is_empty());
    second.send("two").unwrap();
    assert_eq!(ready(&mut one, &mut two, PATIENCE), [1]);
    first.send("one").unwrap();
    eventually(|| ready(&mut one, &mut two, PATIENCE) == [0, 1]);
    assert_eq!([text(&mut one), text(&mut two)], ["one", "two"]);
    writer.write_all(b"x").unwrap();
    assert_eq!(ready(&mut one, &mut two, PATIENCE), [2]);
}

#[test]
fn the_poller_waits_for_room() {
    let (mut publisher, mut subscriber) =
        pair(TCP, cramped(100_000).overflow(Overflow::Block), cramped(1));
    let sent = (0..)
        .find(|&number| publisher.send_timeout(numbered(number, 1000), 200 * MS).is_err())
        .unwrap();
    assert!(poll(&mut [publisher.writable()], Some(5 * MS)).unwrap().is_empty());
    thread::scope(|scope| {
        scope.spawn(|| account(&mut subscriber, sent + 1));
        assert!(poll(&mut [publisher.writable()], Some(PATIENCE)).unwrap().contains(0));
        publisher.try_send(numbered(sent, 1000)).unwrap();
    });
}

#[test]
fn a_descriptor_tells_an_event_loop_when_to_receive() {
    for endpoint in transports() {
        let (mut publisher, mut subscriber) = pair(&endpoint, Options::new(), Options::new());
        let descriptor = subscriber.descriptor().unwrap().try_clone_to_owned().unwrap();
        let is_readable =
            |timeout| !poll(&mut [PollItem::fd(&descriptor)], Some(timeout)).unwrap().is_empty();
        for number in 0..100 {
            publisher.send(numbered(number, 8)).unwrap();
            let mut received = Vec::new();
            while received.is_empty() {
                assert!(is_readable(PATIENCE));
                while let Some(next) = subscriber.try_recv().unwrap() {
                    received.push(crate::support::number(next.message().unwrap().first()));
                }
            }
            assert_eq!(received, [number]);
        }
        eventually(|| subscriber.try_recv().unwrap().is_none() && !is_readable(10 * MS));
    }
}

#[test]
fn a_router_can_wait_for_room_at_one_peer() {
    let mut router = Router::with_options(cramped(10_000)).unwrap();
    let mut dealer = Dealer::with_options(cramped(10_000)).unwrap();
    dealer.connect(router.bind(TCP).unwrap()).unwrap();
    dealer.send("hello").unwrap();
    let (peer, _) = router.recv_timeout(PATIENCE).unwrap();
    let mut sent = 0;
    let full = loop {
        match router.send_timeout(&peer, numbered(sent, 1000), 300 * MS) {
            Ok(()) => sent += 1,
            Err(error) => break error,
        }
    };
    assert!(matches!(full, Error::Timeout));
    assert!(matches!(router.send_timeout("nobody", "x", PATIENCE), Err(Error::Unroutable)));
    std::thread::scope(|scope| {
        scope.spawn(|| {
            for number in sent..sent + 2000 {
                futures_lite::future::block_on(router.send_async(&peer, numbered(number, 1000)))
                    .unwrap();
            }
        });
        for expected in 0..sent + 2000 {
            assert_eq!(number(dealer.recv_timeout(PATIENCE).unwrap().first()), expected);
        }
    });
}

#[test]
fn a_monitor_tells_empty_from_closed() {
    let (publisher, subscriber) = pair(TCP, Options::new(), Options::new());
    let monitor = publisher.monitor().unwrap();
    assert!(monitor.try_recv().is_none() && !monitor.is_closed());
    publisher.close().unwrap();
    assert!(!monitor.is_closed() && monitor.try_recv().is_some() && monitor.is_closed());
    drop(subscriber);
}

/// How often this process's other threads have slept.
fn sleeps_of_other_threads() -> u64 {
    let sleeps = |path: std::path::PathBuf| {
        let status = std::fs::read_to_string(path.join("status")).unwrap();
        let count = status.split_once("\nvoluntary_ctxt_switches:").unwrap().1;
        count.split_whitespace().next().unwrap().parse::<u64>().unwrap()
    };
    let all: u64 = std::fs::read_dir("/proc/self/task")
        .unwrap()
        .map(|task| sleeps(task.unwrap().path()))
        .sum();
    all - sleeps("/proc/thread-self".into())
}

#[test]
fn tasks_on_tokio_are_woken_without_the_background_thread() {
    fanwire_testkit::isolated(|_| {
        let runtime =
            || tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let (mut publisher, mut subscriber) =
            pair(TCP, Options::new().batching(false), Options::new());
        // The second round shows that a socket can move on to another runtime.
        for runtime in [runtime(), runtime()] {
            let before = sleeps_of_other_threads();
            runtime.block_on(async {
                for _ in 0..1000 {
                    // The receive is polled first, so it always has to wait.
                    let (received, ()) = tokio::join!(biased; subscriber.recv_async(), async { publisher.send("m").unwrap() });
                    assert_eq!(received.unwrap().message().unwrap().first(), b"m");
                }
            });
            let sleeps = sleeps_of_other_threads() - before;
            assert!(sleeps < 500, "{sleeps}");
        }
    });
}
