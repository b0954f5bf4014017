//! The prefixes and topics of the subscriptions rows, the same in every run.
//!
//! The runner generates them into the lab's private `/run`, so that generating them adds nothing
//! to a worker's peak memory.

use std::collections::HashSet;
use std::{fs, io};

use fastrand::Rng;

/// A topic of the greatest prefix length, then a sequence number.
pub const MESSAGE_SIZE: usize = TOPIC_SIZE + size_of::<u64>();
/// The last byte of a message in the pool that some prefix matches.
pub const MATCHING: u8 = 1;

const TOPIC_SIZE: usize = 64;
/// Distinct words at each level of the hierarchy; the last serves all deeper levels.
const LEVEL_WIDTHS: [usize; 4] = [8, 32, 128, 1024];
const SEED: u64 = 0x0fa2_317e;

/// Generates the files that [`read_prefixes`] and [`read_pool`] read, unless they are there.
pub fn write_files(count: usize) -> io::Result<()> {
    if fs::exists(file("pool", count))? {
        return Ok(());
    }
    let (prefixes, pool) = generate(count);
    fs::write(file("prefixes", count), prefixes.join("\n"))?;
    fs::write(file("pool", count), pool)
}

/// Reads `count` distinct prefixes, one on each line.
pub fn read_prefixes(count: usize) -> io::Result<String> {
    fs::read_to_string(file("prefixes", count))
}

/// Reads the pool: messages back to back, of which exactly half, in random order, are [`MATCHING`].
pub fn read_pool(count: usize) -> io::Result<Vec<u8>> {
    fs::read(file("pool", count))
}

fn file(kind: &str, count: usize) -> String {
    format!("/run/bench-{kind}-{count}")
}

/// Generates the prefixes and the pool. The pool is so large that matching it touches the whole index.
fn generate(count: usize) -> (Vec<String>, Vec<u8>) {
    let mut generator = Generator::new();
    while generator.prefixes.len() < count {
        generator.add_prefix();
    }
    let mut wanted: Vec<_> = (0..count.next_power_of_two()).map(|index| index % 2 == 0).collect();
    generator.rng.shuffle(&mut wanted);
    let pool = wanted.into_iter().flat_map(|one| generator.message(one));
    let pool = pool.collect();
    (generator.prefixes, pool)
}

struct Generator {
    rng: Rng,
    levels: [Vec<String>; LEVEL_WIDTHS.len()],
    prefixes: Vec<String>,
    known: HashSet<String>,
}

impl Generator {
    fn new() -> Self {
        let mut rng = Rng::with_seed(SEED);
        let mut word = || (0..rng.usize(2..=9)).map(|_| rng.lowercase()).collect();
        Self {
            levels: LEVEL_WIDTHS.map(|width| (0..width).map(|_| word()).collect()),
            rng,
            prefixes: Vec::new(),
            known: HashSet::new(),
        }
    }

    /// One prefix in four lies below an earlier one.
    fn add_prefix(&mut self) {
        let nested = !self.prefixes.is_empty() && self.rng.u8(..4) == 0;
        let (mut prefix, words) = if nested {
            (self.any_prefix(), self.rng.usize(1..=3))
        } else {
            (String::new(), self.rng.usize(4..=9))
        };
        for _ in 0..words {
            self.descend(&mut prefix);
        }
        if self.known.insert(prefix.clone()) {
            self.prefixes.push(prefix);
        }
    }

    fn message(&mut self, matching: bool) -> [u8; MESSAGE_SIZE] {
        let topic = if matching { self.hit() } else { self.near_miss() };
        let mut message = [0; MESSAGE_SIZE];
        message[..TOPIC_SIZE].copy_from_slice(topic.as_bytes());
        message[MESSAGE_SIZE - 1] = if matching { MATCHING } else { 0 };
        message
    }

    fn hit(&mut self) -> String {
        let prefix = self.any_prefix();
        self.complete(prefix)
    }

    /// A topic that follows a prefix for a random part of its way, so that refusing it takes work.
    fn near_miss(&mut self) -> String {
        loop {
            let mut start = self.any_prefix();
            start.truncate(self.rng.usize(..start.len()));
            let topic = self.complete(start);
            if !(1..=TOPIC_SIZE).any(|len| self.known.contains(&topic[..len])) {
                return topic;
            }
        }
    }

    fn any_prefix(&mut self) -> String {
        self.prefixes[self.rng.usize(..self.prefixes.len())].clone()
    }

    fn complete(&mut self, mut topic: String) -> String {
        while topic.len() < TOPIC_SIZE {
            self.descend(&mut topic);
        }
        topic
    }

    fn descend(&mut self, path: &mut String) {
        let depth = path.matches('/').count();
        let words = &self.levels[depth.min(self.levels.len() - 1)];
        path.push_str(&words[self.rng.usize(..words.len())]);
        path.push('/');
        path.truncate(TOPIC_SIZE);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn prefixes_nest_and_match_the_marked_half() {
        const PREFIX_COUNT: usize = 10_000;
        let (prefixes, pool) = generate(PREFIX_COUNT);
        let known: HashSet<_> = prefixes.iter().map(String::as_bytes).collect();
        let covered = |topic: &[u8]| (0..=topic.len()).any(|len| known.contains(&topic[..len]));
        assert_eq!(known.len(), PREFIX_COUNT);
        let nested = known.iter().filter(|one| covered(&one[..one.len() - 1]));
        assert!(nested.count() > PREFIX_COUNT / 10);

        let marked = |message: &[u8]| message[MESSAGE_SIZE - 1] == MATCHING;
        let messages = || pool.chunks(MESSAGE_SIZE);
        assert!(messages().all(|one| marked(one) == covered(&one[..TOPIC_SIZE])));
        assert_eq!(messages().filter(|one| marked(one)).count(), messages().count() / 2);
    }
}
