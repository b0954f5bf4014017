//! The roles of a run, written once and compiled for each contender.

pub mod bus;
mod competing_tcp;
mod context;
mod feed;
mod idle;
mod latency;
mod message;
pub mod patterns;
mod robot;
mod stream;

use std::time::Duration;

use anyhow::{Result, bail};

use self::context::JobContext;
use crate::contenders::Contender;
use crate::contenders::topics::TopicContender;
use crate::job::{Job, Role};
use crate::workload::{LINK_MEGABITS, Pattern};

/// Time for buffers to fill and caches to warm before measuring starts.
const WARM_UP: Duration = Duration::from_millis(150);

/// Runs the worker that `job` describes.
pub fn work<C: Contender>(job: &Job) -> Result<()> {
    let context = &JobContext::<C>::new(job)?;
    match (job.role, job.workload.pattern) {
        (Role::Proxy, _) => context.proxy(),
        (
            _,
            Pattern::Cluster
            | Pattern::ClusterUnderLoss
            | Pattern::Outages
            | Pattern::IdleNodes
            | Pattern::Recording(_),
        ) => {
            bail!("a cluster has members, and no workers")
        }
        (_, Pattern::Bus(_)) => bail!("the rows of the bus have contenders of their own"),
        (_, Pattern::Feed(_) | Pattern::Robot) => bail!("{} has no named topics", C::NAME),
        (Role::TcpSender, _) => competing_tcp::send(job),
        (Role::TcpReceiver, _) => competing_tcp::receive(job),
        (Role::Pair, _) => stream::pair(context),
        (Role::Publisher, Pattern::Stream | Pattern::Proxied) => stream::publish(context),
        (Role::Publisher, Pattern::Filtered) => stream::publish_topics(context),
        (Role::Publisher, Pattern::RoundTrip) => latency::ping(context),
        (Role::Publisher, Pattern::Burst) => latency::publish_bursts(context),
        (Role::Publisher, Pattern::Paced) => latency::publish_paced(context),
        (Role::Publisher, Pattern::Idle) => idle::publish(context),
        (Role::Subscriber, Pattern::Stream | Pattern::Proxied | Pattern::Filtered) => {
            stream::subscribe(context)
        }
        (Role::Subscriber, Pattern::RoundTrip) => latency::echo(context),
        (Role::Subscriber, Pattern::Burst) => latency::time_bursts(context),
        (Role::Subscriber, Pattern::Paced) => latency::time_paced(context),
        (Role::Subscriber, Pattern::Idle) => idle::subscribe(context),
    }
}

/// Like [`work`], for a library that can also run the rows with named topics.
pub fn work_with_topics<C: TopicContender>(job: &Job) -> Result<()> {
    let context = || JobContext::<C>::new(job);
    match (job.role, job.workload.pattern) {
        (Role::Publisher, Pattern::Feed(topics)) => feed::publish(&context()?, topics),
        (Role::Subscriber, Pattern::Feed(topics)) => feed::subscribe(&context()?, topics),
        (Role::Publisher, Pattern::Robot) => robot::publish(&context()?),
        (Role::Subscriber, Pattern::Robot) => robot::subscribe(&context()?),
        _ => work::<C>(job),
    }
}

/// Bits a second, as a percentage of a narrow link.
fn link_share(bits_per_second: f64) -> f64 {
    bits_per_second / 1e4 / f64::from(LINK_MEGABITS)
}
