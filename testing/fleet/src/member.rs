//! One process of a fleet. It publishes its topic, checks the three that it receives, and reports when asked.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread;
use std::time::Duration;

use fanwire::{Delivery, Node, NodeEvent, NodeId, NodeOptions};
use fanwire_workload::Stamp;
use fanwire_workload::clock::now;
use fanwire_workload::worker::{Parent, send_to_parent};
use serde::{Deserialize, Serialize};

use crate::{published_topic, wanted_topics};

pub(crate) const PORT: u16 = 7400;
/// A value is longer than any discovery packet, so that a firewall rule can recognise data by its size.
pub(crate) const VALUE_BYTES: usize = 1300;
const PERIOD: Duration = Duration::from_millis(50);

/// The result of running a member.
pub type Outcome = Result<(), Box<dyn std::error::Error>>;

/// The first message that the fleet sends to a member.
#[derive(Debug, Deserialize, Serialize)]
pub(crate) struct Config {
    pub(crate) index: usize,
    pub(crate) seeds: Vec<String>,
}

/// Each later message that the fleet sends to a member.
#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
pub(crate) enum Command {
    Report,
    StopPublishing,
}

/// What a member has seen. It names other members by their indexes, and its times come from [`now`].
#[derive(Debug, Default, Deserialize, Serialize)]
pub struct Report {
    /// The members that it lists, in ascending order.
    pub peers: Vec<usize>,
    /// Each member that has left, and the time at which it did.
    pub departures: Vec<(usize, Duration)>,
    /// The progress of each publisher that it has received from.
    pub streams: BTreeMap<usize, Stream>,
    /// How many messages were lost, out of order, repeated or altered.
    pub bad_messages: u64,
}

/// The messages that a member has received from one publisher. A later state compares as greater.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq, PartialOrd, Serialize)]
pub struct Stream {
    /// When the first message arrived.
    pub first_arrival: Duration,
    /// The sequence number of the latest message.
    pub last_sequence: u64,
}

/// Runs a member of the [`Fleet`](crate::Fleet) that has started this process. The process ends with the fleet.
pub fn run() -> Outcome {
    let parent = Parent::connect()?;
    let Config { index, seeds } = parent.recv()?;
    let options =
        NodeOptions::new("fleet")?.name(&index.to_string())?.listen(format!("0.0.0.0:{PORT}"))?;
    let node = Node::with_options(seeds.iter().try_fold(options, NodeOptions::seed)?)?;
    let report = Arc::new(Mutex::new(Report::default()));
    let is_stopped = Arc::new(AtomicBool::new(false));

    for topic in wanted_topics(index) {
        let report = Arc::clone(&report);
        let mut next_sequences = BTreeMap::new();
        node.notify(topic.to_string(), move |delivery| {
            lock(&report).record_delivery(&delivery, &mut next_sequences)
        })?;
    }
    watch_members(&node, Arc::clone(&report))?;
    publish(node.clone(), index, Arc::clone(&is_stopped))?;

    loop {
        match parent.recv()? {
            Command::Report => send_to_parent(&*lock(&report))?,
            Command::StopPublishing => is_stopped.store(true, Ordering::Relaxed),
        }
    }
}

/// Starts a thread that records who joins and who leaves.
fn watch_members(node: &Node, report: Arc<Mutex<Report>>) -> Outcome {
    let monitor = node.monitor()?;
    thread::spawn(move || {
        while let Some(event) = monitor.recv() {
            lock(&report).record_event(&event);
        }
    });
    Ok(())
}

/// Starts a thread that publishes the member's topic until it is stopped.
fn publish(node: Node, index: usize, is_stopped: Arc<AtomicBool>) -> Outcome {
    let topic = published_topic(index).to_string();
    node.register_pub(&topic)?;
    thread::spawn(move || {
        let mut value = [0; VALUE_BYTES];
        for sequence in (0..).take_while(|_| !is_stopped.load(Ordering::Relaxed)) {
            Stamp { publisher: index as u32, sequence, sent: now() }.fill(&mut value);
            node.publish(&topic, value).expect("the topic is registered");
            thread::sleep(PERIOD);
        }
    });
    Ok(())
}

fn lock(report: &Mutex<Report>) -> MutexGuard<'_, Report> {
    report.lock().expect("no thread panics")
}

impl Report {
    /// Peers and departures both come from the events, so that the two lists always agree.
    fn record_event(&mut self, event: &NodeEvent) {
        match event {
            NodeEvent::Joined { node, .. } => {
                self.peers.push(node.name.parse().expect("a member's name is its index"));
                self.peers.sort_unstable();
            }
            NodeEvent::Left { node, .. } => {
                let index = node.name.parse().expect("a member's name is its index");
                self.peers.retain(|&peer| peer != index);
                self.departures.push((index, now()));
            }
            _ => {}
        }
    }

    fn record_delivery(&mut self, delivery: &Delivery, next_sequences: &mut BTreeMap<NodeId, u64>) {
        let message = match delivery {
            Delivery::Message(message) => message,
            Delivery::Gap(gap) => {
                self.bad_messages += gap.lost();
                return;
            }
        };
        let sequence = message.sequence();
        let expected = next_sequences.insert(message.publisher(), sequence + 1);
        let Some(stamp) = Stamp::verify(message.value()) else {
            self.bad_messages += 1;
            return;
        };
        if stamp.sequence != sequence || expected.is_some_and(|expected| expected != sequence) {
            self.bad_messages += 1;
        }
        let first = Stream { first_arrival: now(), last_sequence: sequence };
        self.streams.entry(stamp.publisher as usize).or_insert(first).last_sequence = sequence;
    }
}
