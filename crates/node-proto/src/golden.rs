//! Version 2 of the data's messages, byte for byte.

use std::time::Duration;

use crate::encoding::{Fields, Put};
use crate::protocol::farewell::Farewell;
use crate::protocol::item::{Item, Open, Piece, RecordWriter, Synced};
use crate::protocol::request::{
    Ack, FilterChange, Hello, Replay, Request, Resume, Subscribe, Want,
};
use crate::protocol::{Batch, Head, ParseError, Urgency, record};
use crate::{NodeId, TopicFilter, TopicKey};

/// Spaces are left out.
pub(crate) fn hex(text: &str) -> Vec<u8> {
    let digits: Vec<_> = text.chars().filter_map(|digit| digit.to_digit(16)).collect();
    digits.chunks(2).map(|pair| (pair[0] * 16 + pair[1]) as u8).collect()
}

/// A message in ZMTP's long frame.
pub(crate) fn frame(message: &[u8]) -> Vec<u8> {
    [&[2][..], &(message.len() as u64).to_be_bytes(), message].concat()
}

/// It is 2 × 2^18 + 7, which as a varint is `87 80 20`.
pub(crate) fn key() -> TopicKey {
    TopicKey::new(2, 7)
}

/// As `ac02 01 02 00000003 01`.
pub(crate) const FAREWELL: Farewell =
    Farewell { clock: 300, last: 1, version: 2, ends: 3, has_failed: true };

#[test]
fn varints() {
    let cases = [
        (0, "00"),
        (127, "7f"),
        (128, "80 01"),
        (300, "ac 02"),
        ((1 << 63) - 1, "ff ff ff ff ff ff ff ff 7f"),
    ];
    for (number, bytes) in cases {
        let mut out = Vec::new();
        out.put_varint(number);
        assert_eq!(out, hex(bytes));
        assert_eq!(Fields(&out).varint(), Some(number));
    }
    assert_eq!(Fields(&hex("80 80 80 80 80 80 80 80 80 01")).varint(), None);
}

#[test]
fn batches() {
    let cases = [
        (Urgency::Leisurely, None, "0202 01 00 0000000000000005 0000000000000007"),
        (Urgency::Prompt, None, "0202 01 01 0000000000000005 0000000000000007"),
        (Urgency::Immediate, None, "0202 01 02 0000000000000005 0000000000000007"),
        (
            Urgency::Prompt,
            Some((3, 300)),
            "0202 02 01 0000000000000005 0000000000000007 00000003 ac02",
        ),
    ];
    for (urgency, group, start) in cases {
        let head = Head { urgency, clock: 5 };
        let bytes = hex(&format!("{start} ff"));
        let mut out = Vec::new();
        Batch { publisher: NodeId(7), head, group, items: &[255], buffer: None }.put(&mut out);
        assert_eq!(out, frame(&bytes));
        let read = Batch::parse(&bytes).unwrap();
        assert_eq!((read.publisher, read.head), (NodeId(7), head));
        assert_eq!((read.group, read.items), (group, &[255][..]));
        for end in 0..bytes.len() - 1 {
            assert_eq!(Batch::parse(&bytes[..end]).err(), Some(ParseError::Malformed));
        }
    }
}

#[test]
fn items() {
    let position = (key(), 300);
    let open = |is_late, goes_on| {
        Item::Open(Open {
            start: position,
            kept: 2,
            newest: 4,
            keep_last: 5,
            is_late,
            goes_on,
            version: 3,
            name: "a",
        })
    };
    let cases = [
        (
            Item::Piece(Piece { position, time: 1, total: 20_000, offset: 2, bytes: b"v" }),
            "02 0000001a 878020 ac02 0000000000000001 00004e20 00000002 00000001 76",
        ),
        (Item::Position(position), "03 00000005 878020 ac02"),
        (open(false, false), "04 0000000c 878020 ac02 02 04 05 00 03 0161"),
        (open(false, true), "04 0000000c 878020 ac02 02 04 05 02 03 0161"),
        (open(true, false), "04 0000000c 878020 ac02 02 04 05 01 03 0161"),
        (Item::End { topic: key(), length: Some(300) }, "05 00000006 878020 ac02 00"),
        (Item::End { topic: key(), length: None }, "05 00000005 878020 00 01"),
        (Item::Synced(Synced { version: 1, registrations: 300 }), "06 00000003 01 ac02"),
        (Item::Lost { count: 300, is_open: false }, "07 00000003 ac02 00"),
        (Item::Lost { count: 0, is_open: true }, "07 00000002 00 01"),
        (Item::LostEarlier, "0d 00000000"),
        (Item::Mark((3, 300)), "08 00000006 00000003 ac02"),
        (Item::Recall(key()), "09 00000003 878020"),
        (
            Item::Again {
                token: 1,
                newest: 2,
                piece: Piece { position, time: 3, total: 1, offset: 0, bytes: b"v" },
            },
            "0a 0000001c 01 02 878020 ac02 0000000000000003 00000001 00000000 00000001 76",
        ),
        (Item::Replayed { token: 1, topic: key() }, "0b 00000004 01 878020"),
        (Item::Farewell(FAREWELL), "0c 00000009 ac02 01 02 00000003 01"),
    ];
    for (item, bytes) in cases {
        let bytes = hex(bytes);
        let mut out = Vec::new();
        item.put(&mut out);
        assert_eq!(out, bytes, "{item:?}");
        let parse = |body: &[u8]| {
            let resized = [&bytes[..1], &(body.len() as u32).to_be_bytes(), body].concat();
            Item::parse(&mut Fields(&resized)).map(|read| read == item)
        };
        let body = &bytes[5..];
        assert_eq!([parse(body), parse(&[body, b"later"].concat())], [Some(true); 2]);
        assert!((0..body.len()).all(|end| parse(&body[..end]).is_none()), "{item:?}");
    }
}

#[test]
fn records_share_an_item_while_their_time_is_the_same() {
    let mut writer = RecordWriter::default();
    let mut out = Vec::new();
    for (time, topic, value) in [(1, 7, &b"v"[..]), (1, 0, b""), (2, 7, b"vw")] {
        writer.begin(&mut out, time);
        record::put(&mut out, topic, value);
    }
    writer.end(&mut out);
    // The index 7 above 14 bits of length is 0x1c000.
    let bytes = hex("01 00000011 0000000000000001 0001c001 76 00000000
                     01 0000000e 0000000000000002 0001c002 7677");
    assert_eq!(out, bytes);
    let mut fields = Fields(&bytes);
    for (time, records) in [(1, hex("0001c001 76 00000000")), (2, hex("0001c002 7677"))] {
        assert_eq!(Item::parse(&mut fields), Some(Item::Records { time, records: &records }));
    }
}

#[test]
fn record_headers() {
    for (topic, len, bytes) in
        [(1, 0, "00004000"), (0, 16_382, "00003ffe"), (262_143, 1, "ffffc001")]
    {
        assert_eq!(record::header(topic, len)[..], hex(bytes));
        assert_eq!(record::peek(&hex(bytes)), Some((topic, len)));
    }
}

#[test]
fn requests() {
    let subscribe = Subscribe {
        version: 4,
        clock: (8, 9),
        changes: vec![
            FilterChange::Add { filter: "a".into(), version: 3, since: 300, age: 7, earlier: 11 },
            FilterChange::Remove(TopicFilter::prefix("b/")),
        ],
        resume: Resume {
            synced: Synced { version: 2, registrations: 5 },
            lost: 6,
            positions: vec![(key(), 9)],
            unfinished: vec![(key(), 300)],
            forgotten: 10,
        },
    };
    let delay = Duration::from_micros(300);
    let want = |until| Want { from: (key(), 9), until };
    let cases = [
        (
            Request::Hello(Hello {
                subscriber: NodeId(1),
                publisher: NodeId(2),
                largest: 3,
                is_patient: true,
            }),
            "0202 03 0000000000000001 0000000000000002 00000003 01",
        ),
        (
            Request::Subscribe(subscribe),
            "0202 04 04 00000002 00 0161 03 ac02 07 0b 01 02622f 00 02 05 06 00000001 878020 09
             00000001 878020 ac02 0a 0000000000000008 0000000000000009",
        ),
        (
            Request::Ack(Ack { received: 128, credited: 1, delay, groups: vec![(3, 4)] }),
            "0202 05 8001 01 ac02 00000001 00000003 04",
        ),
        (
            Request::Want(vec![want(Some(10)), want(None)]),
            "0202 06 00000002 878020 09 0b 878020 09 00",
        ),
        (
            Request::Replay(vec![Replay { token: 1, from: (key(), 2), until: 3 }]),
            "0202 07 00000001 01 878020 02 03",
        ),
        (Request::Ping, "0202 08"),
    ];
    for (request, bytes) in cases {
        let bytes = hex(bytes);
        assert_eq!((request.encode(), request.body()), (frame(&bytes), bytes.clone()));
        assert_eq!(Request::parse(&bytes).as_ref(), Ok(&request));
        assert_eq!(Request::parse(&[&bytes[..], b"later"].concat()), Ok(request));
        assert!(
            (0..bytes.len()).all(|end| Request::parse(&bytes[..end]) == Err(ParseError::Malformed))
        );
    }
}

#[test]
fn a_later_kind_of_item_is_passed_over() {
    let bytes = hex("63 00000002 ffff 09 00000001 05");
    let mut fields = Fields(&bytes);
    assert_eq!(Item::parse(&mut fields), Some(Item::Unknown));
    assert_eq!(Item::parse(&mut fields), Some(Item::Recall(TopicKey(5))));
}

#[test]
fn other_kinds_and_versions_are_told_from_malformed_messages() {
    let cases = [
        ("0202 63 00", ParseError::OtherKind),
        ("0201 01 00", ParseError::OtherVersion(1)),
        ("0203 03 00", ParseError::OtherVersion(3)),
        ("0302 01 00", ParseError::Malformed),
    ];
    for (message, why) in cases {
        assert_eq!(Request::parse(&hex(message)), Err(why));
        assert_eq!(Batch::parse(&hex(message)).err(), Some(why));
    }
}
