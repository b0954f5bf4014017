//! Finds out whether a publisher has come and gone while the recorder was down.
//!
//! A publisher that still runs tells the recorder what it has missed, and so does another recorder. A publisher that has gone
//! unrecorded is known only to the [witnesses](fanwire_node_proto::witness). So the recorder asks those, and writes an open gap
//! for each such publisher. If no witness has run throughout, nobody can tell, and that is an open gap too.

use std::collections::BTreeSet;
use std::io;
use std::sync::{Arc, OnceLock};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant, SystemTime};

use fanwire_node::inner::{Finding, ask_witnesses};
use fanwire_node::{Node, NodeId, NodeOptions, TopicFilter};
use fanwire_node_proto::catch_up::{StreamState, nanos};
use fanwire_node_proto::witness::Arrival;
use foldhash::HashMap;

use super::Notice;
use super::writer::Writer;
use crate::mapping::{Gap, Preamble};

/// A publisher that came this long before the recorder's last entry may not have been written yet.
const MARGIN: Duration = Duration::from_secs(10);
/// A witness may see a topic this much later than the recorder has had its last message.
const LAG: Duration = Duration::from_secs(2);
/// The witnesses have this long to answer.
const PATIENCE: Duration = Duration::from_secs(10);
/// They have this long once the recorder is stopping, and other recorders have this long to bring their next entry.
const SHORT_PATIENCE: Duration = Duration::from_secs(2);

/// The time before a restart, until the recorder has settled whether it missed a publisher then.
#[derive(Debug)]
pub(super) struct Downtime {
    /// When the witnesses were asked, by the wall clock.
    ended: u64,
    filters: Vec<TopicFilter>,
    /// The publishers that the recording has, each with the time up to which it accounts for them.
    recorded: HashMap<NodeId, u64>,
    /// The thread that asks the witnesses, until its finding has been taken.
    asking: Option<JoinHandle<Finding>>,
    /// When the recorder began to stop.
    stopping: Arc<OnceLock<Instant>>,
    finding: Finding,
    /// Whether other recorders have brought any entry, and whether they have since the last poll.
    has_fetched: bool,
    is_fetching: bool,
    /// Other recorders are waited for until then. Two that restart together would otherwise wait for each other.
    deadline: Instant,
}

impl Downtime {
    /// Starts to ask the witnesses of a node's cluster. The `last` file's preamble has the position at its end.
    pub(super) fn new(
        (node, options): (Node, NodeOptions),
        filters: Vec<TopicFilter>,
        last: &Preamble,
    ) -> io::Result<Self> {
        let (start, ended) = (Instant::now(), nanos(SystemTime::now()));
        let ago = |time: u64| Duration::from_nanos(ended.saturating_sub(time));
        let (position, needed) = (&last.position, ago(last.last_sign_of_life()));
        // The position has forgotten the publishers of long before its time, and a run that has settled has judged those
        // from before its start.
        let judged = position.time.max(if last.is_settled() { last.started } else { 0 });
        let spans = (ago(judged).clamp(needed, needed + MARGIN), needed);
        let stopping = Arc::new(OnceLock::<Instant>::new());
        let stopped = Arc::clone(&stopping);
        let gives_up = move || {
            start.elapsed() >= PATIENCE
                || stopped.get().is_some_and(|stopped| stopped.elapsed() >= SHORT_PATIENCE)
        };
        // If the witnesses cannot be asked, nobody has vouched for the time.
        let ask = move || ask_witnesses(&node, options, spans, gives_up).unwrap_or_default();
        let mut downtime = Self {
            ended,
            filters,
            recorded: HashMap::default(),
            asking: Some(thread::Builder::new().name("fanwire-witness".into()).spawn(ask)?),
            stopping,
            finding: Finding::default(),
            has_fetched: false,
            is_fetching: false,
            deadline: start,
        };
        for (id, stream) in &position.streams {
            // The publisher of a stream that goes on is heard again, or else gets a gap of its own.
            let until = if stream.state == StreamState::Going { u64::MAX } else { stream.active };
            downtime.account_for(id.publisher, until);
        }
        Ok(downtime)
    }

    /// Notes that an entry of a publisher is being recorded.
    pub(super) fn on_entry(&mut self, publisher: NodeId, logged: u64) {
        self.account_for(publisher, logged);
        self.is_fetching |= logged < self.ended;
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

    /// Whether the recorder has begun to fetch from another. If it stops before the end of that, its next run goes on there.
    pub(super) fn has_fetched(&self) -> bool {
        self.has_fetched
    }

    /// Writes the gaps, or else a note. Either shows a later run that this downtime has been settled.
    pub(super) fn settle(mut self, writer: &mut Writer) {
        if let Some(asking) = self.asking.take() {
            self.stopping.get_or_init(Instant::now);
            self.finding = asking.join().unwrap_or_default();
        }
        let (logged, missed) = (nanos(SystemTime::now()), self.missed());
        for &publisher in &missed {
            let gap = Gap { publisher: Some(publisher), ..Gap::unknown(logged) };
            writer.gap(&gap);
            writer
                .notices
                .push(Notice::Gap(format!("{gap}, which published while the recorder was down")));
        }
        if !self.finding.is_witnessed {
            writer.gap(&Gap::unknown(logged));
            let text = "messages may have been sent while the recorder was down, and no node or broker that ran all that time has answered";
            writer.notices.push(Notice::Gap(text.into()));
        } else if missed.is_empty() {
            writer.gap(&Gap::sign_of_life(logged));
        }
    }

    fn account_for(&mut self, publisher: NodeId, time: u64) {
        let until = self.recorded.entry(publisher).or_default();
        *until = time.max(*until);
    }

    /// Returns the publishers that may have offered a wanted topic after the last that the recording has of them.
    fn missed(&self) -> BTreeSet<NodeId> {
        let is_missed = |arrival: &&Arrival| {
            let ago = (arrival.last + LAG).as_nanos().try_into().unwrap_or(u64::MAX);
            let until = self.recorded.get(&arrival.publisher);
            until.is_none_or(|&until| until < self.ended.saturating_sub(ago))
                && self.filters.iter().any(|filter| arrival.concerns(filter))
        };
        self.finding.arrivals.iter().filter(is_missed).map(|arrival| arrival.publisher).collect()
    }
}
