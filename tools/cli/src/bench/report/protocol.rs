//! The messages between the command and its workers.
//!
//! | The command sends | The worker answers |
//! |---|---|
//! | A [`Job`] | When it is ready: the endpoint that it has bound, or `null` |
//! | The time of the start, on the monotonic clock | When it is done: [`Measured`] |
//!
//! A worker then keeps running, so that what it has sent is delivered. It exits when its input ends.

use std::fmt;
use std::time::Duration;

use fanwire_workload::Samples;
use fanwire_workload::worker::RecvError;
use serde::{Deserialize, Serialize};

use super::plan::Run;
use crate::failure::Failure;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Role {
    Broker,
    Subscriber,
    /// A publisher with its index, which counts from zero.
    Publisher(usize),
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Broker => "the broker",
            Self::Subscriber => "a subscriber",
            Self::Publisher(_) => "a publisher",
        })
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Job {
    pub(super) role: Role,
    pub(super) run: Run,
    pub(super) topic: String,
    /// What to connect to: the group, the broker, or each of the subscribers.
    pub(super) endpoints: Vec<String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Measured {
    /// The use of the processor over the measured part of the run, as a percentage of one core.
    pub(super) cpu_percent: Option<f64>,
    pub(super) work: Work,
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Work {
    Relayed,
    Sent(Sent),
    Received(Reception),
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Sent {
    /// All messages, including those of the warm-up.
    pub(super) messages: u64,
    /// How long after it was due each paced message was handed over.
    pub(super) lateness: Samples,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct Reception {
    /// All messages, including those of the warm-up.
    pub(super) messages: u64,
    /// The sum of the gaps that the library has reported.
    pub(super) reported_lost: u64,
    /// For each checkpoint, the latencies of the messages since the checkpoint before it.
    pub(super) latencies: Vec<Samples>,
    /// In a run at full speed, how many messages came after the warm-up, and how long they took to arrive.
    pub(super) timed: Option<(u64, Duration)>,
}

/// The failure for a message that is not the one that the protocol calls for.
pub(super) fn misunderstanding(error: RecvError) -> Failure {
    Failure::Runtime(format!("the report's processes do not understand each other: {error}"))
}
