//! The calls of Aeron's C library that the benchmark makes. Nothing is closed: a worker ends by being killed.

#![allow(unsafe_code)]

use std::ffi::{CStr, CString, c_int, c_void};
use std::fs::File;
use std::ptr::null_mut;
use std::{env, mem, slice};

use anyhow::{Result, bail};
use rusteron_media_driver::bindings::*;

/// A client, and the driver if this process runs it.
pub struct Client {
    client: *mut aeron_t,
    driver: Option<*mut aeron_driver_t>,
}

/// An exclusive publication.
pub struct Publication(*mut aeron_exclusive_publication_t);

/// A subscription.
pub struct Subscription(*mut aeron_subscription_t);

/// Aeron takes its settings from the environment.
pub fn configure<'a>(settings: impl IntoIterator<Item = &'a (&'a str, &'a str)>) {
    for (name, value) in settings.into_iter().filter(|(name, _)| env::var_os(name).is_none()) {
        // SAFETY: a worker has one thread.
        unsafe { env::set_var(name, value) };
    }
}

impl Client {
    /// Connects to the driver in `folder`. The first process that uses the folder runs that driver.
    pub fn new(folder: &str) -> Result<Self> {
        configure(&[("AERON_DIR", folder)]);
        let lock = File::create(format!("{folder}.lock"))?;
        let runs_driver = lock.try_lock().is_ok();
        mem::forget(lock);
        let (mut settings, mut driver, mut context, mut client) =
            (null_mut(), null_mut(), null_mut(), null_mut());
        // SAFETY: each call gets what the one before has made, and is reached only if that succeeded.
        unsafe {
            if runs_driver {
                check(aeron_driver_context_init(&mut settings))?;
                check(aeron_driver_init(&mut driver, settings))?;
                check(aeron_driver_start(driver, true))?;
                aeron_driver_main_do_work(driver);
            }
            check(aeron_context_init(&mut context))?;
            check(aeron_context_set_use_conductor_agent_invoker(context, true))?;
            check(aeron_init(&mut client, context))?;
            check(aeron_start(client))?;
        }
        Ok(Self { client, driver: runs_driver.then_some(driver) })
    }

    /// Runs one cycle of the driver and of the client's conductor, and returns how much work they did.
    pub fn work(&self) -> c_int {
        // SAFETY: both are started, and are run by this thread alone.
        unsafe {
            self.driver.map_or(0, |driver| aeron_driver_main_do_work(driver))
                + aeron_main_do_work(self.client)
        }
    }

    /// The subscriptions that have joined a publication of this driver.
    pub fn readers(&self) -> usize {
        let (counters, mut count) = (
            // SAFETY: the client is started.
            unsafe { aeron_counters_reader(self.client) },
            0,
        );
        for id in 0..1024 {
            let (mut state, mut kind) = (0, 0);
            // SAFETY: the reader checks the id, and writes one integer each time.
            unsafe {
                aeron_counters_reader_counter_state(counters, id, &mut state);
                aeron_counters_reader_counter_type_id(counters, id, &mut kind);
            }
            count += usize::from(state == ALLOCATED && kind == SUBSCRIBER_POSITION);
        }
        count
    }

    /// Adds a publication.
    pub fn publication(&self, channel: &str, stream: i32) -> Result<Publication> {
        let (channel, mut pending) = (CString::new(channel)?, null_mut());
        // SAFETY: the channel outlives the calls, and `pending` is polled only until it has an outcome.
        unsafe {
            check(aeron_async_add_exclusive_publication(
                &mut pending,
                self.client,
                channel.as_ptr(),
                stream,
            ))?;
            self.finish(|made| aeron_async_add_exclusive_publication_poll(made, pending))
                .map(Publication)
        }
    }

    /// Adds a subscription.
    pub fn subscription(&self, channel: &str, stream: i32) -> Result<Subscription> {
        let (channel, mut pending, none) = (CString::new(channel)?, null_mut(), null_mut());
        // SAFETY: the channel outlives the calls, and `pending` is polled only until it has an outcome.
        unsafe {
            let (client, channel) = (self.client, channel.as_ptr());
            check(aeron_async_add_subscription(
                &mut pending,
                client,
                channel,
                stream,
                None,
                none,
                None,
                none,
            ))?;
            self.finish(|made| aeron_async_add_subscription_poll(made, pending)).map(Subscription)
        }
    }

    fn finish<T>(&self, poll: impl Fn(*mut *mut T) -> c_int) -> Result<*mut T> {
        let mut made = null_mut();
        while check(poll(&mut made))? == 0 {
            self.work();
        }
        Ok(made)
    }
}

const ALLOCATED: i32 = 1;
const SUBSCRIBER_POSITION: i32 = 4;

impl Publication {
    /// Whether it has the subscribers that its flow control asks for.
    pub fn is_connected(&self) -> bool {
        // SAFETY: it is open.
        unsafe { aeron_exclusive_publication_is_connected(self.0) }
    }

    /// Sends a message if there is room for it, and returns whether there was.
    #[inline]
    pub fn offer(&mut self, message: &[u8]) -> Result<bool> {
        let mut claim = aeron_buffer_claim_t::default();
        // SAFETY: it is open, and a claim that succeeds has room for the length asked for.
        unsafe {
            let position = aeron_exclusive_publication_try_claim(self.0, message.len(), &mut claim);
            if position <= AERON_PUBLICATION_CLOSED.into() {
                check(-1)?;
            }
            if position > 0 {
                claim.data.copy_from_nonoverlapping(message.as_ptr(), message.len());
                aeron_buffer_claim_commit(&mut claim);
            }
            Ok(position > 0)
        }
    }
}

impl Subscription {
    /// Shows `read` up to `most` messages where they lie, and returns their number.
    #[inline]
    pub fn poll<F: FnMut(&[u8])>(&mut self, most: usize, read: &mut F) -> Result<usize> {
        unsafe extern "C-unwind" fn show<F: FnMut(&[u8])>(
            read: *mut c_void,
            bytes: *const u8,
            len: usize,
            _: *mut aeron_header_t,
        ) {
            // SAFETY: `read` is the closure given below, and the bytes stand until this returns.
            unsafe { (*read.cast::<F>())(slice::from_raw_parts(bytes, len)) }
        }
        // SAFETY: it is open, and the closure outlives the call.
        check(unsafe {
            aeron_subscription_poll(self.0, Some(show::<F>), (&raw mut *read).cast(), most)
        })
    }
}

#[inline]
fn check(outcome: c_int) -> Result<usize> {
    if outcome < 0 {
        // SAFETY: the text is this thread's, and ends with a zero.
        bail!("Aeron: {}", unsafe { CStr::from_ptr(aeron_errmsg()) }.to_string_lossy());
    }
    Ok(outcome as usize)
}
