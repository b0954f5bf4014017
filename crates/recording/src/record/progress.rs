//! What a chunk means for a recording: how far it has got once the chunk is written, and what is lost if it cannot be.

use std::collections::BTreeMap;

use fanwire_node_proto::catch_up::{Position, StreamId, StreamPosition, StreamState};
use fanwire_node_proto::delivery::Loss;

use crate::container::{MessageHead, records};
use crate::mapping::{Channel, GAPS, Gap};

/// Lost chunks are counted for at most this many streams. The others share one open gap.
const MAX_LOSSES: usize = 16_384;

/// The position of what has been written.
#[derive(Debug, Default)]
pub(super) struct Progress {
    position: Position,
    /// The log time of the last message.
    last: u64,
    /// For each channel, its last message in the present chunk.
    newest: Vec<Option<MessageHead>>,
}

impl Progress {
    pub(super) fn new(position: Position) -> Self {
        Self { position, ..Self::default() }
    }

    pub(super) fn position(&self) -> &Position {
        &self.position
    }

    /// Moves the position's time up to the last message, and forgets the streams that have been over for long.
    pub(super) fn prune(&mut self) {
        self.position.on_complete(self.last);
    }

    /// Takes the records of a chunk that is in the file.
    pub(super) fn on_chunk<'a>(
        &mut self,
        chunk: &[u8],
        channel: impl Fn(u16) -> Option<&'a Channel>,
    ) {
        let mut touched = Vec::new();
        for record in records(chunk, 0) {
            if let Some((head, _)) = record.message().filter(|(head, _)| head.channel != GAPS) {
                let index = usize::from(head.channel);
                if index >= self.newest.len() {
                    self.newest.resize(index + 1, None);
                }
                if self.newest[index].replace(head).is_none() {
                    touched.push(index);
                }
                self.last = head.log_time;
            } else if let Some(gap) = Gap::of_record(&record) {
                match gap.place() {
                    Some((id, next)) => self.advance(
                        id,
                        &gap.topic,
                        (next, StreamState::after(gap.loss)),
                        gap.logged,
                    ),
                    None => self.position.told = self.position.told.max(gap.logged),
                }
            }
        }
        for index in touched {
            if let Some(head) = self.newest[index].take()
                && let Some(channel @ Channel { stream: Some(id), .. }) = channel(head.channel)
            {
                self.advance(
                    *id,
                    &channel.topic,
                    (channel.sequence(&head) + 1, StreamState::Going),
                    head.log_time,
                );
            }
        }
    }

    fn advance(
        &mut self,
        id: StreamId,
        topic: &str,
        (next, state): (u64, StreamState),
        logged: u64,
    ) {
        match self.position.streams.get_mut(&id) {
            Some(stream) if (next, state) >= (stream.next, stream.state) => {
                (stream.next, stream.state, stream.active) = (next, state, logged);
            }
            Some(_) => {}
            None => {
                self.position.make_room();
                self.position.streams.insert(id, StreamPosition::new(topic, next, state, logged));
            }
        }
    }
}

/// Returns the gaps that stand for a chunk's records, one for each stream and one for all else.
pub(super) fn losses<'a>(chunk: &[u8], channel: impl Fn(u16) -> Option<&'a Channel>) -> Vec<Gap> {
    let mut losses = BTreeMap::<Option<StreamId>, Gap>::new();
    let mut add = |mut id: Option<StreamId>,
                   topic: &str,
                   mut loss: Loss,
                   is_upper_bound: bool,
                   logged: u64| {
        if id.is_some() && losses.len() >= MAX_LOSSES && !losses.contains_key(&id) {
            (id, loss) = (None, Loss::UNKNOWN);
        }
        let (topic, publisher) = (if id.is_some() { topic } else { "" }, id.map(|id| id.publisher));
        let gap = losses.entry(id).or_insert_with(|| Gap {
            topic: topic.into(),
            publisher,
            ..Gap::default()
        });
        gap.loss.add(loss);
        gap.is_upper_bound |= is_upper_bound;
        gap.logged = logged;
    };
    for record in records(chunk, 0) {
        if let Some(gap) = Gap::of_record(&record) {
            add(
                gap.place().map(|(id, _)| id),
                &gap.topic,
                gap.loss,
                gap.is_upper_bound,
                gap.logged,
            );
        } else if let Some((head, _)) = record.message()
            && let Some(channel) = channel(head.channel)
        {
            let until = channel.stream.map(|id| (id.registration, channel.sequence(&head) + 1));
            add(
                channel.stream,
                &channel.topic,
                Loss { until, ..Loss::exactly(1) },
                false,
                head.log_time,
            );
        }
    }
    losses.into_values().collect()
}
