//! The state that a source announces for monitoring tools. No receiver acts on it.

use std::net::{IpAddr, Ipv6Addr};

/// How a Fanwire source is doing.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Health {
    /// The messages that wait to be sent.
    pub queued: u64,
    /// The messages that its queue has dropped so far, which nobody got.
    pub dropped: u64,
    /// The messages that were sent and that its present members have lost, added up over them.
    pub lost: u64,
    /// The member that is furthest behind.
    pub slowest: Option<Slowest>,
}

/// A source's slowest member.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Slowest {
    /// Its host.
    pub address: IpAddr,
    /// The messages that have been sent, and that its program has yet to get.
    pub lag: u64,
    /// The messages that were sent, and that it has lost.
    pub lost: u64,
}

impl Health {
    pub(crate) const LEN: usize = 56;

    pub(crate) fn to_bytes(self) -> [u8; Self::LEN] {
        let nobody = Slowest { address: Ipv6Addr::UNSPECIFIED.into(), lag: 0, lost: 0 };
        let slowest = self.slowest.unwrap_or(nobody);
        let mut bytes = [0; Self::LEN];
        let address = match slowest.address {
            IpAddr::V4(address) => address.to_ipv6_mapped(),
            IpAddr::V6(address) => address,
        };
        let counts = [self.queued, self.dropped, self.lost, slowest.lag, slowest.lost];
        bytes[..40].copy_from_slice(counts.map(u64::to_be_bytes).as_flattened());
        bytes[40..].copy_from_slice(&address.octets());
        bytes
    }

    pub(crate) fn from_bytes(bytes: &[u8; Self::LEN]) -> Self {
        let count = |index: usize| u64::from_be_bytes(bytes.as_chunks().0[index]);
        let address = Ipv6Addr::from_bits(u128::from(count(5)) << 64 | u128::from(count(6)));
        let slowest = Slowest { address: address.to_canonical(), lag: count(3), lost: count(4) };
        Self {
            queued: count(0),
            dropped: count(1),
            lost: count(2),
            slowest: (!address.is_unspecified()).then_some(slowest),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn health_survives_the_wire() {
        for address in [None, "10.0.0.1".parse().ok(), "fd00::1".parse().ok()] {
            let slowest = address.map(|address| Slowest { address, lag: 4, lost: 5 });
            let health = Health { queued: 1, dropped: 2, lost: 3, slowest };
            assert_eq!(Health::from_bytes(&health.to_bytes()), health);
        }
    }
}
