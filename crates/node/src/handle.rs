//! Publishing on one topic without looking it up by name each time.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use fanwire_node_proto::TopicKey;
use fanwire_node_proto::headers::trailer;
use fanwire_socket::{Error, Loan};

use crate::Headers;
use crate::runtime::{Runtime, timeout_as_full};

/// A registered topic of a node, from [`Node::topic_handle`](crate::Node::topic_handle).
///
/// Its calls do what the node's own do with the topic's name, and save the look-up. After the topic has been
/// unregistered they fail with [`Error::NotRegistered`], until it is registered again. A handle does not
/// keep its node open. Any thread can use it.
#[derive(Clone)]
pub struct TopicHandle {
    pub(crate) runtime: Arc<Runtime>,
    pub(crate) key: TopicKey,
    pub(crate) name: Arc<str>,
}

impl TopicHandle {
    /// The topic's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Like [`Node::publish`](crate::Node::publish).
    #[inline]
    pub fn publish(&self, value: impl AsRef<[u8]>) -> Result<(), Error> {
        self.runtime.publishing.publish_by_key(self.key, &self.name, value.as_ref(), None)
    }

    /// Like [`Node::publish_timeout`](crate::Node::publish_timeout).
    #[inline]
    pub fn publish_timeout(&self, value: impl AsRef<[u8]>, timeout: Duration) -> Result<(), Error> {
        self.runtime.publishing.publish_by_key(self.key, &self.name, value.as_ref(), Some(timeout))
    }

    /// Like [`Node::try_publish`](crate::Node::try_publish).
    #[inline]
    pub fn try_publish(&self, value: impl AsRef<[u8]>) -> Result<(), Error> {
        self.publish_timeout(value, Duration::ZERO).map_err(timeout_as_full)
    }

    /// Like [`Node::publish_with_headers`](crate::Node::publish_with_headers).
    pub fn publish_with_headers(
        &self,
        value: impl AsRef<[u8]>,
        headers: &Headers,
    ) -> Result<(), Error> {
        self.runtime.publishing.publish_with(&self.name, value.as_ref(), trailer(headers), None)
    }

    /// Like [`Node::publish_with_headers_timeout`](crate::Node::publish_with_headers_timeout).
    #[inline]
    pub fn publish_with_headers_timeout(
        &self,
        value: impl AsRef<[u8]>,
        headers: &Headers,
        timeout: Duration,
    ) -> Result<(), Error> {
        if headers.is_empty() {
            return self.publish_timeout(value, timeout);
        }
        let (value, trailer) = (value.as_ref(), trailer(headers));
        self.runtime.publishing.publish_with(&self.name, value, trailer, Some(timeout))
    }

    /// Like [`Node::loan`](crate::Node::loan).
    pub fn loan(&self, len: usize) -> Result<Loan, Error> {
        self.runtime.publishing.loan(len)
    }

    /// Like [`Node::publish_async`](crate::Node::publish_async).
    pub async fn publish_async(&self, value: impl AsRef<[u8]>) -> Result<(), Error> {
        let value = value.as_ref();
        self.runtime.publishing.retry_async(|| self.publish_timeout(value, Duration::ZERO)).await
    }
}

impl fmt::Debug for TopicHandle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("TopicHandle").field(&self.name).finish()
    }
}
