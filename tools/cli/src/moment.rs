//! Points in time, as people write them on the command line.

use std::time::{Duration, SystemTime};

use jiff::civil::{DateTime, Time};
use jiff::tz::TimeZone;
use jiff::{Timestamp, Zoned};

#[derive(Debug, Clone, Copy)]
pub(crate) enum Moment {
    /// So long before now, or after the start of a recording.
    Relative(Duration),
    /// This local time, today or on the day that a recording starts.
    OfDay(Time),
    Absolute(SystemTime),
}

impl Moment {
    pub(crate) fn parse(text: &str) -> Result<Self, String> {
        let text = text.trim();
        let local =
            |time: DateTime| time.to_zoned(TimeZone::system()).ok().map(|time| time.timestamp());
        let absolute = || text.parse::<Timestamp>().ok().or_else(|| local(text.parse().ok()?));
        let of_day = || text.parse().ok().filter(|_| text.contains(':'));
        (humantime::parse_duration(text).ok().map(Self::Relative))
            .or_else(|| absolute().map(|time| Self::Absolute(time.into())))
            .or_else(|| of_day().map(Self::OfDay))
            .ok_or_else(|| "expected a duration such as 10m, or a time such as 09:30, 2026-01-31T09:30 or 2026-01-31T09:30Z".into())
    }

    /// Returns the time that is meant, counting back from `now`.
    pub(crate) fn before(self, now: SystemTime) -> SystemTime {
        self.resolve(now, |ago| now.checked_sub(ago).unwrap_or(SystemTime::UNIX_EPOCH))
    }

    /// Returns the time that is meant, counting on from `start`.
    pub(crate) fn after(self, start: SystemTime) -> SystemTime {
        self.resolve(start, |later| start.checked_add(later).unwrap_or(Timestamp::MAX.into()))
    }

    fn resolve(self, origin: SystemTime, shift: impl FnOnce(Duration) -> SystemTime) -> SystemTime {
        match self {
            Self::Relative(span) => shift(span),
            Self::Absolute(time) => time,
            Self::OfDay(time) => {
                let on_that_day =
                    Zoned::try_from(origin).and_then(|day| day.with().time(time).build());
                on_that_day.map_or(origin, SystemTime::from)
            }
        }
    }
}

/// Writes a time in UTC, to the millisecond. [`Moment::parse`] reads that.
pub(crate) fn show(time: SystemTime) -> String {
    humantime::format_rfc3339_millis(time).to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_count_from_the_origin_and_times_do_not() {
        let at = |seconds| SystemTime::UNIX_EPOCH + Duration::from_secs(seconds);
        let parse = |text: &str| Moment::parse(text).unwrap();
        assert_eq!(parse("10m").before(at(1000)), at(400));
        assert_eq!(parse(" 10m ").after(at(1000)), at(1600));
        assert_eq!(parse("1970-01-01T02:00+01:00").before(at(0)), at(3600));
        assert_eq!(parse(&show(at(77))).after(at(0)), at(77));
        let (half_past, hour) =
            (parse("09:30").after(at(86_400)), parse("09:00").after(at(86_400)));
        assert_eq!(half_past.duration_since(hour).unwrap(), Duration::from_secs(1800));
        assert!(Moment::parse("10").is_err() && Moment::parse("soon").is_err());
    }
}
