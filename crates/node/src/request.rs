//! Making requests.

use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use fanwire_node_proto::bus::{CallId, NewCall};
use fanwire_socket::Error;

use crate::delivery::BusHandle;
use crate::{Headers, NodeId, TopicMessage, wall_clock};

/// A request to all servers waits this long for the first of them, as any other request does.
const SERVER_WAIT: Duration = Duration::from_secs(1);

/// Each server's answer to a request that has gone to all of them.
pub type Replies = Vec<(NodeId, Result<TopicMessage, Error>)>;

/// The settings of a request.
#[derive(Debug, Clone)]
#[must_use]
pub struct RequestOptions {
    timeout: Duration,
    retries: u32,
    headers: Headers,
    server: Option<NodeId>,
}

impl RequestOptions {
    /// The defaults, for a request that fails once `timeout` has passed. A server does not begin it after that.
    pub fn new(timeout: Duration) -> Self {
        Self { timeout, retries: 0, headers: Headers::new(), server: None }
    }

    /// Sends the request again up to this many times if its server is gone, within the one timeout. It may then be run more
    /// than once. Default: 0.
    pub fn retries(self, count: u32) -> Self {
        Self { retries: count, ..self }
    }

    /// Gives the handler these headers beside the value. Default: none.
    pub fn headers(self, headers: Headers) -> Self {
        Self { headers, ..self }
    }

    /// Sends the request to this server, and to no other. It fails with [`Error::NoServer`] if that node does not serve
    /// the topic. Default: the server that has the fewest of this node's requests.
    pub fn server(self, node: NodeId) -> Self {
        Self { server: Some(node), ..self }
    }
}

/// A request that is under way, from [`Node::start_request`](crate::Node::start_request).
///
/// Call [`Self::wait`] for its outcome, or await it on any executor. Dropping it forgets the request, which may still be run.
#[derive(Debug)]
#[must_use]
pub struct PendingReply {
    bus: BusHandle,
    /// This is `None` once the outcome has been taken.
    call: Option<CallId>,
}

impl PendingReply {
    pub(crate) fn start(
        bus: BusHandle,
        topic: &str,
        value: &[u8],
        options: &RequestOptions,
    ) -> Result<Self, Error> {
        let (now, &RequestOptions { timeout, retries, ref headers, server }) =
            (Instant::now(), options);
        let call = NewCall {
            topic,
            value,
            headers,
            time: wall_clock::now(),
            deadline: now.checked_add(timeout),
            retries,
            server,
        };
        let call = bus.call(|bus| bus.start_call(call, now))??;
        Ok(Self { bus, call: Some(call) })
    }

    /// Waits for the reply, or for the error that says why there is none.
    pub fn wait(mut self) -> Result<TopicMessage, Error> {
        self.wait_at_most(Duration::MAX).unwrap_or(Err(Error::Timeout))
    }

    /// Like [`Self::wait`], but returns `None` if the request is still under way after `patience`. Once it has returned the
    /// outcome, it fails with [`Error::Closed`].
    pub fn wait_at_most(&mut self, patience: Duration) -> Option<Result<TopicMessage, Error>> {
        let Some(call) = self.call else { return Some(Err(Error::Closed)) };
        // With many requests under way, the reply is mostly there, and then neither a waiter nor the time is needed.
        let outcome = match self.bus.call(|bus| bus.poll_call(call, None)) {
            Ok(Poll::Ready(outcome)) => Ok(outcome),
            _ => self
                .bus
                .wait(&mut self.bus.waiter(), patience, |bus, waker, _| bus.poll_call(call, waker)),
        };
        match outcome {
            Err(Error::Timeout) => None,
            outcome => {
                self.call = None;
                Some(outcome.flatten())
            }
        }
    }
}

impl Future for PendingReply {
    type Output = Result<TopicMessage, Error>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let call = self.call.ok_or(Error::Closed)?;
        let outcome = self.bus.call(|bus| bus.poll_call(call, Some(context.waker())))?;
        self.call.take_if(|_| outcome.is_ready());
        outcome
    }
}

impl Drop for PendingReply {
    fn drop(&mut self) {
        if let Some(call) = self.call {
            // This fails only in a forked child.
            let _ = self.bus.call(|bus| bus.cancel_call(call, Instant::now()));
        }
    }
}

/// Returns the options for each server of a request to all, which was made at `start`. Returns `None` while the node may have
/// yet to hear of some.
pub(crate) fn for_each_server(
    bus: &BusHandle,
    topic: &str,
    options: &RequestOptions,
    start: Instant,
) -> Result<Option<Vec<(NodeId, RequestOptions)>>, Error> {
    if options.server.is_some() || options.retries > 0 {
        return Err(Error::Config(
            "a request to all servers can neither name one nor be retried".into(),
        ));
    }
    let (now, waited) = (Instant::now(), start.elapsed());
    let (servers, is_complete) = bus.call(|bus| bus.servers(topic, now))??;
    let timeout = options.timeout.saturating_sub(waited);
    if servers.is_empty() && (timeout.is_zero() || (is_complete && waited >= SERVER_WAIT)) {
        return Err(Error::NoServer(topic.into()));
    }
    let each = |&node| (node, RequestOptions { timeout, ..options.clone().server(node) });
    match timeout {
        Duration::ZERO => Err(Error::Timeout),
        _ => Ok((is_complete && !servers.is_empty()).then(|| servers.iter().map(each).collect())),
    }
}
