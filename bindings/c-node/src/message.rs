//! Messages, gaps and headers as C structures.

use std::ffi::{CStr, c_char, c_void};
use std::ptr;
use std::time::UNIX_EPOCH;

use fanwire::{Delivery, Error, HeaderValue, Headers};

use crate::arguments::{array, bytes, text};

/// A small named field beside a value.
#[repr(C)]
#[derive(Debug)]
pub struct Header {
    pub name: *const c_char,
    /// In a message that has been received, a zero byte follows it.
    pub value: *const c_void,
    /// When it is sent, 0 means that the value is NULL or a text that ends with a zero byte.
    pub size: usize,
    /// Whether the value is any bytes, and not UTF-8.
    pub is_bytes: bool,
}

/// A message, a request or a reply, or a gap where messages are missing. Only Fanwire makes one, so later releases may add
/// fields at its end.
#[repr(C)]
#[derive(Debug)]
pub struct Message {
    /// It is empty for a gap that stands for several of its publisher's topics.
    pub topic: *const c_char,
    /// It has no alignment, so copy a structure out of it with memcpy. A gap has no value.
    pub value: *const c_void,
    pub size: usize,
    pub headers: *const Header,
    pub header_count: usize,
    /// The id of the node that has sent it.
    pub publisher: u64,
    /// Which of its publisher's registrations it belongs to.
    pub registration: u64,
    /// Its number within that registration, from 0.
    pub sequence: u64,
    /// When it was published, in nanoseconds since 1970, to within a millisecond.
    pub time_ns: u64,
    /// For a gap, how many messages are known to be missing.
    pub lost: u64,
    pub is_gap: bool,
    /// For a gap, whether more may be missing, because nobody can count them any more.
    pub is_open: bool,
    /// Whether it was kept for late joiners, and so is from before the subscription.
    pub is_kept: bool,
    /// Whether another worker of the group may have begun it.
    pub is_redelivered: bool,
}

/// A [`Message`] together with all that it points to. A pointer to this is also one to the message.
#[repr(C)]
#[derive(Debug)]
pub(crate) struct Held {
    view: Message,
    delivery: Option<Delivery>,
    /// The topic and the headers' names and values, each with a zero byte after it.
    texts: Vec<u8>,
    headers: Vec<Header>,
}

// SAFETY: its pointers lead only to what it owns.
unsafe impl Send for Held {}

const EMPTY: Message = Message {
    topic: ptr::null(),
    value: ptr::null(),
    size: 0,
    headers: ptr::null(),
    header_count: 0,
    publisher: 0,
    registration: 0,
    sequence: 0,
    time_ns: 0,
    lost: 0,
    is_gap: false,
    is_open: false,
    is_kept: false,
    is_redelivered: false,
};

impl Held {
    pub(crate) fn new() -> Self {
        Self { view: EMPTY, delivery: None, texts: Vec::new(), headers: Vec::new() }
    }

    /// Lets go of the last delivery, whose value may occupy its publisher's shared memory.
    pub(crate) fn clear(&mut self) {
        (self.view, self.delivery) = (EMPTY, None);
    }

    /// Holds a delivery in the place of the last one, and returns its view.
    #[inline]
    pub(crate) fn show(&mut self, delivery: Delivery) -> &Message {
        let delivery = &*self.delivery.insert(delivery);
        let (view, headers) = match delivery {
            Delivery::Message(message) => {
                let time = message.time().duration_since(UNIX_EPOCH).unwrap_or_default();
                let view = Message {
                    value: message.value().as_ptr().cast(),
                    size: message.value().len(),
                    publisher: message.publisher().into(),
                    registration: message.registration(),
                    sequence: message.sequence(),
                    time_ns: time.as_nanos() as u64,
                    is_kept: message.is_kept(),
                    is_redelivered: message.is_redelivered(),
                    ..EMPTY
                };
                (view, message.headers())
            }
            Delivery::Gap(gap) => {
                let (publisher, lost, is_open) =
                    (gap.publisher().into(), gap.lost(), gap.is_open());
                (Message { publisher, lost, is_gap: true, is_open, ..EMPTY }, Headers::new())
            }
        };

        let topic = delivery.topic().as_bytes();
        let fields = headers.iter().flat_map(|(name, value)| [name.as_bytes(), value.as_bytes()]);
        self.texts.clear();
        for text in [topic].into_iter().chain(fields) {
            self.texts.extend_from_slice(text);
            self.texts.push(0);
        }
        let mut rest = &self.texts[..];
        let mut next = |len: usize| rest.split_off(..=len).unwrap_or_default().as_ptr();
        let topic = next(topic.len()).cast();
        self.headers.clear();
        self.headers.extend(headers.iter().map(|(name, value)| Header {
            name: next(name.len()).cast(),
            value: next(value.as_bytes().len()).cast(),
            size: value.as_bytes().len(),
            is_bytes: matches!(value, HeaderValue::Bytes(_)),
        }));
        let (headers, header_count) = (self.headers.as_ptr(), self.headers.len());
        self.view = Message { topic, headers, header_count, ..view };
        &self.view
    }
}

/// Returns a message's header that has this name, or NULL if it has none.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fanwire_find_header(
    message: *const Message,
    name: *const c_char,
) -> *const Header {
    // SAFETY: the program vouches for its pointers, and the message's own are valid while it is.
    unsafe {
        let Some(message) = message.as_ref().filter(|_| !name.is_null()) else {
            return ptr::null();
        };
        let headers = array("headers", message.headers, message.header_count).unwrap_or_default();
        let found =
            headers.iter().find(|header| CStr::from_ptr(header.name) == CStr::from_ptr(name));
        found.map_or(ptr::null(), ptr::from_ref)
    }
}

/// Reads the headers that a program is sending.
#[inline]
pub(crate) unsafe fn read_headers(start: *const Header, count: usize) -> Result<Headers, Error> {
    let mut headers = Headers::new();
    // SAFETY: the caller vouches for the array, and for the pointers in it.
    unsafe {
        for &Header { name, value, size, is_bytes } in array("headers", start, count)? {
            let name = text("a header's name", name)?;
            let value = match size {
                0 if !is_bytes && !value.is_null() => CStr::from_ptr(value.cast()).to_bytes(),
                _ => bytes(value, size)?,
            };
            let value = match str::from_utf8(value) {
                _ if is_bytes => HeaderValue::Bytes(value),
                Ok(text) => HeaderValue::Text(text),
                Err(_) => {
                    return Err(Error::Config(format!(
                        "the header {name:?} is not UTF-8; set is_bytes"
                    )));
                }
            };
            headers.insert(name, value)?;
        }
    }
    Ok(headers)
}
