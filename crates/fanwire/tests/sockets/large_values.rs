//! Large values: loans, reading in place, and buffers that are used again.

use std::env;
use std::process::Command;
use std::thread;

use fanwire::{
    Error, Options, OwnedMessage, Proxy, Publisher, Received, Subscriber, XPublisher, XSubscriber,
};
use fanwire_testkit::mappings::{is_in_place, others_files, own_files};
use fanwire_testkit::{Process, Signal, isolated};

use crate::support::*;

/// This is larger than a ring, so that slots can be told from rings by their size.
const FRAME: usize = 2 << 20;

fn owned(subscriber: &mut Subscriber) -> OwnedMessage {
    match subscriber.recv_timeout(PATIENCE).unwrap() {
        Received::Message(message) => message.into_owned(),
        Received::Gap(gap) => panic!("expected a message, but {gap}"),
    }
}

fn value(message: &OwnedMessage) -> &[u8] {
    message.parts().last().unwrap()
}

fn send_loan(publisher: &mut Publisher, number: u64, size: usize) {
    let mut loan = publisher.loan(size).unwrap();
    loan.copy_from_slice(&numbered(number, size));
    publisher.send(("frames", loan.freeze())).unwrap();
}

#[test]
fn loans_of_any_size_reach_subscribers_on_every_transport_at_once() {
    let mut publisher = Publisher::with_options(blocking()).unwrap();
    let mut subscribers = transports()
        .map(|at| subscriber(Options::new(), publisher.bind(&at).unwrap(), &["frames"]));
    publisher.wait_for_subscribers("frames", 4, PATIENCE).unwrap();
    for (number, size) in (0..).zip([
        8,
        32_767,
        32_768,
        65_535,
        65_536,
        65_537,
        131_073,
        999_999,
        FRAME,
        20 << 20,
        300,
    ]) {
        send_loan(&mut publisher, number, size);
        for subscriber in &mut subscribers {
            assert!(parts(subscriber) == [b"frames".to_vec(), numbered(number, size)], "{size}");
        }
    }
    publisher.send(("frames", publisher.loan(0).unwrap().freeze())).unwrap();
    assert_eq!(text(&mut subscribers[2]), "frames ");
    assert!(matches!(publisher.loan(usize::MAX), Err(Error::OverLimit { .. })));
}

#[test]
fn subscribers_on_this_host_read_one_copy_in_place_and_its_slot_is_used_again() {
    isolated(|_| {
        let (mut publisher, endpoint) = publisher(Options::new(), "shm://*");
        let mut subscribers = [(); 3].map(|()| subscriber(Options::new(), &endpoint, &["frames"]));
        publisher.wait_for_subscribers("frames", 3, PATIENCE).unwrap();
        for number in 0..40 {
            match number % 2 {
                0 => publisher.send(("frames", numbered(number, FRAME))).unwrap(),
                _ => send_loan(&mut publisher, number, FRAME),
            }
            for message in subscribers.each_mut().map(owned) {
                assert!(is_in_place(value(&message)) && value(&message) == numbered(number, FRAME));
            }
        }
        assert!(own_files(FRAME) <= 3, "{}", own_files(FRAME));
    });
}

#[test]
fn either_end_can_ask_for_copies() {
    for (sends, receives) in [(false, true), (true, false)] {
        let (mut publisher, mut subscriber) =
            pair("shm://*", Options::new().in_place(sends), Options::new().in_place(receives));
        send_loan(&mut publisher, 7, FRAME + 3);
        let message = owned(&mut subscriber);
        assert!(!is_in_place(value(&message)) && value(&message) == numbered(7, FRAME + 3));
    }
}

#[test]
fn held_frames_never_change_and_a_reader_that_holds_many_gets_copies() {
    let (mut publisher, mut subscriber) = pair("shm://*", Options::new(), Options::new());
    let held = Vec::from_iter((0..300).map(|number| {
        send_loan(&mut publisher, number, 200_000);
        owned(&mut subscriber)
    }));
    drop((publisher, subscriber));
    assert!((0..).zip(&held).all(|(number, message)| value(message) == numbered(number, 200_000)));
    assert!(is_in_place(value(&held[0])) && !is_in_place(value(&held[299])));
}

#[test]
fn one_frozen_loan_can_be_sent_again_while_it_is_held() {
    let (mut publisher, mut subscriber) = pair("shm://*", Options::new(), Options::new());
    let mut loan = publisher.loan(FRAME).unwrap();
    loan.fill(9);
    let frame = loan.freeze();
    let held = ["first", "the second"].map(|topic| {
        publisher.send((topic, frame.clone())).unwrap();
        (topic, owned(&mut subscriber))
    });
    assert!(held.iter().all(|(topic, message)| message.parts().eq([topic.as_bytes(), &frame])));
}

#[test]
fn idle_slots_are_freed_at_both_ends() {
    isolated(|_| {
        let (mut publisher, mut subscriber) = pair("shm://*", Options::new(), Options::new());
        (0..4).for_each(|number| send_loan(&mut publisher, number, FRAME));
        publisher.send(numbered(4, 8)).unwrap();
        assert_eq!(account(&mut subscriber, 5), 0);
        assert!(own_files(FRAME) > 0);
        eventually(|| own_files(FRAME) + others_files(FRAME) == 0);
    });
}

#[test]
fn a_proxy_passes_frames_on_in_place() {
    let (mut publisher, source) = publisher(blocking(), TCP);
    let (inbound, outbound) =
        (XSubscriber::new().unwrap(), XPublisher::with_options(blocking()).unwrap());
    inbound.connect(source).unwrap();
    let mut subscriber = subscriber(Options::new(), outbound.bind("shm://*").unwrap(), &[""]);
    let mut proxy = Proxy::new(inbound, outbound);
    let ends = thread::spawn(move || {
        publisher.wait_for_subscribers("", 1, PATIENCE).unwrap();
        for number in 0..5 {
            send_loan(&mut publisher, number, FRAME);
            let message = owned(&mut subscriber);
            assert!(is_in_place(value(&message)) && value(&message) == numbered(number, FRAME));
        }
    });
    while !ends.is_finished() {
        proxy.run_for(10 * MS).unwrap();
    }
    ends.join().unwrap();
}

#[test]
fn a_subscriber_on_this_host_that_pauses_loses_no_more_than_one_on_tcp() {
    let mut publisher = Publisher::new().unwrap();
    let subscribers =
        ["shm://*", TCP].map(|at| subscriber(Options::new(), publisher.bind(at).unwrap(), &[""]));
    publisher.wait_for_subscribers("", 2, PATIENCE).unwrap();
    for number in 0..30 {
        send_loan(&mut publisher, number, 4 << 20);
        thread::sleep(20 * MS);
    }
    let [local, remote] = subscribers.map(|mut subscriber| account(&mut subscriber, 30));
    assert!(0 < remote && local <= remote, "{local}, {remote}");
}

/// The test below runs this in a process of its own.
#[test]
#[ignore = "it is a part of another test"]
fn hold_a_frame() {
    let Ok(endpoint) = env::var("HOLD_A_FRAME_AT") else { return };
    let mut subscriber = subscriber(Options::new(), endpoint, &[""]);
    let held = owned(&mut subscriber);
    println!("\nholding");
    std::io::stdin().read_line(&mut String::new()).unwrap();
    assert!(is_in_place(value(&held)) && value(&held) == numbered(0, FRAME));
}

#[test]
fn a_reader_that_freezes_or_is_killed_harms_nobody_and_leaks_nothing() {
    isolated(|_| {
        let (mut publisher, mut quick) = pair("shm://frames", Options::new(), Options::new());
        let [mut frozen, killed] = [(); 2].map(|()| {
            let mut command = Command::new(env::current_exe().unwrap());
            command.args(["large_values::hold_a_frame", "--exact", "--ignored", "--nocapture"]);
            Process::spawn(command.env("HOLD_A_FRAME_AT", "shm://frames"))
        });
        publisher.wait_for_subscribers("", 3, PATIENCE).unwrap();
        let mut exchange = |numbers: std::ops::Range<u64>| {
            for number in numbers {
                send_loan(&mut publisher, number, FRAME);
                assert!(value(&owned(&mut quick)) == numbered(number, FRAME));
            }
        };
        exchange(0..1);
        while frozen.line() != "holding" {}
        frozen.signal(Signal::STOP);
        exchange(1..50);
        killed.kill();
        exchange(50..150);
        assert!(own_files(FRAME) < 80, "{}", own_files(FRAME));
        frozen.signal(Signal::CONT);
        frozen.close_stdin();
        assert!(frozen.finish().status.success());
        publisher.send("small").unwrap();
        assert_eq!(text(&mut quick), "small");
        eventually(|| own_files(FRAME) + others_files(FRAME) == 0);
    });
}

#[test]
fn large_parts_keep_their_places_among_small_ones_on_every_transport() {
    let sizes: [&[usize]; 6] =
        [&[FRAME], &[8], &[FRAME, FRAME], &[FRAME, 8], &[70_000, FRAME], &[8, 600_000]];
    let messages = Vec::from_iter((0..30).map(|number| {
        Vec::from_iter(sizes[number % 6].iter().map(|&size| numbered(number as u64, size)))
    }));
    for endpoint in transports() {
        let (mut publisher, mut subscriber) = pair(&endpoint, blocking(), cramped(1));
        thread::scope(|scope| {
            scope.spawn(|| {
                messages
                    .iter()
                    .for_each(|message| publisher.send(fanwire::Multipart(message)).unwrap());
                assert!(publisher.close().unwrap().is_complete());
            });
            assert!(
                messages.iter().all(|message| parts(&mut subscriber) == *message),
                "{endpoint}"
            );
        });
    }
}

/// Sets this process's limit on descriptors.
#[allow(unsafe_code)]
fn limit_descriptors(most: u64) {
    let limit = libc::rlimit { rlim_cur: most, rlim_max: most };
    // SAFETY: `limit` outlives the call.
    assert_eq!(unsafe { libc::setrlimit(libc::RLIMIT_NOFILE, &raw const limit) }, 0);
}

#[test]
fn a_subscriber_with_no_free_descriptor_still_gets_its_frames() {
    isolated(|_| {
        limit_descriptors(256);
        let (mut publisher, mut subscriber) = pair("shm://*", Options::new(), Options::new());
        let loans = [(); 4].map(|()| publisher.loan(FRAME).unwrap());
        let _all = Vec::from_iter(std::iter::from_fn(|| std::fs::File::open("/dev/null").ok()));
        for (byte, mut loan) in (1..).zip(loans) {
            loan.fill(byte);
            publisher.send(loan.freeze()).unwrap();
            assert!(owned(&mut subscriber).first() == vec![byte; FRAME]);
        }
    });
}

#[test]
fn neither_a_stalled_subscriber_nor_slots_of_another_size_keep_others_from_reading_in_place() {
    isolated(|_| {
        limit_descriptors(1024);
        let (mut publisher, mut quick) = pair("shm://frames", Options::new(), Options::new());
        let _stalled = subscriber(Options::new(), "shm://frames", &[""]);
        publisher.wait_for_subscribers("", 2, PATIENCE).unwrap();
        for number in 0..400 {
            send_loan(&mut publisher, number, 140_000);
            assert!(is_in_place(value(&owned(&mut quick))), "{number}");
        }
        drop(Vec::from_iter((0..128).map(|_| publisher.loan(40_000).unwrap())));
        send_loan(&mut publisher, 400, FRAME);
        assert!(is_in_place(value(&owned(&mut quick))));
    });
}
