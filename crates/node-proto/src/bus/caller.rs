//! Sends a node's calls to their servers, and ends each with its reply or its error.

use std::collections::{BTreeSet, VecDeque};
use std::task::{Poll, Waker};
use std::time::{Duration, Instant, SystemTime};

use compact_str::CompactString;
use fanwire_core::Error;
use foldhash::HashMap;
use slab::Slab;

use super::call::{Call, CallId, INDEX_BITS, MAX_CALLS, Reply, Stage, find, is_waiting, label_of};
use super::context::{Context, remember};
use super::route::Route;
use crate::NodeId;
use crate::delivery::TopicMessage;
use crate::discovery::Member;
use crate::headers::{self, Headers};
use crate::protocol::letter::{Answer, Body, Letter};
use crate::topic::{check_served, served_name};

/// Their requests have at most this many bytes, unless there is only one.
const MAX_BYTES: usize = 64 << 20;
/// The most topics whose servers a node follows.
const MAX_TOPICS: usize = 4096;
/// A call waits this long for a topic's first server.
const SERVER_WAIT: Duration = Duration::from_secs(1);
/// A new topic's calls wait this long for the sessions with all its servers, so that the first does not get them all.
const GATHERING: Duration = Duration::from_millis(100);
/// A server that has refused a request is sent none for this long. Calls that wait are looked at as often.
const PAUSE: Duration = Duration::from_millis(10);
/// A server that has let a call time out is the last choice for this long, or until it answers.
const DISTRUST: Duration = Duration::from_secs(10);
/// A topic that has had no call for this long is forgotten.
const IDLE: Duration = Duration::from_secs(600);
/// A request's buffer keeps up to this much room when it takes a smaller reply.
const REUSED: usize = 256;
/// The text of a handler's error is cut to this many bytes.
pub(super) const MAX_FAILURE: usize = 4096;

/// A request, as a program makes it.
#[derive(Debug, Clone, Copy)]
pub struct NewCall<'a> {
    /// The topic that the servers serve.
    pub topic: &'a str,
    /// What the handler gets.
    pub value: &'a [u8],
    /// What the handler gets beside the value.
    pub headers: &'a Headers,
    /// The wall-clock time.
    pub time: SystemTime,
    /// When the call fails, unless it has its outcome.
    pub deadline: Option<Instant>,
    /// How often the request may be sent again after its server has gone.
    pub retries: u32,
    /// The only server that may get the request, or `None` for any.
    pub server: Option<NodeId>,
}

#[derive(Debug, Default)]
pub(super) struct Caller {
    calls: Slab<Call>,
    calls_ever: u64,
    bytes: usize,
    routes: Slab<Route>,
    by_topic: HashMap<CompactString, usize>,
    /// The routes on which calls wait for a server.
    stalled: BTreeSet<usize>,
    /// The topics that have got a route or lost it, since the node's subscriptions last followed them.
    pub(super) changed_topics: Vec<CompactString>,
    /// When the calls' deadlines are next looked at.
    next_scan: Option<Instant>,
    next_retry: Option<Instant>,
}

impl Caller {
    pub(super) fn start(
        &mut self,
        new: NewCall<'_>,
        context: &mut Context,
    ) -> Result<CallId, Error> {
        let trailer = headers::trailer(new.headers);
        let len = new.value.len() + trailer.len();
        Error::check_limit("the value's size in bytes", len, context.post.largest)?;
        Error::check_limit("the number of pending requests", self.calls.len() + 1, MAX_CALLS)?;
        if self.bytes > 0 {
            Error::check_limit(
                "the size of the pending requests in bytes",
                self.bytes + len,
                MAX_BYTES,
            )?;
        }
        let route = self.route(new.topic, context)?;
        self.calls_ever += 1;
        let id = CallId(self.calls_ever << INDEX_BITS | self.calls.vacant_key() as u64);
        self.calls.insert(Call {
            id,
            route,
            bytes: [new.value, trailer].concat(),
            time: headers::time_of(new.time, !trailer.is_empty()),
            deadline: new.deadline,
            retries: new.retries,
            only_server: new.server,
            stage: Stage::Waiting(context.now),
            waker: None,
        });
        self.bytes += len;
        self.routes[route].calls += 1;
        self.next_scan = self.next_scan.into_iter().chain(new.deadline).min();
        self.enqueue(id);
        self.assign(route, context);
        Ok(id)
    }

    /// Takes a call's outcome, once it has one. A call is polled no more after that.
    pub(super) fn poll(
        &mut self,
        id: CallId,
        waker: Option<&Waker>,
    ) -> Poll<Result<TopicMessage, Error>> {
        match find(&mut self.calls, id) {
            None => Poll::Ready(Err(Error::Closed)),
            Some(&mut Call { stage: Stage::Done(_), route, .. }) => {
                let Some(Stage::Done(outcome)) = self.remove(id) else {
                    return Poll::Ready(Err(Error::Closed));
                };
                Poll::Ready(outcome.map(|reply| reply.into_message(&self.routes[route].topic)))
            }
            Some(call) => {
                remember(&mut call.waker, waker);
                Poll::Pending
            }
        }
    }

    pub(super) fn cancel(&mut self, id: CallId) {
        self.remove(id);
    }

    /// Returns a topic's servers, and follows them from now on.
    pub(super) fn servers(
        &mut self,
        topic: &str,
        context: &mut Context,
    ) -> Result<Vec<NodeId>, Error> {
        let route = self.route(topic, context)?;
        Ok(self.routes[route].present().map(|server| server.node).collect())
    }

    pub(super) fn follows(&self, topic: &str) -> bool {
        self.by_topic.contains_key(topic)
    }

    pub(super) fn on_answer(
        &mut self,
        from: NodeId,
        call: u64,
        answer: Answer<'_>,
        context: &mut Context,
    ) {
        let id = CallId(call);
        let is_awaited =
            |call: &&mut Call| matches!(call.stage, Stage::Sent(server) if server == from);
        let Some(call) = find(&mut self.calls, id).filter(is_awaited) else {
            let servers = self.routes.iter_mut().filter_map(|(_, route)| route.server(from));
            return servers.for_each(|server| server.distrusted_until = None);
        };
        match answer {
            Answer::Reply(Body { time, value }) => {
                // Using the request's buffer saves this thread an allocation that another would free.
                let mut buffer = self.finish(id, context);
                buffer.clear();
                buffer.shrink_to(value.len().max(REUSED));
                buffer.extend_from_slice(value);
                let reply = Reply { label: label_of(id.0, from, time), value: buffer };
                self.calls[id.index()].stage = Stage::Done(Ok(reply));
            }
            Answer::Failure(text) => self.fail(id, Error::Handler(printable(text)), context),
            Answer::Refusal => {
                if let Some(server) = self.routes[call.route].server(from) {
                    server.paused_until = Some(context.now + PAUSE);
                }
                self.requeue(id, context);
            }
        }
    }

    /// Takes a member's new record.
    pub(super) fn on_member(&mut self, member: &Member, context: &mut Context) {
        let mut orphans = Vec::new();
        for (_, route) in &mut self.routes {
            if member.record.publishes(&served_name(&route.topic)) {
                route.add_server(member.id, context);
            } else if let Some(server) = route.server(member.id).filter(|it| !it.is_withdrawn) {
                server.is_withdrawn = true;
                orphans.extend(server.waiting.drain(..));
            }
        }
        for id in orphans {
            self.fail_unsent(id, context);
        }
    }

    /// Notes that the session with a node has ended, so that none of the calls which were sent there will be answered.
    pub(super) fn on_break(&mut self, node: NodeId, context: &mut Context) {
        for id in self.sent_to(node) {
            match find(&mut self.calls, id).filter(|call| call.retries > 0) {
                Some(call) => {
                    call.retries -= 1;
                    self.requeue(id, context);
                }
                None => self.fail(id, Error::ServerGone, context),
            }
        }
    }

    /// Finds other servers for the calls that were sent to a node, which has said that it will begin none of them.
    pub(super) fn on_retirement(&mut self, node: NodeId, context: &mut Context) {
        if let Some(session) = context.post.session_mut(node) {
            session.has_retired = true;
        }
        for id in self.sent_to(node) {
            self.requeue(id, context);
        }
    }

    /// Forgets a member, after [`Self::on_break`].
    pub(super) fn on_departure(&mut self, node: NodeId, context: &mut Context) {
        let gone = self
            .routes
            .iter_mut()
            .flat_map(|(_, route)| route.servers.extract_if(.., |it| it.node == node));
        for id in Vec::from_iter(gone.flat_map(|server| server.waiting)) {
            self.fail_unsent(id, context);
        }
    }

    /// Sends the waiting calls for which there are servers by now, and ends those whose time is over.
    pub(super) fn turn(&mut self, context: &mut Context) {
        if self.next_scan.is_some_and(|next| next <= context.now) {
            self.scan(context);
        }
        self.next_retry = None;
        for route in std::mem::take(&mut self.stalled) {
            self.assign(route, context);
        }
    }

    /// Does what is due about once a second.
    pub(super) fn tick(&mut self, context: &mut Context) {
        for (_, route) in &mut self.routes {
            route.servers.retain(|server| {
                !server.is_withdrawn || server.calls > 0 || !server.waiting.is_empty()
            });
            for server in route.servers.iter().filter(|server| server.calls > 0) {
                context.post.probe(server.node);
            }
        }
        if let Some(long_ago) = context.now.checked_sub(IDLE) {
            self.forget_routes(long_ago);
        }
    }

    pub(super) fn is_stalled(&self) -> bool {
        !self.stalled.is_empty()
    }

    pub(super) fn deadline(&self) -> Option<Instant> {
        self.next_scan.into_iter().chain(self.next_retry).min()
    }

    pub(super) fn close(&mut self, context: &mut Context) {
        for id in Vec::from_iter(self.calls.iter().map(|(_, call)| call.id)) {
            self.fail(id, Error::Closed, context);
        }
    }

    fn route(&mut self, topic: &str, context: &mut Context) -> Result<usize, Error> {
        if let Some(&route) = self.by_topic.get(topic) {
            self.routes[route].last_used = context.now;
            return Ok(route);
        }
        check_served(topic)?;
        if self.routes.len() == MAX_TOPICS {
            self.forget_routes(context.now);
        }
        Error::check_limit(
            "the number of topics with pending requests",
            self.routes.len() + 1,
            MAX_TOPICS,
        )?;
        let mut route = Route {
            topic: topic.into(),
            servers: Vec::new(),
            waiting: VecDeque::new(),
            // Callers that start together should not all choose the same server.
            turn: context.post.clock(context.now) as usize,
            gathers_until: Some(context.now + GATHERING),
            calls: 0,
            last_used: context.now,
        };
        let name = served_name(topic);
        let servers = context.members.values().filter(|member| member.record.publishes(&name));
        for node in Vec::from_iter(servers.map(|member| member.id)) {
            route.add_server(node, context);
        }
        self.changed_topics.push(topic.into());
        Ok(*self.by_topic.entry(topic.into()).or_insert(self.routes.insert(route)))
    }

    /// Forgets the routes that have no calls, and have not been used after a time.
    fn forget_routes(&mut self, time: Instant) {
        self.routes.retain(|index, route| {
            let stays = route.calls > 0 || route.last_used > time;
            if !stays {
                self.by_topic.remove(&route.topic);
                self.stalled.remove(&index);
                self.changed_topics.push(route.topic.clone());
            }
            stays
        });
    }

    fn sent_to(&self, node: NodeId) -> Vec<CallId> {
        let calls = self.calls.iter().map(|(_, call)| call);
        calls
            .filter(|call| matches!(call.stage, Stage::Sent(server) if server == node))
            .map(|call| call.id)
            .collect()
    }

    /// Has a call that was sent wait for a server again.
    fn requeue(&mut self, id: CallId, context: &mut Context) {
        self.set_stage(id, Stage::Waiting(context.now));
        self.enqueue(id);
        if let Some(call) = find(&mut self.calls, id) {
            self.stalled.insert(call.route);
        }
    }

    fn enqueue(&mut self, id: CallId) {
        let Some(&mut Call { route, only_server, .. }) = find(&mut self.calls, id) else { return };
        let route = &mut self.routes[route];
        let most = 2 * route.calls + 64;
        let waiting = match only_server {
            Some(node) => &mut route.server_or_new(node).waiting,
            None => &mut route.waiting,
        };
        // Calls that have ended are passed over only once there is a server.
        if waiting.len() > most {
            waiting.retain(|&id| is_waiting(&mut self.calls, id));
        }
        waiting.push_back(id);
    }

    /// Sends as many of a route's waiting calls as its servers can take.
    fn assign(&mut self, index: usize, context: &mut Context) {
        while let Some((id, server)) = self.routes[index].next_assignment(&mut self.calls, context)
        {
            let (route, call) = (&mut self.routes[index], &mut self.calls[id.index()]);
            let server = &mut route.servers[server];
            let largest = context.post.session(server.node).map_or(0, |session| session.largest);
            if let Err(error) = Error::check_limit(
                "for its server, the value's size in bytes",
                call.bytes.len(),
                largest,
            ) {
                self.fail(id, error, context);
                continue;
            }
            let deadline = call.deadline.map_or(0, |deadline| context.post.clock(deadline));
            let body = Body { time: call.time, value: &call.bytes };
            context.post.write(
                server.node,
                &Letter::Request { call: id.0, deadline, topic: &route.topic, body },
            );
            call.stage = Stage::Sent(server.node);
            server.calls += 1;
            server.bytes += call.bytes.len();
        }
        let route = &self.routes[index];
        if !route.waiting.is_empty()
            || route.servers.iter().any(|server| !server.waiting.is_empty())
        {
            self.stalled.insert(index);
            self.next_retry.get_or_insert(context.now + PAUSE);
            let soon = context.now + 10 * PAUSE;
            self.next_scan = Some(self.next_scan.map_or(soon, |next| next.min(soon)));
        }
    }

    /// Ends the calls whose deadlines have passed, and those that have found no server in time.
    fn scan(&mut self, context: &mut Context) {
        let (now, mut ended, mut next) = (context.now, Vec::new(), None);
        for (_, call) in &self.calls {
            let route = &self.routes[call.route];
            let is_late = call.deadline.is_some_and(|deadline| deadline <= now);
            match call.stage {
                Stage::Done(_) => {}
                Stage::Waiting(since)
                    if !route
                        .present()
                        .any(|server| call.only_server.is_none_or(|node| node == server.node))
                        && (is_late || (context.is_informed && now >= since + SERVER_WAIT)) =>
                {
                    ended.push((call.id, Error::NoServer(route.topic.to_string())))
                }
                _ if is_late => ended.push((call.id, Error::Timeout)),
                _ => next = next.into_iter().chain(call.deadline).min(),
            }
        }
        // The scans take a small part of the time, however many calls there are.
        let soonest = now + Duration::from_nanos(200) * self.calls.len() as u32;
        self.next_scan = next.map(|next: Instant| next.max(soonest));
        for (id, error) in ended {
            // Otherwise a server that hangs would look idle as soon as its calls have timed out.
            if let Call { stage: Stage::Sent(node), route, .. } = self.calls[id.index()]
                && let Some(server) = self.routes[route].server(node)
            {
                server.distrusted_until = Some(now + DISTRUST);
            }
            self.fail(id, error, context);
        }
    }

    /// Ends a call with an error, unless it has its outcome.
    fn fail(&mut self, id: CallId, error: Error, context: &mut Context) {
        if find(&mut self.calls, id).is_some_and(|call| !matches!(call.stage, Stage::Done(_))) {
            self.finish(id, context);
            self.calls[id.index()].stage = Stage::Done(Err(error));
        }
    }

    /// Ends a call whose only server has gone before it could be sent there.
    fn fail_unsent(&mut self, id: CallId, context: &mut Context) {
        if let Some(call) = find(&mut self.calls, id) {
            let topic = self.routes[call.route].topic.to_string();
            self.fail(id, Error::NoServer(topic), context);
        }
    }

    /// Takes a call off its server and wakes its caller, before it is given its outcome. Returns its request.
    fn finish(&mut self, id: CallId, context: &mut Context) -> Vec<u8> {
        self.set_stage(id, Stage::Done(Err(Error::Closed)));
        let call = &mut self.calls[id.index()];
        context.wakers.extend(call.waker.take());
        self.bytes -= call.bytes.len();
        std::mem::take(&mut call.bytes)
    }

    fn remove(&mut self, id: CallId) -> Option<Stage> {
        let stage = self.set_stage(id, Stage::Done(Err(Error::Closed)))?;
        let call = self.calls.remove(id.index());
        self.bytes -= call.bytes.len();
        self.routes[call.route].calls -= 1;
        Some(stage)
    }

    /// Takes a call off its server, if it has one. Returns the stage that it had.
    fn set_stage(&mut self, id: CallId, stage: Stage) -> Option<Stage> {
        let call = find(&mut self.calls, id)?;
        if let Stage::Sent(node) = call.stage
            && let Some(server) = self.routes[call.route].server(node)
        {
            server.calls -= 1;
            server.bytes -= call.bytes.len();
        }
        Some(std::mem::replace(&mut call.stage, stage))
    }
}

/// Returns the text of a handler's error, with spaces for its control characters.
fn printable(text: &[u8]) -> String {
    String::from_utf8_lossy(&text[..text.len().min(MAX_FAILURE)]).replace(char::is_control, " ")
}
