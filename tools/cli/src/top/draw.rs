//! Drawing tables.

use ratatui::buffer::Buffer;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::style::{Style, Stylize};
use ratatui::text::{Line, Span};
use ratatui::widgets::{self, Widget};

use super::sheet::{Cell, Table, Trend};
use crate::output::visible;

const BARS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
/// The width of a column of text, if there is room.
const TEXT: usize = 24;
const NUMBER: u16 = 5;

/// The tables that have something to show.
pub(super) fn shown(tables: &[Table]) -> Vec<&Table> {
    tables.iter().filter(|table| !table.rows.is_empty()).collect()
}

/// The height at which nothing is left out.
pub(super) fn full_height(tables: &[&Table]) -> usize {
    tables.iter().map(|table| table.rows.len() + 2).sum()
}

/// Draws tables one below the other. `focus` has the index of the table that scrolls and its offset, which this
/// reduces to what the table allows.
pub(super) fn tables(
    tables: &[&Table],
    mut focus: Option<(usize, &mut usize)>,
    mut area: Rect,
    out: &mut Buffer,
) {
    // Headings, and a blank line if nothing has to give way for it.
    let frame = 1 + usize::from(full_height(tables) <= area.height.into());
    let heights = share(tables, usize::from(area.height).saturating_sub(frame * tables.len()));
    for (index, (table, height)) in tables.iter().zip(heights).enumerate() {
        let offset = focus.as_mut().filter(|(focused, _)| *focused == index).map(|(_, offset)| {
            **offset = (table.rows.len() - height).min(**offset);
            **offset
        });
        let own = Constraint::Length((frame + height).try_into().unwrap_or(u16::MAX));
        let [own, rest] = Layout::vertical([own, Constraint::Fill(1)]).areas(area);
        draw(table, (offset, height), own, out);
        area = rest;
    }
}

/// Deals out the rows in turn, so that a long table does not crowd out a short one.
fn share(tables: &[&Table], rows: usize) -> Vec<usize> {
    let mut heights = vec![0; tables.len()];
    let longest = tables.iter().map(|table| table.rows.len()).max();
    let turns = (0..longest.unwrap_or(0))
        .flat_map(|row| (0..tables.len()).filter(move |&index| row < tables[index].rows.len()));
    for index in turns.take(rows) {
        heights[index] += 1;
    }
    heights
}

fn draw(table: &Table, (offset, height): (Option<usize>, usize), area: Rect, out: &mut Buffer) {
    let first = offset.unwrap_or(0);
    let count = table.rows.len();
    let sparklines =
        table.rows[0].cells.iter().filter(|cell| matches!(cell, Cell::Rate(_))).count();
    let share = area.width / (5 + sparklines as u16) * 2;
    let mut widths = Vec::new();
    let mut headings = Vec::new();
    for (index, &(heading, _)) in table.columns.iter().enumerate() {
        let longest = table.rows.iter().map(|row| match &row.cells[index] {
            Cell::Text(text) => Some(Span::raw(fit(text, usize::MAX)).width().max(TEXT)),
            _ => None,
        });
        let text = longest.max().flatten().map(|longest| longest.min(area.width.into()) as u16);

        widths.push(Constraint::Length(
            text.map_or(NUMBER.max(heading.len() as u16), |text| text.min(share)),
        ));
        headings.push(if text.is_some() {
            Line::from(heading)
        } else {
            Line::from(heading).right_aligned()
        });
        if let Cell::Rate(_) = table.rows[0].cells[index] {
            widths.push(Constraint::Fill(1));
            headings.push(Line::default());
        }
    }
    let (name, _) = table.columns[0];
    let mark = if offset.is_some() { " ↕" } else { "" };
    headings[0] = Line::from(match height < count {
        true => format!("{name} {}-{} of {count}{mark}", first + 1, first + height),
        false => format!("{name} ({count})"),
    });
    let columns = Layout::horizontal(&widths).spacing(1).split(area);
    let rows = table.rows[first..first + height].iter().map(|row| {
        let mut lines = Vec::new();
        for cell in &row.cells {
            match cell {
                Cell::Text(text) => {
                    lines.push(Line::from(fit_name(text, columns[lines.len()].width.into())))
                }
                Cell::Count(count) => lines.push(figure(count.map(|count| count as f64))),
                Cell::Rate(trend) => {
                    lines.push(figure(trend.rate()));
                    lines.push(sparkline(trend, columns[lines.len()].width.into()).cyan().into());
                }
            }
        }
        widgets::Row::new(lines).style(if row.is_troubled {
            Style::new().red().bold()
        } else {
            Style::new()
        })
    });
    widgets::Table::new(rows, &widths)
        .header(widgets::Row::new(headings).reversed())
        .render(area, out);
}

/// Spells out whatever would steer a terminal, and marks where it is cut.
pub(super) fn fit(text: &str, width: usize) -> String {
    let mut plain = visible(text);
    if Span::raw(&plain).width() > width {
        while plain.pop().is_some() && Span::raw(&plain).width() >= width {}
        plain.push('…');
    }
    plain
}

/// Like [`fit`], but it keeps the end too, which is often where names differ.
fn fit_name(text: &str, width: usize) -> String {
    let plain = visible(text);
    if Span::raw(&plain).width() <= width {
        return plain;
    }
    let mut ends = plain.char_indices().rev().map(|(at, _)| &plain[at..]);
    let end = ends
        .by_ref()
        .take_while(|end| Span::raw(*end).width() <= width * 2 / 5)
        .last()
        .unwrap_or("");
    fit(text, width - Span::raw(end).width()) + end
}

fn figure(value: Option<f64>) -> Line<'static> {
    Line::from(value.map_or("-".into(), short)).right_aligned()
}

/// Writes a number in at most five characters.
fn short(mut value: f64) -> String {
    let mut units = ["", "k", "M", "G", "T", "P", "E"].into_iter();
    let mut unit = units.next().unwrap_or_default();
    while value >= 999.5
        && let Some(next) = units.next()
    {
        value /= 1000.0;
        unit = next;
    }
    let decimals = match value {
        _ if unit.is_empty() => usize::from(value < 9.95 && value.fract() != 0.0),
        ..9.995 => 2,
        ..99.95 => 1,
        _ => 0,
    };
    format!("{value:.decimals$}{unit}")
}

/// Draws a trend, scaled to its own highest point. A rate of zero is a blank.
fn sparkline(trend: &Trend, width: usize) -> String {
    let rates = trend.rates.range(trend.rates.len().saturating_sub(width)..);
    let peak = rates.clone().copied().fold(0.0, f64::max);
    rates
        .map(|&rate| if rate > 0.0 { BARS[(rate / peak * 7.0).round() as usize] } else { ' ' })
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_fit_their_column() {
        let values = [0.0, 0.26, 12.4, 999.4, 999.5, 9_996.0, 123_456.0, u64::MAX as f64];
        assert_eq!(values.map(short), ["0", "0.3", "12", "999", "1.00k", "10.0k", "123k", "18.4E"]);
    }

    #[test]
    fn text_steers_nothing_and_keeps_to_its_width() {
        assert_eq!(fit("a\x1b[2J\u{9b}\u{202e}", 40), r"a\x1b[2J\xc2\x9b\xe2\x80\xae");
        assert_eq!(
            [fit("価格価格", 6), fit("abcd", 4), fit("abcde", 4)],
            ["価格…", "abcd", "abc…"]
        );
        assert_eq!(fit_name("warehouse.example.com/4711", 12), "warehou…4711");
    }
}
