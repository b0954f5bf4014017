//! `pub` and `sub`.

use fanwire_testkit::{Process, Signal, Zmq, isolated};
use serde_json::Value;

use crate::{FANWIRE, output, script, start};

#[test]
fn a_million_lines_reach_two_subscribers_whole() {
    isolated(|_| {
        output(script(
            "seq 1000000 > lines
             fanwire sub --connect tcp://localhost:5555 --count 1000000 > a &
             fanwire sub --connect ipc://feed --count 1000000 | (sleep 2; cat > b) &
             fanwire pub --bind 'tcp://*:5555' --bind ipc://feed --wait 2 --queue-bytes 64kB < lines
             wait; cmp lines a; cmp lines b",
        ));
    });
}

#[test]
fn each_line_comes_out_without_delay_and_signals_end_both_ends_cleanly() {
    isolated(|_| {
        let mut publisher = start("pub --bind tcp://127.0.0.1:* --topic news --wait 1");
        let line = publisher.wait_for_stderr("listening on");
        let mut subscriber = start(&format!(
            "sub --connect {} --topic other --topic ne",
            line.rsplit(' ').next().unwrap()
        ));
        for word in ["one", "two"] {
            publisher.write(format!("{word}\n"));
            assert_eq!(subscriber.line(), format!("news {word}"));
        }
        for (process, signal) in [(subscriber, Signal::TERM), (publisher, Signal::INT)] {
            process.signal(signal);
            assert_eq!(output(process.finish()), "");
        }
    });
}

#[test]
fn text_as_people_save_it_works_and_control_characters_are_escaped() {
    isolated(|_| {
        let through = |flags: &str| {
            output(script(&format!(
                r"printf '\xef\xbb\xbfone\r\n\n\x1b[2J\xff\nlast' | fanwire pub --bind ipc://feed --wait 1 &
                  fanwire sub --connect ipc://feed --count 4 {flags}; wait"
            )))
        };
        assert_eq!(through(""), "one\n\n\\x1b[2J\u{fffd}\nlast\n");
        let objects: Vec<Value> =
            through("--json").lines().map(|line| line.parse().unwrap()).collect();
        assert_eq!(objects[0].to_string(), r#"{"parts":["one"]}"#);
        assert_eq!(objects[2]["parts_base64"][0], "G1sySv8=");
    });
}

#[test]
fn length_framing_carries_any_bytes_and_parts() {
    isolated(|_| {
        output(script(
            r"printf '\x80\0\0\x02\n\0\0\0\0\x03\xff\r\n\0\0\0\0' > sent
              fanwire pub --bind ipc://feed --wait 1 --framing length < sent &
              fanwire sub --connect ipc://feed --count 2 --framing length | cmp sent; wait",
        ));
    });
}

#[test]
fn bad_input_is_named_after_the_good_part_is_delivered() {
    isolated(|_| {
        for (input, flags, cause) in [
            (
                r"printf 'ok\n'; yes | tr -d '\n'",
                "--max-message-bytes 1kB",
                "line 2: it is over the limit of 1000 bytes",
            ),
            (
                r"printf '\0\0\0\x02ok\0\0\0\x09cut'",
                "--framing length",
                "message 2: the input ends in the middle",
            ),
        ] {
            let finished = script(&format!(
                "fanwire sub --connect ipc://feed --count 1 & subscriber=$!
                 fanwire pub --bind ipc://feed --wait 1 {flags} < <({input}) || status=$?
                 wait $subscriber; exit $status"
            ));
            assert!(finished.stderr.contains(cause), "{finished:?}");
            assert_eq!((finished.status.code(), &finished.stdout[..]), (Some(1), "ok\n"));
        }
        assert!(
            script(r"printf '\xff\xfea\0' | fanwire pub --bind ipc://feed")
                .stderr
                .contains("UTF-16")
        );
    });
}

#[test]
fn gaps_and_messages_add_up_in_json() {
    isolated(|_| {
        let finished = script(
            "fanwire sub --connect ipc://feed --json --queue-bytes 1 --timeout 3s | (sleep 2; cat) &
             seq 300000 | fanwire pub --bind ipc://feed --wait 1 --overflow drop-newest --queue-bytes 10kB; wait",
        );
        assert!(finished.stderr.contains("is slow"), "{}", finished.stderr);
        let (mut next, mut lost) = (1, 0);
        for object in output(finished).lines().map(|line| line.parse::<Value>().unwrap()) {
            let gap = object["lost"].as_u64();
            assert!(gap.is_some() || object["parts"][0].as_str().unwrap().parse() == Ok(next));
            (next, lost) = (next + gap.unwrap_or(1), lost + gap.unwrap_or(0));
        }
        assert!(next == 300_001 && lost > 0);
    });
}

#[test]
fn a_killed_publisher_is_a_gap_of_unknown_size() {
    isolated(|_| {
        let mut publisher = start("pub --bind tcp://*:5555 --wait 2");
        let mut subscribers = ["--json", ""]
            .map(|flags| start(&format!("sub --connect tcp://127.0.0.1:5555 {flags}")));
        publisher.write("hello\n");
        assert_eq!(subscribers.each_mut().map(Process::line), [r#"{"parts":["hello"]}"#, "hello"]);
        publisher.kill();
        assert!(subscribers[0].line().starts_with(r#"{"lost":null"#));
        subscribers[1].wait_for_stderr("unknown number");
    });
}

#[test]
fn silence_is_a_failure_only_if_the_count_was_not_reached() {
    isolated(|_| {
        let status = |flags: &str| {
            start(&format!("sub --bind tcp://*:5555 --timeout 50ms {flags}")).finish().status.code()
        };
        assert_eq!([status(""), status("--count 1")], [Some(0), Some(1)]);
        assert_eq!(
            start("pub --bind tcp://*:5555 --wait 1 --timeout 50ms").finish().status.code(),
            Some(1)
        );
        assert!(script("echo lonely | fanwire pub --bind ipc://feed").stderr.contains("--wait 1"));
    });
}

#[test]
fn a_closed_output_pipe_ends_the_subscriber_quietly_even_when_idle() {
    isolated(|_| {
        let mut publisher = start("pub --bind tcp://*:5555 --wait 1");
        publisher.write("only\n");
        let finished = script("fanwire sub --connect tcp://127.0.0.1:5555 | head -n 1");
        assert!(!finished.stderr.contains("pipe"), "{finished:?}");
        assert_eq!(output(finished), "only\n");
    });
}

#[test]
fn a_frozen_subscriber_is_dropped_and_frees_the_publisher() {
    isolated(|_| {
        let mut subscriber = start("sub --connect tcp://127.0.0.1:5555");
        let mut publisher = start("pub --bind tcp://*:5555 --wait 1 --liveness 1s --queue-bytes 1");
        publisher.write("hello\n");
        assert_eq!(subscriber.line(), "hello");
        subscriber.signal(Signal::STOP);
        publisher.write(format!("{:1000}\n", "").repeat(50_000));
        publisher.wait_for_stderr("did not answer in time");
        output(publisher.finish());
    });
}

#[test]
fn multicast_lines_reach_fanwire_and_libzmq_through_loss() {
    isolated(|lab| {
        let (here, there) = (lab.host(), lab.host());
        let mut stock = Zmq::start_on(
            &there,
            &format!("SUB connect epgm://{};239.1.1.1:5555 RATE=10000", there.address()),
        );
        stock.subscribe("t");
        let run = |host: &fanwire_testkit::Host, arguments: &str| {
            Process::spawn(host.command(FANWIRE).args(arguments.split(' ')))
        };
        let mut subscriber =
            run(&there, "sub --connect epgm://eth0;239.1.1.1:5555 --count 20001 --verbose");
        subscriber.wait_for_stderr("subscribed");
        let mut publisher = run(
            &here,
            "pub --bind epgm://;239.1.1.1:5555 --topic t --rate 10mbit --recovery 30s --hops 2",
        );
        publisher.write("0\n");
        assert_eq!((stock.recv()[1].as_slice(), subscriber.line().as_str()), (&b"0"[..], "t 0"));
        [&here, &there].into_iter().for_each(|host| host.lose(50));
        publisher.write((1..=20_000).map(|number| format!("{number}\n")).collect::<String>());
        (1..=20_000).for_each(|number| assert_eq!(stock.recv()[1], number.to_string().as_bytes()));
        output(publisher.finish());
        assert!(
            output(subscriber.finish())
                .lines()
                .eq((1..=20_000).map(|number| format!("t {number}")))
        );
    });
}

#[test]
fn silent_connections_do_not_lock_a_subscriber_out_when_descriptors_run_out() {
    isolated(|_| {
        let arguments =
            ["--nofile=40", FANWIRE, "pub", "--bind", "tcp://127.0.0.1:*", "--wait", "1"];
        let mut publisher = Process::spawn(std::process::Command::new("prlimit").args(arguments));
        let line = publisher.wait_for_stderr("listening on");
        let address = line.rsplit('/').next().unwrap();
        // Timing out by themselves, these would hold the descriptors for 80 s.
        let _silent = [(); 250].map(|()| std::net::TcpStream::connect(address).unwrap());
        let mut subscriber = start(&format!("sub --connect tcp://{address}"));
        publisher.write("through\n");
        assert_eq!(subscriber.line(), "through");
    });
}
