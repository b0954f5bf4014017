//! A child that is forked while a message is read in place. The test has this process to itself.

#![allow(unsafe_code)]

use std::io::{Read, Write};
use std::time::Duration;

use fanwire::{Publisher, Subscriber};
use fanwire_testkit::mappings::is_in_place;

const PATIENCE: Duration = Duration::from_secs(30);
const FRAME: usize = 1 << 20;

#[test]
fn the_childs_message_stays_as_it_was_after_the_parent_has_dropped_it() {
    let (mut publisher, mut subscriber) = (Publisher::new().unwrap(), Subscriber::new().unwrap());
    subscriber.connect(publisher.bind("shm://*").unwrap()).unwrap();
    subscriber.subscribe("").unwrap();
    publisher.wait_for_subscribers("", 1, PATIENCE).unwrap();
    let mut exchange = |byte: u8| {
        publisher.send(vec![byte; FRAME]).unwrap();
        subscriber.recv_timeout(PATIENCE).unwrap().message().unwrap().into_owned()
    };
    let first = exchange(1);
    assert!(is_in_place(first.first()));
    let (mut go_on, mut tell_child) = std::io::pipe().unwrap();

    // SAFETY: the child only reads, and leaves by `_exit`.
    let child = unsafe { libc::fork() };
    if child == 0 {
        drop(tell_child);
        let is_unchanged =
            go_on.read_exact(&mut [0]).is_ok() && first.first().iter().all(|&byte| byte == 1);
        // SAFETY: it ends the child without running the test harness's clean-up.
        unsafe { libc::_exit(i32::from(!is_unchanged)) };
    }
    drop(first);
    assert!((2..20).all(|byte| exchange(byte).first() == [byte; FRAME]));
    tell_child.write_all(&[0]).unwrap();
    let mut status = -1;
    // SAFETY: `status` outlives the call.
    assert_eq!(unsafe { libc::waitpid(child, &raw mut status, 0) }, child);
    assert_eq!(status, 0);
}
