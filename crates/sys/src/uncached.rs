//! Copying into memory that is not in the cache.
//!
//! An ordinary store first fetches the line that it overwrites. Streaming stores do not, so they fill cold memory
//! about twice as fast. They are slower for memory that is in the cache, and leave none of the copy there.

/// Copies `from` to `to`, which must be as long.
#[cfg(target_arch = "x86_64")]
pub(crate) fn copy(to: &mut [u8], from: &[u8]) {
    use std::arch::x86_64::{__m128i, _mm_loadu_si128, _mm_sfence, _mm_stream_si128};

    assert_eq!(to.len(), from.len());
    // SAFETY: any bytes are a valid vector.
    let (head, vectors, tail) = unsafe { to.align_to_mut::<__m128i>() };
    let (from_head, rest) = from.split_at(head.len());
    let (from_vectors, from_tail) = rest.split_at(size_of_val(vectors));
    head.copy_from_slice(from_head);
    tail.copy_from_slice(from_tail);
    // SAFETY: each load and store covers one whole element, and the stores are aligned. The fence orders them
    // before any other access to that memory.
    unsafe {
        for (to, from) in vectors.iter_mut().zip(from_vectors.as_chunks::<16>().0) {
            _mm_stream_si128(to, _mm_loadu_si128(from.as_ptr().cast()));
        }
        _mm_sfence();
    }
}

/// Arm's cores notice by themselves when whole lines are overwritten.
#[cfg(not(target_arch = "x86_64"))]
pub(crate) fn copy(to: &mut [u8], from: &[u8]) {
    to.copy_from_slice(from);
}

#[cfg(test)]
mod tests {
    #[test]
    fn exactly_the_given_bytes_are_copied_at_every_alignment() {
        let from = Vec::from_iter(1..=100);
        for (start, len) in (0..17).flat_map(|start| (0..70).map(move |len| (start, len))) {
            let (mut to, mut expected) = ([0; 100], [0; 100]);
            super::copy(&mut to[start..][..len], &from[3..][..len]);
            expected[start..][..len].copy_from_slice(&from[3..][..len]);
            assert_eq!(to, expected);
        }
    }
}
