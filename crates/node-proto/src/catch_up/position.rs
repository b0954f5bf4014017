//! How far a receiver has got, and the text in which a program stores that.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use compact_str::CompactString;
use foldhash::HashMap;

use crate::NodeId;
use crate::delivery::{Delivery, Loss};

/// A position's time stays this far behind the last moment at which it was complete. That allows for messages that were on
/// their way, and for recorders that were behind.
pub const MARGIN: u64 = Duration::from_secs(60).as_nanos() as u64;
/// A position has at most this many streams.
pub const MAX_STREAMS: usize = 1 << 18;

const FIRST_WORDS: &str = "fanwire position";
const VERSION: &str = "1";

/// Names one registration of one publisher's topic.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct StreamId {
    /// The node that publishes it.
    pub publisher: NodeId,
    /// The number of the registration at that node.
    pub registration: u64,
}

/// How far a receiver has got in every stream. All times are in nanoseconds since 1970.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Position {
    /// A stream that is not listed starts with its first message that was recorded at this time or later.
    pub time: u64,
    /// The gaps that belong to no stream have been reported up to this time.
    pub told: u64,
    /// The receiver has had all from before this time, which is when it last started and then became live. If it has never been
    /// live, this is where it first resumed, or else 0.
    pub reached: u64,
    /// The streams that have begun.
    pub streams: HashMap<StreamId, StreamPosition>,
}

/// How far a receiver has got in one stream.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct StreamPosition {
    /// The stream's topic.
    pub topic: CompactString,
    /// The number of the first message that has been neither delivered nor reported lost.
    pub next: u64,
    /// Whether more may come.
    pub state: StreamState,
    /// When its last entry was recorded or received.
    pub active: u64,
    /// The publisher itself has told this receiver of the stream, and so will tell its end. That is not stored.
    pub(super) is_heard: bool,
}

/// What is known about a stream's end. A later case says more.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum StreamState {
    /// More messages may come.
    Going,
    /// Its publisher is gone, and an open gap has been reported.
    Cut,
    /// It has no further message.
    Ended,
}

impl StreamState {
    /// The state of a stream whose last entry is this gap or note.
    pub fn after(loss: Loss) -> Self {
        match loss {
            Loss { is_open: true, is_late: false, .. } => Self::Cut,
            Loss { is_end: true, .. } => Self::Ended,
            _ => Self::Going,
        }
    }

    fn name(self) -> &'static str {
        match self {
            Self::Going => "going",
            Self::Cut => "cut",
            Self::Ended => "ended",
        }
    }
}

impl StreamPosition {
    /// Makes the position of a stream.
    pub fn new(topic: &str, next: u64, state: StreamState, active: u64) -> Self {
        Self { topic: topic.into(), next, state, active, is_heard: false }
    }
}

impl Position {
    /// Makes a position that lacks all that has been recorded since a time.
    pub fn since(time: u64) -> Self {
        Self { time, ..Self::default() }
    }

    /// Makes the position of a receiver that starts with what is published from `now` on.
    pub fn live(now: u64) -> Self {
        Self { told: now, reached: now, ..Self::since(now) }
    }

    /// Sets [`Self::reached`] from the streams, if it is not set.
    pub(super) fn on_resume(&mut self) {
        if self.reached == 0 {
            self.reached = self.streams.values().map(|it| it.active).max().unwrap_or(0);
        }
    }

    /// Returns the time from which a recording must hold everything. A start by time takes whatever has been recorded.
    pub(super) fn needs_since(&self) -> u64 {
        if self.reached == 0 { u64::MAX } else { self.reached.max(self.time) }
    }

    /// Returns a copy that has only what is stored.
    #[must_use]
    pub fn stored(&self) -> Self {
        let mut copy = self.clone();
        copy.streams.values_mut().for_each(|stream| stream.is_heard = false);
        copy
    }

    /// Notes that nothing from before `now` is missing, and forgets the streams that have been over for long.
    pub fn on_complete(&mut self, now: u64) {
        self.time = self.time.max(now.saturating_sub(MARGIN));
        let long_ago = self.time.saturating_sub(MARGIN);
        self.streams.retain(|_, it| it.state == StreamState::Going || it.active >= long_ago);
    }

    /// Goes back to before the `last` delivery that the position covers.
    pub fn undo(&mut self, last: &Delivery) {
        let (publisher, loss) = match last {
            Delivery::Message(message) => (message.publisher(), message.label().as_loss()),
            Delivery::Gap(gap) => (gap.publisher(), gap.loss()),
        };
        let Some((registration, until)) = loss.until else {
            self.told = 0;
            // The gap may have been the one for a recording that begins too late.
            if publisher == NodeId::UNKNOWN {
                self.reached = self.reached.min(1);
            }
            return;
        };
        let id = StreamId { publisher, registration };
        if loss.is_late {
            self.streams.remove(&id);
        } else if let Some(stream) = self.streams.get_mut(&id) {
            (stream.next, stream.state) = (until - loss.count, StreamState::Going);
        }
    }

    /// Makes room for a further stream. At the limit a quarter of them are forgotten, first those that are over and then
    /// those that have been quiet for longest. The time moves past them, so that they are not delivered again.
    pub fn make_room(&mut self) {
        if self.streams.len() < MAX_STREAMS {
            return;
        }
        let rank = |(&id, it): (&StreamId, &StreamPosition)| {
            (it.state == StreamState::Going, it.active, id)
        };
        let mut ranks = Vec::from_iter(self.streams.iter().map(rank));
        for (_, active, id) in ranks.select_nth_unstable(MAX_STREAMS / 4).0 {
            self.time = self.time.max(active.saturating_add(1));
            self.streams.remove(id);
        }
    }
}

impl fmt::Display for Position {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{FIRST_WORDS} {VERSION}\ntime {}\ntold {}", self.time, self.told)?;
        if self.reached > 0 {
            writeln!(f, "reached {}", self.reached)?;
        }
        let mut streams = Vec::from_iter(&self.streams);
        streams.sort_unstable_by_key(|&(id, _)| id);
        for (id, StreamPosition { topic, next, state, active, .. }) in streams {
            let StreamId { publisher, registration } = id;
            writeln!(f, "{publisher} {registration} {next} {} {active} \"{topic}\"", state.name())?;
        }
        writeln!(f, "end")
    }
}

impl FromStr for Position {
    /// What is wrong with the text.
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let lines = (1..).zip(text.trim_start_matches('\u{feff}').lines().map(str::trim));
        let mut lines = lines.filter(|(_, line)| !line.is_empty());
        match lines.next().and_then(|(_, line)| line.strip_prefix(FIRST_WORDS)).map(str::trim) {
            Some(VERSION) => {}
            Some(other) => {
                return Err(format!(
                    "it has the version {other:.20?}, and this release reads {VERSION}"
                ));
            }
            None => return Err(format!("it does not start with \"{FIRST_WORDS} {VERSION}\"")),
        }
        let mut next = || lines.next().ok_or("it is cut short, since its last line is not \"end\"");
        let mut time = |name: &str| {
            let (number, line) = next()?;
            let value = line.strip_prefix(name).and_then(|value| value.trim().parse().ok());
            value.ok_or_else(|| format!("line {number} is not \"{name}\" and a number"))
        };
        let mut position = Self { time: time("time")?, told: time("told")?, ..Self::default() };
        loop {
            let (number, line) = next()?;
            if line == "end" {
                return Ok(position);
            }
            if let Some(time) = line.strip_prefix("reached") {
                let refusal = |_| format!("line {number} is not \"reached\" and a number");
                position.reached = time.trim().parse().map_err(refusal)?;
                continue;
            }
            if position.streams.len() == MAX_STREAMS {
                return Err(format!("it has more than {MAX_STREAMS} streams"));
            }
            let (id, stream) = parse_stream(line).ok_or_else(|| {
                format!("line {number} is not PUBLISHER REGISTRATION NEXT STATE TIME \"TOPIC\"")
            })?;
            position.streams.insert(id, stream);
        }
    }
}

fn parse_stream(line: &str) -> Option<(StreamId, StreamPosition)> {
    let (fields, topic) = line.strip_suffix('"')?.split_once('"')?;
    let [publisher, registration, next, state, active] =
        Vec::from_iter(fields.split_whitespace())[..]
    else {
        return None;
    };
    let id =
        StreamId { publisher: publisher.parse().ok()?, registration: registration.parse().ok()? };
    let states = [StreamState::Going, StreamState::Cut, StreamState::Ended];
    let state = states.into_iter().find(|known| known.name() == state)?;
    let stream = StreamPosition::new(topic, next.parse().ok()?, state, active.parse().ok()?);
    crate::is_name(topic).then_some((id, stream))
}
