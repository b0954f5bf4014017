//! Version 2 of discovery's packets, byte for byte.

use std::net::SocketAddr;

use foca::{Codec as _, Header, Member, Message, State};

use super::codec::{self, Codec, Identity};
use super::envelope::{Envelope, Refusal};
use super::leavers::{Leaver, Total};
use super::packet::{LeaverPage, LeaverQuestion, MemberEntry, Packet, Page, Step, Ticket};
use super::{Offer, Record, digest};
use crate::golden::{FAREWELL, hex, key};
use crate::protocol::farewell::TopicEnd;
use crate::{NodeId, TopicFilter};

const NODE: NodeId = NodeId(7);

fn address() -> SocketAddr {
    ([10, 0, 0, 1], 7400).into()
}

#[test]
fn envelopes() {
    let cases = [
        (None, "4657 02 96044d97 0000000000000007 000000000001 0100000002"),
        (
            Some(&[1; 32]),
            "4657 82 96044d97 0000000000000007 000000000001
         3f989bfb3f4f7b92b6d9ea0fef5df7b3848fca1392",
        ),
    ];
    for (key, bytes) in cases {
        let mut envelope = Envelope::new("plant", key, NODE);
        let packet = Packet::Beacon { version: 2 };
        assert_eq!(envelope.close(&packet), Some(hex(bytes)));
        assert_eq!(envelope.open(&mut hex(bytes)), Ok((NODE, 1, packet)));
    }
}

#[test]
fn another_version_is_named_only_within_the_cluster() {
    let cases = [
        ("01 96044d97", Refusal::Version(1)),
        ("83 96044d97", Refusal::Version(3)),
        ("01 96044d98", Refusal::Foreign),
    ];
    for (start, refusal) in cases {
        let mut bytes = hex(&format!("4657 {start} 0000000000000007 000000000001 0100000002"));
        assert_eq!(Envelope::new("plant", None, NODE).open(&mut bytes), Err(refusal));
    }
}

#[test]
fn packets() {
    let step = Step { from: 1, to: 2 };
    let page = Page { step, total: 3, offset: 1, bytes: b"ab" };
    let ticket = |clock| Ticket { clock, address: address() };
    let doubt = |incarnation| Packet::Doubt { node: NODE, generation: 1, incarnation };
    let swim = |leavers| Packet::Swim { digest: 9, leavers, message: b"m" };
    let micros = std::time::Duration::from_micros;
    let cases = [
        (Packet::Beacon { version: 2 }, "01 00000002"),
        (
            Packet::Hello { generation: 1, ask: None, answer: None, page },
            "02 0001 00 00000001 00000002 00000003 00000001 00000002 6162",
        ),
        (
            Packet::Hello {
                generation: 1,
                ask: Some(ticket(4)),
                answer: Some((NODE, ticket(5))),
                page,
            },
            "02 0001 03 0000000000000004 040a0000011ce8 0000000000000007 0000000000000005
             040a0000011ce8 00000001 00000002 00000003 00000001 00000002 6162",
        ),
        (
            Packet::Fetch { has: 3, begun: step, offset: 1100 },
            "03 00000003 00000001 00000002 0000044c",
        ),
        (Packet::Page(page), "04 00000001 00000002 00000003 00000001 00000002 6162"),
        (swim(None), "05 00000009 6d"),
        (swim(Some(Total { count: 300, digest: 8 })), "0e 00000009 ac02 00000008 6d"),
        (doubt(Some(2)), "06 0000000000000007 0001 01 0002"),
        (doubt(None), "06 0000000000000007 0001 00 0000"),
        (Packet::Compare { buckets: vec![1, 2] }, "07 00000002 00000001 00000002"),
        (
            Packet::MemberList(vec![MemberEntry {
                node: NODE,
                version: 2,
                addresses: vec![address()],
            }]),
            "08 00000001 0000000000000007 00000002 00000001 040a0000011ce8",
        ),
        (Packet::Bye(FAREWELL), "09 ac02 01 02 00000003 01"),
        (
            Packet::Ends(vec![TopicEnd {
                key: key(),
                name: "a".into(),
                length: 300,
                created: 1,
                last: 2,
            }]),
            "0a 00000001 878020 ac02 01 02 0161",
        ),
        (Packet::Nudge, "0b"),
        (
            Packet::WhoLeft(LeaverQuestion {
                clock: micros(9),
                span: micros(7),
                after: 2,
                filters_version: 3,
            }),
            "0c 0000000000000009 0000000000000007 0000000000000002 0000000000000003",
        ),
        (
            Packet::Leavers(LeaverPage {
                clock: micros(9),
                last: 3,
                has_more: true,
                leavers: vec![Leaver {
                    publisher: NODE,
                    registrations: 4,
                    quiet: micros(5),
                    topics: vec!["a".into()],
                }],
            }),
            "0d 0000000000000009 0000000000000003 01 00000001 0000000000000007 04 05 00000001 00 0161",
        ),
    ];
    for (packet, bytes) in cases {
        let mut out = Vec::new();
        let bytes = hex(bytes);
        packet.put(&mut out);
        assert_eq!(out, bytes);
        assert_eq!(Packet::parse(&bytes), Some(packet));
    }
    assert_eq!(Packet::parse(&hex("63 00")), Some(Packet::Unknown));
}

#[test]
fn swim_messages() {
    let identity = |node, generation| Identity { node: NodeId(node), generation };
    let third = identity(9, 4);
    let probe_number = 5;
    let cases = [
        (Message::Ping(5), "00 05"),
        (Message::Ack(5), "01 05"),
        (Message::PingReq { target: third, probe_number }, "02 05 0000000000000009 0004"),
        (Message::IndirectPing { origin: third, probe_number }, "03 05 0000000000000009 0004"),
        (Message::IndirectAck { target: third, probe_number }, "04 05 0000000000000009 0004"),
        (Message::ForwardedAck { origin: third, probe_number }, "05 05 0000000000000009 0004"),
        (Message::Announce, "06 00"),
        (Message::Gossip, "07 00"),
    ];
    for (message, end) in cases {
        let header =
            Header { src: identity(7, 1), src_incarnation: 2, dst: identity(8, 3), message };
        let mut out = Vec::new();
        Codec.encode_header(&header, &mut out).unwrap();
        assert_eq!(codec::shorten(&out), hex(&format!("0001 0002 0000000000000008 0003 {end}")));
        assert_eq!(Codec.decode_header(&out[..]).unwrap(), header);
    }
    for (state, end) in [(State::Alive, "00"), (State::Suspect, "01"), (State::Down, "02")] {
        let member = Member::new(third, 6, state);
        let mut out = Vec::new();
        Codec.encode_member(&member, &mut out).unwrap();
        assert_eq!(out, hex(&format!("0000000000000009 0004 0006 {end}")));
        assert_eq!(Codec.decode_member(&out[..]).unwrap(), member);
    }
}

#[test]
fn records() {
    let record = Record {
        workers: Vec::new(),
        name: "n".into(),
        addresses: vec![address(), "[fd00::1]:7400".parse().unwrap()],
        published: vec![Offer { topic: "a".into(), keep_last: 2, group: "g".into() }],
        subscribed: vec!["b".into(), TopicFilter::prefix("c")],
        filters_version: 3,
        ended: vec!["d".into()],
        registrations: 5,
        withdrawn: 4,
        former: Vec::new(),
    };
    let head = "016e 00000002 040a0000011ce8 06fd0000000000000000000000000000011ce8 05 04 03";
    let lists = "00000001 01 0161 02 0167 00000001 01 0164 00000002 01 00 0162 01 01 0163";
    let bytes = hex(&format!("00000040 {head} {lists}"));
    assert_eq!(record.encode(), bytes);
    assert_eq!(Record::parse(&bytes).as_ref(), Some(&record));
    let later = Record { ended: Vec::new(), ..record.clone() };
    assert_eq!(
        later.delta_from(&record),
        hex(&format!("00000032 {head} 00000000 00000001 00 0164 00000000"))
    );
    let last = Record { former: vec!["d".into()], ..later.clone() };
    let unchanged = "00000000 00000000 00000000 00000000";
    assert_eq!(
        last.delta_from(&later),
        hex(&format!("0000003b {head} {unchanged} 00000001 01 00 0164"))
    );
}

#[test]
fn digests() {
    // SplitMix64's first two outputs from a seed of 0.
    assert_eq!(
        [1, 2].map(|version| digest::node_digest(NodeId(0), version)),
        [0xe220_a838, 0x6e78_9e6a]
    );
}
