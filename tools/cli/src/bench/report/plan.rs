//! Which runs a report consists of.

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

/// The numbers of publishers and of subscribers with which latency is measured against the message count.
pub(super) const SHAPES: [(usize, usize); 3] = [(1, 1), (2, 1), (1, 10)];
/// The numbers of publishers, or of subscribers, in the experiments that vary them.
const PROCESS_COUNTS: [usize; 5] = [1, 2, 4, 8, 16];
const SIZES: [usize; 6] = [8, 64, 512, 4 << 10, 32 << 10, 256 << 10];
/// The size of every message whose latency is measured.
pub(super) const PACED_SIZE: usize = 64;
/// A warm-up is this many times shorter than the measured part of its run.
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
    /// The publisher sends as fast as the subscriber receives, for this long.
    FullSpeed(Duration),
}

/// What each publisher sends.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(super) struct Pace {
    pub(super) per_second: u32,
    /// The number of messages after the warm-up.
    pub(super) messages: u64,
}

impl Pace {
    pub(super) fn warm_up_messages(self) -> u64 {
        self.messages / u64::from(WARM_UP_DIVISOR)
    }

    /// When a message is due, from the start of the run. The publishers take evenly spaced turns,
    /// because the run would measure a burst if all sent at the same instant.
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
            Load::FullSpeed(length) => length,
        }
    }

    pub(super) fn warm_up(&self) -> Duration {
        self.length() / WARM_UP_DIVISOR
    }

    /// The message counts at which latency is summarised, in ascending order.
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
            Load::FullSpeed(_) => write!(f, "throughput, {route}, {} B", self.size),
        }
    }
}

pub(super) fn shape(publishers: usize, subscribers: usize) -> String {
    let count = |n: usize, noun: &str| format!("{n} {noun}{}", if n == 1 { "" } else { "s" });
    format!("{} and {}", count(publishers, "publisher"), count(subscribers, "subscriber"))
}

/// Lists all runs. The routes take turns, so that a change in the machine's load affects all three alike.
pub(super) fn runs(scale: f64, per_second: u32) -> Vec<Run> {
    let paced = |seconds: f64| {
        let messages = (seconds * scale * f64::from(per_second)).round() as u64;
        Load::Paced(Pace { per_second, messages: messages.max(MIN_MESSAGES) })
    };
    let full_speed = Load::FullSpeed(Duration::from_secs_f64(scale));
    let points = (SHAPES.map(|shape| (Experiment::MessageCount, shape, PACED_SIZE, paced(5.0))))
        .into_iter()
        .chain(PROCESS_COUNTS.map(|n| (Experiment::Publishers, (n, 1), PACED_SIZE, paced(1.0))))
        .chain(PROCESS_COUNTS.map(|n| (Experiment::Subscribers, (1, n), PACED_SIZE, paced(1.0))))
        .chain(SIZES.map(|size| (Experiment::MessageSize, (1, 1), size, full_speed)));
    let on_each_route = |(experiment, (publishers, subscribers), size, load)| {
        Route::ALL.map(|route| Run { experiment, route, publishers, subscribers, size, load })
    };
    points.flat_map(on_each_route).collect()
}
