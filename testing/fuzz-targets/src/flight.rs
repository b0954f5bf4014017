//! The packets in flight between some real peers, and the faults that an input can inflict on them.

use std::collections::VecDeque;
use std::time::Duration;

use crate::{Choices, Unstructured};

/// This many delivered packets are kept, so that they can be replayed.
const MOST_SEEN: usize = 64;

/// A set of peers on a virtual clock.
pub(crate) trait World {
    /// Where a packet is from, and where it goes.
    type Route: Copy;

    fn flight(&mut self) -> &mut InFlight<Self::Route>;

    fn deliver(&mut self, route: Self::Route, packet: Vec<u8>);

    /// Lets the program of some peer do something that the input chooses.
    fn act(&mut self, input: &mut Unstructured<'_>);

    /// Moves the clock, and lets each peer do what is due.
    fn advance(&mut self, time: Duration);

    /// Edits a packet, and redoes its checksum or encryption. `serial` tells copies of one packet
    /// apart.
    fn forge(&mut self, packet: &mut Vec<u8>, _serial: u8, edit: impl FnOnce(&mut Vec<u8>)) {
        edit(packet);
    }
}

/// The worst kind of fault in a run. Each kind includes the earlier ones.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Faults {
    None,
    /// Packets are lost, overtaken and replayed.
    Disorder,
    Forgery,
}

pub(crate) struct InFlight<R> {
    waiting: VecDeque<(R, Vec<u8>)>,
    seen: VecDeque<(R, Vec<u8>)>,
    /// Tells which routes are stalled. Their packets wait in `delayed` while all others pass.
    is_stalled: Box<dyn Fn(R) -> bool>,
    delayed: VecDeque<(R, Vec<u8>)>,
}

impl<R: Copy> InFlight<R> {
    pub(crate) fn new() -> Self {
        Self {
            waiting: VecDeque::new(),
            seen: VecDeque::new(),
            is_stalled: Box::new(|_| false),
            delayed: VecDeque::new(),
        }
    }

    pub(crate) fn push(&mut self, route: R, packet: Vec<u8>) {
        let queue = if (self.is_stalled)(route) { &mut self.delayed } else { &mut self.waiting };
        queue.push_back((route, packet));
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.waiting.is_empty() && self.delayed.is_empty()
    }

    /// Stalls some routes until the next call, and lets the others go on. Each route keeps its order.
    pub(crate) fn stall(&mut self, matches_route: impl Fn(R) -> bool + 'static) {
        self.waiting.append(&mut self.delayed);
        (self.delayed, self.waiting) = self.waiting.drain(..).partition(|it| matches_route(it.0));
        self.is_stalled = Box::new(matches_route);
    }

    /// Returns the packets that were delivered last, the latest first.
    pub(crate) fn seen(&self) -> impl Iterator<Item = (R, &[u8])> {
        self.seen.iter().map(|(route, packet)| (*route, &packet[..]))
    }

    /// Drops every packet on the routes that match.
    pub(crate) fn cut(&mut self, matches_route: impl Fn(R) -> bool) {
        self.waiting.retain(|&(route, _)| !matches_route(route));
        self.delayed.retain(|&(route, _)| !matches_route(route));
    }

    fn pop(&mut self) -> Option<(R, Vec<u8>)> {
        let next = self.waiting.pop_front()?;
        self.seen.truncate(MOST_SEEN - 1);
        self.seen.push_front(next.clone());
        Some(next)
    }

    /// Takes the next packet, or a copy of an earlier one.
    fn any(&mut self, input: &mut Unstructured<'_>) -> Option<(R, Vec<u8>)> {
        let earlier = input.one_in(2).then(|| self.seen.get(input.size(self.seen.len())).cloned());
        earlier.flatten().or_else(|| self.pop())
    }
}

/// Delivers up to `count` packets unchanged, including the answers that they cause.
pub(crate) fn deliver_packets(world: &mut impl World, count: usize) {
    for _ in 0..count {
        let Some((route, packet)) = world.flight().pop() else { break };
        world.deliver(route, packet);
    }
}

/// Runs without faults for long enough that every timer of the peers expires.
pub(crate) fn settle(world: &mut impl World) {
    world.flight().stall(|_| false);
    // The peers recover over a slow network first, so their timers run out while packets are in flight.
    for millis in [1, 20, 100, 400, 1000, 3000] {
        let in_flight = world.flight().waiting.len();
        deliver_packets(world, in_flight.div_ceil(2));
        world.advance(Duration::from_millis(millis));
    }
    // A node waits longest for a peer whose round trip has seemed long: a dozen times 20 s at a broker.
    let short = [1, 20, 100, 400, 1000, 11_000];
    for millis in [&short[..], &[250_000], &short, &short].concat() {
        deliver_packets(world, 100_000);
        assert!(world.flight().is_empty(), "the peers never fall silent");
        world.advance(Duration::from_millis(millis));
    }
}

/// Runs a world until the input is used up.
pub(crate) fn run_steps(world: &mut impl World, faults: Faults, input: &mut Unstructured<'_>) {
    while !input.is_empty() {
        match input.below(16) {
            0 | 1 => deliver_packets(world, 1),
            2..=4 => deliver_packets(world, 24),
            5 | 6 => world.advance(input.duration()),
            7 if faults >= Faults::Disorder => {
                for _ in 0..=input.size(8) {
                    world.flight().pop();
                }
            }
            8 if faults >= Faults::Disorder => {
                let Some((route, packet)) = world.flight().any(input) else { continue };
                world.flight().push(route, packet);
            }
            9..=12 if faults == Faults::Forgery => {
                let Some((route, mut packet)) = world.flight().any(input) else { continue };
                world.forge(&mut packet, 1, |plain| input.mutate(plain));
                if input.one_in(8) {
                    flood(world, route, &packet, input);
                }
                world.deliver(route, packet);
            }
            _ => world.act(input),
        }
    }
    deliver_packets(world, 64);
}

/// Delivers copies of a packet that differ in one byte, as if they came from many senders.
fn flood<W: World>(world: &mut W, route: W::Route, packet: &[u8], input: &mut Unstructured<'_>) {
    let at = input.below(packet.len().min(128));
    for serial in 1..=input.size(40) as u8 {
        let mut copy = packet.to_vec();
        world.forge(&mut copy, serial, |plain| {
            if let Some(byte) = plain.get_mut(at) {
                *byte = byte.wrapping_add(serial);
            }
        });
        world.deliver(route, copy);
    }
}
