//! The members that are nodes, recorders or brokers.

use std::time::{Duration, Instant};

use fanwire::{
    Delivery, Error, Node, NodeEvent, NodeId, NodeOptions, Overflow, Position, SharedKey,
    TopicFilter, TopicOptions,
};
use fanwire_broker::{Broker, BrokerOptions, Notice};
use fanwire_recording::record::{RecordOptions, Recorder};

use super::{Member, Outcome, services};
use crate::message::{node_value, verify_node_value};
use crate::protocol::{Config, HISTORY_BYTES, Item, Source, Stream};
use crate::scenario::{Role, Scenario};
use crate::topics::Topics;

const RECOVERY: Duration = Duration::from_secs(4);
const POSITION_PERIOD: Duration = Duration::from_millis(150);

pub(super) fn start(member: &'static Member) -> Outcome {
    let role = member.config.role();
    if role == Role::Broker {
        return serve(member);
    }
    let options = options(&member.config)?;
    let node = if role == Role::Recorder {
        record(member, options)?
    } else {
        Node::with_options(options)?
    };
    let monitor = node.monitor()?;
    member.spawn(move |member| {
        while let Some(event) = monitor.recv() {
            record_event(member, &event);
        }
        Ok(())
    });
    if member.config.scenario.has_services() && role.subscribes() {
        services::do_jobs(member, node.clone())?;
    } else if member.config.scenario.has_services() {
        let ledger = services::send_jobs(member, node.clone())?;
        member.ledger.get_or_init(|| ledger);
    }
    match role.wants() {
        Some(topics) if member.config.scenario == Scenario::Recorded => {
            catch_up(member, node, topics)
        }
        Some(topics) => subscribe(member, node, topics),
        None if role == Role::Recorder => Ok(()),
        None => publish(member, node),
    }
}

fn publish(member: &'static Member, node: Node) -> Outcome {
    let major = match member.config.scenario {
        Scenario::Brokers | Scenario::Recorded => TopicOptions::new(),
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
        for topic in Topics::All.node_topics() {
            node.wait_for_subscribers(
                topic.name(),
                member.awaited_subscribers(topic),
                Duration::MAX,
            )?;
        }
        member.publish(|stamp| match Topics::of_node(stamp.sequence) {
            Topics::Hot => hot.publish(node_value(stamp)),
            topic => node.publish(topic.name(), node_value(stamp)),
        })
    });
    Ok(())
}

/// A subscriber of all topics receives by a callback, and any other by reading a receiver in a loop.
fn subscribe(member: &'static Member, node: Node, wanted: Topics) -> Outcome {
    let filter = match wanted {
        Topics::Major if member.config.scenario.has_services() => TopicFilter::pattern("a/*"),
        _ => TopicFilter::prefix(wanted.name()),
    };
    let receiver = match wanted {
        Topics::All => {
            node.notify(filter, move |delivery| record_delivery(member, wanted, &delivery))?;
            node.default_receiver()?
        }
        _ => node.receiver(filter)?,
    };
    member.spawn(move |member| {
        for delivery in receiver {
            record_delivery(member, wanted, &delivery);
        }
        Err(format!("{node:?} has ended a subscription").into())
    });
    Ok(())
}

/// Reports the deliveries together with the position after them, which the next subscriber in this seat starts from.
fn catch_up(member: &'static Member, node: Node, wanted: Topics) -> Outcome {
    let start = member.config.position.as_deref().map_or(Ok(Position::live()), str::parse)?;
    let mut receiver = node.catch_up(TopicFilter::prefix(wanted.name()), start)?;
    member.spawn(move |member| {
        loop {
            let start = Instant::now();
            member.consistently(|| {
                while let Some(left) = POSITION_PERIOD.checked_sub(start.elapsed()) {
                    match receiver.recv_timeout(left) {
                        Ok(delivery) => record_delivery(member, wanted, &delivery),
                        Err(Error::Timeout) => {}
                        Err(error) => return Err(format!("{node:?}: {error}")),
                    }
                }
                member.report().position = receiver.position().as_ref().map(Position::to_string);
                Ok(())
            })?;
            // The thread that reports gets its turn at the lock.
            std::thread::sleep(Duration::from_millis(1));
        }
    });
    Ok(())
}

fn record(member: &'static Member, options: NodeOptions) -> Result<Node, Error> {
    let files = RecordOptions {
        rotate_bytes: 32 << 20,
        retain_bytes: Some(2 << 30),
        ..RecordOptions::default()
    };
    let mut recorder = Recorder::open(&member.config.folder, vec![TopicFilter::prefix("")], files)?;
    let node = recorder.join(options.overflow(Overflow::Block)?)?;
    member.spawn(move |member| {
        Ok(recorder.run(None, || false, |notice| member.record_event(&notice)).map(drop)?)
    });
    Ok(node)
}

fn serve(member: &'static Member) -> Outcome {
    let mut broker = Broker::new(&BrokerOptions::default().queue_bytes(HISTORY_BYTES / 2)?)?;
    broker.bind(&endpoint(&member.config, member.config.seat).parse()?)?;
    member.spawn(move |member| {
        loop {
            broker.run_for(Duration::from_secs(1), &mut |notice| match notice {
                Notice::Event(event) => record_event(member, &event),
                Notice::Trouble(text) => member.record_event(&text),
            })?;
        }
    });
    Ok(())
}

/// Records a message or a gap.
///
/// When a node gives a publisher up, it reports a coarse gap with no count. That gap explains no loss on any
/// single topic. Any other coarse gap is a failure, since no scenario reaches the limits that allow one.
fn record_delivery(member: &Member, wanted: Topics, delivery: &Delivery) {
    if wanted == Topics::All && delivery.topic() == services::JOBS {
        return;
    }
    let is_final_gap = matches!(delivery, Delivery::Gap(gap) if gap.is_coarse() && gap.lost() == 0);
    let topics = match Topics::named(delivery.topic()) {
        Some(topic) if wanted.includes(topic) => topic,
        _ if is_final_gap => wanted,
        _ => panic!("{delivery:?} is on no topic that is wanted"),
    };
    let stream = |publisher: NodeId| Stream { source: Source::Node(publisher.into()), topics };
    match delivery {
        Delivery::Message(message) => {
            let stamp = verify_node_value(message.topic(), message.sequence(), message.value());
            member.record_message(stream(message.publisher()), stamp)
        }
        Delivery::Gap(gap) if gap.is_open() => {
            // A counted gap that still waits in the queue when its publisher is given up becomes part of the open one.
            if gap.lost() > 0 {
                member.record(stream(gap.publisher()), Item::ExactGap(gap.lost()));
            }
            member.record(stream(gap.publisher()), Item::UnknownGap)
        }
        Delivery::Gap(gap) => member.record(stream(gap.publisher()), Item::ExactGap(gap.lost())),
    }
}

fn record_event(member: &Member, event: &NodeEvent) {
    match event {
        NodeEvent::Left { .. } | NodeEvent::BrokerDown { .. } => member.record_departure(event),
        _ => member.record_event(event),
    }
}

fn options(config: &Config) -> Result<NodeOptions, Error> {
    let scenario = config.scenario;
    let bytes = HISTORY_BYTES * config.load as usize;
    let options = NodeOptions::new("soak")?.name(&scenario.name_of(config.seat))?;
    let options = options.history_bytes(bytes)?.queue_bytes(bytes)?.recovery(RECOVERY)?;
    if scenario == Scenario::MeshKey {
        return Ok(options.key(SharedKey::load(&config.key_file)?));
    }
    let mut brokers = scenario.seats_where(|role| role == Role::Broker).into_iter();
    brokers.try_fold(options, |options, seat| options.broker(endpoint(config, seat)))
}

fn endpoint(config: &Config, broker: usize) -> String {
    format!("tcp://{}:7500", config.addresses[broker])
}
