//! `fanwire top`.

mod draw;
mod group;
mod nodes;
mod screen;
mod sheet;

use std::io::{self, IsTerminal, Write};
use std::time::{Duration, Instant, SystemTime};

use clap::Args;
use fanwire::Endpoint;
use ratatui::buffer::Buffer;
use ratatui::layout::Rect;
use ratatui::text::Span;
use serde_json::json;

use crate::cluster::{Cluster, needs_socket};
use crate::config::Config;
use crate::failure::{Failure, Outcome};
use crate::flags::TopFlags;
use crate::stop::Stop;
use crate::{output, settings, units};
use screen::Screen;
use sheet::{Cell, Order, Row, Table};

/// How often the keyboard is checked.
const KEY_POLL_PERIOD: Duration = Duration::from_millis(25);
/// The longest that answers are waited for.
const ANSWER_TIMEOUT: Duration = Duration::from_millis(250);
const SHORTEST_INTERVAL: Duration = Duration::from_millis(100);
/// The width of tables that do not go to a terminal.
const PRINTED_WIDTH: u16 = 120;

const SLOW: &[(&str, &str)] =
    &[("SLOW", "subscriber"), ("WHY", "why"), ("BEHIND", "behind"), ("LOST", "lost")];

#[derive(Debug, Args)]
#[command(
    after_help = "Examples:\n  fanwire top --cluster fleet\n  fanwire top --broker tcp://a:7500 --broker tcp://b:7500\n  fanwire top --connect 'epgm://eth0;239.192.1.1:5555' --json --count 10"
)]
pub(crate) struct Top {
    /// Listen to this multicast group, without counting as a subscriber
    #[arg(long, visible_alias = "bind", value_name = "EP")]
    connect: Option<Endpoint>,
    /// The time from one view to the next
    #[arg(long, value_name = "D", value_parser = units::duration, default_value = "1s")]
    interval: Duration,
    /// Print N views one after the other, as for a file or a pipe, and end
    #[arg(long, value_name = "N")]
    count: Option<u64>,
    /// Print each view as one object a line
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    flags: TopFlags,
    #[command(flatten)]
    cluster: Cluster,
    #[command(flatten)]
    config: Config,
}

/// What is being watched.
trait Subject {
    /// Sends the inquiries whose answers [`Self::tables`] shows a moment later.
    fn ask(&mut self) -> Outcome {
        Ok(())
    }

    fn wait(&mut self, time: Duration) -> Outcome;

    fn tables(&mut self) -> Outcome<Vec<Table>>;

    /// Returns the warnings that have arisen since the last call.
    fn warnings(&mut self) -> Vec<String>;
}

impl Top {
    pub(crate) fn run(self, stop: &Stop) -> Outcome {
        if self.interval < SHORTEST_INTERVAL {
            return Err(Failure::Usage("--interval is 100ms or more".into()));
        }
        let (mut subject, title) = self.open()?;
        let is_live = !self.json && self.count.is_none() && io::stdout().is_terminal();
        let mut screen =
            is_live.then(|| Screen::open(format!("fanwire top · {title}"))).transpose()?;
        let answer_time = ANSWER_TIMEOUT.min(self.interval / 2);
        // The first look only sets the counters from which the rates start.
        let mut pause = ANSWER_TIMEOUT;
        let mut last_warning = None;
        for view in 0..=self.count.unwrap_or(u64::MAX) {
            pass(pause, &mut *subject, &mut screen, stop)?;
            subject.ask()?;
            pass(answer_time, &mut *subject, &mut screen, stop)?;
            pause = self.interval - answer_time;
            let tables = subject.tables()?;
            let mut warnings = subject.warnings();
            let is_empty = view > 0 && draw::shown(&tables).is_empty();
            let hint = is_empty.then(|| "nothing is heard; fanwire doctor may find why".to_owned());
            let Some(screen) = &mut screen else {
                for text in warnings.iter().chain(hint.iter().filter(|_| view == 1)) {
                    notice!("{text}");
                }
                if view > 0 {
                    self.print(tables)?;
                }
                continue;
            };
            if let Some(text) = warnings.pop() {
                last_warning = Some((text, Instant::now()));
            }
            let warning = last_warning
                .as_ref()
                .map(|(text, time)| format!("{} s ago: {text}", time.elapsed().as_secs()));
            screen.show(tables, warning.or(hint).unwrap_or_default())?;
        }
        Ok(())
    }

    fn open(&self) -> Outcome<(Box<dyn Subject>, String)> {
        if let Some(options) = self.cluster.options(self.flags.path("key-file"))? {
            needs_socket([("--connect", self.connect.is_some())])?;
            return Ok((Box::new(nodes::Nodes::open(options)?), self.cluster.to_string()));
        }
        let Some(group) = self.connect.as_ref().filter(|endpoint| endpoint.is_multicast()) else {
            return Err(Failure::Usage(
                "name a cluster with --cluster, --broker or --zookeeper, or a multicast group with --connect; \
                 other sockets tell of themselves with --metrics".into(),
            ));
        };
        let key = self.flags.path("key-file").map(settings::shared_key).transpose()?;
        Ok((Box::new(group::Group::open(group, key)?), group.to_string()))
    }

    fn print(&self, mut tables: Vec<Table>) -> io::Result<()> {
        for table in &mut tables {
            table.sort(Order::ByRate);
        }
        let out = &mut io::stdout().lock();
        let time = humantime::format_rfc3339_millis(SystemTime::now());
        if self.json {
            let mut object = json!({ "timestamp": time.to_string() });
            for table in &tables {
                object[table.columns[0].0.to_lowercase()] = table.to_json();
            }
            return output::write_json(out, &object);
        }
        let tables = draw::shown(&tables);
        let height = draw::full_height(&tables).try_into().unwrap_or(u16::MAX);
        let mut buffer = Buffer::empty(Rect::new(0, 0, PRINTED_WIDTH, height));
        draw::tables(&tables, None, buffer.area, &mut buffer);
        writeln!(out, "{time}")?;
        for mut cells in buffer.content.chunks(PRINTED_WIDTH.into()) {
            let mut line = String::new();
            while let Some(cell) = cells.first() {
                line += cell.symbol();
                cells = cells.get(Span::raw(cell.symbol()).width().max(1)..).unwrap_or_default();
            }
            writeln!(out, "{}", line.trim_end())?;
        }
        Ok(())
    }
}

/// Lets `time` pass, while the subject listens and the screen answers keys.
fn pass(
    time: Duration,
    subject: &mut dyn Subject,
    screen: &mut Option<Screen>,
    stop: &Stop,
) -> Outcome {
    let start = Instant::now();
    while let Some(left) = time.checked_sub(start.elapsed()) {
        stop.check()?;
        output::check_reader()?;
        if let Some(screen) = screen {
            screen.take_keys()?;
        }
        subject.wait(left.min(KEY_POLL_PERIOD))?;
    }
    Ok(())
}

fn slow(subscriber: String, why: String, behind: Option<u64>, lost: Option<u64>) -> Row {
    Row {
        cells: vec![subscriber.into(), why.into(), Cell::Count(behind), Cell::Count(lost)],
        is_troubled: true,
        id: None,
    }
}
