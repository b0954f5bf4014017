//! One contender's figures for one metric.

use serde::Serialize;

use crate::contenders::Side;

/// One contender's values of one metric.
#[derive(Serialize)]
pub struct Summary {
    /// Its name.
    pub contender: &'static str,
    /// Its place in comparisons.
    pub side: Side,
    /// The middle value.
    pub median: f64,
    /// The smallest.
    pub min: f64,
    /// The largest.
    pub max: f64,
    /// All of them, in the order measured.
    pub values: Vec<f64>,
    /// Runs that gave no value.
    pub failed_runs: usize,
}
