//! Groups with a key, and what someone without it can do.

use fanwire_pgm::{PacketError, ReceiverConfig};
use fanwire_zmtp::Gap;

use crate::delivery::send;
use crate::link::{LAN, Link};
use crate::log::Seen;
use crate::network::*;

const KEY: Option<[u8; 32]> = Some([7; 32]);

/// A group that has carried one message, all of it on tape.
fn recorded() -> (Network, Seen) {
    let mut net = Network::new(0);
    (net.key, net.recording) = (KEY, Some(Vec::new()));
    net.add_receiver(receiver_config());
    net.add_source(source_config(1));
    let message = vec![b"attack at dawn".to_vec()];
    net.publish(1, &message);
    net.run(100 * MS);
    (net, Seen::Message(message))
}

fn replay(net: &mut Network) -> usize {
    let tape = net.recording.take().unwrap();
    tape.iter().for_each(|(from, to, datagram)| net.inject(*from, *to, datagram, net.now));
    net.run(3000 * MS);
    tape.len()
}

#[test]
fn nothing_travels_in_the_clear_and_each_kind_of_stranger_is_told_why() {
    let (mut net, message) = recorded();
    assert_eq!(net.seen(0, 1), [message]);
    for (_, _, datagram) in net.recording.take().unwrap() {
        assert!(datagram[4] == 0x0E && !datagram.windows(6).any(|bytes| bytes == b"attack"));
    }
    net.key = Some([8; 32]);
    net.add_receiver(receiver_config());
    net.key = None;
    net.add_receiver(receiver_config());
    send(&mut net, 1);
    assert_eq!(net.nodes[1].log.refused, [PacketError::WrongKey]);
    assert_eq!(net.nodes[2].log.refused, [PacketError::Encrypted]);
    net.add_source(source_config(2));
    net.run(MS / 2);
    assert_eq!(net.nodes[0].log.refused, [PacketError::NotEncrypted; 3]);
    assert!(net.seen(1, 1).is_empty() && net.seen(2, 1).is_empty() && net.seen(0, 2).is_empty());
}

#[test]
fn a_replay_is_refused_at_both_ends() {
    let (mut net, message) = recorded();
    let packets = replay(&mut net);
    assert_eq!(net.seen(0, 1), [message]);
    assert_eq!(
        [&net.refused[..], &net.nodes[0].log.refused].concat(),
        vec![PacketError::Replayed; packets]
    );
}

#[test]
fn a_recording_means_nothing_to_a_later_receiver_whether_its_source_lives_or_not() {
    for lives in [true, false] {
        let (mut net, _) = recorded();
        net.sources.retain(|_, _| lives);
        net.run(500 * MS);
        net.add_receiver(receiver_config());
        replay(&mut net);
        assert_eq!(net.seen(1, 1), []);
        assert_eq!(net.nodes[1].log.refused.contains(&PacketError::Unproven), !lives);
    }
}

#[test]
fn a_neighbours_recorded_repair_does_not_pass_for_the_packet_that_next_has_its_number() {
    // The first receiver misses packet 1, and packet 2 is on its way to show that.
    let one_missed = |seed, skipped, text| {
        let mut net = Network::new(seed);
        net.key = KEY;
        for _ in 0..2 {
            net.add_receiver(ReceiverConfig { peer_repair: true, ..receiver_config() });
        }
        net.add_source(source_config(1));
        let now = net.now;
        net.source(1).skip(Gap::Exact(skipped), now);
        send(&mut net, 0);
        net.run(100 * MS);
        net.nodes[0].link = Link { loss: 1.0, ..LAN };
        let missed = send(&mut net, text);
        net.nodes[0].link = LAN;
        send(&mut net, 2);
        (net, missed)
    };
    let (mut earlier, _) = one_missed(0, 1, b'a');
    earlier.recording = Some(Vec::new());
    earlier.run(10 * MS);
    assert!(earlier.nodes[0].receiver.stats().all(|(_, stats)| stats.peer_repairs == 1));

    let (mut later, missed) = one_missed(1, 1 << 32, b'b');
    later.nodes[1].dead = true;
    later.recording = earlier.recording;
    later.recording.iter_mut().for_each(|tape| tape.retain(|sent| sent.0 == Network::address(1)));
    replay(&mut later);
    assert_eq!(later.seen(0, 1).iter().nth_back(1), Some(&missed));
}

#[test]
fn a_late_joiner_gets_the_very_message_that_shows_it_the_source() {
    let (mut net, _) = recorded();
    net.run(5000 * MS);
    net.add_receiver(receiver_config());
    net.run(MS);
    let sent = [1, 2, 3].map(|n| send(&mut net, n));
    net.run(10 * MS);
    assert_eq!(net.seen(1, 1), sent);
}

#[test]
fn a_nak_in_the_clear_gets_no_repair() {
    let (mut net, _) = recorded();
    let mut nak = vec![0x15, 0xB3, 0, 1, NAK, 0, 0, 0, 0, 0, 0, 0, 0, 7, 0, 0, 0, 0, 0, 0];
    nak.extend([0, 1, 0, 0, 10, 0, 0, 1, 0, 1, 0, 0, 239, 1, 1, 1]);
    let naks = net.source(1).stats().naks;
    net.inject([10, 9, 9, 9].into(), source_config(1).address, &nak, net.now);
    net.run(MS);
    assert_eq!(
        (net.source(1).stats().naks, &net.refused[..]),
        (naks, &[PacketError::NotEncrypted][..])
    );
}
