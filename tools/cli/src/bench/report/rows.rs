//! The figures of a run, as the rows that the page, the CSV and the JSON all show.

use serde::Serialize;

use fanwire_workload::Samples;

use super::plan::{Experiment, Load, Route, Run};
use super::protocol::{Reception, Sent, Work};
use super::runner::Results;
use crate::failure::{Failure, Outcome};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Status {
    #[default]
    Ok,
    /// The run has figures, but they leave out messages that were lost.
    Lost,
    Failed,
    Skipped,
}

/// One point of a plot. Its fields are a public format. A figure that was not measured is `None`.
#[derive(Debug, Clone, Default, Serialize)]
pub(super) struct Row {
    pub(super) experiment: Experiment,
    pub(super) route: Route,
    pub(super) publishers: usize,
    pub(super) subscribers: usize,
    pub(super) size_bytes: usize,
    /// The messages from each publisher after the warm-up.
    pub(super) message_count: Option<u64>,
    /// If this is false, the row has only the latency of the run's first `message_count` messages.
    pub(super) whole_run: bool,
    pub(super) status: Status,
    pub(super) samples: Option<u64>,
    pub(super) p50_us: Option<f64>,
    pub(super) p90_us: Option<f64>,
    pub(super) p99_us: Option<f64>,
    pub(super) p999_us: Option<f64>,
    pub(super) max_us: Option<f64>,
    pub(super) send_delay_p50_us: Option<f64>,
    pub(super) send_delay_p99_us: Option<f64>,
    pub(super) messages_per_second: Option<f64>,
    pub(super) gigabits_per_second: Option<f64>,
    pub(super) cpu_publishers_percent: Option<f64>,
    pub(super) cpu_subscribers_percent: Option<f64>,
    pub(super) cpu_broker_percent: Option<f64>,
    /// What the rest of the machine used meanwhile.
    pub(super) cpu_other_percent: Option<f64>,
    /// The messages that all publishers sent, including the warm-up.
    pub(super) sent: Option<u64>,
    /// The messages that all subscribers received, including the warm-up.
    pub(super) received: Option<u64>,
    pub(super) lost: Option<u64>,
    pub(super) trouble: Option<String>,
}

impl Row {
    pub(super) fn without_figures(run: &Run, status: Status, why: String) -> Self {
        Self { status, trouble: Some(why), ..Self::blank(run) }
    }

    /// The value that this row's experiment varies.
    pub(super) fn variable(&self) -> f64 {
        match self.experiment {
            Experiment::MessageCount => self.message_count.unwrap_or_default() as f64,
            Experiment::Publishers => self.publishers as f64,
            Experiment::Subscribers => self.subscribers as f64,
            Experiment::MessageSize => self.size_bytes as f64,
        }
    }

    pub(super) fn cpu_percent(&self) -> Option<f64> {
        let ends = self.cpu_publishers_percent? + self.cpu_subscribers_percent?;
        Some(ends + self.cpu_broker_percent.unwrap_or_default())
    }

    fn blank(run: &Run) -> Self {
        Self {
            experiment: run.experiment,
            route: run.route,
            publishers: run.publishers,
            subscribers: run.subscribers,
            size_bytes: run.size,
            message_count: run.checkpoints().pop(),
            whole_run: true,
            ..Self::default()
        }
    }

    fn with_latency(self, samples: &Samples) -> Self {
        let [p50_us, p90_us, p99_us, p999_us] = [2, 10, 100, 1000].map(|n| samples.one_in(n));
        let (max_us, samples) = (samples.max(), Some(samples.count()));
        Self { samples, p50_us, p90_us, p99_us, p999_us, max_us, ..self }
    }

    fn with_send_delay(self, publishers: &[&Sent]) -> Self {
        let mut all = Samples::default();
        for sent in publishers {
            all.add(&sent.lateness);
        }
        Self { send_delay_p50_us: all.one_in(2), send_delay_p99_us: all.one_in(100), ..self }
    }

    fn with_rate(self, subscribers: &[&Reception]) -> Self {
        let timed = subscribers.iter().filter_map(|reception| reception.timed);
        let rate = timed.map(|(count, time)| count as f64 / time.as_secs_f64()).reduce(f64::min);
        let gigabits_per_second = rate.map(|rate| rounded(rate * self.size_bytes as f64 * 8e-9));
        Self { messages_per_second: rate.map(rounded), gigabits_per_second, ..self }
    }

    fn with_cpu(mut self, results: &Results) -> Self {
        let total = |is_counted: fn(&Work) -> bool| {
            let workers = results.workers.iter().filter(|worker| is_counted(&worker.work));
            workers.filter_map(|worker| worker.cpu_percent).reduce(|a, b| a + b).map(rounded)
        };
        self.cpu_publishers_percent = total(|work| matches!(work, Work::Sent(_)));
        self.cpu_subscribers_percent = total(|work| matches!(work, Work::Received(_)));
        self.cpu_broker_percent = total(|work| matches!(work, Work::Relayed));
        let both = results.machine_cpu_percent.zip(self.cpu_percent());
        Self { cpu_other_percent: both.map(|(all, ours)| (all - ours).max(0.0).round()), ..self }
    }

    /// Adds the message counts. It fails if a subscriber lacks a message whose loss was not reported to it.
    fn with_counts(self, publishers: &[&Sent], subscribers: &[&Reception]) -> Outcome<Self> {
        let sent: u64 = publishers.iter().map(|sent| sent.messages).sum();
        for Reception { messages, reported_lost, .. } in subscribers {
            if !(*messages..=messages + reported_lost).contains(&sent) {
                return Err(Failure::Runtime(format!(
                    "of {sent} messages, a subscriber got {messages} and was told of {reported_lost} lost"
                )));
            }
        }
        let received: u64 = subscribers.iter().map(|reception| reception.messages).sum();
        let due = sent * subscribers.len() as u64;
        let lost = due - received;
        let status = if lost == 0 { Status::Ok } else { Status::Lost };
        let trouble = (lost > 0).then(|| format!("{lost} of {due} deliveries were lost"));
        let [sent, received, lost] = [sent, received, lost].map(Some);
        Ok(Self { status, sent, received, lost, trouble, ..self })
    }
}

/// Makes a row for each of the run's checkpoints, or one row if it has none. The last row covers the whole run.
pub(super) fn of(run: &Run, results: &Results) -> Outcome<Vec<Row>> {
    let mut publishers = Vec::new();
    let mut subscribers = Vec::new();
    for result in &results.workers {
        match &result.work {
            Work::Sent(sent) => publishers.push(sent),
            Work::Received(reception) => subscribers.push(reception),
            Work::Relayed => {}
        }
    }
    let whole = Row::blank(run).with_cpu(results).with_counts(&publishers, &subscribers)?;
    if let Load::FullSpeed(_) = run.load {
        return Ok(vec![whole.with_rate(&subscribers)]);
    }
    let whole = whole.with_send_delay(&publishers);
    let mut so_far = Samples::default();
    let mut rows = Vec::new();
    for (index, count) in run.checkpoints().into_iter().enumerate() {
        for reception in &subscribers {
            so_far.add(&reception.latencies[index]);
        }
        let message_count = Some(count);
        let row = if message_count == whole.message_count {
            whole.clone()
        } else {
            Row { message_count, status: whole.status, whole_run: false, ..Row::blank(run) }
        };
        rows.push(row.with_latency(&so_far));
    }
    Ok(rows)
}

/// Rounds to five significant digits, which is finer than any run is repeatable.
fn rounded(value: f64) -> f64 {
    format!("{value:.4e}").parse().unwrap_or(value)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reported_loss_is_counted_and_silent_loss_fails_the_run() {
        let counts = |messages, reported_lost| {
            let sent = Sent { messages: 10, lateness: Samples::default() };
            let full = Reception { messages: 10, ..Reception::default() };
            let other = Reception { messages, reported_lost, ..Reception::default() };
            let row = Row::default().with_counts(&[&sent], &[&full, &other]);
            row.ok().map(|row| (row.status, row.lost))
        };
        assert_eq!(counts(10, 0), Some((Status::Ok, Some(0))));
        assert_eq!(counts(7, 3), Some((Status::Lost, Some(3))));
        assert_eq!([counts(7, 2), counts(11, 0)], [None, None]);
    }
}
