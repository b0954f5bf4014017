//! Cutting a run of messages into the stretches that each filtering peer wants.

use std::mem;
use std::ops::Range;

use fanwire_zmtp::{PrefixMap, frame};
use smallvec::SmallVec;

/// So many messages are matched at a time.
const GROUP: usize = 32;

/// The keys of the peers that want each prefix, other than the empty one, in order.
pub(super) type Index = PrefixMap<SmallVec<[u32; 2]>>;

/// Neighbouring messages of a run.
#[derive(Debug, Default, Clone)]
pub(super) struct Stretch {
    pub(super) bytes: Range<usize>,
    pub(super) messages: usize,
}

/// Scratch space, kept between runs so that none allocates.
#[derive(Debug, Default)]
pub(in crate::engine) struct Stretches {
    /// By peer key, the stretch that the next message may still extend.
    open: Vec<Stretch>,
    /// The peers that have one.
    touched: Vec<usize>,
    /// Stretches that an unwanted message has ended, with their peers.
    pub(super) ended: Vec<(usize, Stretch)>,
}

impl Stretches {
    /// Matches some messages of `run` from `start` on, and returns where they end.
    pub(super) fn advance(&mut self, index: &Index, run: &[u8], start: usize) -> usize {
        let (mut topics, mut bounds, mut count) = ([&[][..]; GROUP], [start; GROUP + 1], 0);
        for message in frame::messages(&run[start..]).take(GROUP) {
            (topics[count], bounds[count + 1]) =
                (message.first, bounds[count] + message.bytes.len());
            count += 1;
        }
        index.matching_each(&topics[..count], |at, keys| {
            keys.iter().for_each(|&key| self.add(key as usize, bounds[at]..bounds[at + 1]));
        });
        bounds[count]
    }

    /// Once a run of `len` bytes is matched, the peers that want all of it.
    pub(super) fn whole(&self, len: usize) -> impl Iterator<Item = usize> {
        self.touched.iter().copied().filter(move |&key| self.open[key].bytes.len() == len)
    }

    /// Takes some peer's last stretch, once the whole run is matched.
    pub(super) fn pop_last(&mut self) -> Option<(usize, Stretch)> {
        self.touched.pop().map(|key| (key, mem::take(&mut self.open[key])))
    }

    #[inline]
    fn add(&mut self, key: usize, message: Range<usize>) {
        if key >= self.open.len() {
            self.open.resize(key + 1, Stretch::default());
        }
        let open = &mut self.open[key];
        if open.messages > 0 && open.bytes.end == message.start {
            (open.bytes.end, open.messages) = (message.end, open.messages + 1);
        } else if open.bytes.end != message.end {
            // Else another of the peer's prefixes has matched this message already.
            match mem::replace(open, Stretch { bytes: message, messages: 1 }) {
                Stretch { messages: 0, .. } => self.touched.push(key),
                ended => self.ended.push((key, ended)),
            }
        }
    }
}
