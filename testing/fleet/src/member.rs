//! One process of a fleet: it publishes its topic, checks the three that it gets, and reports when asked.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;
use std::{io, thread};

use fanwire::{Delivery, Node, NodeEvent, NodeId, NodeOptions};
use rustix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};

use crate::{topic, wanted};

pub(crate) const PORT: u16 = 7400;
/// Longer than any packet of discovery's, so that a firewall can tell data by its size.
pub(crate) const VALUE_BYTES: usize = 1300;
const PERIOD: Duration = Duration::from_millis(50);
/// The order to stop publishing. Any other line asks for a report.
pub(crate) const PAUSE: &str = "pause";

/// How a member ends.
pub type Outcome = Result<(), Box<dyn std::error::Error>>;

#[derive(Debug, Deserialize, Serialize)]
pub(crate) struct Orders {
    pub(crate) place: usize,
    pub(crate) seeds: Vec<String>,
}

/// What a member has seen. Others are known by their places, and times are those of [`now`].
#[derive(Debug, Default, Deserialize, Serialize)]
pub struct Report {
    /// The members that it lists.
    pub peers: Vec<usize>,
    /// Who left, and when.
    pub departures: Vec<(usize, Duration)>,
    /// When each publisher's first message came, and the number of its next.
    pub streams: BTreeMap<usize, (Duration, u64)>,
    /// Messages in gaps, out of order, repeated or altered.
    pub faults: u64,
}

/// The time on a clock that all processes share.
pub fn now() -> Duration {
    clock_gettime(ClockId::Monotonic).try_into().unwrap_or_default()
}

/// Follows the orders that a [`Fleet`](crate::Fleet) gives as the last argument, until standard input ends.
pub fn run(orders: &str) -> Outcome {
    let Orders { place, seeds } = serde_json::from_str(orders)?;
    let options =
        NodeOptions::new("fleet")?.name(&place.to_string())?.listen(format!("0.0.0.0:{PORT}"))?;
    let node = Node::with_options(seeds.iter().try_fold(options, NodeOptions::seed)?)?;
    let (report, paused) =
        (Arc::new(Mutex::new(Report::default())), Arc::new(AtomicBool::new(false)));
    let lock = || report.lock().expect("no thread panics");

    for topic in wanted(place) {
        let (report, mut next) = (Arc::clone(&report), BTreeMap::new());
        node.notify(topic.to_string(), move |delivery| {
            check(&delivery, &mut next, &mut report.lock().expect("no thread panics"))
        })?;
    }
    let (monitor, watched) = (node.monitor()?, Arc::clone(&report));
    thread::spawn(move || {
        while let Some(event) = monitor.recv() {
            // Both lists come from the events, so that a report never has a departure in only one.
            let mut report = watched.lock().expect("no thread panics");
            match event {
                NodeEvent::Joined { node, .. } => report.peers.extend(node.name.parse::<usize>()),
                NodeEvent::Left { node, .. } => {
                    let place = node.name.parse().expect("a member's name is its place");
                    report.peers.retain(|&peer| peer != place);
                    report.departures.push((place, now()));
                }
                _ => {}
            }
        }
    });
    let (own, publisher, is_paused) = (topic(place).to_string(), node.clone(), Arc::clone(&paused));
    node.register_pub(&own)?;
    thread::spawn(move || {
        for sequence in (0..).take_while(|_| !is_paused.load(Ordering::Relaxed)) {
            publisher.publish(&own, value(place, sequence)).expect("the topic is registered");
            thread::sleep(PERIOD);
        }
    });

    for line in io::stdin().lines() {
        if line? == PAUSE {
            paused.store(true, Ordering::Relaxed);
            continue;
        }
        println!("{}", serde_json::to_string(&*lock())?);
    }
    Ok(())
}

fn value(place: usize, sequence: u64) -> [u8; VALUE_BYTES] {
    let mut value = [sequence as u8; VALUE_BYTES];
    value[0] = place as u8;
    value
}

fn check(delivery: &Delivery, next: &mut BTreeMap<NodeId, u64>, report: &mut Report) {
    let message = match delivery {
        Delivery::Message(message) => message,
        Delivery::Gap(gap) => return report.faults += gap.lost(),
    };
    let (place, sequence) = (message.value()[0].into(), message.sequence());
    let is_next =
        next.insert(message.publisher(), sequence + 1).is_none_or(|next| next == sequence);
    report.faults += u64::from(!is_next || message.value() != value(place, sequence));
    report.streams.entry(place).or_insert((now(), 0)).1 = sequence + 1;
}
