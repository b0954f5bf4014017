//! Multicast groups: waiting, keys and warnings.

use fanwire_testkit::{Host, Process, Signal, isolated};

use crate::{FANWIRE, output, script, start};

const GROUP: &str = "epgm://239.1.1.1:5555";

#[test]
fn a_key_from_keygen_admits_its_holders_and_others_are_told_why_not() {
    isolated(|_| {
        assert_eq!(output(script("fanwire keygen a; fanwire keygen b; stat -c %a a")), "600\n");
        let subscriber = |key: &str| start(&format!("sub --connect {GROUP} --count 2 {key}"));
        let (right, mut wrong, mut none) =
            (subscriber("--key-file /run/a"), subscriber("--key-file /run/b"), subscriber(""));
        let mut publisher = start(&format!("pub --bind {GROUP} --key-file /run/a --wait 1"));
        publisher.write("one\ntwo\n");
        assert_eq!(output(right.finish()), "one\ntwo\n");
        wrong.wait_for_stderr("it has another key");
        none.wait_for_stderr("this end has no key");
        output(publisher.finish());
        assert_eq!([wrong, none].map(|refused| refused.kill().stdout), ["", ""]);
    });
}

#[test]
fn a_proxy_bridges_plain_tcp_into_an_encrypted_group_and_no_socket_mixes_the_two() {
    isolated(|_| {
        output(script("fanwire keygen a"));
        let mut subscriber =
            start(&format!("sub --connect {GROUP} --key-file /run/a --count 1 -v"));
        let mut proxy =
            start(&format!("proxy --in-bind tcp://*:1 --out-bind {GROUP} --key-file /run/a"));
        proxy.wait_for_stderr("the other side is not encrypted");
        subscriber.wait_for_stderr("connected");
        output(script("echo hello | fanwire pub --connect tcp://127.0.0.1:1 --wait 1"));
        assert_eq!(output(subscriber.finish()), "hello\n");

        let mixed =
            start(&format!("pub --bind {GROUP} --bind tcp://*:2 --key-file /run/a")).finish();
        assert!(
            mixed.status.code() == Some(2) && mixed.stderr.contains("would not encrypt"),
            "{mixed:?}"
        );
    });
}

#[test]
fn a_stopped_subscriber_is_named_loses_nothing_and_says_that_linux_keeps_its_buffer_small() {
    isolated(|_| {
        let mut subscriber =
            start(&format!("sub --connect {GROUP} --kernel-receive-buffer 1GiB --count 50001"));
        let mut publisher =
            start(&format!("pub --bind {GROUP} --wait 1 --queue-bytes 64MiB --liveness 60s"));
        publisher.write("first\n");
        assert_eq!(subscriber.line(), "first");
        subscriber.signal(Signal::STOP);
        let lines = format!("{:1000}\n", "").repeat(50_000);
        publisher.write(&lines);
        publisher.wait_for_stderr("lags");
        subscriber.signal(Signal::CONT);
        subscriber.wait_for_stderr("sysctl net.core.rmem_max=1073741824");
        assert!(output(subscriber.finish()) == lines);
        output(publisher.finish());
    });
}

fn start_at(host: &Host, arguments: &str) -> Process {
    Process::spawn(host.command(FANWIRE).args(arguments.split_whitespace()))
}

#[test]
fn a_stream_goes_on_whole_when_either_interface_is_made_anew_or_changes_its_address() {
    isolated(|lab| {
        let (here, there) = (lab.host(), lab.host());
        let mut subscriber = start_at(&there, &format!("sub --connect {GROUP}"));
        let mut publisher = start_at(&here, &format!("pub --bind {GROUP} --wait 1"));
        let mut pass = |line: &str| {
            publisher.write(format!("{line}\n"));
            assert_eq!(subscriber.line(), line);
        };
        pass("first");
        for (host, address) in [(&here, "10.77.0.102/24"), (&there, "10.77.0.103/24")] {
            let name = host.name();
            lab.local().sh(&format!(
                "ip link delete {name}; ip link add {name} master br0 up type veth peer name eth0 netns {name}"
            ));
            host.sh(&format!("ip address add {}/24 dev eth0; ip link set eth0 up", host.address()));
            // The interface has a new hardware address too, and the other host still has the old one.
            pass("made anew");
            host.sh(&format!("ip address flush dev eth0; ip address add {address} dev eth0"));
            pass("another address");
        }
        output(publisher.finish());
        assert_eq!(subscriber.kill().stdout, "");
    });
}

#[test]
fn a_publisher_whose_interface_stays_away_names_it_and_fails() {
    isolated(|lab| {
        let here = lab.host();
        let mut subscriber = start(&format!("sub --connect {GROUP}"));
        let mut publisher =
            start_at(&here, &format!("pub --bind {GROUP} --wait 1 --liveness 500ms"));
        publisher.write("first\n");
        assert_eq!(subscriber.line(), "first");
        here.sh("ip link delete eth0");
        publisher.wait_for_stderr("the interface eth0 is gone");
        publisher.write("second\n");
        let finished = publisher.finish();
        assert!(
            finished.status.code() == Some(1) && finished.stderr.contains("the network failed"),
            "{finished:?}"
        );
    });
}

#[test]
fn a_publisher_fails_if_an_outage_of_its_interface_outlasts_its_window() {
    isolated(|lab| {
        let here = lab.host();
        let mut subscriber = start(&format!("sub --connect {GROUP}"));
        let arguments = "--wait 1 --recovery 100ms --overflow drop-newest";
        let mut publisher = start_at(&here, &format!("pub --bind {GROUP} {arguments}"));
        publisher.write("first\n");
        assert_eq!(subscriber.line(), "first");
        here.sh("ip link set eth0 down");
        publisher.write("second\n");
        publisher.wait_for_stderr("is unavailable");
        here.sh("sleep 2; ip link set eth0 up");
        publisher.write("third\n");
        assert_eq!(subscriber.line(), "third");
        let finished = publisher.finish();
        let says_so = finished.stderr.contains("1 messages were lost, and a group was unavailable");
        assert!(finished.status.code() == Some(1) && says_so, "{finished:?}");
    });
}
