//! How a call fails: its status, and the text that goes with it.

use std::cell::RefCell;
use std::ffi::{CString, c_char};
use std::panic::{AssertUnwindSafe, catch_unwind};

use fanwire::Error;

/// The outcome of a call. Later releases may add others.
#[repr(C)]
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[expect(clippy::enum_variant_names, reason = "C has one namespace")]
pub enum Status {
    FanwireOk = 0,
    /// An argument, a setting or a key is wrong or over a limit.
    FanwireInvalid,
    /// The timeout has passed. A request may have been run.
    FanwireTimeout,
    /// The node is closed, or the subscription has been withdrawn.
    FanwireClosed,
    /// The topic is not registered for publishing.
    FanwireNotRegistered,
    /// There is no such subscription or server.
    FanwireNotSubscribed,
    /// No node serves the topic.
    FanwireNoServer,
    /// The server's handler has failed.
    FanwireHandlerFailed,
    /// The server has died, closed or been cut off without an answer. It may have run the request.
    FanwireServerGone,
    /// The host cannot provide an address, an interface or a resource.
    FanwireUnavailable,
    /// The node was made before fork, and this is the child.
    FanwireForked,
    /// Fanwire has met a fault of its own.
    FanwireInternal,
}

thread_local! {
    static LAST_ERROR: RefCell<CString> = RefCell::default();
}

/// Returns why this thread's last failed call has failed. The text lasts until another of its calls fails.
#[unsafe(no_mangle)]
pub extern "C" fn fanwire_last_error() -> *const c_char {
    LAST_ERROR.try_with(|text| text.borrow().as_ptr()).unwrap_or(c"".as_ptr())
}

/// Runs the body of an exported function, and turns an error or a panic into a status.
#[inline]
pub(crate) fn guard(work: impl FnOnce() -> Result<(), Error>) -> Status {
    match catch_unwind(AssertUnwindSafe(work)) {
        Ok(Ok(())) => Status::FanwireOk,
        Ok(Err(error)) => report(&error),
        Err(_) => remember(Status::FanwireInternal, "Fanwire has met a fault of its own"),
    }
}

/// Makes this the thread's last error, and returns its status.
#[cold]
pub(crate) fn report(error: &Error) -> Status {
    let status = match error {
        Error::Timeout | Error::Full => Status::FanwireTimeout,
        Error::Closed => Status::FanwireClosed,
        Error::NotRegistered(_) => Status::FanwireNotRegistered,
        Error::NotSubscribed => Status::FanwireNotSubscribed,
        Error::NoServer(_) => Status::FanwireNoServer,
        Error::Handler(_) => Status::FanwireHandlerFailed,
        Error::ServerGone => Status::FanwireServerGone,
        Error::Unavailable { .. } | Error::System(_) => Status::FanwireUnavailable,
        Error::Forked => Status::FanwireForked,
        _ => Status::FanwireInvalid,
    };
    remember(status, &error.to_string())
}

fn remember(status: Status, text: &str) -> Status {
    let text = CString::new(text.replace('\0', "\\0")).unwrap_or_default();
    // This fails only in a destructor that runs while the thread ends.
    let _ = LAST_ERROR.try_with(|last| last.replace(text));
    status
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_panic_becomes_a_status() {
        assert_eq!(guard(|| panic!("a fault")), Status::FanwireInternal);
        assert!(LAST_ERROR.with_borrow(|text| text.to_string_lossy().contains("fault of its own")));
    }
}
