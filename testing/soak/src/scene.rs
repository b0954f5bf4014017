//! The scenes that run side by side, and who takes part in each.

use std::fmt;

use clap::ValueEnum;
use serde::{Deserialize, Serialize};

use crate::topics::Topics;

#[derive(Clone, Copy, Debug, Deserialize, Eq, PartialEq, Serialize, ValueEnum)]
pub(crate) enum Scene {
    /// The default options
    Tcp,
    /// Subscribers bind, and all drop the oldest
    Ipc,
    /// Two threads of one process
    Inproc,
    /// Three subscribers, which the pool laps
    Shm,
    /// Over TCP, with publishers that block
    Curve,
    /// The default options
    Epgm,
    /// Encrypted, with repair by peers
    EpgmKey,
    /// Raw, with publishers that block
    Pgm,
    /// Through two proxies
    Proxy,
    /// Thousands of topics, some on a group and some on connections
    Mesh,
    /// The same, with a key
    MeshKey,
    /// Nodes at three brokers
    Brokers,
}

#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub(crate) enum Role {
    Publisher,
    Subscriber(Topics),
    /// A publisher, and a subscriber to everything.
    Both,
    Proxy,
    Broker,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Part {
    pub(crate) role: Role,
    /// Numbered from 0 within the scene.
    pub(crate) host: usize,
    /// It may be killed. The others live long enough to show a leak.
    pub(crate) is_mortal: bool,
}

impl Scene {
    pub(crate) fn cast(self) -> Vec<Part> {
        let (all, some) = (Role::Subscriber(Topics::Both), Role::Subscriber(Topics::Major));
        let four = [(Role::Publisher, false), (Role::Publisher, true), (all, false), (some, true)];
        let roles = match self {
            Self::Inproc => vec![(Role::Both, false)],
            // With different filters, each topic would start at its own time behind a proxy.
            Self::Proxy => vec![
                (Role::Publisher, true),
                (Role::Proxy, true),
                (Role::Proxy, false),
                (some, false),
                (some, true),
            ],
            Self::Shm | Self::Mesh => [&four[..], &[(all, true)]].concat(),
            Self::Brokers => {
                [&four[..], &[false, true, true].map(|is_mortal| (Role::Broker, is_mortal))]
                    .concat()
            }
            _ => four.into(),
        };
        let host = |place| match self {
            _ if !self.has_network() => 0,
            // Beside the first publisher, and so through shared memory.
            Self::Mesh if place == 4 => 0,
            _ => place,
        };
        let part = |(place, (role, is_mortal))| Part { role, host: host(place), is_mortal };
        roles.into_iter().enumerate().map(part).collect()
    }

    /// The places whose role is such.
    pub(crate) fn places(self, is_such: impl Fn(Role) -> bool) -> Vec<usize> {
        let cast = self.cast();
        (0..cast.len()).filter(|&place| is_such(cast[place].role)).collect()
    }

    pub(crate) fn name_of(self, place: usize) -> String {
        let role = match self.cast()[place].role {
            Role::Publisher => "publisher",
            Role::Subscriber(_) => "subscriber",
            Role::Both => "process",
            Role::Proxy => "proxy",
            Role::Broker => "broker",
        };
        format!("{role} {place}")
    }

    pub(crate) fn has_network(self) -> bool {
        !matches!(self, Self::Ipc | Self::Inproc | Self::Shm)
    }

    pub(crate) fn is_multicast(self) -> bool {
        matches!(self, Self::Epgm | Self::EpgmKey | Self::Pgm)
    }

    pub(crate) fn has_nodes(self) -> bool {
        matches!(self, Self::Mesh | Self::MeshKey | Self::Brokers)
    }
}

impl fmt::Display for Scene {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.to_possible_value().expect("none is hidden").get_name())
    }
}

impl Role {
    pub(crate) fn publishes(self) -> bool {
        matches!(self, Self::Publisher | Self::Both)
    }

    pub(crate) fn subscribes(self) -> bool {
        self.wants().is_some()
    }

    pub(crate) fn wants(self) -> Option<Topics> {
        match self {
            Self::Subscriber(topics) => Some(topics),
            Self::Both => Some(Topics::Both),
            _ => None,
        }
    }
}
