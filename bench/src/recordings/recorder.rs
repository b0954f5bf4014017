//! `fanwire record` with its default options, as a process.

use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};
use fanwire_testkit::{Process, Signal};

use crate::usage::peak_memory_mib;

pub(super) const CLUSTER: &str = "recording";
const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");

pub(super) struct Recorder(Process);

/// Builds the command.
pub fn build() -> Result<()> {
    let arguments =
        "build --quiet --locked --release --target-dir target -p fanwire-cli -p fanwire-capi";
    let built = Command::new("cargo").args(arguments.split(' ')).current_dir(ROOT).status()?;
    ensure!(built.success(), "the command did not build");
    Ok(())
}

impl Recorder {
    pub(super) fn start(folder: &Path) -> Result<Self> {
        let mut command = Command::new(format!("{ROOT}/target/release/fanwire"));
        let mut process =
            Process::spawn(command.args(["record", "--cluster", CLUSTER, "--out"]).arg(folder));
        process.wait_for_stderr("recording to");
        Ok(Self(process))
    }

    pub(super) fn peak_memory(&self) -> Result<f64> {
        peak_memory_mib(self.0.id())
    }

    /// Returns once all is on the disk.
    pub(super) fn stop(self) -> Result<()> {
        self.0.signal(Signal::INT);
        let finished = self.0.finish();
        ensure!(finished.status.success(), "{}", finished.stderr);
        Ok(())
    }
}
