//! Answers the fetches of receivers that catch up.
//!
//! One thread answers one fetch at a time, and the receivers take turns. An answer is one page, and takes about 20 ms at
//! most. All that the server keeps of a receiver is the topic of its pages.

use std::fs::File;
use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant, SystemTime};

use fanwire_node::{Delivery, Node, ReceiverOptions, TopicFilter, TopicMessage, inner};
use fanwire_node_proto::catch_up::{
    Cursor, Fetch, PageEnd, PageMessage, PageStream, PageWriter, StreamState, fetch_prefix, nanos,
    page_topic, presence_topic,
};
use fanwire_node_proto::delivery::Loss;
use fanwire_node_proto::headers::HAS_TRAILER;
use fanwire_node_proto::make;
use fanwire_socket::{Error, Overflow};
use foldhash::HashMap;

use super::catalog::{FileInfo, Shared};
use crate::container::{Head, Layout, Span, Summary, load, records};
use crate::mapping::{Channel, Form, GAPS, Gap, Preamble};

/// The search for one page's entries ends after this time.
const TURN: Duration = Duration::from_millis(20);
const PRESENCE_PERIOD: Duration = Duration::from_secs(1);
/// The topics of this many receivers are registered at most. The one that has been silent for longest makes way.
const MAX_RECEIVERS: usize = 256;
/// A receiver's topic is unregistered once it has asked nothing for this long.
const SILENCE: Duration = Duration::from_secs(10);
/// The fetches that wait may take this much memory.
const QUEUE_BYTES: usize = 8 << 20;
/// So many files are kept open, with their indexes.
const OPEN_FILES: usize = 3;

/// Serves a recording until its node closes.
pub(super) fn serve(
    node: &Node,
    shared: Arc<Shared>,
    filters: Vec<TopicFilter>,
) -> Result<impl FnOnce() + use<>, Error> {
    let options =
        ReceiverOptions::new().overflow(Overflow::DropOldest)?.queue_bytes(QUEUE_BYTES)?;
    let mut fetches =
        inner::reserved_receiver(node, &TopicFilter::prefix(fetch_prefix()), options)?;
    inner::register_reserved(node, &presence_topic())?;
    let mut server = Server {
        node: node.clone(),
        receivers: HashMap::default(),
        pages: Pages::new(shared, filters),
    };
    Ok(move || {
        let mut next_presence = Instant::now() + PRESENCE_PERIOD;
        loop {
            let outcome = match fetches
                .recv_timeout(next_presence.saturating_duration_since(Instant::now()))
            {
                Ok(Delivery::Message(fetch)) => server.answer(&fetch),
                Ok(Delivery::Gap(_)) | Err(Error::Timeout) => Ok(()),
                Err(_) => return,
            };
            // The receiver asks again if its page could not be sent.
            drop(outcome);
            if Instant::now() >= next_presence {
                next_presence = Instant::now() + PRESENCE_PERIOD;
                server.tick();
            }
        }
    })
}

struct Server {
    node: Node,
    /// The topic of each receiver's pages, with when it last asked.
    receivers: HashMap<String, Instant>,
    pages: Pages,
}

impl Server {
    fn answer(&mut self, message: &TopicMessage) -> Result<(), Error> {
        let fetch = Fetch::parse(message.value(), nanos(SystemTime::now()));
        let Some(fetch) = fetch.filter(|fetch| fetch.recorder == self.node.id()) else {
            return Ok(());
        };
        let topic = page_topic(message.topic());
        if self.receivers.insert(topic.clone(), Instant::now()).is_none() {
            if self.receivers.len() > MAX_RECEIVERS {
                self.forget_receivers(self.receivers.values().copied().min());
            }
            inner::register_reserved(&self.node, &topic)?;
        }
        self.node.publish(&topic, self.pages.write(&fetch))
    }

    fn tick(&mut self) {
        let departures = std::mem::take(&mut self.pages.shared.lock().departures);
        // This fails only once the node has closed.
        let _ = self.node.publish(&presence_topic(), departures.encode());
        self.forget_receivers(Instant::now().checked_sub(SILENCE));
        if self.receivers.is_empty() {
            self.pages.release();
        }
    }

    /// Forgets the receivers that have asked nothing after a time.
    fn forget_receivers(&mut self, time: Option<Instant>) {
        for (topic, _) in self.receivers.extract_if(|_, &mut asked| Some(asked) <= time) {
            let _ = self.node.unregister_pub(&topic);
        }
    }
}

/// Fills pages from a recording's files. A cursor is a file's number, a chunk's index and an offset in that chunk.
#[derive(Debug)]
pub(super) struct Pages {
    shared: Arc<Shared>,
    filters: Vec<TopicFilter>,
    /// The one that was used last comes first.
    files: Vec<ServedFile>,
    /// The file and the index of the chunk in `chunk`, and where its records start there.
    loaded: Option<((u64, u64), usize)>,
    chunk: Vec<u8>,
    page: Vec<u8>,
}

#[derive(Debug)]
struct ServedFile {
    number: u64,
    file: File,
    /// The channel with the identifier 1 comes first.
    channels: Vec<Arc<Channel>>,
    spans: Vec<Span>,
    /// It was the recorder's open file when this was last updated.
    is_open: bool,
    has_flaws: bool,
}

/// What a page knows of one channel.
#[derive(Clone, Copy)]
enum Wanted<F> {
    Unknown,
    No,
    /// With the test of whether the receiver lacks a message, and the stream on the page once that has one.
    Yes(F, Option<PageStream>),
}

impl Pages {
    pub(super) fn new(shared: Arc<Shared>, filters: Vec<TopicFilter>) -> Self {
        Self {
            shared,
            filters,
            files: Vec::new(),
            loaded: None,
            chunk: Vec::new(),
            page: Vec::new(),
        }
    }

    /// Returns the page that answers a fetch.
    pub(super) fn write(&mut self, fetch: &Fetch) -> &[u8] {
        let mut page = PageWriter::new(fetch, &self.filters, std::mem::take(&mut self.page));
        let mut end =
            PageEnd { cursor: fetch.cursor, filters: self.filters.clone(), ..PageEnd::default() };
        if fetch.cursor == Cursor::default() {
            self.describe_start(fetch, &mut end);
        }
        let deadline = Instant::now() + TURN;
        let mut is_first = true;
        while (std::mem::take(&mut is_first) || Instant::now() < deadline)
            && self.fill_from_file(fetch, &mut page, &mut end, deadline)
        {}
        self.page = page.finish(fetch, &end);
        &self.page
    }

    /// Closes the files, so that those which are deleted free their space.
    fn release(&mut self) {
        *self = Self::new(Arc::clone(&self.shared), std::mem::take(&mut self.filters));
    }

    fn describe_start(&self, fetch: &Fetch, end: &mut PageEnd) {
        let catalog = self.shared.lock();
        let (Some(first), topics_since) = (catalog.files.front().cloned(), catalog.topics_since)
        else {
            return;
        };
        drop(catalog);
        let created = preamble(&first).map_or(first.newest, |preamble| preamble.created);
        end.holds_since = created.max(topics_since);
        end.has_dropped = first.number > 1 && created > fetch.time;
        end.cursor = Cursor([first.number, 0, 0]);
    }

    /// Adds entries of the cursor's file. Returns whether the page goes on with the next one.
    fn fill_from_file(
        &mut self,
        fetch: &Fetch,
        page: &mut PageWriter,
        end: &mut PageEnd,
        deadline: Instant,
    ) -> bool {
        let catalog = self.shared.lock();
        let index = catalog.files.partition_point(|file| file.number < end.cursor.0[0]);
        let (Some(info), next) =
            (catalog.files.get(index).cloned(), catalog.files.get(index + 1).cloned())
        else {
            return false;
        };
        let complete = catalog.complete;
        drop(catalog);
        if info.number != end.cursor.0[0] {
            end.has_dropped = true;
            end.cursor = Cursor([info.number, 0, 0]);
        }
        let is_needed = next.as_ref().is_none_or(|next| {
            let has_begun = end.cursor.0[1..] != [0, 0];
            let is_new = || preamble(next).is_none_or(|after| fetch.lacks_any(&after.position));
            info.newest >= fetch.from && (has_begun || is_new())
        });
        if is_needed {
            match self.select(&info, next.is_none()) {
                Ok(()) if self.fill(fetch, page, end, deadline) => {
                    end.has_dropped |= self.files[0].has_flaws
                }
                Ok(()) => return false,
                Err(_) => end.has_dropped = true,
            }
        }
        let Some(next) = next else {
            self.shared.wants_flush.store(true, Ordering::Relaxed);
            end.complete =
                Some(complete.map_or(Duration::from_secs(3600), |complete| complete.elapsed()));
            return false;
        };
        end.cursor = Cursor([info.number.saturating_add(1).min(next.number), 0, 0]);
        true
    }

    /// Makes a file the first of `files`, with all that it holds by now.
    fn select(&mut self, info: &FileInfo, is_open: bool) -> io::Result<()> {
        let known = self.files.iter().position(|file| file.number == info.number);
        let known =
            known.map(|index| self.files.remove(index)).filter(|file| is_open || !file.is_open);
        let mut served = match known {
            Some(served) => served,
            None => ServedFile::open(info, is_open)?,
        };
        if is_open {
            let catalog = self.shared.lock();
            if catalog.files.back().is_none_or(|last| last.number != info.number) {
                drop(catalog);
                return self.select(info, false);
            }
            served.channels.extend_from_slice(&catalog.channels[served.channels.len()..]);
            served.spans.extend_from_slice(&catalog.spans[served.spans.len()..]);
        }
        self.files.insert(0, served);
        self.files.truncate(OPEN_FILES);
        Ok(())
    }

    /// Adds entries of the selected file, and moves the cursor past them. Returns whether that has reached the file's end.
    fn fill(
        &mut self,
        fetch: &Fetch,
        page: &mut PageWriter,
        end: &mut PageEnd,
        deadline: Instant,
    ) -> bool {
        let (served, Cursor([number, index, offset])) = (&self.files[0], &mut end.cursor);
        let mut wanted = Vec::from_iter(served.channels.iter().map(|_| Wanted::Unknown));
        while let Some(span) = served.spans.get(*index as usize) {
            // A chunk that has only notes has no times.
            if span.times.1 < fetch.from && span.times.1 > 0 {
                (*index, *offset) = (*index + 1, 0);
                continue;
            }
            if self.loaded.is_none_or(|(chunk, _)| chunk != (*number, *index)) {
                self.loaded = load(&served.file, span, &mut self.chunk)
                    .ok()
                    .map(|start| ((*number, *index), start));
            }
            end.has_dropped |= self.loaded.is_none();
            let chunk = self.loaded.map_or(&[][..], |(_, start)| &self.chunk[start..]);
            for record in records(chunk, *offset as usize) {
                if !page.admits(record.body.len()) {
                    *offset = record.offset as u64;
                    return false;
                }
                let Some((head, value)) = record.message().filter(|(head, _)| head.channel != GAPS)
                else {
                    let gap = Gap::of_record(&record).map(|gap| (gap.to_topic_gap(), gap.logged));
                    if let Some((gap, logged)) =
                        gap.filter(|(gap, logged)| fetch.lacks_gap(gap, *logged))
                    {
                        page.gap(&gap, logged);
                    }
                    continue;
                };
                let slot = usize::from(head.channel).wrapping_sub(1);
                let Some((channel @ Channel { stream: Some(id), .. }, wanted)) =
                    served.channels.get(slot).map(Arc::as_ref).zip(wanted.get_mut(slot))
                else {
                    continue;
                };
                if let Wanted::Unknown = wanted {
                    *wanted = if fetch.wants(&channel.topic) {
                        Wanted::Yes(fetch.lacks(*id), None)
                    } else {
                        Wanted::No
                    };
                }
                let flag = if channel.form == Form::Headed { HAS_TRAILER } else { 0 };
                let (sequence, time, logged) = (
                    channel.sequence(&head),
                    head.publish_time & !HAS_TRAILER | flag,
                    head.log_time,
                );
                let Wanted::Yes(lacks, stream) = wanted else { continue };
                if !lacks(sequence + 1, StreamState::Going, logged) {
                    continue;
                }
                if page.can_carry(value.len() + channel.topic.len()) {
                    let stream = *stream
                        .get_or_insert_with(|| page.stream(*id, &channel.topic, channel.is_kept));
                    page.message(stream, PageMessage { sequence, time, logged, value });
                } else {
                    let loss = Loss::exactly(1).before(id.registration, sequence + 1);
                    page.gap(&make::gap(id.publisher, &channel.topic, loss), logged);
                }
            }
            (*index, *offset) = (*index + 1, 0);
            if Instant::now() >= deadline && (*index as usize) < served.spans.len() {
                return false;
            }
        }
        true
    }
}

impl ServedFile {
    /// The channels and the chunks of the open file come from the catalog.
    fn open(info: &FileInfo, is_open: bool) -> io::Result<Self> {
        let file = File::open(&info.path)?;
        let layout = if is_open {
            Layout::default()
        } else {
            Layout::read(&file, Summary::read(&file)?.as_ref())?
        };
        let last = layout.channels.last_key_value().map_or(0, |(&id, _)| id);
        let channel =
            |id| Arc::new(layout.channels.get(&id).map_or_else(Channel::of_gaps, Channel::parse));
        let (channels, has_flaws) = ((1..=last).map(channel).collect(), !layout.flaws.is_empty());
        Ok(Self { number: info.number, file, channels, spans: layout.spans, is_open, has_flaws })
    }
}

fn preamble(info: &FileInfo) -> Option<Preamble> {
    Preamble::parse(&Head::read(&File::open(&info.path).ok()?).ok()??)
}
