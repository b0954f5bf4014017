//! The roles of a run, written once and compiled for each contender.

mod feed;
mod idle;
mod latency;
mod message;
mod rival;
mod robot;
mod session;
mod stream;

use std::time::Duration;

use anyhow::{Result, bail};

use self::session::Session;
use crate::contenders::Contender;
use crate::contenders::topical::Topical;
use crate::job::{Job, Role};
use crate::workload::{LINK_MEGABITS, Pattern};

/// Time for buffers to fill and caches to warm before measuring starts.
const WARM_UP: Duration = Duration::from_millis(150);

/// Plays the part that `job` describes.
pub fn work<C: Contender>(job: &Job) -> Result<()> {
    let session = &Session::<C>::new(job)?;
    match (job.role, job.workload.pattern) {
        (Role::Proxy, _) => session.proxy(),
        (_, Pattern::Cluster | Pattern::Hardship | Pattern::Outages | Pattern::Crowd) => {
            bail!("a cluster has members, and no workers")
        }
        (_, Pattern::Feed(_) | Pattern::Robot) => bail!("{} has no named topics", C::NAME),
        (Role::RivalSender, _) => rival::send(job),
        (Role::RivalReceiver, _) => rival::receive(job),
        (Role::Pair, _) => stream::pair(session),
        (Role::Publisher, Pattern::Stream | Pattern::Proxied) => stream::publish(session),
        (Role::Publisher, Pattern::Filtered) => stream::publish_topics(session),
        (Role::Publisher, Pattern::RoundTrip) => latency::ping(session),
        (Role::Publisher, Pattern::Burst) => latency::publish_bursts(session),
        (Role::Publisher, Pattern::Paced) => latency::publish_paced(session),
        (Role::Publisher, Pattern::Idle) => idle::publish(session),
        (Role::Subscriber, Pattern::Stream | Pattern::Proxied | Pattern::Filtered) => {
            stream::subscribe(session)
        }
        (Role::Subscriber, Pattern::RoundTrip) => latency::echo(session),
        (Role::Subscriber, Pattern::Burst) => latency::time_bursts(session),
        (Role::Subscriber, Pattern::Paced) => latency::time_paced(session),
        (Role::Subscriber, Pattern::Idle) => idle::subscribe(session),
    }
}

/// Like [`work`], for a library that can also run the rows with named topics.
pub fn work_with_topics<C: Topical>(job: &Job) -> Result<()> {
    let session = || Session::<C>::new(job);
    match (job.role, job.workload.pattern) {
        (Role::Publisher, Pattern::Feed(topics)) => feed::publish(&session()?, topics),
        (Role::Subscriber, Pattern::Feed(topics)) => feed::subscribe(&session()?, topics),
        (Role::Publisher, Pattern::Robot) => robot::publish(&session()?),
        (Role::Subscriber, Pattern::Robot) => robot::subscribe(&session()?),
        _ => work::<C>(job),
    }
}

/// Bits a second, as a percentage of a narrow link.
fn link_share(bits_per_second: f64) -> f64 {
    bits_per_second / 1e4 / f64::from(LINK_MEGABITS)
}
