//! The receiving direction of a connection: when it reads, into which buffer, and when it pushes back.

use std::io;

use crate::link::context::LinkContext;
use crate::link::large_messages::CHECK_INTERVAL;
use crate::link::read_buffer::{Partial, ReadBuffer};
use crate::link::stream::ByteStream;
use crate::timers::Timer;

#[derive(Debug, Default)]
pub(super) struct Reader {
    /// The bytes that are being parsed. Between two reads there are none, and the socket has the buffer.
    pub(super) input: Option<ReadBuffer>,
    /// What has arrived of the next message, between two reads.
    partial: Partial,
    /// Whether the stream is not being read, for want of room.
    pub(super) is_paused: bool,
    /// The messages that have been read, and that the peer's window still counts as in flight.
    unreleased: usize,
    /// The mean size of the messages that have come last.
    message_bytes: usize,
}

impl Reader {
    /// Pauses if there is no room for more input. Returns whether it has.
    #[inline]
    pub(super) fn pause_if_full(&mut self, context: &mut LinkContext<'_>) -> bool {
        if context.is_inbox_full() {
            context.await_room();
            self.is_paused = true;
        } else if context.socket.large_messages.must_wait(context.key) {
            context.socket.timers.fire_by(Timer::Sweep, context.socket.now + CHECK_INTERVAL);
            self.is_paused = true;
        }
        self.is_paused
    }

    /// Goes on reading if there is room again. Returns whether it does.
    pub(super) fn resume(&mut self, context: &mut LinkContext<'_>) -> bool {
        if !self.is_paused || context.socket.large_messages.is_waiting(context.key) {
            return false;
        }
        self.is_paused = context.is_inbox_full();
        if self.is_paused {
            context.await_room();
        }
        !self.is_paused
    }

    /// Reads once, behind the unfinished message, with room for at `least` so many bytes. Returns the number of new bytes, which is zero at the stream's end.
    #[inline]
    pub(super) fn read(
        &mut self,
        stream: &mut dyn ByteStream,
        least: usize,
        context: &mut LinkContext<'_>,
    ) -> io::Result<usize> {
        // An inbox with a bound in messages gets about as many as it has room for. A direct peer keeps to that itself.
        let bounded = context
            .receive_queue()
            .filter(|queue| queue.counts_messages() && !context.attachment.is_direct);
        let room = bounded.map_or(usize::MAX, |queue| {
            queue
                .room_in_messages()
                .saturating_mul(self.message_bytes)
                .max(self.partial.missing)
                .max(least)
        });
        let (input, most) = self.begin(context);
        let count = stream.read(&mut input.bytes, most.min(room));
        input.size = input.size.max(input.bytes.capacity());
        count
    }

    /// Makes the unfinished message the input. Also returns how much may be read behind it.
    #[inline]
    pub(super) fn begin(&mut self, context: &mut LinkContext<'_>) -> (&mut ReadBuffer, usize) {
        let (input, most) = context.socket.read_buffers.take(&mut self.partial);
        (self.input.insert(input), most)
    }

    /// Keeps what is left of the input, and gives the buffer back. If the input has been parsed, `missing` is
    /// the number of bytes that its last frame still declares.
    #[inline]
    pub(super) fn end(&mut self, missing: Option<usize>, context: &mut LinkContext<'_>) {
        let Some(input) = self.input.take() else { return };
        self.partial.missing = missing.unwrap_or(self.partial.missing);
        if context.socket.read_buffers.put_back(input, &mut self.partial) {
            context.socket.tidy_later();
        }
        context.socket.large_messages.note(context.key, self.partial.held(), context.socket.now);
    }

    /// Notes that `count` whole messages of `len` bytes in all have been copied into the input.
    #[inline]
    pub(super) fn on_messages(&mut self, len: usize, count: usize) {
        self.message_bytes = len / count.max(1);
        self.partial.on_message(if count == 1 { len } else { 0 });
    }

    /// Whether some bytes have arrived that are no whole message or command yet.
    pub(super) fn has_unfinished(&self) -> bool {
        self.input.as_ref().is_some_and(|input| !input.bytes.is_empty())
    }

    /// Notes that `count` messages have been read from a stream with a window.
    pub(super) fn count_in_flight(&mut self, count: usize, stream: &mut dyn ByteStream) {
        let is_counted = stream.window().is_some_and(|window| window.is_peer_limited());
        self.unreleased = if is_counted { self.unreleased + count } else { 0 };
    }

    /// Lets the peer send as many more messages as have left the inbox.
    #[inline]
    pub(super) fn release(&mut self, stream: &mut dyn ByteStream, context: &mut LinkContext<'_>) {
        if self.unreleased == 0 {
            return;
        }
        let queued = context.receive_queue().map_or(0, |queue| queue.messages());
        let delivered = self.unreleased.saturating_sub(queued);
        self.unreleased -= delivered;
        if let Some(window) = stream.window().filter(|_| delivered > 0) {
            window.release(delivered);
        }
        if self.unreleased > 0 {
            context.await_room();
        }
    }
}
