//! The threads that share a publisher's writes, for the `io_threads` option.

use std::io;

use fanwire_engine::ThreadPool;
use fanwire_sys::process::spawn_service;

/// Threads that last as long as their socket, and sleep between two rounds of writes.
#[derive(Debug)]
pub(super) struct WritePool(rayon_core::ThreadPool);

impl WritePool {
    /// Starts the threads that make `size` together with the caller's own.
    pub(super) fn start(size: usize) -> io::Result<Self> {
        let builder = rayon_core::ThreadPoolBuilder::new().num_threads(size - 1);
        let builder = builder.spawn_handler(|thread| spawn_service("fanwire-io", || thread.run()));
        builder.build().map(Self).map_err(io::Error::other)
    }
}

impl ThreadPool for WritePool {
    fn size(&self) -> usize {
        self.0.current_num_threads() + 1
    }

    fn run(&self, helpers: usize, work: &(dyn Fn() + Sync)) {
        self.0.in_place_scope(|scope| {
            for _ in 0..helpers {
                scope.spawn(|_| work());
            }
            work();
        });
    }
}
