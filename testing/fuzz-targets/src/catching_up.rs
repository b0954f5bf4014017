//! A real receiver that catches up, whose recorders send it any entries and malformed pages.

use std::collections::HashMap;
use std::task::{Poll, Waker};
use std::time::{Instant, SystemTime};

use fanwire_node_proto::catch_up::{
    CatchUp, Cursor, Departures, Fetch, PageEnd, PageMessage, PageWriter, Position, Start,
    StreamId, StreamPosition, StreamState,
};
use fanwire_node_proto::delivery::{Delivery, Loss};
use fanwire_node_proto::protocol::relay::Message;
use fanwire_node_proto::witness::Testimony;
use fanwire_node_proto::{Config, Core, NodeId, Now, TopicFilter, make};

use crate::{Choices, Unstructured, assert_printable};

const RECORDERS: [NodeId; 2] = [make::node_id(2), make::node_id(3)];

pub(crate) fn run(input: &mut Unstructured<'_>) {
    read_as_testimony(input.peek_bytes(input.len()).unwrap_or_default());
    let mut now = Now { instant: Instant::now(), time: SystemTime::now() };
    let mut core =
        Core::new(make::node_id(1), &Config::default(), Waker::noop().clone(), now.instant);
    let (queue, start) = (core.queue_config(), Start::At(position(input)));
    let mut receiver =
        CatchUp::new(&mut core, &[TopicFilter::prefix("")], queue, start, now).unwrap();
    receiver.on_settled();
    let mut next_numbers = HashMap::new();
    while !input.is_empty() {
        receiver.on_presence(input.pick(&RECORDERS), !input.one_in(16));
        let pause = input.duration();
        if input.one_in(8) {
            let mut departures = Departures::default();
            departures.add(make::node_id(input.below(8) as u64), TopicFilter::prefix(""));
            let value = [&departures.encode(), input.bytes_up_to(16)].concat();
            receiver.on_presence_value(input.pick(&RECORDERS), &value, now.instant);
        }
        (now.instant, now.time) = (now.instant + pause, now.time + pause);
        for turn in 0.. {
            assert!(turn < 10_000, "the receiver spins");
            while let Some(entry) = receiver.next_entry() {
                match entry.delivery {
                    Delivery::Message(it) => {
                        let next = next_numbers
                            .insert((it.publisher(), it.registration()), it.sequence() + 1);
                        assert!(
                            next.is_none_or(|next| it.sequence() >= next),
                            "{it:?} comes again"
                        );
                        assert_printable(it.topic());
                    }
                    Delivery::Gap(gap) => assert_printable(gap),
                }
            }
            if receiver.turn(None, now) != Poll::Ready(true) {
                break;
            }
        }
        // A stream that has been over for long is forgotten. Only its log times keep it from coming again, and those are forged.
        next_numbers.retain(|&(publisher, registration), _| {
            receiver.position().streams.contains_key(&StreamId { publisher, registration })
        });
        for mut fetch in Vec::from_iter(receiver.take_fetches()) {
            if input.one_in(8) {
                input.mutate(&mut fetch);
            }
            let Some(fetch) = Fetch::parse(&fetch, fanwire_node_proto::catch_up::nanos(now.time))
            else {
                continue;
            };
            let mut page = page(&fetch, input);
            if input.one_in(4) {
                input.mutate(&mut page);
            }
            receiver.on_page(
                make::message(
                    StreamId { publisher: fetch.recorder, registration: 0 },
                    "page",
                    0,
                    &page,
                ),
                now.instant,
            );
        }
    }
    let position = receiver.position().stored();
    assert_eq!(position.to_string().parse(), Ok(position));
}

/// Returns a position whose text may have been changed.
fn position(input: &mut Unstructured<'_>) -> Position {
    let mut position = Position::since(0);
    position
        .streams
        .insert(stream(input), StreamPosition::new("a \" b", number(input), StreamState::Going, 1));
    let mut text = position.to_string().into_bytes();
    if input.one_in(2) {
        input.mutate(&mut text);
    }
    String::from_utf8_lossy(&text)
        .parse()
        .inspect_err(|why: &String| assert_printable(why))
        .unwrap_or_default()
}

fn page(fetch: &Fetch, input: &mut Unstructured<'_>) -> Vec<u8> {
    let filters = vec![TopicFilter::prefix(input.pick(&["", "", "b"]))];
    let mut page = PageWriter::new(fetch, &filters, Vec::new());
    for _ in 0..input.below(8) {
        let (id, sequence, logged) = (stream(input), number(input), input.boundary_value());
        if input.one_in(3) {
            let loss = Loss::with_flags(input.byte(), number(input), (id.registration, sequence));
            page.gap(&make::gap(id.publisher, input.pick(&["a", "a", ""]), loss), logged);
        } else {
            let stream = page.stream(id, "a", input.one_in(4));
            page.message(stream, PageMessage { sequence, time: logged, logged, value: b"value" });
        }
    }
    let complete = input.one_in(2).then(|| input.duration());
    let end = PageEnd {
        cursor: Cursor([1, 0, 0]),
        complete,
        holds_since: input.boundary_value(),
        has_dropped: input.one_in(8),
        filters,
    };
    page.finish(fetch, &end)
}

fn stream(input: &mut Unstructured<'_>) -> StreamId {
    StreamId { publisher: make::node_id(9), registration: input.below(3) as u64 }
}

fn number(input: &mut Unstructured<'_>) -> u64 {
    if input.one_in(16) { input.boundary_value() } else { input.below(12) as u64 }
}

/// Whatever passes for a witness's answer must be the same once it has been encoded again.
fn read_as_testimony(bytes: &[u8]) {
    let read = |testimony: &[u8]| {
        Testimony::from_answer(&Message::Testimony { witness: RECORDERS[0], testimony }.body())
    };
    if let Some(answer) = read(bytes) {
        assert_eq!(read(&answer.1.encode()), Some(answer));
    }
}
