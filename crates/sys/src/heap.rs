//! Handing the C allocator's free memory back to the kernel.

/// Releases the free pages that lie between live allocations, which glibc otherwise keeps for good.
///
/// This takes time in proportion to the number of free chunks, so it runs on a thread of its own. It leaves the end of the
/// heap alone, because glibc trims that by the program's own settings.
#[cfg(target_env = "gnu")]
pub fn release_free_pages() {
    let trim = || {
        // SAFETY: the call takes the allocator's locks, and touches no memory that is in use.
        unsafe { libc::malloc_trim(usize::MAX / 4) };
    };
    // With no thread to spare, the pages stay with the allocator, which uses them again.
    drop(crate::process::spawn_service("fanwire-trim", trim));
}

/// Does nothing, because other C libraries release free pages by themselves.
#[cfg(not(target_env = "gnu"))]
pub fn release_free_pages() {}
