//! The requests that a node has been sent. Its servers of one topic share one queue.

use std::collections::VecDeque;
use std::task::{Poll, Waker};
use std::time::{Instant, SystemTime};

use compact_str::CompactString;
use fanwire_core::Error;
use foldhash::HashMap;
use slab::Slab;

use super::caller::{MAX_FAILURE, number_of};
use super::context::{Context, remember};
use crate::NodeId;
use crate::delivery::{Label, TopicMessage};
use crate::headers::{self, Headers};
use crate::protocol::letter::{Answer, Body, Letter};

/// A request counts this much on top of its value.
const OVERHEAD: usize = 256;
/// No request of a caller is begun while this many bytes of answers wait for that caller.
const MAX_ANSWERS: usize = 16 << 20;

/// Names one of a node's servers.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct ServerId(usize);

/// The right and the duty to answer one request.
#[derive(Debug)]
pub struct Ticket {
    caller: NodeId,
    session: u64,
    call: u64,
}

/// What has come of a request.
#[derive(Debug, Clone, Copy)]
pub enum Outcome<'a> {
    /// The handler has replied with this value and these headers, at this time.
    Reply(&'a [u8], &'a Headers, SystemTime),
    /// The handler has failed with this text.
    Failure(&'a str),
}

#[derive(Debug)]
pub(super) struct Servers {
    /// The most bytes that wait for one topic's servers.
    queue_bytes: usize,
    services: HashMap<CompactString, Service>,
    servers: Slab<Server>,
    /// The topics that have lost their last server, until they are unregistered.
    withdrawn: Vec<CompactString>,
    /// The requests that have been begun and not answered.
    pub(super) running: usize,
}

#[derive(Debug, Default)]
struct Service {
    queue: VecDeque<Waiting>,
    bytes: usize,
    servers: Vec<usize>,
}

#[derive(Debug)]
struct Server {
    /// This is `None` once the topic is no longer served.
    topic: Option<CompactString>,
    waker: Option<Waker>,
}

#[derive(Debug)]
struct Waiting {
    message: TopicMessage,
    ticket: Ticket,
    deadline: Option<Instant>,
}

impl Servers {
    pub(super) fn new(queue_bytes: usize) -> Self {
        Self {
            queue_bytes,
            services: HashMap::default(),
            servers: Slab::new(),
            withdrawn: Vec::new(),
            running: 0,
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.services.is_empty()
    }

    pub(super) fn add(&mut self, topic: &str) -> ServerId {
        let index = self.servers.insert(Server { topic: Some(topic.into()), waker: None });
        self.services.entry(topic.into()).or_default().servers.push(index);
        ServerId(index)
    }

    pub(super) fn remove(&mut self, ServerId(index): ServerId, context: &mut Context) {
        let Some(topic) = self.servers.remove(index).topic else { return };
        let Some(service) = self.services.get_mut(&topic) else { return };
        service.servers.retain(|&other| other != index);
        if service.servers.is_empty() {
            self.stop(&topic, context);
        }
    }

    /// Ends a topic's servers, and sends its waiting requests back. Returns whether the topic was served.
    pub(super) fn stop(&mut self, topic: &str, context: &mut Context) -> bool {
        let Some(service) = self.services.remove(topic) else { return false };
        for index in service.servers {
            self.servers[index].topic = None;
            context.wakers.extend(self.servers[index].waker.take());
        }
        for waiting in service.queue {
            waiting.ticket.answer(Answer::Refusal, context);
        }
        self.withdrawn.push(topic.into());
        true
    }

    pub(super) fn close(&mut self, context: &mut Context) {
        for topic in Vec::from_iter(self.services.keys().cloned()) {
            self.stop(&topic, context);
        }
    }

    /// Takes the topics that are to be unregistered.
    pub(super) fn take_withdrawn(&mut self) -> impl Iterator<Item = CompactString> {
        self.withdrawn.drain(..).filter(|topic| !self.services.contains_key(topic))
    }

    /// Queues a request, or refuses it. Its `deadline` is by its caller's clock.
    pub(super) fn on_request(
        &mut self,
        caller: NodeId,
        (call, deadline): (u64, u64),
        topic: &str,
        body: Body<'_>,
        context: &mut Context,
    ) {
        let Some(session) = context.post.session(caller) else { return };
        let ticket = Ticket { caller, session: session.number, call };
        let has_room = |service: &&mut Service| service.bytes < self.queue_bytes;
        let Some(service) = self.services.get_mut(topic).filter(has_room) else {
            return ticket.answer(Answer::Refusal, context);
        };
        let label = Label {
            publisher: caller,
            registration: 0,
            sequence: number_of(call),
            time: body.time,
            is_kept: false,
        };
        let deadline = session.moment(deadline).filter(|_| deadline > 0);
        service.queue.push_back(Waiting {
            message: TopicMessage::copied(label, topic, body.value),
            ticket,
            deadline,
        });
        service.bytes += OVERHEAD + body.value.len();
        context
            .wakers
            .extend(service.servers.iter().filter_map(|&index| self.servers[index].waker.take()));
    }

    /// Takes the next request whose caller still waits. There is none once the server has ended.
    pub(super) fn poll(
        &mut self,
        ServerId(index): ServerId,
        waker: Option<&Waker>,
        context: &mut Context,
    ) -> Poll<Option<(TopicMessage, Ticket)>> {
        let server = &mut self.servers[index];
        let Some(service) = server.topic.as_ref().and_then(|topic| self.services.get_mut(topic))
        else {
            return Poll::Ready(None);
        };
        while let Some(Waiting { message, ticket, deadline }) = service.queue.pop_front() {
            service.bytes -= OVERHEAD + message.bytes().len();
            let session =
                context.post.session(ticket.caller).filter(|it| it.number == ticket.session);
            match session.filter(|_| deadline.is_none_or(|deadline| context.now < deadline)) {
                Some(session) if session.backlog() < MAX_ANSWERS => {
                    self.running += 1;
                    return Poll::Ready(Some((message, ticket)));
                }
                Some(_) => ticket.answer(Answer::Refusal, context),
                None => {}
            }
        }
        remember(&mut server.waker, waker);
        Poll::Pending
    }

    /// Answers a request. If the reply is too large, that is both this call's error and the caller's.
    pub(super) fn answer(
        &mut self,
        ticket: Ticket,
        outcome: Outcome<'_>,
        context: &mut Context,
    ) -> Result<(), Error> {
        self.running -= 1;
        let (value, trailer, time) = match outcome {
            Outcome::Reply(value, headers, time) => (value, headers::trailer(headers), time),
            Outcome::Failure(text) => {
                let text = &text[..text.floor_char_boundary(MAX_FAILURE)];
                ticket.answer(Answer::Failure(text.as_bytes()), context);
                return Ok(());
            }
        };
        let theirs =
            context.post.session(ticket.caller).map_or(usize::MAX, |session| session.largest);
        let largest = theirs.min(context.post.largest);
        if let Err(error) =
            Error::check_limit("the reply's size in bytes", value.len() + trailer.len(), largest)
        {
            ticket.answer(Answer::Failure(error.to_string().as_bytes()), context);
            return Err(error);
        }
        let time = headers::time_of(time, !trailer.is_empty());
        let value = if trailer.is_empty() { value } else { &[value, trailer].concat() };
        ticket.answer(Answer::Reply(Body { time, value }), context);
        Ok(())
    }
}

impl Ticket {
    /// Writes the answer, unless the request's session has ended.
    fn answer(self, answer: Answer<'_>, context: &mut Context) {
        if context.post.session(self.caller).is_some_and(|session| session.number == self.session) {
            context.post.write(self.caller, &Letter::Answer { call: self.call, answer });
        }
    }
}
