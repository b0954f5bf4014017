//! The pointer that a program gives along with a callback.

use std::cell::Cell;
use std::ffi::c_void;
use std::sync::{Arc, Condvar, Mutex, PoisonError};

/// Frees a callback's context. It is called exactly once, after the callback's last call, and also if the call that was
/// given it fails. It may be NULL.
pub type Release = Option<unsafe extern "C" fn(context: *mut c_void)>;

thread_local! {
    static IS_IN_CALLBACK: Cell<bool> = const { Cell::new(false) };
}

/// Counts a node's contexts that have yet to be released.
#[derive(Debug, Default)]
pub(crate) struct Contexts {
    count: Mutex<usize>,
    released: Condvar,
}

/// Releases the program's pointer when it is dropped.
#[derive(Debug)]
pub(crate) struct Context {
    pointer: *mut c_void,
    release: Release,
    counter: Option<Arc<Contexts>>,
}

// SAFETY: the header says that callbacks run on other threads.
unsafe impl Send for Context {}

impl Contexts {
    /// Waits until all are released. A callback does not wait, because it could be waiting for itself.
    pub(crate) fn wait(&self) {
        if !IS_IN_CALLBACK.get() {
            let count = self.count.lock().unwrap_or_else(PoisonError::into_inner);
            drop(self.released.wait_while(count, |count| *count > 0));
        }
    }
}

impl Context {
    pub(crate) unsafe fn new(pointer: *mut c_void, release: Release) -> Self {
        Self { pointer, release, counter: None }
    }

    pub(crate) fn count_in(&mut self, contexts: &Arc<Contexts>) {
        *contexts.count.lock().unwrap_or_else(PoisonError::into_inner) += 1;
        self.counter = Some(Arc::clone(contexts));
    }

    /// Runs one of the program's functions, which takes the pointer.
    #[inline]
    pub(crate) fn call(&self, function: impl FnOnce(*mut c_void)) {
        let was_in_callback = IS_IN_CALLBACK.replace(true);
        function(self.pointer);
        IS_IN_CALLBACK.set(was_in_callback);
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        if let Some(release) = self.release {
            // SAFETY: the program has given this function for this pointer.
            self.call(|pointer| unsafe { release(pointer) });
        }
        if let Some(contexts) = &self.counter {
            *contexts.count.lock().unwrap_or_else(PoisonError::into_inner) -= 1;
            contexts.released.notify_all();
        }
    }
}
