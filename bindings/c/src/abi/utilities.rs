//! Atomic counters, stopwatches, sleeping and threads.
//!
//! A **live** counter, stopwatch or thread has come from the function that creates it, and has not
//! been destroyed, stopped or closed.

use std::ffi::{c_int, c_uint, c_ulong, c_void};
use std::mem::MaybeUninit;
use std::ptr;
use std::sync::atomic::{AtomicI32, Ordering};
use std::time::Instant;

use super::call;
use super::handle::Handle;
use crate::errno::Errno;

type CounterHandle = Handle<AtomicI32, 0x4657_434E>;
type StopwatchHandle = Handle<Instant, 0x4657_5357>;
type ThreadHandle = Handle<libc::pthread_t, 0x4657_5448>;

/// # Safety
///
/// `pointer` must be a live counter.
unsafe fn with_counter(pointer: *mut c_void, operation: impl FnOnce(&AtomicI32) -> c_int) -> c_int {
    // SAFETY: the handle is live. Threads may share it, because its value is atomic.
    call(|| unsafe {
        CounterHandle::get(pointer, Errno::FAULT).map(|counter| operation(&*counter))
    })
}

#[unsafe(no_mangle)]
extern "C" fn zmq_atomic_counter_new() -> *mut c_void {
    CounterHandle::create(AtomicI32::new(0))
}

/// # Safety
///
/// `pointer` must be a live counter.
#[unsafe(no_mangle)]
unsafe extern "C" fn zmq_atomic_counter_set(pointer: *mut c_void, value: c_int) {
    // SAFETY: the counter is live.
    unsafe { with_counter(pointer, |counter| counter.swap(value, Ordering::AcqRel)) };
}

/// Returns the previous value.
///
/// # Safety
///
/// `pointer` must be a live counter.
#[unsafe(no_mangle)]
unsafe extern "C" fn zmq_atomic_counter_inc(pointer: *mut c_void) -> c_int {
    // SAFETY: the counter is live.
    unsafe { with_counter(pointer, |counter| counter.fetch_add(1, Ordering::AcqRel)) }
}

/// Returns 1 unless the counter has reached zero.
///
/// # Safety
///
/// `pointer` must be a live counter.
#[unsafe(no_mangle)]
unsafe extern "C" fn zmq_atomic_counter_dec(pointer: *mut c_void) -> c_int {
    // SAFETY: the counter is live. The thread that brings it to zero may destroy it at once, and no
    // other thread touches it after its own subtraction.
    unsafe { with_counter(pointer, |counter| (counter.fetch_sub(1, Ordering::AcqRel) != 1).into()) }
}

/// # Safety
///
/// `pointer` must be a live counter.
#[unsafe(no_mangle)]
unsafe extern "C" fn zmq_atomic_counter_value(pointer: *mut c_void) -> c_int {
    // SAFETY: the counter is live.
    unsafe { with_counter(pointer, |counter| counter.load(Ordering::Acquire)) }
}

/// # Safety
///
/// `variable` must point to a writable pointer to a live counter, which no thread uses any more.
#[unsafe(no_mangle)]
unsafe extern "C" fn zmq_atomic_counter_destroy(variable: *mut *mut c_void) {
    // SAFETY: the program gives the counter up, and expects its variable to become null.
    let _ = unsafe { CounterHandle::destroy(variable) };
}

#[unsafe(no_mangle)]
extern "C" fn zmq_stopwatch_start() -> *mut c_void {
    StopwatchHandle::create(Instant::now())
}

/// # Safety
///
/// `pointer` must be a live stopwatch.
#[unsafe(no_mangle)]
unsafe extern "C" fn zmq_stopwatch_intermediate(pointer: *mut c_void) -> c_ulong {
    // SAFETY: the handle is live, and its value never changes.
    let start = unsafe { StopwatchHandle::get(pointer, Errno::FAULT).map(|start| *start) };
    start.map_or(0, micros_since)
}

/// # Safety
///
/// `pointer` must be a live stopwatch, and must not be used afterwards.
#[unsafe(no_mangle)]
unsafe extern "C" fn zmq_stopwatch_stop(pointer: *mut c_void) -> c_ulong {
    // SAFETY: the program gives the stopwatch up.
    unsafe { StopwatchHandle::take(pointer, Errno::FAULT) }.map_or(0, micros_since)
}

fn micros_since(start: Instant) -> c_ulong {
    start.elapsed().as_micros() as c_ulong
}

#[unsafe(no_mangle)]
extern "C" fn zmq_sleep(seconds: c_int) {
    // SAFETY: `sleep` has no precondition. Unlike Rust's, it ends at a signal, as libzmq's does.
    unsafe { libc::sleep(seconds.max(0) as c_uint) };
}

/// The thread runs no Rust code, so it has C's stack size and may end by `pthread_exit`.
///
/// # Safety
///
/// It must be safe to call `work` with `argument` on a new thread.
#[unsafe(no_mangle)]
unsafe extern "C" fn zmq_threadstart(
    work: Option<extern "C" fn(*mut c_void) -> *mut c_void>,
    argument: *mut c_void,
) -> *mut c_void {
    call(|| {
        let work = work.ok_or(Errno::FAULT)?;
        let mut thread = MaybeUninit::uninit();
        // SAFETY: the program vouches for the function and its argument. The function really returns
        // `void`, so the thread's result is whatever a register holds, and nobody reads it.
        match unsafe { libc::pthread_create(thread.as_mut_ptr(), ptr::null(), work, argument) } {
            // SAFETY: on success, `pthread_create` has stored the thread's id.
            0 => Ok(ThreadHandle::create(unsafe { thread.assume_init() })),
            errno => Err(Errno(errno)),
        }
    })
}

/// # Safety
///
/// `pointer` must be a live thread that has not detached itself, and must not be used afterwards.
#[unsafe(no_mangle)]
unsafe extern "C" fn zmq_threadclose(pointer: *mut c_void) {
    // SAFETY: the program gives the handle up.
    if let Ok(thread) = unsafe { ThreadHandle::take(pointer, Errno::FAULT) } {
        // SAFETY: the thread is joinable, and is joined only once because its handle is gone.
        unsafe { libc::pthread_join(thread, ptr::null_mut()) };
    }
}
