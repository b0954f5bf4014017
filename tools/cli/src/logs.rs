//! What goes to standard error, as plain lines or as JSON.

use std::fmt::{self, Debug};
use std::io;

use clap::ValueEnum;
use tracing::field::Field;
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::fmt::{FmtContext, FormatEvent, FormatFields, layer};
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::registry::LookupSpan;
use tracing_subscriber::util::SubscriberInitExt;

/// The library logs its events too, but the command picks those that its user should see.
pub(crate) const TARGET: &str = "command";

/// Logs a warning.
macro_rules! notice {
    ($($format:tt)*) => { tracing::warn!(target: $crate::logs::TARGET, $($format)*) };
}

/// Logs something that is no problem.
macro_rules! inform {
    ($($format:tt)*) => { tracing::info!(target: $crate::logs::TARGET, $($format)*) };
}

#[derive(Debug, Clone, Copy, Default, ValueEnum)]
pub(crate) enum LogFormat {
    /// A line for people to read
    #[default]
    Text,
    /// An object a line, with the time, the level and an event's fields
    Json,
}

/// Sets up logging. Later calls do nothing.
pub(crate) fn start(format: LogFormat) {
    let ours = tracing_subscriber::registry().with(Targets::new().with_target(TARGET, Level::INFO));
    // Standard error may be closed, and there is nowhere else to say so.
    let lines = layer().with_writer(io::stderr).log_internal_errors(false);
    let _ = match format {
        LogFormat::Text => ours.with(lines.event_format(Plain)).try_init(),
        LogFormat::Json => {
            ours.with(lines.json().flatten_event(true).with_target(false)).try_init()
        }
    };
}

struct Plain;

impl<S, N> FormatEvent<S, N> for Plain
where
    S: Subscriber + for<'a> LookupSpan<'a>,
    N: for<'a> FormatFields<'a> + 'static,
{
    fn format_event(
        &self,
        _: &FmtContext<'_, S, N>,
        mut out: Writer<'_>,
        event: &Event<'_>,
    ) -> fmt::Result {
        let lead = if *event.metadata().level() == Level::ERROR { "error: " } else { "" };
        let mut outcome = Ok(());
        event.record(&mut |field: &Field, text: &dyn Debug| {
            if field.name() == "message" {
                outcome = writeln!(out, "fanwire: {lead}{text:?}");
            }
        });
        outcome
    }
}
