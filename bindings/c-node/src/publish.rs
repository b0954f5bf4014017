//! Publishing.

use std::ffi::{c_char, c_void};

use fanwire::TopicOptions;

use crate::arguments::{bytes, optional_text, text, timeout};
use crate::message::{Header, read_headers};
use crate::node::{Node, of};
use crate::status::{Status, guard};

/// Announces that this node publishes a topic.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fanwire_register_pub(node: *const Node, topic: *const c_char) -> Status {
    // SAFETY: the program vouches for its pointers.
    guard(|| unsafe { of(node)?.register_pub(text("topic", topic)?) })
}

/// Like fanwire_register_pub. Each new subscriber first gets the last `keep_last` values. Unless `group` is NULL, each value is
/// sent once for all to that multicast group, such as "epgm://239.192.1.1:5555".
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fanwire_register_pub_with(
    node: *const Node,
    topic: *const c_char,
    keep_last: usize,
    group: *const c_char,
) -> Status {
    // SAFETY: the program vouches for its pointers.
    guard(|| unsafe {
        let mut options = TopicOptions::new().keep_last(keep_last)?;
        if let Some(group) = optional_text("group", group)? {
            options = options.group(group)?;
        }
        of(node)?.register_pub_with(text("topic", topic)?, options)
    })
}

/// Ends a topic. Its subscribers still get what has been published.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fanwire_unregister_pub(node: *const Node, topic: *const c_char) -> Status {
    // SAFETY: the program vouches for its pointers.
    guard(|| unsafe { of(node)?.unregister_pub(text("topic", topic)?) })
}

/// Sends a copy of a value to the subscribers of a registered topic. It waits only with the setting "overflow=block". A value of
/// size 0 may be NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fanwire_publish(
    node: *const Node,
    topic: *const c_char,
    value: *const c_void,
    size: usize,
) -> Status {
    // SAFETY: the program vouches for its pointers.
    guard(|| unsafe { of(node)?.publish(text("topic", topic)?, bytes(value, size)?) })
}

/// Like fanwire_publish, with headers beside the value and a timeout. With a count of 0, `headers` may be NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fanwire_publish_with(
    node: *const Node,
    topic: *const c_char,
    value: *const c_void,
    size: usize,
    headers: *const Header,
    header_count: usize,
    timeout_ms: i64,
) -> Status {
    // SAFETY: the program vouches for its pointers.
    guard(|| unsafe {
        let (value, headers) = (bytes(value, size)?, read_headers(headers, header_count)?);
        let (node, topic) = (of(node)?, text("topic", topic)?);
        node.publish_with_headers_timeout(topic, value, &headers, timeout(timeout_ms))
    })
}

/// Waits until `count` subscribers of a registered topic are connected.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn fanwire_wait_for_subscribers(
    node: *const Node,
    topic: *const c_char,
    count: usize,
    timeout_ms: i64,
) -> Status {
    // SAFETY: the program vouches for its pointers.
    guard(|| unsafe {
        of(node)?.wait_for_subscribers(text("topic", topic)?, count, timeout(timeout_ms))
    })
}
