//! A node that subscribes to half of a feed's topics, with a thousand patterns or with as many prefixes.

use std::time::Instant;

use anyhow::{Context, Result, ensure};
use fanwire::{Node, TopicFilter};

use super::context::ready;
use super::stream::measure;
use crate::contenders::Contender;
use crate::job::{Job, Role, TIMEOUT};
use crate::metric::Metric;

/// The contender whose filters are such as `*.S17.*`, which has no fixed start to be looked up by.
pub const PATTERNS: &str = "patterns";
/// The one whose filters are such as `px.S17.`.
pub const PREFIXES: &str = "prefixes";

const SYMBOLS: usize = 2000;
const EXCHANGES: usize = 5;
const TOPICS: usize = SYMBOLS * EXCHANGES;

/// Runs the worker that `job` describes.
pub fn work(job: &Job) -> Result<()> {
    let node = Node::new(job.workload)?;
    let names = (0..TOPICS).map(|index| format!("px.S{}.X{}", index % SYMBOLS, index / SYMBOLS));
    match job.role {
        Role::Publisher => publish(job, &node, &Vec::from_iter(names)),
        _ => subscribe(job, &node, &Vec::from_iter(names)),
    }
}

/// Each value starts with its topic's index.
fn publish(job: &Job, node: &Node, names: &[String]) -> Result<()> {
    names.iter().try_for_each(|topic| node.register_pub(topic))?;
    ready()?;
    let mut wanted = names.iter().step_by(2);
    wanted.try_for_each(|topic| node.wait_for_subscribers(topic, 1, TIMEOUT))?;
    let (mut value, mut turns) = (vec![0; job.workload.size], names.iter().enumerate().cycle());
    let step = || {
        let (index, topic) = turns.next().context("there are no topics")?;
        value[..8].copy_from_slice(&index.to_le_bytes());
        Ok(node.publish(topic, &value).map(|()| 1)?)
    };
    measure(job, step, |_, _| Ok([].into()))
}

fn subscribe(job: &Job, node: &Node, names: &[String]) -> Result<()> {
    ready()?;
    let start = Instant::now();
    for symbol in (0..SYMBOLS).step_by(2) {
        node.register_sub(match job.contender.as_str() {
            PATTERNS => TopicFilter::pattern(format!("*.S{symbol}.*")),
            _ => TopicFilter::prefix(format!("px.S{symbol}.")),
        })?;
    }
    let (mut receiver, mut next) = (node.default_receiver()?, vec![0; TOPICS]);
    let mut step = || {
        let message = receiver.recv()?.message().context("a gap was reported")?;
        let index = usize::from_le_bytes(*message.value().first_chunk().context("it is short")?);
        ensure!(index % 2 == 0 && names[index] == message.topic(), "{message:?} is not wanted");
        ensure!(message.sequence() == next[index], "{message:?} is out of turn");
        next[index] += 1;
        Ok(1)
    };
    (0..TOPICS / 2).try_for_each(|_| step().map(drop))?;
    let subscribed = start.elapsed().as_secs_f64() * 1e3;
    measure(job, step, |rate, _| {
        Ok([(Metric::Rate, 2.0 * rate / 1e6), (Metric::Subscribed, subscribed)].into())
    })
}
