//! Using the buffers of large received messages again, because fresh memory costs a page fault for each page.

use std::collections::VecDeque;

use bytes::BytesMut;

const MAX_KEPT: usize = 64;
/// Beyond a few buffers of any size, those that are kept may take this much together.
const FEW: usize = 3;
const MAX_KEPT_BYTES: usize = 64 << 20;

/// Keeps a hold on buffers whose messages have been handed on. A buffer can be used again once those are dropped.
#[derive(Debug, Default)]
pub struct Recycler {
    /// The last one has been used most recently, and is the likeliest to be in the cache.
    kept: VecDeque<Kept>,
}

#[derive(Debug)]
struct Kept {
    hold: BytesMut,
    size: usize,
    /// Whether it has been kept since before the last [`Recycler::tidy`].
    is_idle: bool,
}

impl Recycler {
    /// Returns an empty buffer with a capacity of at least `len`, and at most half as much again.
    pub fn take(&mut self, len: usize) -> BytesMut {
        let is_usable = |Kept { hold, size, .. }: &mut Kept| {
            (len..=len + len / 2).contains(size) && hold.try_reclaim(*size)
        };
        let usable = self.kept.iter_mut().rposition(is_usable).and_then(|at| self.kept.remove(at));
        // An eighth more lets a new buffer serve messages whose size varies a little.
        usable.map_or_else(|| BytesMut::with_capacity(len + len / 8), |kept| kept.hold)
    }

    /// Keeps what is left of a buffer of `size` bytes after its messages have been split off.
    pub fn keep(&mut self, mut rest: BytesMut, size: usize) {
        rest.clear();
        self.kept.push_back(Kept { hold: rest, size, is_idle: false });
        let mut bytes: usize = self.kept.iter().map(|kept| kept.size).sum();
        while self.kept.len() > MAX_KEPT || (self.kept.len() > FEW && bytes > MAX_KEPT_BYTES) {
            bytes -= self.kept.pop_front().map_or(0, |kept| kept.size);
        }
    }

    /// Lets go of the buffers that have been kept since the last call. Returns whether any are left.
    pub fn tidy(&mut self) -> bool {
        self.kept.retain_mut(|kept| !std::mem::replace(&mut kept.is_idle, true));
        !self.kept.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_buffer_comes_back_only_after_its_message_is_dropped() {
        let mut recycler = Recycler::default();
        let mut buffer = recycler.take(1000);
        let size = buffer.capacity();
        buffer.resize(1000, 7);
        let message = buffer.split().freeze();
        let address = message.as_ptr();
        recycler.keep(buffer, size);
        assert_ne!(recycler.take(1000).as_ptr(), address);
        drop(message);
        assert_ne!(recycler.take(100).as_ptr(), address);
        let buffer = recycler.take(990);
        assert_eq!((buffer.as_ptr(), buffer.capacity()), (address, size));

        recycler.keep(buffer, size);
        assert_eq!([recycler.tidy(), recycler.tidy()], [true, false]);
    }
}
