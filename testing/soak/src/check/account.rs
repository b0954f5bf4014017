//! One stream at one subscriber: order, no duplicates, and gaps that match the holes.

use std::ops::{AddAssign, Range};

use super::{Verdict, ensure};
use crate::message::Stamp;
use crate::scene::Scene;
use crate::talk::Item;
use crate::topics::Topics;

/// What became of the messages that subscribers wanted.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Totals {
    /// From each stream's start to its last message, or to its publisher's count if that has finished.
    pub(crate) sent: u64,
    pub(crate) delivered: u64,
    /// In gaps that gave a number.
    pub(crate) lost: u64,
    /// In gaps of unknown size.
    pub(crate) uncounted: u64,
    pub(crate) unknown_gaps: u64,
}

#[derive(Debug)]
pub(super) struct Account {
    scene: Scene,
    topics: Topics,
    pub(super) last: Option<Stamp>,
    gaps: Gaps,
    pub(super) totals: Totals,
}

/// What has been reported since the last message.
#[derive(Debug, Default)]
struct Gaps {
    exact: u64,
    at_most: u64,
    /// If one was of unknown size, the sum of those before the last such.
    before_unknown: Option<u64>,
}

impl Account {
    pub(super) fn new(scene: Scene, topics: Topics) -> Self {
        Self { scene, topics, last: None, gaps: Gaps::default(), totals: Totals::default() }
    }

    /// `is_from_start`: the subscriber is due all that the publisher of these messages has sent.
    pub(super) fn add(&mut self, item: Item, is_from_start: bool) -> Verdict {
        let filters_late = self.scene.is_multicast() || self.scene == Scene::Proxy;
        match item {
            Item::Run { first, last, .. } => return self.add_run(first, last, is_from_start),
            Item::Unknown => {
                self.gaps.before_unknown = Some(self.gaps.sum());
                self.totals.unknown_gaps += 1;
            }
            _ if self.scene == Scene::Curve => {
                return Err(format!("{item:?} are lost under Block"));
            }
            Item::Exact(lost) => self.gaps.exact += lost,
            Item::AtMost(lost) => {
                ensure!(filters_late, "a gap of up to {lost} is not exact");
                self.gaps.at_most += lost;
            }
        }
        Ok(())
    }

    /// Whether all of a publisher's `total` messages have been delivered or reported.
    pub(super) fn is_settled(&self, total: u64) -> Verdict {
        let next = self.last.map_or(0, |last| last.sequence + 1);
        ensure!(next <= total, "message {} has arrived, but {total} were sent", next - 1);
        self.explains(next..total)
    }

    /// Whether a gap of unknown size has come since the last message.
    pub(super) fn is_open(&self) -> bool {
        self.gaps.before_unknown.is_some()
    }

    pub(super) fn settle(&mut self, total: u64) {
        self.book(self.last.map_or(0, |last| last.sequence + 1)..total);
    }

    fn add_run(&mut self, first: Stamp, last: Stamp, is_from_start: bool) -> Verdict {
        match self.last {
            Some(before) if before.publisher == first.publisher => {
                let (before, next) = (before.sequence, first.sequence);
                ensure!(
                    next > before,
                    "message {next} comes again or out of order, after {before}"
                );
                self.explains(before + 1..next)?;
                self.book(before + 1..next);
            }
            _ => self.begin(first, is_from_start)?,
        }
        let count = self.topics.count(first.sequence..last.sequence + 1);
        self.totals.sent += count;
        self.totals.delivered += count;
        self.last = Some(last);
        Ok(())
    }

    /// Judges what has come before a publisher's first message.
    fn begin(&mut self, first: Stamp, is_from_start: bool) -> Verdict {
        let (next, gaps) = (first.sequence, &self.gaps);
        if let Some(before) = self.last {
            ensure!(first.publisher > before.publisher, "a dead publisher follows its successor");
            ensure!(gaps.before_unknown.is_some(), "a publisher was killed, and there is no gap");
        }
        let own = gaps.sum() - gaps.before_unknown.unwrap_or(0);
        ensure!(own <= next, "{own} are reported lost before message {next}");
        if !is_from_start {
            self.gaps = Gaps::default();
            return Ok(());
        }
        if gaps.before_unknown.is_none() || self.scene.has_nodes() {
            self.explains(0..next)?;
        } else if self.scene.is_multicast() {
            ensure!(gaps.sum() >= self.topics.count(0..next), "silent loss before message {next}");
        }
        self.book(0..next);
        Ok(())
    }

    fn explains(&self, hole: Range<u64>) -> Verdict {
        let Gaps { exact, at_most, before_unknown } = self.gaps;
        let (wanted, all) = (self.topics.count(hole.clone()), hole.end - hole.start);
        let facts = || {
            let unknown = if before_unknown.is_some() { " and an unknown number" } else { "" };
            format!(
                "{wanted} wanted of {hole:?} are missing, and gaps report exactly {exact}, up to {at_most}{unknown}"
            )
        };
        ensure!(exact <= wanted && exact + at_most <= all, "too many are reported: {}", facts());
        // A node or a multicast subscriber that has given a publisher up still counts the rest when that is back.
        let is_counted =
            before_unknown.is_none() || self.scene.is_multicast() || self.scene.has_nodes();
        ensure!(!is_counted || exact + at_most >= wanted, "silent loss: {}", facts());
        Ok(())
    }

    fn book(&mut self, hole: Range<u64>) {
        let wanted = self.topics.count(hole);
        let lost = std::mem::take(&mut self.gaps).sum().min(wanted);
        self.totals += Totals { sent: wanted, lost, uncounted: wanted - lost, ..Totals::default() };
    }
}

impl Gaps {
    fn sum(&self) -> u64 {
        self.exact + self.at_most
    }
}

impl AddAssign for Totals {
    fn add_assign(&mut self, other: Self) {
        self.sent += other.sent;
        self.delivered += other.delivered;
        self.lost += other.lost;
        self.uncounted += other.uncounted;
        self.unknown_gaps += other.unknown_gaps;
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::message::Life;
    use crate::talk::Item::{AtMost, Exact, Unknown};

    fn of(publisher: Life, sequences: Range<u64>) -> Item {
        let stamp = |sequence| Stamp { publisher, sequence, sent: Duration::ZERO };
        let (first, last) = (stamp(sequences.start), stamp(sequences.end - 1));
        Item::Run { first, last, until: Duration::ZERO }
    }

    fn run(sequences: Range<u64>) -> Item {
        of(1, sequences)
    }

    /// The subscriber wants the messages 0..14, 21..35 and so on.
    fn judge(scene: Scene, items: &[Item]) -> Result<Account, String> {
        let mut account = Account::new(scene, Topics::Major);
        items.iter().try_for_each(|&item| account.add(item, true)).map(|()| account)
    }

    #[track_caller]
    fn refuses(scene: Scene, items: &[Item], why: &str) {
        let verdict = judge(scene, items).unwrap_err();
        assert!(verdict.contains(why), "{verdict}");
    }

    #[test]
    fn a_sound_stream_adds_up() {
        let items = [run(0..10), Exact(3), Exact(2), run(22..25), Unknown, run(30..32), Exact(3)];
        let mut account = judge(Scene::Tcp, &items).unwrap();
        assert_eq!(account.is_settled(42), Ok(()));
        account.settle(42);
        let totals = Totals { sent: 28, delivered: 15, lost: 8, uncounted: 5, unknown_gaps: 1 };
        assert_eq!(account.totals, totals);
    }

    #[test]
    fn repeats_and_disorder_are_refused_even_after_a_break() {
        refuses(Scene::Tcp, &[run(0..5), run(4..6)], "comes again");
        refuses(Scene::Tcp, &[run(0..2), Unknown, run(6..8), Unknown, run(3..4)], "out of order");
        refuses(Scene::Tcp, &[run(0..2), Unknown, of(2, 0..1), Unknown, run(2..3)], "successor");
    }

    #[test]
    fn an_exact_gap_is_the_hole_and_stands_at_it() {
        refuses(Scene::Tcp, &[run(0..10), run(11..12)], "silent loss");
        refuses(Scene::Tcp, &[run(0..10), Exact(4), run(22..23)], "silent loss");
        refuses(Scene::Tcp, &[run(0..10), Exact(6), run(22..23)], "too many");
        refuses(Scene::Tcp, &[run(0..5), Exact(2), run(5..6), run(8..9)], "too many");
        refuses(Scene::Tcp, &[run(0..5), Exact(2), Unknown, run(6..9)], "too many");
    }

    #[test]
    fn a_bound_lies_between_the_wanted_and_all() {
        let bounded = |lost| [run(0..10), AtMost(lost), run(22..23)];
        assert!([5, 12].iter().all(|&lost| judge(Scene::Proxy, &bounded(lost)).is_ok()));
        refuses(Scene::Proxy, &bounded(4), "silent loss");
        refuses(Scene::Proxy, &bounded(13), "too many");
    }

    #[test]
    fn each_scene_keeps_its_own_promises() {
        refuses(Scene::Shm, &[AtMost(1)], "not exact");
        refuses(Scene::Mesh, &[run(0..2), Unknown, run(3..4)], "silent loss");
        refuses(Scene::Curve, &[Exact(1)], "under Block");
        refuses(Scene::Epgm, &[run(0..2), Unknown, run(3..4)], "silent loss");
    }

    #[test]
    fn a_start_is_accounted_for() {
        refuses(Scene::Mesh, &[run(1..2)], "silent loss");
        refuses(Scene::Mesh, &[Exact(2), run(1..2)], "before message 1");
        refuses(Scene::Tcp, &[run(0..2), of(2, 0..1)], "no gap");
        refuses(Scene::Epgm, &[run(0..2), Unknown, of(2, 1..2)], "silent loss");
        assert_eq!(Account::new(Scene::Tcp, Topics::Both).add(run(5..9), false), Ok(()));
    }

    #[test]
    fn an_end_is_accounted_for() {
        let account = judge(Scene::Tcp, &[run(0..5), Exact(2)]).unwrap();
        assert!(account.is_settled(8).unwrap_err().contains("silent loss"));
        assert!(account.is_settled(6).unwrap_err().contains("too many"));
        assert!(account.is_settled(4).unwrap_err().contains("4 were sent"));
    }
}
