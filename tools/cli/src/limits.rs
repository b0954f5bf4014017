//! Living within the host's limits.

use std::io;
use std::thread::{Builder, JoinHandle, Scope, ScopedJoinHandle};

use fanwire_sys::process::explain_spawn;
use rustix::process::{Resource, getrlimit, setrlimit};

/// Raises the soft limit on descriptors to the hard one. Each peer takes one, and the usual soft limit is 1,024.
pub(crate) fn allow_descriptors() {
    let mut limit = getrlimit(Resource::Nofile);
    limit.current = limit.maximum.or(limit.current);
    // If the limit stays as it is, reaching it is reported.
    let _ = setrlimit(Resource::Nofile, limit);
}

/// Like [`std::thread::spawn`], but at a limit on threads it fails instead of panicking.
pub(crate) fn spawn<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> io::Result<JoinHandle<T>> {
    Builder::new().spawn(work).map_err(explain_spawn)
}

/// Like [`spawn`], within a scope.
pub(crate) fn spawn_in<'scope, T: Send + 'scope>(
    scope: &'scope Scope<'scope, '_>,
    work: impl FnOnce() -> T + Send + 'scope,
) -> io::Result<ScopedJoinHandle<'scope, T>> {
    Builder::new().spawn_scoped(scope, work).map_err(explain_spawn)
}
