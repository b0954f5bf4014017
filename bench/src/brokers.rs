//! The rows of many nodes at brokers.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use fanwire::{Node, NodeEvent, NodeId, NodeOptions, Receiver};
use fanwire_testkit::{Process, Signal};
use rustix::process::{Resource, getrlimit, setrlimit};

use crate::job::PATIENCE;
use crate::metric::{Measurements, Metric};
use crate::usage::{cpu_ns_of, peak_memory_mib, traffic};

const PUBLISHERS: usize = 90;
const PERIOD: Duration = Duration::from_millis(10);
/// How long traffic flows before it is counted, while it is, and at least after a fault.
const STEADY: Duration = Duration::from_secs(1);
const CROWD: usize = 2000;
const IDLE: Duration = Duration::from_secs(15);

/// A broker's endpoint and process.
pub type Broker = (String, Process);

/// Counts each broker's traffic, kills one, and freezes another.
pub fn outages(brokers: &[Broker]) -> Result<Measurements> {
    let options = options(brokers)?;
    let subscriber = Node::with_options(options.clone())?;
    let mut watch = Watch { receiver: subscriber.receiver("t")?, last: HashMap::new() };
    let publisher = |_| {
        let node = Node::with_options(options.clone())?;
        node.register_pub("t").map(|()| node)
    };
    let publishers = (0..PUBLISHERS).map(publisher).collect::<Result<Vec<_>, _>>()?;
    let over = AtomicBool::new(false);
    let mut measure = || {
        let loads =
            || brokers.iter().map(|(_, process)| traffic(process.id())).collect::<Result<Vec<_>>>();
        watch.longest_pause()?;
        let before = loads()?;
        watch.longest_pause()?;
        let loads = Vec::from_iter(
            loads()?.iter().zip(before).map(|(after, before)| (after - before) as f64),
        );
        let share = loads.iter().sum::<f64>() / brokers.len() as f64;
        let mut figures = Measurements::from([(
            Metric::Imbalance,
            loads.into_iter().fold(0.0, f64::max) / share,
        )]);
        let faults = [(Signal::KILL, Metric::PauseAtDeath), (Signal::STOP, Metric::PauseAtFreeze)];
        for ((signal, metric), (_, process)) in faults.into_iter().zip(brokers) {
            process.signal(signal);
            figures.insert(metric, watch.longest_pause()?.as_secs_f64() * 1e3);
        }
        Ok(figures)
    };
    thread::scope(|scope| {
        scope.spawn(|| {
            for number in (0..).take_while(|_| !over.load(Ordering::Relaxed)) {
                for node in &publishers {
                    node.publish("t", value(number)).expect("the topic is registered");
                }
                thread::sleep(PERIOD);
            }
        });
        let figures = measure();
        over.store(true, Ordering::Relaxed);
        figures
    })
}

/// Gives each node a topic that its neighbour wants, sends one message on each, and leaves them idle.
pub fn crowd(broker: &Broker) -> Result<Measurements> {
    let mut limit = getrlimit(Resource::Nofile);
    limit.current = limit.maximum;
    setrlimit(Resource::Nofile, limit)?;
    let (options, process) = (options(std::slice::from_ref(broker))?, broker.1.id());
    let watcher = Node::with_options(options.clone())?;
    let monitor = watcher.monitor()?;
    let mut nodes = Vec::new();
    for place in 0..CROWD {
        let node =
            Node::with_options(options.clone()).context("each node needs seven descriptors")?;
        node.register_pub(&place.to_string())?;
        nodes.push((node.receiver(((place + 1) % CROWD).to_string())?, node));
    }
    for (place, (_, node)) in nodes.iter().enumerate() {
        node.publish(&place.to_string(), value(0))?;
    }
    for (receiver, _) in &mut nodes {
        let message = receiver.recv_timeout(PATIENCE)?.message().context("a gap was reported")?;
        ensure!(message.value() == value(0), "a message was altered");
    }
    let before = cpu_ns_of(process)?;
    thread::sleep(IDLE);
    let cpu = (cpu_ns_of(process)? - before) as f64 / IDLE.as_nanos() as f64;
    let events = Vec::from_iter(std::iter::from_fn(|| monitor.try_recv()));
    let count = |is: fn(&&NodeEvent) -> bool| events.iter().filter(is).count();
    ensure!(
        count(|event| matches!(event, NodeEvent::Joined { .. })) >= CROWD,
        "not all nodes were listed"
    );
    let departures =
        count(|event| matches!(event, NodeEvent::Left { .. } | NodeEvent::BrokerDown { .. }));
    Ok([
        (Metric::BrokerMemory, peak_memory_mib(process)?),
        (Metric::BrokerCpu, cpu * 100.0),
        (Metric::FalseDepartures, departures as f64),
    ]
    .into())
}

/// Checks every message, and times the pauses between them.
struct Watch {
    receiver: Receiver,
    /// For each publisher, the number of its next message and when its last one came.
    last: HashMap<NodeId, (u64, Instant)>,
}

impl Watch {
    /// Reads for a while, and until every publisher has been heard after that.
    fn longest_pause(&mut self) -> Result<Duration> {
        let (end, mut longest, mut heard) = (Instant::now() + STEADY, Duration::ZERO, 0);
        while heard < PUBLISHERS {
            let message =
                self.receiver.recv_timeout(PATIENCE)?.message().context("a gap was reported")?;
            let now = Instant::now();
            ensure!(now < end + PATIENCE, "a publisher was not heard again");
            let (next, time) = self.last.entry(message.publisher()).or_insert((0, now));
            ensure!(message.value() == value(*next), "a message was lost, repeated or altered");
            heard += usize::from(*time < end && now >= end);
            (longest, *next, *time) = (longest.max(now - *time), *next + 1, now);
        }
        Ok(longest)
    }
}

/// They wait until the brokers listen.
fn options(brokers: &[Broker]) -> Result<NodeOptions> {
    let options =
        brokers.iter().try_fold(NodeOptions::unnamed(), |options, (at, _)| options.broker(at))?;
    let scout = Node::with_options(options.clone())?;
    let monitor = scout.monitor()?;
    let events = std::iter::from_fn(|| monitor.recv_timeout(PATIENCE).ok());
    let up = events.filter(|event| matches!(event, NodeEvent::BrokerUp { .. })).take(brokers.len());
    ensure!(up.count() == brokers.len(), "a broker did not start");
    Ok(options)
}

fn value(number: u64) -> [u8; 64] {
    let mut value = [number as u8; 64];
    value[..8].copy_from_slice(&number.to_be_bytes());
    value
}
