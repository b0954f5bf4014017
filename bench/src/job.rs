//! What the runner tells a worker process, and what the worker answers.
//!
//! A worker prints [`READY`] when the next may start, then one line of
//! [`Measurements`](crate::metric::Measurements) as JSON. It keeps playing its part for the others
//! until it is killed or [`PATIENCE`] runs out.

use std::net::Ipv4Addr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::workload::Workload;

/// A worker's first line.
pub const READY: &str = "ready";
/// How long anyone waits for another process.
pub const PATIENCE: Duration = Duration::from_secs(30);
/// The robot's telemetry counts as lost if it has not arrived this long after the measured span.
pub const TELEMETRY_GRACE: Duration = Duration::from_secs(5);
/// The group of the multicast rows.
pub const GROUP: Ipv4Addr = Ipv4Addr::new(239, 192, 1, 1);

/// One process's part in one run.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Job {
    /// The library to use.
    pub contender: String,
    /// The traffic.
    pub workload: Workload,
    /// The part to play.
    pub role: Role,
    /// How many subscribers started before this worker, which picks its share of a feed.
    pub subscriber: u32,
    /// The endpoint to subscribe at, if the role receives. In a row of topics through a broker, the
    /// publisher finds the broker's here.
    pub inbound: String,
    /// The endpoint to publish at, if the role sends.
    pub outbound: String,
    /// How long to measure.
    pub duration: Duration,
}

/// A part in a run.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Serialize)]
pub enum Role {
    /// Sends; in a round trip, also times the echo.
    Publisher,
    /// Receives; in a round trip, also echoes.
    Subscriber,
    /// Forwards from one to the other.
    Proxy,
    /// A publisher and a subscriber on two threads.
    Pair,
    /// Takes a TCP flow that competes for the link.
    RivalReceiver,
    /// Sends that flow.
    RivalSender,
}
