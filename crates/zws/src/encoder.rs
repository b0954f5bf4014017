//! Turning our own ZMTP frames into WebSocket frames.

use fanwire_zmtp::frame::{self, LONG, MAX_HEADER};
use tungstenite::protocol::frame::FrameHeader;
use tungstenite::protocol::frame::coding::{Control, Data, OpCode};

use crate::{COMMAND, MAX_SHORT, MORE, WHOLE_BINARY, apply_mask};

#[derive(Debug)]
pub(crate) struct Encoder {
    /// Whether we are the client, which masks its frames.
    masks: bool,
    /// Whether the next frame is left out, and whether the present one is.
    skips_next: bool,
    is_skipping: bool,
    /// The start of a ZMTP header, if the input has ended in it.
    header: Vec<u8>,
    /// The bytes that the present frame still lacks, and its mask.
    left: usize,
    mask: Option<[u8; 4]>,
}

impl Encoder {
    pub(crate) fn new(masks: bool) -> Self {
        Self {
            masks,
            skips_next: false,
            is_skipping: false,
            header: Vec::new(),
            left: 0,
            mask: None,
        }
    }

    pub(crate) fn skip_next_frame(&mut self) {
        self.skips_next = true;
    }

    /// Whether a control frame can go now. It cannot go inside another frame.
    pub(crate) fn is_between_frames(&self) -> bool {
        self.left == 0 || self.is_skipping
    }

    /// Appends the translation of any piece of a ZMTP stream.
    pub(crate) fn encode(&mut self, mut input: &[u8], out: &mut Vec<u8>) {
        while !input.is_empty() {
            if self.left == 0 {
                if !self.masks && !self.skips_next && self.header.is_empty() {
                    put_small_messages(&mut input, out);
                }
                let Some((flags, len)) = self.take_header(&mut input) else { return };
                self.left = len;
                self.is_skipping = std::mem::take(&mut self.skips_next);
                if !self.is_skipping {
                    let flags = if flags & frame::COMMAND != 0 { COMMAND } else { flags & MORE };
                    self.begin(OpCode::Data(Data::Binary), len + 1, out);
                    self.put(&[flags], out);
                }
            }
            let (body, rest) = input.split_at(self.left.min(input.len()));
            self.left -= body.len();
            input = rest;
            if !self.is_skipping {
                self.put(body, out);
            }
        }
    }

    /// Appends a whole control frame, between two others.
    pub(crate) fn put_control(&mut self, control: Control, payload: &[u8], out: &mut Vec<u8>) {
        self.begin(OpCode::Control(control), payload.len(), out);
        self.put(payload, out);
    }

    /// Returns the flags and the body's length of the next ZMTP frame, once its header is whole.
    #[inline]
    fn take_header(&mut self, input: &mut &[u8]) -> Option<(u8, usize)> {
        if let ([], &[flags, len, ref rest @ ..]) = (&self.header[..], *input)
            && flags & LONG == 0
        {
            *input = rest;
            return Some((flags, len.into()));
        }
        let flags = *self.header.first().or(input.first())?;
        let size = if flags & LONG == 0 { 2 } else { MAX_HEADER };
        let (bytes, rest) = input.split_at(input.len().min(size - self.header.len()));
        self.header.extend_from_slice(bytes);
        *input = rest;
        (self.header.len() == size).then(|| {
            (flags, self.header.drain(..).skip(1).fold(0, |len, byte| len << 8 | usize::from(byte)))
        })
    }

    #[inline]
    fn begin(&mut self, opcode: OpCode, len: usize, out: &mut Vec<u8>) {
        self.mask = self.masks.then(|| rand::random::<u32>().to_ne_bytes());
        let header = FrameHeader { opcode, mask: self.mask, ..FrameHeader::default() };
        header.format(len as u64, out).expect("writing to a vector does not fail");
    }

    #[inline]
    fn put(&mut self, bytes: &[u8], out: &mut Vec<u8>) {
        let start = out.len();
        out.extend_from_slice(bytes);
        apply_mask(&mut out[start..], &mut self.mask);
    }
}

/// Translates the commonest frames, which are small and whole messages, for an end that does not mask them.
#[inline]
fn put_small_messages(input: &mut &[u8], out: &mut Vec<u8>) {
    while let &[flags @ (0 | frame::MORE), len, ref rest @ ..] = *input
        && usize::from(len) < MAX_SHORT
        && let Some((body, rest)) = rest.split_at_checked(len.into())
    {
        out.extend_from_slice(&[WHOLE_BINARY, len + 1, flags]);
        out.extend_from_slice(body);
        *input = rest;
    }
}
