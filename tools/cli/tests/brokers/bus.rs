//! Requests, workers, patterns, headers and new keys, with the command. Each test runs in the mesh and at a broker.

use std::fs;

use fanwire::SharedKey;
use fanwire_testkit::{Process, Signal, isolated};
use serde_json::{Value, json};

use crate::{BROKER, broker, output, script, start};

/// Runs a test with the flags of each place.
fn everywhere(test: impl Fn(&str)) {
    isolated(|_| {
        test("--cluster c");
        let _broker = broker("");
        test(&format!("--broker {BROKER}"));
    });
}

/// Starts a node, and waits until it has said what it is.
fn node(arguments: &str) -> Process {
    let mut process = start(&arguments.replacen(' ', " --verbose ", 1));
    process.wait_for_stderr(" as node");
    process
}

#[test]
fn a_program_answers_requests_and_each_failure_is_named() {
    everywhere(|at| {
        fs::write(
            "/run/answer",
            r#"read -r line; case $line in fail) echo 'no \033[2J way' >&2; exit 3;; slow) sleep 3;; die) kill -9 $PPID;;
               headers) echo "$REQUEST_HEADERS";; *) echo "$line $1";; esac"#,
        )
        .unwrap();
        let _one = node(&format!("serve {at} --name one --topic t --jobs 2 -- sh /run/answer 1"));
        let ask = |arguments: &str| script(&format!("fanwire request {at} --topic t {arguments}"));
        assert_eq!(output(ask("<<< $'a\\nb'")), "a 1\nb 1\n");
        assert_eq!(output(ask("headers --header trace=t=1")), "{\"trace\":\"t=1\"}\n");

        let two = node(&format!("serve {at} --name two --topic t -- sh /run/answer 2"));
        assert_eq!(output(ask("--all x | sort")), "one x 1\ntwo x 2\n");
        let listed = output(script(&format!("fanwire peers {at}")));
        assert_eq!(listed.matches("requests on t").count(), 2, "{listed}");
        two.signal(Signal::TERM);
        output(two.finish());

        for (arguments, cause) in [
            ("fail", "handler failed: no  [2J way (exit status: 3)"),
            ("slow --timeout 700ms", "no reply came within 700ms"),
            ("die --timeout 30s", "the server is gone"),
            ("x", "no server was found"),
        ] {
            let failed = ask(arguments);
            assert!(failed.status.code() == Some(1) && failed.stderr.contains(cause), "{failed:?}");
        }
    });
}

#[test]
fn a_server_that_is_told_to_stop_waits_for_its_program() {
    isolated(|_| {
        let mut server = node("serve --cluster c --topic t -- sh /run/slow");
        fs::write("/run/slow", "kill $PPID; sleep 4; echo done").unwrap();
        assert_eq!(
            output(script("fanwire request --cluster c --topic t --timeout 30s x")),
            "done\n"
        );
        server.wait_for_stderr("waiting up to 60s");
        output(server.finish());
    });
}

#[test]
fn workers_share_the_lines_of_a_pattern_and_one_that_leaves_loses_none() {
    everywhere(|at| {
        let worker = format!("sub {at} --topic job.*.eu --pattern --worker-group crew");
        let (brief, mut steady) = (node(&format!("{worker} --count 3")), node(&worker));
        let mut topics = start(&format!("topics {at} --follow --json"));
        let mut publisher = start(&format!("pub {at} --topic job.a.eu --wait 2"));
        let mut change = || topics.line().parse::<Value>().unwrap()["event"].clone();
        assert_eq!(change(), "added");
        publisher.write(String::from_iter((0..500).map(|number| format!("{number}\n"))));
        output(publisher.finish());
        assert_eq!(change(), "removed");
        let mut lines = Vec::from_iter(output(brief.finish()).lines().map(String::from));
        lines.extend((3..500).map(|_| steady.line()));
        lines.sort_by_key(|line| (line.len(), line.clone()));
        assert_eq!(lines, Vec::from_iter((0..500).map(|number| format!("job.a.eu {number}"))));
    });
}

#[test]
fn headers_outlast_recording_catching_up_and_replay() {
    everywhere(|at| {
        let _ = fs::remove_dir_all("/run/day");
        let mut recorder = start(&format!("record {at} --out /run/day --topic px.** --pattern"));
        recorder.wait_for_stderr("recording to");
        output(script(&format!(
            "echo 1 | fanwire pub {at} --topic px.a.b --header unit=V --wait 1"
        )));
        let check = |reader: Process| {
            let object: Value = output(reader.finish()).parse().unwrap();
            assert_eq!(
                json!([object["parts"], object["headers"]]),
                json!([["px.a.b", "1"], {"unit": "V"}])
            );
        };
        let reader = format!("sub {at} --topic px.*.b --pattern --count 1 --json");
        check(node(&format!("{reader} --since 1m")));
        recorder.signal(Signal::INT);
        output(recorder.finish());
        let reader = node(&reader);
        output(script(&format!("fanwire replay day {at} --topic '**.b' --pattern --wait 1")));
        check(reader);
    });
}

#[test]
fn a_plain_publisher_at_a_broker_feeds_workers() {
    isolated(|_| {
        let _broker = broker("");
        let worker =
            node(&format!("sub --broker {BROKER} --topic t --exact --worker-group g --count 1"));
        let mut publisher = start(&format!("pub --connect {BROKER} --topic t --wait 1"));
        publisher.write("plain\n");
        assert_eq!(output(worker.finish()), "t plain\n");
    });
}

#[test]
fn a_new_key_in_three_steps_loses_nothing_at_a_broker_or_on_a_group() {
    isolated(|_| {
        let [old, new] = ["/run/old", "/run/new"].map(|path| {
            SharedKey::generate().unwrap().save(path).unwrap();
            fs::read_to_string(path).unwrap()
        });
        let places = [
            (format!("--broker {BROKER}"), format!("--broker {BROKER}")),
            ("--connect epgm://239.192.1.1:5555".into(), "--bind epgm://239.192.1.1:5555".into()),
        ];
        for (sub_at, pub_at) in places {
            let files = ["/run/sub.key", "/run/pub.key", "/run/broker.key"];
            files.iter().for_each(|file| _ = fs::copy("/run/old", file).unwrap());
            let broker = broker("--key-file /run/broker.key");
            let reader = |key| start(&format!("sub {sub_at} --verbose --key-file {key}"));
            let (subscriber, left_out) = (reader("/run/sub.key"), reader("/run/old"));
            let publisher =
                start(&format!("pub {pub_at} -v --topic t --wait 2 --key-file /run/pub.key"));
            let mut members = [subscriber, publisher, broker];
            let mut exchange = {
                let mut numbers = 0..;
                move |members: &mut [Process; 3]| {
                    let number = numbers.next().unwrap();
                    members[1].write(format!("{number}\n"));
                    assert_eq!(members[0].line(), format!("t {number}"));
                }
            };
            exchange(&mut members);
            for keys in [old.clone() + &new, new.clone() + &old, new.clone()] {
                for (index, file) in files.iter().enumerate() {
                    fs::write(file, &keys).unwrap();
                    members[index].wait_for_stderr("has been taken up");
                    exchange(&mut members);
                }
            }
            fs::write(files[1], "").unwrap();
            members[1].wait_for_stderr("empty");
            exchange(&mut members);
            let seen = left_out.kill().stdout;
            assert!(
                seen.starts_with("t 0\n") && !seen.contains("t 9") && !seen.contains("t 10"),
                "{seen}"
            );
        }
    });
}

#[test]
fn mistakes_are_named() {
    isolated(|_| {
        for (arguments, cause) in [
            ("request --topic t x", "name the cluster"),
            ("request --cluster c --topic t --all --retries 1 x", "--retries"),
            ("request --cluster c --topic t --header a x", "NAME=TEXT"),
            ("request --cluster c --topic t --header a=1 --header a=2 x", "twice"),
            ("serve --cluster c --topic t -- /run/none", "/run/none"),
            ("pub --bind tcp://*:1 --header a=1", "--header needs --cluster"),
            ("sub --connect tcp://a:1 --topic a.* --pattern", "--pattern needs --cluster"),
            ("sub --connect tcp://a:1 --worker-group g", "--worker-group needs --cluster"),
            ("sub --cluster c --topic a --topic b --worker-group g", "one --topic"),
            ("sub --cluster c --worker-group g --since 1m", "--since"),
            ("sub --cluster c --topic px.A* --pattern", "whole segment"),
        ] {
            let finished = start(arguments).finish();
            let is_named = finished.status.code() == Some(2) && finished.stderr.contains(cause);
            assert!(is_named, "{arguments}: {finished:?}");
        }
        let unmarked = start("sub --cluster c --topic px.* --timeout 1ms").finish();
        assert!(unmarked.stderr.contains("without --pattern"), "{unmarked:?}");
    });
}
