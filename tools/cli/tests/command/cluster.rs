//! `pub`, `sub`, `peers` and `topics` with `--cluster`.

use fanwire_testkit::{Process, Signal, isolated};
use serde_json::{Value, json};

use crate::{output, script, start};

fn subscriber(arguments: &str) -> Process {
    let mut subscriber = start(&format!("sub --cluster c --verbose {arguments}"));
    subscriber.wait_for_stderr("subscribed");
    subscriber
}

fn objects(text: &str) -> Vec<Value> {
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[test]
fn a_one_line_publisher_reaches_those_that_want_its_topic() {
    isolated(|_| {
        let (wide, exact) =
            (subscriber("--topic a --count 2"), subscriber("--topic a --exact --count 1 --json"));
        output(script(
            "for topic in b ab a; do echo hi | fanwire pub --cluster c --topic $topic; done",
        ));
        assert_eq!(output(wide.finish()), "ab hi\na hi\n");
        let [object] = &objects(&output(exact.finish()))[..] else { panic!("expected one line") };
        assert_eq!((&object["parts"], &object["sequence"]), (&json!(["a", "hi"]), &json!(0)));
    });
}

#[test]
fn a_slow_reader_of_a_group_loses_nothing() {
    isolated(|_| {
        let compared = script(
            "fanwire sub --cluster c --count 2000000 --queue-bytes 1MB | (sleep 1; cut -d' ' -f2) > got &
             seq 2000000 | fanwire pub --cluster c --topic n --wait 1 --history-bytes 1MB --group epgm://239.192.1.1:5555
             wait; seq 2000000 | cmp - got",
        );
        assert_eq!(output(compared), "");
    });
}

#[test]
fn a_frozen_subscriber_is_told_exactly_what_it_missed() {
    isolated(|_| {
        let mut subscriber = subscriber("--json");
        let mut publisher =
            start("pub --cluster c --topic t --wait 1 --history-bytes 10kB --verbose");
        publisher.write("first\n");
        assert!(subscriber.line().contains("first"));
        subscriber.signal(Signal::STOP);
        publisher.wait_for_stderr("left");
        publisher.write("0123456789\n".repeat(100_000));
        subscriber.signal(Signal::CONT);
        let mut next = 1;
        while next <= 100_000 {
            let object = objects(&subscriber.line()).remove(0);
            assert!(object["sequence"] == next || object["topic"] == "t", "{object}");
            next += object["lost"].as_u64().unwrap_or(1);
        }
        assert_eq!(next, 100_001);
    });
}

#[test]
fn peers_and_topics_list_the_cluster_and_a_late_joiner_gets_what_is_kept() {
    isolated(|_| {
        let mut publisher = start(
            "pub --cluster c --name rover --topic battery --keep-last 1 --no-beacon --listen 127.0.0.1:7400",
        );
        publisher.write("88\n87\n");
        let seed = "--no-beacon --seed localhost:7400";
        let mut base = subscriber(&format!("--name base --topic bat {seed}"));
        while base.line() != "battery 87" {}

        let peers = objects(&output(start(&format!("peers --cluster c --json {seed}")).finish()));
        let summary = Value::from_iter(
            peers.iter().map(|peer| json!([peer["name"], peer["published"], peer["prefixes"]])),
        );
        assert_eq!(summary, json!([["base", [], ["bat"]], ["rover", ["battery"], []]]));
        assert_eq!(
            output(start(&format!("topics --cluster c {seed}")).finish()),
            "TOPIC    KEEP  GROUP  PUBLISHERS  SUBSCRIBERS\nbattery  1     -      rover       base\n"
        );
        assert_eq!(output(subscriber(&format!("--count 1 {seed}")).finish()), "battery 87\n");

        let mut follower = start(&format!("peers --cluster c --follow {seed}"));
        assert!([follower.line(), follower.line()].iter().all(|line| line.ends_with("joined")));
        base.signal(Signal::INT);
        assert!(follower.line().contains("(base at") && base.finish().status.success());
    });
}

#[test]
fn a_key_admits_nodes_and_plain_subscribers_that_have_it() {
    isolated(|_| {
        output(script(
            "fanwire keygen c.key; fanwire keygen other.key; fanwire keygen --curve plain.key --from c.key",
        ));
        let mut publisher =
            start("pub --cluster c --key-file /run/c.key --topic t --wait 2 --listen 0.0.0.0:7400");
        let mut stranger = subscriber("--key-file /run/other.key");
        let readers = [
            subscriber("--key-file /run/c.key --count 1"),
            start(
                "sub --connect tcp://127.0.0.1:7400 --curve-key /run/plain.key --curve-server-key /run/plain.key.server --count 1",
            ),
        ];
        [&mut publisher, &mut stranger]
            .into_iter()
            .for_each(|node| _ = node.wait_for_stderr("is refused"));
        publisher.write("secret\n");
        assert_eq!(readers.map(|reader| output(reader.finish())), ["t secret\n"; 2]);
        assert_eq!(stranger.kill().stdout, "");
    });
}

#[test]
fn a_closed_pipe_ends_a_silent_subscriber() {
    isolated(|_| {
        assert_eq!(
            output(script(
                "fanwire sub --cluster c | true; fanwire peers --cluster c --follow | true; echo ended"
            )),
            "ended\n"
        )
    });
}

#[test]
fn a_publisher_tells_if_nobody_wanted_its_lines_and_fails_if_a_subscriber_dies() {
    isolated(|_| {
        let alone = script("echo hi | fanwire pub --cluster c --topic t");
        assert!(
            alone.status.success() && alone.stderr.contains("no subscriber wanted"),
            "{alone:?}"
        );

        let (mut subscriber, mut publisher) = (subscriber(""), start("pub --cluster c --topic t"));
        publisher.write("first\n");
        assert_eq!(subscriber.line(), "t first");
        subscriber.signal(Signal::STOP);
        publisher.write("second\n");
        let ended = publisher.finish();
        assert!(
            ended.status.code() == Some(1) && ended.stderr.contains("a subscriber died"),
            "{ended:?}"
        );
    });
}
