//! The ways to write an IPv4 address that libzmq takes over from `inet_aton`.

use std::net::Ipv4Addr;

/// Spells out the host of a `tcp://` address, if it is a number such as `0` or `127.1`.
pub(super) fn spell_out(address: &str) -> Option<String> {
    let (host, port) = address.strip_prefix("tcp://")?.rsplit_once(':')?;
    let host = host.strip_prefix('[').and_then(|host| host.strip_suffix(']')).unwrap_or(host);
    let numbers: Vec<_> = host.split('.').map(number).collect::<Option<_>>()?;
    // The last number fills all the bytes that the others leave.
    let (last, leading) = numbers.split_last().filter(|(_, leading)| leading.len() < 4)?;
    let mut bytes = last.to_be_bytes();
    for (byte, &number) in bytes.iter_mut().zip(leading) {
        *byte = u8::try_from(number).ok().filter(|_| *byte == 0)?;
    }
    Some(format!("tcp://{}:{port}", Ipv4Addr::from(bytes)))
}

fn number(text: &str) -> Option<u32> {
    let (digits, radix) = match text.as_bytes() {
        [b'0', b'x' | b'X', ..] => (&text[2..], 16),
        [b'0', ..] => (text, 8),
        _ => (text, 10),
    };
    u32::from_str_radix(digits, radix).ok().filter(|_| !digits.starts_with('+'))
}
