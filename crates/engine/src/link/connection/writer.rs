//! The sending direction of a connection: from a queue or the caller's memory, through the write buffer, into
//! the stream.

use std::io::{self, IoSlice};
use std::mem;

use bytes::Bytes;
use fanwire_zmtp::Command;
use fanwire_zmtp::frame::Header;
use smallvec::SmallVec;

use super::write_buffer::{MAX_PIECES, WriteBuffer};
use crate::link::stream::{ByteStream, MessageWindow};
use crate::queue::{Data, Entry, Queue, Run};

/// The most writes in one go, so that one fast peer with a backlog does not starve the others.
const MAX_WRITES: usize = 8;

#[derive(Debug)]
pub(super) struct Writer {
    pub(super) buffer: WriteBuffer,
    /// Whether the peer understands Fanwire's commands, such as gaps.
    pub(super) is_fanwire: bool,
    has_window: bool,
    state: State,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum State {
    Open,
    /// Nothing more is added to the buffer.
    Ending,
    /// Nothing more is written.
    Ended,
}

impl Writer {
    pub(super) fn new(has_window: bool) -> Self {
        Self { buffer: WriteBuffer::default(), is_fanwire: false, has_window, state: State::Open }
    }

    #[inline]
    pub(super) fn is_idle(&self) -> bool {
        self.state == State::Open && self.buffer.is_empty()
    }

    /// Whether it would write if the stream had room.
    pub(super) fn wants_room(&self, queue: &Queue) -> bool {
        self.state != State::Ended && !(queue.is_empty() && self.buffer.is_empty())
    }

    /// Queues a heartbeat or an answer to one, and returns whether it has. A peer that is not reading gets none,
    /// since it would see them no sooner than the bytes that wait already.
    pub(super) fn put_sign_of_life(&mut self, command: Command<'_>) -> bool {
        let is_idle = self.is_idle();
        if is_idle {
            command.put(self.buffer.commands());
        }
        is_idle
    }

    /// Queues a PING behind whatever waits in the write buffer, unless that is full or the stream is ending.
    pub(super) fn put_ping(&mut self, ttl: Option<std::time::Duration>) {
        if self.state == State::Open && self.buffer.has_room(usize::MAX) {
            Command::Ping { ttl, context: &[] }.put(self.buffer.commands());
        }
    }

    /// Queues whole messages whatever their size, unless the stream is ending.
    pub(super) fn put_run(&mut self, run: Run<'_>) {
        if run.messages > 0 && self.state == State::Open {
            self.buffer.push_copy(run.bytes, run.messages);
        }
    }

    /// Like [`Self::put_run`], for frames whose last one ends with `tail`.
    pub(super) fn put_with_tail(&mut self, head: &[u8], tail: &Bytes, messages: usize) {
        if self.state == State::Open {
            self.buffer.push_with_tail(head, tail, messages);
        }
    }

    pub(super) fn drain(
        &mut self,
        queue: &mut Queue,
        stream: &mut dyn ByteStream,
    ) -> io::Result<()> {
        if self.state == State::Ended {
            self.buffer = WriteBuffer::default();
            return Ok(());
        }
        if let Some(window) = self.limiting_window(stream) {
            let granted = window.claim(queue.messages());
            return self.drain_granted(queue, granted, stream);
        }
        for _ in 0..MAX_WRITES {
            while self.buffer.has_room(queue.batch())
                && let Some(entry) = queue.pop_batch()
            {
                self.put(entry);
            }
            if self.buffer.is_empty() || !self.buffer.write(stream)? {
                break;
            }
        }
        Ok(())
    }

    pub(super) fn write_run<'a>(
        &mut self,
        run: Run<'a>,
        stream: &mut dyn ByteStream,
    ) -> io::Result<Run<'a>> {
        let granted = self.limiting_window(stream).map(|window| window.claim(run.messages));
        if granted.is_some() || !self.buffer.is_verbatim() {
            let (taken, rest) = run.split_after(granted.unwrap_or(run.messages));
            self.buffer.push_copy(taken.bytes, taken.messages);
            return self.buffer.write(stream).map(|_| rest);
        }
        let written = stream.write(&[IoSlice::new(run.bytes)])?;
        let (whole, rest) = run.split(written, 0);
        if whole.bytes.len() == written {
            return Ok(rest);
        }
        // The message that was cut in two can no longer be dropped, so it moves to the buffer.
        let (cut, rest) = rest.split(0, 1);
        self.buffer.push(Data::Frames(cut.to_bytes()), 1);
        self.buffer.advance(written - whole.bytes.len());
        Ok(rest)
    }

    pub(super) fn write_parts(
        &mut self,
        parts: &[&[u8]],
        stream: &mut dyn ByteStream,
    ) -> io::Result<usize> {
        if !self.buffer.is_verbatim() || self.limiting_window(stream).is_some() {
            return Ok(0);
        }
        let header =
            |(index, part): (usize, &&[u8])| Header::for_part(index, parts.len(), part.len());
        let headers: SmallVec<[_; 4]> =
            parts.iter().take(MAX_PIECES / 2).enumerate().map(header).collect();
        let pieces = headers.iter().zip(parts).flat_map(|(header, part)| [header.as_bytes(), part]);
        stream.write(&pieces.map(IoSlice::new).collect::<SmallVec<[_; 8]>>())
    }

    pub(super) fn finish_parts(&mut self, parts: &[Bytes], written: usize) {
        self.buffer.push(Data::Parts(parts.to_vec()), 1);
        self.buffer.advance(written);
    }

    /// Ends the stream of messages. A publisher `says_goodbye`, which tells a close from a crash.
    pub(super) fn finish(&mut self, says_goodbye: bool) {
        if self.state == State::Open {
            self.state = State::Ending;
            if says_goodbye && self.is_fanwire {
                Command::Bye.put(self.buffer.commands());
            }
        }
    }

    /// Ends our direction once all is written. Returns zero when the connection can go.
    pub(super) fn wind_down(&mut self, stream: &mut dyn ByteStream) -> usize {
        if self.state == State::Ending && self.buffer.is_empty() {
            self.state = State::Ended;
            stream.finish();
        }
        self.unconfirmed(stream) + usize::from(self.state != State::Ended)
    }

    pub(super) fn unconfirmed(&self, stream: &dyn ByteStream) -> usize {
        // TCP counts its FIN as a byte.
        let fin = usize::from(self.state == State::Ended);
        self.buffer.len() + stream.unconfirmed().saturating_sub(fin)
    }

    /// Writes nothing more. Returns the number of messages that were not wholly written.
    pub(super) fn stop(&mut self) -> u64 {
        self.state = State::Ended;
        mem::take(&mut self.buffer).messages()
    }

    /// The stream's window, if each message has to claim room in it.
    #[inline]
    fn limiting_window<'a>(
        &self,
        stream: &'a mut dyn ByteStream,
    ) -> Option<&'a mut dyn MessageWindow> {
        if !self.has_window {
            return None;
        }
        stream.window().filter(|window| window.is_limited())
    }

    /// Writes as many messages as a window has `granted`, and the gaps at the queue's end.
    #[cold]
    fn drain_granted(
        &mut self,
        queue: &mut Queue,
        mut granted: usize,
        stream: &mut dyn ByteStream,
    ) -> io::Result<()> {
        while granted > 0 || queue.messages() == 0 {
            let Some(entry) = queue.pop(0) else { break };
            granted -= entry.messages;
            self.put(entry);
        }
        while !self.buffer.is_empty() && self.buffer.write(stream)? {}
        Ok(())
    }

    fn put(&mut self, entry: Entry) {
        if self.is_fanwire {
            for gap in entry.gaps {
                Command::Gap(gap).put(self.buffer.commands());
            }
        }
        self.buffer.push(entry.data, entry.messages);
    }
}
