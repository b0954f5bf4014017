//! What a member wants, in few enough bytes to go with each report.

use std::iter;

/// The most bytes of a list.
const MAX_BYTES: usize = 240;

/// Prefixes that match whatever a member's subscriptions match, each after its length.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Interest(Vec<u8>);

impl Interest {
    /// If `prefixes` do not fit, the longest are cut short until they do, and so match more.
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

/// The prefixes in a list, as far as it is sound.
pub(crate) fn prefixes(mut list: &[u8]) -> impl Iterator<Item = &[u8]> {
    iter::from_fn(move || {
        let len = *list.split_off_first()?;
        list.split_off(..usize::from(len))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_few_prefixes_are_exact() {
        let interest = Interest::covering(["b", "ab", "bc"].map(Vec::from).into());
        assert_eq!(interest.as_bytes(), b"\x02ab\x01b");
        assert_eq!(Interest::covering(Vec::new()).as_bytes(), b"");
    }

    #[test]
    fn any_number_fit_and_are_covered() {
        for seed in 0..200 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let (count, len, letters) = (rng.usize(..300), rng.usize(1..400), rng.u8(1..));
            let prefix = |_| (0..rng.usize(1..=len)).map(|_| rng.u8(..letters)).collect();
            let wanted: Vec<Vec<u8>> = (0..count).map(prefix).collect();
            let Interest(list) = Interest::covering(wanted.clone());
            let covered = |one: &Vec<u8>| prefixes(&list).any(|prefix| one.starts_with(prefix));
            assert!(list.len() <= MAX_BYTES && wanted.iter().all(covered), "seed {seed}");
        }
    }
}
