//! Answering requests.

use std::future::poll_fn;
use std::ops::Deref;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::task::Poll;
use std::time::{Duration, Instant};
use std::{error, fmt};

use fanwire_node_proto::bus::{Outcome, ServerId, Ticket};
use fanwire_node_proto::make;
use fanwire_socket::Error;
use fanwire_socket::inner::TimeSlice;

use crate::delivery::{BusHandle, Waiter};
use crate::monitor::Events;
use crate::{Headers, TopicMessage, wall_clock};

/// What a handler fails with. Any error converts to it, and so does a string. The caller gets its text.
pub type HandlerError = Box<dyn error::Error + Send + Sync>;

/// The requests on one topic, from [`Node::server`](crate::Node::server). It is also an [`Iterator`].
///
/// A node's servers of one topic share its requests. When the last is dropped, those that wait go to other nodes.
#[derive(Debug)]
pub struct Server {
    bus: BusHandle,
    id: ServerId,
    waiter: Waiter,
    slice: TimeSlice,
}

/// A request that waits for its answer. It has the calls of a [`TopicMessage`], whose publisher is the caller.
///
/// Requests can be answered in any order, and on any thread. Dropping one gives its caller an [`Error::Handler`].
#[derive(Debug)]
pub struct Request {
    message: TopicMessage,
    bus: BusHandle,
    /// This is `None` once the request has been answered.
    ticket: Option<Ticket>,
}

impl Server {
    pub(crate) fn new(bus: BusHandle, id: ServerId, waiter: Waiter) -> Self {
        Self { bus, id, waiter, slice: TimeSlice::default() }
    }

    /// Waits for the next request. It fails with [`Error::Closed`] once the topic is no longer served.
    pub fn recv(&mut self) -> Result<Request, Error> {
        self.recv_timeout(Duration::MAX)
    }

    /// Like [`Self::recv`], but fails with [`Error::Timeout`] once `timeout` has passed.
    pub fn recv_timeout(&mut self, timeout: Duration) -> Result<Request, Error> {
        let taken = self.bus.wait(&mut self.waiter, timeout, |bus, waker, now| {
            bus.poll_request(self.id, waker, now)
        })?;
        self.request(taken)
    }

    /// Like [`Self::recv`], on any executor. Cancel-safe.
    pub async fn recv_async(&mut self) -> Result<Request, Error> {
        poll_fn(|context| {
            if self.slice.is_over() {
                context.waker().wake_by_ref();
                return Poll::Pending;
            }
            let taken = self
                .bus
                .call(|bus| bus.poll_request(self.id, Some(context.waker()), Instant::now()))?;
            if taken.is_pending() {
                self.slice.end();
                self.bus.hurry();
            }
            taken.map(|taken| self.request(taken))
        })
        .await
    }

    /// Answers each request with what `handler` makes of it, until the topic is no longer served.
    pub(crate) fn run<R: AsRef<[u8]>>(
        self,
        mut handler: impl FnMut(&TopicMessage) -> Result<R, HandlerError>,
        events: &Events,
    ) {
        for request in self {
            // An answer fails only if it is too large, and then the caller is told so.
            let _ = match catch_unwind(AssertUnwindSafe(|| handler(&request))) {
                Ok(Ok(reply)) => request.reply(reply),
                Ok(Err(error)) => request.fail(error),
                Err(_) => {
                    events.emit(make::callback_panicked(request.topic()));
                    request.fail("it panicked")
                }
            };
        }
    }

    fn request(&self, taken: Option<(TopicMessage, Ticket)>) -> Result<Request, Error> {
        let (message, ticket) = taken.ok_or(Error::Closed)?;
        Ok(Request { message, bus: self.bus.clone(), ticket: Some(ticket) })
    }
}

impl Iterator for Server {
    type Item = Request;

    fn next(&mut self) -> Option<Request> {
        self.recv().ok()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        // This fails only in a forked child.
        let _ = self.bus.call(|bus| bus.remove_server(self.id, Instant::now()));
    }
}

impl Request {
    /// Gives the caller this value. It never waits. If the value is too large for either node, this fails and the caller gets an
    /// [`Error::Handler`] that says so.
    pub fn reply(self, value: impl AsRef<[u8]>) -> Result<(), Error> {
        self.reply_with_headers(value, &Headers::new())
    }

    /// Like [`Self::reply`], with headers beside the value.
    pub fn reply_with_headers(
        mut self,
        value: impl AsRef<[u8]>,
        headers: &Headers,
    ) -> Result<(), Error> {
        self.answer(Outcome::Reply(value.as_ref(), headers, wall_clock::now()))
    }

    /// Gives the caller an [`Error::Handler`] with up to 4,096 bytes of this error's text.
    pub fn fail(mut self, error: impl fmt::Display) -> Result<(), Error> {
        self.answer(Outcome::Failure(&error.to_string()))
    }

    fn answer(&mut self, outcome: Outcome<'_>) -> Result<(), Error> {
        let Some(ticket) = self.ticket.take() else { return Ok(()) };
        self.bus.call(|bus| bus.answer(ticket, outcome))?
    }
}

impl Deref for Request {
    type Target = TopicMessage;

    fn deref(&self) -> &TopicMessage {
        &self.message
    }
}

impl Drop for Request {
    fn drop(&mut self) {
        // This fails only in a forked child.
        let _ = self.answer(Outcome::Failure("it dropped the request without an answer"));
    }
}
