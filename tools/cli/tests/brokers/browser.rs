//! Brokers and proxies on `ws://`, and the example page in a real browser.

use std::process::Command;
use std::time::Duration;

use fanwire_testkit::{Process, Zmq, isolated};

use crate::nodes::PATIENCE;
use crate::{broker, node, output, script, start};

const WS: &str = "ws://127.0.0.1:7501";

/// Opens the page from a web server at `port`. It prints what it shows once it has two rows, or is refused.
fn browse(port: &str) -> Process {
    let program = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/brokers/browser.py");
    Process::spawn(Command::new("/usr/bin/python3").args([
        program,
        port,
        &format!("from={WS}&prefix=p"),
        "2",
    ]))
}

fn shown(browser: Process) -> String {
    output(browser.finish_within(Duration::from_secs(120)))
}

#[test]
fn the_example_page_shows_topics_as_text_if_its_origin_is_listed() {
    isolated(|_| {
        let mut broker = broker(&format!("--bind {WS} --ws-origin http://127.0.0.1:8000"));
        assert_eq!(shown(browse("8001")), "Not connected [] 0\n");
        broker.wait_for_stderr("http://127.0.0.1:8001");

        let (browser, publisher) = (browse("8000"), node());
        for topic in ["unwanted", "p<img/src=x>", "p/é"] {
            publisher.register_pub(topic).unwrap();
            let count = usize::from(topic != "unwanted");
            publisher.wait_for_subscribers(topic, count, 3 * PATIENCE).unwrap();
            publisher.publish(topic, "<b>1</b>").unwrap();
        }
        assert_eq!(
            shown(browser),
            "Connected. [['p<img/src=x>', '<b>1</b>'], ['p/é', '<b>1</b>']] 0\n"
        );
    });
}

#[test]
fn a_keyed_broker_admits_only_peers_that_have_the_key() {
    isolated(|_| {
        output(script("fanwire keygen /run/key"));
        let _broker = broker(&format!("--bind {WS} --key-file /run/key"));
        let keyed = format!("--broker {WS} --key-file /run/key --topic t");
        let mut keyless = start(&format!("sub --connect {WS}"));
        let subscriber = start(&format!("sub {keyed} --count 1"));
        output(script(&format!("echo secret | fanwire pub {keyed} --wait 1")));
        assert_eq!(output(subscriber.finish()), "t secret\n");
        keyless.wait_for_stderr("400");
        assert_eq!(keyless.kill().stdout, "");
    });
}

#[test]
fn a_proxy_serves_libzmqs_messages_on_websocket() {
    isolated(|_| {
        let _proxy = start(&format!("proxy --in-bind tcp://127.0.0.1:5555 --out-bind {WS}"));
        let mut publisher = Zmq::start("XPUB connect tcp://127.0.0.1:5555");
        let subscriber = start(&format!("sub --connect {WS} --topic t --count 1"));
        assert_eq!(publisher.recv(), [b"\x01t"]);
        publisher.send(&["t", "value"]);
        assert_eq!(output(subscriber.finish()), "t value\n");
    });
}

#[test]
fn a_broker_says_that_it_does_not_publish_what_a_subscriber_sends() {
    isolated(|_| {
        let mut broker = broker(&format!("--bind {WS} --bind tcp://127.0.0.1:7502"));
        let mut subscriber = Zmq::start("XSUB connect tcp://127.0.0.1:7502");
        subscriber.send(&["topic", "value"]);
        broker.wait_for_stderr("1 messages were not published, because subscribers sent them");
    });
}
