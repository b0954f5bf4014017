//! The thread that forces files to the disk, so that the recorder never waits for that.

use std::fs::File;
use std::io;
use std::sync::Arc;
use std::thread::{self, JoinHandle};

/// The recorder waits once this many files have yet to be synced.
const BACKLOG: usize = 8;

#[derive(Debug)]
pub(super) struct Syncer {
    files: flume::Sender<Arc<File>>,
    failures: flume::Receiver<io::Error>,
    thread: JoinHandle<()>,
}

impl Syncer {
    pub(super) fn start() -> io::Result<Self> {
        let (files, queue) = flume::bounded::<Arc<File>>(BACKLOG);
        let (failed, failures) = flume::bounded(1);
        let sync_all = move || {
            for error in queue.iter().filter_map(|file| file.sync_data().err()) {
                // One failure that has not been taken yet stands for the later ones.
                let _ = failed.try_send(error);
            }
        };
        Ok(Self {
            files,
            failures,
            thread: thread::Builder::new().name("fanwire-sync".into()).spawn(sync_all)?,
        })
    }

    /// Has a file or a folder synced.
    pub(super) fn sync(&self, file: Arc<File>) {
        self.files.send(file).expect("the thread lasts as long as the sender");
    }

    /// Whether nothing waits for its turn. The thread may still be at work.
    pub(super) fn is_free(&self) -> bool {
        self.files.is_empty()
    }

    pub(super) fn take_failure(&self) -> Option<io::Error> {
        self.failures.try_recv().ok()
    }

    /// Waits until all has been synced.
    pub(super) fn finish(self) -> io::Result<()> {
        drop(self.files);
        self.thread.join().expect("syncing does not panic");
        self.failures.try_recv().map_or(Ok(()), Err)
    }
}
