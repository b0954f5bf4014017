//! A child that is forked while a message is read in place. The test has this process to itself.

#![allow(unsafe_code)]

use std::io::{Read, Write};
use std::time::Duration;

use fanwire::{Bytes, Publisher, Subscriber};
use fanwire_testkit::mappings::is_in_place;

const PATIENCE: Duration = Duration::from_secs(30);
const FRAME: usize = 1 << 20;

#[test]
fn neither_parent_nor_child_changes_a_message_that_the_other_holds() {
    let (mut publisher, mut subscriber) = (Publisher::new().unwrap(), Subscriber::new().unwrap());
    subscriber.connect(publisher.bind("shm://*").unwrap()).unwrap();
    subscriber.subscribe("").unwrap();
    publisher.wait_for_subscribers("", 1, PATIENCE).unwrap();
    let mut unsent = publisher.loan(FRAME).unwrap();
    let mut exchange = |value: Bytes| {
        publisher.send(value).unwrap();
        subscriber.recv_timeout(PATIENCE).unwrap().message().unwrap().into_owned()
    };
    let first = exchange(vec![1; FRAME].into());
    assert!(is_in_place(first.first()));
    let (mut go_on, mut tell_child) = std::io::pipe().unwrap();

    // SAFETY: the child only reads and writes memory, and leaves by `_exit`.
    let child = unsafe { libc::fork() };
    if child == 0 {
        drop(tell_child);
        let is_unchanged =
            go_on.read_exact(&mut [0]).is_ok() && first.first().iter().all(|&byte| byte == 1);
        unsent.fill(9);
        // SAFETY: it ends the child without running the test harness's clean-up.
        unsafe { libc::_exit(i32::from(!is_unchanged)) };
    }
    drop(first);
    assert!((2..20).all(|byte| exchange(vec![byte; FRAME].into()).first() == vec![byte; FRAME]));
    let lent_before_fork = exchange(unsent.freeze());
    tell_child.write_all(&[0]).unwrap();
    let mut status = -1;
    // SAFETY: `status` outlives the call.
    assert_eq!(unsafe { libc::waitpid(child, &raw mut status, 0) }, child);
    assert_eq!(status, 0);
    assert!(lent_before_fork.first() == vec![0; FRAME]);
}
