//! A child process that a test talks to.

use std::io::Write;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process, waitid};

use crate::capture::Capture;
use crate::waiting::poll;

const LINE_LIMIT: Duration = Duration::from_secs(30);
const EXIT_LIMIT: Duration = Duration::from_secs(60);
/// Bounds the wait for output when a grandchild keeps a dead child's pipes open.
const DRAIN_LIMIT: Duration = Duration::from_secs(2);

/// A running child with piped standard streams. Dropping it kills it.
///
/// Output that is not UTF-8 is converted lossily.
#[derive(Debug)]
pub struct Process {
    description: String,
    child: Child,
    stdout: Capture,
    stderr: Capture,
    stderr_seen: String,
}

/// The exit status and the output of a [`Process`] that has ended.
#[derive(Debug)]
pub struct Finished {
    /// How it ended.
    pub status: ExitStatus,
    /// The standard output that [`Process::line`] had not consumed.
    pub stdout: String,
    /// All of its standard error.
    pub stderr: String,
}

impl Process {
    /// Starts `command`.
    #[track_caller]
    pub fn spawn(command: &mut Command) -> Self {
        let description = format!("{command:?}");
        command.stdin(Stdio::piped());
        command.stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = match command.spawn() {
            Ok(child) => child,
            Err(error) => panic!("cannot start {description}: {error}"),
        };
        Self {
            description,
            stdout: Capture::start(child.stdout.take().expect("stdout is piped")),
            stderr: Capture::start(child.stderr.take().expect("stderr is piped")),
            stderr_seen: String::new(),
            child,
        }
    }

    /// The process id.
    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// Writes to standard input, blocking while the pipe is full.
    #[track_caller]
    pub fn write(&mut self, bytes: impl AsRef<[u8]>) {
        let stdin = self.child.stdin.as_mut().expect("stdin was closed");
        if let Err(error) = stdin.write_all(bytes.as_ref()) {
            self.fail(&format!("took no input ({error})"));
        }
    }

    /// Ends standard input.
    pub fn close_stdin(&mut self) {
        self.child.stdin = None;
    }

    /// The next line of standard output, without its line ending. Panics after 30 s.
    #[track_caller]
    pub fn line(&mut self) -> String {
        match self.try_line(LINE_LIMIT) {
            Some(line) => line,
            None => self.fail("printed no further line"),
        }
    }

    /// The next line of standard output, unless that ends or `limit` passes first.
    pub fn try_line(&mut self, limit: Duration) -> Option<String> {
        self.stdout.line(Instant::now() + limit).map(chomp)
    }

    /// The next line of standard error that contains `needle`. Panics after 30 s.
    #[track_caller]
    pub fn wait_for_stderr(&mut self, needle: &str) -> String {
        let deadline = Instant::now() + LINE_LIMIT;
        while let Some(line) = self.stderr.line(deadline) {
            self.stderr_seen.push_str(&line);
            if line.contains(needle) {
                return chomp(line);
            }
        }
        self.fail(&format!("did not print {needle:?} to stderr"))
    }

    /// Sends `signal`. After `STOP` it waits until every thread has stopped, which takes a while on a busy host.
    #[track_caller]
    pub fn signal(&self, signal: Signal) {
        // The child is reaped only when `self` goes, so the id cannot have been reused.
        let pid = Pid::from_child(&self.child);
        kill_process(pid, signal).expect("a child can be signalled");
        if signal == Signal::STOP {
            let change = WaitIdOptions::STOPPED | WaitIdOptions::EXITED | WaitIdOptions::NOWAIT;
            rustix::io::retry_on_intr(|| waitid(WaitId::Pid(pid), change))
                .expect("a child can be waited for");
        }
    }

    /// Closes standard input and waits for the exit. Panics after 60 s.
    #[track_caller]
    pub fn finish(self) -> Finished {
        self.finish_within(EXIT_LIMIT)
    }

    /// Like [`finish`](Self::finish), with another time limit.
    #[track_caller]
    pub fn finish_within(mut self, limit: Duration) -> Finished {
        self.close_stdin();
        let exited = || self.child.try_wait().expect("a child can be waited for");
        if poll(limit, exited).is_none() {
            self.fail(&format!("was still running after {limit:?}"));
        }
        self.stop()
    }

    /// Kills the process if it still runs, and returns what it printed.
    pub fn kill(mut self) -> Finished {
        self.stop()
    }

    fn stop(&mut self) -> Finished {
        self.child.kill().expect("a child can be killed");
        let status = self.child.wait().expect("a child can be waited for");
        let stdout = self.stdout.rest(Instant::now() + DRAIN_LIMIT);
        let mut stderr = std::mem::take(&mut self.stderr_seen);
        stderr.push_str(&self.stderr.rest(Instant::now() + DRAIN_LIMIT));
        Finished { status, stdout, stderr }
    }

    #[track_caller]
    fn fail(&mut self, problem: &str) -> ! {
        let end = self.stop();
        panic!(
            "{} {problem}; it ended with {}\n--- stdout\n{}--- stderr\n{}",
            self.description, end.status, end.stdout, end.stderr
        )
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // A panic here would abort a test that is already unwinding.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

fn chomp(mut line: String) -> String {
    if line.ends_with('\n') {
        line.pop();
    }
    line
}
