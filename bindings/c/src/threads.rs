//! A context's options for libzmq's I/O threads. They apply to the one background thread of the process.

use std::collections::BTreeSet;
use std::ffi::c_int;
use std::io::{self, Write};

use fanwire_socket::inner::background_thread;

#[derive(Debug, Default)]
pub(crate) struct ThreadOptions {
    pub(crate) policy: Option<c_int>,
    pub(crate) priority: Option<c_int>,
    pub(crate) processors: BTreeSet<usize>,
    pub(crate) name_prefix: Vec<u8>,
}

impl ThreadOptions {
    /// Applies those that have been set, as libzmq does when a context gets its first socket.
    pub(crate) fn apply(&self) -> io::Result<()> {
        if self.policy.is_some() || self.priority.is_some() {
            background_thread()?
                .set_policy(self.policy.unwrap_or(libc::SCHED_OTHER), self.priority)
                .inspect_err(name("ZMQ_THREAD_SCHED_POLICY or ZMQ_THREAD_PRIORITY"))?;
        }
        if !self.processors.is_empty() {
            background_thread()?
                .set_processors(self.processors.iter().copied())
                .inspect_err(name("ZMQ_THREAD_AFFINITY_CPU_ADD"))?;
        }
        if !self.name_prefix.is_empty() {
            background_thread()?
                .set_name(&[&self.name_prefix[..], b"/fanwire"].concat())
                .inspect_err(name("ZMQ_THREAD_NAME_PREFIX"))?;
        }
        Ok(())
    }
}

/// Says which option has failed, since `zmq_socket` gives only an error number. libzmq aborts in this case.
fn name(option: &str) -> impl FnOnce(&io::Error) {
    move |error| {
        _ = writeln!(io::stderr(), "fanwire: the system refuses the context's {option}: {error}")
    }
}
