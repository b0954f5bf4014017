//! Nodes and brokers that do not keep to the protocol.

use std::time::Instant;

use bytes::BufMut;
use fanwire_socket::Reason;

use super::failures::{Plan, STORM};
use super::network::Network;
use super::node::Node;
use super::world::World;
use super::{KIB, MIB, ROOMY, TIGHT, keeping, options, seeds, with_history};
use crate::discovery::Record;
use crate::options::Role;
use crate::outlet::Destination;
use crate::protocol::relay::{Circuit, ConnId, MAX_CLIENTS, Message, Parting, Register};
use crate::protocol::{BATCH, Item, Kind, Request, Subscribe};
use crate::relay::{Limits, Switch};
use crate::simulation::{damage, ms, unframe};
use crate::wire::Put;
use crate::{NodeId, NodeOptions, TopicFilter};

fn encode(message: Message<'_>) -> Vec<u8> {
    let mut frame = Vec::new();
    message.put(&mut frame);
    unframe(&frame).next().unwrap()
}

/// Real messages of both directions, with each kind about as often as any other.
fn recorded(seed: u64) -> Vec<Vec<u8>> {
    let mut world = Plan::start(seed, ROOMY, &options());
    world.recording = Some(Vec::new());
    world.register(0, "kept", keeping(3));
    world.publish(0, "kept", 5, 10);
    Plan { registrations: 0.02, subscriptions: 0.02, ..STORM }.run(&mut world, ms(2000), 20);
    world.vacate();
    let mut messages = world.recording.take().unwrap();
    messages.sort_by_key(|message| message[2]);
    let kinds = messages.chunk_by(|a, b| a[2] == b[2]);
    kinds.flat_map(|kind| kind.iter().cycle().take(100)).cloned().collect()
}

#[test]
fn damaged_messages_leave_a_switch_bounded_and_then_vacant() {
    for seed in seeds(5) {
        let (messages, mut world) = (recorded(seed), World::new(seed, 1, TIGHT));
        let (mut conns, mut now) = ([0; 4], world.now);
        let (switch, network) = (&mut world.brokers[0].switch, &world.network);
        for _ in 0..30_000 {
            now += ms(1);
            let node = world.random.usize(..4);
            if !switch.has(conns[node]) {
                conns[node] = join(switch, network, node, now);
            }
            switch.on_message(conns[node], &damage(&messages, &mut world.random), now);
            switch.flush(now);
            switch.take_reports();
        }
        conns.into_iter().for_each(|conn| switch.on_disconnect(conn, Reason::Closed, now));
        switch.flush(now);
        assert!(switch.is_vacant() && network.0.borrow().expulsions.len() > 100);
        assert!(network.0.borrow().peak < MIB);
    }
}

/// A node with one broker, on connection 1.
fn welcomed(now: Instant) -> Node {
    let mut node = Node::new(1, &with_history(4 * KIB), 0, now);
    node.take(1, &encode(Message::Welcome { broker: 7, largest: 0, age: ms(0) }), now);
    node
}

#[test]
fn damaged_messages_leave_a_client_working() {
    for seed in seeds(5) {
        let (messages, mut world) = (recorded(seed), World::new(seed, 0, ROOMY));
        let (mut node, mut now) = (welcomed(world.now), world.now);
        node.intake.subscribe(&TopicFilter::prefix(""), now).unwrap();
        node.outlet.register("b/1", Some(keeping(3)), now).unwrap();
        for index in 0..10_000 {
            now += ms(1);
            let conn = 1 + index / 500;
            if index % 500 == 0 {
                node.client.on_disconnect(conn - 1, &mut node.intake, now);
                node.take(
                    conn,
                    &encode(Message::Welcome { broker: conn, largest: 0, age: ms(0) }),
                    now,
                );
            }
            node.take(conn, &damage(&messages, &mut world.random), now);
            assert!(node.outlet.append("b/1", b"value", || now).unwrap());
            node.outlet.flush(now);
            node.turn(&world.network, ms(index), now);
        }
        assert!(node.bad_messages > 100 && node.stats().published == 10_000);
    }
}

/// A connection that the test speaks on, and whose node wants and offers `a`.
fn join(switch: &mut Switch<Network>, network: &Network, node: usize, now: Instant) -> ConnId {
    let conn = network.connect(node, 0, ms(0));
    let record =
        Record { subscribed: vec!["a".into()], ended: vec!["a".into()], ..Record::default() };
    let register = Register {
        node: NodeId(node as u64),
        version: 1,
        watches: false,
        is_gateway: false,
        largest: BATCH as u32,
        cluster: "",
        record: &record.encode(),
    };
    for message in [Message::Hello, Message::Register(register)] {
        switch.on_message(conn, &encode(message), now);
    }
    conn
}

/// Nodes 0 and 1, on connections 1 and 2, which read nothing. Node 1 has a circuit to node 0, in seat 0.
fn seated() -> World {
    let mut world = World::new(0, 1, Limits { largest: MIB, ..TIGHT });
    for node in 0..2 {
        join(&mut world.brokers[0].switch, &world.network, node, world.now);
    }
    say(&mut world, 2, Message::Ask { circuit: circuit(0, 1), request: b"" });
    say(&mut world, 1, Message::Seat { seat: 0, circuit: circuit(1, 1) });
    world
}

fn circuit(node: u64, serial: u64) -> Circuit {
    Circuit { node: NodeId(node), serial }
}

fn say(world: &mut World, conn: ConnId, message: Message<'_>) {
    world.brokers[0].switch.on_message(conn, &encode(message), world.now);
    world.brokers[0].switch.flush(world.now);
}

fn group(ranges: &[(u32, u32)], len: usize) -> Vec<u8> {
    let mut group = Vec::new();
    group.put_list(ranges, |out, &(first, count)| _ = (out.put_u32(first), out.put_u32(count)));
    group.put_value(&vec![0; len]);
    group
}

#[test]
fn bad_seats_and_ranges_expel_their_sender() {
    let groups = [
        group(&[(1, 1)], 0),
        group(&[(0, 2)], 0),
        group(&[(0, 1), (0, 1)], 0),
        group(&[(0, u32::MAX)], 0),
        group(&[(u32::MAX, u32::MAX)], 0),
        group(&[(0, 1)], 2 * MIB),
        group(&[(0, 1)], 0).repeat(3 * MAX_CLIENTS),
        vec![255; 12],
    ];
    let shares = groups.iter().map(|groups| Message::Share { urgent: false, groups });
    let seats = [2, u32::MAX].map(|seat| Message::Seat { seat, circuit: circuit(1, 1) });
    for message in shares.chain(seats) {
        let mut world = seated();
        say(&mut world, 1, message);
        assert_eq!(world.network.find(|conn| conn.is_expelled), [1]);
        assert!(world.network.0.borrow().peak < KIB);
    }
}

#[test]
fn a_batch_that_is_too_large_for_its_subscriber_is_not_passed_on() {
    let mut world = seated();
    say(&mut world, 1, Message::Share { urgent: false, groups: &group(&[(0, 1)], MIB) });
    assert!(world.network.0.borrow().peak < KIB);
}

#[test]
fn a_flood_of_words_cannot_get_another_node_expelled() {
    let floods: [fn(u64) -> Message<'static>; 3] = [
        |serial| Message::HangUp { circuit: circuit(0, serial), to_publisher: true },
        |serial| Message::HangUp { circuit: circuit(0, serial), to_publisher: false },
        |serial| Message::Ask { circuit: circuit(0, serial), request: &[0; 100] },
    ];
    for flood in floods {
        let mut world = seated();
        for serial in 0..600_000 {
            say(&mut world, 2, flood(serial));
            world.network.with(2, |conn| conn.down = Default::default());
        }
        assert!(world.network.find(|conn| conn.is_expelled).is_empty());
    }
}

#[test]
fn nor_can_plain_subscribers_that_come_and_go() {
    let mut world = World::new(0, 1, TIGHT);
    world.add(&NodeOptions { role: Role::Gateway, ..options() });
    let publisher = world.publisher(&options(), "a");
    world.idle(ms(500));
    for _ in 0..600_000 {
        world.brokers[0].switch.recount("");
        world.brokers[0].switch.flush(world.now);
    }
    assert!(world.network.0.borrow().peak < TIGHT.queue + KIB);
    world.recording = Some(Vec::new());
    world.network.0.borrow_mut().conns.values_mut().for_each(|conn| conn.down = Default::default());
    world.idle(ms(100));
    let crowd = encode(Message::Crowd { gateway: NodeId(0), count: 0, topic: "a" });
    assert_eq!(world.recording, Some(vec![crowd]), "node {publisher} is told once");
}

#[test]
fn a_node_that_asks_without_reading_is_expelled() {
    let mut world = seated();
    (0..500_000).for_each(|_| say(&mut world, 2, Message::Hello));
    assert_eq!(world.network.find(|conn| conn.is_expelled), [2]);
    assert!(world.network.0.borrow().peak < 10 * MIB);
}

#[test]
fn last_values_at_the_ends_of_their_ranges_harm_neither_end() {
    for sequence in [0, (1 << 63) - 2, (1 << 63) - 1, u64::MAX] {
        for (keep_last, count) in [(0, 3), (1, 3), (u32::MAX, 0), (u32::MAX, 50_000), (3, u32::MAX)]
        {
            let mut world = World::new(0, 1, TIGHT);
            let node = world.add(&options());
            let conn = join(&mut world.brokers[0].switch, &world.network, 1, world.now);
            let body = &vec![0; 4 * count.min(50_000) as usize];
            let item = Item { count, body, ..Item::empty(Kind::Run, u32::MAX, sequence) };
            say(
                &mut world,
                conn,
                Message::Keep {
                    publisher: NodeId(1),
                    age: std::time::Duration::MAX,
                    keep_last,
                    topic: "a",
                    item,
                },
            );
            say(&mut world, conn, Message::Leave);
            world.network.0.borrow_mut().conns.remove(&conn);
            world.nodes[node].intake.subscribe(&"a".into(), world.now).unwrap();
            world.idle(ms(300));
            assert!(world.nodes[node].stats().received <= keep_last.min(2000).into());
            world.vacate();
        }
    }
}

fn subscribe() -> Vec<u8> {
    let (subscriber, publisher, clock) = (NodeId(0), NodeId(1), ms(0));
    let (filters, positions) = (Vec::new(), vec![(u32::MAX, u64::MAX)]);
    Request::Subscribe(Subscribe {
        subscriber,
        publisher,
        largest: 0,
        version: 0,
        clock,
        filters,
        positions,
    })
    .body()
}

#[test]
fn a_broker_cannot_name_members_or_circuits_without_end() {
    let (now, network) = (Instant::now(), Network::default());
    let mut node = welcomed(now);
    let (request, record) = (&subscribe(), &Record::default().encode());
    for id in 0..2 * MAX_CLIENTS as u64 + 10 {
        node.take(1, &encode(Message::Member { node: NodeId(id), version: 0, record }), now);
        node.take(1, &encode(Message::Ask { circuit: circuit(id, u64::MAX), request }), now);
    }
    node.take(1, &encode(Message::Taken { bytes: u64::MAX }), now);
    node.turn(&network, ms(0), now);
    assert_eq!((node.bad_messages, node.stats().subscribers), (10, MAX_CLIENTS));
}

#[test]
fn a_goodbye_that_was_not_asked_for_is_refused() {
    let now = Instant::now();
    let mut node = welcomed(now);
    node.take(1, &encode(Message::Leave), now);
    assert!(node.bad_messages == 1 && !node.client.has_left());
}

#[test]
fn a_member_that_is_given_up_is_told_so_by_a_broker_that_has_yet_to_name_it() {
    let now = Instant::now();
    let (mut node, member, record) = (welcomed(now), NodeId(0), &Record::default().encode());
    let messages = [
        (1, Message::Member { node: member, version: 0, record }),
        (1, Message::Listed { version: 0 }),
        (2, Message::Welcome { broker: 8, largest: 0, age: ms(0) }),
        (2, Message::Ask { circuit: circuit(0, 1), request: &subscribe() }),
        (1, Message::Gone { node: member, parting: Parting::Silence }),
    ];
    messages.into_iter().for_each(|(conn, message)| node.take(conn, &encode(message), now));
    node.client.dial(&mut node.intake, now, || (ms(0), now));
    node.client.serve(&mut node.outlet, || (ms(0), now));
    let hang_up = encode(Message::HangUp { circuit: circuit(0, 1), to_publisher: false });
    assert_eq!(node.outlet.wire().0.last(), Some(&(Destination::Broker(2), hang_up)));
}
