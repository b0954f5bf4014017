//! What publishers send. A message's topic, size, parts and bytes all follow from its stamp.

use std::ops::Range;

use fanwire_workload::Stamp;
use fastrand::Rng;

use crate::topics::Topics;

/// One message in this many is too large for a socket's send buffer, and takes the path for large messages.
const LARGE_EVERY: u64 = 1999;
const LARGE: Range<usize> = 66_000..400_000;
/// One of a node's values in this many has megabytes.
const HUGE_EVERY: u64 = 9973;
const HUGE: Range<usize> = 1 << 20..3 << 20;
/// From this size, a node's values travel in pieces. One value in [`NEAR_PIECE_EVERY`] is close to that size.
const PIECE: usize = 16 * 1024;
const NEAR_PIECE_EVERY: u64 = 199;

/// The message for a socket, which has one, two or four parts.
pub(crate) fn socket_parts(stamp: Stamp) -> Vec<Vec<u8>> {
    let topic = Topics::of(stamp.sequence).name().as_bytes();
    let value = value(stamp, value_len(stamp, socket_noise_sizes(stamp.sequence)));
    let (head, tail) =
        value.split_at(value.len().min(Stamp::BYTES + stamp.sequence as usize % 300));
    match stamp.sequence % 5 {
        0 => vec![topic.into(), value],
        1 => vec![topic.into(), head.into(), Vec::new(), tail.into()],
        _ => vec![[topic, &value].concat()],
    }
}

/// Returns the stamp of a socket's message, if all of its parts and bytes are right.
pub(crate) fn verify_socket_parts<'a>(
    parts: impl Iterator<Item = &'a [u8]> + Clone,
) -> Option<Stamp> {
    // In a message of one part, the value follows a topic of one byte.
    let value = parts.clone().nth(1).or_else(|| parts.clone().next()?.get(1..))?;
    Stamp::read(value).filter(|&stamp| parts.eq(socket_parts(stamp)))
}

/// The value for a node.
pub(crate) fn node_value(stamp: Stamp) -> Vec<u8> {
    value(stamp, node_value_len(stamp))
}

/// The length of [`node_value`]. Besides a socket's sizes, it takes those at which a node handles values differently.
pub(crate) fn node_value_len(stamp: Stamp) -> usize {
    let noise_sizes = if is_last_of(HUGE_EVERY, stamp.sequence) {
        HUGE
    } else if is_last_of(NEAR_PIECE_EVERY, stamp.sequence) {
        PIECE - Stamp::BYTES - 8..PIECE - Stamp::BYTES + 8
    } else {
        socket_noise_sizes(stamp.sequence)
    };
    value_len(stamp, noise_sizes)
}

/// Returns the stamp of a node's message, if its topic, its `number` within that topic and its value are right.
pub(crate) fn verify_node_value(topic: &str, number: u64, value: &[u8]) -> Option<Stamp> {
    let stamp = Stamp::verify(value)?;
    let due = Topics::of_node(stamp.sequence);
    (topic == due.name() && number == due.count(0..stamp.sequence)).then_some(stamp)
}

/// The possible sizes of the noise that follows the stamp.
fn socket_noise_sizes(sequence: u64) -> Range<usize> {
    match sequence % 100 {
        _ if is_last_of(LARGE_EVERY, sequence) => LARGE,
        0 => 2000..20_000,
        1..20 => 100..2000,
        _ => 8..100,
    }
}

fn is_last_of(period: u64, sequence: u64) -> bool {
    sequence % period == period - 1
}

/// The length does not depend on the time in the stamp, so that it is known for messages that never arrived.
fn value_len(stamp: Stamp, noise_sizes: Range<usize>) -> usize {
    let mut rng = Rng::with_seed(u64::from(stamp.publisher) << 32 ^ stamp.sequence);
    Stamp::BYTES + rng.usize(noise_sizes)
}

fn value(stamp: Stamp, len: usize) -> Vec<u8> {
    let mut value = vec![0; len];
    stamp.fill(&mut value);
    value
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    fn stamp(sequence: u64) -> Stamp {
        Stamp { publisher: 7, sequence, sent: Duration::from_millis(sequence) }
    }

    fn read(parts: &[Vec<u8>]) -> Option<Stamp> {
        verify_socket_parts(parts.iter().map(Vec::as_slice))
    }

    #[test]
    fn any_altered_byte_or_part_is_refused() {
        for sequence in 20..26 {
            let parts = socket_parts(stamp(sequence));
            assert_eq!(read(&parts), Some(stamp(sequence)));
            for (index, part) in parts.iter().enumerate() {
                let altered = |alter: &dyn Fn(&mut Vec<Vec<u8>>)| {
                    let mut parts = parts.clone();
                    alter(&mut parts);
                    read(&parts)
                };
                for byte in 0..part.len() {
                    assert_eq!(altered(&|parts| parts[index][byte] ^= 1), None);
                }
                assert_eq!(altered(&|parts| parts[index].push(0)), None);
                assert_eq!(altered(&|parts| drop(parts.remove(index))), None);
            }
        }
    }

    #[test]
    fn a_value_needs_its_topic_its_number_and_its_length() {
        let value = node_value(stamp(3018));
        assert_eq!(verify_node_value("b/15", 1, &value), Some(stamp(3018)));
        assert_eq!(verify_node_value("b/16", 1, &value), None);
        assert_eq!(verify_node_value("b/15", 2, &value), None);
        assert_eq!(verify_node_value("b/15", 1, &value[..value.len() - 1]), None);
    }

    #[test]
    fn a_node_has_values_on_both_sides_of_a_piece_and_of_megabytes() {
        let sizes = Vec::from_iter((0..30_000).map(|sequence| node_value(stamp(sequence)).len()));
        assert!([PIECE - 1, PIECE, PIECE + 1].iter().all(|size| sizes.contains(size)));
        assert_eq!(sizes.iter().filter(|&&size| size >= 1 << 20).count(), 3);
    }
}
