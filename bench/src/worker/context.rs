//! Opening a job's sockets, and answering the runner.

use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{Result, ensure};
use fanwire_workload::worker::{announce_ready, send_to_parent};

use super::message::{Reader, Writer};
use crate::contenders::{Contender, Publish, Side};
use crate::job::{GROUP, Job, TIMEOUT};
use crate::metric::{Measurements, Metric};
use crate::workload::Pattern;
use crate::{allocations, prefixes};

/// A contender's library, set up for a job.
pub struct JobContext<'a, C> {
    /// The job.
    pub job: &'a Job,
    /// The library.
    pub library: C,
}

impl<'a, C: Contender> JobContext<'a, C> {
    /// Sets the library up.
    pub fn new(job: &'a Job) -> Result<Self> {
        // Counting would slow a library that allocates for each message.
        if C::SIDE != Side::Peer {
            allocations::enable();
        }
        let library = C::new(job.workload)?;
        Ok(Self { job, library })
    }

    /// Binds a publisher, lets the next worker start, and waits for every subscription.
    pub fn publisher(&self) -> Result<C::Publisher> {
        let mut publisher = self.bind()?;
        ready()?;
        self.wait_for_subscribers(&mut publisher)?;
        Ok(publisher)
    }

    /// Like [`publisher`](Self::publisher), with numbered messages to send.
    pub fn writer(&self) -> Result<Writer<C::Publisher>> {
        Ok(Writer::new(self.publisher()?, self.job.workload.size))
    }

    /// Subscribes, and lets the next worker start.
    pub fn reader(&self) -> Result<Reader<C::Subscriber>> {
        let reader = self.connect()?;
        if self.job.workload.is_multicast() {
            wait_for_membership()?;
        }
        ready()?;
        Ok(reader)
    }

    /// Binds a publisher, and neither tells the runner nor waits for subscribers.
    pub fn bind(&self) -> Result<C::Publisher> {
        self.library.publisher(&self.job.outbound)
    }

    /// Subscribes, and does not tell the runner.
    pub fn connect(&self) -> Result<Reader<C::Subscriber>> {
        let subscriber = self.with_prefixes(|all| self.library.subscriber(&self.job.inbound, all));
        Ok(Reader::new(subscriber?, self.job.workload))
    }

    /// Returns when all subscriptions have arrived, or at once if this publisher cannot see subscriptions.
    pub fn wait_for_subscribers(&self, publisher: &mut C::Publisher) -> Result<()> {
        let workload = self.job.workload;
        if workload.is_multicast() && !C::SEES_GROUP {
            return Ok(());
        }
        self.with_prefixes(|all| {
            publisher.wait_for_subscribers(workload.subscribers * workload.sockets, all)
        })
    }

    /// Forwards until the process is killed.
    pub fn proxy(&self) -> Result<()> {
        ready()?;
        report([])?;
        self.library.proxy(&self.job.inbound, &self.job.outbound)
    }

    fn with_prefixes<T>(&self, work: impl FnOnce(&[&str]) -> Result<T>) -> Result<T> {
        if self.job.workload.pattern != Pattern::Filtered {
            return work(&[""]);
        }
        work(&prefixes::read_prefixes(self.job.workload.prefixes)?.lines().collect::<Vec<_>>())
    }
}

/// Lets the next worker start.
pub fn ready() -> Result<()> {
    Ok(announce_ready()?)
}

/// Hands this worker's figures to the runner.
pub fn report(figures: impl IntoIterator<Item = (Metric, f64)>) -> Result<()> {
    Ok(send_to_parent(&Measurements::from_iter(figures))?)
}

/// Waits until this host has joined the group. A library may join on its own thread, after `connect` has returned.
fn wait_for_membership() -> Result<()> {
    let group = format!("{:08X}", u32::from_ne_bytes(GROUP.octets()));
    let start = Instant::now();
    while !fs::read_to_string("/proc/self/net/igmp")?.contains(&group) {
        ensure!(start.elapsed() < TIMEOUT, "{GROUP} was never joined");
        thread::sleep(Duration::from_millis(1));
    }
    Ok(())
}
