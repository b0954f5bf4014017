//! Debian's JeroMQ 0.3, which speaks ZMTP 2.0.

use std::fs;

use fanwire::*;
use fanwire_testkit::{Process, isolated};

use crate::support::*;

const PROGRAM: &str = r#"import org.zeromq.ZMQ;
class Peer {
    public static void main(String[] arguments) throws Exception {
        ZMQ.Context context = ZMQ.context(1);
        context.socket(ZMQ.PUB).bind("tcp://127.0.0.1:5555");
        context.socket(ZMQ.SUB).connect("tcp://127.0.0.1:5556");
        System.out.println("ready");
        System.in.read();
    }
}"#;

#[test]
fn an_old_jeromq_is_named_as_too_old_whichever_end_connects() {
    isolated(|lab| {
        let (publisher, subscriber) = (Publisher::new().unwrap(), Subscriber::new().unwrap());
        let monitors = [publisher.monitor().unwrap(), subscriber.monitor().unwrap()];
        publisher.bind("tcp://127.0.0.1:5556").unwrap();
        fs::write("/run/Peer.java", PROGRAM).unwrap();
        let mut java = lab.local().command("java");
        java.args([
            "-XX:TieredStopAtLevel=1",
            "-cp",
            "/usr/share/java/jeromq.jar",
            "/run/Peer.java",
        ]);
        let mut peer = Process::spawn(&mut java);
        assert_eq!(peer.line(), "ready");
        subscriber.connect("tcp://127.0.0.1:5555").unwrap();
        for monitor in &monitors {
            event(monitor, |event| event.to_string().contains("the peer is too old").then_some(()));
        }
    });
}
