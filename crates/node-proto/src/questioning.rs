//! Asks [witnesses](crate::witness) who has published while a subscribing node was away.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::{Duration, Instant};

use crate::absence::Absence;
use crate::subscriber::Subscriber;
use crate::topology::Topology;
use crate::witness::Testimony;
use crate::{NodeId, Output};

/// A question is repeated this often.
const RETRY_PERIOD: Duration = Duration::from_millis(250);
/// A witness that has not answered within this time is passed over.
const ANSWER_TIME: Duration = Duration::from_secs(3);
/// This many witnesses are asked at a time.
const AT_ONCE: usize = 4;
/// This many witnesses are asked about one absence.
const MAX_WITNESSES: usize = 16;
/// The members that the node has lost touch with have this long to come back as witnesses.
const MEETING: Duration = Duration::from_secs(10);

/// The questions about one absence.
#[derive(Debug)]
pub(crate) struct Questioning {
    pub(crate) absence: Absence,
    /// The witnesses that are being asked, each with the time at which it is passed over.
    awaited: BTreeMap<NodeId, Instant>,
    /// The witnesses that have answered, or have been passed over.
    done: BTreeSet<NodeId>,
    has_answer: bool,
    /// A witness that has watched for all of the absence has answered.
    is_witnessed: bool,
    next_question: Instant,
}

impl Questioning {
    pub(crate) fn new(absence: Absence) -> Self {
        Self {
            absence,
            awaited: BTreeMap::new(),
            done: BTreeSet::new(),
            has_answer: false,
            is_witnessed: false,
            next_question: absence.until,
        }
    }

    /// Returns when the next question is due. With nobody to ask, the node's periodic turns are enough.
    pub(crate) fn deadline(&self) -> Option<Instant> {
        (!self.awaited.is_empty()).then_some(self.next_question)
    }

    /// Sends the questions that are due. Returns whether the questioning is over.
    pub(crate) fn turn(
        &mut self,
        topology: &mut Topology,
        outputs: &mut VecDeque<Output>,
        now: Instant,
    ) -> bool {
        if now < self.next_question && !self.is_witnessed {
            return false;
        }
        self.next_question = now + RETRY_PERIOD;
        self.done.extend(self.awaited.extract_if(.., |_, due| now >= *due).map(|(node, _)| node));
        let room = AT_ONCE.min(MAX_WITNESSES.saturating_sub(self.done.len()));
        for witness in topology.witnesses(now) {
            if self.awaited.len() < room && !self.done.contains(&witness) {
                self.awaited.entry(witness).or_insert(now + ANSWER_TIME);
            }
        }
        let has_met_all = self.has_answer && now >= self.absence.until + MEETING;
        let is_over = self.is_witnessed || (self.awaited.is_empty() && (room == 0 || has_met_all));
        if is_over {
            self.awaited.clear();
        }
        topology.question(
            self.awaited.keys().copied().collect(),
            now - self.absence.since,
            outputs,
        );
        is_over
    }

    /// Gives the subscriber the arrivals in a witness's answer.
    pub(crate) fn on_testimony(
        &mut self,
        (witness, testimony): (NodeId, Testimony),
        subscriber: &mut Subscriber,
        now: Instant,
    ) {
        // An answer about a later absence, or about a part of this one, would leave arrivals out.
        let is_whole = testimony.span >= self.absence.until - self.absence.since;
        if !is_whole || self.awaited.remove(&witness).is_none() {
            return;
        }
        self.done.insert(witness);
        self.has_answer = true;
        self.is_witnessed |= testimony.watched >= now - self.absence.since;
        subscriber.on_arrivals(testimony.arrivals, self.absence.until, now);
    }
}
