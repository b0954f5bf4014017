//! The libraries under test. To add one, implement the three traits and list it in the registry.
//! The rows with named topics need those of [`topics`] too.

#[cfg(feature = "aeron")]
pub mod aeron;
pub mod broker;
pub mod bus;
pub mod c_program;
pub mod fanwire;
#[cfg(feature = "iceoryx2")]
pub mod iceoryx2;
mod kernel_buffer;
pub mod libzmq;
pub mod node;
pub mod omq;
pub mod python;
pub mod raw;
#[cfg(feature = "rzmq")]
pub mod rzmq;
pub mod scraped;
pub mod spinning;
pub mod tasks;
pub mod threaded;
pub mod topics;
#[cfg(feature = "zenoh")]
pub mod zenoh;
#[cfg(feature = "zmq-rs")]
pub mod zmq_rs;

use std::time::Duration;

use anyhow::{Result, bail};
use fanwire_workload::clock::sleep_until;
use serde::Serialize;

use crate::job::Job;
use crate::workload::Workload;

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");

/// Fanwire again, with a tenth of the row's subscribers or subscriptions.
pub const TENTH: &str = "tenth";
/// Fanwire again, with only the first of the row's subscribers.
pub const FIRST_SUBSCRIBER: &str = "first-subscriber";
/// The node again, with one topic in the place of the row's.
pub const ONE_TOPIC: &str = "one-topic";
/// The node again, with only the first of the row's subscribers.
pub const ONE_SUBSCRIBER: &str = "one-subscriber";

/// A messaging library, set up for one workload in one process.
pub trait Contender: Sized + Sync {
    /// Its name in tables and on the command line.
    const NAME: &str;
    /// Its place in comparisons, except in the rows that name it as their subject.
    const SIDE: Side;
    /// Whether its publisher can wait for multicast subscribers.
    const SEES_GROUP: bool = false;
    /// Its sending socket.
    type Publisher: Publish;
    /// Its receiving socket.
    type Subscriber: Subscribe;

    /// Whether it can run `workload`.
    fn supports(workload: Workload) -> bool;

    /// Chooses the settings for `workload` and creates what its sockets share.
    fn new(workload: Workload) -> Result<Self>;

    /// Binds a publisher that blocks rather than drops.
    fn publisher(&self, endpoint: &str) -> Result<Self::Publisher>;

    /// Connects a subscriber, perhaps before `endpoint` is bound, and subscribes to `prefixes`.
    fn subscriber(&self, endpoint: &str, prefixes: &[&str]) -> Result<Self::Subscriber>;

    /// Connects to `inbound`, binds `outbound`, and forwards without loss until killed.
    fn proxy(&self, _inbound: &str, _outbound: &str) -> Result<()> {
        bail!("{} has no proxy", Self::NAME)
    }
}

/// The sending role.
pub trait Publish {
    /// Returns once `count` subscribers would each get whatever `prefixes` match.
    fn wait_for_subscribers(&mut self, count: usize, prefixes: &[&str]) -> Result<()>;

    /// Sends one message, which the caller may overwrite afterwards.
    fn send(&mut self, message: &[u8]) -> Result<()>;

    /// Borrows a buffer of `size` bytes, ends it with `number`, and sends it.
    fn send_borrowed(&mut self, _size: usize, _number: [u8; 8]) -> Result<()> {
        bail!("this library lends no buffers")
    }

    /// Waits until the monotonic clock reads `due`, in nanoseconds.
    fn pause_until(&mut self, due: u64) -> Result<()> {
        sleep_until(Duration::from_nanos(due));
        Ok(())
    }
}

/// The receiving role.
pub trait Subscribe {
    /// Waits for one message and shows it to `read`.
    fn recv<T>(&mut self, read: impl FnOnce(&[u8]) -> T) -> Result<T>;

    /// Waits for messages and shows each to `check`, for a library that has only callbacks. Returns their number.
    #[inline(always)]
    fn recv_some(&mut self, check: impl FnMut(&[u8]) -> Result<()>) -> Result<usize> {
        self.recv(check)?.map(|()| 1)
    }
}

/// A contender's place in comparisons.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Side {
    /// The contender that the targets are for. Each row names its own.
    Subject,
    /// A candidate for "the better peer".
    Peer,
    /// A point of comparison, which counts only where a target names it.
    Reference,
}

/// What the runner needs to know about a contender, without its generic types.
pub struct Entry {
    /// See [`Contender::NAME`].
    pub name: &'static str,
    /// See [`Contender::SIDE`].
    pub side: Side,
    /// Whether it is a C or Python program. Such a contender runs only the rows of its language.
    pub is_program: bool,
    /// See [`Contender::supports`].
    pub supports: fn(Workload) -> bool,
    /// Derives the workload that it runs from a row's workload. Only a reference contender changes it.
    pub vary: fn(Workload) -> Workload,
    /// The worker, compiled for this contender.
    pub work: fn(&Job) -> Result<()>,
}
