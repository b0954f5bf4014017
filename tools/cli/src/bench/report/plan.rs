//! Which runs a report consists of.

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

/// Publishers and subscribers, for latency against message count.
pub(super) const SHAPES: [(usize, usize); 3] = [(1, 1), (2, 1), (1, 10)];
const CROWDS: [usize; 5] = [1, 2, 4, 8, 16];
const SIZES: [usize; 6] = [8, 64, 512, 4 << 10, 32 << 10, 256 << 10];
/// The size of every message whose latency is measured.
pub(super) const PACED_SIZE: usize = 64;
/// A warm-up is this many times shorter than what it leads up to.
const WARM_UP_DIVISOR: u32 = 10;
const MIN_MESSAGES: u64 = 10;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Experiment {
    #[default]
    MessageCount,
    Publishers,
    Subscribers,
    MessageSize,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Route {
    #[default]
    Direct,
    Broker,
    Multicast,
}

impl Route {
    pub(super) const ALL: [Self; 3] = [Self::Direct, Self::Broker, Self::Multicast];

    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Direct => "Direct",
            Self::Broker => "Broker",
            Self::Multicast => "Multicast",
        }
    }
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(super) struct Run {
    pub(super) experiment: Experiment,
    pub(super) route: Route,
    pub(super) publishers: usize,
    pub(super) subscribers: usize,
    pub(super) size: usize,
    pub(super) load: Load,
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(super) enum Load {
    Paced(Pace),
    /// As fast as the subscriber takes them, for this long.
    Flood(Duration),
}

/// What each publisher sends.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(super) struct Pace {
    pub(super) per_second: u32,
    /// Not counting the warm-up.
    pub(super) messages: u64,
}

impl Pace {
    pub(super) fn warm_up_messages(self) -> u64 {
        self.messages / u64::from(WARM_UP_DIVISOR)
    }

    /// When a message is due, from the start of the run. The publishers take even turns, since
    /// sending all at one instant would measure a burst.
    pub(super) fn due(self, number: u64, publisher: usize, publishers: usize) -> Duration {
        let turn = number * publishers as u64 + publisher as u64;
        Duration::from_secs(turn) / (self.per_second * publishers as u32)
    }
}

impl Run {
    /// How long the measured part takes.
    pub(super) fn length(&self) -> Duration {
        match self.load {
            Load::Paced(pace) => pace.due(pace.messages, 0, 1),
            Load::Flood(length) => length,
        }
    }

    pub(super) fn warm_up(&self) -> Duration {
        self.length() / WARM_UP_DIVISOR
    }

    /// The numbers of messages after which latency is summed up, in ascending order.
    pub(super) fn checkpoints(&self) -> Vec<u64> {
        let Load::Paced(Pace { messages, .. }) = self.load else { return Vec::new() };
        let round = (0..9).flat_map(|power| [1, 2, 5].map(|digit| digit * 10_u64.pow(power)));
        let is_wanted = |count: &u64| {
            self.experiment == Experiment::MessageCount && (messages / 50..messages).contains(count)
        };
        round.filter(is_wanted).chain([messages]).collect()
    }
}

impl fmt::Display for Run {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let route = self.route.name().to_lowercase();
        match self.load {
            Load::Paced(_) => {
                write!(f, "latency, {route}, {}", shape(self.publishers, self.subscribers))
            }
            Load::Flood(_) => write!(f, "throughput, {route}, {} B", self.size),
        }
    }
}

pub(super) fn shape(publishers: usize, subscribers: usize) -> String {
    let count = |n: usize, noun: &str| format!("{n} {noun}{}", if n == 1 { "" } else { "s" });
    format!("{} and {}", count(publishers, "publisher"), count(subscribers, "subscriber"))
}

/// The routes take turns, so that a change in the machine's mood falls on all three alike.
pub(super) fn runs(scale: f64, per_second: u32) -> Vec<Run> {
    let paced = |seconds: f64| {
        let messages = (seconds * scale * f64::from(per_second)).round() as u64;
        Load::Paced(Pace { per_second, messages: messages.max(MIN_MESSAGES) })
    };
    let flood = Load::Flood(Duration::from_secs_f64(scale));
    let points = (SHAPES.map(|shape| (Experiment::MessageCount, shape, PACED_SIZE, paced(5.0))))
        .into_iter()
        .chain(CROWDS.map(|n| (Experiment::Publishers, (n, 1), PACED_SIZE, paced(1.0))))
        .chain(CROWDS.map(|n| (Experiment::Subscribers, (1, n), PACED_SIZE, paced(1.0))))
        .chain(SIZES.map(|size| (Experiment::MessageSize, (1, 1), size, flood)));
    let on_each_route = |(experiment, (publishers, subscribers), size, load)| {
        Route::ALL.map(|route| Run { experiment, route, publishers, subscribers, size, load })
    };
    points.flat_map(on_each_route).collect()
}
