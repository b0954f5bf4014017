//! Two nodes that subscribe to each other, by connections and by a group.

use std::time::{Duration, Instant};

use fanwire_node::NodeOptions;
use fanwire_node::rig::Hop;

use super::program::Program;
use crate::Tape;
use crate::flight::{Flight, Mischief, World, drive, flow};

struct Mesh {
    now: Instant,
    is_exact: bool,
    /// Each has its index as its number.
    nodes: [Program; 2],
    hears_group: bool,
    /// To a node, from a hop of its own.
    flight: Flight<(usize, Hop)>,
}

pub(crate) fn run(tape: &mut Tape<'_>) {
    let (now, is_exact) = (Instant::now(), tape.one_in(8));
    let node = |id| Program::new(id, NodeOptions::new("a").unwrap(), is_exact, now, tape);
    let nodes = [0, 1].map(node);
    let mut mesh = Mesh { now, is_exact, nodes, hears_group: true, flight: Flight::new() };
    (0..2).for_each(|node| mesh.nodes[node].ends.connect(Hop::Publisher(1 - node as u64)));
    mesh.pass(Duration::ZERO);
    flow(&mut mesh, 8);
    drive(&mut mesh, if is_exact { Mischief::None } else { Mischief::Forgery }, tape);
}

impl Mesh {
    fn turn(&mut self, from: usize) {
        let id = self.nodes[from].id;
        for (to, message) in self.nodes[from].turn(self.now) {
            let hop = match to {
                Hop::Publisher(_) => Hop::Subscriber(id),
                Hop::Subscriber(_) => Hop::Publisher(id),
                _ if self.hears_group => to,
                _ => continue,
            };
            self.flight.push((1 - from, hop), message);
        }
    }

    /// A subscriber's connection breaks, and is made again.
    fn reconnect(&mut self, subscriber: usize, tape: &mut Tape<'_>) {
        let publisher = 1 - subscriber;
        let (up, down) = (Hop::Publisher(publisher as u64), Hop::Subscriber(subscriber as u64));
        self.flight.cut(|route| route == (subscriber, up) || route == (publisher, down));
        self.nodes[publisher].ends.disconnect(down, self.now);
        let ends = &mut self.nodes[subscriber].ends;
        ends.disconnect(up, self.now);
        if tape.one_in(2) {
            let forged = (!self.is_exact).then(|| (tape.below(4) as u32, tape.edge()));
            ends.release(publisher as u64, Vec::from_iter(forged));
        }
        ends.connect(up);
    }
}

impl World for Mesh {
    type Route = (usize, Hop);

    fn flight(&mut self) -> &mut Flight<Self::Route> {
        &mut self.flight
    }

    fn deliver(&mut self, (to, from): Self::Route, message: Vec<u8>) {
        self.now += Duration::from_micros(20);
        self.nodes[to].take(from, &message, self.now);
        self.turn(to);
    }

    fn act(&mut self, tape: &mut Tape<'_>) {
        let node = tape.below(2);
        self.now += Duration::from_micros(20);
        match tape.below(16) {
            0 => self.reconnect(node, tape),
            1 => self.hears_group ^= true,
            2 if !self.is_exact => self.nodes[node].ends.leave(self.now),
            _ => self.nodes[node].act(self.now, tape),
        }
        self.turn(node);
    }

    fn pass(&mut self, time: Duration) {
        // A request that is held up for longer starts its subscription late, as the manual says.
        if self.is_exact && time >= Duration::from_millis(10) {
            flow(self, 1000);
        }
        self.now += time;
        (0..2).for_each(|node| self.turn(node));
    }
}
