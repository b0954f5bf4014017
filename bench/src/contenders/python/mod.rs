//! The Python programs, on Fanwire's wheel and on pyzmq's, which `scripts/setup` has fetched.

mod traffic;

use std::os::unix::process::CommandExt;
use std::process::Command;

use anyhow::{Result, bail, ensure};

use super::{Entry, ROOT, Side};
use crate::job::Job;
use crate::workload::{Pattern, Program, Style};

pub const FANWIRE: Entry = entry("fanwire-py", Side::Reference);
pub const PYZMQ: Entry = entry("pyzmq", Side::Peer);

const fn entry(name: &'static str, side: Side) -> Entry {
    Entry {
        name,
        side,
        is_program: true,
        supports: |workload| matches!(workload.program, Some(Program::Python(_))),
        vary: |workload| workload,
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
    let script = match job.workload.pattern {
        Pattern::Feed(_) => "feed",
        Pattern::Robot => "robot",
        _ if style == Style::Frames => "frames",
        _ => "worker",
    };
    command.args(["-B", &format!("{ROOT}/bench/src/contenders/python/{script}.py")]);
    command.args([
        job.contender.trim_end_matches("-py"),
        &format!("{style:?}"),
        &format!("{:?}", job.role),
    ]);
    command.args([&job.inbound, &job.outbound, &job.duration.as_secs_f64().to_string()]);
    command.args(traffic::write_file(job)?);
    Err(command.exec().into())
}
