//! A message's value, and the **spool**, which is a first-in, first-out queue for the values of one
//! topic.

use std::collections::{BTreeMap, VecDeque};

use bytes::Bytes;

/// A message's value. A small one is copied wherever it goes, and a large one is shared.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Value<'a> {
    Small(&'a [u8]),
    Large(&'a Bytes),
}

impl<'a> Value<'a> {
    pub(crate) fn bytes(self) -> &'a [u8] {
        match self {
            Self::Small(bytes) => bytes,
            Self::Large(bytes) => bytes,
        }
    }

    pub(crate) fn len(self) -> usize {
        self.bytes().len()
    }
}

/// A queue of values, each with a label of type `L`. Small values share one buffer, so they cost no
/// allocation.
#[derive(Debug)]
pub(crate) struct Spool<L> {
    entries: VecDeque<(L, Stored)>,
    bytes: Vec<u8>,
    /// How many bytes have been cut from the front of the buffer.
    cut: usize,
}

#[derive(Debug)]
enum Stored {
    Small { start: usize, len: u32 },
    Large(Box<Bytes>),
}

impl<L> Spool<L> {
    /// Returns the memory that a value takes in a spool.
    pub(crate) fn cost(value: Value<'_>) -> usize {
        size_of::<(L, Stored)>() + value.len()
    }

    pub(crate) fn len(&self) -> usize {
        self.entries.len()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub(crate) fn push(&mut self, label: L, value: Value<'_>) {
        let stored = match value {
            Value::Small(bytes) => {
                let start = self.cut + self.bytes.len();
                self.bytes.extend_from_slice(bytes);
                Stored::Small { start, len: bytes.len() as u32 }
            }
            Value::Large(bytes) => Stored::Large(Box::new(bytes.clone())),
        };
        // Many topics hold a single value, and would otherwise get room for four.
        if self.entries.capacity() == 0 {
            self.entries.reserve_exact(1);
        }
        self.entries.push_back((label, stored));
    }

    /// Adds the small value that `put` appends to a buffer. Returns its size.
    #[inline]
    pub(crate) fn push_with(&mut self, label: L, put: impl FnOnce(&mut Vec<u8>)) -> usize {
        let start = self.bytes.len();
        put(&mut self.bytes);
        let len = self.bytes.len() - start;
        self.entries.push_back((label, Stored::Small { start: self.cut + start, len: len as u32 }));
        len
    }

    /// Returns the small values from an index on as one slice, and their number. They end with the first that reaches `size`.
    pub(crate) fn run(&self, index: usize, size: usize) -> (&[u8], usize) {
        let (mut bytes, mut count) = (0..0, 0);
        for (_, stored) in self.entries.range(index..) {
            let &Stored::Small { start, len } = stored else { break };
            let first = if count == 0 { start - self.cut } else { bytes.start };
            bytes = first..start - self.cut + len as usize;
            count += 1;
            if bytes.len() >= size {
                break;
            }
        }
        (&self.bytes[bytes], count)
    }

    pub(crate) fn get(&self, index: usize) -> Option<(&L, Value<'_>)> {
        let (label, stored) = self.entries.get(index)?;
        let value = match *stored {
            Stored::Small { start, len } => {
                Value::Small(&self.bytes[start - self.cut..][..len as usize])
            }
            Stored::Large(ref bytes) => Value::Large(bytes),
        };
        Some((label, value))
    }

    /// Returns the number of values at the front whose labels are `earlier`.
    pub(crate) fn partition_point(&self, earlier: impl Fn(&L) -> bool) -> usize {
        self.entries.partition_point(|(label, _)| earlier(label))
    }

    /// Drops the oldest value, and gives back memory once half of it is unused.
    pub(crate) fn pop(&mut self) {
        self.pop_keeping_room();
        self.shrink();
    }

    /// Drops the oldest value, in a spool that is about to fill again. Its owner calls [`Self::shrink`] now and then.
    #[inline]
    pub(crate) fn pop_keeping_room(&mut self) {
        if let Some((_, Stored::Small { start, len })) = self.entries.pop_front() {
            let unused = start + len as usize - self.cut;
            if unused >= self.bytes.len().div_ceil(2) {
                self.bytes.drain(..unused);
                self.cut += unused;
            }
        }
    }

    /// Gives back memory if most of it is unused.
    #[inline]
    pub(crate) fn shrink(&mut self) {
        if self.bytes.capacity() > 4 * self.bytes.len() + 512 {
            self.bytes.shrink_to(2 * self.bytes.len());
        }
        if self.entries.capacity() > 4 * self.entries.len() + 8 {
            self.entries.shrink_to(2 * self.entries.len());
        }
    }
}

impl<L> Default for Spool<L> {
    fn default() -> Self {
        Self { entries: VecDeque::new(), bytes: Vec::new(), cut: 0 }
    }
}

/// The sizes of the large values in a history or a queue. The two largest do not count towards its
/// size. So one value can wait while another is being sent or read, however large they are.
#[derive(Debug, Default)]
pub(crate) struct LargeSizes(BTreeMap<usize, usize>);

impl LargeSizes {
    pub(crate) fn add(&mut self, len: usize) {
        *self.0.entry(len).or_default() += 1;
    }

    pub(crate) fn remove(&mut self, len: usize) {
        if let Some(count) = self.0.get_mut(&len) {
            *count -= 1;
            if *count == 0 {
                self.0.remove(&len);
            }
        }
    }

    /// Returns the sum of the two largest sizes, as it would be after adding a value of size
    /// `coming`.
    pub(crate) fn allowance(&self, coming: usize) -> usize {
        let mut sizes = self.0.iter().rev().flat_map(|(&len, &count)| (0..count).map(move |_| len));
        let first = sizes.next().unwrap_or(0);
        let second = sizes.next().unwrap_or(0);
        first + second.max(coming)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_spool_keeps_its_values_and_gives_back_its_memory() {
        let mut spool = Spool::default();
        let mut model = VecDeque::new();
        let mut random = fastrand::Rng::with_seed(1);
        for number in 0..20_000 {
            if random.u32(..20_000) > number {
                let value = Bytes::from(vec![number as u8; random.usize(..100)]);
                let is_large = random.u8(..10) == 0;
                spool.push(
                    number,
                    if is_large { Value::Large(&value) } else { Value::Small(&value) },
                );
                model.push_back((number, value));
            } else {
                spool.pop();
                model.pop_front();
            }
            let index = random.usize(..=model.len());
            let found = spool.get(index).map(|(label, value)| (*label, value.bytes()));
            assert_eq!(found, model.get(index).map(|(label, value)| (*label, &value[..])));
        }
        for _ in 0..model.len() {
            spool.pop();
        }
        assert!(spool.bytes.capacity() <= 512 && spool.entries.capacity() <= 8);
    }
}
