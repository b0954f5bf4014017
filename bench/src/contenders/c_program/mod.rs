//! One C program, on libzmq's draft build and on Fanwire's library under `fanwire run`.

use std::os::unix::process::CommandExt;
use std::process::Command;

use anyhow::{Result, bail, ensure};

use super::{Entry, ROOT, Side};
use crate::job::{Job, Role};
use crate::workload::{CSockets, Program};

const PROGRAM: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/target/c-worker");
const SOURCE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/src/contenders/c_program/worker.c");

pub const FANWIRE: Entry = entry("fanwire-c", Side::Reference);
pub const LIBZMQ: Entry = entry("libzmq-c", Side::Peer);

const fn entry(name: &'static str, side: Side) -> Entry {
    Entry {
        name,
        side,
        is_program: true,
        supports: |workload| matches!(workload.program, Some(Program::C(_))),
        vary: |workload| workload,
        work,
    }
}

/// Builds the program, and the command with its library.
pub fn build() -> Result<()> {
    let script = r#"cargo build --quiet --locked --release --target-dir target -p fanwire-cli -p fanwire-capi
                    mkdir -p bench/target; draft=$PWD/target/libzmq-draft
                    gcc -O2 -Wall -Werror -I"$draft/include" "$0" -o "$1" "$draft/lib/libzmq.so" -Wl,-rpath,"$draft/lib""#;
    let built =
        Command::new("sh").args(["-ec", script, SOURCE, PROGRAM]).current_dir(ROOT).status()?;
    ensure!(built.success(), "the C program or Fanwire's library did not build");
    Ok(())
}

fn work(job: &Job) -> Result<()> {
    let (mut command, library) = (Command::new(PROGRAM), job.contender.trim_end_matches("-c"));
    if job.contender == FANWIRE.name {
        command = Command::new(format!("{ROOT}/target/release/fanwire"));
        command.args(["run", "--", PROGRAM]);
    }
    let Some(Program::C(sockets)) = job.workload.program else {
        bail!("this row is not for the C program")
    };
    command.args([library, &format!("{sockets:?}")]);
    let (role, endpoint) = match job.role {
        Role::Publisher => ("serve", &job.outbound),
        _ => ("measure", &job.inbound),
    };
    let scheme = match sockets {
        CSockets::Udp => "udp:",
        CSockets::WebSocket => "ws:",
        _ => "tcp:",
    };
    command.args([role, &endpoint.replace("tcp:", scheme)]);
    command.args([job.workload.size.to_string(), job.duration.as_secs_f64().to_string()]);
    Err(command.exec().into())
}
