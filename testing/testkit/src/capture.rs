//! One output pipe of a child, drained by a thread so that the child never blocks on it.

use std::io::{BufRead, BufReader, Read};
use std::sync::mpsc::{self, Receiver};
use std::thread;
use std::time::Instant;

/// The lines of a pipe, each with its line ending, in the order they were written.
#[derive(Debug)]
pub(crate) struct Capture {
    lines: Receiver<String>,
}

impl Capture {
    pub(crate) fn start(pipe: impl Read + Send + 'static) -> Self {
        let (sender, lines) = mpsc::channel();
        thread::spawn(move || {
            let mut pipe = BufReader::new(pipe);
            let mut line = Vec::new();
            while pipe.read_until(b'\n', &mut line).is_ok_and(|len| len > 0) {
                if sender.send(String::from_utf8_lossy(&line).into()).is_err() {
                    return;
                }
                line.clear();
            }
        });
        Self { lines }
    }

    /// The next line, unless the pipe closes or `deadline` passes first.
    pub(crate) fn line(&self, deadline: Instant) -> Option<String> {
        let left = deadline.checked_duration_since(Instant::now())?;
        self.lines.recv_timeout(left).ok()
    }

    /// Everything that arrives until the pipe closes or `deadline` passes.
    pub(crate) fn rest(&self, deadline: Instant) -> String {
        std::iter::from_fn(|| self.line(deadline)).collect()
    }
}
