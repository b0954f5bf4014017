//! One contender's figures for one metric.

use serde::Serialize;

use crate::contenders::Side;

/// One contender's values of one metric.
#[derive(Serialize)]
pub struct Summary {
    /// The contender's name.
    pub contender: &'static str,
    /// The contender's place in comparisons.
    pub side: Side,
    /// The middle value.
    pub median: f64,
    /// The smallest value.
    pub min: f64,
    /// The largest value.
    pub max: f64,
    /// All values, in the order in which they were measured.
    pub values: Vec<f64>,
    /// How many runs gave no value.
    pub failed_runs: usize,
}
