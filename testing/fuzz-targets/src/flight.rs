//! The packets between some real peers, and all that can befall them.

use std::collections::VecDeque;
use std::time::Duration;

use crate::Tape;

/// Older packets cannot be replayed.
const MOST_SEEN: usize = 64;

/// Peers on a virtual clock.
pub(crate) trait World {
    /// Where a packet is from, and where it goes.
    type Route: Copy;

    fn flight(&mut self) -> &mut Flight<Self::Route>;

    fn deliver(&mut self, route: Self::Route, packet: Vec<u8>);

    /// Some peer's program does something.
    fn act(&mut self, tape: &mut Tape<'_>);

    /// Moves the clock, and lets each peer do what is due.
    fn pass(&mut self, time: Duration);

    /// Changes a packet so that it still passes as sound. `serial` tells copies of it apart.
    fn forge(&mut self, packet: &mut Vec<u8>, _serial: u8, edit: impl FnOnce(&mut Vec<u8>)) {
        edit(packet);
    }
}

/// The worst that is done.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Mischief {
    None,
    /// Packets are lost, overtaken and replayed.
    Disorder,
    Forgery,
}

pub(crate) struct Flight<R> {
    waiting: VecDeque<(R, Vec<u8>)>,
    seen: VecDeque<(R, Vec<u8>)>,
    /// Tells which routes are stalled. Their packets wait in `delayed` while all others pass.
    is_stalled: Box<dyn Fn(R) -> bool>,
    delayed: VecDeque<(R, Vec<u8>)>,
}

impl<R: Copy> Flight<R> {
    pub(crate) fn new() -> Self {
        let (waiting, seen, delayed) = Default::default();
        Self { waiting, seen, is_stalled: Box::new(|_| false), delayed }
    }

    pub(crate) fn push(&mut self, route: R, packet: Vec<u8>) {
        let queue = if (self.is_stalled)(route) { &mut self.delayed } else { &mut self.waiting };
        queue.push_back((route, packet));
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.waiting.is_empty() && self.delayed.is_empty()
    }

    /// Stalls some routes until the next call, and lets the others go on. Each route keeps its order.
    pub(crate) fn stall(&mut self, is_meant: impl Fn(R) -> bool + 'static) {
        self.waiting.append(&mut self.delayed);
        (self.delayed, self.waiting) = self.waiting.drain(..).partition(|it| is_meant(it.0));
        self.is_stalled = Box::new(is_meant);
    }

    /// The packets that were delivered last, the latest first.
    pub(crate) fn seen(&self) -> impl Iterator<Item = (R, &[u8])> {
        self.seen.iter().map(|(route, packet)| (*route, &packet[..]))
    }

    /// Loses all that is on some routes.
    pub(crate) fn cut(&mut self, is_meant: impl Fn(R) -> bool) {
        self.waiting.retain(|&(route, _)| !is_meant(route));
        self.delayed.retain(|&(route, _)| !is_meant(route));
    }

    fn pop(&mut self) -> Option<(R, Vec<u8>)> {
        let next = self.waiting.pop_front()?;
        self.seen.truncate(MOST_SEEN - 1);
        self.seen.push_front(next.clone());
        Some(next)
    }

    /// The next packet, or a copy of an earlier one.
    fn any(&mut self, tape: &mut Tape<'_>) -> Option<(R, Vec<u8>)> {
        let earlier = tape.one_in(2).then(|| self.seen.get(tape.size(self.seen.len())).cloned());
        earlier.flatten().or_else(|| self.pop())
    }
}

/// Delivers up to `count` packets as they are, and what answers them.
pub(crate) fn flow(world: &mut impl World, count: usize) {
    for _ in 0..count {
        let Some((route, packet)) = world.flight().pop() else { break };
        world.deliver(route, packet);
    }
}

/// Lets all go well for long enough that every timer of the peers runs out.
pub(crate) fn settle(world: &mut impl World) {
    world.flight().stall(|_| false);
    // The peers recover over a slow network first, so their timers run out while packets are in flight.
    for millis in [1, 20, 100, 400, 1000, 3000] {
        let in_flight = world.flight().waiting.len();
        flow(world, in_flight.div_ceil(2));
        world.pass(Duration::from_millis(millis));
    }
    // A node waits longest for a peer whose round trip has seemed long: a dozen times 20 s at a broker.
    let short = [1, 20, 100, 400, 1000, 11_000];
    for millis in [&short[..], &[250_000], &short, &short].concat() {
        flow(world, 100_000);
        assert!(world.flight().is_empty(), "the peers never fall silent");
        world.pass(Duration::from_millis(millis));
    }
}

/// Runs a world to the end of the tape.
pub(crate) fn drive(world: &mut impl World, mischief: Mischief, tape: &mut Tape<'_>) {
    while !tape.is_over() {
        match tape.below(16) {
            0 | 1 => flow(world, 1),
            2..=4 => flow(world, 24),
            5 | 6 => world.pass(tape.pause()),
            7 if mischief >= Mischief::Disorder => {
                (0..=tape.size(8)).for_each(|_| drop(world.flight().pop()));
            }
            8 if mischief >= Mischief::Disorder => {
                let Some((route, packet)) = world.flight().any(tape) else { continue };
                world.flight().push(route, packet);
            }
            9..=12 if mischief == Mischief::Forgery => {
                let Some((route, mut packet)) = world.flight().any(tape) else { continue };
                world.forge(&mut packet, 1, |plain| tape.tamper(plain));
                if tape.one_in(8) {
                    flood(world, route, &packet, tape);
                }
                world.deliver(route, packet);
            }
            _ => world.act(tape),
        }
    }
    flow(world, 64);
}

/// Copies that differ in one byte, as from a crowd.
fn flood<W: World>(world: &mut W, route: W::Route, packet: &[u8], tape: &mut Tape<'_>) {
    let at = tape.below(packet.len().min(128));
    for serial in 1..=tape.size(40) as u8 {
        let mut copy = packet.to_vec();
        world.forge(&mut copy, serial, |plain| {
            plain.get_mut(at).into_iter().for_each(|byte| *byte = byte.wrapping_add(serial));
        });
        world.deliver(route, copy);
    }
}
