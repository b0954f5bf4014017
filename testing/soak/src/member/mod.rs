//! One process of a scene. It publishes, subscribes or forwards, and reports until its input ends.

mod nodes;
mod sockets;

use std::alloc::System;
use std::fmt::Display;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, MutexGuard};
use std::time::Duration;
use std::{io, mem, thread};

use stats_alloc::{INSTRUMENTED_SYSTEM, StatsAlloc};

use crate::message::Stamp;
use crate::talk::{Command, Entry, Item, Orders, PACE, Report, Stream, encode, now};
use crate::topics::Topics;

const REPORT_EVERY: Duration = Duration::from_millis(200);
const TICK: Duration = Duration::from_millis(25);
const MESSAGES_A_TICK: u32 = (TICK.as_micros() / PACE.as_micros()) as u32;
/// About 14 MB, or 23 MB of a node's, which is more than a queue and the kernel's buffers hold together.
const BURST: u32 = 30_000;
/// A run ends at a pause as long as this, so that the pause shows.
const PAUSE: Duration = Duration::from_millis(200);

#[global_allocator]
static HEAP: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

type Outcome = Result<(), Box<dyn std::error::Error>>;

/// What a member's threads share.
#[derive(Debug)]
struct Member {
    orders: Orders,
    report: Mutex<Report>,
    is_bursting: AtomicBool,
    is_at_full_speed: AtomicBool,
    is_stalled: AtomicBool,
    is_finished: AtomicBool,
}

pub(crate) fn run(orders: &str) -> Outcome {
    let [is_bursting, is_at_full_speed, is_stalled, is_finished] = Default::default();
    let (orders, report) = (serde_json::from_str(orders)?, Mutex::default());
    let member = Box::leak(Box::new(Member {
        orders,
        report,
        is_bursting,
        is_at_full_speed,
        is_stalled,
        is_finished,
    }));
    let member = &*member;
    if member.orders.scene.has_nodes() {
        nodes::start(member)?
    } else {
        sockets::start(member)?
    }
    member.spawn(|member| {
        loop {
            let heap = HEAP.stats();
            let heap = heap.bytes_allocated.saturating_sub(heap.bytes_deallocated) as u64;
            let report = Report { heap, ..mem::take(&mut member.report()) };
            println!("{}", encode(&report));
            thread::sleep(REPORT_EVERY);
        }
    });
    for line in io::stdin().lines() {
        match serde_json::from_str(&line?)? {
            Command::Burst => member.is_bursting.store(true, Ordering::Relaxed),
            Command::FullSpeed(on) => member.is_at_full_speed.store(on, Ordering::Relaxed),
            Command::Stall(on) => member.is_stalled.store(on, Ordering::Relaxed),
            Command::Finish => member.is_finished.store(true, Ordering::Relaxed),
        }
    }
    Ok(())
}

impl Member {
    fn spawn(&'static self, work: impl FnOnce(&'static Self) -> Outcome + Send + 'static) {
        thread::spawn(move || work(self).expect("no call fails"));
    }

    fn report(&self) -> MutexGuard<'_, Report> {
        self.report.lock().expect("a panic ends the process")
    }

    /// How many subscribers a publisher is to have for a topic before it starts.
    fn awaited(&self, topic: Topics) -> usize {
        let Orders { scene, waits, .. } = self.orders;
        scene
            .places(|role| waits && role.wants().is_some_and(|wanted| wanted.includes(topic)))
            .len()
    }

    /// Sends until it is told to finish, and then keeps the publisher alive.
    fn publish(&self, mut send: impl FnMut(Stamp) -> Result<(), fanwire::Error>) -> Outcome {
        let mut sequence = 0;
        while !self.is_finished.load(Ordering::Relaxed) {
            let is_burst = self.is_bursting.swap(false, Ordering::Relaxed);
            for _ in 0..if is_burst { BURST } else { MESSAGES_A_TICK * self.orders.load } {
                send(Stamp { publisher: self.orders.life, sequence, sent: now() })?;
                sequence += 1;
            }
            if !self.is_at_full_speed.load(Ordering::Relaxed) {
                thread::sleep(TICK);
            }
        }
        self.report().total = Some(sequence);
        loop {
            thread::park();
        }
    }

    /// Takes down what a subscriber has received, and then holds it up if it is to stall.
    fn note(&self, stream: Stream, item: Item) {
        extend(&mut self.report(), Entry { stream, at: now(), item });
        while self.is_stalled.load(Ordering::Relaxed) {
            thread::sleep(TICK);
        }
    }

    fn note_message(&self, stream: Stream, stamp: Option<Stamp>) {
        let stamp = stamp.expect("a message arrives as it was sent");
        let wanted = stream.topics.count(stamp.sequence..stamp.sequence + 1);
        assert!(wanted == 1, "{stamp:?} is not wanted");
        self.note(stream, Item::Run { first: stamp, last: stamp, until: now() });
    }

    fn note_event(&self, event: &impl Display, is_departure: bool) {
        let mut report = self.report();
        report.events.push(event.to_string());
        report.has_departure |= is_departure;
    }
}

/// Adds an entry, to its stream's last run if it is just what comes next there.
fn extend(Report { entries, latest, .. }: &mut Report, entry: Entry) {
    let before = latest.get(&entry.stream).map(|&index| &mut entries[index]);
    if let Some(Entry { item: Item::Run { last, until, .. }, .. }) = before
        && let Item::Run { first: next, .. } = entry.item
        && next.publisher == last.publisher
        && next.sequence > last.sequence
        && entry.stream.topics.count(last.sequence..next.sequence) == 1
        && entry.at < *until + PAUSE
    {
        (*last, *until) = (next, entry.at);
    } else {
        latest.insert(entry.stream.clone(), entries.len());
        entries.push(entry);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::talk::Source;

    #[test]
    fn a_run_hides_no_hole_repeat_or_other_publisher() {
        let runs = |messages: &[(u32, u64)]| {
            let mut report = Report::default();
            for &(publisher, sequence) in messages {
                let (at, source) = (Duration::ZERO, Source::Place(0));
                let stamp = Stamp { publisher, sequence, sent: at };
                let item = Item::Run { first: stamp, last: stamp, until: at };
                let stream = Stream { source, topics: Topics::Major };
                extend(&mut report, Entry { stream, at, item });
            }
            report.entries.len()
        };
        assert_eq!(runs(&[(0, 12), (0, 13), (0, 21)]), 1);
        for next in [(0, 4), (0, 5), (0, 7), (1, 6)] {
            assert_eq!(runs(&[(0, 5), next]), 2);
        }
    }
}
