//! Checks what one queue delivers: each message in its place, and each missing one inside a gap.

use std::collections::BTreeMap;

use fanwire_node_proto::NodeId;
use fanwire_node_proto::delivery::{Delivery, TopicGap};

use super::ledger::Ledger;

#[derive(Default)]
pub(super) struct Audit {
    /// For each topic that goes to the queue, the ledger's total when it began to.
    since: BTreeMap<&'static str, usize>,
    streams: BTreeMap<(NodeId, String), Stream>,
    coarse: BTreeMap<NodeId, Coarse>,
}

#[derive(Default)]
struct Stream {
    /// The number after that of the last message.
    next: Option<usize>,
    /// What the gaps since then have said.
    lost: usize,
    is_open: bool,
}

/// A publisher's gaps for several topics. A queue may deliver one after the message that it explains.
#[derive(Default)]
struct Coarse {
    lost: usize,
    /// The ledger's total at the last open one, which explains any loss before that.
    open_at: usize,
    /// What no topic's own gap explains: the topic, the number of messages, and the message after them.
    holes: Vec<(String, usize, usize)>,
}

impl Audit {
    /// From now on the queue is owed this topic's messages.
    pub(super) fn begin(&mut self, topic: &'static str, ledger: &Ledger) {
        self.since.insert(topic, ledger.total);
        self.streams.retain(|(_, name), _| name != topic);
    }

    pub(super) fn take(&mut self, delivery: &Delivery, ledger: &Ledger) {
        match delivery {
            Delivery::Gap(gap) => self.on_gap(gap, ledger),
            Delivery::Message(message) => {
                let (publisher, topic) = (message.publisher(), message.topic());
                let number = ledger.number(message);
                self.reach(publisher, topic, number, ledger);
                let stream = Stream { next: Some(number + 1), ..Stream::default() };
                self.streams.insert((publisher, topic.into()), stream);
            }
        }
    }

    /// All messages before `number` must have come, or be inside gaps.
    pub(super) fn reach(&mut self, publisher: NodeId, topic: &str, number: usize, ledger: &Ledger) {
        let since = *self.since.get(topic).expect("only what was asked for is delivered");
        let Stream { next, lost, is_open } =
            self.streams.remove(&(publisher, topic.into())).unwrap_or_default();
        assert!(
            next.is_none_or(|next| number >= next + lost),
            "{topic} of {publisher} is at {number}, after {next:?} and gaps of {lost}"
        );
        // What was published before the subscription is not owed. But once a registration has begun, with
        // kept values or early by one transit, it has no holes.
        let owed = ledger.length_at(publisher, topic, since);
        let start = ledger.registration_start(publisher, topic, number);
        let due = lost + next.map_or(owed, |next| if next > start { next } else { next.max(owed) });
        if number > due && !is_open {
            let hole = (topic.into(), number - due, number);
            self.coarse.entry(publisher).or_default().holes.push(hole);
        }
    }

    /// This is due whenever the queue is empty.
    pub(super) fn balance(&mut self, ledger: &Ledger) {
        for (&publisher, coarse) in &mut self.coarse {
            for (topic, missing, before) in coarse.holes.drain(..) {
                if before > ledger.length_at(publisher, &topic, coarse.open_at) {
                    assert!(
                        missing <= coarse.lost,
                        "no gap explains {missing} messages before {before} on {topic} of {publisher}"
                    );
                    coarse.lost -= missing;
                }
            }
        }
    }

    fn on_gap(&mut self, gap: &TopicGap, ledger: &Ledger) {
        if gap.is_coarse() {
            let coarse = self.coarse.entry(gap.publisher()).or_default();
            coarse.lost += gap.lost() as usize;
            coarse.open_at = if gap.is_open() { ledger.total } else { coarse.open_at };
            return;
        }
        let stream = self.streams.entry((gap.publisher(), gap.topic().into())).or_default();
        stream.lost += gap.lost() as usize;
        stream.is_open |= gap.is_open();
        let length = ledger.length(gap.publisher(), gap.topic());
        assert!(stream.next.unwrap_or(0) + stream.lost <= length, "{gap}, which has only {length}");
    }
}
