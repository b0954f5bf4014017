//! Patterns, in which `*` stands for one segment of a topic and `**` for any number of them.
//!
//! A pattern's separator is the character beside its wildcards, which is `.` or `/`. The other of the two is ordinary text
//! there, so `px.*.NYSE` matches `px.BRK/B.NYSE`.

use smallvec::SmallVec;

const SEPARATORS: [char; 2] = ['.', '/'];
const ONE: &str = "*";
const ANY: &str = "**";

/// Whether each `*` or `**` of a text is a whole segment.
pub(super) fn is_valid(pattern: &str) -> bool {
    segments(pattern).all(|segment| is_wildcard(segment) || !segment.contains('*'))
}

/// Whether a text has a wildcard, and so is probably meant as a pattern.
pub(super) fn has_wildcard(text: &str) -> bool {
    segments(text).any(is_wildcard)
}

/// Returns the text with which every topic of a pattern starts.
pub(super) fn stem(pattern: &str) -> &str {
    match pattern.split_once('*') {
        Some((stem, rest)) if rest.starts_with('*') => {
            stem.strip_suffix(SEPARATORS).unwrap_or(stem)
        }
        Some((stem, _)) => stem,
        None => pattern,
    }
}

/// Returns the words of a topic, which are the texts between separators of either kind.
pub(super) fn words(topic: &str) -> impl Iterator<Item = &str> {
    topic.split(SEPARATORS)
}

/// Returns the words that every topic of a pattern has.
pub(super) fn literal_words(pattern: &str) -> impl Iterator<Item = &str> {
    words(pattern).filter(|word| !word.contains('*'))
}

pub(super) fn matches(pattern: &str, topic: &str) -> bool {
    let (mut wanted, mut given) = (segments(pattern), topic.split(separator(pattern)));
    // After a mismatch, the last `**` takes one more segment.
    let mut last_any = None;
    loop {
        let segment = wanted.next();
        if segment == Some(ANY) {
            last_any = Some((wanted.clone(), given.clone()));
            continue;
        }
        match (segment, given.next(), &mut last_any) {
            (None, None, _) => return true,
            (Some(segment), Some(text), _) if segment == ONE || segment == text => {}
            (_, Some(_), Some((after, rest))) => {
                rest.next();
                (wanted, given) = (after.clone(), rest.clone());
            }
            _ => return false,
        }
    }
}

/// Whether some topic matches both patterns. That is not known if their separators differ.
pub(super) fn intersect(first: &str, second: &str) -> Option<bool> {
    if separator(first) != separator(second) {
        return None;
    }
    let [first, second] = [first, second].map(|it| SmallVec::<[_; 8]>::from_iter(segments(it)));
    // `reached[i][j]` says whether the first `i` segments of one and the first `j` of the other match a common text.
    let mut reached = vec![vec![false; second.len() + 2]; first.len() + 2];
    reached[0][0] = true;
    for i in 0..=first.len() {
        for j in 0..=second.len() {
            if !reached[i][j] {
                continue;
            }
            match (first.get(i), second.get(j)) {
                (Some(&ANY), _) | (_, Some(&ANY)) => {
                    reached[i + 1][j] = true;
                    reached[i][j + 1] = true;
                }
                (Some(&a), Some(&b)) if a == b || a == ONE || b == ONE => {
                    reached[i + 1][j + 1] = true
                }
                _ => {}
            }
        }
    }
    Some(reached[first.len()][second.len()])
}

fn is_wildcard(segment: &str) -> bool {
    segment == ONE || segment == ANY
}

fn separator(pattern: &str) -> char {
    let (before, after) = pattern.split_once('*').unwrap_or_default();
    let beside = before.chars().next_back().or(after.trim_start_matches('*').chars().next());
    if beside == Some('/') { '/' } else { '.' }
}

fn segments(pattern: &str) -> std::str::Split<'_, char> {
    pattern.split(separator(pattern))
}
