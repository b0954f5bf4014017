//! The time that requests and replies are stamped with.

use std::cell::Cell;
use std::time::SystemTime;

use fanwire_sys::ticks::Ticks;

thread_local! {
    static LAST_READING: Cell<Option<(Ticks, SystemTime)>> = const { Cell::new(None) };
}

/// Returns the time to within half a millisecond. That costs less than asking the system each time.
#[inline]
pub(crate) fn now() -> SystemTime {
    let ticks = Ticks::now();
    match LAST_READING.get() {
        Some((then, time)) if ticks.is_soon_after(then) => time,
        _ => {
            let time = SystemTime::now();
            LAST_READING.set(Some((ticks, time)));
            time
        }
    }
}
