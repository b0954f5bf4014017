//! The functions of zmq_timers(3).
//!
//! **Live timers** have come from `zmq_timers_new` and are not destroyed. They are not thread-safe,
//! so no other thread uses them during a call.

use std::ffi::{c_int, c_long, c_void};
use std::time::Duration;

use super::handle::Handle;
use super::{call, status};
use crate::errno::{Errno, Outcome};
use crate::timers::Timers;

type Handler = unsafe extern "C" fn(id: c_int, argument: *mut c_void);
type TimersHandle = Handle<Timers<Callback>, 0x4657_544D>;

#[derive(Clone, Copy)]
struct Callback {
    handler: Handler,
    argument: *mut c_void,
}

/// # Safety
///
/// `pointer` must be live timers that nothing else uses during `'a`.
unsafe fn timers<'a>(pointer: *mut c_void) -> Outcome<&'a mut Timers<Callback>> {
    // SAFETY: the handle is live, and the caller has it alone.
    unsafe { TimersHandle::get(pointer, Errno::FAULT).map(|timers| &mut *timers) }
}

fn millis(count: usize) -> Duration {
    Duration::from_millis(count as u64)
}

#[unsafe(no_mangle)]
extern "C" fn zmq_timers_new() -> *mut c_void {
    TimersHandle::create(Timers::new())
}

/// # Safety
///
/// `variable` must point to a writable pointer to live timers, which must not be used afterwards.
#[unsafe(no_mangle)]
unsafe extern "C" fn zmq_timers_destroy(variable: *mut *mut c_void) -> c_int {
    // SAFETY: zmq_timers(3) forbids destroying the same timers twice.
    status(|| unsafe { TimersHandle::destroy(variable) })
}

/// # Safety
///
/// `pointer` must be live timers. It must be safe to call `handler` with `argument` until the timer
/// is cancelled.
#[unsafe(no_mangle)]
unsafe extern "C" fn zmq_timers_add(
    pointer: *mut c_void,
    interval: usize,
    handler: Option<Handler>,
    argument: *mut c_void,
) -> c_int {
    call(|| {
        // SAFETY: the timers are live. If a handler calls this, `zmq_timers_execute` holds no borrow.
        let timers = unsafe { timers(pointer) }?;
        let handler = handler.ok_or(Errno::FAULT)?;
        Ok(timers.add(millis(interval), Callback { handler, argument }))
    })
}

/// # Safety
///
/// `pointer` must be live timers.
#[unsafe(no_mangle)]
unsafe extern "C" fn zmq_timers_cancel(pointer: *mut c_void, id: c_int) -> c_int {
    // SAFETY: the timers are live. A handler may cancel its own timer, because it runs from a copy.
    status(|| unsafe { timers(pointer) }?.cancel(id))
}

/// # Safety
///
/// `pointer` must be live timers.
#[unsafe(no_mangle)]
unsafe extern "C" fn zmq_timers_set_interval(
    pointer: *mut c_void,
    id: c_int,
    interval: usize,
) -> c_int {
    // SAFETY: the timers are live, and only this call uses them.
    status(|| unsafe { timers(pointer) }?.restart(id, Some(millis(interval))).map(drop))
}

/// # Safety
///
/// `pointer` must be live timers.
#[unsafe(no_mangle)]
unsafe extern "C" fn zmq_timers_reset(pointer: *mut c_void, id: c_int) -> c_int {
    // SAFETY: the timers are live, and only this call uses them.
    status(|| unsafe { timers(pointer) }?.restart(id, None).map(drop))
}

/// # Safety
///
/// `pointer` must be live timers.
#[unsafe(no_mangle)]
unsafe extern "C" fn zmq_timers_timeout(pointer: *mut c_void) -> c_long {
    call(|| {
        // SAFETY: the timers are live, and only this call uses them.
        let Some(left) = unsafe { timers(pointer) }?.timeout() else { return Ok(-1) };
        Ok(left.as_micros().div_ceil(1000).try_into().unwrap_or(c_long::MAX))
    })
}

/// # Safety
///
/// `pointer` must be live timers. A handler may change them, but must not destroy them.
#[unsafe(no_mangle)]
unsafe extern "C" fn zmq_timers_execute(pointer: *mut c_void) -> c_int {
    status(|| {
        // SAFETY: the timers are live, and the borrow ends before any handler runs.
        let due = unsafe { timers(pointer) }?.due();
        for id in due {
            // SAFETY: the timers are borrowed afresh, because the last handler may have used them.
            let restarted = unsafe { timers(pointer) }?.restart(id, None);
            if let Ok(Callback { handler, argument }) = restarted {
                // SAFETY: the timer is not cancelled, so the contract of `zmq_timers_add` still holds.
                unsafe { handler(id, argument) };
            }
        }
        Ok(())
    })
}
