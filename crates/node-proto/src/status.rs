//! The status that a node or a broker reports to watchers, and in its metrics.

use std::time::Duration;

use bytes::BufMut;

use crate::encoding::{Fields, Put};
use crate::protocol::relay::Message;
use crate::{NodeId, NodeStats};

/// A status lists at most this many topics.
pub(crate) const MAX_TOPICS: usize = 256;
/// A status lists at most this many subscribers.
pub(crate) const MAX_LAGGARDS: usize = 32;
/// A status is made at most this often, however many watchers ask.
pub const MAX_AGE: Duration = Duration::from_millis(50);
/// No encoded status is larger than this.
pub const LARGEST: usize = 128 * 1024;

/// Defines a struct of numbers that is encoded as a list, so that later releases can add to it.
macro_rules! figures {
    ($(#[$doc:meta])* $name:ident { $($(#[$field_doc:meta])* $field:ident,)* }) => {
        $(#[$doc])*
        #[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
        pub struct $name {
            $($(#[$field_doc])* pub $field: u64,)*
        }

        impl $name {
            fn put(&self, out: &mut Vec<u8>) {
                out.put_list(&[$(self.$field),*], |out, &figure| out.put_u64(figure));
            }

            fn parse(fields: &mut Fields<'_>) -> Option<Self> {
                let mut figures = fields.list(Fields::u64)?.into_iter();
                Some(Self { $($field: figures.next().unwrap_or(0)),* })
            }
        }
    };
}

figures! {
    /// The figures of a node. They count messages unless they say otherwise.
    NodeFigures {
        /// Messages that the program has published.
        published,
        /// Messages that have been sent, counted once for each subscriber or group.
        transmitted,
        /// Messages that are not confirmed yet, counted once for each subscriber.
        unconfirmed,
        /// Messages that subscribers have lost because they were slow or away.
        overrun,
        /// Messages that were lost while there was no broker.
        stranded,
        /// Messages that have arrived.
        received,
        /// Messages that were reported in gaps.
        lost,
        /// The lost messages that a full receive queue has dropped.
        dropped,
        /// Messages that wait in the receive queues.
        queued,
        /// How full the fullest receive queue is, in percent.
        fill,
        /// Multicast packets that this node has asked for again, or was asked for again.
        naks,
        /// Multicast packets that were repaired.
        repairs,
        /// For how many milliseconds a blocking publisher has had no room.
        blocked,
    }
}

figures! {
    /// The figures of one topic at its publisher.
    TopicFigures {
        /// Messages that have been published since the topic was registered.
        published,
        /// Messages that are not confirmed yet, counted once for each subscriber.
        unconfirmed,
        /// The nodes that the topic is being sent to.
        subscribers,
    }
}

figures! {
    /// A publisher's figures of a subscriber that is behind, has lost messages, or is not reached
    /// by a group.
    LagFigures {
        /// Messages that the subscriber has yet to confirm, or 0 if it keeps up now.
        behind,
        /// Messages that left the history before they could be sent.
        lost,
        /// The multicast groups that do not reach the subscriber.
        unreached_groups,
    }
}

figures! {
    /// The figures of a broker's traffic with nodes.
    BrokerFigures {
        /// The nodes that are registered.
        nodes,
        /// Bytes of messages from publishers.
        bytes_in,
        /// Bytes of messages to subscribers.
        bytes_out,
        /// Bytes that are waiting for nodes.
        queued_bytes,
        /// How often a full queue has ended a circuit.
        overflows,
        /// The nodes that have gone with no goodbye.
        evictions,
        /// The size of the last values.
        kept_bytes,
    }
}

/// The status of a node at one moment.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct NodeStatus {
    /// How long the node had run. With this, rates do not depend on when an answer arrives.
    pub age: Duration,
    /// The node's counters.
    pub figures: NodeFigures,
    /// The topics that the node has had registered for longest.
    pub topics: Vec<(String, TopicFigures)>,
    /// The subscribers that are furthest behind.
    pub laggards: Vec<(NodeId, LagFigures)>,
}

/// The status of a broker at one moment.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct BrokerStatus {
    /// How long the broker had run.
    pub age: Duration,
    /// The broker's counters.
    pub figures: BrokerFigures,
}

impl NodeFigures {
    /// Copies the figures that a node's counters have too. The others are zero.
    pub(crate) fn from_stats(stats: &NodeStats) -> Self {
        let &NodeStats {
            published,
            transmitted,
            unconfirmed,
            overrun,
            stranded,
            received,
            lost,
            ..
        } = stats;
        Self {
            published,
            transmitted,
            unconfirmed,
            overrun,
            stranded,
            received,
            lost,
            ..Self::default()
        }
    }
}

impl NodeStatus {
    /// Returns the message with which a watcher in the mesh asks for a status, in the name of
    /// `asker`.
    pub fn inquiry(asker: NodeId) -> Vec<u8> {
        Message::Inquire { node: asker }.body()
    }

    /// Returns the frame that answers an inquiry. Through a broker, `node` is the node that has
    /// asked. In the mesh it is the node that answers.
    pub fn answer(&self, node: NodeId) -> Vec<u8> {
        Message::Status { node, status: &self.encode() }.encode()
    }

    /// Returns the node and the status in a message, if the message is such an answer.
    pub fn from_answer(message: &[u8]) -> Option<(NodeId, Self)> {
        let Ok(Message::Status { node, status }) = Message::parse(message) else { return None };
        Some((node, Self::parse(status)?))
    }

    pub(crate) fn encode(&self) -> Vec<u8> {
        let mut out = Vec::from((self.age.as_nanos() as u64).to_be_bytes());
        self.figures.put(&mut out);
        out.put_list(&self.topics, |out, (name, figures)| {
            out.put_text(name);
            figures.put(out);
        });
        out.put_list(&self.laggards, |out, (node, figures)| {
            out.put_node(*node);
            figures.put(out);
        });
        out
    }

    pub(crate) fn parse(bytes: &[u8]) -> Option<Self> {
        let fields = &mut Fields(Some(bytes).filter(|bytes| bytes.len() <= LARGEST)?);
        Some(Self {
            age: Duration::from_nanos(fields.u64()?),
            figures: NodeFigures::parse(fields)?,
            topics: fields
                .list(|fields| Some((fields.text()?.into(), TopicFigures::parse(fields)?)))?,
            laggards: fields.list(|fields| fields.node().zip(LagFigures::parse(fields)))?,
        })
    }
}

impl BrokerStatus {
    /// Encodes the status for a [`Message::Status`].
    pub fn encode(&self) -> Vec<u8> {
        let mut out = Vec::from((self.age.as_nanos() as u64).to_be_bytes());
        self.figures.put(&mut out);
        out
    }

    pub(crate) fn parse(bytes: &[u8]) -> Option<Self> {
        let fields = &mut Fields(bytes);
        Some(Self {
            age: Duration::from_nanos(fields.u64()?),
            figures: BrokerFigures::parse(fields)?,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_largest_status_fits_and_no_part_of_it_passes_for_one() {
        let topic =
            ("t".repeat(255), TopicFigures { published: 1, unconfirmed: 2, subscribers: 3 });
        let status = NodeStatus {
            age: Duration::from_nanos(4),
            figures: NodeFigures { published: 5, repairs: 6, ..NodeFigures::default() },
            topics: vec![topic; MAX_TOPICS],
            laggards: vec![
                (NodeId(7), LagFigures { behind: 8, lost: 9, unreached_groups: 10 });
                MAX_LAGGARDS
            ],
        };
        let bytes = status.encode();
        assert_eq!(NodeStatus::parse(&bytes), Some(status));
        assert!((0..bytes.len()).step_by(97).all(|end| NodeStatus::parse(&bytes[..end]).is_none()));
    }

    #[test]
    fn other_releases_may_have_more_figures_or_fewer() {
        for (count, lost) in [(1, 0), (4, 2)] {
            let mut bytes = Vec::new();
            bytes.put_list(&[1, 2, 0, 4][..count], |out, &figure| out.put_u64(figure));
            assert_eq!(
                LagFigures::parse(&mut Fields(&bytes)),
                Some(LagFigures { behind: 1, lost, unreached_groups: 0 })
            );
        }
    }
}
