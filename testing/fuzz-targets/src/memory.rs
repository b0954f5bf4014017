//! Shared memory in which a peer writes whatever it likes.

use std::fs::File;
use std::os::fd::OwnedFd;
use std::os::unix::fs::FileExt;

use rustix::fs::{self, MemfdFlags, SealFlags};

pub(crate) struct SharedFile(File);

impl SharedFile {
    pub(crate) fn new(len: usize) -> Self {
        let file = fs::memfd_create("fuzz", MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING);
        let file = File::from(file.unwrap());
        file.set_len(len as u64).unwrap();
        fs::fcntl_add_seals(&file, SealFlags::SHRINK).unwrap();
        Self(file)
    }

    pub(crate) fn descriptor(&self) -> OwnedFd {
        self.0.try_clone().unwrap().into()
    }

    pub(crate) fn write(&self, at: usize, bytes: &[u8]) {
        self.0.write_all_at(bytes, at as u64).unwrap();
    }

    pub(crate) fn store(&self, at: usize, word: u64) {
        self.write(at, &word.to_ne_bytes());
    }
}
