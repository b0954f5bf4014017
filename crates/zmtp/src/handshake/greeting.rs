//! The 64 bytes that open a connection (RFC 37, "Formal Grammar").

use crate::error::printable;
use crate::{Mechanism, ProtocolError};

/// The length of a greeting.
pub const LEN: usize = 64;
/// The length of the signature and the major version, which peers of every version can read.
pub(crate) const OPENING: usize = 11;
const MINOR: usize = 11;
const MECHANISM: std::ops::Range<usize> = 12..32;

const AS_SERVER: usize = 32;

/// Appends our greeting, for version 3.1.
pub(crate) fn put(out: &mut Vec<u8>, mechanism: &Mechanism) {
    let mut greeting = of_version_3_0(mechanism.name());
    greeting[MINOR] = 1;
    greeting[AS_SERVER] = mechanism.is_server().into();
    out.extend_from_slice(&greeting);
}

/// Returns the greeting of a peer with ZMTP 3.0, for a transport that agrees on the mechanism in another way.
pub fn of_version_3_0(mechanism: &str) -> [u8; LEN] {
    let mut greeting = [0; LEN];
    greeting[0] = 0xFF;
    greeting[9..12].copy_from_slice(&[0x7F, 3, 0]);
    greeting[MECHANISM][..mechanism.len()].copy_from_slice(mechanism.as_bytes());
    greeting
}

/// Checks as much of a peer's greeting as has arrived, so that a stranger is turned away at
/// once. Returns its (major, minor) version when all is there.
pub(crate) fn check(bytes: &[u8], ours: &Mechanism) -> Result<Option<(u8, u8)>, ProtocolError> {
    let differs = |at: usize, wanted: u8| bytes.get(at).is_some_and(|&byte| byte != wanted);
    // ZMTP 1.0 has no signature, and opens with a frame for its identity, which is usually empty.
    match bytes {
        [1] => return Ok(None),
        [1, 0 | 1, ..] => return Err(ProtocolError::OldVersion),
        _ => {}
    }
    if differs(0, 0xFF) || differs(9, 0x7F) {
        return Err(ProtocolError::NotZmtp);
    }
    if bytes.get(10).is_some_and(|&major| major < 3) {
        return Err(ProtocolError::OldVersion);
    }
    if bytes.len() < LEN {
        return Ok(None);
    }
    let mut mechanism = &bytes[MECHANISM];
    while let [name @ .., 0] = mechanism {
        mechanism = name;
    }
    if mechanism != ours.name().as_bytes() {
        return Err(ProtocolError::Mechanism { ours: ours.name(), theirs: printable(mechanism) });
    }
    // libzmq always leaves this byte at zero, so a handshake with a libzmq server can only time out.
    if matches!(ours, Mechanism::CurveServer { .. }) && bytes[AS_SERVER] == 1 {
        return Err(ProtocolError::TwoServers);
    }
    Ok(Some((bytes[10], bytes[11])))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_oldest_peers_are_named_even_if_their_first_byte_comes_alone() {
        assert_eq!(check(&[1], &Mechanism::Null), Ok(None));
        assert_eq!(check(&[1, 0], &Mechanism::Null), Err(ProtocolError::OldVersion));
        assert_eq!(check(&[1, 2], &Mechanism::Null), Err(ProtocolError::NotZmtp));
    }
}
