//! What `shm://` has beyond the other stream transports.

use std::fs;
use std::process::Command;
use std::thread;
use std::time::Duration;

use fanwire::{Event, Multipart, Options, Overflow, Publisher, Received, Subscriber};
use fanwire_testkit::{Process, isolated};

use crate::support::*;

/// The bytes that this process has written to shared memory, in whole pages.
fn written() -> u64 {
    let (maps, mut resident) = (fs::read_to_string("/proc/self/smaps").unwrap(), 0);
    let mut lines = maps.lines();
    while lines.any(|line| line.contains("memfd:fanwire") && line.contains(" rw-s ")) {
        let size = lines.find_map(|line| line.strip_prefix("Rss:")).unwrap();
        resident += size.trim_end_matches("kB").trim().parse::<u64>().unwrap() << 10;
    }
    resident
}

fn group<const N: usize>(
    sending: Options,
    receiving: [Options; N],
) -> (Publisher, [Subscriber; N]) {
    let (mut publisher, endpoint) = publisher(sending, "shm://*");
    let subscribers = receiving.map(|options| subscriber(options, &endpoint, &[""]));
    publisher.wait_for_subscribers("", N, PATIENCE).unwrap();
    (publisher, subscribers)
}

#[test]
fn one_write_serves_all_subscribers_and_nothing_is_left_behind() {
    isolated(|_| {
        let (mut publisher, mut subscribers) =
            group(Options::new().in_place(false), [(); 8].map(|()| Options::new()));
        for (number, size) in (0..500).zip([1000, 1000, 1000, 1000, 70_000].into_iter().cycle()) {
            publisher.send(numbered(number, size)).unwrap();
        }
        assert!(subscribers.iter_mut().all(|subscriber| account(subscriber, 500) == 0));
        assert!((7_400_000..8_000_000).contains(&written()), "{}", written());
        drop((publisher, subscribers));
        eventually(|| !fs::read_to_string("/proc/self/maps").unwrap().contains("memfd:fanwire"));
        eventually(|| !fs::read_to_string("/proc/self/net/unix").unwrap().contains("fanwire"));
    });
}

#[test]
fn a_lapped_subscriber_alone_loses_the_oldest_and_both_ends_count_the_same() {
    let (mut publisher, [mut quick, mut slow]) =
        group(cramped(1 << 20), [Options::new(), cramped(100_000)]);
    let monitor = publisher.monitor().unwrap();
    for number in 0..5000 {
        publisher.send(numbered(number, 1000)).unwrap();
        assert_eq!(parts(&mut quick), [numbered(number, 1000)]);
    }
    let named =
        event(
            &monitor,
            |event| if let Event::Overflow { peer, .. } = event { Some(peer) } else { None },
        );
    assert!(named.queued_messages > 500);
    let lost = account(&mut slow, 4999);
    assert_eq!(parts(&mut slow), [numbered(4999, 1000)]);
    assert!(lost > 3000);
    assert_eq!(publisher.stats().unwrap().lost, lost);
}

#[test]
fn subscribers_that_filter_are_not_lapped_by_copies_for_others_or_by_other_topics() {
    let (mut publisher, endpoint) =
        publisher(Options::new().queue_bytes(1 << 20).unwrap(), "shm://*");
    let mut idle = Vec::from_iter(
        ('A'..='P').map(|own| subscriber(cramped(1), &endpoint, &["a", &own.to_string()])),
    );
    let mut busy = [(); 2].map(|()| subscriber(Options::new(), &endpoint, &["b"]));
    for (topic, count) in ('A'..='P').map(|own| (own, 1)).chain([('a', 16), ('b', 2)]) {
        publisher.wait_for_subscribers(topic.to_string(), count, PATIENCE).unwrap();
    }
    for topic in ('A'..='P').cycle().take(80).flat_map(|own| ['a', 'a', 'a', 'a', own]) {
        publisher.send((topic.to_string(), [0; 1000])).unwrap();
    }
    for _ in 0..50 {
        publisher.send(("b", vec![0; 100_000])).unwrap();
        assert!(busy.iter_mut().all(|subscriber| parts(subscriber)[0] == b"b"));
    }
    idle.iter_mut().for_each(|subscriber| (0..325).for_each(|_| drop(parts(subscriber))));
    assert_eq!(publisher.stats().unwrap().lost, 0);
}

#[test]
fn subscribers_with_one_filter_share_a_write() {
    isolated(|_| {
        let (mut publisher, endpoint) = publisher(Options::new().in_place(false), "shm://*");
        let mut subscribers = [(); 8].map(|()| subscriber(Options::new(), &endpoint, &["frames"]));
        publisher.wait_for_subscribers("frames", 8, PATIENCE).unwrap();
        for size in [20_000, 80_000].repeat(20) {
            publisher.send(("frames", vec![0; size])).unwrap();
            assert!(subscribers.iter_mut().all(|subscriber| parts(subscriber)[1].len() == size));
        }
        assert!((2_000_000..2_500_000).contains(&written()), "{}", written());
    });
}

#[test]
fn a_blocking_publisher_of_single_messages_has_a_whole_queue() {
    let (mut publisher, _subscribers) =
        group(cramped(8 << 20).overflow(Overflow::Block).batching(false), [cramped(1)]);
    let sent = (0..).take_while(|&number| publisher.try_send(numbered(number, 64)).is_ok()).count();
    assert!((7 << 20..10 << 20).contains(&(sent * 66)), "{sent}");
}

#[test]
fn a_value_over_the_limit_on_messages_is_refused_unread() {
    for (in_place, reason) in [(false, "the limit on messages"), (true, "1000")] {
        let limited = Options::new().max_message_bytes(1000).unwrap();
        let (mut publisher, [subscriber]) =
            group(Options::new().queue_bytes(64 << 20).unwrap().in_place(in_place), [limited]);
        let monitor = subscriber.monitor().unwrap();
        publisher.send(vec![0; 10 << 20]).unwrap();
        let told = disconnected(&monitor).1.to_string();
        assert!(told.contains(reason), "{told}");
    }
}

#[test]
fn readers_that_are_lapped_while_they_read_get_no_torn_message() {
    let (mut publisher, subscribers) =
        group(cramped(128 * 1024), [cramped(10_000), cramped(10_000)]);
    let readers = subscribers.map(|mut subscriber| {
        thread::spawn(move || (account(&mut subscriber, 50_000), subscriber))
    });
    for number in 0..50_000 {
        publisher.send(numbered(number, [300, 2000, 20_000][number as usize % 3])).unwrap();
    }
    let ends = readers.map(|reader| reader.join().unwrap());
    assert_eq!(publisher.stats().unwrap().lost, ends[0].0 + ends[1].0);
}

#[test]
fn blocking_loses_nothing_for_any_of_several_whether_they_sleep_or_spin() {
    let spinning = |time| cramped(100_000).spin(time);
    let messages = assortment(7, 6000);
    for options in [blocking(), cramped(2 << 20).overflow(Overflow::Block).spin(MS)] {
        let (mut publisher, subscribers) =
            group(options, [cramped(100_000), spinning(MS / 50), spinning(Duration::MAX)]);
        thread::scope(|scope| {
            for mut subscriber in subscribers {
                let messages = &messages;
                scope.spawn(move || {
                    assert!(messages.iter().all(|message| parts(&mut subscriber) == *message))
                });
            }
            messages.iter().for_each(|message| publisher.send(Multipart(message)).unwrap());
            assert!(publisher.close().unwrap().is_complete());
        });
    }
}

#[test]
fn a_socket_that_has_spun_is_served_while_its_program_is_away() {
    let (mut publisher, [mut subscriber]) =
        group(Options::new(), [Options::new().spin(Duration::MAX)]);
    for round in 1..=20 {
        assert!(subscriber.recv_timeout(MS).is_err());
        publisher.send("m").unwrap();
        eventually(|| subscriber.stats().unwrap().received == round);
        assert_eq!(text(&mut subscriber), "m");
    }
}

#[test]
fn an_idle_pair_sleeps() {
    isolated(|_| {
        let (mut publisher, [mut subscriber]) = group(Options::new(), [Options::new()]);
        publisher.send(vec![0; 5 << 20]).unwrap();
        parts(&mut subscriber);
        let ticks = || {
            let stat = fs::read_to_string("/proc/self/stat").unwrap();
            stat.rsplit(") ")
                .next()
                .unwrap()
                .split(' ')
                .skip(11)
                .take(2)
                .map(|time| time.parse::<u64>().unwrap())
                .sum::<u64>()
        };
        let before = ticks();
        assert!(subscriber.recv_timeout(500 * MS).is_err());
        assert!(ticks() - before < 5);
    });
}

/// Connects, speaks ZMTP's greeting through a ring of its own, and then fills that with nonsense.
const SCRIBBLER: &str = r#"
import fcntl, mmap, os, random, socket, struct, sys
name, kind = sys.argv[1], sys.argv[2].encode()
random.seed(1)
def region(peer, tag, size):
    file = os.memfd_create("scribbled", os.MFD_ALLOW_SEALING)
    os.ftruncate(file, size)
    fcntl.fcntl(file, fcntl.F_ADD_SEALS, fcntl.F_SEAL_SHRINK)
    memory = mmap.mmap(file, size)
    socket.send_fds(peer, [bytes([tag])], [file])
    os.close(file)
    return memory
ready = b"\x05READY\x0bSocket-Type" + struct.pack(">I", 3) + kind
hello = (b"\xff" + bytes(8) + b"\x7f\x03\x01NULL").ljust(64, b"\0") + bytes([4, len(ready)]) + ready + b"\0\1\1"
word = lambda: random.choice([random.getrandbits(random.randint(1, 56)) << 8 | random.randint(0, 7), 8 * random.getrandbits(14), 0, 1 << 8 | 2])
for _ in range(300):
    with socket.socket(socket.AF_UNIX) as peer:
        peer.connect("\0fanwire/shm/2/" + name)
        try:
            ring = region(peer, 1, 256 + 2**20 + 2048)
            pool = region(peer, 2, random.choice([1, 256, 260, 300, 256 + 2**16, 256 + 2**16]))
            ring[264:264 + len(hello)] = hello
            struct.pack_into("Q", ring, 256, len(hello) << 8 | 1)
            for memory, start, words in (ring, 264 + (len(hello) + 7) // 8 * 8, 500), (ring, 0, 32), (pool, 0, len(pool) // 800):
                peer.send(b"\0")
                os.sched_yield()
                struct.pack_into(f"{words}Q", memory, start, *[word() for _ in range(words)])
            peer.send(b"\0")
        except OSError:
            pass
"#;

#[test]
fn a_peer_that_scribbles_on_its_memory_harms_only_its_own_connection() {
    isolated(|_| {
        let (mut publisher, mut subscriber) = pair("shm://out", Options::new(), Options::new());
        subscriber.bind("shm://in").unwrap();
        let (monitor, ours) =
            (subscriber.monitor().unwrap(), subscriber.stats().unwrap().peers[0].id);
        let scribblers = [["out", "SUB"], ["in", "PUB"]].map(|arguments| {
            let scribbler = Process::spawn(
                Command::new("/usr/bin/python3").args(["-c", SCRIBBLER]).args(arguments),
            );
            thread::spawn(|| scribbler.finish())
        });
        let mut number = 0;
        while scribblers.iter().any(|scribbler| !scribbler.is_finished()) {
            publisher.send(numbered(number, 300)).unwrap();
            loop {
                match subscriber.recv_timeout(PATIENCE).unwrap() {
                    Received::Message(message) if message.peer() == ours => {
                        break assert_eq!(message.first(), numbered(number, 300));
                    }
                    Received::Gap(gap) => assert_ne!(gap.peer(), ours),
                    Received::Message(_) => {}
                }
            }
            number += 1;
        }
        for finished in scribblers.map(|scribbler| scribbler.join().unwrap()) {
            assert!(finished.status.success(), "{finished:?}");
        }
        event(&monitor, |event| {
            event.to_string().contains("its shared memory is corrupt").then_some(())
        });
    });
}

#[test]
fn a_name_that_an_older_release_has_bound_is_named_as_that() {
    isolated(|_| {
        let (_older, _) = publisher(Options::new(), "ipc://@fanwire/shm/1/feed");
        let subscriber = Subscriber::new().unwrap();
        let monitor = subscriber.monitor().unwrap();
        subscriber.connect("shm://feed").unwrap();
        event(&monitor, |event| {
            event.to_string().contains("speaks version 1 of shm://").then_some(())
        });
    });
}
