//! Fanwire with the `spin` option. Between messages its publisher polls too, and so answers NAKs itself.

use std::time::Duration;

use anyhow::Result;
use fanwire::{Error, Options, Overflow, Subscriber, XPublisher};
use fanwire_workload::clock::now_ns;

use super::{Contender, Publish, Side};
use crate::job::TIMEOUT;
use crate::workload::Workload;

/// The options of both ends.
pub struct Spinning(Options);

impl Contender for Spinning {
    const NAME: &str = "spinning";
    const SIDE: Side = Side::Reference;
    const SEES_GROUP: bool = true;
    type Publisher = XPublisher;
    type Subscriber = Subscriber;

    fn supports(workload: Workload) -> bool {
        workload.spins
    }

    fn new(_: Workload) -> Result<Self> {
        Ok(Self(Options::new().spin(Duration::MAX).overflow(Overflow::Block)))
    }

    fn publisher(&self, endpoint: &str) -> Result<XPublisher> {
        let publisher = XPublisher::with_options(self.0.clone())?;
        publisher.bind(endpoint)?;
        Ok(publisher)
    }

    fn subscriber(&self, endpoint: &str, prefixes: &[&str]) -> Result<Subscriber> {
        super::fanwire::subscriber(&self.0, endpoint, prefixes)
    }
}

impl Publish for XPublisher {
    fn wait_for_subscribers(&mut self, count: usize, prefixes: &[&str]) -> Result<()> {
        let wait = |prefix| XPublisher::wait_for_subscribers(self, prefix, count, TIMEOUT);
        Ok(prefixes.iter().try_for_each(wait)?)
    }

    #[inline]
    fn send(&mut self, message: &[u8]) -> Result<()> {
        Ok(XPublisher::send(self, message)?)
    }

    #[inline]
    fn send_borrowed(&mut self, size: usize, number: [u8; 8]) -> Result<()> {
        let mut loan = self.loan(size)?;
        loan[size - number.len()..].copy_from_slice(&number);
        Ok(XPublisher::send(self, loan.freeze())?)
    }

    /// It waits even when it is late, so that no message is taken for part of a burst and held for a timer.
    fn pause_until(&mut self, due: u64) -> Result<()> {
        loop {
            match self.recv_timeout(Duration::from_nanos(due.saturating_sub(now_ns()).max(1))) {
                Err(Error::Timeout) => return Ok(()),
                subscription => drop(subscription?),
            }
        }
    }
}
