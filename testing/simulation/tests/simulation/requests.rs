//! Requests under every trouble: each gets one truthful outcome, and none is run more often than its caller allows.

use std::task::Poll;
use std::time::{Instant, SystemTime};

use fanwire_core::Error;
use fanwire_node_proto::Headers;
use fanwire_node_proto::bus::{CallId, NewCall, Outcome, ServerId, Ticket};

use super::troubles::Troubles;
use super::world::World;
use super::{KIB, ms, seeds};

/// The first two nodes call, and all but the first serve.
const NODES: usize = 4;
const TOPIC: &str = "ask";

struct Call {
    caller: usize,
    /// This is `None` once the call has its outcome.
    id: Option<CallId>,
    len: usize,
    retries: u32,
    deadline: Instant,
    runs: u32,
}

struct Trial {
    world: World,
    troubles: Troubles,
    servers: [Option<ServerId>; NODES],
    /// The requests that are being worked on: each one's server, its number, and when it is answered.
    running: Vec<(usize, usize, Ticket, Instant)>,
    calls: Vec<Call>,
    replies: usize,
}

fn value(number: usize, len: usize, salt: u8) -> Vec<u8> {
    Vec::from_iter(
        number.to_be_bytes().into_iter().chain((0..len).map(|at| (at + number) as u8 ^ salt)),
    )
}

impl Trial {
    fn new(seed: u64) -> Self {
        let (world, troubles) = Troubles::cluster(seed, NODES);
        let mut trial = Self {
            world,
            troubles,
            servers: [None; NODES],
            running: Vec::new(),
            calls: Vec::new(),
            replies: 0,
        };
        (1..NODES).for_each(|node| trial.toggle_server(node));
        for node in 0..2 {
            trial.world.until("the servers are known", |world| {
                world.on_bus(node, |bus, _, now| bus.servers(TOPIC, now).unwrap().0.len())
                    == NODES - 1
            });
        }
        trial
    }

    fn run(seed: u64) -> Self {
        let mut trial = Self::new(seed);
        for _ in 0..trial.world.random.usize(20..200) {
            trial.act();
            trial.troubles.disturb(&mut trial.world, 2..NODES);
            trial.step();
        }
        while trial.calls.iter().any(|call| call.id.is_some()) {
            trial.step();
        }
        assert!((0..2).all(|node| trial.world.stats(node).bad_messages == 0));
        trial
    }

    fn toggle_server(&mut self, node: usize) {
        let server = self.servers[node].take();
        self.servers[node] = self.world.on_bus(node, |bus, publisher, now| match server {
            Some(server) => {
                bus.remove_server(server, now);
                None
            }
            None => bus.add_server(TOPIC, publisher, now).ok(),
        });
    }

    fn act(&mut self) {
        let random = &mut self.world.random.fork();
        let node = random.usize(..NODES);
        match (node, random.u8(..100)) {
            _ if !self.world.is_running(node) => {}
            // The first server stays.
            (2.., 0..8) => self.toggle_server(node),
            (3, 8..10) => self.world.begin_close(node),
            (..2, _) => (0..random.usize(1..6)).for_each(|_| self.call(node, random)),
            _ => {}
        }
    }

    fn call(&mut self, caller: usize, random: &mut fastrand::Rng) {
        let (number, len) = (
            self.calls.len(),
            if random.u8(..40) == 0 { random.usize(..100 * KIB) } else { random.usize(..200) },
        );
        let (retries, deadline) =
            (random.u32(..4) / 2, self.world.now + ms([200, 100_000, 100_000][random.usize(..3)]));
        let headers = &Headers::new().with("number", &number.to_string()).unwrap();
        let (value, time) = (&value(number, len, 0), SystemTime::UNIX_EPOCH);
        let call = NewCall {
            topic: TOPIC,
            value,
            headers,
            time,
            deadline: Some(deadline),
            retries,
            server: None,
        };
        let id = self.world.on_bus(caller, |bus, _, now| bus.start_call(call, now)).unwrap();
        self.calls.push(Call { caller, id: Some(id), len, retries, deadline, runs: 0 });
    }

    fn serve(&mut self) {
        let (now, world) = (self.world.now, &mut self.world);
        for (node, server) in
            self.servers.iter().enumerate().filter_map(|(node, it)| Some((node, (*it)?)))
        {
            while world.is_running(node)
                && let Poll::Ready(Some((request, ticket))) =
                    world.on_bus(node, |bus, _, now| bus.poll_request(server, None, now))
            {
                let number: usize = request.headers().get("number").unwrap().parse().unwrap();
                let call = &mut self.calls[number];
                assert!(
                    request.value() == value(number, call.len, 0)
                        && request.publisher() == world.nodes[call.caller].id
                );
                call.runs += 1;
                assert!(
                    call.runs <= 1 + call.retries,
                    "request {number} has been run {} times",
                    call.runs
                );
                let is_stale = now > call.deadline + self.troubles.transit + ms(2000);
                assert!(
                    !is_stale || self.troubles.has_struck(),
                    "request {number} is begun long after its deadline"
                );
                self.running.push((node, number, ticket, now + ms(world.random.u64(..300))));
            }
        }
        let due =
            Vec::from_iter(self.running.extract_if(.., |it| it.3 <= now && world.is_running(it.0)));
        for (node, number, ticket, _) in due {
            let (reply, headers) = (value(number, self.calls[number].len, 1), Headers::new());
            let outcome = if number % 7 == 0 {
                Outcome::Failure("seven")
            } else {
                Outcome::Reply(&reply, &headers, SystemTime::UNIX_EPOCH)
            };
            world.on_bus(node, |bus, _, _| bus.answer(ticket, outcome)).unwrap();
        }
    }

    fn collect(&mut self) {
        for (number, call) in self.calls.iter_mut().enumerate() {
            let Some(id) = call.id.filter(|_| self.world.is_running(call.caller)) else { continue };
            let Poll::Ready(outcome) = self.world.nodes[call.caller].core.bus().poll_call(id, None)
            else {
                assert!(
                    self.world.now < call.deadline + ms(200),
                    "request {number} has outlived its timeout"
                );
                continue;
            };
            call.id = None;
            let (is_short, is_late) = (
                self.world.now < self.troubles.began + ms(100_000),
                self.world.now >= call.deadline,
            );
            match outcome {
                Ok(reply) => {
                    assert!(
                        reply.value() == value(number, call.len, 1)
                            && number % 7 != 0
                            && call.runs > 0
                    );
                    self.replies += 1;
                }
                Err(Error::Handler(text)) => {
                    assert!(text == "seven" && number % 7 == 0 && call.runs > 0)
                }
                Err(Error::Timeout) => {
                    assert!(is_late && is_short, "request {number} has been lost")
                }
                Err(Error::NoServer(_)) => {
                    assert!(self.troubles.has_struck() && call.runs <= call.retries)
                }
                // The closing server's goodbye can meet a mild trouble.
                Err(Error::ServerGone) => {
                    assert!(self.troubles.has_struck() || self.world.nodes[3].due.is_none())
                }
                Err(other) => panic!("{other}"),
            }
        }
    }

    fn step(&mut self) {
        self.serve();
        self.world.idle(self.world.step);
        self.collect();
    }
}

#[test]
fn each_request_has_a_truthful_outcome_and_is_run_no_more_often_than_allowed() {
    let (mut calls, mut replies) = (0, 0);
    for seed in seeds(150) {
        let trial = Trial::run(seed);
        (calls, replies) = (calls + trial.calls.len(), replies + trial.replies);
    }
    assert!(replies > calls / 3, "only {replies} of {calls} requests have had a reply");
}

#[test]
fn replies_that_overfill_a_small_history_are_not_sent_again_for_ever() {
    assert!(Trial::run(628).replies > 0);
}
