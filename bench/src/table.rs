//! Results as Markdown.

use crate::results::{Figure, RowResults};
use crate::target::Verdict;

/// A row's heading, its table and its failed runs.
pub fn render(row: &RowResults) -> String {
    let mut lines = vec![
        format!("### {} (`{}`)\n", row.title, row.name),
        format!("| Median (min–max) | {} |", row.contenders.join(" | ")),
        format!("|---|{}", "--:|".repeat(row.contenders.len())),
    ];
    let measured = row.figures.iter().filter(|one| !one.summaries.is_empty());
    lines.extend(measured.map(|figure| {
        let cells = row.contenders.iter().map(|name| cell(figure, name));
        let cells: Vec<_> = cells.collect();
        format!("| {} | {} |", figure.label, cells.join(" | "))
    }));
    let mut notes: Vec<_> = row.figures.iter().flat_map(verdict_notes).collect();
    notes.extend(row.failures.iter().map(|run| format!("- **FAILED**: {run}")));
    if !notes.is_empty() {
        lines.push(format!("\n{}", notes.join("\n")));
    }
    lines.join("\n") + "\n"
}

/// The closing line: how many targets were met.
pub fn verdicts(rows: &[RowResults]) -> String {
    let figures = rows.iter().flat_map(|row| &row.figures);
    let all: Vec<_> = figures.flat_map(|figure| &figure.verdicts).collect();
    let met = all.iter().filter(|verdict| verdict.met).count();
    format!("Targets met: {met} of the {} judged.", all.len())
}

fn cell(figure: &Figure, contender: &str) -> String {
    let mut summaries = figure.summaries.iter();
    let Some(one) = summaries.find(|one| one.contender == contender) else {
        return "–".into();
    };
    let [median, min, max] = [one.median, one.min, one.max].map(number);
    match one.values.len() {
        1 => median,
        _ => format!("{median} ({min}–{max})"),
    }
}

fn verdict_notes(figure: &Figure) -> impl Iterator<Item = String> {
    let note = |verdict: &Verdict| {
        let value = number(verdict.value);
        let of = verdict.baseline.map(|name| format!(" × {name}"));
        let outcome = if verdict.met { "met" } else { "**not met**" };
        let (label, of, target) = (figure.label, of.unwrap_or_default(), &verdict.target);
        format!("- {label}: {value}{of}; target {target}: {outcome}")
    };
    figure.verdicts.iter().map(note)
}

/// Three significant digits, or the whole part if that is longer.
pub fn number(value: f64) -> String {
    if !value.is_normal() {
        return value.to_string();
    }
    let decimals = (2.0 - value.log10().floor()).clamp(0.0, 6.0) as usize;
    format!("{value:.decimals$}")
}

#[cfg(test)]
mod tests {
    #[test]
    fn numbers_keep_three_digits() {
        let shown = [0.0, 0.001234, 1.234, 12.34, 12345.6].map(super::number);
        assert_eq!(shown, ["0", "0.00123", "1.23", "12.3", "12346"]);
    }
}
