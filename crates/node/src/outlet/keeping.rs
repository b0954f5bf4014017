//! Giving every broker the topics' last values, for those who subscribe once the publisher has gone.

use std::time::Duration;

use super::sharing::SPARE;
use super::topics::Topic;
use super::{Outlet, Packer, Wire};
use crate::protocol::relay::{ConnId, Message};
use crate::protocol::{Item, Kind};
use crate::wire::TopicId;

impl<W: Wire> Outlet<W> {
    /// Sends the brokers what they lack. Until the node closes, that takes only spare capacity.
    pub(super) fn hand_over_kept(&mut self) {
        let Self { history, topics, out, .. } = self;
        let brokers = Vec::from_iter(out.uplinks.keys().copied());
        for broker in brokers {
            let mut place = out.uplinks[&broker].searched.filter(|&place| place >= history.start());
            let has_room = |out: &Packer<W>| self.closing || out.backlog(broker) < SPARE;
            if place.is_none() {
                for (&id, topic) in &topics.by_id {
                    let bodies = (topic.first_held()..).zip(&topic.kept);
                    for (sequence, body) in bodies {
                        let run = Item { count: 1, body, ..Item::empty(Kind::Run, id, sequence) };
                        if has_room(out) {
                            keep(broker, topic, run, out);
                        }
                    }
                }
                place = has_room(out).then_some(history.start());
            }
            let Some(mut place) = place else { continue };
            for run in history.runs_from(place) {
                if !has_room(out) {
                    break;
                }
                place += run.len() as u64;
                topics
                    .by_id
                    .get(&run.topic)
                    .into_iter()
                    .for_each(|topic| keep(broker, topic, run, out));
            }
            out.uplinks.entry(broker).and_modify(|uplink| uplink.searched = Some(place));
        }
        out.finish();
    }

    /// Has the brokers drop an unregistered topic's values.
    pub(super) fn withdraw_kept(&mut self, id: TopicId, topic: &str) {
        let (publisher, item) = (self.out.publisher, Item::empty(Kind::End, id, 0));
        for uplink in self.out.uplinks.values_mut() {
            if uplink.kept.remove(&id).is_some() {
                uplink.say(Message::Keep {
                    publisher,
                    age: Duration::ZERO,
                    keep_last: 0,
                    topic,
                    item,
                });
            }
        }
    }
}

fn keep(broker: ConnId, topic: &Topic, run: Item<'_>, out: &mut Packer<impl Wire>) {
    let first = topic.first_to_keep();
    let Some(uplink) = out.uplinks.get_mut(&broker).filter(|_| first < run.end()) else { return };
    let sent = uplink.kept.entry(run.topic).or_default();
    if *sent < run.end() && run.body.len() <= uplink.largest + 4 {
        let item = run.from(first.max(std::mem::replace(sent, run.end())));
        let (publisher, keep_last) = (out.publisher, topic.options.keep_last);
        out.say(
            broker,
            Message::Keep { publisher, age: Duration::ZERO, keep_last, topic: &topic.name, item },
        );
    }
}
