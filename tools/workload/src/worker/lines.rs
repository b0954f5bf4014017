//! Messages as lines on a pipe. Both directions use this.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;

/// The line with which a worker says that it has set itself up.
pub(super) const READY: &str = "ready";

/// Why no message was received from another process.
#[derive(Debug, thiserror::Error)]
pub enum RecvError {
    /// No line came in time.
    #[error("the process sent nothing in time")]
    Timeout,
    /// The process has closed its end of the pipe, which it normally does by ending.
    #[error("the process has ended")]
    Ended,
    /// A line came, but it is not the message that was expected.
    #[error("{0}")]
    Malformed(String),
}

/// The lines of a pipe. A thread reads them as they come, so that the writer never waits for the receiver.
#[derive(Debug)]
pub(super) struct LineReader(Receiver<String>);

impl LineReader {
    /// Starts the thread. When the pipe closes, the thread calls `at_end` before any receiver learns of it.
    pub(super) fn start(
        pipe: impl Read + Send + 'static,
        at_end: impl FnOnce() + Send + 'static,
    ) -> io::Result<Self> {
        let (sender, lines) = mpsc::channel();
        thread::Builder::new().spawn(move || {
            for line in BufReader::new(pipe).lines().map_while(Result::ok) {
                // Even if nobody wants the lines any more, `at_end` must wait for the end of the pipe.
                let _ = sender.send(line);
            }
            at_end();
        })?;
        Ok(Self(lines))
    }

    pub(super) fn line(&self, timeout: Duration) -> Result<String, RecvError> {
        self.0.recv_timeout(timeout).map_err(|error| match error {
            RecvTimeoutError::Timeout => RecvError::Timeout,
            RecvTimeoutError::Disconnected => RecvError::Ended,
        })
    }

    pub(super) fn message<T: DeserializeOwned>(&self, timeout: Duration) -> Result<T, RecvError> {
        let line = self.line(timeout)?;
        serde_json::from_str(&line).map_err(|error| RecvError::Malformed(error.to_string()))
    }
}

pub(super) fn write_message(pipe: &mut impl Write, message: &impl Serialize) -> io::Result<()> {
    let mut line = serde_json::to_vec(message).expect("a message is plain data");
    line.push(b'\n');
    pipe.write_all(&line)
}
