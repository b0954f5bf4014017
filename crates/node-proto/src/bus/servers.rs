//! The requests that a node has been sent. Its servers of one topic share one queue.

use std::task::{Poll, Waker};
use std::time::{Instant, SystemTime};

use bytes::Bytes;
use compact_str::CompactString;
use fanwire_core::Error;
use foldhash::HashMap;
use slab::Slab;

use super::call::label_of;
use super::caller::MAX_FAILURE;
use super::context::{Context, remember};
use crate::NodeId;
use crate::delivery::{Label, Name, TopicMessage};
use crate::headers::{self, Headers};
use crate::protocol::letter::{Answer, Body, Letter};
use crate::protocol::record::LARGE;
use crate::spool::{Spool, Value};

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
    pub(super) has_served: bool,
}

#[derive(Debug, Default)]
struct Service {
    /// A request becomes a message only on its server's thread, which can use the memory of earlier ones again.
    queue: Spool<Waiting>,
    bytes: usize,
    servers: Vec<usize>,
}

#[derive(Debug)]
struct Server {
    /// This is `None` once the topic is no longer served.
    topic: Option<CompactString>,
    waker: Option<Waker>,
}

#[derive(Debug, Clone, Copy)]
struct Waiting {
    caller: NodeId,
    session: u64,
    call: u64,
    time: u64,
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
            has_served: false,
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.services.is_empty()
    }

    pub(super) fn add(&mut self, topic: &str) -> ServerId {
        self.has_served = true;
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
        for (waiting, _) in (0..).map_while(|index| service.queue.get(index)) {
            waiting.ticket().answer(Answer::Refusal, context);
        }
        self.withdrawn.push(topic.into());
        true
    }

    pub(super) fn close(&mut self, context: &mut Context) {
        for topic in Vec::from_iter(self.services.keys().cloned()) {
            self.stop(&topic, context);
        }
    }

    /// Does what is due about once a second.
    pub(super) fn tick(&mut self) {
        self.services.values_mut().for_each(|service| service.queue.shrink());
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
        let deadline = session.moment(deadline).filter(|_| deadline > 0);
        let waiting = Waiting { caller, session: session.number, call, time: body.time, deadline };
        let has_room = |service: &&mut Service| service.bytes < self.queue_bytes;
        let Some(service) = self.services.get_mut(topic).filter(has_room) else {
            return waiting.ticket().answer(Answer::Refusal, context);
        };
        if body.value.len() < LARGE {
            service.queue.push(waiting, Value::Small(body.value));
        } else {
            service.queue.push(waiting, Value::Large(&Bytes::copy_from_slice(body.value)));
        }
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
        let Some(topic) = &server.topic else { return Poll::Ready(None) };
        let Some(service) = self.services.get_mut(topic) else { return Poll::Ready(None) };
        while let Some((&waiting, value)) = service.queue.get(0) {
            let (ticket, deadline) = (waiting.ticket(), waiting.deadline);
            let message = match value {
                Value::Small(value) => {
                    TopicMessage::small(waiting.label(), Name::Long(topic), value)
                }
                Value::Large(value) => {
                    TopicMessage::large(waiting.label(), Name::Long(topic), value.clone())
                }
            };
            service.bytes -= OVERHEAD + value.len();
            service.queue.pop_keeping_room();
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

impl Waiting {
    fn ticket(&self) -> Ticket {
        Ticket { caller: self.caller, session: self.session, call: self.call }
    }

    fn label(&self) -> Label {
        label_of(self.call, self.caller, self.time)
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
