//! What a subscription asks for.

use std::fmt;

use compact_str::CompactString;
use fanwire_core::OptionError;
use fanwire_core::limits::refusal;

use super::name::{check_name, is_reserved};
use super::pattern;
use crate::encoding::{Fields, Put};

/// What a subscription asks for: one topic, all topics with a prefix, or all that match a pattern. Any string converts
/// to a filter for one topic.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TopicFilter {
    pub(super) text: CompactString,
    pub(super) kind: Kind,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Kind {
    Exact = 0,
    Prefix = 1,
    Pattern = 2,
}

impl TopicFilter {
    /// Makes a filter for every topic that starts with `prefix`. The empty prefix matches all
    /// topics.
    pub fn prefix(prefix: impl Into<String>) -> Self {
        Self { text: prefix.into().into(), kind: Kind::Prefix }
    }

    /// Makes a filter for every topic that matches a pattern, such as `px.*.NYSE` or `robots/**`. In it, `*` stands for one
    /// segment, and `**` for any number of them, or none. The character beside the wildcards separates the segments, and is
    /// `.` or `/`.
    ///
    /// Subscribing fails if a wildcard is only a part of a segment.
    pub fn pattern(pattern: impl Into<String>) -> Self {
        Self { text: pattern.into().into(), kind: Kind::Pattern }
    }

    /// Returns the topic, the prefix or the pattern.
    pub fn as_str(&self) -> &str {
        &self.text
    }

    /// Whether the filter is a prefix.
    pub fn is_prefix(&self) -> bool {
        self.kind == Kind::Prefix
    }

    /// Whether the filter is a pattern.
    pub fn is_pattern(&self) -> bool {
        self.kind == Kind::Pattern
    }

    /// Whether the filter is for one topic.
    pub fn is_exact(&self) -> bool {
        self.kind == Kind::Exact
    }

    /// Whether the filter matches `topic`.
    pub fn matches(&self, topic: &str) -> bool {
        match self.kind {
            Kind::Exact => topic == self.text,
            Kind::Prefix if self.text.is_empty() => !is_reserved(topic),
            Kind::Prefix => topic.starts_with(&*self.text),
            Kind::Pattern => !is_reserved(topic) && pattern::matches(&self.text, topic),
        }
    }

    /// Returns the text with which all of the filter's topics start.
    #[doc(hidden)]
    pub fn stem(&self) -> &str {
        if self.is_pattern() { pattern::stem(&self.text) } else { &self.text }
    }

    /// Whether the filter is no pattern, although its text has a wildcard.
    #[doc(hidden)]
    pub fn looks_like_pattern(&self) -> bool {
        !self.is_pattern() && pattern::has_wildcard(&self.text)
    }

    /// Refuses a filter whose text is not a valid topic, prefix or pattern.
    #[doc(hidden)]
    pub fn check(&self) -> Result<(), OptionError> {
        match self.kind {
            Kind::Prefix if self.text.is_empty() => Ok(()),
            Kind::Exact | Kind::Prefix => check_name("a topic", &self.text),
            Kind::Pattern => {
                check_name("a pattern", &self.text)?;
                if pattern::is_valid(&self.text) {
                    return Ok(());
                }
                let allowed = "text in which each * or ** is a whole segment, all between dots or all between slashes";
                Err(refusal("a pattern", self.as_str(), allowed))
            }
        }
    }

    /// Whether the filter is known to match every topic that `other` matches. Of two patterns, that is known only if they
    /// are equal.
    pub(crate) fn covers(&self, other: &Self) -> bool {
        match (self.kind, other.kind) {
            (_, Kind::Exact) | (Kind::Prefix, _) => self.matches(other.stem()),
            _ => self == other,
        }
    }

    /// Whether some topic may match both filters.
    pub(crate) fn overlaps(&self, other: &Self) -> bool {
        let extends = |a: &Self, b: &Self| {
            a.stem().starts_with(b.stem()) && is_reserved(a.stem()) == is_reserved(b.stem())
        };
        let share_stem = extends(self, other) || extends(other, self);
        match (self.kind, other.kind) {
            (Kind::Exact, _) => other.matches(&self.text),
            (_, Kind::Exact) => self.matches(&other.text),
            (Kind::Pattern, Kind::Pattern) => {
                share_stem && pattern::intersect(&self.text, &other.text).unwrap_or(true)
            }
            _ => share_stem,
        }
    }

    pub(crate) fn put(&self, out: &mut Vec<u8>) {
        out.push(self.kind as u8);
        out.put_text(&self.text);
    }

    pub(crate) fn parse(fields: &mut Fields<'_>) -> Option<Self> {
        let kind = match fields.u8()? {
            0 => Kind::Exact,
            2 => Kind::Pattern,
            _ => Kind::Prefix,
        };
        Some(Self { kind, text: fields.text()?.into() })
    }
}

impl From<&str> for TopicFilter {
    fn from(topic: &str) -> Self {
        String::from(topic).into()
    }
}

impl From<&String> for TopicFilter {
    fn from(topic: &String) -> Self {
        topic.clone().into()
    }
}

impl From<String> for TopicFilter {
    fn from(topic: String) -> Self {
        Self { text: topic.into(), kind: Kind::Exact }
    }
}

/// A prefix is shown with `*` after it. A pattern has the word `pattern` before it, which tells the two apart.
impl fmt::Display for TopicFilter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.kind {
            Kind::Exact => f.write_str(&self.text),
            Kind::Prefix => write!(f, "{}*", self.text),
            Kind::Pattern => write!(f, "pattern {}", self.text),
        }
    }
}
