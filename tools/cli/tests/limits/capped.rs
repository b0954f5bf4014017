//! The command under resource limits, and what it uses.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::Command;
use std::time::Duration;

use fanwire_testkit::Process;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::{MIB, PATIENCE, eventually, raw};

pub(crate) const METRICS: &str = "127.0.0.1:9464";

/// Both limits are hard ones.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Cap {
    /// `RLIMIT_DATA` counts the heap, private mappings and stacks. Unlike `RLIMIT_AS`, it leaves
    /// out the address space that malloc only reserves.
    pub(crate) mebibytes: usize,
    pub(crate) descriptors: Option<usize>,
}

impl Cap {
    pub(crate) fn memory(mebibytes: usize) -> Self {
        Self { mebibytes, descriptors: None }
    }

    /// The test and its children get as many descriptors as they may have, unless this says less.
    pub(crate) fn start(self, arguments: &str) -> Process {
        let maximum = getrlimit(Resource::Nofile).maximum;
        setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }).unwrap();
        let mut command = Command::new("prlimit");
        command.args(["--core=0".into(), format!("--data={}", self.mebibytes * MIB)]);
        command.args(self.descriptors.map(|count| format!("--nofile={count}")));
        Process::spawn(
            command.arg(env!("CARGO_BIN_EXE_fanwire")).args(arguments.split_whitespace()),
        )
    }

    /// Returns once it listens at [`raw::ADDRESS`].
    pub(crate) fn serve(self, arguments: &str) -> Process {
        let process = self.start(arguments);
        let listening = format!(":{:04X} 00000000:0000 0A", raw::ADDRESS.port());
        eventually(|| fs::read_to_string("/proc/net/tcp").unwrap().contains(&listening));
        process
    }
}

/// What a process has used so far.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Usage {
    /// Of the threads that it has now.
    pub(crate) cpu: Duration,
    pub(crate) peak_bytes: usize,
}

impl Usage {
    pub(crate) fn of(process: u32) -> Self {
        let first_number = |text: &str| text.split_whitespace().next()?.parse::<u64>().ok();
        let threads = fs::read_dir(format!("/proc/{process}/task")).unwrap().flatten();
        let times = threads.flat_map(|thread| fs::read_to_string(thread.path().join("schedstat")));
        let status = fs::read_to_string(format!("/proc/{process}/status")).unwrap();
        let peak = status.split_once("VmHWM:").and_then(|(_, rest)| first_number(rest));
        Self {
            cpu: Duration::from_nanos(times.filter_map(|text| first_number(&text)).sum()),
            peak_bytes: peak.expect("the process has died") as usize * 1024,
        }
    }
}

/// The value of a sample that is served at [`METRICS`].
#[track_caller]
pub(crate) fn metric(name: &str) -> u64 {
    let (mut connection, mut response) = (TcpStream::connect(METRICS).unwrap(), String::new());
    connection.set_read_timeout(Some(PATIENCE)).unwrap();
    connection.write_all(b"GET /metrics HTTP/1.1\r\n\r\n").unwrap();
    connection.read_to_string(&mut response).unwrap();
    let samples = response.lines().filter(|line| line.starts_with(&format!("fanwire_{name}")));
    let values = samples.map(|line| line.rsplit(' ').next().unwrap().parse::<u64>().unwrap());
    values.reduce(u64::max).unwrap_or_else(|| panic!("no {name} in {response}"))
}
