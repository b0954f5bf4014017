//! Nodes and brokers that do not keep to the protocol.

use std::task::Waker;
use std::time::{Duration, Instant, SystemTime};

use bytes::BufMut;
use fanwire_core::Reason;

use super::node::Sent;
use super::storms::Storm;
use super::world::World;
use super::{
    FOREVER, KIB, MIB, TIGHT, blocking, keeping, ms, options, seeds, unframe, with_history,
};
use fanwire_broker::switch::Limits;
use fanwire_node_proto::discovery::{Change, Member, Offer, Record};
use fanwire_node_proto::encoding::Put;
use fanwire_node_proto::make::node_id;
use fanwire_node_proto::protocol::item::{Item, Open};
use fanwire_node_proto::protocol::relay::{
    Circuit, Departure, Keep, MAX_CLIENTS, Message, Register, Revision,
};
use fanwire_node_proto::protocol::request::{Hello, Request, Subscribe};
use fanwire_node_proto::protocol::{BATCH, Batch, ConnId, Head, MAX_WINDOW, record};
use fanwire_node_proto::{
    Config, ConnKey, Core, NodeId, NodeStats, Now, Output, Publisher, Role, TopicFilter, TopicKey,
};

/// A message with a few bytes changed, or cut short, or all noise after its kind.
fn damage(messages: &[Vec<u8>], random: &mut fastrand::Rng) -> Vec<u8> {
    let mut message = messages[random.usize(..messages.len())].clone();
    for _ in 0..random.usize(..4) {
        let place = random.usize(..message.len());
        message[place] = [0, 1, 2, 127, 255, random.u8(..)][random.usize(..6)];
    }
    match random.u8(..16) {
        0 => message.truncate(random.usize(..message.len())),
        1 => random.fill(&mut message[3..]),
        _ => {}
    }
    message
}

/// Real messages of both directions, with each kind about as often as any other.
fn recorded(seed: u64, brokers: usize) -> Vec<Vec<u8>> {
    let storm = Storm {
        size: 20,
        large: 0.0,
        registrations: 0.02,
        subscriptions: 0.02,
        ..Storm::default()
    };
    let mut world = storm.start(seed, brokers);
    world.recording = Some(Vec::new());
    world.register(0, "kept", keeping(3));
    world.publish(0, "kept", 5, 10);
    storm.run(&mut world, ms(2000));
    world.vacate();
    let mut messages = world.recording.take().unwrap();
    messages.sort_by_key(|message| message[2]);
    let kinds = messages.chunk_by(|a, b| a[2] == b[2]);
    kinds.flat_map(|kind| kind.iter().cycle().take(100)).cloned().collect()
}

/// A node whose peers the test plays.
struct Lone {
    core: Core,
    publisher: Publisher<Sent>,
    now: Instant,
    outputs: Vec<Output>,
}

impl Lone {
    const ID: NodeId = node_id(1);

    fn new(config: &Config) -> Self {
        let now = Instant::now();
        let core = Core::new(Self::ID, config, Waker::noop().clone(), now);
        Self {
            core,
            publisher: Publisher::new(Self::ID, config, Sent::default(), now),
            now,
            outputs: Vec::new(),
        }
    }

    /// With one broker, on connection 1.
    fn welcomed() -> Self {
        let mut node = Self::new(&Config { uses_brokers: true, ..with_history(4 * KIB) });
        node.take(1, Message::Welcome { broker: 7, largest: 0, age: ms(0) });
        node
    }

    fn take(&mut self, conn: ConnId, message: Message<'_>) {
        self.core.on_message(ConnKey::Dialled(conn), &message.body(), self.now);
    }

    fn turn(&mut self) {
        self.now += ms(1);
        self.outputs.clear();
        self.publisher.transport().frames.clear();
        for _ in 0..2 {
            self.core.turn(self.now);
            self.outputs.extend(std::iter::from_fn(|| self.core.poll_output()));
            self.core.serve(&mut self.publisher, self.now);
        }
    }

    fn publish(&mut self, topic: &str) {
        let now = Now { instant: self.now, time: SystemTime::UNIX_EPOCH };
        assert!(self.publisher.append(topic, b"value", now).unwrap());
        self.publisher.flush(self.now);
    }

    fn stats(&mut self) -> NodeStats {
        self.core.stats(&mut self.publisher, self.now)
    }
}

#[test]
fn damaged_messages_leave_a_switch_bounded_and_then_vacant() {
    for seed in seeds(3) {
        let messages = recorded(seed, 3);
        let mut world = World::new(seed, 1, TIGHT);
        let mut conns = [0; 4];
        for _ in 0..30_000 {
            world.now += ms(1);
            let node = world.random.usize(..4);
            if !world.brokers[0].switch.has(conns[node]) {
                conns[node] = join(&mut world, node as u64);
            }
            world.brokers[0].switch.on_message(
                conns[node],
                &damage(&messages, &mut world.random),
                world.now,
            );
            world.brokers[0].turn(world.now);
        }
        let switch = &mut world.brokers[0].switch;
        for conn in conns {
            switch.on_disconnect(conn, Reason::Closed, world.now);
        }
        switch.flush(world.now);
        assert!(
            switch.is_vacant() && switch.ports().expelled.len() > 100 && switch.ports().peak < MIB
        );
    }
}

#[test]
fn damaged_messages_from_a_broker_leave_a_node_working() {
    for seed in seeds(3) {
        let messages = recorded(seed, 3);
        let mut node = Lone::welcomed();
        let mut random = fastrand::Rng::with_seed(seed);
        node.core.subscribe(&TopicFilter::prefix(""), node.now).unwrap();
        node.publisher.register("b/1", Some(keeping(3)), node.now).unwrap();
        for index in 0..10_000 {
            let conn = 2 + index / 500;
            if index % 500 == 0 {
                node.core.on_disconnect(ConnKey::Dialled(conn - 1), node.now);
                node.take(conn, Message::Welcome { broker: conn, largest: 0, age: ms(0) });
            }
            node.core.on_message(ConnKey::Dialled(conn), &damage(&messages, &mut random), node.now);
            node.publish("b/1");
            node.turn();
        }
        assert!(node.stats().bad_messages > 100 && node.stats().published == 10_000);
    }
}

#[test]
fn damaged_requests_leave_a_publisher_working() {
    for seed in seeds(3) {
        let messages = recorded(seed, 0);
        let mut random = fastrand::Rng::with_seed(seed);
        let mut node = Lone::new(&with_history(4 * KIB));
        node.publisher.register("b/1", Some(keeping(3)), node.now).unwrap();
        for index in 0..20_000 {
            let conn_key = ConnKey::Accepted(index / 100);
            if index % 100 == 0 {
                let hello = Hello {
                    subscriber: node_id(2),
                    publisher: Lone::ID,
                    largest: 0,
                    is_patient: false,
                };
                node.core.on_message(conn_key, &Request::Hello(hello).body(), node.now);
            }
            node.core.on_message(conn_key, &damage(&messages, &mut random), node.now);
            node.publish("b/1");
            node.turn();
        }
        let stats = node.stats();
        assert!(
            stats.bad_messages > 100 && stats.transmitted > 100 && stats.published == 20_000,
            "{stats:?}"
        );
    }
}

#[test]
fn a_publisher_that_ignores_the_window_cannot_swell_a_blocking_queue() {
    let mut node = Lone::new(&blocking(MIB));
    let publisher = node_id(2);
    node.core.subscribe(&"a".into(), node.now).unwrap();
    let record = Record {
        published: vec![Offer { topic: "a".into(), keep_last: 0, group: "".into() }],
        ..Record::default()
    };
    let member = Member {
        addresses: vec![([10, 0, 0, 2], 1).into()],
        ..Member::without_address(publisher, record.into())
    };
    node.core.on_change(Change::Present(member), false, node.now);
    node.turn();
    node.core.on_connect(1, &"tcp://10.0.0.2:1".parse().unwrap(), node.now);
    let mut records = Vec::new();
    let open = Open {
        start: (TopicKey(0), 0),
        kept: 0,
        newest: 0,
        keep_last: 0,
        is_late: false,
        goes_on: false,
        version: 1,
        name: "a",
    };
    for _ in 0..100 {
        record::put(&mut records, 0, &[0; 1000]);
    }
    for item in [Item::Unknown, Item::Open(open)]
        .into_iter()
        .chain([Item::Records { time: 0, records: &records }; 1000])
    {
        let mut items = Vec::new();
        let mut frame = Vec::new();
        item.put(&mut items);
        Batch { publisher, head: Head::default(), group: None, items: &items, buffer: None }
            .put(&mut frame);
        node.turn();
        node.core.on_message(ConnKey::Dialled(1), &unframe(&frame).next().unwrap(), node.now);
    }
    let stats = node.stats();
    assert!(
        (MAX_WINDOW..3 * MAX_WINDOW).contains(&(stats.received * 1000)) && stats.bad_messages > 800,
        "{stats:?}"
    );
}

/// A connection that the test speaks on and never reads, and whose node wants and offers `a`.
fn join(world: &mut World, node: u64) -> ConnId {
    let host = world.network.borrow_mut().add_host();
    let conn = world.network.borrow_mut().connect(host, 0, [FOREVER; 2]).unwrap();
    let record =
        Record { subscribed: vec!["a".into()], ended: vec!["a".into()], ..Record::default() };
    let node = node_id(node);
    let largest = BATCH as u32;
    let deltas = &record.encode();
    let record = Revision { to: 1, deltas, ..Revision::default() };
    let register =
        Register { node, watches: false, is_gateway: false, largest, cluster: "", record };
    for message in [Message::Hello, Message::Register(register)] {
        world.brokers[0].switch.on_message(conn, &message.body(), world.now);
    }
    conn
}

/// Nodes 0 and 1, on connections 1 and 2. Node 1 has a circuit to node 0, in alias 0.
fn with_circuit() -> World {
    let mut world = World::new(0, 1, Limits { largest: MIB, ..TIGHT });
    for node in 0..2 {
        join(&mut world, node);
    }
    say(&mut world, 2, Message::Ask { circuit: circuit(0, 1), request: b"" });
    say(&mut world, 1, Message::Alias { alias: 0, circuit: circuit(1, 1) });
    world
}

fn circuit(node: u64, serial: u64) -> Circuit {
    Circuit { node: node_id(node), serial }
}

fn say(world: &mut World, conn: ConnId, message: Message<'_>) {
    world.brokers[0].switch.on_message(conn, &message.body(), world.now);
    world.brokers[0].turn(world.now);
}

fn group(ranges: &[(u32, u32)], len: usize) -> Vec<u8> {
    let mut group = Vec::new();
    group.put_list(ranges, |out, &(first, count)| _ = (out.put_u32(first), out.put_u32(count)));
    group.put_value(&vec![0; len]);
    group
}

#[test]
fn bad_aliases_and_ranges_and_overlong_shares_expel_their_sender() {
    let parts = [
        group(&[(1, 1)], 0),
        group(&[(0, 2)], 0),
        group(&[(0, 1), (0, 1)], 0),
        group(&[(0, u32::MAX)], 0),
        group(&[(u32::MAX, u32::MAX)], 0),
        group(&[(0, 1)], 4 * MIB + 256 * KIB),
        group(&[(0, 1)], 0).repeat(3 * MAX_CLIENTS),
        vec![255; 12],
    ];
    let shares = parts.iter().map(|parts| Message::Share { head: Head::default(), parts });
    let aliases = [2, u32::MAX].map(|alias| Message::Alias { alias, circuit: circuit(1, 1) });
    for message in shares.chain(aliases) {
        let mut world = with_circuit();
        say(&mut world, 1, message);
        assert_eq!(world.brokers[0].switch.ports().expelled, [1]);
        assert!(world.peak() < KIB);
    }
}

#[test]
fn a_flood_of_control_messages_cannot_get_another_node_expelled() {
    let floods: [fn(u64) -> Message<'static>; 3] = [
        |serial| Message::HangUp { circuit: circuit(0, serial), to_publisher: true },
        |serial| Message::HangUp { circuit: circuit(0, serial), to_publisher: false },
        |serial| Message::Ask { circuit: circuit(0, serial), request: &[0; 100] },
    ];
    for flood in floods {
        let mut world = with_circuit();
        for serial in 0..600_000 {
            say(&mut world, 2, flood(serial));
        }
        assert!(!world.brokers[0].switch.ports().expelled.contains(&1));
    }
}

#[test]
fn plain_subscribers_that_come_and_go_cannot_get_a_node_expelled() {
    let mut world = World::new(0, 1, TIGHT);
    world.add(&Config { role: Role::Gateway, ..options() });
    world.publisher(&options(), "a");
    world.idle(ms(500));
    world.recording = Some(Vec::new());
    for _ in 0..600_000 {
        world.brokers[0].switch.recount("");
        world.brokers[0].turn(world.now);
    }
    assert!(world.peak() < TIGHT.queue + KIB);
    let count = Message::PlainCount { gateway: world.nodes[0].id, count: 0, topic: "a" }.body();
    let queued = world.peak() / count.len();
    world.idle(ms(100));
    assert_eq!(
        world.recording,
        Some(vec![count; queued + 1]),
        "all that found no room is told once"
    );
}

#[test]
fn a_node_that_asks_without_reading_is_expelled() {
    let mut world = with_circuit();
    for _ in 0..500_000 {
        say(&mut world, 2, Message::Hello);
    }
    assert_eq!(world.brokers[0].switch.ports().expelled, [2]);
    assert!(world.peak() < 10 * MIB);
}

#[test]
fn last_values_at_the_ends_of_their_ranges_harm_neither_end() {
    for sequence in [0, (1 << 63) - 2, (1 << 63) - 1, u64::MAX] {
        for (keep_last, count) in [(0, 3), (1, 3), (u32::MAX, 0), (u32::MAX, 50_000)] {
            let mut world = World::new(0, 1, TIGHT);
            let node = world.add(&options());
            let conn = join(&mut world, 1);
            let start = (TopicKey(u64::MAX), sequence);
            let values = &vec![0; 12 * count];
            let keep = Keep {
                publisher: node_id(1),
                age: Duration::MAX,
                keep_last,
                topic: "a",
                start,
                values,
            };
            say(&mut world, conn, Message::Keep(keep));
            say(&mut world, conn, Message::Leave);
            world.nodes[node].core.subscribe(&"a".into(), world.now).unwrap();
            world.idle(ms(300));
            assert!(world.stats(node).received <= keep_last.min(count as u32).into());
            world.vacate();
        }
    }
}

/// A node's hello and first filters on a circuit.
fn subscribe(node: &mut Lone, conn: ConnId, circuit: Circuit) {
    let hello = Request::Hello(Hello {
        subscriber: circuit.node,
        publisher: Lone::ID,
        largest: 0,
        is_patient: false,
    });
    for request in [hello, Request::Subscribe(Subscribe::default())] {
        node.take(conn, Message::Ask { circuit, request: &request.body() });
    }
}

#[test]
fn a_broker_cannot_name_members_or_circuits_without_end() {
    let mut node = Lone::welcomed();
    let record = &Record::default().encode();
    for id in 2..2 * MAX_CLIENTS as u64 + 12 {
        node.take(
            1,
            Message::Member {
                node: node_id(id),
                record: Revision { deltas: record, ..Revision::default() },
            },
        );
        subscribe(&mut node, 1, circuit(id, u64::MAX));
    }
    node.take(1, Message::Taken { bytes: u64::MAX });
    node.turn();
    assert_eq!((node.stats().bad_messages, node.stats().subscribers), (10, MAX_CLIENTS));
}

#[test]
fn a_goodbye_that_was_not_asked_for_is_refused() {
    let mut node = Lone::welcomed();
    node.take(1, Message::Leave);
    node.turn();
    assert_eq!(node.stats().bad_messages, 1);
    assert!(!node.outputs.iter().any(|output| matches!(output, Output::Closed(..))));
}

#[test]
fn a_member_that_is_given_up_is_told_so_by_a_broker_that_has_yet_to_name_it() {
    let mut node = Lone::welcomed();
    let member = node_id(0);
    let record = &Record::default().encode();
    node.take(
        1,
        Message::Member {
            node: member,
            record: Revision { deltas: record, ..Revision::default() },
        },
    );
    node.take(1, Message::Listed { version: 0 });
    node.take(2, Message::Welcome { broker: 8, largest: 0, age: ms(0) });
    subscribe(&mut node, 2, circuit(0, 1));
    node.take(1, Message::Gone { node: member, departure: Departure::Silence });
    node.turn();
    let hang_up = Message::HangUp { circuit: circuit(0, 1), to_publisher: false }.encode();
    assert!(
        matches!(node.publisher.transport().frames.last(), Some((Some(2), frames)) if frames.ends_with(&hang_up))
    );
}
