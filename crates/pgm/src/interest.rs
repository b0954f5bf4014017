//! The prefixes that a member wants, in few enough bytes to go with each report.

use std::iter;

/// The most bytes of a list.
const MAX_BYTES: usize = 240;

/// A list of prefixes that match at least what a member's subscriptions match. Each has its length
/// before it.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Interest(Vec<u8>);

impl Interest {
    /// Makes a list from subscriptions. If they do not fit, the longest are cut short until they do,
    /// and so match more.
    pub fn covering(mut prefixes: Vec<Vec<u8>>) -> Self {
        prefixes.sort_unstable();
        let mut longest = MAX_BYTES;
        loop {
            prefixes.dedup_by(|later, earlier| later.starts_with(earlier));
            if prefixes.iter().map(|prefix| 1 + prefix.len()).sum::<usize>() <= MAX_BYTES {
                break;
            }
            longest = prefixes.iter().map(Vec::len).max().unwrap_or(1).min(longest) - 1;
            prefixes.iter_mut().for_each(|prefix| prefix.truncate(longest));
        }
        let entry = |prefix: Vec<u8>| iter::once(prefix.len() as u8).chain(prefix);
        Self(prefixes.into_iter().flat_map(entry).collect())
    }

    pub(crate) fn as_bytes(&self) -> &[u8] {
        &self.0
    }
}

/// Returns the prefixes in a list, up to the first that is malformed.
pub(crate) fn prefixes(mut list: &[u8]) -> impl Iterator<Item = &[u8]> {
    iter::from_fn(move || {
        let len = *list.split_off_first()?;
        list.split_off(..usize::from(len))
    })
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_few_prefixes_are_exact() {
        let interest = Interest::covering(["b", "ab", "bc"].map(Vec::from).into());
        assert_eq!(interest.as_bytes(), b"\x02ab\x01b");
        assert_eq!(Interest::covering(Vec::new()).as_bytes(), b"");
    }

    /// Lists of prefixes. A small alphabet makes many of them overlap.
    fn subscriptions() -> impl Strategy<Value = Vec<Vec<u8>>> {
        (1..400_usize, 1..=u8::MAX)
            .prop_flat_map(|(len, letters)| vec(vec(0..letters, 1..=len), 0..300))
    }

    proptest! {
        #![proptest_config(crate::seeded_cases(100))]

        #[test]
        fn any_number_fit_and_are_covered(wanted in subscriptions()) {
            let Interest(list) = Interest::covering(wanted.clone());
            prop_assert!(list.len() <= MAX_BYTES);
            for subscription in &wanted {
                prop_assert!(prefixes(&list).any(|prefix| subscription.starts_with(prefix)));
            }
        }
    }
}
