//! Numbers, as people read them.

/// Formats a whole number with commas, such as `12,345`.
pub(super) fn whole(value: f64) -> String {
    let mut text = format!("{value:.0}");
    for at in (1..text.len()).rev().skip(2).step_by(3) {
        text.insert(at, ',');
    }
    text
}

/// Formats a number with only as many decimals as three digits need.
pub(super) fn figure(value: f64) -> String {
    match value {
        ..0.9995 => format!("{value:.3}"),
        ..9.995 => format!("{value:.2}"),
        ..99.95 => format!("{value:.1}"),
        _ => whole(value),
    }
}

/// Formats a number with a unit prefix, such as `20k`.
pub(super) fn short(value: f64) -> String {
    in_units(value, 1e3, &["", "k", "M", "G"])
}

pub(super) fn bytes(value: f64) -> String {
    in_units(value, 1024.0, &[" B", " KiB", " MiB", " GiB", " TiB"])
}

pub(super) fn time(microseconds: f64) -> String {
    in_units(microseconds, 1e3, &[" µs", " ms", " s"])
}

pub(super) fn percent(value: f64) -> String {
    in_units(value, 1.0, &["%"])
}

fn in_units(value: f64, step: f64, units: &[&str]) -> String {
    if units.len() > 1 && value >= step {
        return in_units(value / step, step, &units[1..]);
    }
    let text = figure(value);
    let text = if text.contains('.') { text.trim_end_matches('0') } else { &text };
    format!("{}{}", text.trim_end_matches('.'), units[0])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_keep_their_value_in_every_form() {
        assert_eq!([0.0, 999.0, 1000.0, 1234567.0].map(whole), ["0", "999", "1,000", "1,234,567"]);
        assert_eq!([0.0123, 9.996, 42.0, 1500.4].map(figure), ["0.012", "10.0", "42.0", "1,500"]);
        assert_eq!([0.0, 0.5, 100.0, 2e4, 2.5e6].map(short), ["0", "0.5", "100", "20k", "2.5M"]);
        assert_eq!([bytes(4096.0), time(1e4), percent(10.0)], ["4 KiB", "10 ms", "10%"]);
    }
}
