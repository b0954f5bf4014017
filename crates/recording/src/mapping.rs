//! How messages, gaps and positions are stored in MCAP. docs/recording-format.md describes this for implementers.

use std::collections::BTreeMap;
use std::io;

use fanwire_node_proto::catch_up::{Position, StreamId};
use fanwire_node_proto::delivery::{Loss, TopicGap};
use fanwire_node_proto::encoding::Fields;
use fanwire_node_proto::{NodeId, make};
use mcap::records::{self, Header, Metadata, SchemaHeader};
use serde::{Deserialize, Serialize};

use crate::container::{Head, MessageHead, Record, put_record};

/// The version of the mapping. Every later release must read the files of every version.
const VERSION: &str = "1";
/// The name of a file's metadata, and the key in a channel's metadata that gives its form.
const NAME: &str = "fanwire";
/// Every file has its gaps on this channel.
pub(crate) const GAPS: u16 = 1;
/// The opcode of the private record that holds a note.
const NOTE: u8 = 0x80;
/// The top bit of a part's length says that another part follows.
const MORE: u32 = 1 << 31;

const GAP_SCHEMA: &str = r#"{"type":"object","properties":{"topic":{"type":"string"},"publisher":{"type":"string"},"registration":{"type":"integer"},"until":{"type":"integer"},"lost":{"type":"integer"},"open":{"type":"boolean"},"late":{"type":"boolean"},"end":{"type":"boolean"},"upper_bound":{"type":"boolean"}}}"#;

/// What the data of a channel's messages is.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Form {
    /// A value. As parts, the message is its topic and that value.
    Value,
    /// A value, followed by the trailer of its headers.
    Headed,
    /// The one part of a plain message, which has no topic.
    Part,
    /// All parts of a plain message, each after its length.
    Parts,
    /// A [`Gap`] in JSON.
    Gap,
}

/// What all messages of a channel have in common.
#[derive(Debug, Clone)]
pub(crate) struct Channel {
    pub(crate) topic: Box<str>,
    pub(crate) form: Form,
    /// The stream of a node's messages.
    pub(crate) stream: Option<StreamId>,
    /// MCAP's sequence numbers have 32 bits. This is added to them.
    pub(crate) base: u64,
    pub(crate) is_kept: bool,
}

/// A gap or a note.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Gap {
    pub(crate) topic: String,
    /// A plain socket's gap has none.
    pub(crate) publisher: Option<NodeId>,
    pub(crate) loss: Loss,
    pub(crate) is_upper_bound: bool,
    pub(crate) logged: u64,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct GapFields {
    topic: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    publisher: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    registration: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    until: Option<u64>,
    lost: u64,
    open: bool,
    late: bool,
    end: bool,
    upper_bound: bool,
}

/// What a recorder notes at the start of each file.
#[derive(Debug, Clone, Default)]
pub(crate) struct Preamble {
    /// Where the last chunk of the previous file ends, if this file was begun before that one was finished. Otherwise it is 0.
    pub(crate) previous_end: u64,
    pub(crate) created: u64,
    /// When the run that wrote the file began.
    pub(crate) started: u64,
    /// The recorder had been down since this time until then. It is 0 in a first run.
    pub(crate) down_since: u64,
    /// The recorder's filters, one a line, and since when it has had them.
    pub(crate) topics: String,
    pub(crate) topics_since: u64,
    /// How far the earlier files have got.
    pub(crate) position: Position,
}

impl Form {
    fn name(self) -> &'static str {
        match self {
            Self::Value => "value",
            Self::Headed => "value+headers",
            Self::Part => "part",
            Self::Parts => "parts",
            Self::Gap => "gap",
        }
    }
}

impl Channel {
    /// The channel of a plain socket's messages, or of the gaps.
    pub(crate) fn plain(topic: &str, form: Form) -> Self {
        Self { topic: topic.into(), form, stream: None, base: 0, is_kept: false }
    }

    pub(crate) fn of_gaps() -> Self {
        Self::plain("fanwire/gaps", Form::Gap)
    }

    /// Whether Fanwire has written a channel.
    pub(crate) fn is_ours(record: &records::Channel) -> bool {
        record.metadata.contains_key(NAME)
    }

    /// Another program's channel has values.
    pub(crate) fn parse(record: &records::Channel) -> Self {
        let field = |key: &str| record.metadata.get(key).filter(|_| Self::is_ours(record));
        let number = |key| field(key).and_then(|text| text.parse::<u64>().ok());
        let forms = [Form::Headed, Form::Part, Form::Parts, Form::Gap];
        let publisher = field("publisher").and_then(|text| text.parse().ok());
        Self {
            topic: record.topic.as_str().into(),
            form: forms
                .into_iter()
                .find(|form| field(NAME).is_some_and(|it| it == form.name()))
                .unwrap_or(Form::Value),
            stream: publisher
                .zip(number("registration"))
                .map(|(publisher, registration)| StreamId { publisher, registration }),
            base: number("sequence_base").unwrap_or(0).min(1 << 62),
            is_kept: field("kept").is_some_and(|it| it == "true"),
        }
    }

    pub(crate) fn record(&self, id: u16) -> records::Channel {
        let fields = [
            (NAME, Some(self.form.name().into())),
            ("publisher", self.stream.map(|stream| stream.publisher.to_string())),
            ("registration", self.stream.map(|stream| stream.registration.to_string())),
            ("sequence_base", (self.base > 0).then(|| self.base.to_string())),
            ("kept", self.is_kept.then(|| "true".into())),
        ];
        let (schema_id, encoding) =
            if self.form == Form::Gap { (1, "json") } else { (0, "application/octet-stream") };
        records::Channel {
            id,
            schema_id,
            topic: self.topic.to_string(),
            message_encoding: encoding.into(),
            metadata: fields
                .into_iter()
                .filter_map(|(key, value)| Some((key.into(), value?)))
                .collect(),
        }
    }

    /// Returns the whole number of a message.
    #[inline]
    pub(crate) fn sequence(&self, head: &MessageHead) -> u64 {
        self.base + u64::from(head.sequence)
    }
}

impl Gap {
    pub(crate) fn schema() -> (SchemaHeader, &'static [u8]) {
        (
            SchemaHeader { id: 1, name: "fanwire.Gap".into(), encoding: "jsonschema".into() },
            GAP_SCHEMA.as_bytes(),
        )
    }

    pub(crate) fn of(gap: &TopicGap, logged: u64) -> Self {
        let (topic, publisher) = (gap.topic().into(), Some(gap.publisher()));
        Self { topic, publisher, loss: make::loss_of(gap), is_upper_bound: false, logged }
    }

    /// An open gap that belongs to no topic and no publisher.
    pub(crate) fn unknown(logged: u64) -> Self {
        Self { loss: Loss::UNKNOWN, logged, ..Self::default() }
    }

    /// A note that belongs to no stream. It says that the recorder has missed no publisher up to its time.
    pub(crate) fn sign_of_life(logged: u64) -> Self {
        Self { logged, ..Self::default() }
    }

    pub(crate) fn to_topic_gap(&self) -> TopicGap {
        make::gap(self.publisher.unwrap_or(make::node_id(0)), &self.topic, self.loss)
    }

    /// Returns its stream and the number of the next message there, if it has a place.
    pub(crate) fn place(&self) -> Option<(StreamId, u64)> {
        let (publisher, (registration, next)) = self.publisher.zip(self.loss.until)?;
        Some((StreamId { publisher, registration }, next))
    }

    /// Appends its record. A gap is a message, so that any tool shows it. A note is of no use to them, and is private.
    pub(crate) fn put(&self, out: &mut Vec<u8>) {
        let Loss { count: lost, is_open: open, is_late: late, is_end: end, until } = self.loss;
        let (registration, until) = until.unzip();
        let (topic, publisher) = (self.topic.clone(), self.publisher.map(|id| id.to_string()));
        let fields = GapFields {
            topic,
            publisher,
            registration,
            until,
            lost,
            open,
            late,
            end,
            upper_bound: self.is_upper_bound,
        };
        let json = serde_json::to_vec(&fields).expect("these fields are all JSON");
        if self.loss.is_gap() {
            MessageHead {
                channel: GAPS,
                sequence: 0,
                log_time: self.logged,
                publish_time: self.logged,
            }
            .put(out, json.len());
        } else {
            put_record(out, NOTE, &self.logged, json.len());
        }
        out.extend(json);
    }

    /// Parses a record of one of our files, if it is a gap or a note.
    pub(crate) fn of_record(record: &Record<'_>) -> Option<Self> {
        match record.message() {
            Some((head, json)) if head.channel == GAPS => Self::parse(json, head.log_time),
            None if record.opcode == NOTE => {
                let (logged, json) = record.body.split_first_chunk()?;
                Self::parse(json, u64::from_le_bytes(*logged))
            }
            _ => None,
        }
    }

    pub(crate) fn parse(json: &[u8], logged: u64) -> Option<Self> {
        let fields: GapFields = serde_json::from_slice(json).ok()?;
        let until = fields.registration.zip(fields.until);
        let loss = Loss {
            count: fields.lost,
            is_open: fields.open,
            is_late: fields.late,
            is_end: fields.end,
            until,
        };
        let publisher = fields.publisher.and_then(|id| id.parse().ok());
        Some(Self {
            topic: fields.topic,
            publisher,
            loss,
            is_upper_bound: fields.upper_bound,
            logged,
        })
    }
}

impl Preamble {
    pub(crate) fn records(&self) -> (Header, Metadata) {
        let fields = [
            ("format_version", VERSION.into()),
            ("created", self.created.to_string()),
            ("topics", self.topics.clone()),
            ("topics_since", self.topics_since.to_string()),
            ("position", self.position.to_string()),
            ("started", self.started.to_string()),
            ("down_since", self.down_since.to_string()),
            ("previous_end", self.previous_end.to_string()),
        ];
        let header = Header {
            profile: String::new(),
            library: concat!("fanwire ", env!("CARGO_PKG_VERSION")).into(),
        };
        let metadata =
            BTreeMap::from(fields.map(|(key, value): (&str, String)| (key.into(), value)));
        (header, Metadata { name: NAME.into(), metadata })
    }

    /// Whether the run has recorded what it missed before its start. The position must be that at the file's end.
    pub(crate) fn is_settled(&self) -> bool {
        self.position.told >= self.started
    }

    /// Returns the last time up to which the recording accounts for all publishers, with the position at the file's end.
    pub(crate) fn last_sign_of_life(&self) -> u64 {
        if !self.is_settled() {
            return self.down_since;
        }
        let entries = self.position.streams.values().map(|stream| stream.active);
        entries.fold(self.created.max(self.position.told), u64::max)
    }

    /// Returns `None` if another program has written the file, or the preamble is damaged.
    pub(crate) fn parse(head: &Head) -> Option<Self> {
        let fields = own_fields(head)?;
        let optional = |key| fields.get(key).map_or(Ok(0), |number| number.parse()).ok();
        Some(Self {
            created: fields.get("created")?.parse().ok()?,
            topics: fields.get("topics")?.clone(),
            topics_since: fields.get("topics_since")?.parse().ok()?,
            position: fields.get("position")?.parse().ok()?,
            previous_end: optional("previous_end")?,
            started: optional("started")?,
            down_since: optional("down_since")?,
        })
    }
}

/// Refuses a file of a later version of the mapping.
pub(crate) fn check_version(head: &Head) -> io::Result<()> {
    match own_fields(head).and_then(|fields| fields.get("format_version")) {
        Some(version) if version != VERSION && version.parse::<u32>().is_ok() => {
            Err(io::Error::new(
                io::ErrorKind::Unsupported,
                format!(
                    "it is a recording of version {version}, and this release reads version {VERSION}"
                ),
            ))
        }
        _ => Ok(()),
    }
}

/// Appends the parts of a message in the form [`Form::Parts`].
pub(crate) fn put_parts(out: &mut Vec<u8>, parts: &[&[u8]]) {
    for (index, part) in parts.iter().enumerate() {
        let more = if index + 1 < parts.len() { MORE } else { 0 };
        out.extend_from_slice(&(part.len() as u32 | more).to_be_bytes());
        out.extend_from_slice(part);
    }
}

/// Undoes [`put_parts`].
pub(crate) fn parts(data: &[u8]) -> impl Iterator<Item = &[u8]> {
    let mut fields = Fields(data);
    std::iter::from_fn(move || {
        let len = u32::from_be_bytes(*fields.bytes(4)?.first_chunk()?) & !MORE;
        fields.bytes(len as usize)
    })
}

fn own_fields(head: &Head) -> Option<&BTreeMap<String, String>> {
    head.metadata
        .as_ref()
        .filter(|metadata| metadata.name == NAME)
        .map(|metadata| &metadata.metadata)
}
