//! The parent's side: starting a worker, exchanging messages with it, and ending it.

use std::io::{self, Read};
use std::process::{Child, ChildStderr, Command, ExitStatus, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::sync::{Arc, OnceLock};
use std::thread;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process, waitid};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::lines::{LineReader, READY, RecvError, write_message};

/// How long to wait for a dead worker's standard error, which a child of the worker may hold open.
const STDERR_TIMEOUT: Duration = Duration::from_secs(2);

/// A child process that exchanges messages with this one. Dropping it kills the process.
#[derive(Debug)]
pub struct Worker {
    child: KillOnDrop,
    output: LineReader,
    ended_at: Arc<OnceLock<Instant>>,
    /// Yields all of a captured standard error, once that has closed.
    stderr: Option<Receiver<String>>,
}

/// What becomes of a worker's standard error.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub enum Stderr {
    /// It is kept for [`Exit::stderr`].
    Capture,
    /// It goes to the standard error of this process.
    Inherit,
}

/// How a worker has ended.
#[derive(Debug)]
pub struct Exit {
    /// Its exit status.
    pub status: ExitStatus,
    /// Its standard error, if that was captured and no earlier call has returned it.
    pub stderr: String,
}

#[derive(Debug)]
struct KillOnDrop(Child);

impl Worker {
    /// Starts `command`, with pipes as its standard input and output.
    pub fn spawn(command: &mut Command, stderr: Stderr) -> io::Result<Self> {
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(match stderr {
            Stderr::Capture => Stdio::piped(),
            Stderr::Inherit => Stdio::inherit(),
        });
        let mut child = KillOnDrop(command.spawn()?);
        let ended_at = Arc::new(OnceLock::new());
        let end = Arc::clone(&ended_at);
        let stdout = child.0.stdout.take().expect("standard output is piped");
        let output = LineReader::start(stdout, move || {
            end.get_or_init(Instant::now);
        })?;
        let stderr = child.0.stderr.take().map(capture).transpose()?;
        Ok(Self { child, output, ended_at, stderr })
    }

    /// The process id.
    pub fn id(&self) -> u32 {
        self.child.0.id()
    }

    /// Sends a message. If the worker has ended, the message is lost, and [`Self::recv`] reports the end.
    pub fn send(&mut self, message: &impl Serialize) {
        if let Some(input) = &mut self.child.0.stdin {
            let _ = write_message(input, message);
        }
    }

    /// Waits up to `timeout` for the worker's next message.
    pub fn recv<T: DeserializeOwned>(&mut self, timeout: Duration) -> Result<T, RecvError> {
        self.output.message(timeout)
    }

    /// Waits up to `timeout` for the worker to say that it is ready.
    pub fn wait_until_ready(&mut self, timeout: Duration) -> Result<(), RecvError> {
        let line = self.output.line(timeout)?;
        if line != READY {
            return Err(RecvError::Malformed(format!(
                "the process printed {line:?} instead of {READY:?}"
            )));
        }
        Ok(())
    }

    /// When the worker's output ended, if it has. Of several failed workers, the first to end is the likely cause.
    pub fn ended_at(&self) -> Option<Instant> {
        self.ended_at.get().copied()
    }

    /// Sends `signal`, unless the worker has exited.
    ///
    /// After `STOP`, it waits until every thread has stopped, which takes a while on a busy host.
    pub fn signal(&mut self, signal: Signal) -> io::Result<()> {
        // Once a child has been waited for, its id may belong to another process.
        if self.child.0.try_wait()?.is_some() {
            return Ok(());
        }
        let pid = Pid::from_child(&self.child.0);
        kill_process(pid, signal)?;
        if signal == Signal::STOP {
            let change = WaitIdOptions::STOPPED | WaitIdOptions::EXITED | WaitIdOptions::NOWAIT;
            rustix::io::retry_on_intr(|| waitid(WaitId::Pid(pid), change))?;
        }
        Ok(())
    }

    /// Closes the worker's standard input, and waits until the worker exits.
    pub fn wait(&mut self) -> io::Result<Exit> {
        let status = self.child.0.wait()?;
        let stderr = self.stderr.take().and_then(|text| text.recv_timeout(STDERR_TIMEOUT).ok());
        Ok(Exit { status, stderr: stderr.unwrap_or_default() })
    }

    /// Kills the worker if it is still running, and returns how it has ended.
    pub fn kill(&mut self) -> io::Result<Exit> {
        self.child.0.kill()?;
        self.wait()
    }
}

impl Drop for KillOnDrop {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// Reads `pipe` to its end on a thread, so that a worker which prints much does not block.
fn capture(mut pipe: ChildStderr) -> io::Result<Receiver<String>> {
    let (sender, text) = mpsc::channel();
    thread::Builder::new().spawn(move || {
        let mut bytes = Vec::new();
        // After an error, the bytes that were read before it are still worth showing.
        let _ = pipe.read_to_end(&mut bytes);
        sender.send(String::from_utf8_lossy(&bytes).into_owned())
    })?;
    Ok(text)
}

#[cfg(test)]
mod tests {
    use std::os::unix::process::ExitStatusExt;
    use std::path::Path;

    use super::*;

    const TIMEOUT: Duration = Duration::from_secs(30);

    fn shell(script: &str) -> Worker {
        Worker::spawn(Command::new("sh").args(["-c", script]), Stderr::Capture).unwrap()
    }

    #[test]
    fn messages_go_both_ways_and_a_wrong_one_is_an_error() {
        let mut worker = shell("echo ready; exec cat");
        worker.wait_until_ready(TIMEOUT).unwrap();
        assert!(matches!(worker.recv::<u32>(Duration::ZERO), Err(RecvError::Timeout)));
        for _ in 0..3 {
            worker.send(&"two\nlines");
        }
        assert_eq!(worker.recv::<String>(TIMEOUT).unwrap(), "two\nlines");
        assert!(matches!(worker.recv::<u32>(TIMEOUT), Err(RecvError::Malformed(_))));
        assert!(matches!(worker.wait_until_ready(TIMEOUT), Err(RecvError::Malformed(_))));
        assert_eq!(worker.ended_at(), None);
        assert!(worker.wait().unwrap().status.success());
    }

    #[test]
    fn a_failed_worker_leaves_its_status_and_more_errors_than_a_pipe_holds() {
        let mut worker = shell("head -c 200000 /dev/zero >&2; echo 7; exit 3");
        assert_eq!(worker.recv::<u32>(TIMEOUT).unwrap(), 7);
        assert!(matches!(worker.recv::<u32>(TIMEOUT), Err(RecvError::Ended)));
        assert!(worker.ended_at().is_some());
        worker.send(&"too late");
        let exit = worker.wait().unwrap();
        assert_eq!((exit.status.code(), exit.stderr.len()), (Some(3), 200_000));
    }

    #[test]
    fn a_stopped_worker_answers_only_after_it_continues() {
        let mut worker = shell("exec cat");
        worker.signal(Signal::STOP).unwrap();
        worker.send(&1);
        assert!(matches!(worker.recv::<u32>(Duration::from_millis(50)), Err(RecvError::Timeout)));
        worker.signal(Signal::CONT).unwrap();
        assert_eq!(worker.recv::<u32>(TIMEOUT).unwrap(), 1);
        assert_eq!(worker.kill().unwrap().status.signal(), Some(Signal::KILL.as_raw()));
    }

    #[test]
    fn dropping_a_worker_kills_it() {
        let worker = shell("exec sleep 60");
        let entry = format!("/proc/{}", worker.id());
        drop(worker);
        assert!(!Path::new(&entry).exists());
    }
}
