//! Finding a packet size that the path to every member carries.
//!
//! A hop with a smaller MTU drops large multicast packets and tells nobody. So when repairs keep failing for
//! a member, the source sends sets of probes of several sizes, and the member names the largest that arrives.

use std::time::{Duration, Instant};

use super::SourceConfig;
use crate::packet::extension::{FRAGMENT_HEADER, SIZE_PROBE_HEADER};
use crate::packet::{Body, Extension, MAX_PACKET, MIN_PACKET, Packet};

/// The IP packet sizes to try below the present one: those of libzmq, VXLAN, WireGuard, many VPNs and
/// IPv6's least MTU, and two more for whatever else there is.
const SIZES: [usize; 7] = [1480, 1450, 1420, 1400, 1280, 1000, MIN_PACKET];
/// Probing begins when so many repairs of one packet have not reached a member.
const FAILED_REPAIRS: u32 = 4;
/// A link with heavy loss looks the same at first, so probing pauses after this many sets.
const SETS: u32 = 48;
const REST: Duration = Duration::from_secs(10);
/// Each request from such a member is answered with so many sets.
const SETS_AT_ONCE: u32 = 3;

static PADDING: [u8; MAX_PACKET] = [0; MAX_PACKET];

#[derive(Debug, Default)]
pub(super) struct Prober {
    sets: u32,
    resting_until: Option<Instant>,
}

/// Counts the repairs that one member has missed of the first packet that it needs.
#[derive(Debug, Default)]
pub(super) struct FailedRepairs {
    /// That packet, and when it was last repaired.
    last: Option<(u64, Instant)>,
    count: u32,
}

impl FailedRepairs {
    /// Notes a NAK for a packet that was last repaired at `repaired`. Returns whether the packet may be
    /// too large for the member's path.
    pub(super) fn note(&mut self, sqn: u64, repaired: Instant) -> bool {
        self.count = match self.last.replace((sqn, repaired)) {
            Some(last) if last.0 == sqn => self.count + u32::from(last.1 != repaired),
            _ => 1,
        };
        self.count >= FAILED_REPAIRS
    }
}

impl Prober {
    /// Returns the probes to send now. Each set goes from the present size down to the smallest.
    pub(super) fn probes(&mut self, config: &SourceConfig, now: Instant) -> Vec<Vec<u8>> {
        let smallest = smallest_size(config);
        if config.packet_size <= smallest || self.resting_until.is_some_and(|until| now < until) {
            return Vec::new();
        }
        self.sets += SETS_AT_ONCE;
        if self.sets >= SETS {
            self.sets = 0;
            self.resting_until = Some(now + REST);
        }
        let smaller = SIZES.iter().map(|size| size - config.overhead);
        let set =
            [config.packet_size].into_iter().chain(smaller.filter(|&it| it < config.packet_size));
        let probe = |size| {
            let is_smallest = size == smallest;
            let padding = &PADDING[..size - SIZE_PROBE_HEADER];
            to_bytes(config, Extension::SizeProbe { is_smallest, padding })
        };
        (0..SETS_AT_ONCE).flat_map(|_| set.clone()).map(probe).collect()
    }
}

/// Returns the smallest size to which a source lets its packets shrink.
pub(super) fn smallest_size(config: &SourceConfig) -> usize {
    MIN_PACKET - config.overhead
}

/// Cuts up a data packet that was made before the size was lowered.
pub(super) fn fragments(packet: &[u8], config: &SourceConfig) -> impl Iterator<Item = Vec<u8>> {
    let step = config.packet_size - FRAGMENT_HEADER;
    let total = packet.len() as u16;
    let fragment = move |(bytes, offset): (&[u8], usize)| {
        to_bytes(config, Extension::Fragment { total, offset: offset as u16, bytes })
    };
    packet.chunks(step).zip((0..).step_by(step)).map(fragment)
}

fn to_bytes(config: &SourceConfig, extension: Extension<'_>) -> Vec<u8> {
    Packet::plain(config.tsi, config.port, Body::Extension(extension)).to_bytes()
}
