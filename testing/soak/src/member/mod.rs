//! One process of a scenario. It publishes, subscribes or forwards, and reports until its parent ends.

mod nodes;
mod services;
mod sockets;

use std::alloc::System;
use std::collections::VecDeque;
use std::fmt::Display;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};
use std::time::Duration;
use std::{mem, thread};

use fanwire_workload::Stamp;
use fanwire_workload::clock::now;
use fanwire_workload::worker::{Parent, send_to_parent};
use stats_alloc::{INSTRUMENTED_SYSTEM, StatsAlloc};

use crate::protocol::{Command, Config, Entry, Item, PACE, Report, Stream};
use crate::topics::Topics;

const REPORT_INTERVAL: Duration = Duration::from_millis(200);
const TICK: Duration = Duration::from_millis(25);
const MESSAGES_PER_TICK: u32 = (TICK.as_micros() / PACE.as_micros()) as u32;
/// The messages in a burst. They take about 14 MB from a socket and 23 MB from a node, which is more than a
/// queue and the kernel's buffers hold together.
const BURST: u32 = 30_000;
/// A pause of this length starts a new entry in the report, so that the checker sees the pause.
const NOTABLE_PAUSE: Duration = Duration::from_millis(200);

#[global_allocator]
static HEAP: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

type Outcome = Result<(), Box<dyn std::error::Error>>;

/// What a member's threads share.
#[derive(Debug)]
struct Member {
    config: Config,
    /// What has happened since the last report was sent.
    report: Mutex<Report>,
    /// It is held while the report's entries and its position do not agree.
    consistency: Mutex<()>,
    /// The commands that change a publisher's pace, until its sending thread takes them.
    pace_commands: Mutex<VecDeque<Command>>,
    /// A publisher that also sends jobs finishes only once each is accounted for here.
    ledger: OnceLock<Arc<Mutex<services::Ledger>>>,
    is_stalled: AtomicBool,
    is_finished: AtomicBool,
}

pub(crate) fn run() -> Outcome {
    let parent = Parent::connect()?;
    let member: &Member = Box::leak(Box::new(Member::new(parent.recv()?)));
    if member.config.scenario.has_nodes() {
        nodes::start(member)?;
    } else {
        sockets::start(member)?;
    }
    member.spawn(Member::send_reports);
    loop {
        match parent.recv()? {
            command @ (Command::Burst | Command::FullSpeed | Command::UsualPace) => {
                member.pace_commands().push_back(command);
            }
            Command::StopReading => member.is_stalled.store(true, Ordering::Relaxed),
            Command::ResumeReading => member.is_stalled.store(false, Ordering::Relaxed),
            Command::Finish => member.is_finished.store(true, Ordering::Relaxed),
        }
    }
}

impl Member {
    fn new(config: Config) -> Self {
        Self {
            config,
            report: Mutex::default(),
            consistency: Mutex::default(),
            pace_commands: Mutex::default(),
            ledger: OnceLock::new(),
            is_stalled: AtomicBool::new(false),
            is_finished: AtomicBool::new(false),
        }
    }

    /// Runs `work` on a thread. If it fails, the process ends.
    fn spawn(&'static self, work: impl FnOnce(&'static Self) -> Outcome + Send + 'static) {
        thread::spawn(move || work(self).expect("no call fails"));
    }

    fn report(&self) -> MutexGuard<'_, Report> {
        self.report.lock().expect("a panic ends the process")
    }

    fn pace_commands(&self) -> MutexGuard<'_, VecDeque<Command>> {
        self.pace_commands.lock().expect("a panic ends the process")
    }

    fn consistently<T>(&self, work: impl FnOnce() -> T) -> T {
        let _guard = self.consistency.lock().expect("a panic ends the process");
        work()
    }

    fn send_reports(&self) -> Outcome {
        loop {
            let stats = HEAP.stats();
            let heap = stats.bytes_allocated.saturating_sub(stats.bytes_deallocated) as u64;
            let report = self.consistently(|| Report { heap, ..mem::take(&mut self.report()) });
            send_to_parent(&report)?;
            thread::sleep(REPORT_INTERVAL);
        }
    }

    /// How many subscribers of `topic` this publisher waits for before its first message.
    fn awaited_subscribers(&self, topic: Topics) -> usize {
        if !self.config.waits_for_subscribers {
            return 0;
        }
        self.config
            .scenario
            .seats_where(|role| role.wants().is_some_and(|wanted| wanted.includes(topic)))
            .len()
    }

    /// Sends until it is told to finish. It never returns after that, which keeps the caller's publisher open.
    fn publish(&self, mut send: impl FnMut(Stamp) -> Result<(), fanwire::Error>) -> Outcome {
        let mut sequence = 0;
        let mut is_at_full_speed = false;
        while !self.is_finished.load(Ordering::Relaxed) {
            let command = self.pace_commands().pop_front();
            let count = match command {
                Some(Command::Burst) => BURST,
                _ => MESSAGES_PER_TICK * self.config.load,
            };
            for _ in 0..count {
                send(Stamp { publisher: self.config.instance, sequence, sent: now() })?;
                sequence += 1;
            }
            if let Some(command) = command {
                is_at_full_speed = matches!(command, Command::FullSpeed);
                if !is_at_full_speed {
                    self.report().bursts_ended.push(now());
                }
            }
            if !is_at_full_speed {
                thread::sleep(TICK);
            }
        }
        while self
            .ledger
            .get()
            .is_some_and(|it| !it.lock().expect("a panic ends the process").is_settled())
        {
            thread::sleep(TICK);
        }
        self.report().total = Some(sequence);
        loop {
            thread::park();
        }
    }

    /// Records a message or a gap. While the subscriber is told to stall, this call does not return.
    fn record(&self, stream: Stream, item: Item) {
        add_entry(&mut self.report(), Entry { stream, at: now(), item });
        while self.is_stalled.load(Ordering::Relaxed) {
            thread::sleep(TICK);
        }
    }

    /// Records a message by its stamp. `None` stands for a message that has failed verification.
    fn record_message(&self, stream: Stream, stamp: Option<Stamp>) {
        let stamp = stamp.expect("a message arrives as it was sent");
        let wanted = stream.topics.count(stamp.sequence..stamp.sequence + 1);
        assert!(wanted == 1, "{stamp:?} is not wanted");
        self.record(stream, Item::Messages { first: stamp, last: stamp, until: now() });
    }

    fn record_event(&self, event: &impl Display) {
        self.report().events.push(event.to_string());
    }

    /// Records an event which says that a peer has gone.
    fn record_departure(&self, event: &impl Display) {
        let mut report = self.report();
        report.events.push(event.to_string());
        report.has_departure = true;
    }
}

/// Adds an entry to a report. A message that directly follows its stream's last entry extends that entry instead.
fn add_entry(Report { entries, latest, .. }: &mut Report, entry: Entry) {
    let before = latest.get(&entry.stream).map(|&index| &mut entries[index]);
    if let Some(Entry { item: Item::Messages { last, until, .. }, .. }) = before
        && let Item::Messages { first: next, .. } = entry.item
        && next.publisher == last.publisher
        && next.sequence > last.sequence
        && entry.stream.topics.count(last.sequence..next.sequence) == 1
        && entry.at < *until + NOTABLE_PAUSE
    {
        *last = next;
        *until = entry.at;
    } else {
        latest.insert(entry.stream.clone(), entries.len());
        entries.push(entry);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::protocol::Source;

    #[test]
    fn merging_entries_hides_no_hole_repeat_or_other_publisher() {
        let entries = |messages: &[(u32, u64)]| {
            let mut report = Report::default();
            for &(publisher, sequence) in messages {
                let at = Duration::ZERO;
                let stamp = Stamp { publisher, sequence, sent: at };
                let item = Item::Messages { first: stamp, last: stamp, until: at };
                let stream = Stream { source: Source::Seat(0), topics: Topics::Major };
                add_entry(&mut report, Entry { stream, at, item });
            }
            report.entries.len()
        };
        assert_eq!(entries(&[(0, 12), (0, 13), (0, 21)]), 1);
        for next in [(0, 4), (0, 5), (0, 7), (1, 6)] {
            assert_eq!(entries(&[(0, 5), next]), 2);
        }
    }
}
