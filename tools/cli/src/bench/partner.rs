//! The other end of a measurement, as a child process.

use std::net::SocketAddr;
use std::process::Command;
use std::time::Duration;
use std::{env, io};

use fanwire::Node;
use fanwire_workload::worker::{RecvError, Stderr, Worker, announce_ready};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::spawn::spawn_worker;
use crate::failure::{Failure, Outcome};

/// The `sub` end, which the `pub` end has started. Dropping it kills the process.
///
/// If it fails, it says why on the standard error that both ends share.
pub(super) struct Partner(Worker);

/// Where a partner finds the end that has started it. The flags alone do not say that.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) enum Rendezvous {
    /// The endpoints as they were bound, with no wildcards.
    Sockets { endpoint: String, reply_endpoint: Option<String> },
    /// The prefix of this run's topics and, in the mesh, the address of the first end's node.
    Nodes { prefix: String, seed: Option<SocketAddr> },
}

impl Rendezvous {
    pub(super) fn for_node(node: &Node, prefix: &str) -> Outcome<Self> {
        Ok(Self::Nodes { prefix: prefix.into(), seed: node.info()?.addresses.first().copied() })
    }
}

impl Partner {
    /// Starts this command again as the `sub` end, and returns once that has subscribed.
    pub(super) fn start(rendezvous: &Rendezvous) -> Outcome<Self> {
        let rendezvous = serde_json::to_string(rendezvous).expect("a rendezvous is plain data");
        let mut command = Command::new(env::current_exe()?);
        // The flag goes after `bench` and the measurement's name.
        command.args(env::args_os().skip(1).take(2)).args(["--partner", &rendezvous]);
        command.args(env::args_os().skip(3));
        let mut worker = spawn_worker(&mut command, Stderr::Inherit)?;
        worker.wait_until_ready(Duration::MAX).map_err(|_| failed())?;
        Ok(Self(worker))
    }

    /// Waits for the result that the partner prints as JSON.
    pub(super) fn result<T: DeserializeOwned>(mut self) -> Outcome<T> {
        self.0.recv(Duration::MAX).map_err(|error| match error {
            RecvError::Malformed(_) => {
                Failure::Runtime("a subscriber's process gave no result".into())
            }
            RecvError::Ended | RecvError::Timeout => failed(),
        })
    }

    /// Waits until the partner exits by itself, because a node that is killed stays listed in its cluster for a while.
    pub(super) fn finish(mut self) -> Outcome {
        if self.0.wait()?.status.success() { Ok(()) } else { Err(failed()) }
    }
}

/// If this process is a partner, tells the end that has started it that the measurement may begin.
pub(super) fn announce(rendezvous: Option<&Rendezvous>) -> io::Result<()> {
    if rendezvous.is_some() { announce_ready() } else { Ok(()) }
}

fn failed() -> Failure {
    Failure::Runtime("a subscriber's process failed".into())
}
