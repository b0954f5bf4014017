//! Gathers entries into chunks, and appends those to a folder's files.
//!
//! A chunk that cannot be written is replaced by the gaps that stand for it, and the next chunk starts with those. So a full
//! disk needs no more memory than a chunk, and its losses are recorded in their places once there is room.

use std::fs;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant, SystemTime};

use fanwire_node_proto::catch_up::{Position, nanos};
use fanwire_node_proto::delivery::{Loss, TopicMessage};
use fanwire_node_proto::make;

use super::catalog::{FileInfo, Shared};
use super::channels::Channels;
use super::folder::{Folder, private_file};
use super::mend::take_stock;
use super::progress::{Progress, losses};
use super::retention::delete_expired;
use super::syncer::Syncer;
use super::{Notice, RecordOptions, Totals};
use crate::cannot;
use crate::container::{ChunkEncoder, FileWriter, MessageHead};
use crate::mapping::{Form, GAPS, Gap, Preamble, put_parts};

/// A chunk is written once it has this size.
const CHUNK: usize = 1 << 20;
/// A value of this size ends its chunk, and is written from where it is.
const LARGE: usize = 256 << 10;
/// An entry waits in memory for at most this long.
const FLUSH_PERIOD: Duration = Duration::from_millis(100);
/// A file has at most this many chunks, which bounds the memory of its index.
const MAX_CHUNKS: u32 = 100_000;
/// So many bytes are synced before their time, so that the disk does not rest and then fall behind.
const EARLY_SYNC: u64 = 64 << 20;
/// A write that takes longer than this is reported.
const SLOW_WRITE: Duration = Duration::from_secs(1);
/// A trouble is told at most this often.
const TROUBLE_PERIOD: Duration = Duration::from_secs(10);

#[derive(Debug)]
pub(super) struct Writer {
    folder: Folder,
    options: RecordOptions,
    pub(super) shared: Arc<Shared>,
    /// The preamble of the open file, without its position.
    preamble: Preamble,
    progress: Progress,
    open: OpenFile,
    chunk: PendingChunk,
    encoder: ChunkEncoder,
    syncer: Syncer,
    /// When the open file was last given to the syncer, and its size then.
    synced: (Instant, u64),
    /// When a trouble was last told, and whether messages are still being lost to it.
    trouble: Option<(Instant, bool)>,
    /// When to look next whether the open file still exists.
    next_look: Instant,
    messages: u64,
    /// The position is not pruned meanwhile, because a downtime is going to be compared with it.
    pub(super) keeps_old_streams: bool,
    pub(super) notices: Vec<Notice>,
}

#[derive(Debug)]
struct OpenFile {
    file: FileWriter,
    channels: Channels,
    began: Instant,
    /// Its size when it had only its preamble.
    empty_len: u64,
}

#[derive(Debug)]
struct PendingChunk {
    records: Vec<u8>,
    /// It is written once it has this size.
    limit: usize,
    /// When the last chunk was written, or could not be.
    began: Instant,
}

impl Writer {
    /// Locks and mends a folder, and begins a file in it. Also returns the last file's preamble, with the position at its end.
    pub(super) fn open(
        path: &Path,
        topics: String,
        options: RecordOptions,
    ) -> io::Result<(Self, Option<Preamble>)> {
        let (folder, mut notices) = (Folder::open(path)?, Vec::new());
        let stock = take_stock(&folder, &mut notices)?;
        let created = nanos(SystemTime::now());
        let same = stock.last.as_ref().filter(|last| last.topics == topics);
        let topics_since = same.map_or(created, |last| last.topics_since);
        let down_since = stock.last.as_ref().map_or(0, Preamble::last_sign_of_life);
        let earlier = stock.last;
        let position =
            earlier.as_ref().map_or(Position { told: created, ..Position::since(created) }, |it| {
                it.position.clone()
            });
        let shared = Arc::new(Shared::default());
        shared.lock().files = stock.files.into();
        shared.lock().topics_since = topics_since;
        let mut preamble = Preamble {
            previous_end: 0,
            created,
            started: created,
            down_since,
            topics,
            topics_since,
            position,
        };
        let number = shared.lock().next_number();
        let (open, info) = match OpenFile::create(&folder, number, &preamble) {
            // The retention may make room. The last file has the position, so it goes no sooner than it must.
            Err(error) if error.kind() == io::ErrorKind::StorageFull => {
                delete_expired(&shared, &options, 0, &mut notices);
                OpenFile::create(&folder, number, &preamble)
            }
            outcome => outcome,
        }?;
        let options = options.with_small_enough_files();
        let mut writer = Self {
            folder,
            shared,
            progress: Progress::new(std::mem::take(&mut preamble.position)),
            preamble,
            chunk: PendingChunk {
                records: Vec::new(),
                limit: chunk_bytes(&options),
                began: open.began,
            },
            encoder: ChunkEncoder::new(options.compression),
            options,
            syncer: Syncer::start()?,
            synced: (open.began, 0),
            next_look: open.began,
            open,
            trouble: None,
            messages: 0,
            keeps_old_streams: false,
            notices,
        };
        writer.announce(info);
        Ok((writer, earlier))
    }

    /// Writes what is pending, and returns how far the recording has got.
    pub(super) fn position(&mut self) -> &Position {
        self.flush(&[]);
        self.progress.position()
    }

    /// Whether the time before this run has been settled.
    pub(super) fn is_settled(&mut self) -> bool {
        self.position().told >= self.preamble.started
    }

    /// Adds a node's message.
    #[inline]
    pub(super) fn message(&mut self, message: &TopicMessage, log_time: u64) {
        let Some(channel) = self.channel(|open| open.channels.of_message(message, &mut open.file))
        else {
            let loss = Loss::exactly(1).before(message.registration(), message.sequence() + 1);
            return self
                .gap(&Gap::of(&make::gap(message.publisher(), message.topic(), loss), log_time));
        };
        let (sequence, publish_time) = (message.sequence() as u32, make::nanos_of(message));
        self.push(
            MessageHead { channel, sequence, log_time, publish_time },
            make::bytes_of(message).0,
        );
    }

    /// Adds a plain socket's message.
    #[inline]
    pub(super) fn plain_message(&mut self, parts: &[&[u8]], log_time: u64) {
        let first =
            parts.first().filter(|_| parts.len() > 1).and_then(|first| str::from_utf8(first).ok());
        let topic = first.filter(|topic| fanwire_node::inner::is_topic(topic));
        let mut framed = Vec::new();
        let (form, data) = match (parts, topic) {
            ([part], _) => (Form::Part, *part),
            ([_, value], Some(_)) => (Form::Value, *value),
            _ => {
                put_parts(&mut framed, parts);
                (Form::Parts, &framed[..])
            }
        };
        match self
            .channel(|open| open.channels.of_plain(topic.unwrap_or_default(), form, &mut open.file))
        {
            Some(channel) => self
                .push(MessageHead { channel, sequence: 0, log_time, publish_time: log_time }, data),
            None => self.gap(&Gap { loss: Loss::exactly(1), logged: log_time, ..Gap::default() }),
        }
    }

    /// Adds a gap or a note.
    pub(super) fn gap(&mut self, gap: &Gap) {
        gap.put(&mut self.chunk.records);
        if self.chunk.records.len() >= self.chunk.limit {
            self.flush(&[]);
        }
    }

    /// Does what is due. The recorder `is_idle` if it has found no further message waiting at the time `now`. It fails if
    /// there is no file to write to any more.
    pub(super) fn tick(&mut self, is_idle: bool, now: Instant) -> io::Result<()> {
        let is_awaited = self.shared.wants_flush.load(Ordering::Relaxed)
            && now >= self.chunk.began + FLUSH_PERIOD / 20;
        if now >= self.chunk.began + FLUSH_PERIOD || (is_idle && is_awaited) {
            self.shared.wants_flush.store(false, Ordering::Relaxed);
            self.flush(&[]);
            self.delete_old_files();
        }
        if now >= self.next_look {
            self.next_look = now + FLUSH_PERIOD;
            self.replace_deleted_file()?;
        }
        if is_idle && self.chunk.records.is_empty() || self.is_losing() {
            self.shared.lock().complete = Some(now);
        }
        let (when, len) = self.synced;
        let unsynced = self.open.file.len() - len;
        if unsynced > 0
            && (now - when >= self.options.sync_period || unsynced >= EARLY_SYNC)
            && self.syncer.is_free()
        {
            self.syncer.sync(Arc::clone(self.open.file.file()));
            self.synced = (now, self.open.file.len());
        }
        if let Some(error) = self.syncer.take_failure() {
            self.notices.push(Notice::Trouble(format!(
                "cannot sync the recording, so messages may be lost: {error}"
            )));
            self.gap(&Gap::unknown(nanos(SystemTime::now())));
        }
        Ok(())
    }

    /// Writes what is left, if need be as gaps in the room that was set aside, and finishes the file.
    pub(super) fn close(mut self, notify: &mut impl FnMut(Notice)) -> io::Result<Totals> {
        let exists = self.replace_deleted_file();
        self.flush(&[]);
        if self.write_chunk(&[], 0).is_err() {
            self.open.file.drop_unwritten_channels();
            self.chunk.records.clear();
            Gap::unknown(nanos(SystemTime::now())).put(&mut self.chunk.records);
        }
        let written = self.write_chunk(&[], 0).and(self.open.file.finish());
        self.syncer.sync(Arc::clone(self.open.file.file()));
        self.update_catalog();
        // A damaged summary may claim any number.
        let gaps =
            self.shared.lock().files.iter().map(|file| file.gaps).fold(0, u64::saturating_add);
        self.notices.drain(..).for_each(notify);
        let path =
            self.shared.lock().files.back().map(|file| file.path.clone()).unwrap_or_default();
        exists.and(written.and(self.syncer.finish()).map_err(cannot("finish", &path)))?;
        Ok(Totals { messages: self.messages, gaps })
    }

    /// Finds a message's channel, in a new file if the open one has no room for another.
    #[inline(always)]
    fn channel(&mut self, find: impl Fn(&mut OpenFile) -> Option<u16>) -> Option<u16> {
        find(&mut self.open).or_else(|| {
            if !self.is_losing() {
                self.flush(&[]);
                self.rotate();
            }
            find(&mut self.open)
        })
    }

    #[inline(always)]
    fn push(&mut self, head: MessageHead, data: &[u8]) {
        head.put(&mut self.chunk.records, data.len());
        if data.len() >= LARGE {
            return self.flush(data);
        }
        self.chunk.records.extend_from_slice(data);
        if self.chunk.records.len() >= self.chunk.limit {
            self.flush(&[]);
        }
    }

    /// Writes the pending chunk, whose last message has `data` that is not in it yet. Then it rotates if that is due.
    #[inline(never)]
    fn flush(&mut self, data: &[u8]) {
        let (start, before) = (Instant::now(), self.messages);
        // The spare room is for the gaps that a full disk causes.
        let spare = (8 << 10) + (256 * self.open.channels.all().len()).min(1 << 20);
        match self.write_chunk(data, spare) {
            Ok(()) if start.elapsed() >= SLOW_WRITE => {
                let seconds = start.elapsed().as_secs_f64();
                self.tell_trouble(
                    format!(
                        "the disk is slow: one write took {seconds:.1} s, so messages may be lost"
                    ),
                    false,
                );
            }
            Ok(()) if self.messages > before && self.is_losing() => {
                self.trouble = self.trouble.map(|(told, _)| (told, false));
                self.notices.push(Notice::Recovered);
            }
            Ok(()) => {}
            Err(error) => {
                let gaps = losses(&self.chunk.records, |id| self.open.channels.get(id));
                self.chunk.records.clear();
                gaps.iter().for_each(|gap| gap.put(&mut self.chunk.records));
                self.tell_trouble(
                    format!(
                        "cannot write the recording, so messages are lost and become a gap: {error}"
                    ),
                    true,
                );
            }
        }
        self.chunk.began = Instant::now();
        self.chunk.limit = self.chunk.records.len() + chunk_bytes(&self.options);
        let OpenFile { file, began, empty_len, .. } = &self.open;
        // A preamble that is larger than a file should be must not make every chunk a file.
        let is_full = file.len() >= self.options.rotate_bytes.max(2 * empty_len)
            || file.statistics().chunk_count >= MAX_CHUNKS;
        if is_full
            || (file.statistics().message_count > 0 && began.elapsed() >= self.options.rotate_time)
        {
            self.rotate();
        }
    }

    fn write_chunk(&mut self, data: &[u8], spare: usize) -> io::Result<()> {
        let (OpenFile { file, channels, .. }, records) = (&mut self.open, &mut self.chunk.records);
        if records.is_empty() {
            return Ok(());
        }
        let before = file.statistics().message_count - file.count(GAPS);
        let span = file.write_chunk(&self.encoder.encode([records, data])?, records, spare)?;
        self.messages += file.statistics().message_count - file.count(GAPS) - before;
        self.progress.on_chunk(records, |id| channels.get(id));
        records.clear();
        let mut catalog = self.shared.lock();
        let known = catalog.channels.len();
        catalog.channels.extend_from_slice(&channels.all()[known..]);
        catalog.spans.push(span);
        drop(catalog);
        self.update_catalog();
        Ok(())
    }

    fn update_catalog(&self) {
        let (file, mut catalog) = (&self.open.file, self.shared.lock());
        if let Some(info) = catalog.files.back_mut() {
            (info.bytes, info.gaps) = (file.len(), file.count(GAPS));
            info.newest = info.newest.max(file.statistics().message_end_time);
        }
    }

    /// Begins the next file, and only then finishes the open one. So a failure leaves a file to write to.
    fn rotate(&mut self) {
        if !self.chunk.records.is_empty() {
            return;
        }
        let (created, position) = (nanos(SystemTime::now()), self.progress.position().clone());
        let (number, preamble) = (
            self.shared.lock().next_number(),
            Preamble {
                previous_end: self.open.file.len(),
                created,
                position,
                ..self.preamble.clone()
            },
        );
        let (open, info) = match OpenFile::create(&self.folder, number, &preamble) {
            Ok(created) => created,
            Err(error) => {
                return self.tell_trouble(
                    format!("{error}; the open file grows instead"),
                    self.is_losing(),
                );
            }
        };
        if let Err(error) = self.open.file.finish() {
            self.notices.push(Notice::Trouble(format!(
                "cannot finish a file, which the next start will mend: {error}"
            )));
        }
        self.update_catalog();
        let old = std::mem::replace(&mut self.open, open);
        // The syncer keeps the file open, and readers must not take it for one that is growing.
        let _ = old.file.file().unlock();
        self.syncer.retire(Arc::clone(old.file.file()));
        if !self.keeps_old_streams {
            self.progress.prune();
        }
        self.announce(info);
    }

    /// Enters the file that has just been begun.
    fn announce(&mut self, info: FileInfo) {
        self.notices.push(Notice::Began(info.path.clone()));
        let mut catalog = self.shared.lock();
        catalog.files.push_back(info);
        (catalog.channels, catalog.spans) = (Vec::new(), Vec::new());
        drop(catalog);
        self.synced.1 = 0;
        if let Ok(directory) = self.folder.directory().try_clone() {
            self.syncer.sync(Arc::new(directory));
        }
        self.delete_old_files();
    }

    fn delete_old_files(&mut self) {
        delete_expired(&self.shared, &self.options, 1, &mut self.notices);
    }

    /// If somebody has deleted the open file, begins another one with a gap.
    fn replace_deleted_file(&mut self) -> io::Result<()> {
        if !self.open.is_deleted() {
            return Ok(());
        }
        self.flush(&[]);
        // Only gaps are left if the disk is full, and those are valid in any file.
        let gaps = std::mem::take(&mut self.chunk.records);
        self.rotate();
        if self.open.is_deleted() {
            return Err(io::Error::other(
                "the open file has been deleted, and no other can be begun",
            ));
        }
        self.chunk.records = gaps;
        self.notices
            .push(Notice::Gap("the open file has been deleted, and its messages are lost".into()));
        self.gap(&Gap::unknown(nanos(SystemTime::now())));
        Ok(())
    }

    /// Whether a write has failed, and no message has been written since.
    fn is_losing(&self) -> bool {
        self.trouble.is_some_and(|(_, is_losing)| is_losing)
    }

    fn tell_trouble(&mut self, text: String, is_losing: bool) {
        let recently = self.trouble.filter(|&(told, was_losing)| {
            told.elapsed() < TROUBLE_PERIOD && was_losing == is_losing
        });
        if recently.is_none() {
            self.notices.push(Notice::Trouble(text));
            self.trouble = Some((Instant::now(), is_losing));
        }
    }
}

impl OpenFile {
    fn create(folder: &Folder, number: u64, preamble: &Preamble) -> io::Result<(Self, FileInfo)> {
        let path = folder.path_of(number, SystemTime::now());
        let file = private_file().create_new(true).open(&path).map_err(cannot("create", &path))?;
        let (header, metadata) = preamble.records();
        // The lock tells readers that the file is growing, and not cut short.
        let file = file.lock().and_then(|()| FileWriter::create(file, &header, &metadata));
        let mut file =
            file.inspect_err(|_| _ = fs::remove_file(&path)).map_err(cannot("write", &path))?;
        let (channels, bytes) = (Channels::new(&mut file), file.len());
        let open = Self { file, channels, began: Instant::now(), empty_len: bytes };
        Ok((open, FileInfo { number, path, bytes, newest: preamble.created, gaps: 0 }))
    }

    fn is_deleted(&self) -> bool {
        self.file.file().metadata().is_ok_and(|metadata| metadata.nlink() == 0)
    }
}

fn chunk_bytes(options: &RecordOptions) -> usize {
    CHUNK.min((options.rotate_bytes / 4) as usize)
}
