//! Several proxies: across subnets, between TCP and multicast, and with libzmq among them.

use std::process::Command;
use std::time::{Duration, Instant};

use fanwire::{Options, Overflow, Publisher, Received, Subscriber, Upstream, XPublisher};
use fanwire_testkit::{Host, Lab, Process, Signal, Zmq, isolated};

use crate::{FANWIRE, output, start};

pub(crate) const PATIENCE: Duration = Duration::from_secs(30);
const GROUP: &str = "239.192.1.1:5555";

pub(crate) fn start_on(host: &Host, arguments: &str) -> Process {
    Process::spawn(host.command(FANWIRE).args(arguments.split_whitespace()))
}

/// libzmq's `zmq_proxy`, with both ends bound.
pub(crate) fn zmq_proxy(input: &str, output: &str) -> Process {
    let program = "import sys, zmq
ends = [zmq.Context.instance().socket(kind) for kind in (zmq.XSUB, zmq.XPUB)]
for end, endpoint in zip(ends, sys.argv[1:]): end.hwm = 0; end.bind(endpoint)
zmq.proxy(*ends)";
    Process::spawn(Command::new("/usr/bin/python3").args(["-c", program, input, output]))
}

pub(crate) fn subscriber(options: Options, endpoints: &[&str], prefix: &str) -> Subscriber {
    let mut subscriber = Subscriber::with_options(options).unwrap();
    subscriber.subscribe(prefix).unwrap();
    endpoints.iter().for_each(|endpoint| subscriber.connect(endpoint).unwrap());
    subscriber
}

/// A message's parts joined by spaces, or a gap as `lost ?` or `lost N`.
#[track_caller]
pub(crate) fn next(subscriber: &mut Subscriber) -> String {
    match subscriber.recv_timeout(PATIENCE).unwrap() {
        Received::Message(message) => {
            String::from_utf8(message.parts().collect::<Vec<_>>().join(&b' ')).unwrap()
        }
        Received::Gap(gap) => gap.lost().map_or("lost ?".into(), |count| format!("lost {count}")),
    }
}

/// The next message, after at least one gap of unknown size.
#[track_caller]
pub(crate) fn after_gap(subscriber: &mut Subscriber) -> String {
    assert_eq!(next(subscriber), "lost ?");
    std::iter::repeat_with(|| next(subscriber)).find(|text| text != "lost ?").unwrap()
}

/// The next change of subscription, as `+prefix` or `-prefix`.
#[track_caller]
fn change(publisher: &mut XPublisher) -> String {
    match publisher.recv_timeout(PATIENCE).unwrap() {
        Upstream::Subscribe { prefix, .. } => format!("+{}", prefix.escape_ascii()),
        Upstream::Unsubscribe { prefix, .. } => format!("-{}", prefix.escape_ascii()),
        other => panic!("{other:?}"),
    }
}

/// Adds a host whose only link is to `upper`, on the subnet `10.80.N.0/24`. `upper` is 1 there.
fn host_below(lab: &Lab, upper: &Host, subnet: u8) -> Host {
    let lower = lab.host();
    lower.sh("ip link delete eth0");
    upper.sh(&format!(
        "ip link add down0 type veth peer name up0 netns {}
         ip address add 10.80.{subnet}.1/24 dev down0; ip link set down0 up",
        lower.name()
    ));
    lower.sh(&format!("ip address add 10.80.{subnet}.2/24 dev up0; ip link set up0 up"));
    let began = Instant::now();
    while !upper.sh("ip link show down0").contains("state UP") {
        assert!(began.elapsed() < PATIENCE, "the link stayed down");
    }
    lower
}

#[test]
fn interest_and_gaps_cross_tcp_multicast_and_tcp_on_three_subnets() {
    isolated(|lab| {
        let first = lab.host();
        let second = host_below(lab, &first, 1);
        let third = host_below(lab, &second, 2);
        let mut root = XPublisher::new().unwrap();
        root.bind("tcp://*:5000").unwrap();
        let _top =
            start_on(&first, "proxy --in-connect tcp://10.77.0.1:5000 --out-bind tcp://*:5001");
        let middle = format!(
            "proxy --in-connect tcp://10.80.1.1:5001 --out-bind epgm://down0;{GROUP} --on-demand --liveness 500ms"
        );
        let mut running = start_on(&second, &middle);
        let bottom = format!("proxy --in-connect epgm://up0;{GROUP} --out-bind ipc:///run/leaves");
        let bottom = start_on(&third, &bottom);

        let mut leaf = subscriber(Options::new(), &["ipc:///run/leaves"], "a");
        assert_eq!(change(&mut root), "+a");
        let mut stock = Zmq::start("SUB connect ipc:///run/leaves");
        stock.subscribe("b");
        assert_eq!(change(&mut root), "+b");
        ["c", "b1", "a1"].into_iter().for_each(|message| root.send(message).unwrap());
        assert_eq!((next(&mut leaf), stock.recv()), ("a1".into(), vec![b"b1".into()]));
        assert_eq!(root.stats().unwrap().offered, 2);
        drop(stock);
        assert_eq!(change(&mut root), "-b");

        for signal in [Signal::TERM, Signal::KILL] {
            running.signal(signal);
            running.finish();
            assert_eq!(change(&mut root), "-a");
            root.send("a2").unwrap();
            running = start_on(&second, &middle);
            assert_eq!(change(&mut root), "+a");
            root.send("a3").unwrap();
            assert_eq!(after_gap(&mut leaf), "a3");
        }

        // The group's source gives up on a silent member, which then cannot tell what it misses.
        bottom.signal(Signal::STOP);
        assert_eq!(change(&mut root), "-a");
        root.send("a4").unwrap();
        bottom.signal(Signal::CONT);
        assert_eq!(change(&mut root), "+a");
        root.send("a5").unwrap();
        assert_eq!(after_gap(&mut leaf), "a5");

        leaf.unsubscribe("a").unwrap();
        assert_eq!(change(&mut root), "-a");
    });
}

#[test]
fn pub_waits_for_a_leaf_behind_multicast_libzmq_and_multicast() {
    isolated(|lab| {
        let gateway = lab.host();
        let far = host_below(lab, &gateway, 1);
        let _proxies = [
            start(&format!("proxy --in-connect epgm://{GROUP} --out-connect ipc:///run/in")),
            zmq_proxy("ipc:///run/in", "tcp://*:5001"),
            start_on(
                &gateway,
                &format!(
                    "proxy --in-connect tcp://10.77.0.1:5001 --out-bind epgm://down0;{GROUP} --on-demand"
                ),
            ),
        ];
        let leaf = |topic| {
            start_on(&far, &format!("sub --connect epgm://up0;{GROUP} --topic {topic} --count 500"))
        };
        let publish = |flags| start(&format!("pub --bind epgm://{GROUP} --wait 1 {flags}"));
        let _other = leaf("other");
        output(publish("--topic other").finish());
        assert_eq!(publish("--topic news --timeout 300ms").finish().status.code(), Some(1));

        far.lose(50);
        let mut publisher = publish("--topic news");
        publisher.write((0..500).map(|number| format!("{number}\n")).collect::<String>());
        let expected: String = (0..500).map(|number| format!("news {number}\n")).collect();
        let finished = leaf("news").finish();
        assert_eq!((&*finished.stdout, &*finished.stderr), (&*expected, ""));
        output(publisher.finish());
    });
}

#[test]
fn libzmq_reaches_libzmq_from_one_group_to_another() {
    isolated(|lab| {
        let (near, gateway) = (lab.host(), lab.host());
        let far = host_below(lab, &gateway, 1);
        let mut to =
            Zmq::start_on(&far, &format!("SUB connect epgm://10.80.1.2;{GROUP} RATE=100000"));
        to.subscribe("");
        let mut tap = XPublisher::new().unwrap();
        tap.bind("ipc:///run/tap").unwrap();
        let _proxies = [
            start(&format!(
                "proxy --in-connect epgm://{GROUP} --in-connect ipc:///run/tap --out-bind tcp://*:5001"
            )),
            start_on(
                &gateway,
                &format!("proxy --in-connect tcp://10.77.0.1:5001 --out-bind epgm://down0;{GROUP}"),
            ),
        ];
        // libzmq cannot ask, so the far group wants everything.
        assert_eq!(change(&mut tap), "+");
        let endpoint = format!("epgm://{};{GROUP}", near.address());
        let mut from = Zmq::start_on(&near, &format!("PUB connect {endpoint} RATE=100000"));
        from.send(&["a", "b"]);
        assert_eq!(to.recv(), [b"a", b"b"]);
    });
}

#[test]
fn a_loss_reaches_the_subscribers_below_it_and_no_others() {
    const SENT: u64 = 10_000;
    isolated(|_| {
        let mut root = Publisher::with_options(Options::new().overflow(Overflow::Block)).unwrap();
        root.bind("ipc:///run/root").unwrap();
        let hop =
            |from, to, flags| start(&format!("proxy --in-connect {from} --out-bind {to} {flags}"));
        let group = format!("epgm://{GROUP}");
        let [_trunk, _narrow, stalling, _last] = [
            hop("ipc:///run/root", "ipc:///run/trunk", "--overflow block"),
            hop("ipc:///run/trunk", "ipc:///run/narrow", "--queue-bytes 64KiB"),
            hop("ipc:///run/narrow", &group, "--overflow block --on-demand"),
            hop(&group, "ipc:///run/leaves", "--overflow block"),
        ];
        let mut below = subscriber(Options::new(), &["ipc:///run/leaves"], "n");
        root.wait_for_subscribers("n", 1, PATIENCE).unwrap();
        let mut beside = subscriber(Options::new(), &["ipc:///run/trunk"], "");
        root.wait_for_subscribers("anything", 1, PATIENCE).unwrap();

        stalling.signal(Signal::STOP);
        let message = |number: u64| format!("n{number:0500}");
        (0..SENT).for_each(|number| root.send(message(number)).unwrap());
        (0..SENT).for_each(|number| assert_eq!(next(&mut beside), message(number)));
        stalling.signal(Signal::CONT);
        let (mut number, mut lost) = (0, 0);
        while number < SENT {
            let text = next(&mut below);
            let count = text.strip_prefix("lost ").map(|count| count.parse::<u64>().unwrap());
            assert!(count.is_some() || text == message(number));
            (number, lost) = (number + count.unwrap_or(1), lost + count.unwrap_or(0));
        }
        assert!(number == SENT && lost > 0, "{number} accounted for, {lost} lost");
    });
}

#[test]
fn a_publisher_on_demand_sends_a_group_only_what_is_wanted() {
    isolated(|lab| {
        let (host, group) = (lab.host(), format!("epgm://{GROUP}"));
        let mut leaf = subscriber(Options::new(), &[&group], "a");
        let mut publisher = start_on(&host, &format!("pub --bind {group} --on-demand --wait 1"));
        publisher.write(format!("b{}\na\n", "x".repeat(1_000_000)));
        assert!(leaf.recv_timeout(PATIENCE).unwrap().message().is_some());
        let table = host.sh("cat /proc/net/dev");
        let sent = table.split_once("eth0:").unwrap().1.split_whitespace().nth(8).unwrap();
        assert!(sent.parse::<u64>().unwrap() < 500_000, "{table}");
    });
}

#[test]
fn two_sites_share_their_groups_and_nothing_comes_twice() {
    isolated(|lab| {
        let hosts = [lab.host(), lab.host()];
        for (port, flags) in [(5555, ""), (5556, "--on-demand")] {
            let groups = [1, 2].map(|site| format!("epgm://239.192.1.{site}:{port}"));
            let _bridges = [0, 1].map(|site| {
                let (group, other) = (&groups[site], hosts[1 - site].address());
                let ends = format!("--in-connect tcp://{other}:{port} --out-bind tcp://*:{port}");
                start_on(&hosts[site], &format!("proxy --bridge {group} {ends} {flags}"))
            });
            let mut leaves =
                groups.each_ref().map(|group| subscriber(Options::new(), &[group], "a"));
            let mut publishers = groups.each_ref().map(|group| {
                let mut publisher = Publisher::new().unwrap();
                publisher.bind(group).unwrap();
                // The leaf here, and the bridge for the other.
                publisher.wait_for_subscribers("a", 2, PATIENCE).unwrap();
                publisher
            });
            // An echo of one round would arrive within the next two.
            for number in 0..100 {
                let message = format!("a{number}");
                publishers[number % 2].send(&message).unwrap();
                leaves.iter_mut().for_each(|leaf| assert_eq!(next(leaf), message));
            }
        }
    });
}

#[test]
fn layouts_that_would_circle_are_pointed_out() {
    isolated(|_| {
        let (group, ends) = (format!("epgm://{GROUP}"), "--in-bind ipc://* --out-bind ipc://*");
        for (arguments, cause) in [
            (format!("--in-bind {group} --out-bind {group}"), "--bridge"),
            (format!("--in-bind {group} --out-bind epgm://br0;{GROUP}"), "circle"),
            (format!("{ends} --bridge {group} --out-bind {group}"), "circle"),
            (format!("{ends} --bridge tcp://127.0.0.1:1"), "needs a multicast group"),
            (format!("{ends} --on-demand"), "there is none"),
        ] {
            let finished = start(&format!("proxy {arguments}")).finish();
            assert!(finished.stderr.contains(cause), "{arguments}: {finished:?}");
            assert_eq!(finished.status.code(), Some(2), "{arguments}");
        }
        let mut outward = start(&format!("proxy --in-bind {group} --out-bind ipc://*"));
        outward.wait_for_stderr("listening");
        start(&format!("proxy --in-bind ipc://* --out-bind {group}")).wait_for_stderr("--bridge");
    });
}
