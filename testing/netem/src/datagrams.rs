//! Datagrams in networks of thousands of hosts.
//!
//! [`Network::poll`] looks at every host for each arrival. A driver of a large network instead
//! keeps its own schedule of when each host is due, and polls only that host.

use std::time::{Duration, Instant};

use crate::{Arrival, HostId, Network};

impl Network {
    /// Sends a datagram to one host, with `extra` added to the delay of the path. Datagrams with
    /// different extra delays can overtake each other.
    pub fn send_delayed_datagram(
        &mut self,
        from: HostId,
        to: HostId,
        port: u16,
        bytes: &[u8],
        extra: Duration,
    ) {
        self.hosts[from].delay += extra;
        self.send_datagram(from, &[to], port, bytes);
        self.hosts[from].delay -= extra;
    }

    /// Returns when the next datagram arrives at a host, whether or not the host is frozen then.
    pub fn next_datagram(&self, host: HostId) -> Option<Instant> {
        self.hosts[host].datagrams.front().map(|&(at, _)| at)
    }

    /// Takes the next datagram that has arrived at a host, unless the host is frozen.
    pub fn poll_datagram(&mut self, host: HostId) -> Option<Arrival> {
        if self.frozen_until(host).is_some() {
            return None;
        }
        let (_, arrival) = self.hosts[host].datagrams.pop_front_if(|(at, _)| *at <= self.now)?;
        self.update_due(host);
        Some(arrival)
    }
}
