//! The size that the peers give the kernel's socket buffers.

use std::fs;

use crate::workload::{Link, Transport, Workload};

const LARGE: usize = 4 << 20;

/// The size to ask for, or `None` where the kernel's own choice is faster.
pub fn size(workload: Workload) -> Option<usize> {
    match workload.transport {
        Transport::Epgm => Some(LARGE),
        // On a narrow link, a large buffer only adds delay.
        Transport::Tcp if workload.link != Link::Open => None,
        // Asking turns TCP's own tuning off, which is a loss if the request is then cut down.
        Transport::Tcp => (granted("rmem_max") && granted("wmem_max")).then_some(LARGE),
        Transport::Ipc | Transport::Shm | Transport::Inproc => None,
    }
}

fn granted(limit: &str) -> bool {
    let text = fs::read_to_string(format!("/proc/sys/net/core/{limit}")).unwrap_or_default();
    text.trim().parse().is_ok_and(|max: usize| max >= LARGE)
}
