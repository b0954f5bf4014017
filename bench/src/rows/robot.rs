//! A robot's telemetry beside its camera's frames, with Fanwire's default options.

use fanwire_workload::robot::{STREAMS, TELEMETRY};

use super::Row;
use crate::metric::Metric::{self, Frames, TelemetryLost, TelemetryP99};
use crate::target::Target::{self, Below};
use crate::workload::{Link, Pattern, Program, Style, Transport, Workload};

const ON_LOOPBACK: Workload =
    Workload::new(Pattern::Robot, Transport::Tcp, STREAMS[TELEMETRY].size);
const ON_LINK: Workload = Workload { link: Link::Narrow, ..ON_LOOPBACK };
const FIGURES: &[(Metric, &[Target])] =
    &[(TelemetryLost, &[Below(1.0)]), (TelemetryP99, &[Below(100.0)]), (Frames, &[])];

pub const ROWS: &[Row] = &[
    Row {
        name: "robot-loopback",
        title: "The robot on loopback",
        subject: "node",
        workload: ON_LOOPBACK,
        figures: FIGURES,
    },
    Row {
        name: "robot-loopback-broker",
        title: "The robot on loopback, through a broker",
        subject: "broker",
        workload: Workload { brokered: true, ..ON_LOOPBACK },
        figures: FIGURES,
    },
    Row {
        name: "robot-link",
        title: "The robot on a 100 Mbit/s link",
        subject: "node",
        workload: ON_LINK,
        figures: FIGURES,
    },
    Row {
        name: "robot-link-broker",
        title: "The robot on a 100 Mbit/s link, through a broker on the robot",
        subject: "broker",
        workload: Workload { brokered: true, ..ON_LINK },
        figures: FIGURES,
    },
    Row {
        name: "robot-link-python",
        title: "The robot in Python, on a 100 Mbit/s link",
        subject: "fanwire-py",
        workload: Workload { program: Some(Program::Python(Style::Calls)), ..ON_LINK },
        figures: FIGURES,
    },
];
