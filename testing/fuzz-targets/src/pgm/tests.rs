//! Forged packets that a receiver must survive.

use super::*;

/// The length option, followed by an advice option.
const ADVICE: &[u8] = b"\0\x04\0\x18\xF2\x14\0\x01\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0";

/// An SPM with this number, of a source that has sent the packets before `end`.
fn spm(number: u32, end: u32, options: &[u8]) -> Vec<u8> {
    let mut packet =
        [1, PORT, u16::from(!options.is_empty()), 0, 1, 1, 1, 0].map(u16::to_be_bytes).concat();
    packet.extend(
        [number, 0, end.wrapping_sub(1), 1 << 16, 0x0A00_0003].map(u32::to_be_bytes).concat(),
    );
    packet.extend(options);
    forgery::rewrite(&mut packet, |_| {});
    packet
}

/// A receiver takes the packets, and then runs until it has nothing more to do.
fn receive(packets: &[Vec<u8>]) {
    let group = "239.192.1.1:5555".parse().unwrap();
    let mut now = Instant::now();
    let config = receiver_config(group, 1, &mut Unstructured::new(&[]));
    let mut receiver = Receiver::new(config, None, now);
    let mut program = Program::new(false);
    for packet in packets {
        receiver.handle((host(group, SOURCE), PORT).into(), packet, now, &mut program).unwrap();
        receiver.poll(now, &mut program);
    }
    assert_eq!(receiver.stats().count(), 1);
    while let Some(due) = receiver.deadline() {
        assert!(due > now, "the receiver would spin");
        now = due;
        receiver.poll(now, &mut program);
    }
}

#[test]
fn a_source_that_stops_giving_advice_is_owed_no_report() {
    receive(&[spm(1, 0, ADVICE), spm(2, 0, &[])]);
}

#[test]
fn the_count_of_skipped_messages_does_not_overflow() {
    let leap = |number: u32| {
        let position = u64::from(number).wrapping_mul((1 << 47) - 1) % (1 << 48);
        spm(
            number,
            0,
            &[b"\0\x04\0\x14\xF0\x10\0\x01", &position.to_be_bytes()[..], &[0; 4]].concat(),
        )
    };
    receive(&Vec::from_iter((0..(1 << 17) + 9).map(leap)));
}

#[test]
fn an_end_before_a_packet_that_waits_is_not_believed() {
    let mut data = [1, PORT, 0x0400, 0, 1, 1, 1, 5].map(u16::to_be_bytes).concat();
    data.extend(b"\0\0\0\x01\0\0\0\0\0\0\x02\0a");
    forgery::rewrite(&mut data, |_| {});
    receive(&[spm(1, 0, &[]), data, spm(2, 0, b"\0\x04\0\x08\x8E\x04\0\0")]);
}
