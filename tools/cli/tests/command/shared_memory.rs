//! `shm://` between processes.

use std::process::Command;

use fanwire_testkit::{Process, Signal, isolated};

use crate::{FANWIRE, output, script, start};

fn shell(text: &str) -> Process {
    Process::spawn(Command::new("bash").args(["-c", text, FANWIRE]))
}

#[test]
fn subscribers_that_are_killed_or_frozen_hold_a_blocking_publisher_only_for_a_moment() {
    isolated(|_| {
        let mut publisher = start("pub --bind shm://feed --wait 2 --liveness 1s");
        let steady = shell(
            r#""$0" sub --connect shm://feed --count 6000 | cut -c1-4 | cmp - <(seq 1000 6999)"#,
        );
        for (round, signal) in [Signal::KILL, Signal::STOP, Signal::KILL].into_iter().enumerate() {
            let mut victim = start("sub --connect shm://feed --queue-bytes 100kB -v");
            victim.wait_for_stderr("connected");
            let lines = (0..2000).map(|line| format!("{:<10000}\n", 1000 + 2000 * round + line));
            for (index, line) in lines.enumerate() {
                publisher.write(line);
                (index == 100).then(|| victim.signal(signal));
            }
        }
        output(steady.finish());
    });
}

#[test]
fn a_publisher_that_is_killed_at_any_point_leaves_whole_messages_and_a_gap() {
    isolated(|_| {
        let mut subscribers =
            [(); 2].map(|()| shell(r#""$0" sub --connect shm://feed --json | stdbuf -oL uniq"#));
        for size in [10, 3000, 5_000_000] {
            std::fs::write("/run/line", "x".repeat(size) + "\n").unwrap();
            let publisher = shell(
                r#"exec "$0" pub --bind shm://feed --wait 2 < <(while cat /run/line; do :; done 2>&-)"#,
            );
            let whole = format!(r#"{{"parts":["{}"]}}"#, "x".repeat(size));
            assert!(subscribers.iter_mut().all(|subscriber| subscriber.line() == whole));
            publisher.kill();
            assert!(
                subscribers
                    .iter_mut()
                    .all(|subscriber| subscriber.line().starts_with(r#"{"lost":null"#))
            );
        }
    });
}

/// In a new user namespace, every user appears as the same one.
#[test]
fn a_user_that_has_no_number_here_is_not_taken_for_our_own() {
    isolated(|_| {
        let mut publisher = shell(r#"exec unshare --user "$0" pub --bind shm://feed"#);
        let _subscriber = start("sub --connect shm://feed");
        publisher.wait_for_stderr("runs as user 65534");
    });
}

#[test]
fn nodes_of_one_host_use_it_by_themselves_also_with_a_key() {
    isolated(|_| {
        output(script("fanwire keygen k"));
        for key in ["", "--key-file /run/k"] {
            let mut subscriber = start(&format!("sub --cluster c {key}"));
            let mut publisher = start(&format!("pub --cluster c --topic t --wait 1 {key}"));
            publisher.write("v\n");
            assert_eq!(subscriber.line(), "t v");
            assert_eq!(output(script("ss -Ht state established")), "");
        }
    });
}
