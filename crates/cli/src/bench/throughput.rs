//! `fanwire bench throughput`.

use std::io::{self, Write};
use std::sync::atomic::AtomicU64;
use std::thread;
use std::time::Instant;

use clap::Args;
use fanwire::{Endpoint, Options, Publisher, Subscriber};
use serde_json::{Value, json};

use super::partner::{self, Partner};
use super::stream::{self, Tally};
use super::{Role, Setup};
use crate::failure::{Failure, Outcome};
use crate::stop::Stop;
use crate::{output, publish};

/// Waits for one subscriber's result.
type Pending = Box<dyn FnOnce() -> Outcome<Tally>>;

#[derive(Debug, Args)]
#[command(after_help = "Examples:
  fanwire bench throughput --endpoint tcp://127.0.0.1:5555 --size 64
  fanwire bench throughput --endpoint 'epgm://lo;239.192.1.1:5555' --subscribers 4 --json

Between two hosts, with the first at 10.0.0.1:
  fanwire bench throughput --endpoint tcp://10.0.0.1:5555 --role pub
  fanwire bench throughput --endpoint tcp://10.0.0.1:5555 --role sub")]
pub(crate) struct Throughput {
    /// How many subscribers to start, or with --role pub to wait for
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u16).range(1..=1000))]
    subscribers: u16,
    #[command(flatten)]
    setup: Setup,
}

impl Throughput {
    pub(super) fn run(self, stop: &'static Stop) -> Outcome {
        let (setup, options) = (&self.setup, self.setup.options()?);
        if setup.role == Some(Role::Sub) {
            if self.subscribers > 1 {
                return Err(Failure::Usage(
                    "--role sub is one subscriber; give --subscribers to the publisher".into(),
                ));
            }
            let mut subscriber = subscribe(&setup.endpoint, options)?;
            partner::announce(setup)?;
            let tally = stream::consume(
                &mut subscriber,
                setup.size,
                setup.patience(),
                &AtomicU64::new(0),
                stop,
            )?;
            return self.report("received", &[tally]);
        }
        let mut publisher = Publisher::with_options(options.clone().linger(None))?;
        let endpoint = publisher.bind(&setup.endpoint)?;
        let count = if setup.role.is_none() { self.subscribers } else { 0 };
        let pending = (0..count)
            .map(|_| self.start_subscriber(&endpoint, &options, stop))
            .collect::<Outcome<Vec<_>>>()?;
        self.wait_for_subscribers(&mut publisher, &endpoint, stop)?;

        let start = Instant::now();
        let messages = stream::produce(&mut publisher, setup.size, setup.duration, stop)?;
        let seconds = start.elapsed().as_secs_f64();
        let lost = publish::close(publisher, stop)?.stats.lost;
        match setup.role {
            Some(_) => self.report("sent", &[Tally { messages, lost, seconds }]),
            None => self.report(
                "received",
                &pending.into_iter().map(|result| result()).collect::<Outcome<Vec<_>>>()?,
            ),
        }
    }

    fn wait_for_subscribers(
        &self,
        publisher: &mut Publisher,
        endpoint: &Endpoint,
        stop: &Stop,
    ) -> Outcome {
        if self.setup.role.is_none() {
            return Ok(publisher.wait_for_subscribers(
                "",
                self.subscribers.into(),
                self.setup.patience(),
            )?);
        }
        notice!("waiting for {} subscribers on {endpoint}", self.subscribers);
        stop.persist(|timeout| publisher.wait_for_subscribers("", self.subscribers.into(), timeout))
    }

    fn start_subscriber(
        &self,
        endpoint: &Endpoint,
        options: &Options,
        stop: &'static Stop,
    ) -> Outcome<Pending> {
        if self.setup.is_inproc() {
            let (mut subscriber, size) = (subscribe(endpoint, options.clone())?, self.setup.size);
            let thread = thread::spawn(move || {
                stream::consume(&mut subscriber, size, stream::SILENCE, &AtomicU64::new(0), stop)
            });
            return Ok(Box::new(move || {
                thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
            }));
        }
        let mut partner = Partner::start("throughput", &self.setup, endpoint, &[])?;
        Ok(Box::new(move || {
            let parse = |result: Value| {
                Some(Tally {
                    messages: result["messages"].as_u64()?,
                    lost: result["lost"].as_u64()?,
                    seconds: result["seconds"].as_f64()?,
                })
            };
            let tally = serde_json::from_str(&partner.line()?).ok().and_then(parse);
            tally.ok_or_else(|| Failure::Runtime("a subscriber's process gave no result".into()))
        }))
    }

    fn report(&self, measured: &str, tallies: &[Tally]) -> Outcome {
        let slowest = tallies
            .iter()
            .copied()
            .min_by(|a, b| a.rate().total_cmp(&b.rate()))
            .unwrap_or_default();
        let (size, lost) = (self.setup.size, tallies.iter().map(|tally| tally.lost).sum::<u64>());
        let gigabits = slowest.rate() * size as f64 * 8e-9;
        let mut out = io::stdout();
        if !self.setup.json {
            let rate = slowest.rate().round();
            return Ok(writeln!(
                out,
                "{rate} messages/s of {size} B {measured} ({gigabits:.2} Gbit/s), {lost} lost"
            )?);
        }
        let result = json!({
            "messages_per_second": slowest.rate(),
            "lost": lost,
            "gigabits_per_second": gigabits,
            "messages": slowest.messages,
            "seconds": slowest.seconds,
            "size": size,
            "subscribers": self.subscribers,
            "measured": measured,
        });
        Ok(output::write_json(&mut out, &result)?)
    }
}

fn subscribe(endpoint: &Endpoint, options: Options) -> Outcome<Subscriber> {
    let mut subscriber = Subscriber::with_options(options)?;
    subscriber.subscribe("")?;
    subscriber.connect(endpoint)?;
    Ok(subscriber)
}
