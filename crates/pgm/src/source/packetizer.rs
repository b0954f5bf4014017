//! Cuts the stream of messages into data packets.

use fanwire_zmtp::{Gap, frame};

use super::window::Window;
use crate::packet::{Body, DATA_HEADER, Data, Options, Packet, Tsi};
use crate::payload::{self, NO_START, OFFSET};
use crate::position::Position;

#[derive(Debug)]
pub(super) struct Packetizer {
    tsi: Tsi,
    port: u16,
    packet_size: usize,
    /// The number of messages that have been wholly written.
    pub(super) ended: u64,
    /// Where the next message begins.
    pub(super) position: Position,
    /// The bytes that still fit in the newest packet.
    room: usize,
    /// A message begins in the newest packet.
    has_start: bool,
    /// The last frame's message has more parts.
    mid_message: bool,
}

impl Packetizer {
    pub(super) fn new(tsi: Tsi, port: u16, packet_size: usize) -> Self {
        Self {
            tsi,
            port,
            packet_size,
            ended: 0,
            position: Position::default(),
            room: 0,
            has_start: false,
            mid_message: false,
        }
    }

    /// Adds whole messages, given as ZMTP frames.
    pub(super) fn write(&mut self, window: &mut Window, mut frames: &[u8]) {
        while let Some(frame) = frame::take_frame(&mut frames) {
            self.write_part(window, frame.body, frame.more);
            if self.has_start && !self.mid_message {
                self.write_short_messages(window, &mut frames);
            }
        }
    }

    /// The fast path. A short frame is as long in both framings, so as many as fit the packet are
    /// copied at once, and only their two header bytes are rewritten.
    fn write_short_messages(&mut self, window: &mut Window, frames: &mut &[u8]) {
        let fitting = &frames[..frames.len().min(self.room)];
        let short = |at: usize| match fitting[at..] {
            [0, size @ ..=payload::MAX_SHORT, ref rest @ ..] if usize::from(size) <= rest.len() => {
                Some(size)
            }
            _ => None,
        };
        if short(0).is_none() {
            return;
        }
        let tail = window.tail();
        let mut at = 0;
        let start = tail.len();
        tail.extend_from_slice(fitting);
        while let Some(size) = short(at) {
            tail[start + at..][..2].copy_from_slice(&[size + 1, 0]);
            at += 2 + usize::from(size);
            self.position.advance(1);
            self.ended += 1;
        }
        tail.truncate(start + at);
        self.room -= at;
        *frames = &frames[at..];
    }

    /// Adds one part of a message.
    #[inline]
    pub(super) fn write_part(&mut self, window: &mut Window, body: &[u8], more: bool) {
        if !std::mem::replace(&mut self.mid_message, more) {
            self.begin_message(window);
        }
        let mut header = [0; payload::MAX_HEADER];
        self.append(window, payload::header(&mut header, body.len(), more));
        self.append(window, body);
        self.ended += u64::from(!more);
    }

    /// Leaves out messages. The next packet's position shows the gap.
    pub(super) fn skip(&mut self, gap: Gap) {
        self.position.skip(gap);
        self.close();
    }

    pub(super) fn set_packet_size(&mut self, size: usize) {
        self.close();
        self.packet_size = size;
    }

    /// Closes the newest packet, so that the next bytes begin a new one.
    pub(super) fn close(&mut self) {
        self.room = 0;
    }

    #[inline]
    fn begin_message(&mut self, window: &mut Window) {
        if self.room == 0 {
            self.begin_packet(window);
        }
        if !std::mem::replace(&mut self.has_start, true) {
            let offset = self.packet_size - DATA_HEADER - OFFSET - self.room;
            let tail = window.tail();
            let at = tail.len() - offset - OFFSET;
            tail[at..at + OFFSET].copy_from_slice(&(offset as u16).to_be_bytes());
        }
        self.position.advance(1);
    }

    #[inline]
    fn append(&mut self, window: &mut Window, mut bytes: &[u8]) {
        while bytes.len() > self.room {
            let (now, later) = bytes.split_at(self.room);
            if !now.is_empty() {
                window.tail().extend_from_slice(now);
            }
            self.begin_packet(window);
            bytes = later;
        }
        window.tail().extend_from_slice(bytes);
        self.room -= bytes.len();
    }

    fn begin_packet(&mut self, window: &mut Window) {
        let sqn = window.waiting().end;
        window.begin(self.position, self.ended);
        let body = Body::Data(Data { repair: false, sqn: sqn as u32, trail: 0, tsdu: &NO_START });
        let options = Options { position: Some(self.position), ..Options::default() };
        Packet { tsi: self.tsi, port: self.port, body, options }.put_unchecked(window.tail());
        self.room = self.packet_size - DATA_HEADER - OFFSET;
        self.has_start = false;
    }
}
