//! Errors as libzmq numbers them.

use std::ffi::c_int;
use std::io::{self, ErrorKind};

use fanwire_socket::Error;

pub(crate) type Outcome<T = ()> = Result<T, Errno>;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Errno(pub(crate) c_int);

/// libzmq numbers its own errors from here on.
const ZMQ_HAUSNUMERO: c_int = 156_384_712;

impl Errno {
    pub(crate) const AGAIN: Self = Self(libc::EAGAIN);
    pub(crate) const FAULT: Self = Self(libc::EFAULT);
    pub(crate) const INVALID: Self = Self(libc::EINVAL);
    pub(crate) const UNSUPPORTED: Self = Self(libc::ENOTSUP);
    pub(crate) const STATE: Self = Self(ZMQ_HAUSNUMERO + 51);
    pub(crate) const INCOMPATIBLE: Self = Self(ZMQ_HAUSNUMERO + 52);
    pub(crate) const TERMINATED: Self = Self(ZMQ_HAUSNUMERO + 53);
    pub(crate) const NO_THREAD: Self = Self(ZMQ_HAUSNUMERO + 54);
    /// One [slice](crate::patience) of a wait is over, and the call is to be made again. No program sees this.
    pub(crate) const SLICE_OVER: Self = Self(-1);
}

impl From<Error> for Errno {
    #[cold]
    fn from(error: Error) -> Self {
        match error {
            Error::Timeout | Error::Full => Self::AGAIN,
            Error::OutOfTurn => Self::STATE,
            Error::Unroutable => Self(libc::EHOSTUNREACH),
            Error::Forked => Self::TERMINATED,
            Error::System(cause) if cause.kind() == ErrorKind::ConnectionAborted => {
                Self::TERMINATED
            }
            Error::System(cause) | Error::Unavailable { cause, .. } => cause.into(),
            _ => Self::INVALID,
        }
    }
}

impl From<io::Error> for Errno {
    fn from(error: io::Error) -> Self {
        // The engine adds advice to the text of some errors. Those have lost their number, and keep only their kind.
        Self(error.raw_os_error().unwrap_or(match error.kind() {
            ErrorKind::AddrInUse | ErrorKind::AlreadyExists => libc::EADDRINUSE,
            ErrorKind::AddrNotAvailable => libc::EADDRNOTAVAIL,
            ErrorKind::NotFound => libc::ENODEV,
            ErrorKind::PermissionDenied => libc::EPERM,
            ErrorKind::WouldBlock => libc::EAGAIN,
            _ => libc::EINVAL,
        }))
    }
}
