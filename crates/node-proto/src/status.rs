//! What a node or a broker tells of itself to whoever watches, and in its metrics.

use std::time::Duration;

use bytes::BufMut;

use crate::encoding::{Fields, Put};
use crate::protocol::relay::Message;
use crate::{NodeId, NodeStats};

/// A status lists at most so many topics, and so many subscribers.
pub(crate) const MAX_TOPICS: usize = 256;
pub(crate) const MAX_LAGGARDS: usize = 32;
/// However many ask, a status is made this often at most.
pub const FRESH: Duration = Duration::from_millis(50);
/// More than a status has.
pub const LARGEST: usize = 128 * 1024;

/// A struct of numbers that travels as a list, to which later releases can add.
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
    /// Of a node, counted in messages unless it says otherwise.
    NodeFigures {
        /// By the program.
        published,
        /// Once for each subscriber or group.
        transmitted,
        /// Once for each subscriber.
        unconfirmed,
        /// Lost to subscribers that were slow or away.
        overrun,
        /// Lost while there was no broker.
        stranded,
        /// Messages that have arrived.
        received,
        /// Messages that were reported in gaps.
        lost,
        /// Those of them that a full receive queue has dropped.
        dropped,
        /// Messages that wait in the receive queues.
        queued,
        /// How full the fullest of those is, in percent.
        fill,
        /// Multicast packets that were asked for again, by it or of it.
        naks,
        /// Those that were repaired.
        repairs,
        /// For how many milliseconds a blocking publisher has had no room.
        blocked,
    }
}

figures! {
    /// Of one topic at its publisher.
    TopicFigures {
        /// Since it was registered.
        published,
        /// Once for each subscriber.
        unconfirmed,
        /// The nodes that it is being sent to.
        subscribers,
    }
}

figures! {
    /// Of a subscriber that is behind, has lost messages or misses a group, at its publisher.
    LagFigures {
        /// What it has yet to confirm, or none if it keeps up now.
        behind,
        /// What has left the history before it could be sent.
        lost,
        /// The multicast groups that do not reach it.
        unreached_groups,
    }
}

figures! {
    /// Of a broker's nodes.
    BrokerFigures {
        /// Those that are registered.
        nodes,
        /// Bytes of messages from publishers.
        bytes_in,
        /// Bytes of messages to subscribers.
        bytes_out,
        /// Bytes that wait for them.
        queued_bytes,
        /// How often a full queue has ended a circuit.
        overflows,
        /// The nodes that have gone with no goodbye.
        evictions,
        /// The size of the last values.
        kept_bytes,
    }
}

/// A node at one moment.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct NodeStatus {
    /// How long it had run, so that rates do not depend on when an answer arrives.
    pub age: Duration,
    /// Its counters.
    pub figures: NodeFigures,
    /// The topics that it has had registered longest.
    pub topics: Vec<(String, TopicFigures)>,
    /// The subscribers that are furthest behind.
    pub laggards: Vec<(NodeId, LagFigures)>,
}

/// A broker at one moment.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct BrokerStatus {
    /// How long it had run.
    pub age: Duration,
    /// Its counters.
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
    /// The question that a watcher in the mesh sends in the name of `asker`, as a message.
    pub fn inquiry(asker: NodeId) -> Vec<u8> {
        Message::Inquire { node: asker }.body()
    }

    /// The answer to that, as a frame. To a broker it names the `node` that has asked, and
    /// otherwise the one that answers.
    pub fn answer(&self, node: NodeId) -> Vec<u8> {
        Message::Status { node, status: &self.encode() }.encode()
    }

    /// The node and the status in a message, if that is such an answer.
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
