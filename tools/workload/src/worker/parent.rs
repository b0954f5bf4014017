//! The worker's side: receiving from its parent, and answering.

use std::io::{self, Write};
use std::process;
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::lines::{LineReader, READY, RecvError, write_message};

/// The messages from the process that has started this one.
#[derive(Debug)]
pub struct Parent(LineReader);

impl Parent {
    /// Starts to read standard input. This process exits when that input ends, so it cannot outlive
    /// its parent, however the parent dies.
    pub fn connect() -> io::Result<Self> {
        LineReader::start(io::stdin(), || process::exit(0)).map(Self)
    }

    /// Waits for the parent's next message.
    pub fn recv<T: DeserializeOwned>(&self) -> Result<T, RecvError> {
        self.0.message(Duration::MAX)
    }
}

/// Sends a message to the parent.
pub fn send_to_parent(message: &impl Serialize) -> io::Result<()> {
    write_message(&mut io::stdout(), message)
}

/// Tells the parent that this worker has set itself up.
pub fn announce_ready() -> io::Result<()> {
    writeln!(io::stdout(), "{READY}")
}
