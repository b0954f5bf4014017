//! A subscriber's work.

use std::time::Duration;

use super::checker::{Checked, Checker};
use super::links::{Arrival, Inlet};
use crate::bench::report::clock::now;
use crate::bench::report::histogram::Samples;
use crate::bench::report::plan::{Load, Run};
use crate::bench::report::protocol::Reception;
use crate::failure::Outcome;

/// Receives until every publisher has ended.
pub(super) fn receive(inlet: &mut Inlet<'_>, run: &Run, start: Duration) -> Outcome<Reception> {
    let mut tally = Tally::new(run, start);
    while tally.ended < run.publishers {
        inlet.next(|arrival| tally.count(arrival, now))?;
    }
    Ok(tally.reception)
}

struct Tally<'a> {
    run: &'a Run,
    start: Duration,
    checker: Checker,
    checkpoints: Vec<u64>,
    /// The count of messages and the time at the end of a flood's warm-up.
    warm: Option<(u64, Duration)>,
    ended: usize,
    reception: Reception,
}

impl<'a> Tally<'a> {
    fn new(run: &'a Run, start: Duration) -> Self {
        let (checker, checkpoints) = (Checker::new(run.publishers, run.size), run.checkpoints());
        let latencies = checkpoints.iter().map(|_| Samples::new()).collect();
        let reception = Reception { latencies, ..Reception::default() };
        Self { run, start, checker, checkpoints, warm: None, ended: 0, reception }
    }

    /// The clock is read only where it matters, since that costs more than a small message does.
    #[inline]
    fn count(&mut self, arrival: Arrival<'_>, now: impl Fn() -> Duration) -> Outcome {
        let messages = self.reception.messages;
        match arrival {
            Arrival::Lost(count) => self.reception.reported_lost += count,
            Arrival::Value(value) => match self.checker.check(value)? {
                Checked::Message { publisher, number } => self.time(publisher, number, now),
                Checked::Warm => self.warm = Some((messages, now())),
                Checked::End => {
                    let since = |(before, then)| (messages - before, now() - then);
                    (self.reception.timed, self.ended) = (self.warm.map(since), self.ended + 1);
                }
            },
        }
        Ok(())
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::bench::report::plan;

    #[test]
    fn a_stall_counts_against_every_message_that_was_due_during_it() {
        // Ten messages of warm-up and a hundred more, a millisecond apart, all arrive with the last.
        let run = plan::runs(0.02, 1000)[0];
        let mut tally = Tally::new(&run, Duration::ZERO);
        for number in 0..110_u64 {
            let value = [&number.to_le_bytes()[..], &vec![0; run.size - 8]].concat();
            tally.count(Arrival::Value(&value), || Duration::from_millis(109)).unwrap();
        }
        let mut all = Samples::new();
        tally.reception.latencies.iter().for_each(|samples| all.add(samples));
        let milliseconds = [all.one_in(2), all.max()].map(|us| (us.unwrap() / 1e3).round());
        assert_eq!((tally.reception.messages, all.count(), milliseconds), (110, 100, [49.0, 99.0]));
        assert_eq!(all.one_in(1000), None);
    }
}
