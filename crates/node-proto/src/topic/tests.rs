use std::collections::BTreeSet;

use super::*;

#[test]
fn a_pattern_matches_by_segments() {
    for (pattern, matched, unmatched) in [
        (
            "px.*.NYSE",
            &["px.IBM.NYSE", "px.BRK/B.NYSE"][..],
            &["px.NYSE", "px.a.b.NYSE", "px.a.NYSEX"][..],
        ),
        ("px.**", &["px", "px.a", "px.a.b"], &["pxa", "p", "a.px"]),
        (
            "**/battery",
            &["battery", "r1.local/battery", "a/b/battery"],
            &["a.battery", "battery/a"],
        ),
        ("a.**.b.*", &["a.b.c", "a.b.b.b", "a.x.y.b.c"], &["a.b", "a.b.c.d"]),
        ("*", &["a", "a/b"], &["a.b", "\u{10ffff}a"]),
        ("**", &["a", "a.b"], &["\u{10ffff}a"]),
    ] {
        let filter = TopicFilter::pattern(pattern);
        filter.check().unwrap();
        assert!(matched.iter().all(|topic| filter.matches(topic)), "{pattern}");
        assert!(!unmatched.iter().any(|topic| filter.matches(topic)), "{pattern}");
    }
}

#[test]
fn a_wildcard_must_be_a_whole_segment() {
    for pattern in ["px.A*", "px*", "*px", "a.***", "a.*/b", "a.*.b/*/c"] {
        let error = TopicFilter::pattern(pattern).check().unwrap_err().to_string();
        assert!(error.contains("whole segment"), "{error}");
    }
}

/// Every topic of up to five segments `a` or `b`.
fn all_topics() -> Vec<String> {
    let topic = |len: u32, bits: u32| {
        Vec::from_iter((0..len).map(|at| ["a", "b"][(bits >> at & 1) as usize])).join(".")
    };
    (1..=5).flat_map(|len| (0..1 << len).map(move |bits| topic(len, bits))).collect()
}

#[test]
fn the_indexes_agree_with_a_search_through_everything() {
    let (mut random, topics) = (fastrand::Rng::with_seed(1), all_topics());
    let (mut map, mut filters) = (FilterMap::default(), BTreeSet::new());
    let (mut index, mut names) = (NameIndex::default(), BTreeSet::new());
    for _ in 0..2000 {
        let kind = random.usize(..4);
        let segments = if kind < 2 { &["a", "b"][..] } else { &["a", "b", "*", "**"] };
        let text = Vec::from_iter(
            (0..random.usize(1..=3)).map(|_| segments[random.usize(..segments.len())]),
        )
        .join(".");
        let filter =
            [TopicFilter::from, TopicFilter::prefix, TopicFilter::pattern][kind.min(2)](text);
        if filters.insert(filter.clone()) {
            map.insert(filter.clone(), filter.clone());
        } else {
            filters.remove(&filter);
            map.remove(&filter);
        }
        let number = random.usize(..topics.len());
        let topic = &topics[number];
        if names.insert(number) {
            index.insert(topic, number);
        } else {
            names.remove(&number);
            index.remove(topic, number);
        }

        let sorted = |found: Vec<&TopicFilter>| Vec::from_iter(itertools::sorted(found).cloned());
        let those = |test: &dyn Fn(&TopicFilter) -> bool| {
            sorted(filters.iter().filter(|it| test(it)).collect())
        };
        assert_eq!(sorted(map.matching(topic).collect()), those(&|it| it.matches(topic)));
        assert_eq!(sorted(map.covering(&filter).collect()), those(&|it| it.covers(&filter)));
        assert_eq!(covered_by(&filters, &filter), those(&|it| filter.covers(it)));
        let matched = names.iter().copied().filter(|&number| filter.matches(&topics[number]));
        assert!(itertools::sorted(index.matching(&filter)).eq(matched));
        let other = random.choice(&filters).unwrap_or(&filter);
        let mut common = topics.iter().filter(|topic| other.matches(topic));
        assert!(!filter.covers(other) || common.clone().all(|topic| filter.matches(topic)));
        let has_common = common.any(|topic| filter.matches(topic));
        let is_precise = filter.is_pattern() == other.is_pattern();
        assert!(
            filter.overlaps(other) == has_common || !(has_common || is_precise),
            "{filter:?} {other:?}"
        );
    }
}
