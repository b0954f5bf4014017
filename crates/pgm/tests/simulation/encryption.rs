//! Groups with a key, and what someone without it can do.

use fanwire_pgm::{PacketError, ReceiverConfig};
use fanwire_zmtp::Gap;

use crate::delivery::send;
use crate::harness::*;
use crate::link::{LAN, Link};
use crate::log::Seen;

const KEY: Option<[u8; 32]> = Some([7; 32]);

/// A group that has carried one message, with a recording of all its packets.
fn recorded() -> (Simulation, Seen) {
    let mut sim = Simulation::new(0);
    sim.key = KEY;
    sim.recording = Some(Vec::new());
    sim.add_receiver(receiver_config());
    sim.add_source(source_config(1));
    let message = vec![b"attack at dawn".to_vec()];
    sim.publish(1, &message);
    sim.run(100 * MS);
    (sim, Seen::Message(message))
}

fn replay(sim: &mut Simulation) -> usize {
    let recording = sim.recording.take().unwrap();
    recording.iter().for_each(|(from, to, datagram)| sim.inject(*from, *to, datagram));
    sim.run(3000 * MS);
    recording.len()
}

#[test]
fn nothing_travels_in_the_clear_and_each_kind_of_stranger_is_told_why() {
    let (mut sim, message) = recorded();
    assert_eq!(sim.seen(0, 1), [message]);
    for (_, _, datagram) in sim.recording.take().unwrap() {
        assert!(datagram[4] == 0x0E && !datagram.windows(6).any(|bytes| bytes == b"attack"));
    }
    sim.key = Some([8; 32]);
    sim.add_receiver(receiver_config());
    sim.key = None;
    sim.add_receiver(receiver_config());
    send(&mut sim, 1);
    assert_eq!(sim.nodes[1].log.refused, [PacketError::WrongKey]);
    assert_eq!(sim.nodes[2].log.refused, [PacketError::Encrypted]);
    sim.add_source(source_config(2));
    sim.run(MS / 2);
    assert_eq!(sim.nodes[0].log.refused, [PacketError::NotEncrypted; 3]);
    assert!(sim.seen(1, 1).is_empty() && sim.seen(2, 1).is_empty() && sim.seen(0, 2).is_empty());
}

#[test]
fn a_replay_is_refused_at_both_ends() {
    let (mut sim, message) = recorded();
    let packets = replay(&mut sim);
    assert_eq!(sim.seen(0, 1), [message]);
    assert_eq!(
        [&sim.refused[..], &sim.nodes[0].log.refused].concat(),
        vec![PacketError::Replayed; packets]
    );
}

#[test]
fn a_recording_means_nothing_to_a_later_receiver_whether_its_source_lives_or_not() {
    for lives in [true, false] {
        let (mut sim, _) = recorded();
        sim.sources.retain(|_, _| lives);
        sim.run(500 * MS);
        sim.add_receiver(receiver_config());
        replay(&mut sim);
        assert_eq!(sim.seen(1, 1), []);
        assert_eq!(sim.nodes[1].log.refused.contains(&PacketError::Unproven), !lives);
    }
}

#[test]
fn a_neighbours_recorded_repair_does_not_pass_for_the_packet_that_next_has_its_number() {
    // The first receiver misses packet 1, and packet 2 is on its way to show that.
    let one_missed = |seed, skipped, text| {
        let mut sim = Simulation::new(seed);
        sim.key = KEY;
        for _ in 0..2 {
            sim.add_receiver(ReceiverConfig { peer_repair: true, ..receiver_config() });
        }
        sim.add_source(source_config(1));
        let now = sim.now;
        sim.source(1).skip(Gap::Exact(skipped), now);
        send(&mut sim, 0);
        sim.run(100 * MS);
        sim.set_link(0, Link { loss: 1.0, ..LAN });
        let missed = send(&mut sim, text);
        sim.set_link(0, LAN);
        send(&mut sim, 2);
        (sim, missed)
    };
    let (mut earlier, _) = one_missed(0, 1, b'a');
    earlier.recording = Some(Vec::new());
    earlier.run(10 * MS);
    assert!(earlier.nodes[0].receiver.stats().all(|(_, stats)| stats.peer_repairs == 1));

    let (mut later, missed) = one_missed(1, 1 << 32, b'b');
    later.nodes[1].dead = true;
    later.recording = earlier.recording;
    later.recording.as_mut().unwrap().retain(|sent| sent.0 == Simulation::address(1));
    replay(&mut later);
    assert_eq!(later.seen(0, 1).iter().nth_back(1), Some(&missed));
}

#[test]
fn a_late_joiner_gets_the_very_message_that_shows_it_the_source() {
    let (mut sim, _) = recorded();
    sim.run(5000 * MS);
    sim.add_receiver(receiver_config());
    sim.run(MS);
    let sent = [1, 2, 3].map(|n| send(&mut sim, n));
    sim.run(10 * MS);
    assert_eq!(sim.seen(1, 1), sent);
}

#[test]
fn a_nak_in_the_clear_gets_no_repair() {
    let (mut sim, _) = recorded();
    let mut nak = vec![0x15, 0xB3, 0, 1, NAK, 0, 0, 0, 0, 0, 0, 0, 0, 7, 0, 0, 0, 0, 0, 0];
    nak.extend([0, 1, 0, 0, 10, 0, 0, 1, 0, 1, 0, 0, 239, 1, 1, 1]);
    let naks = sim.source(1).stats().naks;
    sim.inject([10, 9, 9, 9].into(), source_config(1).address, &nak);
    sim.run(MS);
    assert_eq!(
        (sim.source(1).stats().naks, &sim.refused[..]),
        (naks, &[PacketError::NotEncrypted][..])
    );
}
