//! How the kernel schedules and names one of this process's threads.

use std::ffi::c_int;
use std::{fs, io};

use rustix::process::{Pid, setpriority_process};
use rustix::thread::{CpuSet, gettid, sched_setaffinity};

use crate::option::check;

/// A thread of this process that never ends.
#[derive(Debug, Clone, Copy)]
pub struct ThreadId(Pid);

impl ThreadId {
    /// The calling thread.
    pub fn current() -> Self {
        Self(gettid())
    }

    /// Sets a policy of sched(7), and a priority in it. The ordinary policies have no priorities, so with one above 0 the
    /// thread becomes as little nice as possible.
    pub fn set_policy(self, policy: c_int, priority: Option<c_int>) -> io::Result<()> {
        let is_real_time = matches!(policy, libc::SCHED_FIFO | libc::SCHED_RR);
        let number: c_int = if is_real_time { priority.unwrap_or(1) } else { 0 };
        let id = self.0.as_raw_nonzero().get();
        // SAFETY: the kernel's `sched_param` is one `int`, which it only reads.
        let result =
            unsafe { libc::syscall(libc::SYS_sched_setscheduler, id, policy, &raw const number) };
        check(result as c_int)?;
        if priority > Some(0) && !is_real_time {
            setpriority_process(Some(self.0), -20)?;
        }
        Ok(())
    }

    /// Keeps the thread on these processors.
    pub fn set_processors(self, processors: impl Iterator<Item = usize>) -> io::Result<()> {
        let mut set = CpuSet::new();
        for processor in processors.filter(|&processor| processor < CpuSet::MAX_CPU) {
            set.set(processor);
        }
        Ok(sched_setaffinity(Some(self.0), &set)?)
    }

    /// Names the thread. The kernel keeps the first 15 bytes.
    pub fn set_name(self, name: &[u8]) -> io::Result<()> {
        fs::write(format!("/proc/self/task/{}/comm", self.0.as_raw_nonzero()), name)
    }
}
