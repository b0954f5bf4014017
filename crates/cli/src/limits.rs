//! Living within the host's limits.

use rustix::process::{Resource, getrlimit, setrlimit};

/// Raises the soft limit on descriptors to the hard one. Each peer takes one, and the usual soft limit is 1,024.
pub(crate) fn allow_descriptors() {
    let mut limit = getrlimit(Resource::Nofile);
    limit.current = limit.maximum.or(limit.current);
    // If the limit stays as it is, reaching it is reported.
    let _ = setrlimit(Resource::Nofile, limit);
}
