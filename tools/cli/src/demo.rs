//! `fanwire demo`.

use std::io::{self, Write};
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use clap::Args;
use fanwire::{Options, Overflow, Publisher, Subscriber};

use crate::bench::stream::{self, SILENCE, Tally};
use crate::failure::{Failure, Outcome};
use crate::limits::spawn_in;
use crate::settings::loopback_group;
use crate::stop::Stop;
use crate::units;

const SUBSCRIBERS: usize = 3;
const SIZE: usize = 64;

const TICK: Duration = Duration::from_millis(500);

#[derive(Debug, Args)]
#[command(after_help = "Example:\n  fanwire demo")]
pub(crate) struct Demo {
    /// How long to publish on each transport
    #[arg(long, value_name = "D", value_parser = units::duration, default_value = "2s")]
    duration: Duration,
}

impl Demo {
    pub(crate) fn run(self, stop: &Stop) -> Outcome {
        if cfg!(debug_assertions) {
            notice!("this is a debug build, several times slower than one made with --release");
        }
        let options = Options::new().overflow(Overflow::Block).linger(Some(SILENCE));
        self.show("TCP", "tcp://127.0.0.1:*", options.clone(), stop)?;
        self.show("Reliable multicast", &loopback_group()?, options, stop)
    }

    fn show(&self, title: &str, endpoint: &str, options: Options, stop: &Stop) -> Outcome {
        let mut publisher = Publisher::with_options(options)?;
        let endpoint = publisher.bind(endpoint)?;
        writeln!(
            io::stdout(),
            "{title}: 1 publisher, {SUBSCRIBERS} subscribers, {SIZE}-byte messages, on {endpoint}"
        )?;
        let mut subscribers = Vec::new();
        for _ in 0..SUBSCRIBERS {
            let subscriber = subscribers.push_mut(Subscriber::new()?);
            subscriber.subscribe("")?;
            subscriber.connect(&endpoint)?;
        }
        publisher.wait_for_subscribers("", SUBSCRIBERS, SILENCE)?;

        let progress = [const { AtomicU64::new(0) }; SUBSCRIBERS];
        thread::scope(|scope| {
            let consume = |(mut subscriber, progress)| {
                spawn_in(scope, move || {
                    stream::consume(&mut subscriber, SIZE, SILENCE, progress, stop)
                })
            };
            let readers = subscribers.into_iter().zip(&progress).map(consume);
            let readers = readers.collect::<io::Result<Vec<_>>>()?;
            let writer =
                spawn_in(scope, || stream::produce(&mut publisher, SIZE, self.duration, stop))?;
            show_rates(&progress, || writer.is_finished())?;
            let sent = finish(writer)?;
            account(sent, &readers.into_iter().map(finish).collect::<Outcome<Vec<_>>>()?)
        })
    }
}

fn finish<T>(thread: thread::ScopedJoinHandle<'_, T>) -> T {
    thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

fn show_rates(progress: &[AtomicU64; SUBSCRIBERS], finished: impl Fn() -> bool) -> io::Result<()> {
    let start = Instant::now();
    let mut last_time = start;
    let mut last_counts = [0; SUBSCRIBERS];
    loop {
        thread::sleep(TICK);
        if finished() {
            return Ok(());
        }
        let now = Instant::now();
        let counts = progress.each_ref().map(|count| count.load(Ordering::Relaxed));
        let seconds = (now - last_time).as_secs_f64();
        let rate =
            |(now, before): (&u64, &u64)| format!("{:6.2}", (now - before) as f64 / seconds / 1e6);
        let rates: Vec<_> = counts.iter().zip(&last_counts).map(rate).collect();
        writeln!(
            io::stdout(),
            "  {:4.1} s  {}  million messages/s",
            start.elapsed().as_secs_f64(),
            rates.join(" ")
        )?;
        last_time = now;
        last_counts = counts;
    }
}

fn account(sent: u64, tallies: &[Tally]) -> Outcome {
    let mut out = io::stdout();
    for (number, Tally { messages, lost, .. }) in (1..).zip(tallies) {
        writeln!(
            out,
            "  subscriber {number}: {messages} of {sent} received in order, {lost} lost"
        )?;
    }
    writeln!(out)?;
    match tallies.iter().all(|tally| tally.messages + tally.lost == sent) {
        true => Ok(()),
        false => {
            Err(Failure::Runtime("received and lost messages do not add up to those sent".into()))
        }
    }
}
