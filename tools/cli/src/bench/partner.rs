//! The other end of a measurement, as a child process.

use std::env;
use std::io::{self, BufRead, BufReader, Write};
use std::net::SocketAddr;
use std::process::{Child, ChildStdout, Command, Stdio};

use fanwire::Node;
use serde::{Deserialize, Serialize};

use crate::failure::{Failure, Outcome};

const READY: &str = "ready\n";

/// It is killed when dropped.
pub(super) struct Partner {
    child: Child,
    output: BufReader<ChildStdout>,
}

/// Where a partner meets the end that has started it, which its flags alone do not say.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) enum Briefing {
    /// The endpoints as they were bound, with no wildcards.
    Sockets { endpoint: String, reply_endpoint: Option<String> },
    /// The prefix of this run's topics and, in the mesh, the address of the first end's node.
    Nodes { prefix: String, seed: Option<SocketAddr> },
}

impl Briefing {
    pub(super) fn for_node(node: &Node, prefix: &str) -> Outcome<Self> {
        Ok(Self::Nodes { prefix: prefix.into(), seed: node.info()?.addresses.first().copied() })
    }
}

impl Partner {
    /// Starts this command again as the `sub` end, and returns once that is listening.
    pub(super) fn start(briefing: &Briefing) -> Outcome<Self> {
        let briefing = serde_json::to_string(briefing).expect("a briefing is plain data");
        let mut command = Command::new(env::current_exe()?);
        // The flag goes after `bench` and the measurement's name.
        command.args(env::args_os().skip(1).take(2)).args(["--partner", &briefing]);
        command.args(env::args_os().skip(3));
        let mut child = command.stdin(Stdio::null()).stdout(Stdio::piped()).spawn()?;
        let output = BufReader::new(child.stdout.take().expect("its output is piped"));
        let mut partner = Self { child, output };
        partner.line().map(|_| partner)
    }

    /// Its next line of output. If it has failed, it has said why on standard error.
    pub(super) fn line(&mut self) -> Outcome<String> {
        let mut line = String::new();
        match self.output.read_line(&mut line)? {
            0 => Err(failed()),
            _ => Ok(line),
        }
    }

    /// Waits until it ends by itself. A node that is killed stays listed in its cluster for a while.
    pub(super) fn finish(mut self) -> Outcome {
        match self.child.wait()?.success() {
            true => Ok(()),
            false => Err(failed()),
        }
    }
}

impl Drop for Partner {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// Tells the process that started this one that it may begin.
pub(super) fn announce(briefing: Option<&Briefing>) -> io::Result<()> {
    if briefing.is_some() { io::stdout().write_all(READY.as_bytes()) } else { Ok(()) }
}

fn failed() -> Failure {
    Failure::Runtime("a subscriber's process failed".into())
}
