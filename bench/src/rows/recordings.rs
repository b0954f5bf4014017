//! Recording, and catching up from a recorder.

use super::Row;
use crate::metric::Metric::*;
use crate::recordings::{DISK, NO_RECORDER, RECORDER};
use crate::target::Baseline::{BetterPeer, Named};
use crate::target::Target::{Below, Reach, Times};
use crate::workload::{Pattern, Transport::Shm, Trial, Workload};

const fn trial(trial: Trial, size: usize) -> Workload {
    Workload::new(Pattern::Recording(trial), Shm, size)
}

pub const ROWS: &[Row] = &[
    Row {
        name: "recording-feed",
        title: "Recording the market feed, until it is on the disk",
        subject: RECORDER,
        workload: trial(Trial::Write, 170),
        figures: &[(Rate, &[Reach(3.0)]), (Bandwidth, &[]), (RecorderMemory, &[Below(128.0)])],
    },
    Row {
        name: "recording-frames",
        title: "Recording frames of 4 MB, until they are on the disk",
        subject: RECORDER,
        workload: trial(Trial::Write, 4_000_000),
        figures: &[(Bandwidth, &[Times(0.7, Named(DISK))]), (RecorderMemory, &[Below(128.0)])],
    },
    Row {
        name: "recording-catch-up",
        title: "Catching up on 2 M messages of the market feed",
        subject: RECORDER,
        workload: trial(Trial::CatchUp, 170),
        figures: &[(Rate, &[Times(5.0, BetterPeer)]), (RecorderMemory, &[Below(128.0)])],
    },
    Row {
        name: "recording-start",
        title: "Starting at a time in 5 GB of the market feed",
        subject: RECORDER,
        workload: trial(Trial::Start, 170),
        figures: &[
            (FirstCaughtUp, &[Below(200.0)]),
            (FirstRead, &[Below(200.0)]),
            (RecorderMemory, &[Below(128.0)]),
        ],
    },
    Row {
        name: "recording-latency",
        title: "A live subscriber beside a recorder, one way, 10,000 messages a second",
        subject: RECORDER,
        workload: trial(Trial::Latency, 170),
        figures: &[(P50, &[Times(1.1, Named(NO_RECORDER))]), (P99, &[])],
    },
];
