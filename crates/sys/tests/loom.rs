//! Explores every interleaving of a stage's writer and a reader that stops attending it.

#![allow(unsafe_code, unreachable_pub)]

use loom::cell::UnsafeCell;
use loom::sync::Arc;
use loom::sync::atomic::{AtomicU8, AtomicU64, Ordering, fence};

#[path = "../src/stage/mark.rs"]
mod mark;

thread_local! {
static IS_LONG: std::cell::Cell<bool> = const { std::cell::Cell::new(false) };
}

/// What the kernel promises: the light fence is a full one if the heavy one is called, and else nothing.
mod barrier {
    use super::*;

    pub fn is_available() -> bool {
        true
    }

    pub fn light() {
        if IS_LONG.get() {
            heavy();
        }
    }

    pub fn heavy() {
        fence(Ordering::SeqCst);
    }
}

#[test]
fn every_record_is_read_or_reported_unattended() {
    for is_long in [false, true] {
        IS_LONG.set(is_long);
        explore(is_long);
    }
}

fn explore(is_long: bool) {
    loom::model(move || {
        let shared = Arc::new((mark::Mark::default(), [0, 0].map(UnsafeCell::new)));
        shared.0.attend(is_long);
        let writing = shared.clone();
        let writer = loom::thread::spawn(move || {
            let (mark, bytes) = &*writing;
            let push = |byte: &UnsafeCell<u8>| {
                // SAFETY: the byte is not committed yet; loom fails the test on a race.
                byte.with_mut(|byte| unsafe { *byte = 1 });
                mark.commit(1)
            };
            bytes.iter().filter(|byte| push(byte)).count()
        });

        let (mark, bytes) = &*shared;
        mark.leave();
        let fill = mark.fill();
        for byte in &bytes[..fill.len] {
            // SAFETY: the byte is committed; loom fails the test on a race.
            assert_eq!(byte.with(|byte| unsafe { *byte }), 1);
        }
        let left_to_the_reader = writer.join().unwrap();
        assert!(fill.records >= left_to_the_reader);
    });
}
