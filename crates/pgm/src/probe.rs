//! The packets with which two doctors try the paths between their hosts.
//!
//! They have the type that libzmq drops and kinds that Fanwire skips. They are never sealed, so no
//! subscriber counts them as refused, whichever key it has.

use crate::PacketError;
use crate::packet::extension::{ECHO, PROBE};
use crate::packet::{EXTENSION, HEADER, VERSION, checksum, take};

/// The most listeners that a probe confirms.
pub const MAX_CONFIRMED: usize = 32;

/// A bit for one way back to a sender: the port that it sends from, where Fanwire's NAKs go.
pub const OWN_PORT: u8 = 1;
/// A bit for the other way back: the endpoint's port, where libzmq's NAKs go.
pub const SHARED_PORT: u8 = 2;

/// A packet from the sending doctor to the group.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Probe {
    /// Names one run of the sender.
    pub session: u32,
    /// The number of the sender's series of probes.
    pub round: u32,
    /// The TTL that this one left with.
    pub ttl: u8,
    /// The TTL that the host's publishers use.
    pub hops: u8,
    /// The ways back that the sender listens on, as bits.
    pub ways: u8,
    /// The size of this IP packet.
    pub size: u16,
    /// The size of the largest IP packet that a publisher on the sender's host sends.
    pub full_size: u16,
    /// The listeners whose echoes have come, and by which ways.
    pub confirmed: Vec<(u32, u8)>,
}

/// A packet from a listening doctor to the sender.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Echo {
    /// The session of the probes that this answers.
    pub session: u32,
    /// The listener's random id.
    pub listener: u32,
    /// The lowest initial TTL among the probes that have arrived.
    pub ttl: u8,
    /// The size of the largest probe that has arrived.
    pub size: u16,
    /// The listener needs no more probes.
    pub done: bool,
}

impl Probe {
    /// The packet for a group with this port, padded so that `overhead` brings it to its size.
    pub fn to_bytes(&self, port: u16, overhead: usize) -> Vec<u8> {
        let confirmed = &self.confirmed[..self.confirmed.len().min(MAX_CONFIRMED)];
        let mut body = [self.session, self.round].map(u32::to_be_bytes).concat();
        body.extend([self.size, self.full_size].map(u16::to_be_bytes).as_flattened());
        body.extend([self.ttl, self.hops, self.ways, confirmed.len() as u8]);
        for &(listener, ways) in confirmed {
            body.extend(listener.to_be_bytes().into_iter().chain([ways]));
        }
        body.resize(
            usize::from(self.size).saturating_sub(overhead + HEADER + 2).max(body.len()),
            0,
        );
        wrap(PROBE, port, &body)
    }

    /// Returns `None` unless the datagram is a probe for this port.
    pub fn parse(datagram: &[u8], port: u16) -> Option<Self> {
        Self::read(&mut unwrap(PROBE, port, datagram)?).ok()
    }

    fn read(bytes: &mut &[u8]) -> Result<Self, PacketError> {
        let [session, round] = [take(bytes)?, take(bytes)?].map(u32::from_be_bytes);
        let [size, full_size] = [take(bytes)?, take(bytes)?].map(u16::from_be_bytes);
        let [ttl, hops, ways, count] = take(bytes)?;
        let one = |_| take::<5>(bytes).map(|[name @ .., ways]| (u32::from_be_bytes(name), ways));
        let confirmed = (0..count).map(one).collect::<Result<_, _>>()?;
        Ok(Self { session, round, ttl, hops, ways, size, full_size, confirmed })
    }
}

impl Echo {
    /// The packet for a group with this port.
    pub fn to_bytes(self, port: u16) -> Vec<u8> {
        let mut body = [self.session, self.listener].map(u32::to_be_bytes).concat();
        body.extend(self.size.to_be_bytes().into_iter().chain([self.ttl, self.done.into()]));
        wrap(ECHO, port, &body)
    }

    /// Returns `None` unless the datagram is an echo for this port.
    pub fn parse(datagram: &[u8], port: u16) -> Option<Self> {
        Self::read(&mut unwrap(ECHO, port, datagram)?).ok()
    }

    fn read(bytes: &mut &[u8]) -> Result<Self, PacketError> {
        let [session, listener] = [take(bytes)?, take(bytes)?].map(u32::from_be_bytes);
        let [size @ .., ttl, flags] = take::<4>(bytes)?;
        Ok(Self { session, listener, ttl, size: u16::from_be_bytes(size), done: flags & 1 != 0 })
    }
}

/// Puts a PGM header before a body. The source port and the GSI are zero, which no stream has.
fn wrap(kind: u8, port: u16, body: &[u8]) -> Vec<u8> {
    let mut packet = vec![0; HEADER];
    packet[2..4].copy_from_slice(&port.to_be_bytes());
    packet[4] = EXTENSION;
    packet[14..].copy_from_slice(&(body.len() as u16 + 2).to_be_bytes());
    packet.extend([VERSION, kind].iter().chain(body));
    checksum::fill(&mut packet);
    packet
}

fn unwrap(kind: u8, port: u16, datagram: &[u8]) -> Option<&[u8]> {
    let (header, rest) = datagram.split_first_chunk::<HEADER>()?;
    let is_ours = header[4] == EXTENSION && header[2..4] == port.to_be_bytes();
    rest.strip_prefix(&[VERSION, kind]).filter(|_| is_ours && checksum::is_valid(datagram))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::packet::Packet;

    #[test]
    fn both_survive_the_wire_and_mean_nothing_to_a_receiver() {
        let confirmed = vec![(7, OWN_PORT), (8, SHARED_PORT)];
        let probe = Probe {
            session: 1,
            round: 2,
            ttl: 3,
            hops: 4,
            ways: 3,
            size: 1400,
            full_size: 1500,
            confirmed,
        };
        let echo = Echo { session: 1, listener: 7, ttl: 2, size: 1280, done: true };
        let packets = [probe.to_bytes(5555, 28), echo.to_bytes(5555)];
        assert_eq!(packets[0].len(), 1400 - 28);
        assert_eq!(Probe::parse(&packets[0], 5555), Some(probe));
        assert_eq!(Echo::parse(&packets[1], 5555), Some(echo));
        assert_eq!((Probe::parse(&packets[0], 5556), Echo::parse(&packets[0], 5555)), (None, None));
        assert!(packets.iter().all(|packet| Packet::parse(packet) == Ok(None)));
    }
}
