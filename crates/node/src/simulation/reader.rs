//! A subscription's reader, which checks each delivery against what was published.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use fanwire_sys::process::Incarnation;

use super::Sent;
use crate::delivery::Queue;
use crate::intake::Intake;
use crate::outlet::Outlet;
use crate::{Delivery, Receiver, TopicFilter};

/// A publisher and a topic's name.
pub(crate) type Key = (u64, String);
/// The size of each value, over all of a topic's registrations.
pub(crate) type Published = BTreeMap<Key, Vec<usize>>;

/// It tells its place among those of its topic.
fn value((publisher, topic): &Key, index: usize, len: usize) -> Vec<u8> {
    let mut value =
        vec![topic.bytes().fold((*publisher + index as u64) as u8, u8::wrapping_add); len];
    value[..8].copy_from_slice(&(index as u64).to_be_bytes());
    value
}

/// Offers a topic's next value. Returns whether the history has taken it.
pub(crate) fn publish(
    outlet: &mut Outlet<Sent>,
    key: &Key,
    sizes: &mut Vec<usize>,
    len: usize,
    now: Instant,
) -> bool {
    let value = value(key, sizes.len(), len);
    let is_taken = outlet.extend(&key.1, &value) || outlet.append(&key.1, &value, || now).unwrap();
    sizes.extend(is_taken.then_some(len));
    is_taken
}

pub(crate) struct Reader {
    pub(crate) filter: TopicFilter,
    receiver: Receiver,
    pub(crate) tallies: BTreeMap<Key, Tally>,
}

#[derive(Debug, Default)]
pub(crate) struct Tally {
    /// What had been published when the subscription was made.
    pub(crate) before: usize,
    /// The index of its first message, delivered or lost, once that is known.
    pub(crate) start: Option<usize>,
    pub(crate) delivered: usize,
    pub(crate) lost: usize,
}

impl Reader {
    /// Subscribes, or ends the subscription if one of the `readers` has it.
    pub(crate) fn toggle(
        readers: &mut Vec<Self>,
        filter: TopicFilter,
        intake: &mut Intake,
        published: &Published,
        now: Instant,
    ) {
        if let Some(place) = readers.iter().position(|reader| reader.filter == filter) {
            readers.remove(place);
            assert!(intake.sweep());
        } else {
            let queue = intake.add_queue(&filter, now).unwrap();
            readers.push(Self::new(filter, queue, published));
        }
    }

    fn new(filter: TopicFilter, queue: Arc<Queue>, published: &Published) -> Self {
        let wanted = published.iter().filter(|((_, topic), _)| filter.matches(topic));
        let tally = |before| Tally { before, ..Tally::default() };
        let tallies = wanted.map(|(key, sizes)| (key.clone(), tally(sizes.len()))).collect();
        Self { filter, receiver: Receiver::new(queue, false, Incarnation::current()), tallies }
    }

    /// A topic that has had no message so far.
    pub(crate) fn expect(&mut self, key: &Key) {
        if self.filter.matches(&key.1) {
            self.tallies.entry(key.clone()).or_default();
        }
    }

    pub(crate) fn read(&mut self, most: usize, published: &Published) {
        for delivery in std::iter::from_fn(|| self.receiver.try_recv().unwrap()).take(most) {
            let publisher = match &delivery {
                Delivery::Message(message) => message.publisher(),
                Delivery::Gap(gap) => gap.publisher(),
            };
            let key = (publisher.0, delivery.topic().into());
            let tally = self.tallies.get_mut(&key).expect("the topic was asked for");
            match delivery {
                Delivery::Gap(gap) => {
                    assert!(gap.lost() > 0);
                    tally.lost += gap.lost() as usize;
                }
                Delivery::Message(message) => {
                    let index =
                        u64::from_be_bytes(*message.value().first_chunk().unwrap()) as usize;
                    assert!(message.value() == value(&key, index, published[&key][index]));
                    let start = index.checked_sub(tally.delivered + tally.lost);
                    let is_next = start.is_some() && start == tally.start.or(start);
                    assert!(is_next, "message {index} of {key:?} came after {tally:?}");
                    (tally.start, tally.delivered) = (start, tally.delivered + 1);
                }
            }
        }
    }
}
