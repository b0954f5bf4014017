//! How processor time and memory grow with peers, topics and the size of a message.
//!
//! Each measurement has a process of its own. Where the peers are raw, only the command counts.

use std::io::{BufReader, Write};
use std::net::TcpStream;
use std::process::{self, Command};
use std::time::Duration;
use std::{env, thread};

use fanwire::{Delivery, Node, NodeOptions, Publisher, Subscriber, TopicFilter, TopicOptions};
use fanwire_testkit::{Lab, Process};

use crate::capped::{Cap, METRICS, Usage, metric};
use crate::raw::{self, ENDPOINT, GROUP, GROUP_ENDPOINT};
use crate::served::CLUSTER;
use crate::{MIB, MS, PATIENCE, eventually};

/// Names the row and the size that this process is to measure.
const VARIABLE: &str = "FANWIRE_GROWTH";
const ROOMY: Cap = Cap { mebibytes: 4096, descriptors: None };
/// How three of the brokers' messages start.
const HELLO: [u8; 3] = [2, 2, 16];
const REGISTER: [u8; 3] = [2, 2, 18];
const LISTED: [u8; 3] = [2, 2, 21];

/// What grows, its usual size, and the work.
type Row = (&'static str, usize, fn(usize) -> Usage);

const ROWS: [Row; 14] = [
    ("Subscribers of a publisher", 1000, subscribers),
    ("Publishers of a subscriber", 1000, publishers),
    ("Multicast sources of a subscriber", 100, sources),
    ("Nodes at a broker", 1000, nodes_at_broker),
    ("Plain subscribers at a broker", 1000, |count| plain_at_broker(count, 1)),
    ("Plain publishers at a broker", 1000, |count| plain_at_broker(1, count)),
    ("Subscriptions at a publisher", 100_000, subscriptions),
    ("Topics, in the mesh", 5000, |count| between_nodes(None, count, 1, 64)),
    ("Topics, through a broker", 5000, |count| between_nodes(Some(broker()), count, 1, 64)),
    ("Last values at a broker", 2000, last_values),
    ("MiB in a message, on TCP", 6, |size| between_sockets(ENDPOINT, size)),
    ("MiB in a message, on multicast", 6, |size| between_sockets(GROUP_ENDPOINT, size)),
    ("MiB in a message, in the mesh", 6, |size| between_nodes(None, 1, 10, size * MIB)),
    ("MiB in a message, through a broker", 6, |size| {
        between_nodes(Some(broker()), 1, 10, size * MIB)
    }),
];

#[test]
#[ignore = "prints a table"]
fn table() {
    if let Ok(task) = env::var(VARIABLE) {
        let _lab = Lab::enter();
        let (row, size) = task.split_once(' ').unwrap();
        let usage = ROWS[row.parse::<usize>().unwrap()].2(size.parse().unwrap());
        return println!("\nused {} {}", usage.cpu.as_micros(), usage.peak_bytes);
    }
    println!("| What grows | From, to | Processor, ms | Factor | Peak memory, MiB | Factor |");
    println!("|---|--:|--:|--:|--:|--:|");
    for (row, &(name, usual, _)) in ROWS.iter().enumerate() {
        let [(cpu, peak), (more_cpu, more_peak)] =
            [usual, 10 * usual].map(|size| measure(row, size));
        let (cpu_factor, peak_factor) = (more_cpu / cpu, more_peak / peak);
        println!(
            "| {name} | {usual}, {} | {cpu:.0}, {more_cpu:.0} | {cpu_factor:.1} | {peak:.0}, {more_peak:.0} | {peak_factor:.1} |",
            10 * usual
        );
    }
}

/// Each row's work checks what arrives, and fails if it no longer speaks the product's protocols.
#[test]
fn every_row_runs_at_a_fifth_of_its_size() {
    for (row, &(name, usual, _)) in ROWS.iter().enumerate() {
        let (cpu, peak) = run(row, usual / 5);
        assert!(cpu > 0.0 && peak > 1.0, "{name}: {cpu} ms and {peak} MiB");
    }
}

/// The least of three runs.
fn measure(row: usize, size: usize) -> (f64, f64) {
    (0..3).map(|_| run(row, size)).reduce(|a, b| (a.0.min(b.0), a.1.min(b.1))).unwrap()
}

/// The processor time in milliseconds, and the peak memory in MiB.
fn run(row: usize, size: usize) -> (f64, f64) {
    let mut command = Command::new(env::current_exe().unwrap());
    command.args(["growth::table", "--exact", "--ignored", "--nocapture"]);
    let finished = Process::spawn(command.env(VARIABLE, format!("{row} {size}"))).finish();
    let line = finished.stdout.lines().find_map(|line| line.strip_prefix("used ")?.split_once(' '));
    let (cpu, peak) = line.unwrap_or_else(|| panic!("{finished:?}"));
    (cpu.parse::<f64>().unwrap() / 1000.0, peak.parse::<f64>().unwrap() / MIB as f64)
}

fn broker() -> Process {
    ROOMY.serve(&format!("broker --bind {ENDPOINT} --metrics {METRICS}"))
}

/// Includes the work of letting them go.
fn after_leaving(process: &Process, peers: Vec<TcpStream>) -> Usage {
    drop(peers);
    let open = || std::fs::read_dir(format!("/proc/{}/fd", process.id())).unwrap().count();
    eventually(|| {
        thread::sleep(50 * MS);
        open() < 50
    });
    Usage::of(process.id())
}

/// Each wants ten topics that all want, and the messages'.
fn subscribing(count: usize) -> Vec<TcpStream> {
    let wishes =
        [raw::subscriptions(10, 8).next().unwrap(), raw::command("SUBSCRIBE", b"t")].concat();
    let subscribe = |_| {
        let mut peer = raw::peer("SUB");
        peer.write_all(&wishes).unwrap();
        raw::settle(&mut peer);
        peer
    };
    (0..count).map(subscribe).collect()
}

fn publishing(count: usize, messages: usize) -> Vec<TcpStream> {
    let publish = |_| {
        let mut peer = raw::peer("PUB");
        peer.write_all(&raw::frame(0, b"t value").repeat(messages)).unwrap();
        peer
    };
    (0..count).map(publish).collect()
}

fn read_messages(peers: &[TcpStream], count: usize) {
    for mut peer in peers.iter().map(BufReader::new) {
        (0..count).for_each(|_| assert_eq!(raw::read_frame(&mut peer), b"t value"));
    }
}

fn subscribers(count: usize) -> Usage {
    let mut process = ROOMY.serve(&format!("pub --bind {ENDPOINT} --wait {count}"));
    let peers = subscribing(count);
    for _ in 0..5 {
        process.write("t value\n");
        read_messages(&peers, 1);
    }
    after_leaving(&process, peers)
}

fn publishers(count: usize) -> Usage {
    let mut process = ROOMY.serve(&format!("sub --bind {ENDPOINT}"));
    let peers = publishing(count, 10);
    (0..10 * count).for_each(|_| assert_eq!(process.line(), "t value"));
    after_leaving(&process, peers)
}

/// Each sends 50 messages a second.
fn sources(count: usize) -> Usage {
    let mut process = ROOMY.start(&format!("sub --connect {GROUP_ENDPOINT} --verbose"));
    process.wait_for_stderr("subscribed");
    let socket = raw::udp();
    for number in 0..50 {
        for source in 0..count {
            socket.send_to(&raw::odata(source as u64, number, b"t value"), GROUP).unwrap();
            if source % (count / 20) == 0 {
                thread::sleep(MS);
            }
        }
        (0..count).for_each(|_| assert_eq!(process.line(), "t value"));
    }
    Usage::of(process.id())
}

/// Each publishes a topic of its own, and wants that of the one before.
fn nodes_at_broker(count: usize) -> Usage {
    let broker = broker();
    let join = |node: u64| {
        let text = |node: u64| [&[8], format!("{node:08}").as_bytes()].concat();
        let (none, one) = ([0; 4], 1u32.to_be_bytes());
        let sized = |bytes: &[u8]| [&(bytes.len() as u32).to_be_bytes(), bytes].concat();
        // The fields are those of "Records" and "Brokers" in docs/node-protocol.md.
        let published = [&one[..], &[1], &text(node), &[0, 0]].concat();
        let filters = [&one[..], &[1, 0], &text(node - 1)].concat();
        let delta = [&text(node)[..], &none, &[1, 0, 1], &published, &none, &filters].concat();
        let revision = [&[0, 1, 0][..], &sized(&sized(&delta))].concat();
        let register = [&REGISTER[..], &node.to_be_bytes(), &[0, 0, 16, 0, 0, 0], &revision];
        let mut peer = raw::peer("XSUB");
        peer.write_all(&[raw::frame(0, &HELLO), raw::frame(0, &register.concat())].concat())
            .unwrap();
        while !raw::read_frame(&mut peer).starts_with(&LISTED) {}
        peer
    };
    after_leaving(&broker, (1..=count as u64).map(join).collect())
}

fn plain_at_broker(subscribers: usize, publishers: usize) -> Usage {
    let broker = broker();
    let mut peers = subscribing(subscribers);
    let publishing = publishing(publishers, 5);
    read_messages(&peers, 5 * publishers);
    peers.extend(publishing);
    after_leaving(&broker, peers)
}

fn subscriptions(count: usize) -> Usage {
    let process = ROOMY.serve(&format!("pub --bind {ENDPOINT} --metrics {METRICS}"));
    let mut peer = raw::peer("SUB");
    raw::subscriptions(count, 8).for_each(|piece| peer.write_all(&piece).unwrap());
    raw::settle(&mut peer);
    drop(peer);
    eventually(|| metric("socket_peers") == 0);
    Usage::of(process.id())
}

/// Of this process, and of a broker.
fn together(broker: Option<&Process>) -> Usage {
    let own = Usage::of(process::id());
    let other = broker
        .map_or(Usage { cpu: Duration::ZERO, peak_bytes: 0 }, |broker| Usage::of(broker.id()));
    Usage { cpu: own.cpu + other.cpu, peak_bytes: own.peak_bytes + other.peak_bytes }
}

fn node(brokered: bool) -> Node {
    let options = NodeOptions::new(CLUSTER).unwrap();
    Node::with_options(if brokered { options.broker(ENDPOINT).unwrap() } else { options }).unwrap()
}

fn names(count: usize) -> Vec<String> {
    (0..count).map(|topic| format!("t{topic:06}")).collect()
}

fn between_nodes(broker: Option<Process>, topics: usize, rounds: usize, size: usize) -> Usage {
    let [publisher, subscriber] = [(); 2].map(|()| node(broker.is_some()));
    let (names, value, mut receiver) =
        (names(topics), vec![7; size], subscriber.default_receiver().unwrap());
    names.iter().for_each(|name| subscriber.register_sub(name).unwrap());
    names.iter().for_each(|name| publisher.register_pub(name).unwrap());
    publisher.wait_for_subscribers(&names[topics - 1], 1, PATIENCE).unwrap();
    for _ in 0..rounds {
        names.iter().for_each(|name| publisher.publish(name, &value).unwrap());
        (0..topics).for_each(|_| {
            assert!(matches!(receiver.recv_timeout(PATIENCE), Ok(Delivery::Message(_))))
        });
    }
    together(broker.as_ref())
}

/// Their publisher has gone by the time that the subscriber comes.
fn last_values(topics: usize) -> Usage {
    let (broker, publisher) = (broker(), node(true));
    for name in names(topics) {
        publisher.register_pub_with(&name, TopicOptions::new().keep_last(1).unwrap()).unwrap();
        publisher.publish(&name, [7; 64]).unwrap();
    }
    publisher.close().unwrap();
    let subscriber = node(true);
    let mut receiver = subscriber.receiver(TopicFilter::prefix("")).unwrap();
    (0..topics)
        .for_each(|_| assert!(matches!(receiver.recv_timeout(PATIENCE), Ok(Delivery::Message(_)))));
    Usage::of(broker.id())
}

fn between_sockets(endpoint: &str, mebibytes: usize) -> Usage {
    let (mut publisher, mut subscriber) = (Publisher::new().unwrap(), Subscriber::new().unwrap());
    subscriber.subscribe("").unwrap();
    subscriber.connect(publisher.bind(endpoint).unwrap()).unwrap();
    publisher.wait_for_subscribers("", 1, PATIENCE).unwrap();
    let message = vec![7; mebibytes * MIB];
    for _ in 0..3 {
        publisher.send(&message[..]).unwrap();
        assert!(subscriber.recv_timeout(PATIENCE).unwrap().message().is_some());
    }
    together(None)
}
