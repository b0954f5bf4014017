//! Makes a changed packet valid again, by the formats in docs/wire.md.

use std::net::{IpAddr, SocketAddr};

use ring::aead::{AES_256_GCM, Aad, LessSafeKey, Nonce, UnboundKey};
use ring::hkdf::{HKDF_SHA256, Salt};

use super::KEY;

const ENVELOPE: usize = 40;
/// A copy for the endpoint's port has this header around a sealed packet. The header ends with its kind.
const COPY_HEADER: usize = 18;
const COPY_KIND: u8 = 9;

/// Edits a packet, and then corrects its length and its checksum.
pub(super) fn rewrite(packet: &mut Vec<u8>, edit: impl FnOnce(&mut Vec<u8>)) {
    let before = packet.len();
    edit(packet);
    let growth = packet.len().wrapping_sub(before) as u16;
    if let Some([high, low]) = packet.get_mut(14..16) {
        [*high, *low] = u16::from_be_bytes([*high, *low]).wrapping_add(growth).to_be_bytes();
        packet[6..8].fill(0);
        let word = |pair: &[u8]| u64::from(pair[0]) << 8 | u64::from(*pair.get(1).unwrap_or(&0));
        let sum = packet.chunks(2).map(word).sum::<u64>() % 0xFFFF;
        packet[6..8].copy_from_slice(&(!(sum as u16)).to_be_bytes());
    }
}

/// Changes the packet inside a sealed one, and gives that a later counter.
pub(super) fn reseal(
    packet: &mut Vec<u8>,
    group: SocketAddr,
    later: u8,
    edit: impl FnOnce(&mut Vec<u8>),
) {
    if packet[..COPY_HEADER].ends_with(&[COPY_KIND]) {
        let mut original = packet[COPY_HEADER..].to_vec();
        reseal(&mut original, group, later, edit);
        return rewrite(packet, |packet| drop(packet.splice(COPY_HEADER.., original)));
    }
    let mut text = packet.split_off(ENVELOPE);
    packet[6..8].fill(0);
    let (key, nonce) = cipher(packet, group);
    let len = key.open_in_place(nonce, Aad::from(&packet), &mut text).expect("it is sealed").len();
    text.truncate(len);
    rewrite(&mut text, edit);

    packet[14..16].copy_from_slice(&((ENVELOPE + text.len()) as u16).to_be_bytes());
    // Some counters jump far enough to need the next key, or the last one.
    let later = match later {
        30.. => u64::MAX << (later % 4 * 10) >> (later % 2),
        _ => later.into(),
    };
    let counter = u64::from_be_bytes(*packet.last_chunk().unwrap()).wrapping_add(later);
    packet[ENVELOPE - 8..].copy_from_slice(&counter.to_be_bytes());
    let (key, nonce) = cipher(packet, group);
    key.seal_in_place_append_tag(nonce, Aad::from(&packet), &mut text).unwrap();
    packet.append(&mut text);
    rewrite(packet, |_| {});
}

fn cipher(envelope: &[u8], group: SocketAddr) -> (LessSafeKey, Nonce) {
    let address = match group.ip() {
        IpAddr::V4(address) => address.to_ipv6_mapped(),
        IpAddr::V6(address) => address,
    };
    let group = [&address.octets()[..], &group.port().to_be_bytes()].concat();
    let counter = u64::from_be_bytes(*envelope.last_chunk().unwrap());
    let generation = (counter >> 28).to_be_bytes();
    let info = [b"fanwire pgm 1", &envelope[..2], &envelope[8..14], &envelope[24..32], &generation];
    let secret = Salt::new(HKDF_SHA256, &group).extract(&KEY);
    let key = UnboundKey::from(secret.expand(&info, &AES_256_GCM).unwrap());
    let nonce = *u128::from(counter).to_be_bytes().last_chunk().unwrap();
    (LessSafeKey::new(key), Nonce::assume_unique_for_key(nonce))
}
