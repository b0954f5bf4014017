//! The channels of the open file. Their identifiers count from 1, which is that of the gaps.

use std::sync::Arc;

use fanwire_node_proto::catch_up::StreamId;
use fanwire_node_proto::delivery::TopicMessage;
use fanwire_node_proto::{NodeId, make};
use foldhash::HashMap;

use crate::container::FileWriter;
use crate::mapping::{Channel, Form, GAPS, Gap};

#[derive(Debug)]
pub(super) struct Channels {
    all: Vec<Arc<Channel>>,
    /// By a publisher and a registration, whose two lowest bits say whether the values are kept ones and have headers. Each has the
    /// latest channel, and the high bits of that one's numbers.
    of_streams: HashMap<(NodeId, u64), (u16, u32)>,
    /// The plain channels by their topics. The second map is for those of [`Form::Parts`].
    of_topics: [HashMap<Box<str>, u16>; 2],
}

impl Channels {
    /// Starts the channels of a new file.
    pub(super) fn new(file: &mut FileWriter) -> Self {
        let mut channels =
            Self { all: Vec::new(), of_streams: HashMap::default(), of_topics: Default::default() };
        let (schema, data) = Gap::schema();
        file.add_schema(&schema, data);
        let id = channels.add(Channel::of_gaps(), file);
        debug_assert_eq!(id, Some(GAPS));
        channels
    }

    pub(super) fn all(&self) -> &[Arc<Channel>] {
        &self.all
    }

    #[inline]
    pub(super) fn get(&self, id: u16) -> Option<&Channel> {
        self.all.get(usize::from(id).checked_sub(1)?).map(Arc::as_ref)
    }

    /// Returns the channel of a node's message, unless that is new and the file has no room for it.
    #[inline]
    pub(super) fn of_message(
        &mut self,
        message: &TopicMessage,
        file: &mut FileWriter,
    ) -> Option<u16> {
        let stream =
            StreamId { publisher: message.publisher(), registration: message.registration() };
        let (high, is_kept) = ((message.sequence() >> 32) as u32, message.is_kept());
        let (_, has_trailer) = make::bytes_of(message);
        let key = (
            stream.publisher,
            stream.registration << 2 | u64::from(is_kept) << 1 | u64::from(has_trailer),
        );
        if let Some(&(id, _)) = self.of_streams.get(&key).filter(|&&(_, known)| known == high) {
            return Some(id);
        }
        let base = u64::from(high) << 32;
        let id = self.add(
            Channel {
                stream: Some(stream),
                base,
                is_kept,
                ..Channel::plain(
                    message.topic(),
                    if has_trailer { Form::Headed } else { Form::Value },
                )
            },
            file,
        )?;
        self.of_streams.insert(key, (id, high));
        Some(id)
    }

    /// Like [`Self::of_message`], for a plain message.
    #[inline]
    pub(super) fn of_plain(
        &mut self,
        topic: &str,
        form: Form,
        file: &mut FileWriter,
    ) -> Option<u16> {
        let map = usize::from(form == Form::Parts);
        if let Some(&id) = self.of_topics[map].get(topic) {
            return Some(id);
        }
        let id = self.add(Channel::plain(topic, form), file)?;
        Some(*self.of_topics[map].entry(topic.into()).or_insert(id))
    }

    #[cold]
    fn add(&mut self, channel: Channel, file: &mut FileWriter) -> Option<u16> {
        let id = u16::try_from(self.all.len() + 1).ok()?;
        file.add_channel(&channel.record(id));
        self.all.push(Arc::new(channel));
        Some(id)
    }
}
