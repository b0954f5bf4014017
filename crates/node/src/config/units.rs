//! Durations, sizes and rates, as people write them.

use std::time::Duration;

use bytesize::ByteSize;

/// Parses a duration such as `500ms` or `2s`.
pub fn duration(text: &str) -> Result<Duration, String> {
    let parsed = humantime::parse_duration(text.trim());
    parsed.map_err(|_| "expected a duration with its unit, such as 500ms or 2s".into())
}

/// Parses a number of bytes, such as `512` or `16MiB`.
pub fn size(text: &str) -> Result<usize, String> {
    let bytes =
        text.trim().parse::<ByteSize>().ok().and_then(|size| usize::try_from(size.as_u64()).ok());
    bytes.ok_or_else(|| "expected a size, such as 512, 64kB or 16MiB".into())
}

/// Parses a rate in bits a second. The unit is required, since libzmq counts in kbit/s and others in bytes.
pub fn rate(text: &str) -> Result<u64, String> {
    let text = text.trim().to_ascii_lowercase();
    let number = ["bit", "bit/s", "bps"].into_iter().find_map(|unit| text.strip_suffix(unit));
    let bits = number
        .filter(|number| !number.ends_with('b'))
        .and_then(|number| number.trim().parse::<ByteSize>().ok());
    bits.map(|bits| bits.as_u64())
        .ok_or_else(|| "expected a rate with its unit, such as 500kbit, 100mbit or 2.5gbit".into())
}

pub(super) fn switch(text: &str) -> Result<bool, String> {
    match &*text.to_ascii_lowercase() {
        "true" | "yes" | "on" | "1" => Ok(true),
        "false" | "no" | "off" | "0" => Ok(false),
        _ => Err("expected true or false".into()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn units_are_understood_in_any_case_and_spacing() {
        assert_eq!(duration(" 1.5s "), Ok(Duration::from_millis(1500)));
        assert_eq!([size("64"), size("16MiB"), size("8 kb")], [Ok(64), Ok(16 << 20), Ok(8000)]);
        assert_eq!(
            [rate("100mbit"), rate("2.5 Gbit/s"), rate("12000bit")],
            [Ok(100_000_000), Ok(2_500_000_000), Ok(12_000)]
        );
    }

    #[test]
    fn what_is_ambiguous_or_negative_is_refused() {
        assert!(duration("5").is_err() && duration("-1s").is_err());
        assert!(size("-1").is_err() && size("lots").is_err());
        assert!(
            ["100", "100MB", "100MB/s", "-1mbit", "mbit"]
                .into_iter()
                .all(|text| rate(text).is_err())
        );
    }
}
