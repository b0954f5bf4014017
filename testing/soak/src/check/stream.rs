//! Checks one stream at one subscriber: it is in order, has no duplicates, and its gaps match its holes.
//!
//! A hole is a range of messages that did not arrive. A gap is the library's report of such a loss.

use std::ops::{AddAssign, Range};

use fanwire_workload::Stamp;

use super::{CheckResult, ensure};
use crate::protocol::Item;
use crate::scenario::Scenario;
use crate::topics::Topics;

/// What became of the messages that subscribers wanted.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Totals {
    /// The messages from each stream's start to its last delivery, or to its end if its publisher has finished.
    pub(crate) sent: u64,
    pub(crate) delivered: u64,
    /// The missing messages that gaps have counted.
    pub(crate) lost: u64,
    /// The missing messages that only gaps of unknown size have reported.
    pub(crate) uncounted: u64,
    pub(crate) unknown_gaps: u64,
}

/// Which of a publisher's messages a subscriber is owed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Start {
    /// The subscriber was there first, so every message must be delivered or reported lost.
    AtBeginning,
    /// The subscriber may have joined a running stream, so it is owed nothing before its first message.
    Anywhere,
}

#[derive(Debug)]
pub(super) struct StreamChecker {
    scenario: Scenario,
    topics: Topics,
    /// The stamp of the latest message.
    pub(super) last: Option<Stamp>,
    gaps: Gaps,
    pub(super) totals: Totals,
}

/// The gaps that have been reported since the latest message.
#[derive(Debug, Default)]
struct Gaps {
    /// The sum of the gaps that give an exact count.
    exact: u64,
    /// The sum of the gaps that give an upper bound.
    at_most: u64,
    /// If there has been a gap of unknown size, the sum of the counted gaps before the latest such gap.
    before_unknown: Option<u64>,
}

impl StreamChecker {
    pub(super) fn new(scenario: Scenario, topics: Topics) -> Self {
        Self { scenario, topics, last: None, gaps: Gaps::default(), totals: Totals::default() }
    }

    /// Checks the stream's next item. `start` matters only if the item has a publisher's first message.
    pub(super) fn add(&mut self, item: Item, start: Start) -> CheckResult {
        match item {
            Item::Messages { first, last, .. } => return self.add_messages(first, last, start),
            Item::UnknownGap => {
                self.gaps.before_unknown = Some(self.gaps.sum());
                self.totals.unknown_gaps += 1;
            }
            _ if self.scenario == Scenario::Curve => {
                return Err(format!("the publisher blocks, and yet the subscriber got {item:?}"));
            }
            Item::ExactGap(lost) => self.gaps.exact += lost,
            Item::BoundedGap(lost) => {
                // Only a sender that does not know this subscriber's topics may give a mere bound.
                let may_be_a_bound =
                    self.scenario.is_multicast() || self.scenario == Scenario::Proxy;
                ensure!(may_be_a_bound, "a gap of up to {lost} messages is not exact");
                self.gaps.at_most += lost;
            }
        }
        Ok(())
    }

    /// Checks that each of a publisher's `total` messages has been delivered or reported lost.
    pub(super) fn check_complete(&self, total: u64) -> CheckResult {
        let next = self.next_sequence();
        ensure!(next <= total, "message {} has arrived, but {total} were sent", next - 1);
        self.check_hole(next..total)
    }

    /// Whether a gap of unknown size has come since the latest message.
    pub(super) fn has_unknown_gap(&self) -> bool {
        self.gaps.before_unknown.is_some()
    }

    /// Adds the hole between the latest message and the publisher's `total` to the totals.
    pub(super) fn finish(&mut self, total: u64) {
        self.count_hole(self.next_sequence()..total);
    }

    fn next_sequence(&self) -> u64 {
        self.last.map_or(0, |last| last.sequence + 1)
    }

    fn add_messages(&mut self, first: Stamp, last: Stamp, start: Start) -> CheckResult {
        match self.last {
            Some(before) if before.publisher == first.publisher => {
                ensure!(
                    first.sequence > before.sequence,
                    "message {} comes again or out of order, after {}",
                    first.sequence,
                    before.sequence
                );
                let hole = before.sequence + 1..first.sequence;
                self.check_hole(hole.clone())?;
                self.count_hole(hole);
            }
            _ => self.begin(first, start)?,
        }
        let count = self.topics.count(first.sequence..last.sequence + 1);
        self.totals.sent += count;
        self.totals.delivered += count;
        self.last = Some(last);
        Ok(())
    }

    /// Checks the gaps that have come before a publisher's first message.
    fn begin(&mut self, first: Stamp, start: Start) -> CheckResult {
        let next = first.sequence;
        if let Some(before) = self.last {
            ensure!(first.publisher > before.publisher, "a dead publisher follows its successor");
            ensure!(self.has_unknown_gap(), "a publisher was killed, and there is no gap");
        }
        // The gaps before one of unknown size may belong to the publisher that this one replaces.
        let own = self.gaps.sum() - self.gaps.before_unknown.unwrap_or(0);
        ensure!(own <= next, "{own} messages are reported lost before message {next}");
        if start == Start::Anywhere {
            self.gaps = Gaps::default();
            return Ok(());
        }
        if !self.has_unknown_gap() || self.scenario.has_nodes() {
            self.check_hole(0..next)?;
        } else if self.scenario.is_multicast() {
            ensure!(
                self.gaps.sum() >= self.topics.count(0..next),
                "there is silent loss before message {next}"
            );
        }
        self.count_hole(0..next);
        Ok(())
    }

    /// Checks that the pending gaps report this hole, and no more than it.
    fn check_hole(&self, hole: Range<u64>) -> CheckResult {
        let Gaps { exact, at_most, .. } = self.gaps;
        let wanted = self.topics.count(hole.clone());
        let all = hole.end - hole.start;
        let facts = || {
            let unknown = if self.has_unknown_gap() { " and an unknown number" } else { "" };
            format!(
                "{wanted} wanted messages of {hole:?} are missing, and gaps report exactly {exact}, up to {at_most}{unknown}"
            )
        };
        ensure!(
            exact <= wanted && exact + at_most <= all,
            "gaps report too many messages: {}",
            facts()
        );
        // After a gap of unknown size, a node or a multicast subscriber still counts the loss once the publisher is back.
        let must_be_counted =
            !self.has_unknown_gap() || self.scenario.is_multicast() || self.scenario.has_nodes();
        ensure!(!must_be_counted || exact + at_most >= wanted, "there is silent loss: {}", facts());
        Ok(())
    }

    /// Adds a hole to the totals, and uses up the pending gaps.
    fn count_hole(&mut self, hole: Range<u64>) {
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
    use crate::protocol::InstanceId;
    use crate::protocol::Item::{BoundedGap, ExactGap, UnknownGap};

    fn from(publisher: InstanceId, sequences: Range<u64>) -> Item {
        let stamp = |sequence| Stamp { publisher, sequence, sent: Duration::ZERO };
        Item::Messages {
            first: stamp(sequences.start),
            last: stamp(sequences.end - 1),
            until: Duration::ZERO,
        }
    }

    fn got(sequences: Range<u64>) -> Item {
        from(1, sequences)
    }

    /// Checks `items` at a subscriber that wants the messages 0..14, 21..35 and so on.
    fn check(scenario: Scenario, items: &[Item]) -> Result<StreamChecker, String> {
        let mut checker = StreamChecker::new(scenario, Topics::Major);
        for &item in items {
            checker.add(item, Start::AtBeginning)?;
        }
        Ok(checker)
    }

    #[track_caller]
    fn refuses(scenario: Scenario, items: &[Item], why: &str) {
        let result = check(scenario, items).unwrap_err();
        assert!(result.contains(why), "{result}");
    }

    #[test]
    fn a_sound_stream_adds_up() {
        let items = [
            got(0..10),
            ExactGap(3),
            ExactGap(2),
            got(22..25),
            UnknownGap,
            got(30..32),
            ExactGap(3),
        ];
        let mut checker = check(Scenario::Tcp, &items).unwrap();
        assert_eq!(checker.check_complete(42), Ok(()));
        checker.finish(42);
        let totals = Totals { sent: 28, delivered: 15, lost: 8, uncounted: 5, unknown_gaps: 1 };
        assert_eq!(checker.totals, totals);
    }

    #[test]
    fn repeats_and_disorder_are_refused_even_after_a_break() {
        refuses(Scenario::Tcp, &[got(0..5), got(4..6)], "comes again");
        refuses(
            Scenario::Tcp,
            &[got(0..2), UnknownGap, got(6..8), UnknownGap, got(3..4)],
            "out of order",
        );
        refuses(
            Scenario::Tcp,
            &[got(0..2), UnknownGap, from(2, 0..1), UnknownGap, got(2..3)],
            "successor",
        );
    }

    #[test]
    fn an_exact_gap_is_the_hole_and_stands_at_it() {
        refuses(Scenario::Tcp, &[got(0..10), got(11..12)], "silent loss");
        refuses(Scenario::Tcp, &[got(0..10), ExactGap(4), got(22..23)], "silent loss");
        refuses(Scenario::Tcp, &[got(0..10), ExactGap(6), got(22..23)], "too many");
        refuses(Scenario::Tcp, &[got(0..5), ExactGap(2), got(5..6), got(8..9)], "too many");
        refuses(Scenario::Tcp, &[got(0..5), ExactGap(2), UnknownGap, got(6..9)], "too many");
    }

    #[test]
    fn a_bound_lies_between_the_wanted_and_all() {
        let bounded = |lost| [got(0..10), BoundedGap(lost), got(22..23)];
        assert!([5, 12].iter().all(|&lost| check(Scenario::Proxy, &bounded(lost)).is_ok()));
        refuses(Scenario::Proxy, &bounded(4), "silent loss");
        refuses(Scenario::Proxy, &bounded(13), "too many");
    }

    #[test]
    fn each_scenario_keeps_its_own_promises() {
        refuses(Scenario::Shm, &[BoundedGap(1)], "not exact");
        refuses(Scenario::Mesh, &[got(0..2), UnknownGap, got(3..4)], "silent loss");
        refuses(Scenario::Curve, &[ExactGap(1)], "the publisher blocks");
        refuses(Scenario::Epgm, &[got(0..2), UnknownGap, got(3..4)], "silent loss");
    }

    #[test]
    fn a_start_is_accounted_for() {
        refuses(Scenario::Mesh, &[got(1..2)], "silent loss");
        refuses(Scenario::Mesh, &[ExactGap(2), got(1..2)], "before message 1");
        refuses(Scenario::Tcp, &[got(0..2), from(2, 0..1)], "no gap");
        refuses(Scenario::Epgm, &[got(0..2), UnknownGap, from(2, 1..2)], "silent loss");
        assert_eq!(
            StreamChecker::new(Scenario::Tcp, Topics::All).add(got(5..9), Start::Anywhere),
            Ok(())
        );
    }

    #[test]
    fn an_end_is_accounted_for() {
        let checker = check(Scenario::Tcp, &[got(0..5), ExactGap(2)]).unwrap();
        assert!(checker.check_complete(8).unwrap_err().contains("silent loss"));
        assert!(checker.check_complete(6).unwrap_err().contains("too many"));
        assert!(checker.check_complete(4).unwrap_err().contains("4 were sent"));
    }
}
