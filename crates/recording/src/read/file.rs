//! Reads the chosen entries of one file.

use std::collections::{BTreeMap, VecDeque};
use std::fs::{File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use fanwire_node_proto::TopicFilter;
use mcap::records::op;

use super::{Damage, Recorded, RecordedGap, RecordedMessage};
use crate::container::{Flaw, Head, Layout, Span, Summary, load, records};
use crate::mapping::{Channel, Form, Gap, check_version};

/// Putting another program's messages in the order of their times takes at most about this much memory.
const MAX_SORTED: usize = 256 << 20;

/// Which entries are wanted.
#[derive(Debug, Clone, Default)]
pub(super) struct Selection {
    /// With none, all topics are wanted.
    pub(super) filters: Vec<TopicFilter>,
    pub(super) since: u64,
    pub(super) until: Option<u64>,
}

#[derive(Debug)]
pub(super) struct FileReader {
    path: PathBuf,
    file: File,
    /// The channels by their identifiers, each with whether it may be wanted.
    channels: Vec<Option<(Arc<Channel>, bool)>>,
    /// The spans and the flaws that are still to come.
    spans: VecDeque<Span>,
    flaws: VecDeque<Flaw>,
    ready: VecDeque<Recorded>,
    /// Another program's chunks may overlap in time. Their messages wait here until no earlier one can come.
    sorted: Option<Sorted>,
}

#[derive(Debug, Default)]
struct Sorted {
    /// By their log time and then their arrival, each with the memory that it holds.
    entries: BTreeMap<(u64, u64), (Recorded, usize)>,
    arrivals: u64,
    bytes: usize,
}

impl Selection {
    /// Whether a channel of this topic can have wanted messages. One with no topic can.
    pub(super) fn may_want(&self, topic: &str) -> bool {
        self.filters.is_empty()
            || topic.is_empty()
            || self.filters.iter().any(|filter| filter.matches(topic))
    }

    /// Returns a file's layout, unless its summary shows that it has nothing of the chosen time.
    pub(super) fn layout(&self, file: &File) -> io::Result<Option<Layout>> {
        let summary = Summary::read(file)?;
        let all = summary.as_ref().and_then(Summary::statistics);
        if all.is_some_and(|all| !self.overlaps((all.message_start_time, all.message_end_time))) {
            return Ok(None);
        }
        Layout::read(file, summary.as_ref()).map(Some)
    }

    fn wants_start(&self, part: &[u8]) -> bool {
        let matches = |filter: &TopicFilter| match filter.is_prefix() {
            true => part.starts_with(filter.as_str().as_bytes()),
            false => str::from_utf8(part).is_ok_and(|text| filter.matches(text)),
        };
        self.filters.is_empty() || self.filters.iter().any(matches)
    }

    pub(super) fn overlaps(&self, (first, last): (u64, u64)) -> bool {
        last >= self.since && self.until.is_none_or(|until| first < until)
    }
}

impl FileReader {
    /// Returns `None` if the file has nothing that is wanted.
    pub(super) fn open(path: &Path, selection: &Selection) -> io::Result<Option<Self>> {
        let file = match File::open(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                return Err(io::Error::other("it has been deleted since the recording was opened"));
            }
            file => file?,
        };
        // A recorder locks the file that it is writing.
        let is_growing = matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock));
        let Some(mut layout) = selection.layout(&file)? else { return Ok(None) };
        let len = file.metadata()?.len();
        match Head::read(&file)? {
            Some(head) => check_version(&head)?,
            None if is_growing => return Ok(None),
            None if layout.spans.is_empty() => {
                return Err(io::Error::other("it is not an MCAP file, or only the start of one"));
            }
            None => layout.flaws.insert(
                0,
                Flaw { bytes: 0..0, cause: "it does not start as an MCAP file does".into() },
            ),
        }
        if is_growing {
            layout.spans.retain(|span| !span.is_cut);
            layout.flaws.pop_if(|flaw| {
                layout.spans.last().is_none_or(|last| flaw.bytes.start >= last.end())
            });
        } else if !layout.is_finished {
            let cause = "its end is missing or damaged, as if its writer was killed, so further messages may be lost";
            layout.flaws.push(Flaw { bytes: len..len, cause: cause.into() });
        }
        let is_ours = layout.channels.values().any(Channel::is_ours);
        let mut spans = layout.spans;
        spans.retain(|span| selection.overlaps(span.times));
        if !is_ours {
            spans.sort_by_key(|span| span.times.0);
        }
        let mut channels =
            vec![None; layout.channels.last_key_value().map_or(0, |(&id, _)| usize::from(id) + 1)];
        for (&id, record) in &layout.channels {
            let channel = Channel::parse(record);
            let is_wanted = channel.form == Form::Gap || selection.may_want(&channel.topic);
            channels[usize::from(id)] = Some((Arc::new(channel), is_wanted));
        }
        let (path, sorted) = (path.into(), (!is_ours).then(Sorted::default));
        Ok(Some(Self {
            path,
            file,
            channels,
            spans: spans.into(),
            flaws: layout.flaws.into(),
            ready: VecDeque::new(),
            sorted,
        }))
    }

    #[inline]
    pub(super) fn next(&mut self, selection: &Selection) -> Option<Result<Recorded, Damage>> {
        loop {
            let span = self.spans.front().copied();
            let entry = match &mut self.sorted {
                Some(sorted) => sorted.pop(span.map(|span| span.times.0)),
                None => self.ready.pop_front(),
            };
            if let Some(entry) = entry {
                return Some(Ok(entry));
            }
            let is_due = |flaw: &mut Flaw| span.is_none_or(|span| flaw.bytes.start < span.offset);
            if let Some(Flaw { bytes, cause }) = self.flaws.pop_front_if(is_due) {
                return Some(Err(Damage {
                    is_unopened: false,
                    path: self.path.clone(),
                    bytes,
                    cause,
                }));
            }
            let span = self.spans.pop_front()?;
            if let Err(error) = self.read(&span, selection) {
                self.flaws
                    .push_front(Flaw { bytes: span.offset..span.end(), cause: error.to_string() });
            }
        }
    }

    /// Takes the wanted entries of a span. Those that are sound are taken even if it fails.
    fn read(&mut self, span: &Span, selection: &Selection) -> io::Result<()> {
        let mut buffer = Vec::new();
        let start = load(&self.file, span, &mut buffer)?;
        let buffer = Bytes::from(buffer);
        let mut unreadable = 0;
        for record in records(&buffer, start).filter(|record| record.opcode == op::MESSAGE) {
            let message = record.message().filter(|_| !record.is_cut);
            let known = message
                .and_then(|(head, _)| self.channels.get(usize::from(head.channel))?.as_ref());
            let Some(((head, data), (channel, is_wanted))) = message.zip(known) else {
                unreadable += u64::from(!(record.is_cut && span.is_cut));
                continue;
            };
            if !is_wanted || !selection.overlaps((head.log_time, head.log_time)) {
                continue;
            }
            if channel.form == Form::Gap {
                let gap =
                    Gap::parse(data, head.log_time).unwrap_or_else(|| Gap::unknown(head.log_time));
                self.ready.extend(
                    selection
                        .may_want(&gap.topic)
                        .then(|| Recorded::Gap(RecordedGap(Box::new(gap)))),
                );
                continue;
            }
            let message = RecordedMessage {
                channel: Arc::clone(channel),
                head,
                data: buffer.slice_ref(data),
            };
            if !channel.topic.is_empty()
                || selection.wants_start(message.parts().next().unwrap_or_default())
            {
                self.ready.push_back(Recorded::Message(message));
            }
        }
        if let Some(sorted) = &mut self.sorted {
            let share = 128 + buffer.len() / self.ready.len().max(1);
            self.ready.drain(..).for_each(|entry| sorted.push(entry, share));
        }
        match unreadable {
            0 => Ok(()),
            _ => Err(io::Error::other(format!(
                "{unreadable} messages there are malformed, or their channels are lost"
            ))),
        }
    }
}

impl Sorted {
    fn push(&mut self, entry: Recorded, bytes: usize) {
        self.arrivals += 1;
        self.bytes += bytes;
        self.entries.insert((entry.logged(), self.arrivals), (entry, bytes));
    }

    /// Takes the earliest entry, unless the next span starts at an earlier `time` and there is room for it.
    fn pop(&mut self, time: Option<u64>) -> Option<Recorded> {
        let first = self.entries.first_entry()?;
        if time.is_some_and(|time| time < first.key().0) && self.bytes < MAX_SORTED {
            return None;
        }
        let (entry, bytes) = first.remove();
        self.bytes -= bytes;
        Some(entry)
    }
}
