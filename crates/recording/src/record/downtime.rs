//! Finds out whether a publisher has come and gone while the recorder was down, frozen or cut off.
//!
//! A publisher that still runs tells the recorder what it has missed, and so does another recorder. A publisher that has gone
//! unrecorded is known only to the [witnesses](fanwire_node_proto::witness). So the recorder asks those, and writes an open gap
//! for what such a publisher has offered. If no witness has run throughout, nobody can tell, and that is an open gap too.

use std::collections::BTreeSet;
use std::io;
use std::sync::{Arc, OnceLock};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant, SystemTime};

use fanwire_node::inner::{Finding, ask_witnesses};
use fanwire_node::{Node, NodeId, NodeOptions, TopicFilter};
use fanwire_node_proto::catch_up::{Position, StreamPosition, StreamState, nanos};
use fanwire_node_proto::witness::Arrival;
use foldhash::HashMap;

use super::Notice;
use super::echoes::{Echoes, Finder};
use super::writer::Writer;
use crate::mapping::Gap;

/// A publisher that came this long before the downtime may not have been written yet.
const MARGIN: Duration = Duration::from_secs(10);
/// A witness may see a topic this much later than the recorder has had its last message.
const LAG: Duration = Duration::from_secs(2);
/// The witnesses have this long to answer.
const PATIENCE: Duration = Duration::from_secs(10);
/// They have this long once the recorder is stopping, and other recorders have this long to bring their next entry.
const SHORT_PATIENCE: Duration = Duration::from_secs(2);

/// How a recorder has joined its cluster.
#[derive(Debug, Clone)]
pub(super) struct Membership {
    pub(super) node: Node,
    pub(super) options: NodeOptions,
    pub(super) filters: Vec<TopicFilter>,
}

/// When a recorder was away, in nanoseconds since 1970.
#[derive(Debug, Clone, Copy)]
pub(super) struct Away {
    pub(super) since: u64,
    /// The publishers that came before this time have been accounted for.
    pub(super) judged: u64,
    /// The recorder was not running, so it is a gap if no witness was.
    pub(super) needs_witness: bool,
}

/// A time for which the recorder has yet to settle whether it missed a publisher.
#[derive(Debug)]
pub(super) struct Downtime {
    pub(super) away: Away,
    /// When the witnesses were asked, by the wall clock.
    pub(super) asked: u64,
    /// The thread that asks the witnesses, until its finding has been taken.
    asking: Option<JoinHandle<Finding>>,
    /// When the recorder began to stop.
    stopping: Arc<OnceLock<Instant>>,
    finding: Finding,
    /// Whether other recorders have brought any entry, and whether they have since the last poll.
    pub(super) has_fetched: bool,
    is_fetching: bool,
    /// Other recorders are waited for until then. Two that restart together would otherwise wait for each other.
    deadline: Instant,
}

impl Downtime {
    /// Starts to ask the witnesses.
    pub(super) fn new(membership: Membership, away: Away) -> io::Result<Self> {
        let (start, asked) = (Instant::now(), nanos(SystemTime::now()));
        let ago = |time: u64| Duration::from_nanos(asked.saturating_sub(time));
        let length = ago(away.since);
        let spans = (ago(away.judged).clamp(length, length + MARGIN), length);
        let stopping = Arc::new(OnceLock::<Instant>::new());
        let stopped = Arc::clone(&stopping);
        let gives_up = move || {
            start.elapsed() >= PATIENCE
                || stopped.get().is_some_and(|stopped| stopped.elapsed() >= SHORT_PATIENCE)
        };
        let Membership { node, options, filters } = membership;
        // If the witnesses cannot be asked, nobody has vouched for the time.
        let ask =
            move || ask_witnesses(&node, options, &filters, spans, gives_up).unwrap_or_default();
        Ok(Self {
            away,
            asked,
            asking: Some(thread::Builder::new().name("fanwire-witness".into()).spawn(ask)?),
            stopping,
            finding: Finding::default(),
            has_fetched: false,
            is_fetching: false,
            deadline: start,
        })
    }

    /// Notes that an entry with this log time is being recorded.
    #[inline]
    pub(super) fn on_entry(&mut self, logged: u64) {
        self.is_fetching |= logged < self.asked;
        self.has_fetched |= self.is_fetching;
    }

    /// Whether nothing more is to be learned. The recorder `is_live` once it has read the other recorders to their ends.
    pub(super) fn is_known(&mut self, is_live: bool, now: Instant) -> bool {
        if std::mem::take(&mut self.is_fetching) || self.asking.is_some() {
            self.deadline = now + SHORT_PATIENCE;
        }
        if let Some(asking) = self.asking.take_if(|asking| asking.is_finished()) {
            self.finding = asking.join().unwrap_or_default();
        }
        self.asking.is_none() && (is_live || now >= self.deadline)
    }

    /// Writes the gaps, and a note that shows a later run that this downtime has been settled. `is_recorded` says whether other
    /// recorders have all topics of this one.
    pub(super) fn settle(mut self, writer: &mut Writer, echoes: &mut Echoes, is_recorded: bool) {
        if let Some(asking) = self.asking.take() {
            self.stopping.get_or_init(Instant::now);
            self.finding = asking.join().unwrap_or_default();
        }
        let (logged, missed) =
            (nanos(SystemTime::now()), self.missed(writer.position(), is_recorded));
        let mut tell = |gap: Gap, why: &str| {
            writer.gap(&gap);
            writer.notices.push(Notice::Gap(format!("{gap}, {why}")));
        };
        for (publisher, topic) in missed {
            let gap =
                Gap { publisher: Some(publisher), topic: topic.into(), ..Gap::unknown(logged) };
            if !echoes.is_echo(&gap, Finder::Recorder) {
                tell(gap, "which came while the recorder was away and has gone");
            }
        }
        if self.away.needs_witness && !self.finding.is_witnessed {
            tell(
                Gap::unknown(logged),
                "because the recorder was away, and no node or broker that ran all that time has answered",
            );
        } else if self.finding.arrivals.iter().any(Arrival::is_plain) {
            tell(
                Gap::unknown(logged),
                "because a plain publisher was at a broker while the recorder was away",
            );
        }
        writer.gap(&Gap::sign_of_life(logged));
    }

    /// Returns each publisher that has offered a topic which the recording lacks, with that topic if it is known.
    fn missed(&self, position: &Position, is_recorded: bool) -> BTreeSet<(NodeId, &str)> {
        let mut streams = HashMap::<NodeId, Vec<&StreamPosition>>::default();
        for (id, stream) in &position.streams {
            streams.entry(id.publisher).or_default().push(stream);
        }
        let accounts_for = |stream: &StreamPosition, arrival: &Arrival| {
            let is_recent = stream.active >= self.before_question(arrival.last + LAG);
            if arrival.topics.is_exact() {
                return stream.topic == arrival.topics.as_str()
                    && (is_recent || stream.state == StreamState::Going);
            }
            // One stream stands for all of a publisher's topics, unless it has come from a recorder that has only some.
            is_recent && (is_recorded || !self.has_fetched || stream.active <= self.away.since)
        };
        let is_missed = |arrival: &&Arrival| {
            let mut own = streams.get(&arrival.publisher).into_iter().flatten();
            !arrival.is_plain() && !own.any(|stream| accounts_for(stream, arrival))
        };
        let missed = self.finding.arrivals.iter().filter(is_missed);
        missed
            .map(|it| (it.publisher, if it.topics.is_exact() { it.topics.as_str() } else { "" }))
            .collect()
    }

    /// Returns the time by the wall clock that was so long before the witnesses were asked.
    fn before_question(&self, age: Duration) -> u64 {
        self.asked.saturating_sub(age.as_nanos().try_into().unwrap_or(u64::MAX))
    }
}
