//! A set of bytes that tells a member's place in order without a search.

#[derive(Debug, Default)]
pub(super) struct ByteSet {
    words: [u64; 4],
    /// The number of members in the words before each.
    before: [u8; 4],
}

impl ByteSet {
    /// Returns how many members are smaller than `byte`, or `None` if it is not a member.
    #[inline]
    pub(super) fn rank(&self, byte: u8) -> Option<usize> {
        let (word, bit) = place(byte);
        let smaller = (self.words[word] & (bit - 1)).count_ones() as usize;
        (self.words[word] & bit != 0).then_some(usize::from(self.before[word]) + smaller)
    }

    /// Reads from both ends of the set, which brings it into the cache.
    #[inline]
    pub(super) fn touch(&self) -> usize {
        usize::from(self.before[3]) ^ self.words[0] as usize
    }

    /// Adds a byte that is not a member, and returns its rank.
    pub(super) fn insert(&mut self, byte: u8) -> usize {
        self.flip(byte);
        self.rank(byte).expect("it was not a member")
    }

    /// Removes the member of the given rank, and returns it.
    pub(super) fn remove(&mut self, rank: usize) -> u8 {
        let byte = self.iter().nth(rank).expect("the rank is a member's");
        self.flip(byte);
        byte
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = u8> {
        self.words.into_iter().zip([0, 64, 128, 192]).flat_map(|(mut word, base)| {
            std::iter::from_fn(move || {
                let bit = (word != 0).then(|| word.trailing_zeros() as u8)?;
                word &= word - 1;
                Some(base + bit)
            })
        })
    }

    fn flip(&mut self, byte: u8) {
        let (word, bit) = place(byte);
        self.words[word] ^= bit;
        for word in 1..4 {
            self.before[word] = self.before[word - 1] + self.words[word - 1].count_ones() as u8;
        }
    }
}

#[inline]
fn place(byte: u8) -> (usize, u64) {
    (usize::from(byte / 64), 1 << (byte % 64))
}
