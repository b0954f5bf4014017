//! Asks one publisher to send kept values again, no faster than the queues that lack them are read.

use std::collections::{BTreeMap, VecDeque};

use super::assembly::Progress;
use super::sinks::Sinks;
use super::streams::Streams;
use crate::encoding::{Position, TopicKey};
use crate::protocol::item::Piece;
use crate::protocol::request::{MAX_REPLAYS, Replay};

/// The replays of one connection.
#[derive(Debug, Default)]
pub(super) struct Replays {
    /// The topics that have yet to be asked for, by the token of the queue that lacks them.
    waiting: BTreeMap<u64, VecDeque<TopicKey>>,
    under_way: usize,
    /// The position of the value that is arriving in pieces, and its bytes so far.
    unfinished: (Position, Vec<u8>),
}

impl Replays {
    pub(super) fn add(&mut self, token: u64, key: TopicKey) {
        self.waiting.entry(token).or_default().push_back(key);
    }

    /// Returns the replays to ask for now. A queue that has enough to read is left out, unless the
    /// program `is_waiting` for all kept values.
    pub(super) fn poll(
        &mut self,
        streams: &mut Streams,
        sinks: &Sinks,
        is_waiting: bool,
    ) -> Vec<Replay> {
        let mut replays = Vec::new();
        self.waiting.retain(|&token, keys| {
            while let Some(&key) = keys.front().filter(|_| self.under_way < MAX_REPLAYS) {
                let snapshot = streams.with_key(key).and_then(|stream| stream.snapshot.as_ref());
                let route = snapshot.and_then(|snapshot| snapshot.route_of(token));
                if route.is_some_and(|route| !is_waiting && sinks.queue(route).has_kept_backlog()) {
                    break;
                }
                if let Some(snapshot) = snapshot
                    && let Some(replay) = snapshot.replays().find(|replay| replay.token == token)
                {
                    replays.push(replay);
                    self.under_way += 1;
                }
                keys.pop_front();
            }
            !keys.is_empty()
        });
        replays
    }

    pub(super) fn on_end(&mut self) {
        self.under_way = self.under_way.saturating_sub(1);
    }

    /// Adds a piece of a replayed value.
    pub(super) fn assemble(&mut self, piece: Piece<'_>, largest: usize) -> Progress {
        let (position, value) = &mut self.unfinished;
        let total = piece.total as usize;
        if piece.offset == 0 {
            *position = piece.position;
            *value = Vec::new();
        }
        let follows = *position == piece.position && value.len() == piece.offset as usize;
        if !follows || value.len() + piece.bytes.len() > total || total > largest {
            return Progress::Refused;
        }
        value.extend_from_slice(piece.bytes);
        if value.len() < total {
            return Progress::Partial;
        }
        Progress::Whole(std::mem::take(value).into())
    }
}
