//! A forked child. The test has this process to itself, so that no other is in mid-call at the fork.

#![allow(unsafe_code)]

use std::time::Duration;

use fanwire::{Error, Publisher, Subscriber};

const PATIENCE: Duration = Duration::from_secs(30);

fn pair(endpoint: &str) -> Result<(Publisher, Subscriber), Error> {
    let (mut publisher, mut subscriber) = (Publisher::new()?, Subscriber::new()?);
    subscriber.connect(publisher.bind(endpoint)?)?;
    subscriber.subscribe("")?;
    publisher.wait_for_subscribers("", 1, PATIENCE)?;
    Ok((publisher, subscriber))
}

fn works((publisher, subscriber): &mut (Publisher, Subscriber)) -> bool {
    publisher.send("hello").is_ok()
        && subscriber.recv_timeout(PATIENCE).is_ok_and(|received| {
            received.message().is_some_and(|message| message.first() == b"hello")
        })
}

#[test]
fn the_child_gets_an_error_and_new_sockets_and_the_parent_is_unharmed() {
    let endpoints = ["tcp://127.0.0.1:*", "ipc://*", "shm://*", "inproc://fork"];
    let mut pairs = endpoints.map(|endpoint| pair(endpoint).unwrap());
    assert!(pairs.iter_mut().all(works));

    // SAFETY: the child uses only Fanwire and the allocator, and leaves by `_exit`.
    let child = unsafe { libc::fork() };
    if child == 0 {
        let refused = pairs.iter_mut().all(|(publisher, subscriber)| {
            matches!(
                (publisher.send("from the child"), subscriber.try_recv()),
                (Err(Error::Forked), Err(Error::Forked))
            )
        });
        drop(pairs);
        let renewed = endpoints
            .into_iter()
            .all(|endpoint| pair(endpoint).is_ok_and(|mut pair| works(&mut pair)));
        // SAFETY: it ends the child without running the test harness's clean-up.
        unsafe { libc::_exit(i32::from(!refused) + 2 * i32::from(!renewed)) };
    }
    let mut status = -1;
    // SAFETY: `status` outlives the call.
    assert_eq!(unsafe { libc::waitpid(child, &raw mut status, 0) }, child);
    assert_eq!(status, 0);
    assert!(pairs.iter_mut().all(works));
}
