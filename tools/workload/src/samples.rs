//! Distributions of times, which can be sent between processes and added up.

use std::time::Duration;

use hdrhistogram::Histogram;
use serde::{Deserialize, Serialize};

/// The largest time that can be recorded is an hour, which is longer than any run.
const MAX_NANOSECONDS: u64 = 3_600_000_000_000;

/// Times in nanoseconds, to three significant digits. They are serialised as pairs of a value and its count.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(from = "Vec<(u64, u64)>", into = "Vec<(u64, u64)>")]
pub struct Samples(Histogram<u64>);

impl Default for Samples {
    fn default() -> Self {
        Self(Histogram::new_with_max(MAX_NANOSECONDS, 3).expect("these bounds are valid"))
    }
}

impl Samples {
    /// Adds one time.
    pub fn record(&mut self, time: Duration) {
        self.0.saturating_record(time.as_nanos() as u64);
    }

    /// Adds all of the times in `other`.
    pub fn add(&mut self, other: &Self) {
        self.0.add(&other.0).expect("both have the same bounds");
    }

    /// The number of times.
    pub fn count(&self) -> u64 {
        self.0.len()
    }

    /// The time in microseconds that this fraction of the samples does not exceed.
    pub fn quantile(&self, fraction: f64) -> f64 {
        self.0.value_at_quantile(fraction) as f64 / 1e3
    }

    /// The time in microseconds that one sample in `n` exceeds, or `None` if there are fewer than `n` samples.
    pub fn one_in(&self, n: u64) -> Option<f64> {
        (self.count() >= n).then(|| self.quantile(1.0 - 1.0 / n as f64))
    }

    /// The longest time in microseconds, if there is any.
    pub fn max(&self) -> Option<f64> {
        (self.count() > 0).then(|| self.0.max() as f64 / 1e3)
    }
}

impl From<Samples> for Vec<(u64, u64)> {
    fn from(Samples(histogram): Samples) -> Self {
        histogram.iter_recorded().map(|at| (at.value_iterated_to(), at.count_at_value())).collect()
    }
}

impl From<Vec<(u64, u64)>> for Samples {
    fn from(pairs: Vec<(u64, u64)>) -> Self {
        let mut samples = Self::default();
        for (value, count) in pairs {
            samples.0.saturating_record_n(value, count);
        }
        samples
    }
}
