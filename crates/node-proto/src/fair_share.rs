//! Max-min fairness: small demands are met in full, and the large ones get equal parts of the rest. Topics that wait
//! for one resource take turns in a [`RoundRobin`].

use std::collections::VecDeque;

/// Returns the most that any one demand may get so that all fit in `room`, and the room that is
/// then left. If all demands fit as they are, the share is what the largest could grow to.
pub(crate) fn fair_share(demands: &mut [usize], mut room: usize) -> (usize, usize) {
    let largest = demands.iter().copied().max().unwrap_or(0);
    let mut open = demands;
    // Each round settles half of the open demands, so the whole takes linear time.
    let mut capped = 0;
    while !open.is_empty() {
        let (smaller, &mut middle, larger) = open.select_nth_unstable(open.len() / 2);
        let met = smaller.iter().sum::<usize>() + middle;
        if met + middle * (larger.len() + capped) <= room {
            room -= met;
            open = larger;
        } else {
            capped = capped + larger.len() + 1;
            open = smaller;
        }
    }
    room.checked_div(capped).map_or((largest + room, room), |share| (share, 0))
}

/// The order in which topics take turns. A **sparse** topic, which had nothing waiting, goes ahead
/// of those that have a backlog, as a sparse flow does in FQ-CoDel (RFC 8290). While both kinds are
/// waiting, each kind gets half of the service.
#[derive(Debug)]
pub(crate) struct RoundRobin<T> {
    sparse: VecDeque<T>,
    backlogged: VecDeque<T>,
    /// How much more service the sparse topics have had than the others.
    lead: isize,
    last_was_sparse: bool,
}

impl<T> RoundRobin<T> {
    pub(crate) fn len(&self) -> usize {
        self.sparse.len() + self.backlogged.len()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Adds a topic that had nothing waiting.
    pub(crate) fn add(&mut self, topic: T) {
        self.sparse.push_back(topic);
    }

    /// Adds a topic that has had its turn and still has more to send.
    pub(crate) fn requeue(&mut self, topic: T) {
        self.backlogged.push_back(topic);
    }

    /// Takes out the topic whose turn it is.
    pub(crate) fn pop(&mut self) -> Option<T> {
        self.last_was_sparse =
            self.backlogged.is_empty() || (self.lead <= 0 && !self.sparse.is_empty());
        if self.sparse.is_empty() || self.backlogged.is_empty() {
            self.lead = 0;
        }
        if self.last_was_sparse { self.sparse.pop_front() } else { self.backlogged.pop_front() }
    }

    /// If the last turn went to a sparse topic, returns how many more sparse topics are waiting.
    pub(crate) fn sparse_rivals(&self) -> Option<usize> {
        self.last_was_sparse.then_some(self.sparse.len())
    }

    /// Records how much service the last turn has had.
    pub(crate) fn charge(&mut self, amount: usize) {
        let amount = amount.max(1) as isize;
        self.lead += if self.last_was_sparse { amount } else { -amount };
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &T> {
        self.sparse.iter().chain(&self.backlogged)
    }

    pub(crate) fn retain(&mut self, mut keep: impl FnMut(&T) -> bool) {
        self.sparse.retain(&mut keep);
        self.backlogged.retain(keep);
    }
}

impl<T> Default for RoundRobin<T> {
    fn default() -> Self {
        Self {
            sparse: Default::default(),
            backlogged: Default::default(),
            lead: 0,
            last_was_sparse: false,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sparse_topics_go_first_and_do_not_starve_the_others() {
        let mut turns = RoundRobin::default();
        turns.requeue("hot");
        let mut hot_turns = 0;
        for round in 0..1000 {
            turns.add("quiet");
            let topic = turns.pop().unwrap();
            assert!(round > 0 || topic == "quiet");
            turns.charge(if topic == "hot" { 9 } else { 1 });
            if topic == "hot" {
                hot_turns += 1;
                turns.requeue(topic);
            }
        }
        assert_eq!(hot_turns, 100);
    }

    #[test]
    fn the_share_is_the_largest_that_fits() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let mut demands = Vec::from_iter((0..random.usize(1..20)).map(|_| random.usize(..100)));
            let room = random.usize(..1200);
            let (share, left) = fair_share(&mut demands, room);
            let used =
                |share: usize| demands.iter().map(|&demand| demand.min(share)).sum::<usize>();
            match used(usize::MAX) {
                all if all <= room => assert_eq!((used(share), left), (all, room - all)),
                _ => assert!(used(share) <= room && used(share + 1) > room && left == 0),
            }
        }
    }
}
