//! The processor's own counter of time. Reading it costs a third of what the system's clock does, which
//! matters where it is read for every message.

/// A reading of the counter. It only tells whether a moment was recent.
#[derive(Debug, Clone, Copy, Default)]
pub struct Ticks(u64);

impl Ticks {
    /// The present moment.
    #[inline]
    pub fn now() -> Self {
        Self(arch::read())
    }

    /// Whether this is less than half a millisecond after `earlier`. It may say no for a shorter time.
    #[inline]
    pub fn is_soon_after(self, earlier: Self) -> bool {
        self.0.wrapping_sub(earlier.0) < arch::half_a_millisecond()
    }
}

#[cfg(target_arch = "x86_64")]
mod arch {
    #[inline]
    pub(super) fn read() -> u64 {
        // SAFETY: every x86-64 processor has this instruction, and it touches no memory.
        unsafe { std::arch::x86_64::_rdtsc() }
    }

    /// The counter runs at the processor's nominal frequency, which is at least 1 GHz.
    pub(super) const fn half_a_millisecond() -> u64 {
        500_000
    }
}

#[cfg(not(target_arch = "x86_64"))]
mod arch {
    use std::sync::LazyLock;
    use std::time::Instant;

    pub(super) fn read() -> u64 {
        static START: LazyLock<Instant> = LazyLock::new(Instant::now);
        START.elapsed().as_nanos() as u64
    }

    pub(super) const fn half_a_millisecond() -> u64 {
        500_000
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn half_a_millisecond_is_not_soon_and_neither_is_the_past() {
        let before = Ticks::now();
        std::thread::sleep(Duration::from_micros(500));
        let after = Ticks::now();
        assert!(
            after.is_soon_after(after)
                && !after.is_soon_after(before)
                && !before.is_soon_after(after)
        );
    }
}
