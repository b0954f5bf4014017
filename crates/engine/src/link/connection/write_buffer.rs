//! The bytes that are bound for one stream, past the reach of any overflow policy.
//!
//! Only whole messages and commands are added, so a command can always go at the end.

use std::collections::VecDeque;
use std::io::{self, IoSlice};
use std::iter;

use bytes::Bytes;
use fanwire_zmtp::curve::Encrypter;
use fanwire_zmtp::frame::{self, Header};
use smallvec::SmallVec;

use crate::link::stream::ByteStream;
use crate::queue::{Data, Run};

/// The most pieces in one write.
pub(super) const MAX_PIECES: usize = 128;

#[derive(Debug, Default)]
pub(super) struct WriteBuffer {
    /// Each piece, with the number of messages that end in it.
    pieces: VecDeque<(Bytes, usize)>,
    /// How much of the first piece is written.
    written: usize,
    pending: usize,
    /// Commands that come after the pieces.
    commands: Vec<u8>,
    codec: Codec,
}

/// What becomes of each frame on its way out.
#[derive(Debug, Default)]
pub(super) enum Codec {
    /// The frame goes as it is.
    #[default]
    Frames,
    /// The frame is encrypted.
    Curve(Encrypter),
    /// Only the frame's body goes.
    Bare,
}

impl WriteBuffer {
    pub(super) fn len(&self) -> usize {
        self.pending + self.commands.len()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub(super) fn has_room(&self, bytes: usize) -> bool {
        self.is_empty() || (self.len() < bytes && self.pieces.len() < MAX_PIECES)
    }

    /// The messages that are not wholly written.
    pub(super) fn messages(&self) -> u64 {
        let first = self.pieces.front().filter(|(_, messages)| *messages > 1 && self.is_verbatim());
        let done = first.map_or(0, |(bytes, messages)| {
            Run::borrowed(bytes, *messages).split(self.written, 0).0.messages
        });
        (self.pieces.iter().map(|(_, messages)| messages).sum::<usize>() - done) as u64
    }

    /// Where to append commands.
    pub(super) fn commands(&mut self) -> &mut Vec<u8> {
        &mut self.commands
    }

    /// Whether commands have been appended since the last write.
    pub(super) fn has_commands(&self) -> bool {
        !self.commands.is_empty()
    }

    /// Sets the codec for what is added from now on.
    pub(super) fn set_codec(&mut self, codec: Codec) {
        self.seal();
        self.codec = codec;
    }

    /// Whether frames go out as they are.
    pub(super) fn is_verbatim(&self) -> bool {
        matches!(self.codec, Codec::Frames)
    }

    /// Adds frames that lie elsewhere.
    pub(super) fn push_copy(&mut self, mut frames: &[u8], messages: usize) {
        self.seal();
        let each = iter::from_fn(|| Some((*frames.first()?, frame::take_frame(&mut frames)?.body)));
        self.encode(each, messages);
    }

    /// Adds frames whose last one ends with `tail`.
    pub(super) fn push_with_tail(&mut self, head: &[u8], tail: &Bytes, messages: usize) {
        if !self.is_verbatim() {
            return self.push_copy(&[head, tail].concat(), messages);
        }
        self.seal();
        self.push_piece(Bytes::copy_from_slice(head), 0);
        self.push_piece(tail.clone(), messages);
    }

    pub(super) fn push(&mut self, data: Data, messages: usize) {
        self.seal();
        match data {
            Data::Frames(frames) if !self.is_verbatim() => self.push_copy(&frames, messages),
            Data::Parts(parts) if !self.is_verbatim() => {
                let flags = |index: usize| if index + 1 < parts.len() { frame::MORE } else { 0 };
                self.encode(
                    parts.iter().enumerate().map(|(index, part)| (flags(index), &part[..])),
                    messages,
                );
            }
            Data::Frames(frames) => self.push_piece(frames, messages),
            Data::Parts(parts) => {
                let count = parts.len();
                for (index, part) in parts.into_iter().enumerate() {
                    self.push_piece(
                        Bytes::copy_from_slice(
                            Header::for_part(index, count, part.len()).as_bytes(),
                        ),
                        0,
                    );
                    self.push_piece(part, 0);
                }
                if let Some((_, ending)) = self.pieces.back_mut() {
                    *ending = messages;
                }
            }
        }
    }

    /// Writes once. Returns whether the stream took all that it was offered.
    pub(super) fn write(&mut self, stream: &mut dyn ByteStream) -> io::Result<bool> {
        self.seal();
        let pieces = self.pieces.iter().take(MAX_PIECES);
        let mut slices: SmallVec<[_; 16]> = pieces.map(|(bytes, _)| IoSlice::new(bytes)).collect();
        let Some(first) = slices.first_mut() else { return Ok(true) };
        first.advance(self.written);
        let offered: usize = slices.iter().map(|slice| slice.len()).sum();
        let count = stream.write(&slices)?;
        drop(slices);
        self.advance(count);
        Ok(count == offered)
    }

    /// Notes that `count` more bytes are written.
    pub(super) fn advance(&mut self, count: usize) {
        self.pending -= count;
        self.written += count;
        while let Some((piece, _)) =
            self.pieces.pop_front_if(|(piece, _)| piece.len() <= self.written)
        {
            self.written -= piece.len();
        }
        if self.pieces.is_empty() {
            self.pieces.shrink_to(4);
        }
    }

    /// Turns the commands into a piece, so that whatever is added next comes after them.
    fn seal(&mut self) {
        if !self.commands.is_empty() {
            let commands = std::mem::take(&mut self.commands);
            if self.is_verbatim() {
                self.push_piece(commands.into(), 0)
            } else {
                self.push_copy(&commands, 0)
            }
        }
    }

    fn encode<'a>(&mut self, frames: impl Iterator<Item = (u8, &'a [u8])>, messages: usize) {
        let mut out = Vec::new();
        for (flags, body) in frames {
            match &mut self.codec {
                Codec::Frames => frame::put(&mut out, flags & !frame::LONG, body),
                Codec::Curve(encrypter) => encrypter.put(flags, body, &mut out),
                Codec::Bare => out.extend_from_slice(body),
            }
        }
        self.push_piece(out.into(), messages);
    }

    fn push_piece(&mut self, bytes: Bytes, messages: usize) {
        if !bytes.is_empty() {
            self.pending += bytes.len();
            self.pieces.push_back((bytes, messages));
        }
    }
}
