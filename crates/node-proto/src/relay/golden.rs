//! Version 2 of the brokers' messages, byte for byte.

use std::time::Duration;

use super::score;
use crate::NodeId;
use crate::encoding::Fields;
use crate::golden::{FAREWELL, frame, hex, key};
use crate::protocol::relay::{
    Circuit, Departure, Keep, Message, Part, Register, Revision, earlier_hellos,
};
use crate::protocol::{Head, ParseError, Urgency};

const NODE: NodeId = NodeId(1);
const CIRCUIT: Circuit = Circuit { node: NODE, serial: 2 };

/// Checks the frame, of which `text` has the kind and the fields. Returns the message in it.
fn check(message: Message<'_>, text: &str) -> Vec<u8> {
    let body = hex(&format!("0202 {text}"));
    assert_eq!((message.encode(), message.body()), (frame(&body), body.clone()), "{message:?}");
    assert_eq!(Message::parse(&body), Ok(message));
    body
}

#[test]
fn messages() {
    let record = Revision { from: 1, to: 2, round_trip: Duration::from_micros(300), deltas: b"r" };
    let register = |watches, is_gateway| {
        let cluster = "c";
        Message::Register(Register { node: NODE, watches, is_gateway, largest: 3, cluster, record })
    };
    let gone = |departure| Message::Gone { node: NODE, departure };
    let hang_up = |to_publisher| Message::HangUp { circuit: CIRCUIT, to_publisher };
    let mut values = Vec::new();
    Keep::put_value(&mut values, 5, b"v");
    let age = Duration::from_nanos(7);
    let start = (key(), 300);
    let keep = Keep { publisher: NODE, age, keep_last: 2, topic: "a", start, values: &values };
    let cases = [
        (Message::Hello, "10"),
        (
            Message::Welcome { broker: 1, age: Duration::from_nanos(2), largest: 3 },
            "11 0000000000000001 0000000000000002 00000003",
        ),
        (register(true, false), "12 0000000000000001 01 00000003 0163 01 02 ac02 00000001 72"),
        (register(false, true), "12 0000000000000001 02 00000003 0163 01 02 ac02 00000001 72"),
        (Message::Member { node: NODE, record }, "13 0000000000000001 01 02 ac02 00000001 72"),
        (gone(Departure::Goodbye), "14 0000000000000001 00"),
        (gone(Departure::Break), "14 0000000000000001 01"),
        (gone(Departure::Silence), "14 0000000000000001 02"),
        (Message::Listed { version: 1 }, "15 0000000000000001"),
        (
            Message::PlainCount { gateway: NODE, count: 2, topic: "a" },
            "16 0000000000000001 00000002 0161",
        ),
        (
            Message::Ask { circuit: CIRCUIT, request: b"q" },
            "17 0000000000000001 0000000000000002 00000001 71",
        ),
        (
            Message::Alias { circuit: CIRCUIT, alias: 3 },
            "18 0000000000000001 0000000000000002 00000003",
        ),
        (hang_up(false), "1b 0000000000000001 0000000000000002 00"),
        (hang_up(true), "1b 0000000000000001 0000000000000002 01"),
        (Message::Taken { bytes: 1 }, "1c 0000000000000001"),
        (
            Message::Keep(keep),
            "1d 0000000000000001 0000000000000007 00000002 0161
             878020 ac02 0000000d 0000000000000005 00000001 76",
        ),
        (
            Message::Keep(Keep { keep_last: 0, values: &[], ..keep }),
            "1d 0000000000000001 0000000000000007 00000000 0161 878020 ac02 00000000",
        ),
        (Message::Inquire { node: NODE }, "21 0000000000000001"),
        (Message::Status { node: NODE, status: b"v" }, "22 0000000000000001 00000001 76"),
        (Message::Fetch { serial: 1, filters: b"f" }, "23 0000000000000001 00000001 66"),
        (Message::Fetched { serial: 1 }, "24 0000000000000001"),
        (
            Message::Farewell { node: NODE, farewell: FAREWELL, ends: b"e" },
            "25 0000000000000001 ac02 01 02 00000003 01 00000001 65",
        ),
        (Message::Forgotten { publisher: NODE, filters: b"f" }, "26 0000000000000001 00000001 66"),
        (
            Message::Question { span: Duration::from_micros(7), away: Duration::from_micros(5) },
            "27 0000000000000007 0000000000000005",
        ),
        (Message::Testimony { witness: NODE, testimony: b"t" }, "28 0000000000000001 00000001 74"),
        (Message::WhoLeft { span: Duration::from_micros(7) }, "29 0000000000000007"),
        (Message::Leavers { leavers: b"l" }, "2a 00000001 6c"),
        (Message::Draining, "1e"),
        (Message::Leave, "1f"),
        (Message::Follow { nodes: &[0, 0, 0, 0, 0, 0, 0, 1] }, "20 00000008 0000000000000001"),
    ];
    for (message, text) in cases {
        let body = check(message, text);
        assert_eq!(Message::parse(&[&body[..], b"later"].concat()), Ok(message));
        assert!(
            (0..body.len()).all(|end| Message::parse(&body[..end]) == Err(ParseError::Malformed))
        );
    }
}

#[test]
fn shares_and_batches_run_to_the_frames_end() {
    let head = Head { urgency: Urgency::Prompt, clock: 5 };
    check(Message::Share { head, parts: &[255] }, "19 01 0000000000000005 ff");
    check(
        Message::Batch { circuit: CIRCUIT, head, items: &[255] },
        "1a 0000000000000001 0000000000000002 01 0000000000000005 ff",
    );
}

#[test]
fn parts() {
    let ranges = "00000002 00000001 00000003 00000007 00000001";
    let mut head = Vec::new();
    Part::begin(&[1, 2, 3, 7], &mut head);
    assert_eq!(head, hex(&format!("{ranges} 00000000")));
    let bytes = hex(&format!("{ranges} 00000001 ff"));
    let group = Part::parse(&mut Fields(&bytes)).unwrap();
    assert_eq!((Vec::from_iter(group.aliases()), group.items), (vec![1..4, 7..8], &[255][..]));
}

/// Subscribers share a publisher's items only if they all choose the same broker.
#[test]
fn scores() {
    assert_eq!(score(NODE, 0x9E37_79B9_7F4A_7C14), 0xE220_A839_7B1D_CDAF);
}

#[test]
fn other_kinds_and_versions_are_no_fault() {
    assert_eq!(Message::parse(&hex("0202 7f 00")), Err(ParseError::OtherKind));
    assert_eq!(Message::parse(&hex("0201 10")), Err(ParseError::OtherVersion(1)));
    assert_eq!(Message::parse(&hex("0203 11")), Err(ParseError::OtherVersion(3)));
}

#[test]
fn a_silent_broker_is_greeted_in_version_1() {
    assert_eq!(earlier_hellos(), hex("00 03 0201 10"));
}
