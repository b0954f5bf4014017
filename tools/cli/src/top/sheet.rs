//! The tables that `top` shows, apart from how they are drawn.

use std::collections::VecDeque;
use std::time::Duration;

use serde_json::{Map, Value};

/// The number of points in the longest sparkline.
const POINTS: usize = 60;

#[derive(Debug, Clone)]
pub(super) struct Table {
    /// Each column's heading, and its key in JSON. The first heading names the table.
    pub(super) columns: &'static [(&'static str, &'static str)],
    pub(super) rows: Vec<Row>,
}

#[derive(Debug, Clone)]
pub(super) struct Row {
    pub(super) cells: Vec<Cell>,
    /// Whether the row's subject loses messages, lags or does not answer.
    pub(super) is_troubled: bool,
    /// A node's identifier, which only JSON shows.
    pub(super) id: Option<String>,
}

#[derive(Debug, Clone)]
pub(super) enum Cell {
    /// Whatever it holds is shown as text.
    Text(String),
    Count(Option<u64>),
    /// The present rate, and a sparkline of the earlier ones.
    Rate(Trend),
}

/// A counter's rates a second, the latest last.
#[derive(Debug, Clone, Default)]
pub(super) struct Trend {
    pub(super) rates: VecDeque<f64>,
    last: Option<(Duration, u64)>,
}

impl Trend {
    /// Takes the counter as it was at a `time` on any one clock. One that has restarted counts from zero.
    pub(super) fn add(&mut self, time: Duration, count: u64) {
        match self.last.replace((time, count)) {
            Some((before, earlier)) if before < time => {
                let gained = count.checked_sub(earlier).unwrap_or(count);
                self.push(gained as f64 / (time - before).as_secs_f64());
            }
            _ => {}
        }
    }

    pub(super) fn push(&mut self, rate: f64) {
        self.rates.push_back(rate);
        self.rates.drain(..self.rates.len().saturating_sub(POINTS));
    }

    pub(super) fn rate(&self) -> Option<f64> {
        self.rates.back().copied()
    }

    /// Whether the counter has grown within the last few looks, which is long enough to be read.
    pub(super) fn is_growing(&self) -> bool {
        self.rates.iter().rev().take(3).any(|&rate| rate > 0.0)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Order {
    ByRate,
    ByName,
}

impl Table {
    /// Sorts the rows. Those with a problem come first in either order.
    pub(super) fn sort(&mut self, order: Order) {
        self.rows.sort_by_cached_key(|row| {
            let rates = row.cells.iter().map(|cell| match cell {
                Cell::Rate(trend) if order == Order::ByRate => trend.rate().unwrap_or(0.0),
                _ => 0.0,
            });
            let name =
                if let Cell::Text(name) = &row.cells[0] { name.clone() } else { String::new() };
            (!row.is_troubled, u64::MAX - rates.sum::<f64>() as u64, name)
        });
    }

    pub(super) fn to_json(&self) -> Value {
        let object = |row: &Row| {
            let values = row.cells.iter().map(|cell| match cell {
                Cell::Text(text) => Value::from(text.as_str()),
                Cell::Count(count) => Value::from(*count),
                Cell::Rate(trend) => Value::from(trend.rate()),
            });
            let mut object =
                Map::from_iter(self.columns.iter().map(|&(_, key)| key.into()).zip(values));
            object.insert("troubled".into(), row.is_troubled.into());
            object.extend(row.id.clone().map(|id| ("id".into(), id.into())));
            Value::Object(object)
        };
        self.rows.iter().map(object).collect()
    }
}

impl From<u64> for Cell {
    fn from(count: u64) -> Self {
        Self::Count(Some(count))
    }
}

impl From<&Trend> for Cell {
    fn from(trend: &Trend) -> Self {
        Self::Rate(trend.clone())
    }
}

impl From<String> for Cell {
    fn from(text: String) -> Self {
        Self::Text(text)
    }
}
