//! One publisher for many threads and tasks.

use std::thread;

use fanwire::*;
use futures_lite::future::{block_on, poll_once};

use crate::support::*;

#[test]
fn the_messages_of_each_thread_and_task_arrive_in_order_through_a_full_queue() {
    let (publisher, mut subscriber) =
        pair(TCP, cramped(10_000).overflow(Overflow::Block), cramped(10_000));
    let publisher = publisher.into_shared();
    thread::scope(|scope| {
        for sender in 0..4_u8 {
            let publisher = publisher.clone();
            scope.spawn(move || {
                for number in 0..2000 {
                    let message =
                        ([sender], numbered(number, if number % 500 == 0 { 100_000 } else { 500 }));
                    let sent = if sender < 2 {
                        publisher.send(message)
                    } else {
                        block_on(publisher.send_async(message))
                    };
                    sent.unwrap();
                }
            });
        }
        let mut next = [0; 4];
        while next != [2000; 4] {
            let message = parts(&mut subscriber);
            let due = &mut next[usize::from(message[0][0])];
            assert_eq!(number(&message[1]), *due);
            *due += 1;
        }
    });
    assert!(publisher.clone().into_publisher().is_none());
    assert_eq!(publisher.into_publisher().unwrap().close().unwrap().stats.sent, 8000);
}

#[test]
fn a_sender_that_waits_for_room_does_not_hold_up_those_that_may_not_wait() {
    let (mut publisher, mut subscriber) =
        pair(TCP, cramped(10_000).overflow(Overflow::Block), cramped(10_000));
    let is_sent = |&number: &u64| publisher.send_timeout(numbered(number, 1000), 300 * MS).is_ok();
    let sent = (0..).take_while(is_sent).count() as u64;
    let publisher = publisher.into_shared();
    let mut waiting = Box::pin(publisher.send_async(numbered(0, 1000)));
    assert!(block_on(poll_once(&mut waiting)).is_none());
    assert!(matches!(publisher.try_send("x"), Err(Error::Full)));
    assert!(matches!(publisher.send_timeout("x", 10 * MS), Err(Error::Timeout)));

    // The cancelled send has sent nothing, and leaves the publisher to the others.
    drop(waiting);
    thread::scope(|scope| {
        scope.spawn(|| publisher.send(numbered(sent, 1000)).unwrap());
        assert_eq!(account(&mut subscriber, sent + 1), 0);
    });
}
