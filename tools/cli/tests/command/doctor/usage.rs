//! The doctor's flags, settings and text.

use fanwire_testkit::isolated;

use crate::{script, start};

#[test]
fn mistakes_get_status_2() {
    isolated(|_| {
        for (arguments, cause) in [
            ("", "name what to examine"),
            ("epgm://10.0.0.1:1", "must be a multicast address"),
            ("tcp://*:1", "* is for binding"),
            ("inproc://a", "no other process"),
            ("tcp://a:1 --cluster a", "either an endpoint"),
            ("tcp://a:1 --timeout 0s", "more than zero"),
            ("tcp://a:1 --kernel-receive-buffer 1MiB", "multicast group"),
            ("epgm://239.1.1.1:1 --send --topic a", "cannot be used with"),
            ("epgm://239.1.1.1:1 --send --hops 0", "--hops"),
            ("epgm://239.1.1.1:1 --curve-key /run/none", "does not work on multicast"),
            ("--cluster a --send", "--send is for plain sockets"),
        ] {
            let finished = start(&format!("doctor {arguments}")).finish();
            assert!(finished.stderr.contains(cause) && finished.stdout.is_empty(), "{finished:?}");
            assert_eq!(finished.status.code(), Some(2), "{arguments}");
        }
    });
}

#[test]
fn settings_name_the_place_and_text_gives_the_remedy() {
    isolated(|_| {
        for command in [
            "echo 'connect = [\"tcp://127.0.0.1:1\"]' > a.toml; fanwire doctor --config a.toml",
            "FANWIRE_BROKER=tcp://127.0.0.1:1 fanwire doctor",
            "FANWIRE_CLUSTER=a fanwire doctor --connect tcp://127.0.0.1:1",
        ] {
            let finished = script(command);
            let labels =
                finished.stdout.lines().filter_map(|line| line[..12].split_whitespace().next());
            assert_eq!(Vec::from_iter(labels), ["FAULT", "remedy", "verdict"], "{finished:?}");
            assert!(finished.stdout.contains("refused: cannot connect to tcp://127.0.0.1:1"));
            assert_eq!(finished.status.code(), Some(1));
        }
    });
}
