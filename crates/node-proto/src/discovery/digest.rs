//! The hash that the digests of members and of leavers are made of.

use crate::NodeId;

/// Returns one node's contribution to a digest, which is the top of SplitMix64's finaliser.
pub(super) fn node_digest(node: NodeId, version: u32) -> u32 {
    let mixed = node.0.wrapping_add(0x9E37_79B9_7F4A_7C15u64.wrapping_mul(version.into()));
    let mixed = (mixed ^ mixed >> 30).wrapping_mul(0xBF58_476D_1CE4_E5B9);
    ((mixed ^ mixed >> 27).wrapping_mul(0x94D0_49BB_1331_11EB) >> 32) as u32
}
