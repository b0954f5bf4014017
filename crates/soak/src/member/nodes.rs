//! The members that are nodes or brokers.

use std::time::Duration;

use fanwire::{
    Delivery, Error, Node, NodeEvent, NodeOptions, SharedKey, TopicFilter, TopicOptions,
};
use fanwire_broker::{Broker, BrokerOptions, Notice};

use super::{Member, Outcome};
use crate::message::{Stamp, Topics};
use crate::scene::{Role, Scene};
use crate::talk::{Item, Orders, Source, Stream};

/// About eight seconds of a publisher's messages, so that only the longer faults cost any.
const HISTORY_BYTES: usize = 4 << 20;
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
    node.register_pub_with(Topics::Major.name(), major)?;
    node.register_pub(Topics::Minor.name())?;
    member.spawn(move |member| {
        for topic in [Topics::Major, Topics::Minor] {
            node.wait_for_subscribers(topic.name(), member.awaited(topic), Duration::MAX)?;
        }
        member.publish(|stamp| node.publish(Topics::of(stamp.sequence).name(), stamp.value()))
    });
    Ok(())
}

/// One topic is read in a loop, and both are taken by a callback.
fn subscribe(member: &'static Member, node: Node, topics: Topics) -> Outcome {
    let receiver = match topics {
        Topics::Both => {
            node.notify(TopicFilter::prefix(""), move |delivery| note(member, &delivery))?;
            node.default_receiver()?
        }
        _ => node.receiver(topics.name())?,
    };
    member.spawn(move |member| {
        receiver.for_each(|delivery| note(member, &delivery));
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

fn note(member: &Member, delivery: &Delivery) {
    let is_major = delivery.topic() == Topics::Major.name();
    let topics = if is_major { Topics::Major } else { Topics::Minor };
    let stream = |publisher| Stream { source: Source::Node(format!("{publisher}")), topics };
    match delivery {
        Delivery::Message(message) => {
            let stamp = Stamp::of_value(message.topic(), message.sequence(), message.value());
            member.note_message(stream(message.publisher()), stamp)
        }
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
