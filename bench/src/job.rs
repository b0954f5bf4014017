//! What the runner tells a worker process, and what the worker answers.
//!
//! A worker gets its [`Job`] as an argument. It announces that it is ready when the next worker may start,
//! and later sends its [`Measurements`](crate::metric::Measurements). It then keeps up its load on the
//! other workers until it is killed or [`TIMEOUT`] has passed.

use std::net::Ipv4Addr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::workload::Workload;

/// How long anyone waits for another process.
pub const TIMEOUT: Duration = Duration::from_secs(30);
/// The robot's telemetry counts as lost if it has not arrived this long after the measured span.
pub const TELEMETRY_GRACE: Duration = Duration::from_secs(5);
/// The group of the multicast rows.
pub const GROUP: Ipv4Addr = Ipv4Addr::new(239, 192, 1, 1);

/// What one worker does in one run.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Job {
    /// The library to use.
    pub contender: String,
    /// The traffic.
    pub workload: Workload,
    /// What the worker does with the traffic.
    pub role: Role,
    /// How many subscribers started before this worker. That number picks its share of a feed.
    pub subscriber: u32,
    /// The endpoint to subscribe at, if the role receives. In a row of topics through a broker, the
    /// publisher finds the broker's here.
    pub inbound: String,
    /// The endpoint to publish at, if the role sends.
    pub outbound: String,
    /// How long to measure.
    pub duration: Duration,
}

/// What a worker does with the traffic.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Serialize)]
pub enum Role {
    /// It sends. In a round trip, it also times the echo.
    Publisher,
    /// It receives. In a round trip, it also echoes.
    Subscriber,
    /// It forwards from the publisher to the subscribers.
    Proxy,
    /// A publisher and a subscriber on two threads.
    Pair,
    /// It receives a TCP flow that competes for the link.
    TcpReceiver,
    /// It sends that flow.
    TcpSender,
}
