//! A node's program that makes requests, serves them and works in groups, as the input says.

use std::sync::Arc;
use std::task::Poll;
use std::time::{Duration, Instant, SystemTime};

use fanwire_node_proto::bus::{CallId, NewCall, Outcome, ServerId, Ticket, WorkerId};
use fanwire_node_proto::delivery::{Delivery, TopicMessage};
use fanwire_node_proto::headers::trailer;
use fanwire_node_proto::{Headers, Now, TopicFilter};

use super::driver::Driver;
use crate::{Choices, Unstructured, assert_printable};

const SERVED: [&str; 2] = ["a", "b"];
/// The topic that has headers.
const JOBS: &str = "a/jobs";
const MOST_CALLS: usize = 32;

#[derive(Default)]
pub(super) struct BusUser {
    /// Each call under way, with its deadline.
    calls: Vec<(CallId, Instant)>,
    servers: Vec<ServerId>,
    tickets: Vec<Ticket>,
    workers: Vec<WorkerId>,
}

impl BusUser {
    pub(super) fn new(driver: &mut Driver, now: Instant, input: &mut Unstructured<'_>) -> Self {
        driver.publisher.register(JOBS, None, now).unwrap();
        let mut user = Self::default();
        user.add_server(driver, now, input);
        user.add_worker(driver, now, input);
        user
    }

    pub(super) fn act(&mut self, driver: &mut Driver, now: Instant, input: &mut Unstructured<'_>) {
        let bus = Arc::clone(driver.core.bus());
        let (value, headers) = (vec![7; input.size(20_000)], headers(input));
        match input.below(16) {
            0 if self.servers.len() < 4 => self.add_server(driver, now, input),
            1 if self.workers.len() < 4 => self.add_worker(driver, now, input),
            2 => {
                take(&mut self.servers, input).into_iter().for_each(|id| bus.remove_server(id, now))
            }
            3 => take(&mut self.workers, input)
                .into_iter()
                .for_each(|id| _ = bus.remove_worker(id, now)),
            4..=7 if self.calls.len() < MOST_CALLS => {
                let deadline = now + Duration::from_millis(input.pick(&[5000, 1, 300]));
                let call = NewCall {
                    topic: input.pick(&SERVED),
                    value: &value,
                    headers: &headers,
                    time: SystemTime::UNIX_EPOCH,
                    deadline: Some(deadline),
                    retries: input.below(2) as u32,
                    server: None,
                };
                self.calls.extend(bus.start_call(call, now).map(|call| (call, deadline)));
            }
            8..=10 => {
                let outcome = match input.one_in(4) {
                    true => Outcome::Failure("it has failed"),
                    false => Outcome::Reply(&value, &headers, SystemTime::UNIX_EPOCH),
                };
                // This fails if the reply is too large for its caller.
                take(&mut self.tickets, input).map(|ticket| bus.answer(ticket, outcome));
            }
            11 | 12 => {
                for _ in 0..=input.size(40) {
                    let now = Now { instant: now, time: SystemTime::UNIX_EPOCH };
                    // This fails if the value is too large, or the node is closing.
                    drop(driver.publisher.append_with(
                        JOBS,
                        &value[..value.len().min(2000)],
                        trailer(&headers),
                        now,
                    ));
                }
            }
            _ => self.work(driver, 1 + input.size(40), now),
        }
        self.collect(driver, now);
        driver.flush(now);
    }

    /// Checks that every call has ended by its deadline, whatever its servers have said.
    pub(super) fn finish(&mut self, driver: &mut Driver, now: Instant) {
        self.work(driver, 1000, now);
        self.collect(driver, now);
        assert!(self.calls.iter().all(|&(_, deadline)| now <= deadline), "a call has no outcome");
    }

    fn add_server(&mut self, driver: &mut Driver, now: Instant, input: &mut Unstructured<'_>) {
        let bus = Arc::clone(driver.core.bus());
        self.servers.extend(bus.add_server(input.pick(&SERVED), &mut driver.publisher, now));
        driver.core.on_offers_changed();
    }

    fn add_worker(&mut self, driver: &mut Driver, now: Instant, input: &mut Unstructured<'_>) {
        let filter = match input.below(3) {
            0 => JOBS.into(),
            1 => TopicFilter::pattern("a/*"),
            _ => TopicFilter::prefix("a"),
        };
        self.workers.extend(driver.core.bus().add_worker(input.pick(&["g", "h"]), &filter, now));
    }

    fn work(&mut self, driver: &mut Driver, most: usize, now: Instant) {
        for &worker in &self.workers {
            for _ in 0..most {
                match driver.core.bus().poll_job(worker, None, now) {
                    Poll::Ready(Some(Delivery::Message(job))) => check(&job),
                    Poll::Ready(Some(Delivery::Gap(gap))) => assert_printable(gap),
                    _ => break,
                }
            }
        }
    }

    /// Takes the requests and the outcomes that have come, and sends the letters that have been written.
    fn collect(&mut self, driver: &mut Driver, now: Instant) {
        let bus = Arc::clone(driver.core.bus());
        for &server in &self.servers {
            while let Poll::Ready(Some((request, ticket))) = bus.poll_request(server, None, now) {
                check(&request);
                self.tickets.push(ticket);
            }
        }
        self.calls.retain(|&(call, _)| {
            bus.poll_call(call, None).map_ok(|reply| check(&reply)).is_pending()
        });
        if bus.has_chunks() {
            bus.send(&mut driver.publisher, now);
        }
    }
}

fn take<T>(items: &mut Vec<T>, input: &mut Unstructured<'_>) -> Option<T> {
    let index = input.below(items.len());
    (index < items.len()).then(|| items.swap_remove(index))
}

fn headers(input: &mut Unstructured<'_>) -> Headers {
    match input.below(3) {
        0 => Headers::new(),
        1 => Headers::new().with("trace", "t-1").unwrap(),
        _ => Headers::new().with("a", b"\xff").and_then(|it| it.with("b", "")).unwrap(),
    }
}

/// Whatever has arrived must be fit to be shown, and its headers fit to be sent on.
fn check(message: &TopicMessage) {
    assert_printable(message.topic());
    let (headers, mut copy) = (message.headers(), Headers::new());
    for (name, value) in headers.iter() {
        copy.insert(name, value).unwrap();
    }
    assert_eq!(copy, headers);
}
