//! The thread that forces files to the disk, so that the recorder never waits for that.

use std::fs::File;
use std::io;
use std::sync::Arc;
use std::thread::{self, JoinHandle};

use rustix::fs::{Advice, fadvise};

/// The recorder waits once this many files have yet to be synced.
const BACKLOG: usize = 8;

#[derive(Debug)]
pub(super) struct Syncer {
    /// Each comes with whether it is finished.
    files: flume::Sender<(Arc<File>, bool)>,
    failures: flume::Receiver<io::Error>,
    thread: JoinHandle<()>,
}

impl Syncer {
    pub(super) fn start() -> io::Result<Self> {
        let (files, queue) = flume::bounded::<(Arc<File>, bool)>(BACKLOG);
        let (failed, failures) = flume::bounded(1);
        let sync_all = move || {
            let mut last_finished = None;
            for (file, is_finished) in queue {
                if let Err(error) = file.sync_data() {
                    // One failure that has not been taken yet stands for the later ones.
                    let _ = failed.try_send(error);
                }
                // Receivers mostly ask for what is recent. Older files must not push other programs out of the page cache.
                if is_finished && let Some(older) = last_finished.replace(file) {
                    let _ = fadvise(older, 0, None, Advice::DontNeed);
                }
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
        self.send(file, false);
    }

    /// Has a finished file synced.
    pub(super) fn retire(&self, file: Arc<File>) {
        self.send(file, true);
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

    fn send(&self, file: Arc<File>, is_finished: bool) {
        self.files.send((file, is_finished)).expect("the thread lasts as long as the sender");
    }
}
