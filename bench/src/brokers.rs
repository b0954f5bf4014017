//! The rows of many nodes at brokers.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use fanwire::{Node, NodeEvent, NodeId, NodeOptions, Receiver};
use fanwire_workload::worker::{Signal, Worker};
use fanwire_workload::{Stamp, clock};

use crate::job::TIMEOUT;
use crate::metric::{Measurements, Metric};
use crate::usage::{cpu_ns_of, peak_memory_mib, traffic};

const PUBLISHERS: usize = 90;
const PERIOD: Duration = Duration::from_millis(10);
/// The length of each phase: before the traffic is counted, while it is counted, and after each fault.
const PHASE: Duration = Duration::from_secs(1);
const IDLE_NODES: usize = 2000;
const VALUE_BYTES: usize = 64;
const IDLE: Duration = Duration::from_secs(15);

/// A broker that runs in a process of its own.
pub struct Broker {
    /// Where it listens.
    pub endpoint: String,
    /// Its process.
    pub worker: Worker,
}

/// Counts the traffic of each of three brokers, then kills the first and freezes the second.
pub fn outages(brokers: &mut [Broker]) -> Result<Measurements> {
    let options = options_once_listening(brokers)?;
    let subscriber = Node::with_options(options.clone())?;
    let mut timer = PauseTimer { receiver: subscriber.receiver("t")?, streams: HashMap::new() };
    let publisher = |_| {
        let node = Node::with_options(options.clone())?;
        node.register_pub("t").map(|()| node)
    };
    let publishers = (0..PUBLISHERS).map(publisher).collect::<Result<Vec<_>, _>>()?;
    let is_over = AtomicBool::new(false);
    thread::scope(|scope| {
        scope.spawn(|| {
            for sequence in (0..).take_while(|_| !is_over.load(Ordering::Relaxed)) {
                let value = value(sequence);
                for node in &publishers {
                    node.publish("t", value).expect("the topic is registered");
                }
                thread::sleep(PERIOD);
            }
        });
        let figures = measure_outages(brokers, &mut timer);
        is_over.store(true, Ordering::Relaxed);
        figures
    })
}

fn measure_outages(brokers: &mut [Broker], timer: &mut PauseTimer) -> Result<Measurements> {
    let traffic_of_each =
        || brokers.iter().map(|broker| traffic(broker.worker.id())).collect::<Result<Vec<_>>>();
    timer.longest_pause()?;
    let before = traffic_of_each()?;
    timer.longest_pause()?;
    let after = traffic_of_each()?;
    let loads =
        Vec::from_iter(after.iter().zip(before).map(|(after, before)| (after - before) as f64));
    let mean = loads.iter().sum::<f64>() / loads.len() as f64;
    let busiest = loads.into_iter().fold(0.0, f64::max);
    let mut figures = Measurements::from([(Metric::Imbalance, busiest / mean)]);
    let faults = [(Signal::KILL, Metric::PauseAtDeath), (Signal::STOP, Metric::PauseAtFreeze)];
    for ((signal, metric), broker) in faults.into_iter().zip(brokers) {
        ensure!(broker.worker.ended_at().is_none(), "a broker ended by itself");
        broker.worker.signal(signal)?;
        figures.insert(metric, timer.longest_pause()?.as_secs_f64() * 1e3);
    }
    Ok(figures)
}

/// Gives each node a topic that its neighbour wants, sends one message on each, and leaves them idle.
pub fn idle_nodes(broker: &Broker) -> Result<Measurements> {
    let options = options_once_listening(std::slice::from_ref(broker))?;
    let process = broker.worker.id();
    let watcher = Node::with_options(options.clone())?;
    let monitor = watcher.monitor()?;
    let mut nodes = Vec::new();
    for index in 0..IDLE_NODES {
        let node =
            Node::with_options(options.clone()).context("each node needs seven descriptors")?;
        node.register_pub(&index.to_string())?;
        nodes.push((node.receiver(((index + 1) % IDLE_NODES).to_string())?, node));
    }
    let value = value(0);
    for (index, (_, node)) in nodes.iter().enumerate() {
        node.publish(&index.to_string(), value)?;
    }
    for (receiver, _) in &mut nodes {
        let message = receiver.recv_timeout(TIMEOUT)?.message().context("a gap was reported")?;
        ensure!(message.value() == value, "a message was altered");
    }
    let before = cpu_ns_of(process)?;
    thread::sleep(IDLE);
    let cpu = (cpu_ns_of(process)? - before) as f64 / IDLE.as_nanos() as f64;
    let mut joins = 0;
    let mut departures = 0;
    while let Some(event) = monitor.try_recv() {
        match event {
            NodeEvent::Joined { .. } => joins += 1,
            NodeEvent::Left { .. } | NodeEvent::BrokerDown { .. } => departures += 1,
            _ => {}
        }
    }
    ensure!(joins >= IDLE_NODES, "not all nodes were listed");
    Ok([
        (Metric::BrokerMemory, peak_memory_mib(process)?),
        (Metric::BrokerCpu, cpu * 100.0),
        (Metric::FalseDepartures, f64::from(departures)),
    ]
    .into())
}

/// Checks every message, and times the pauses between the messages of each publisher.
struct PauseTimer {
    receiver: Receiver,
    streams: HashMap<NodeId, Stream>,
}

struct Stream {
    next_sequence: u64,
    last_arrival: Instant,
}

impl PauseTimer {
    /// Receives for one [`PHASE`], and then until every publisher has delivered one more message.
    fn longest_pause(&mut self) -> Result<Duration> {
        let end = Instant::now() + PHASE;
        let mut longest = Duration::ZERO;
        let mut finished_streams = 0;
        while finished_streams < PUBLISHERS {
            let message =
                self.receiver.recv_timeout(TIMEOUT)?.message().context("a gap was reported")?;
            let now = Instant::now();
            ensure!(now < end + TIMEOUT, "a publisher was not heard again");
            let first = Stream { next_sequence: 0, last_arrival: now };
            let stream = self.streams.entry(message.publisher()).or_insert(first);
            let sequence = Stamp::verify(message.value()).map(|stamp| stamp.sequence);
            ensure!(
                sequence == Some(stream.next_sequence),
                "a message was lost, repeated or altered"
            );
            if stream.last_arrival < end && now >= end {
                finished_streams += 1;
            }
            longest = longest.max(now - stream.last_arrival);
            stream.next_sequence += 1;
            stream.last_arrival = now;
        }
        Ok(longest)
    }
}

/// Waits until all `brokers` listen, and returns the options of a node that uses them.
fn options_once_listening(brokers: &[Broker]) -> Result<NodeOptions> {
    let mut options = NodeOptions::unnamed();
    for broker in brokers {
        options = options.broker(&broker.endpoint)?;
    }
    let probe = Node::with_options(options.clone())?;
    let monitor = probe.monitor()?;
    let events = std::iter::from_fn(|| monitor.recv_timeout(TIMEOUT).ok());
    let up = events.filter(|event| matches!(event, NodeEvent::BrokerUp { .. })).take(brokers.len());
    ensure!(up.count() == brokers.len(), "a broker did not start");
    Ok(options)
}

/// Every node publishes the same values, since a message names its publisher anyway.
fn value(sequence: u64) -> [u8; VALUE_BYTES] {
    let mut value = [0; VALUE_BYTES];
    Stamp { publisher: 0, sequence, sent: clock::now() }.fill(&mut value);
    value
}
