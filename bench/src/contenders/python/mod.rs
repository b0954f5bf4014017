//! One Python program, on Fanwire's wheel and on pyzmq's, which `scripts/setup` has fetched.

use std::os::unix::process::CommandExt;
use std::process::Command;

use anyhow::{Result, bail, ensure};

use super::{Entry, ROOT, Side};
use crate::job::Job;
use crate::workload::Program;

pub const FANWIRE: Entry = entry("fanwire-py", Side::Reference);
pub const PYZMQ: Entry = entry("pyzmq", Side::Peer);

const fn entry(name: &'static str, side: Side) -> Entry {
    Entry {
        name,
        side,
        is_program: true,
        supports: |workload| matches!(workload.program, Some(Program::Python(_))),
        work,
    }
}

/// Builds the wheel, and unpacks it.
pub fn build() -> Result<()> {
    let script = "PATH=$PWD/target/python-tools/bin:$PATH
                  pip install --quiet --no-build-isolation --upgrade --target bench/target/wheel .";
    let built = Command::new("sh").args(["-ec", script]).current_dir(ROOT).status()?;
    ensure!(built.success(), "Fanwire's wheel did not build");
    Ok(())
}

fn work(job: &Job) -> Result<()> {
    let Some(Program::Python(style)) = job.workload.program else {
        bail!("this row is not for Python")
    };
    let mut command = Command::new("/usr/bin/python3");
    command.env("PYTHONPATH", format!("{ROOT}/bench/target/wheel:{ROOT}/target/pyzmq-wheel"));
    command.args(["-B", &format!("{ROOT}/bench/src/contenders/python/worker.py")]);
    command.args([
        job.contender.trim_end_matches("-py"),
        &format!("{style:?}"),
        &format!("{:?}", job.role),
    ]);
    command.args([&job.inbound, &job.outbound, &job.duration.as_secs_f64().to_string()]);
    Err(command.exec().into())
}
