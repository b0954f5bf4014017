//! CURVE keys on `pub`, `sub` and `proxy`.

use fanwire_testkit::isolated;

use crate::{output, script, start};

#[test]
fn a_stream_crosses_a_proxy_with_keys_on_both_sides_and_strangers_get_nothing() {
    isolated(|_| {
        let modes = "for name in feed proxy reader stranger; do fanwire keygen --curve $name; done
                     stat -c %a feed feed.pub";
        assert_eq!(output(script(&format!("umask 22; {modes}"))), "600\n644\n");
        let _proxy = start(
            "proxy --in-connect tcp://127.0.0.1:1 --in-curve-server-key /run/feed.pub
             --out-bind tcp://*:2 --out-curve-key /run/proxy --out-allow /run/reader.pub",
        );
        let subscribe =
            |keys: &str| start(&format!("sub --connect tcp://127.0.0.1:2 --count 1 {keys}"));
        let strangers = [
            ("--curve-key /run/stranger --curve-server-key /run/proxy.pub", "--allow"),
            ("--curve-key /run/reader", "--curve-server-key"),
            ("--curve-key /run/reader --curve-server-key /run/feed.pub", "key"),
            ("", "CURVE"),
        ]
        .map(|(keys, complaint)| {
            let mut stranger = subscribe(keys);
            stranger.wait_for_stderr(complaint);
            stranger
        });
        let reader = subscribe("--curve-key /run/reader --curve-server-key /run/proxy.pub");
        output(script("echo secret | fanwire pub --bind tcp://*:1 --curve-key feed --wait 1"));
        assert_eq!(output(reader.finish()), "secret\n");
        strangers.into_iter().for_each(|stranger| assert_eq!(stranger.kill().stdout, ""));
    });
}

#[test]
fn a_secret_that_is_given_in_the_place_of_its_file_is_not_shown() {
    isolated(|_| {
        let (curve, shared) = ("Z85".repeat(13) + "x", "ab".repeat(32));
        for (flag, secret) in [("--curve-key ", curve), ("--key-file fanwire-key-1:", shared)] {
            let place = "--bind tcp://*:1 --bind epgm://239.1.1.1:1";
            let stderr = start(&format!("pub {place} {flag}{secret}")).finish().stderr;
            assert!(stderr.contains("looks like a key") && !stderr.contains(&secret), "{stderr}");
        }
    });
}

#[test]
fn keys_that_cannot_work_are_refused() {
    isolated(|_| {
        output(script("fanwire keygen --curve pair; fanwire keygen shared"));
        for (arguments, cause) in [
            ("pub --bind epgm://239.1.1.1:1 --curve-key /run/pair", "does not work on multicast"),
            (
                "pub --bind epgm://239.1.1.1:1 --bind tcp://*:1 --curve-key /run/pair",
                "on multicast",
            ),
            ("pub --bind tcp://*:1 --curve-key /run/pair.pub", "no secret-key"),
            ("pub --bind tcp://*:1 --curve-key /run/shared", "keygen --curve"),
            ("pub --bind tcp://*:1 --allow /run/pair.pub", "--curve-key"),
            ("sub --connect tcp://a:1 --curve-server-key nonsense", "nonsense"),
        ] {
            let finished = start(arguments).finish();
            assert!(finished.stderr.contains(cause), "{arguments}: {finished:?}");
            assert_eq!(finished.status.code(), Some(2), "{arguments}");
        }
    });
}
