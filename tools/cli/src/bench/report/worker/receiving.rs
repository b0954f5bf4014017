//! A subscriber's work.

use std::time::Duration;

use fanwire_workload::Samples;
use fanwire_workload::clock::now;
use fanwire_workload::numbered::{LabelChecker, Mismatch};

use super::ends::{Arrival, END_MARKER, Reader, WARM_MARKER};
use crate::bench::report::plan::{Load, Run};
use crate::bench::report::protocol::Reception;
use crate::failure::{Failure, Outcome};

/// Receives until every publisher has ended.
pub(super) fn receive(reader: &mut Reader<'_>, run: &Run, start: Duration) -> Outcome<Reception> {
    let mut tally = Tally::new(run, start);
    while tally.ended < run.publishers {
        reader.next(|arrival| tally.count(arrival, now))?;
    }
    Ok(tally.reception)
}

/// Checks, counts and times what a subscriber receives.
struct Tally<'a> {
    run: &'a Run,
    start: Duration,
    checker: LabelChecker,
    checkpoints: Vec<u64>,
    /// In a run at full speed, the count of messages and the time at the end of the warm-up.
    warm: Option<(u64, Duration)>,
    /// How many publishers have sent their last value.
    ended: usize,
    reception: Reception,
}

impl<'a> Tally<'a> {
    fn new(run: &'a Run, start: Duration) -> Self {
        let checker = LabelChecker::new(run.publishers, run.size);
        let checkpoints = run.checkpoints();
        let latencies = checkpoints.iter().map(|_| Samples::default()).collect();
        let reception = Reception { latencies, ..Reception::default() };
        Self { run, start, checker, checkpoints, warm: None, ended: 0, reception }
    }

    /// It calls `now` only when it needs the time, since reading the clock costs more than a small message.
    #[inline]
    fn count(&mut self, arrival: Arrival<'_>, now: impl Fn() -> Duration) -> Outcome {
        match arrival {
            Arrival::Lost(count) => self.reception.reported_lost += count,
            Arrival::Value(value) => match self.checker.check(value) {
                Ok((publisher, number)) => self.time(publisher, number, now),
                Err(_) if value == WARM_MARKER => {
                    self.warm = Some((self.reception.messages, now()))
                }
                Err(_) if value == END_MARKER => self.end_publisher(now()),
                Err(mismatch) => return Err(wrong_message(mismatch)),
            },
        }
        Ok(())
    }

    fn end_publisher(&mut self, now: Duration) {
        self.ended += 1;
        if let Some((messages_before, warm_at)) = self.warm {
            self.reception.timed = Some((self.reception.messages - messages_before, now - warm_at));
        }
    }

    #[inline]
    fn time(&mut self, publisher: usize, number: u64, now: impl Fn() -> Duration) {
        self.reception.messages += 1;
        let Load::Paced(pace) = self.run.load else { return };
        let Some(position) = number.checked_sub(pace.warm_up_messages()) else { return };
        let due = self.start + pace.due(number, publisher, self.run.publishers);
        let latency = now().saturating_sub(due);
        let checkpoint = self.checkpoints.partition_point(|&count| count <= position);
        if let Some(samples) = self.reception.latencies.get_mut(checkpoint) {
            samples.record(latency);
        }
    }
}

#[cold]
fn wrong_message(mismatch: Mismatch) -> Failure {
    let problem = match mismatch {
        Mismatch::Size { .. } => "has the wrong size",
        Mismatch::Sequence { .. } => "came twice or out of order",
        Mismatch::Publisher(_) => "is from no publisher of this run",
    };
    Failure::Runtime(format!("a message {problem}"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::bench::report::plan;

    #[test]
    fn a_stall_counts_against_every_message_that_was_due_during_it() {
        // Ten messages of warm-up and a hundred more are due a millisecond apart. All arrive with the last one.
        let run = plan::runs(0.02, 1000)[0];
        let mut tally = Tally::new(&run, Duration::ZERO);
        for number in 0..110_u64 {
            let value = [&number.to_le_bytes()[..], &vec![0; run.size - 8]].concat();
            tally.count(Arrival::Value(&value), || Duration::from_millis(109)).unwrap();
        }
        let mut all = Samples::default();
        for samples in &tally.reception.latencies {
            all.add(samples);
        }
        let milliseconds = [all.one_in(2), all.max()].map(|us| (us.unwrap() / 1e3).round());
        assert_eq!((tally.reception.messages, all.count(), milliseconds), (110, 100, [49.0, 99.0]));
        assert_eq!(all.one_in(1000), None);
    }
}
