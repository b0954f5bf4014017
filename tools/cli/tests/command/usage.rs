//! Mistakes, and their exit statuses.

use fanwire_testkit::isolated;

use crate::{output, script, start};

#[test]
fn each_mistake_is_named_with_the_right_status() {
    isolated(|_| {
        let _holder = std::net::TcpListener::bind("127.0.0.1:5555").unwrap();
        for (arguments, status, cause) in [
            ("pub", 2, "--bind"),
            ("sub --connect localhost:5555", 2, "needs a transport"),
            ("sub --connect tcp://*:5555", 2, "* is for binding"),
            ("sub --connect inproc://a", 2, "no other process"),
            ("sub --connect tcp://a:1 --timeout 5", 2, "with its unit"),
            ("sub --connect tcp://a:1 --queue-bytes 0", 2, "--queue-bytes"),
            ("pub --bind tcp://*:1 --rate 1mbit", 2, "for multicast"),
            ("pub --bind epgm://239.1.1.1:1 --rate 100", 2, "with its unit"),
            ("pub --bind epgm://239.1.1.1:1 --rate 1kbit", 2, "--rate"),
            ("pub --bind epgm://239.1.1.1:1 --rate 99999gbit", 2, "--rate"),
            ("pub --bind epgm://239.1.1.1:1 --hops 256", 2, "from 1 to 255"),
            ("pub --bind epgm://239.1.1.1:1 --wait 1 --timeout 50ms", 1, "fewer than 1"),
            ("sub --connect tcp://a:1 --key-file /run/none", 2, "--key-file is for multicast"),
            ("sub --connect epgm://239.1.1.1:1 --key-file /run/none", 2, "No such file"),
            ("sub --connect epgm://239.1.1.1:1 --key-file /dev/null", 2, "it is empty"),
            ("top", 2, "--cluster"),
            ("top --connect tcp://127.0.0.1:1", 2, "--metrics"),
            ("top --cluster c --interval 1ms", 2, "--interval"),
            ("keygen /dev/null", 1, "never replaced"),
            ("proxy --in-bind tcp://*:1", 2, "--out-bind"),
            ("proxy --in-bind epgm://239.1.1.1:1 --out-bind epgm://;239.1.1.1:1", 2, "circle"),
            ("bench throughput --endpoint inproc://a --size 65MiB", 2, "at most 64MiB"),
            ("pub --bind tcp://127.0.0.1:5555", 1, "another socket holds it"),
            ("sub --connect epgm://eth9;239.1.1.1:1", 1, "br0 (10.77.0.1)"),
        ] {
            let finished = start(arguments).finish();
            assert!(
                finished.stderr.contains(cause) && finished.stdout.is_empty(),
                "{arguments}: {finished:?}"
            );
            assert_eq!(finished.status.code(), Some(status), "{arguments}");
        }
    });
}

#[test]
fn raw_pgm_without_the_capability_points_to_epgm() {
    isolated(|_| {
        for end in ["pub", "sub"] {
            let finished = script(&format!(
                r#"setpriv --bounding-set -net_raw "$0" {end} --bind pgm://239.1.1.1:1"#
            ));
            assert!(finished.stderr.contains("CAP_NET_RAW capability; epgm://"), "{finished:?}");
            assert_eq!(finished.status.code(), Some(1));
        }
    });
}

#[test]
fn every_help_has_an_example() {
    let mut due = vec![String::new()];
    let mut seen = 0;
    while let Some(words) = due.pop() {
        let help = output(start(&format!("{words} --help")).finish());
        assert!(help.contains("\nExample") && help.contains(&format!("fanwire{words}")), "{help}");
        let listed = help
            .lines()
            .skip_while(|line| *line != "Commands:")
            .take_while(|line| !line.is_empty());
        let names = listed.filter_map(|line| line.strip_prefix("  ")?.split(' ').next());
        due.extend(
            names.filter(|name| !["", "help"].contains(name)).map(|name| format!("{words} {name}")),
        );
        seen += 1;
    }
    assert!(seen > 15);
}

#[test]
fn a_shell_completes_subcommands_and_flags() {
    isolated(|_| {
        let completed = script(
            r#"fanwire completions bash > c; source c
               try() { COMP_WORDS=(fanwire "$@"); COMP_CWORD=$#; _fanwire fanwire "${!#}" ""; echo "${COMPREPLY[@]}"; }
               try doc; try sub --metr; fanwire completions zsh > z; head -1 z"#,
        );
        assert_eq!(output(completed), "doctor\n--metrics\n#compdef fanwire\n");
    });
}
