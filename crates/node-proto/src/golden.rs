//! Version 1 of the data's messages, byte for byte.

use std::time::Duration;

use crate::protocol::{Batch, Item, Kind, Request, Subscribe, Unread};
use crate::wire::Fields;
use crate::{NodeId, TopicFilter};

/// Spaces are left out.
pub(crate) fn hex(text: &str) -> Vec<u8> {
    let digits: Vec<_> = text.chars().filter_map(|digit| digit.to_digit(16)).collect();
    digits.chunks(2).map(|pair| (pair[0] * 16 + pair[1]) as u8).collect()
}

#[test]
fn requests() {
    let subscribe = Subscribe {
        subscriber: NodeId(1),
        publisher: NodeId(2),
        largest: 3,
        version: 4,
        clock: Duration::from_nanos(5),
        filters: vec![
            ("a".into(), Duration::from_nanos(6)),
            (TopicFilter::prefix("b/"), Duration::from_nanos(7)),
        ],
        positions: vec![(8, 9)],
    };
    let cases = [
        (
            Request::Subscribe(subscribe),
            "004e 0201 03 0000000000000001 0000000000000002 00000003 00000004 0000000000000005
             00000002 00 0161 0000000000000006 01 02622f 0000000000000007
             00000001 00000008 0000000000000009",
        ),
        (
            Request::Ack { consumed: 1, positions: vec![(2, 3)] },
            "001b 0201 04 0000000000000001 00000001 00000002 0000000000000003",
        ),
        (
            Request::Want { topic: 1, from: 2, until: u64::MAX },
            "0017 0201 05 00000001 0000000000000002 ffffffffffffffff",
        ),
    ];
    for (request, frame) in cases {
        let frame = hex(frame);
        assert_eq!(request.encode(), frame);
        assert_eq!(Request::parse(&[&frame[2..], b"later"].concat()), Ok(request));
        assert!(
            (2..frame.len()).all(|end| Request::parse(&frame[2..end]) == Err(Unread::Malformed))
        );
    }
}

#[test]
fn batches() {
    let cases = [(false, true, "000d 0201 01 01"), (true, false, "000d 0201 02 00")];
    for (by_group, urgent, head) in cases {
        let frame = hex(&format!("{head} 0000000000000007 ff"));
        let head = Batch { publisher: NodeId(7), by_group, urgent, items: &[255] }.head();
        assert_eq!([&head[..], &[255]].concat(), frame);
        let batch = Batch::parse(&frame[2..]).unwrap();
        assert_eq!((batch.publisher, batch.by_group), (NodeId(7), by_group));
        assert_eq!((batch.urgent, batch.items), (urgent, &[255][..]));
    }
}

#[test]
fn items() {
    let cases: [(_, _, &[u8], _); 4] = [
        (
            Kind::Run,
            1,
            b"\0\0\0\x01v",
            "01 00000007 0000000000000009 00000001 00000005 00000001 76",
        ),
        (Kind::Open, 3, b"a", "02 00000007 0000000000000009 00000003 00000001 61"),
        (Kind::Mark, 0, b"", "03 00000007 0000000000000009 00000000 00000000"),
        (Kind::End, 0, b"", "04 00000007 0000000000000009 00000000 00000000"),
    ];
    for (kind, count, body, bytes) in cases {
        let (item, bytes) = (Item { kind, topic: 7, sequence: 9, count, body }, hex(bytes));
        assert_eq!([&item.header(), body].concat(), bytes);
        let read = Item::parse(&mut Fields(&bytes)).unwrap();
        assert_eq!((read.header(), read.body), (item.header(), body));
    }
}

#[test]
fn later_kinds_and_versions_are_no_fault() {
    for message in [hex("0201 63 00"), hex("0202 01 00")] {
        assert_eq!(Request::parse(&message), Err(Unread::Newer));
        assert_eq!(Batch::parse(&message).err(), Some(Unread::Newer));
    }
}
