//! Version 1 of the packets, byte for byte.

use super::checksum;
use super::tests::samples;

/// Spaces are left out.
pub(crate) fn hex(text: &str) -> Vec<u8> {
    hex::decode(text.split_whitespace().collect::<String>()).unwrap()
}

#[test]
fn packets() {
    let gsi = "010203040506";
    let addresses = "0001 0000 0a000001 0001 0000 ef010101";
    let list = "0c 0000 00000008 00000009";
    let origin = "0000ffff0a000001";
    let report = "54 00 01 000a 0004 0000000000000001 00000002 00000003 00000005 00000006 00000007
        00000008 00000009 0000000a 0000000d 000000000000000b 000000000000000c
        00000000000000 07070707070707 0000";
    let expected = [
        format!(
            "1234 15b3 05 01 0000 {gsi} 0006 00000005 00000001 0004 0014
             f0 10 00 01 00 01 020304050607 00000000 0000 03 00 6869"
        ),
        format!(
            "1234 15b3 00 01 0000 {gsi} 0000 00000000 00000000 ffffffff 0001 0000 0a000001 0004 007c
             0e 04 0000 70 10 00 01 09 01 020304050607 00000008 71 08 00 01 0009 0000
             72 14 00 01 00000007 00000003 00000004 00000005 73 0c 00 01 0006 02 6162 000000
             f6 3c 00 01 0000000000000001 0000000000000002 0000000000000003 0000000000000004
             0000000000000005 00000000000000000000ffff0a000001"
        ),
        format!("15b3 1234 08 03 0000 {gsi} 0000 00000007 {addresses} 0004 0010 82 {list}"),
        format!("1234 15b3 0a 03 0000 {gsi} 0000 00000007 {addresses} 0004 0010 82 {list}"),
        format!("15b3 1234 0c 00 0000 {gsi} 0000"),
        format!(
            "15b3 1234 08 03 0000 {gsi} 0000 00000007 {addresses} 0004 0064 02 {list} f4 {report}"
        ),
        format!(
            "15b3 1234 02 01 0000 {gsi} 0000 00000000 0000 0000 0004 0060 74 {report}
             f5 08 00 01 03 02 6162"
        ),
        format!("1234 15b3 0e 00 0000 {gsi} 0012 01 01 {origin} 00000008 00000009"),
        format!("1234 15b3 0e 00 0000 {gsi} 0018 01 02 {origin} 00000005 01 01020304050607 0000"),
        format!("1234 15b3 0e 00 0000 {gsi} 000a 01 03 0101010101010101"),
        format!("1234 15b3 0e 00 0000 {gsi} 0012 01 04 0101010101010101 0202020202020202"),
        format!("1234 15b3 0e 00 0000 {gsi} 0006 01 07 01 000000"),
        format!("1234 15b3 0e 00 0000 {gsi} 0009 01 08 0005 0002 616263"),
        format!("1234 15b3 0e 00 0000 {gsi} 0004 01 09 6162"),
        format!(
            "15b3 1234 08 01 0000 {gsi} 0000 00000007 {addresses} 0004 000c f7 08 00 01 04e4 0000"
        ),
    ];
    let expected = expected.map(|text| {
        let mut bytes = hex(&text);
        checksum::fill(&mut bytes);
        hex::encode(bytes)
    });
    let made = samples().into_iter().map(|packet| hex::encode(packet.to_bytes()));
    assert_eq!(Vec::from_iter(made), expected);
}
