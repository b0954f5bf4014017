//! Asking one publisher for kept values again, at the pace of the queues that lack them.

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
    /// The topics that are still to be asked for, by their tokens.
    waiting: BTreeMap<u64, VecDeque<TopicKey>>,
    under_way: usize,
    /// The value of which some pieces have come.
    unfinished: (Position, Vec<u8>),
}

impl Replays {
    pub(super) fn add(&mut self, token: u64, key: TopicKey) {
        self.waiting.entry(token).or_default().push_back(key);
    }

    /// What to ask for now. A queue that has enough to read waits, unless the program `is_waiting`
    /// for all.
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
                let before = replays.len();
                replays.extend(snapshot.and_then(|it| it.replays().find(|it| it.token == token)));
                self.under_way += replays.len() - before;
                keys.pop_front();
            }
            !keys.is_empty()
        });
        replays
    }

    pub(super) fn on_end(&mut self) {
        self.under_way = self.under_way.saturating_sub(1);
    }

    /// Returns the value once it is whole, or nothing if the piece does not follow the last or is
    /// over a limit.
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
