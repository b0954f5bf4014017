//! Fanwire with two I/O threads at the publisher.

use anyhow::Result;
use fanwire::{Options, Overflow, Publisher, Subscriber};

use super::{Contender, Side};
use crate::workload::Workload;

/// This contender needs no state.
pub struct Threaded;

impl Contender for Threaded {
    const NAME: &str = "two-threads";
    const SIDE: Side = Side::Reference;
    type Publisher = Publisher;
    type Subscriber = Subscriber;

    fn supports(workload: Workload) -> bool {
        workload.sockets > 1
    }

    fn new(_: Workload) -> Result<Self> {
        Ok(Self)
    }

    fn publisher(&self, endpoint: &str) -> Result<Publisher> {
        let publisher =
            Publisher::with_options(Options::new().overflow(Overflow::Block).io_threads(2)?)?;
        publisher.bind(endpoint)?;
        Ok(publisher)
    }

    fn subscriber(&self, endpoint: &str, prefixes: &[&str]) -> Result<Subscriber> {
        super::fanwire::subscriber(&Options::new(), endpoint, prefixes)
    }
}
