//! The subscription index: a radix tree from prefixes to values.
//!
//! A look-up visits one node for each place where stored prefixes branch, so its cost follows the
//! topic and hardly the number of prefixes. Nothing here recurses, because a peer chooses the depth.

mod byte_set;

use std::hint::black_box;
use std::mem;

use smallvec::SmallVec;

use byte_set::ByteSet;

/// How many topics [`PrefixMap::matching_each`] follows at once.
const INTERLEAVED: usize = 32;
/// Below this many prefixes, following one topic at a time is faster.
const FITS_CACHE: usize = if cfg!(test) { 40 } else { 2000 };

/// A map whose keys are matched as prefixes of a topic.
#[derive(Debug)]
pub struct PrefixMap<T> {
    root: Node<T>,
    len: usize,
    /// Whether a prefix matches only the topic that is equal to it.
    is_exact: bool,
}

#[derive(Debug)]
struct Node<T> {
    /// The bytes that follow the one that selects this node in its parent.
    label: SmallVec<[u8; 16]>,
    /// The bytes that select the children. The children are in the order of these bytes.
    keys: ByteSet,
    children: Box<[Node<T>]>,
    value: Option<T>,
}

impl<T> Default for PrefixMap<T> {
    fn default() -> Self {
        Self { root: Node::new(&[]), len: 0, is_exact: false }
    }
}

impl<T> PrefixMap<T> {
    /// An empty map in which a prefix matches only the topic that is equal to it, as a group of RADIO and DISH does.
    pub fn exact() -> Self {
        Self { root: Node::new(&[]), len: 0, is_exact: true }
    }

    /// Whether it was made by [`Self::exact`].
    pub fn is_exact(&self) -> bool {
        self.is_exact
    }

    /// The number of prefixes.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether there is no prefix.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Whether the empty prefix is there, which matches every topic.
    pub fn matches_everything(&self) -> bool {
        self.root.value.is_some() && !self.is_exact
    }

    /// Whether any prefix matches `topic`.
    #[inline]
    pub fn matches(&self, topic: &[u8]) -> bool {
        self.matching(topic).next().is_some()
    }

    /// The length and value of each prefix of `topic`, shortest first.
    #[inline]
    pub fn matching<'a>(&'a self, topic: &'a [u8]) -> impl Iterator<Item = (usize, &'a T)> {
        let step = |&(node, rest): &(&'a Node<T>, &'a [u8])| {
            let (index, rest) = node.step(rest)?;
            Some((&node.children[index], rest))
        };
        std::iter::successors(Some((&self.root, topic)), step)
            .filter(|(_, rest)| !self.is_exact || rest.is_empty())
            .filter_map(|(node, rest)| Some((topic.len() - rest.len(), node.value.as_ref()?)))
    }

    /// Calls `visit` with each topic's index, in order, and the value of each of its prefixes.
    #[inline]
    pub fn matching_each(&self, topics: &[&[u8]], mut visit: impl FnMut(usize, &T)) {
        if self.len < FITS_CACHE || self.is_exact {
            for (index, topic) in topics.iter().enumerate() {
                self.matching(topic).for_each(|(_, value)| visit(index, value));
            }
            return;
        }
        for (first, topics) in (0..).step_by(INTERLEAVED).zip(topics.chunks(INTERLEAVED)) {
            let mut found = self.walk_interleaved(topics);
            found.sort_unstable_by_key(|&(index, _)| index);
            found.into_iter().for_each(|(index, value)| visit(first + index, value));
        }
    }

    /// Looks up several topics at once. In a large tree one look-up is a chain of cache misses. This
    /// takes all of them down the tree level by level, so that their misses overlap.
    fn walk_interleaved(&self, topics: &[&[u8]]) -> SmallVec<[(usize, &T); 4 * INTERLEAVED]> {
        let mut found = SmallVec::new();
        let mut walks: [_; INTERLEAVED] = std::array::from_fn(|index| {
            (index, &self.root, *topics.get(index).unwrap_or(&&[][..]))
        });
        let mut active = topics.len();
        while active > 0 {
            for at in 0..mem::take(&mut active) {
                let (index, node, topic) = walks[at];
                let Some(rest) = node.strip_label(topic) else { continue };
                if let Some(value) = &node.value {
                    found.push((index, value));
                }
                if let Some((&key, rest)) = rest.split_first()
                    && let Some(child) = node.keys.rank(key)
                {
                    walks[active] = (index, &node.children[child], rest);
                    active += 1;
                }
            }
            // No branch depends on these loads, so all of them are in flight together.
            let nodes = || walks[..active].iter().map(|walk| walk.1);
            let fields = |node: &Node<T>| {
                node.keys.touch() ^ node.children.len() ^ usize::from(node.value.is_some())
            };
            black_box(nodes().fold(0, |all, node| all ^ fields(node)));
            black_box(nodes().fold(0, |all, node| all ^ node.label.last().unwrap_or(&0)));
        }
        found
    }

    /// Returns the value of exactly `prefix`.
    pub fn get_mut(&mut self, mut prefix: &[u8]) -> Option<&mut T> {
        let mut node = &mut self.root;
        while !prefix.is_empty() {
            let (index, rest) = node.step(prefix)?;
            node = &mut node.children[index];
            prefix = rest;
        }
        node.value.as_mut()
    }

    /// Returns the value of `prefix`, and inserts the default if the prefix is new.
    pub fn entry(&mut self, mut prefix: &[u8]) -> &mut T
    where
        T: Default,
    {
        let mut node = &mut self.root;
        while let Some((&key, rest)) = prefix.split_first() {
            let index =
                node.keys.rank(key).unwrap_or_else(|| node.insert_child(key, Node::new(rest)));
            node = &mut node.children[index];
            let common = node.label.iter().zip(rest).take_while(|(a, b)| a == b).count();
            if common < node.label.len() {
                node.split(common);
            }
            prefix = &rest[common..];
        }
        self.len += usize::from(node.value.is_none());
        node.value.get_or_insert_default()
    }

    /// Removes exactly `prefix`, and the nodes that only it needed.
    pub fn remove(&mut self, mut prefix: &[u8]) -> Option<T> {
        let mut parent = &mut self.root;
        let mut parent_is_root = true;
        let value = loop {
            if prefix.is_empty() {
                break parent.value.take()?;
            }
            let (index, rest) = parent.step(prefix)?;
            if !rest.is_empty() {
                parent = &mut parent.children[index];
                parent_is_root = false;
                prefix = rest;
                continue;
            }
            let value = parent.children[index].value.take()?;
            parent.prune(index);
            if !parent_is_root {
                parent.merge_with_only_child();
            }
            break value;
        };
        self.len -= 1;
        Some(value)
    }

    /// Calls `visit` with every prefix.
    pub fn for_each(&self, mut visit: impl FnMut(&[u8])) {
        let mut prefix = Vec::new();
        let mut stack = vec![(&self.root, 0, None)];
        while let Some((node, depth, key)) = stack.pop() {
            prefix.truncate(depth);
            prefix.extend(key);
            prefix.extend_from_slice(&node.label);
            if node.value.is_some() {
                visit(&prefix);
            }
            let children = node.children.iter().zip(node.keys.iter());
            let first = stack.len();
            stack.extend(children.map(|(child, key)| (child, prefix.len(), Some(key))));
            // The prefixes are to come in their order, and the stack gives the last first.
            stack[first..].reverse();
        }
    }
}

impl<T> Drop for PrefixMap<T> {
    fn drop(&mut self) {
        let mut nodes = mem::take(&mut self.root.children).into_vec();
        while let Some(node) = nodes.pop() {
            nodes.extend(node.children);
        }
    }
}

impl<T> Node<T> {
    fn new(label: &[u8]) -> Self {
        Self {
            label: SmallVec::from_slice(label),
            keys: ByteSet::default(),
            children: Box::default(),
            value: None,
        }
    }

    /// What is left of `topic` after this node's label.
    #[inline]
    fn strip_label<'t>(&self, topic: &'t [u8]) -> Option<&'t [u8]> {
        // Many inner nodes have no label, and a call to `memcmp` would cost more than the step.
        if self.label.is_empty() { Some(topic) } else { topic.strip_prefix(&self.label[..]) }
    }

    /// The child that `topic` passes through whole, and what is left of the topic after it.
    #[inline]
    fn step<'t>(&self, topic: &'t [u8]) -> Option<(usize, &'t [u8])> {
        let (&key, rest) = topic.split_first()?;
        let index = self.keys.rank(key)?;
        Some((index, self.children[index].strip_label(rest)?))
    }

    fn insert_child(&mut self, key: u8, child: Self) -> usize {
        let index = self.keys.insert(key);
        let mut children = mem::take(&mut self.children).into_vec();
        children.reserve_exact(1);
        children.insert(index, child);
        self.children = children.into();
        index
    }

    fn remove_child(&mut self, index: usize) -> (u8, Self) {
        let mut children = mem::take(&mut self.children).into_vec();
        let child = children.remove(index);
        self.children = children.into();
        (self.keys.remove(index), child)
    }

    /// Moves this node down, below a new one that has the first `at` bytes of its label.
    fn split(&mut self, at: usize) {
        let upper = Self::new(&self.label[..at]);
        let mut lower = mem::replace(self, upper);
        let key = lower.label[at];
        lower.label = SmallVec::from_slice(&lower.label[at + 1..]);
        self.insert_child(key, lower);
    }

    /// Removes or merges the child at `index`, which has just lost its value.
    fn prune(&mut self, index: usize) {
        if !self.children[index].children.is_empty() {
            return self.children[index].merge_with_only_child();
        }
        self.remove_child(index);
    }

    fn merge_with_only_child(&mut self) {
        if self.value.is_some() || self.children.len() != 1 {
            return;
        }
        let (key, mut child) = self.remove_child(0);
        child.label = [&self.label[..], &[key], &child.label].concat().into();
        *self = child;
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    type Model = BTreeMap<Vec<u8>, u32>;

    #[derive(Debug, Clone)]
    enum Operation {
        Insert(Vec<u8>),
        Remove(Vec<u8>),
        Match(Vec<u8>),
    }

    /// Words whose letters are spread over all byte values. A small alphabet gives deep trees, and a
    /// large one wide nodes.
    fn word(alphabet: u8) -> impl Strategy<Value = Vec<u8>> {
        vec((0..alphabet).prop_map(move |letter| letter * (255 / alphabet)), 0..7)
    }

    /// Some operations, and topics to match after them.
    fn case() -> impl Strategy<Value = (Vec<Operation>, Vec<Vec<u8>>)> {
        proptest::sample::select(&[2, 3, 40]).prop_flat_map(|alphabet| {
            let operation = prop_oneof![
                word(alphabet).prop_map(Operation::Insert),
                word(alphabet).prop_map(Operation::Remove),
                word(alphabet).prop_map(Operation::Match),
            ];
            (vec(operation, 0..1000), vec(word(alphabet), 0..100))
        })
    }

    /// Returns the length and the value of each prefix of `topic`, shortest first.
    fn matching(model: &Model, topic: &[u8]) -> Vec<(usize, u32)> {
        (0..=topic.len()).filter_map(|len| Some((len, *model.get(&topic[..len])?))).collect()
    }

    proptest! {
        #![proptest_config(crate::seeded_cases(150))]

        #[test]
        fn agrees_with_a_plain_map((operations, topics) in case()) {
            check_against_model(operations, &topics);
        }
    }

    fn check_against_model(operations: Vec<Operation>, topics: &[Vec<u8>]) {
        let mut map = PrefixMap::<u32>::default();
        let mut model = Model::new();
        for operation in operations {
            match operation {
                Operation::Insert(key) => {
                    *map.entry(&key) += 1;
                    *model.entry(key).or_default() += 1;
                }
                Operation::Remove(key) => {
                    assert_eq!(map.get_mut(&key), model.get_mut(&key));
                    assert_eq!(map.remove(&key), model.remove(&key));
                }
                Operation::Match(topic) => {
                    let found = map.matching(&topic).map(|(len, value)| (len, *value));
                    assert_eq!(Vec::from_iter(found), matching(&model, &topic));
                }
            }
            assert_eq!(map.len(), model.len());
        }

        let topics = Vec::from_iter(topics.iter().map(Vec::as_slice));
        let mut found = Vec::new();
        map.matching_each(&topics, |index, value| found.push((index, *value)));
        assert!(found.is_sorted_by_key(|(index, _)| index));
        let mut expected = Vec::new();
        for (index, topic) in topics.iter().enumerate() {
            expected.extend(matching(&model, topic).into_iter().map(|(_, value)| (index, value)));
        }
        found.sort();
        expected.sort();
        assert_eq!(found, expected);

        let mut keys = Vec::new();
        map.for_each(|key| keys.push(key.to_vec()));
        keys.sort();
        assert!(keys.iter().eq(model.keys()));
        for key in &keys {
            assert!(map.remove(key).is_some());
        }
        assert!(map.root.children.is_empty(), "nodes are left behind");
    }

    #[test]
    fn a_deep_chain_does_not_overflow_the_stack() {
        let work = || {
            let mut map = PrefixMap::<()>::default();
            let topic = [b'a'; 3000];
            (0..=topic.len()).for_each(|len| *map.entry(&topic[..len]) = ());
            map.matching(&topic).count()
        };
        let thread = std::thread::Builder::new().stack_size(64 * 1024).spawn(work).unwrap();
        assert_eq!(thread.join().unwrap(), 3001);
    }
}
