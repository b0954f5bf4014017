//! Fanwire, with the metrics of both ends rendered ten times a second.

use std::hint::black_box;
use std::thread;
use std::time::Duration;

use anyhow::Result;
use fanwire::{Metrics, Monitor, Publisher, Subscriber};

use super::fanwire::Fanwire;
use super::{Contender, Side};
use crate::workload::{Pattern, Transport, Workload};

const PERIOD: Duration = Duration::from_millis(100);

pub struct Scraped(Fanwire<false>);

impl Contender for Scraped {
    const NAME: &str = "scraped";
    const SIDE: Side = Side::Reference;
    type Publisher = Publisher;
    type Subscriber = Subscriber;

    fn supports(workload: Workload) -> bool {
        workload == Workload::new(Pattern::Stream, Transport::Tcp, 64)
    }

    fn new(workload: Workload) -> Result<Self> {
        Fanwire::new(workload).map(Self)
    }

    fn publisher(&self, endpoint: &str) -> Result<Publisher> {
        let publisher = self.0.publisher(endpoint)?;
        scrape(publisher.monitor()?);
        Ok(publisher)
    }

    fn subscriber(&self, endpoint: &str, prefixes: &[&str]) -> Result<Subscriber> {
        let subscriber = self.0.subscriber(endpoint, prefixes)?;
        scrape(subscriber.monitor()?);
        Ok(subscriber)
    }
}

fn scrape(monitor: Monitor) {
    thread::spawn(move || {
        while let Some(stats) = monitor.stats() {
            let mut metrics = Metrics::new();
            metrics.add_socket("bench", &stats);
            black_box(metrics.to_string());
            thread::sleep(PERIOD);
        }
    });
}
