//! A short description of any number of topics.

use itertools::Itertools;

use super::TopicFilter;

/// The most filters in a summary.
pub(crate) const MAX_SUMMARY: usize = 8;
/// A longer name is cut to a prefix of this many bytes.
const MAX_LEN: usize = 64;

/// A few topics and prefixes that together match every topic that has been added. They are sorted, and none covers another.
#[derive(Debug, Clone, Default)]
pub(crate) struct TopicSummary(pub(crate) Vec<TopicFilter>);

impl TopicSummary {
    /// Goes on from the filters of another node's summary.
    pub(crate) fn of(filters: &[TopicFilter]) -> Self {
        Self(
            filters
                .iter()
                .filter(|it| it.as_str().len() <= MAX_LEN && it.check().is_ok())
                .cloned()
                .collect(),
        )
    }

    pub(crate) fn add(&mut self, topic: &str) {
        if self.0.iter().any(|filter| filter.matches(topic)) {
            return;
        }
        self.insert(match &topic[..topic.floor_char_boundary(MAX_LEN)] {
            start if start.len() < topic.len() => TopicFilter::prefix(start),
            whole => whole.into(),
        });
        if self.0.len() > MAX_SUMMARY {
            let spans = self.0.iter().tuple_windows().map(|(one, next)| spanning(one, next));
            let narrowest = spans.max_by_key(|span| span.as_str().len());
            self.insert(narrowest.expect("there are several filters"));
        }
    }

    fn insert(&mut self, new: TopicFilter) {
        self.0.retain(|filter| !new.covers(filter));
        self.0.insert(self.0.partition_point(|filter| *filter < new), new);
    }
}

/// Returns the narrowest topic or prefix that covers two others.
pub(crate) fn spanning(one: &TopicFilter, other: &TopicFilter) -> TopicFilter {
    if one == other {
        return one.clone();
    }
    let (one, other) = (one.as_str(), other.as_str());
    let len = one.bytes().zip(other.bytes()).take_while(|(a, b)| a == b).count();
    TopicFilter::prefix(&one[..one.floor_char_boundary(len)])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_family_of_many_topics_becomes_its_prefix_and_leaves_other_names_whole() {
        let mut summary = TopicSummary::default();
        summary.add("alarm");
        for letter in 'a'..='z' {
            summary.add(&format!("orders/{letter}"));
        }
        assert_eq!(summary.0, ["alarm".into(), TopicFilter::prefix("orders/")]);
    }

    #[test]
    fn every_topic_stays_matched_by_a_few_short_and_sorted_filters() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..200 {
            let mut summary = TopicSummary::default();
            let mut topics = Vec::new();
            for _ in 0..40 {
                let len = random.choice([1, 2, 3, 50]).unwrap();
                let letters = (0..len).map(|_| random.choice(['a', 'b', 'é', 'è']).unwrap());
                topics.push(String::from_iter(letters));
                summary.add(topics.last().unwrap());
                assert!(topics.iter().all(|topic| summary.0.iter().any(|it| it.matches(topic))));
                assert!(summary.0.len() <= MAX_SUMMARY && summary.0.is_sorted());
                assert!(summary.0.iter().all(|filter| filter.as_str().len() <= MAX_LEN));
            }
        }
    }
}
