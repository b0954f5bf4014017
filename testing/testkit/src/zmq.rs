//! A socket of the real libzmq, through Debian's pyzmq, in a process of its own.

use std::process::Command;

use crate::{Host, Process};

/// Debian's own interpreter, the one that sees `python3-zmq`.
const PYTHON: &str = "/usr/bin/python3";

/// A libzmq socket with no high-water marks. Dropping it kills its process.
#[derive(Debug)]
pub struct Zmq {
    /// Its process, for sending signals.
    pub process: Process,
    /// The endpoint that it bound or connected, with wildcards filled in.
    pub endpoint: String,
}

impl Zmq {
    /// Starts a socket that `description` gives as `TYPE bind|connect ENDPOINT [OPTION=NUMBER|xHEX ...]`.
    #[track_caller]
    pub fn start(description: &str) -> Self {
        Self::spawn(Command::new(PYTHON), description)
    }

    /// Like [`Self::start`], on a host of a lab.
    #[track_caller]
    pub fn start_on(host: &Host, description: &str) -> Self {
        Self::spawn(host.command(PYTHON), description)
    }

    #[track_caller]
    fn spawn(mut python: Command, description: &str) -> Self {
        python.args(["-c", include_str!("zmq_peer.py")]).args(description.split(' '));
        let mut process = Process::spawn(&mut python);
        Self { endpoint: process.line(), process }
    }

    /// Sets `ZMQ_SUBSCRIBE`.
    pub fn subscribe(&mut self, prefix: &str) {
        self.process.write(format!("subscribe {}\n", hex::encode(prefix)));
    }

    /// Sets `ZMQ_UNSUBSCRIBE`.
    pub fn unsubscribe(&mut self, prefix: &str) {
        self.process.write(format!("unsubscribe {}\n", hex::encode(prefix)));
    }

    /// Sends a message.
    pub fn send(&mut self, parts: &[impl AsRef<[u8]>]) {
        let parts: Vec<_> = parts.iter().map(hex::encode).collect();
        self.process.write(format!("send {}\n", parts.join(",")));
    }

    /// Receives a message. Panics after 30 s.
    #[track_caller]
    pub fn recv(&mut self) -> Vec<Vec<u8>> {
        self.process.write("recv\n");
        self.process
            .line()
            .split(',')
            .map(|part| hex::decode(part).expect("the peer prints hex"))
            .collect()
    }
}
