//! What the command and its workers tell each other, as one JSON value a line.
//!
//! | The command | A worker |
//! |---|---|
//! | [`Order`] | Once it is ready, the endpoint that it has bound, or `null` |
//! | The start, on the monotonic clock | Once it is done, [`Measured`] |
//!
//! A worker then stays, so that what it has sent is delivered, and ends when its input does.

use std::fmt;
use std::io::{self, Write};
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::histogram::Samples;
use super::plan::Run;
use crate::failure::{Failure, Outcome};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Part {
    Broker,
    Subscriber,
    /// With its number, from 0.
    Publisher(usize),
}

impl fmt::Display for Part {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Broker => "the broker",
            Self::Subscriber => "a subscriber",
            Self::Publisher(_) => "a publisher",
        })
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Order {
    pub(super) part: Part,
    pub(super) run: Run,
    pub(super) topic: String,
    /// What to connect to: the group, the broker, or each of the subscribers.
    pub(super) endpoints: Vec<String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Measured {
    /// Of one core, over the measured part of the run.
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
    /// With the warm-up.
    pub(super) messages: u64,
    /// How long after it was due each paced message was handed over.
    pub(super) lateness: Samples,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct Reception {
    /// With the warm-up.
    pub(super) messages: u64,
    /// The sum of the gaps that the library told of.
    pub(super) reported_lost: u64,
    /// For each checkpoint, of the messages since the one before.
    pub(super) latencies: Vec<Samples>,
    /// The messages of a flood after its warm-up, and how long they took to arrive.
    pub(super) timed: Option<(u64, Duration)>,
}

pub(super) fn write(out: &mut impl Write, value: &impl Serialize) -> io::Result<()> {
    out.write_all((serde_json::to_string(value)? + "\n").as_bytes())
}

pub(super) fn parse<T: DeserializeOwned>(line: &str) -> Outcome<T> {
    serde_json::from_str(line).map_err(|error| {
        Failure::Runtime(format!("the report's processes do not understand each other: {error}"))
    })
}
