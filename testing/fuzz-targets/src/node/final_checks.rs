//! What must hold at the end of a run in which nothing was forged.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use fanwire_node_proto::{NodeId, Role};

use super::audit::{Fate, Keeper};
use super::ledger::Ledger;
use super::program::Program;
use crate::flight::{World, deliver_packets};

/// A healthy cluster brings a snapshot within this time.
const SNAPSHOT_TIMEOUT: Duration = Duration::from_secs(5);

/// A world whose peers are nodes.
pub(super) trait Nodes: World {
    /// The nodes' programs, what they have published, and the time.
    fn programs(&mut self) -> (Vec<&mut Program>, &Ledger, Instant);
}

/// Checks every node that is still open. The world must have settled.
pub(super) fn assert_all(world: &mut impl Nodes) {
    let (mut programs, ledger, now) = world.programs();
    for program in &mut programs {
        assert_eq!(program.is_closing, program.driver.has_closed, "closing never ends");
        program.finish(ledger, now);
    }
    let open = Vec::from_iter((0..programs.len()).filter(|&index| !programs[index].is_closing));
    open.iter().for_each(|&index| assert_complete(&mut programs, index, ledger));
    open.iter().for_each(|&index| assert_snapshot(world, index));
}

/// A node must have had each message that it wants, or a gap for it.
fn assert_complete(programs: &mut [&mut Program], index: usize, ledger: &Ledger) {
    for (publisher, topic) in ledger.topics() {
        let fate = match running(programs, publisher) {
            None => Fate::Departed(programs[index].inbox.known_member(publisher)),
            Some(other) if !serves(other, programs[index]) => continue,
            Some(other) if other.topics.contains_key(topic) => Fate::Registered,
            Some(_) => Fate::Unregistered,
        };
        programs[index].inbox.assert_complete(publisher, topic, fate, ledger);
    }
}

/// A new receiver's queue must hold the newest kept values as soon as its node says so, though nobody reads it.
fn assert_snapshot(world: &mut impl Nodes, index: usize) {
    let (mut programs, ledger, asked) = world.programs();
    programs[index].ask_for_snapshot(ledger, asked);
    let transit = await_snapshot(world, index, asked);
    let (mut programs, ledger, now) = world.programs();
    programs[index].recover();
    programs[index].finish(ledger, now);
    let mut keepers = BTreeMap::<_, Vec<_>>::new();
    for other in programs.iter().filter(|it| !it.is_closing && serves(it, programs[index])) {
        for (&topic, &(key, keep_last)) in &other.topics {
            let earlier = ledger.length_within(other.id, topic, key.registration());
            let values = keep_last.min(ledger.length(other.id, topic) - earlier);
            if values > 0 {
                let published = ledger.published(other.id, topic).expect("it has messages");
                let flushed = other.driver.flush_after(published).expect("the world has settled");
                let keeper = Keeper { publisher: other.id, values, published, flushed };
                keepers.entry(topic).or_default().push(keeper);
            }
        }
    }
    for (topic, keepers) in keepers {
        programs[index].inbox.latest_audit().assert_snapshot(topic, &keepers, transit, ledger);
    }
}

/// Returns how long the snapshot has taken, which no transit within it can exceed.
fn await_snapshot(world: &mut impl Nodes, index: usize, asked: Instant) -> Duration {
    loop {
        let (mut programs, _, now) = world.programs();
        if programs[index].driver.core.has_snapshot(now).unwrap() {
            return now - asked;
        }
        assert!(now - asked < SNAPSHOT_TIMEOUT, "the snapshot is never complete");
        let pause = if world.flight().is_empty() { (now - asked) / 8 } else { Duration::ZERO };
        world.advance(pause + Duration::from_micros(20));
        deliver_packets(world, 1);
    }
}

fn running<'a>(programs: &'a [&mut Program], id: NodeId) -> Option<&'a Program> {
    programs.iter().map(|it| &**it).find(|it| it.id == id && !it.is_closing)
}

/// Topics stay within their cluster, and a gateway does not get its own.
fn serves(publisher: &Program, subscriber: &Program) -> bool {
    let is_own_gateway = publisher.id == subscriber.id && subscriber.config.role == Role::Gateway;
    publisher.config.cluster == subscriber.config.cluster && !is_own_gateway
}
