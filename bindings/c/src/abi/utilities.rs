//! Keys, timers, counters, stopwatches and threads.

use std::ffi::{c_char, c_int, c_long, c_uint, c_ulong, c_void};
use std::mem::MaybeUninit;
use std::sync::atomic::{AtomicI32, Ordering};
use std::time::{Duration, Instant};
use std::{io, ptr};

use fanwire_zmtp::{curve, z85};

use super::{Held, bytes, call, status, text, write};
use crate::errno::{Errno, Outcome};
use crate::timers::Timers;

type Handler = (unsafe extern "C" fn(c_int, *mut c_void), *mut c_void);
type HeldTimers = Held<Timers<Handler>, 0x4657_544D>;
type HeldCounter = Held<AtomicI32, 0x4657_434E>;
type HeldWatch = Held<Instant, 0x4657_5357>;
type HeldThread = Held<libc::pthread_t, 0x4657_5448>;

unsafe fn put_z85(bytes: &[u8], place: *mut c_char) -> Outcome {
    let text = z85::encode(bytes).ok_or(Errno::INVALID)? + "\0";
    unsafe { write(text.as_bytes(), place.cast()) }
}

unsafe fn take_z85(pointer: *const c_char) -> Outcome<Vec<u8>> {
    z85::decode(unsafe { text(pointer) }?.as_bytes()).ok_or(Errno::INVALID)
}

unsafe fn timers<'a>(pointer: *mut c_void) -> Outcome<&'a mut Timers<Handler>> {
    unsafe { HeldTimers::find(pointer, Errno::FAULT).map(|timers| &mut *timers) }
}

unsafe fn count(pointer: *mut c_void, change: impl FnOnce(&AtomicI32) -> c_int) -> c_int {
    call(|| unsafe { HeldCounter::find(pointer, Errno::FAULT).map(|counter| change(&*counter)) })
}

fn millis(count: usize) -> Duration {
    Duration::from_millis(count as u64)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn zmq_z85_encode(
    place: *mut c_char,
    data: *const c_void,
    len: usize,
) -> *mut c_char {
    call(|| unsafe { put_z85(bytes(data, len)?, place).map(|()| place) })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn zmq_z85_decode(place: *mut c_void, text: *const c_char) -> *mut c_void {
    call(|| unsafe { write(&take_z85(text)?, place).map(|()| place) })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn zmq_curve_keypair(public: *mut c_char, secret: *mut c_char) -> c_int {
    status(|| unsafe {
        let mut key = curve::Key::default();
        getrandom::fill(&mut key).map_err(io::Error::from)?;
        put_z85(&curve::public_key(&key), public).and(put_z85(&key, secret))
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn zmq_curve_public(public: *mut c_char, secret: *const c_char) -> c_int {
    status(|| unsafe {
        let key = take_z85(secret)?.try_into().map_err(|_| Errno::INVALID)?;
        put_z85(&curve::public_key(&key), public)
    })
}

#[unsafe(no_mangle)]
extern "C" fn zmq_timers_new() -> *mut c_void {
    HeldTimers::give(Timers::new())
}

#[unsafe(no_mangle)]
unsafe extern "C" fn zmq_timers_destroy(pointer: *mut *mut c_void) -> c_int {
    status(|| unsafe { HeldTimers::destroy(pointer) })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn zmq_timers_add(
    pointer: *mut c_void,
    interval: usize,
    handler: Option<unsafe extern "C" fn(c_int, *mut c_void)>,
    argument: *mut c_void,
) -> c_int {
    call(|| {
        Ok(unsafe { timers(pointer) }?
            .add(millis(interval), (handler.ok_or(Errno::FAULT)?, argument)))
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn zmq_timers_cancel(pointer: *mut c_void, id: c_int) -> c_int {
    status(|| unsafe { timers(pointer) }?.cancel(id))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn zmq_timers_set_interval(
    pointer: *mut c_void,
    id: c_int,
    interval: usize,
) -> c_int {
    status(|| unsafe { timers(pointer) }?.restart(id, Some(millis(interval))).map(drop))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn zmq_timers_reset(pointer: *mut c_void, id: c_int) -> c_int {
    status(|| unsafe { timers(pointer) }?.restart(id, None).map(drop))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn zmq_timers_timeout(pointer: *mut c_void) -> c_long {
    call(|| {
        Ok(unsafe { timers(pointer) }?
            .timeout()
            .map_or(-1, |left| left.as_micros().div_ceil(1000).try_into().unwrap_or(c_long::MAX)))
    })
}

/// A handler may change the timers, so they are looked up afresh for each.
#[unsafe(no_mangle)]
unsafe extern "C" fn zmq_timers_execute(pointer: *mut c_void) -> c_int {
    status(|| unsafe {
        for id in timers(pointer)?.due() {
            if let Ok((handler, argument)) = timers(pointer)?.restart(id, None) {
                handler(id, argument);
            }
        }
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn zmq_atomic_counter_new() -> *mut c_void {
    HeldCounter::give(AtomicI32::new(0))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn zmq_atomic_counter_set(pointer: *mut c_void, value: c_int) {
    unsafe { count(pointer, |counter| counter.swap(value, Ordering::AcqRel)) };
}

/// Returns the value before.
#[unsafe(no_mangle)]
unsafe extern "C" fn zmq_atomic_counter_inc(pointer: *mut c_void) -> c_int {
    unsafe { count(pointer, |counter| counter.fetch_add(1, Ordering::AcqRel)) }
}

/// Returns whether anything is left.
#[unsafe(no_mangle)]
unsafe extern "C" fn zmq_atomic_counter_dec(pointer: *mut c_void) -> c_int {
    unsafe { count(pointer, |counter| (counter.fetch_sub(1, Ordering::AcqRel) != 1).into()) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn zmq_atomic_counter_value(pointer: *mut c_void) -> c_int {
    unsafe { count(pointer, |counter| counter.load(Ordering::Acquire)) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn zmq_atomic_counter_destroy(pointer: *mut *mut c_void) {
    let _ = unsafe { HeldCounter::destroy(pointer) };
}

#[unsafe(no_mangle)]
extern "C" fn zmq_stopwatch_start() -> *mut c_void {
    HeldWatch::give(Instant::now())
}

#[unsafe(no_mangle)]
unsafe extern "C" fn zmq_stopwatch_intermediate(pointer: *mut c_void) -> c_ulong {
    unsafe {
        HeldWatch::find(pointer, Errno::FAULT)
            .map_or(0, |start| (*start).elapsed().as_micros() as c_ulong)
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn zmq_stopwatch_stop(pointer: *mut c_void) -> c_ulong {
    unsafe { HeldWatch::take(pointer, Errno::FAULT) }
        .map_or(0, |start| start.elapsed().as_micros() as c_ulong)
}

#[unsafe(no_mangle)]
extern "C" fn zmq_sleep(seconds: c_int) {
    unsafe { libc::sleep(seconds.max(0) as c_uint) };
}

/// The thread runs no Rust, so it has C's size of stack, and may end by `pthread_exit`. Its function
/// really returns nothing, and nobody looks at that result.
#[unsafe(no_mangle)]
unsafe extern "C" fn zmq_threadstart(
    work: Option<extern "C" fn(*mut c_void) -> *mut c_void>,
    argument: *mut c_void,
) -> *mut c_void {
    call(|| {
        let (work, mut thread) = (work.ok_or(Errno::FAULT)?, MaybeUninit::uninit());
        match unsafe { libc::pthread_create(thread.as_mut_ptr(), ptr::null(), work, argument) } {
            0 => Ok(HeldThread::give(unsafe { thread.assume_init() })),
            errno => Err(Errno(errno)),
        }
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn zmq_threadclose(pointer: *mut c_void) {
    if let Ok(thread) = unsafe { HeldThread::take(pointer, Errno::FAULT) } {
        unsafe { libc::pthread_join(thread, ptr::null_mut()) };
    }
}
