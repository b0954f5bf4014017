//! An axis that ends at round numbers and has few labels, so that it is legible on a phone.

use std::ops::Range;

use plotters::coord::ranged1d::{KeyPointHint, NoDefaultFormatting, Ranged, ValueFormatter};

const MAX_TICKS: usize = 7;
/// The room beyond the outer ticks, so that no mark is cut off.
const PADDING: f64 = 0.04;

pub(super) type Label = fn(f64) -> String;

#[derive(Debug, Clone)]
pub(super) struct Axis {
    /// At least two ticks, in ascending order. The outer ones are the ends of the axis.
    ticks: Vec<f64>,
    is_logarithmic: bool,
    label: Label,
}

impl Axis {
    /// A logarithmic axis with a tick at each of the values, or at round numbers if there are too many values.
    pub(super) fn at(mut values: Vec<f64>, label: Label) -> Self {
        values.sort_by(f64::total_cmp);
        values.dedup();
        match values.len() {
            2..=MAX_TICKS => Self { ticks: values, is_logarithmic: true, label },
            _ => Self::logarithmic(values, label),
        }
    }

    pub(super) fn logarithmic(values: Vec<f64>, label: Label) -> Self {
        let positive = || values.iter().copied().filter(|value| *value > 0.0);
        let low = positive().reduce(f64::min).unwrap_or(1.0);
        let high = positive().fold(low * 1.01, f64::max);
        let covering = |digits: &[f64]| {
            let mut ticks = round_numbers(digits);
            ticks.truncate(ticks.partition_point(|&tick| tick < high) + 1);
            ticks.split_off(ticks.partition_point(|&tick| tick <= low).saturating_sub(1))
        };
        let finer = [&[1.0, 2.0, 5.0][..], &[1.0, 3.0]].map(covering);
        let ticks = finer.into_iter().find(|ticks| ticks.len() <= MAX_TICKS);
        Self { ticks: ticks.unwrap_or_else(|| covering(&[1.0])), is_logarithmic: true, label }
    }

    /// A linear axis that starts at zero.
    pub(super) fn linear(values: Vec<f64>, label: Label) -> Self {
        let high = values.into_iter().fold(1.0, f64::max);
        let fits = |step: &f64| step * (MAX_TICKS - 1) as f64 >= high;
        let step = round_numbers(&[1.0, 2.0, 5.0]).into_iter().find(fits).unwrap_or(high);
        let ticks = (0..=(high / step).ceil() as u32).map(|n| f64::from(n) * step).collect();
        Self { ticks, is_logarithmic: false, label }
    }
}

fn round_numbers(digits: &[f64]) -> Vec<f64> {
    let decade = |power| digits.iter().map(move |digit| digit * 10_f64.powi(power));
    (-9..12).flat_map(decade).collect()
}

impl Ranged for Axis {
    type FormatOption = NoDefaultFormatting;
    type ValueType = f64;

    fn map(&self, value: &f64, (from, to): (i32, i32)) -> i32 {
        let Range { start, end } = self.range();
        let [start, end, value] = [start, end, value.max(start)]
            .map(|value| if self.is_logarithmic { value.ln() } else { value });
        let share = PADDING + (1.0 - 2.0 * PADDING) * (value - start) / (end - start);
        from + (share * f64::from(to - from)).round() as i32
    }

    fn key_points<Hint: KeyPointHint>(&self, hint: Hint) -> Vec<f64> {
        if hint.weight().allow_light_points() { Vec::new() } else { self.ticks.clone() }
    }

    fn range(&self) -> Range<f64> {
        self.ticks[0]..self.ticks[self.ticks.len() - 1]
    }
}

impl ValueFormatter<f64> for Axis {
    fn format_ext(&self, value: &f64) -> String {
        (self.label)(*value)
    }
}
