//! The scenarios that run side by side, and the members of each.

use std::fmt;

use clap::ValueEnum;
use serde::{Deserialize, Serialize};

use crate::topics::Topics;

#[derive(Clone, Copy, Debug, Deserialize, Eq, PartialEq, Serialize, ValueEnum)]
pub(crate) enum Scenario {
    /// TCP with the default options
    Tcp,
    /// Unix sockets that the subscribers bind, with queues that drop their oldest messages
    Ipc,
    /// A publisher and a subscriber on two threads of one process
    Inproc,
    /// Shared memory with three subscribers, which the publishers overrun
    Shm,
    /// CURVE over TCP, with publishers that block
    Curve,
    /// Multicast with the default options
    Epgm,
    /// Encrypted multicast, with repair by peers
    EpgmKey,
    /// Raw PGM, with publishers that block
    Pgm,
    /// TCP through two proxies
    Proxy,
    /// Nodes with thousands of topics, some on a multicast group and some on connections
    Mesh,
    /// The same nodes with a key that keeps changing, and with workers and requests
    MeshKey,
    /// Nodes at three brokers, with workers and requests
    Brokers,
    /// Nodes with two recorders, whose subscribers catch up and go on from their positions
    Recorded,
}

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(crate) enum Role {
    Publisher,
    Subscriber(Topics),
    /// A publisher, and in the same process a subscriber of all topics.
    PublisherAndSubscriber,
    Proxy,
    Broker,
    Recorder,
}

/// The place of one member in a scenario. A seat is known by its index in [`Scenario::seats`].
#[derive(Clone, Copy, Debug)]
pub(crate) struct Seat {
    pub(crate) role: Role,
    /// The index of its host among the scenario's hosts.
    pub(crate) host: usize,
    /// Whether its member may be killed. The other members live long enough to show a leak.
    pub(crate) is_killable: bool,
}

impl Scenario {
    pub(crate) fn seats(self) -> Vec<Seat> {
        let permanent = |role| Seat { role, host: 0, is_killable: false };
        let killable = |role| Seat { role, host: 0, is_killable: true };
        let wants_all = Role::Subscriber(Topics::All);
        let wants_major = Role::Subscriber(Topics::Major);
        let mut seats = match self {
            Self::Inproc => vec![permanent(Role::PublisherAndSubscriber)],
            // Both subscribers want the same. Otherwise each topic would start at its own time behind a proxy.
            Self::Proxy => vec![
                killable(Role::Publisher),
                killable(Role::Proxy),
                permanent(Role::Proxy),
                permanent(wants_major),
                killable(wants_major),
            ],
            _ => vec![
                permanent(Role::Publisher),
                killable(Role::Publisher),
                permanent(wants_all),
                killable(wants_major),
            ],
        };
        if self == Self::Brokers {
            seats.extend([permanent(Role::Broker), killable(Role::Broker), killable(Role::Broker)]);
        }
        if self == Self::Recorded {
            seats.extend([permanent(Role::Recorder), killable(Role::Recorder)]);
        }
        if self.has_network() {
            for (index, seat) in seats.iter_mut().enumerate() {
                seat.host = index;
            }
        }
        if matches!(self, Self::Shm | Self::Mesh) {
            // This subscriber runs on the first publisher's host, so even in the mesh it uses shared memory.
            seats.push(killable(wants_all));
        }
        seats
    }

    /// The indexes of the seats whose role `matches`.
    pub(crate) fn seats_where(self, matches: impl Fn(Role) -> bool) -> Vec<usize> {
        let seats = self.seats();
        (0..seats.len()).filter(|&index| matches(seats[index].role)).collect()
    }

    pub(crate) fn name_of(self, seat: usize) -> String {
        let role = match self.seats()[seat].role {
            Role::Publisher => "publisher",
            Role::Subscriber(_) => "subscriber",
            Role::PublisherAndSubscriber => "process",
            Role::Proxy => "proxy",
            Role::Broker => "broker",
            Role::Recorder => "recorder",
        };
        format!("{role} {seat}")
    }

    pub(crate) fn has_network(self) -> bool {
        !matches!(self, Self::Ipc | Self::Inproc | Self::Shm)
    }

    pub(crate) fn is_multicast(self) -> bool {
        matches!(self, Self::Epgm | Self::EpgmKey | Self::Pgm)
    }

    pub(crate) fn has_services(self) -> bool {
        matches!(self, Self::MeshKey | Self::Brokers)
    }

    pub(crate) fn has_nodes(self) -> bool {
        matches!(self, Self::Mesh | Self::MeshKey | Self::Brokers | Self::Recorded)
    }
}

impl fmt::Display for Scenario {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.to_possible_value().expect("no scenario is hidden").get_name())
    }
}

impl Role {
    pub(crate) fn publishes(self) -> bool {
        matches!(self, Self::Publisher | Self::PublisherAndSubscriber)
    }

    pub(crate) fn subscribes(self) -> bool {
        self.wants().is_some()
    }

    pub(crate) fn wants(self) -> Option<Topics> {
        match self {
            Self::Subscriber(topics) => Some(topics),
            Self::PublisherAndSubscriber => Some(Topics::All),
            _ => None,
        }
    }
}
