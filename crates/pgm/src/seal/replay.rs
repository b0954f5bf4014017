//! A sliding window that remembers which of one sender's packets have been seen.

const WORDS: usize = 16;
/// A packet that is overtaken by this many is refused, and has to be repaired.
const SPAN: u64 = (WORDS as u64 - 1) * 64;

#[derive(Debug, Default)]
pub(super) struct ReplayWindow {
    seen: [u64; WORDS],
    newest: u64,
    floor: u64,
}

impl ReplayWindow {
    /// Notes an authentic packet's counter. Returns whether it is new.
    pub(super) fn admit(&mut self, counter: u64) -> bool {
        if counter < self.floor.max(self.newest.saturating_sub(SPAN)) {
            return false;
        }
        for word in (self.newest / 64 + 1..=counter / 64).take(WORDS) {
            self.seen[word as usize % WORDS] = 0;
        }
        self.newest = self.newest.max(counter);
        let word = &mut self.seen[(counter / 64) as usize % WORDS];
        let bit = 1 << (counter % 64);
        let new = *word & bit == 0;
        *word |= bit;
        new
    }

    /// Refuses from now on whatever is older than `counter`.
    pub(super) fn refuse_before(&mut self, counter: u64) {
        self.floor = counter;
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    /// How far each counter lies from the newest one so far.
    fn steps() -> impl Strategy<Value = Vec<i64>> {
        vec(prop_oneof![-10..2_i64, -100..25_i64, -2000..500_i64, 500..3000_i64], 0..1000)
    }

    proptest! {
        #![proptest_config(crate::seeded_cases(200))]

        #[test]
        fn admits_each_counter_once_within_its_span(steps in steps()) {
            let mut window = ReplayWindow::default();
            let mut seen = BTreeSet::new();
            for step in steps {
                let newest: u64 = seen.last().copied().unwrap_or(0);
                let counter = newest.saturating_add_signed(step);
                let is_new = counter + SPAN >= newest && seen.insert(counter);
                prop_assert_eq!(window.admit(counter), is_new, "counter {}", counter);
            }
        }
    }
}
