//! The members that are nodes or brokers.

use std::time::Duration;

use fanwire::{
    Delivery, Error, Node, NodeEvent, NodeId, NodeOptions, SharedKey, TopicFilter, TopicOptions,
};
use fanwire_broker::{Broker, BrokerOptions, Notice};

use super::{Member, Outcome};
use crate::message::Stamp;
use crate::scene::{Role, Scene};
use crate::talk::{HISTORY_BYTES, Item, Orders, Source, Stream};
use crate::topics::Topics;

const RECOVERY: Duration = Duration::from_secs(4);

pub(super) fn start(member: &'static Member) -> Outcome {
    let role = member.orders.scene.cast()[member.orders.place].role;
    if role == Role::Broker {
        return serve(member);
    }
    let node = Node::with_options(options(&member.orders)?)?;
    let monitor = node.monitor()?;
    member.spawn(move |member| {
        while let Some(event) = monitor.recv() {
            note_event(member, &event);
        }
        Ok(())
    });
    match role.wants() {
        Some(topics) => subscribe(member, node, topics),
        None => publish(member, node),
    }
}

fn publish(member: &'static Member, node: Node) -> Outcome {
    let major = match member.orders.scene {
        Scene::Brokers => TopicOptions::new(),
        _ => TopicOptions::new().group("epgm://239.192.1.1:5555")?,
    };
    for topic in Topics::Major.node_topics() {
        node.register_pub_with(topic.name(), major.clone())?;
    }
    for topic in Topics::Minor.node_topics() {
        node.register_pub(topic.name())?;
    }
    let hot = node.topic_handle(Topics::Hot.name())?;
    member.spawn(move |member| {
        for topic in Topics::Both.node_topics() {
            node.wait_for_subscribers(topic.name(), member.awaited(topic), Duration::MAX)?;
        }
        member.publish(|stamp| match Topics::of_node(stamp.sequence) {
            Topics::Hot => hot.publish(stamp.node_value()),
            topic => node.publish(topic.name(), stamp.node_value()),
        })
    });
    Ok(())
}

/// The major topics are read in a loop, and all are taken by a callback.
fn subscribe(member: &'static Member, node: Node, wanted: Topics) -> Outcome {
    let filter = TopicFilter::prefix(wanted.name());
    let receiver = match wanted {
        Topics::Both => {
            node.notify(filter, move |delivery| note(member, wanted, &delivery))?;
            node.default_receiver()?
        }
        _ => node.receiver(filter)?,
    };
    member.spawn(move |member| {
        receiver.for_each(|delivery| note(member, wanted, &delivery));
        Err(format!("{node:?} has ended a subscription").into())
    });
    Ok(())
}

fn serve(member: &'static Member) -> Outcome {
    let mut broker = Broker::new(&BrokerOptions::default().queue_bytes(HISTORY_BYTES / 2)?)?;
    broker.bind(&endpoint(&member.orders, member.orders.place).parse()?)?;
    member.spawn(move |member| {
        loop {
            broker.run_for(Duration::from_secs(1), &mut |notice| match notice {
                Notice::Event(event) => note_event(member, &event),
                Notice::Trouble(text) => member.note_event(&text, false),
            })?;
        }
    });
    Ok(())
}

/// A publisher that is given up leaves a coarse gap with no count, which explains no loss on any single topic.
/// Any other coarse gap fails here, since no scene reaches the limits that allow one.
fn note(member: &Member, wanted: Topics, delivery: &Delivery) {
    let topics = Topics::named(delivery.topic()).filter(|&topic| wanted.includes(topic));
    let is_last_gap = matches!(delivery, Delivery::Gap(gap) if gap.is_coarse() && gap.lost() == 0);
    let topics = topics.or(is_last_gap.then_some(wanted));
    let topics = topics.unwrap_or_else(|| panic!("{delivery:?} is on no topic that is wanted"));
    let stream = |publisher: NodeId| Stream { source: Source::Node(publisher.into()), topics };
    match delivery {
        Delivery::Message(message) => {
            let stamp = Stamp::of_value(message.topic(), message.sequence(), message.value());
            member.note_message(stream(message.publisher()), stamp)
        }
        Delivery::Gap(gap) if gap.is_open() => member.note(stream(gap.publisher()), Item::Unknown),
        Delivery::Gap(gap) => member.note(stream(gap.publisher()), Item::Exact(gap.lost())),
    }
}

fn note_event(member: &Member, event: &NodeEvent) {
    member
        .note_event(event, matches!(event, NodeEvent::Left { .. } | NodeEvent::BrokerDown { .. }));
}

fn options(orders: &Orders) -> Result<NodeOptions, Error> {
    let (scene, bytes) = (orders.scene, HISTORY_BYTES * orders.load as usize);
    let options = NodeOptions::new("soak")?.name(&scene.name_of(orders.place))?;
    let options = options.history_bytes(bytes)?.queue_bytes(bytes)?.recovery(RECOVERY)?;
    if scene == Scene::MeshKey {
        return Ok(options.key(SharedKey::from_bytes([3; 32])));
    }
    let mut brokers = scene.places(|role| role == Role::Broker).into_iter();
    brokers.try_fold(options, |options, place| options.broker(endpoint(orders, place)))
}

fn endpoint(orders: &Orders, broker: usize) -> String {
    format!("tcp://{}:7500", orders.addresses[broker])
}
