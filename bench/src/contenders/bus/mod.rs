//! What a library implements to run the rows of requests and workers.

#[cfg(feature = "nats")]
pub mod nats;
pub mod node;
#[cfg(feature = "zenoh")]
pub mod zenoh;

use anyhow::{Result, bail};

use crate::job::Job;

/// The topic of all requests and jobs.
const TOPIC: &str = "bench";
/// The name of the worker group.
const GROUP: &str = "crew";

/// One process's connection to a library's bus, set up for its role.
pub trait Bus: Sized {
    /// Whether its runs start with a process in the middle.
    const HAS_RELAY: bool = false;

    /// Runs that process until it is killed.
    fn relay(_job: &Job) -> Result<()> {
        bail!("this library needs no relay")
    }

    /// Returns once a server or a worker would get messages, or a caller or a publisher can send them.
    fn open(job: &Job) -> Result<Self>;

    /// Replies to each request with its own value, until the process is killed.
    fn echo(self) -> Result<()>;

    /// Sends a request, and does not wait.
    fn start_request(&mut self, value: &[u8]) -> Result<()>;

    /// Waits for the reply to the oldest request, and shows it to `read`.
    fn finish_request<T>(&mut self, read: impl FnOnce(&[u8]) -> T) -> Result<T>;

    /// Publishes a job.
    fn publish(&mut self, _value: &[u8]) -> Result<()> {
        bail!("this library has no worker groups")
    }

    /// Finishes the last job, waits for the next, and shows it to `read`.
    fn next_job<T>(&mut self, _read: impl FnOnce(&[u8]) -> T) -> Result<T> {
        bail!("this library has no worker groups")
    }
}
