//! Headers, which are a few small named fields beside a value.
//!
//! They are stored and sent as a **trailer** after the value, so that the value stays where it is. The top bit of the
//! message's time says that it has one. Both therefore pass through histories, brokers and queues like any value and time.

use std::fmt;
use std::time::SystemTime;

use fanwire_core::Error;
use smallvec::SmallVec;

use crate::encoding::Fields;
use crate::topic::check_name;

/// This bit of a message's time is set if its value is followed by a trailer.
pub const HAS_TRAILER: u64 = 1 << 63;
/// The most bytes of a trailer.
pub const MAX_TRAILER: usize = 4096;
const MAX_FIELDS: usize = 64;
/// A trailer ends with its own size, in this many bytes.
const END: usize = 2;
/// This bit of a field's length is set if the field has bytes, and not text.
const IS_BYTES: u16 = 1 << 15;

/// A few small named fields that travel beside a value, such as a frame's shape or a trace's identifier.
///
/// A name has 1 to 255 bytes and no control characters, and letter case matters. There can be 64 fields. Together they
/// have up to 4,094 bytes, counting three for each on top of its name and its value.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Headers {
    /// This is empty if there are no fields.
    trailer: SmallVec<[u8; 64]>,
}

/// The value of a header. A string converts to text, and a slice of bytes to bytes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum HeaderValue<'a> {
    /// Any text.
    Text(&'a str),
    /// Any bytes.
    Bytes(&'a [u8]),
}

impl Headers {
    /// Returns headers with no fields.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a field, in the place of any that has the same name.
    pub fn with<'a>(
        mut self,
        name: &str,
        value: impl Into<HeaderValue<'a>>,
    ) -> Result<Self, Error> {
        self.insert(name, value).map(|()| self)
    }

    /// Like [`Self::with`], for headers that are borrowed.
    pub fn insert<'a>(
        &mut self,
        name: &str,
        value: impl Into<HeaderValue<'a>>,
    ) -> Result<(), Error> {
        check_name("a header's name", name)?;
        let value = value.into();
        let others = || self.iter().filter(|&(other, _)| other != name);
        let size = |name: &str, value: HeaderValue<'_>| 3 + name.len() + value.as_bytes().len();
        let total =
            size(name, value) + others().map(|(name, value)| size(name, value)).sum::<usize>();
        Error::check_limit("the number of headers", others().count() + 1, MAX_FIELDS)?;
        Error::check_limit("the size of the headers in bytes", total, MAX_TRAILER - END)?;
        let mut trailer = SmallVec::new();
        for (name, value) in others() {
            put_field(&mut trailer, name, value);
        }
        put_field(&mut trailer, name, value);
        trailer.extend_from_slice(&((total + END) as u16).to_be_bytes());
        self.trailer = trailer;
        Ok(())
    }

    /// Returns a field's text, or `None` if the field is missing or has bytes.
    pub fn get(&self, name: &str) -> Option<&str> {
        match self.find(name)? {
            HeaderValue::Text(text) => Some(text),
            HeaderValue::Bytes(_) => None,
        }
    }

    /// Returns a field's bytes, or the UTF-8 of its text.
    pub fn get_bytes(&self, name: &str) -> Option<&[u8]> {
        self.find(name).map(HeaderValue::as_bytes)
    }

    /// Returns the fields, in the order in which they were added.
    pub fn iter(&self) -> impl Iterator<Item = (&str, HeaderValue<'_>)> {
        fields_of(&self.trailer)
    }

    /// Whether there are no fields.
    pub fn is_empty(&self) -> bool {
        self.trailer.is_empty()
    }

    fn find(&self, name: &str) -> Option<HeaderValue<'_>> {
        self.iter().find(|&(other, _)| other == name).map(|(_, value)| value)
    }
}

impl fmt::Debug for Headers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.iter()).finish()
    }
}

impl<'a> HeaderValue<'a> {
    /// Returns the bytes, or the UTF-8 of the text.
    pub fn as_bytes(self) -> &'a [u8] {
        match self {
            Self::Text(text) => text.as_bytes(),
            Self::Bytes(bytes) => bytes,
        }
    }
}

impl<'a> From<&'a str> for HeaderValue<'a> {
    fn from(text: &'a str) -> Self {
        Self::Text(text)
    }
}

impl<'a> From<&'a String> for HeaderValue<'a> {
    fn from(text: &'a String) -> Self {
        Self::Text(text)
    }
}

impl<'a> From<&'a [u8]> for HeaderValue<'a> {
    fn from(bytes: &'a [u8]) -> Self {
        Self::Bytes(bytes)
    }
}

impl<'a, const N: usize> From<&'a [u8; N]> for HeaderValue<'a> {
    fn from(bytes: &'a [u8; N]) -> Self {
        Self::Bytes(bytes)
    }
}

/// Returns the bytes that follow a value which has these headers.
pub fn trailer(headers: &Headers) -> &[u8] {
    &headers.trailer
}

/// Returns the time of a message that is published at `now`.
pub(crate) fn time_of(now: SystemTime, has_trailer: bool) -> u64 {
    let nanos = now.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_nanos();
    let nanos = nanos.clamp(1, (HAS_TRAILER - 1).into()) as u64;
    // Rounding lets neighbouring messages with headers share their time, as those without do.
    if has_trailer { HAS_TRAILER | nanos & !0x3FFFF } else { nanos }
}

/// Returns the value, of bytes that end with a trailer.
pub fn value_of(bytes: &[u8]) -> &[u8] {
    let size = bytes.last_chunk::<END>().map_or(0, |&size| u16::from_be_bytes(size).into());
    &bytes[..bytes.len().saturating_sub(size.min(MAX_TRAILER))]
}

/// Returns the headers, of bytes that end with a trailer. A malformed field ends them, and so does a repeated name.
pub fn headers_of(bytes: &[u8]) -> Headers {
    let (mut trailer, mut names) = (SmallVec::new(), SmallVec::<[&str; 8]>::new());
    for (name, value) in fields_of(&bytes[value_of(bytes).len()..]).take(MAX_FIELDS) {
        if names.contains(&name) {
            break;
        }
        names.push(name);
        put_field(&mut trailer, name, value);
    }
    if !trailer.is_empty() {
        let size = (trailer.len() + END) as u16;
        trailer.extend_from_slice(&size.to_be_bytes());
    }
    Headers { trailer }
}

fn fields_of(trailer: &[u8]) -> impl Iterator<Item = (&str, HeaderValue<'_>)> {
    let mut fields = Fields(&trailer[..trailer.len().saturating_sub(END)]);
    std::iter::from_fn(move || {
        let name = fields.text().filter(|name| !name.is_empty())?;
        let len = fields.u16()?;
        let bytes = fields.bytes((len & !IS_BYTES).into())?;
        let value = match len & IS_BYTES {
            0 => HeaderValue::Text(str::from_utf8(bytes).ok()?),
            _ => HeaderValue::Bytes(bytes),
        };
        Some((name, value))
    })
}

fn put_field(trailer: &mut SmallVec<[u8; 64]>, name: &str, value: HeaderValue<'_>) {
    let flag = if matches!(value, HeaderValue::Bytes(_)) { IS_BYTES } else { 0 };
    trailer.push(name.len() as u8);
    trailer.extend_from_slice(name.as_bytes());
    trailer.extend_from_slice(&(value.as_bytes().len() as u16 | flag).to_be_bytes());
    trailer.extend_from_slice(value.as_bytes());
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_trailer_byte_for_byte() {
        let headers = Headers::new().with("id", "old").unwrap().with("b", b"\xff").unwrap();
        let headers = headers.with("id", "7").unwrap();
        let bytes = b"value\x01b\x80\x01\xff\x02id\x00\x017\x00\x0d";
        assert_eq!([b"value", trailer(&headers)].concat(), bytes);
        assert_eq!((value_of(bytes), headers_of(bytes)), (&b"value"[..], headers.clone()));
        assert_eq!(
            [headers.get("id"), headers.get("b"), headers.get("ID")],
            [Some("7"), None, None]
        );
    }

    #[test]
    fn a_field_over_a_limit_changes_nothing() {
        let mut headers = Headers::new().with("a", &"x".repeat(4090)).unwrap();
        assert_eq!(trailer(&headers).len(), MAX_TRAILER);
        let before = headers.clone();
        assert!(headers.insert("b", "").unwrap_err().to_string().contains("size of the headers"));
        assert!(headers.insert("", "").is_err() && headers == before);
        let many = (0..65).try_fold(Headers::new(), |it, name| it.with(&name.to_string(), ""));
        assert!(many.unwrap_err().to_string().contains("number of headers is 65"));
    }
}
