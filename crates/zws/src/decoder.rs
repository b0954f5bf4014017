//! Turning the WebSocket frames that arrive into ZMTP's frames.

use std::io::Cursor;
use std::mem;

use bytes::BytesMut;
use fanwire_zmtp::frame::{self, Header};
use tungstenite::protocol::frame::FrameHeader;
use tungstenite::protocol::frame::coding::{Control, Data, OpCode};

use crate::{COMMAND, Error, MAX_FRAGMENTED, MAX_SHORT, MORE, WHOLE_BINARY, apply_mask};

/// The limits of RFC 6455.
const MAX_HEADER: usize = 14;
const MAX_CONTROL: u64 = 125;

/// What has arrived besides messages.
#[derive(Debug)]
pub(crate) enum Signal {
    Ping(Vec<u8>),
    Pong,
    Close,
    /// The first message of a bare connection.
    RoutingId(Vec<u8>),
}

#[derive(Debug)]
pub(crate) struct Decoder {
    /// Whether the peer is a client, which must mask its frames. A server must not.
    is_masked: bool,
    awaits_routing_id: bool,
    /// The start of a frame's header, if the input has ended in it.
    header: Vec<u8>,
    frame: Option<Frame>,
    /// What has come of a message that cannot stream through.
    held: Option<Vec<u8>>,
    control: Vec<u8>,
}

/// The frame whose payload is arriving.
#[derive(Debug, Clone, Copy)]
struct Frame {
    purpose: Purpose,
    left: usize,
    mask: Option<[u8; 4]>,
}

#[derive(Debug, Clone, Copy)]
enum Purpose {
    /// It is a whole message, whose first byte has yet to come.
    Flags,
    /// It is a whole message, and the rest is its body.
    Body,
    Held {
        is_final: bool,
    },
    Control(Control),
}

impl Decoder {
    pub(crate) fn new(is_masked: bool, awaits_routing_id: bool) -> Self {
        Self {
            is_masked,
            awaits_routing_id,
            header: Vec::new(),
            frame: None,
            held: None,
            control: Vec::new(),
        }
    }

    /// Takes bytes off `input`, and appends their messages to `out`. It stops at the input's end, or after a signal.
    pub(crate) fn decode(
        &mut self,
        input: &mut &[u8],
        out: &mut BytesMut,
    ) -> Result<Option<Signal>, Error> {
        loop {
            if self.frame.is_none()
                && self.header.is_empty()
                && self.held.is_none()
                && !self.awaits_routing_id
            {
                self.take_small_messages(input, out)?;
            }
            let Some(mut frame) =
                self.frame.take().map_or_else(|| self.begin_frame(input), |it| Ok(Some(it)))?
            else {
                return Ok(None);
            };
            if let (Purpose::Flags, Some((&flags, rest))) = (frame.purpose, input.split_first()) {
                let mut flags = [flags];
                apply_mask(&mut flags, &mut frame.mask);
                frame = Frame { purpose: Purpose::Body, left: frame.left - 1, ..frame };
                put_header(flags[0], frame.left, out)?;
                *input = rest;
            }
            let (bytes, rest) = input.split_at(frame.left.min(input.len()));
            *input = rest;
            frame.left -= bytes.len();
            let copy = match frame.purpose {
                Purpose::Flags | Purpose::Body => {
                    out.extend_from_slice(bytes);
                    &mut out[..]
                }
                Purpose::Held { .. } => append(self.held.get_or_insert_default(), bytes),
                Purpose::Control(_) => append(&mut self.control, bytes),
            };
            let start = copy.len() - bytes.len();
            apply_mask(&mut copy[start..], &mut frame.mask);
            if frame.left > 0 {
                self.frame = Some(frame);
                return Ok(None);
            }
            if !matches!(frame.purpose, Purpose::Body)
                && let Some(signal) = self.end_frame(frame.purpose, out)?
            {
                return Ok(Some(signal));
            }
        }
    }

    /// Takes the commonest frames, which are small and whole messages, at a fraction of the usual cost.
    #[inline]
    fn take_small_messages(&self, input: &mut &[u8], out: &mut BytesMut) -> Result<(), Error> {
        let (mask_bit, mask_len) = if self.is_masked { (0x80, 4) } else { (0, 0) };
        while let [WHOLE_BINARY, second, rest @ ..] = *input
            && let len @ 1..=MAX_SHORT = usize::from(second ^ mask_bit)
            && let Some((frame, rest)) = rest.split_at_checked(mask_len + len)
        {
            // ZMTP's header has one byte more than the flags that the payload starts with.
            let start = out.len();
            out.extend_from_slice(&input[1 + mask_len..2 + mask_len + len]);
            let copy = &mut out[start..];
            apply_mask(&mut copy[1..], &mut frame[..mask_len].try_into().ok());
            match zmtp_flags(copy[1]) {
                Ok(flags) => (copy[0], copy[1]) = (flags, len as u8 - 1),
                Err(error) => {
                    out.truncate(start);
                    return Err(error);
                }
            }
            *input = rest;
        }
        Ok(())
    }

    #[inline]
    fn begin_frame(&mut self, input: &mut &[u8]) -> Result<Option<Frame>, Error> {
        let Some((header, len)) = self.take_header(input)? else { return Ok(None) };
        let malformed = |what| Err(Error::Malformed(what));
        if header.rsv1 || header.rsv2 || header.rsv3 {
            return malformed("a WebSocket frame with a reserved bit");
        }
        if header.mask.is_some() != self.is_masked {
            return malformed("a WebSocket frame that is masked by a server, or not by a client");
        }
        if len >> 63 != 0 {
            return malformed("a WebSocket frame whose length has its top bit set");
        }
        let is_final = header.is_final;
        let purpose = match (header.opcode, &self.held) {
            (OpCode::Data(Data::Binary), None)
                if is_final && len > 0 && !self.awaits_routing_id =>
            {
                Purpose::Flags
            }
            (OpCode::Data(Data::Binary), None) | (OpCode::Data(Data::Continue), Some(_)) => {
                if len > (MAX_FRAGMENTED - self.held.as_ref().map_or(0, Vec::len)) as u64 {
                    return Err(Error::LongFragmented);
                }
                Purpose::Held { is_final }
            }
            (OpCode::Data(Data::Text), _) => {
                return malformed("a text message, where ZWS has only binary ones");
            }
            (OpCode::Data(_), _) => {
                return malformed("the fragments of a WebSocket message out of order");
            }
            (OpCode::Control(control), _) if is_final && len <= MAX_CONTROL => {
                Purpose::Control(control)
            }
            (OpCode::Control(_), _) => {
                return malformed("a WebSocket control frame that is too long");
            }
        };
        Ok(Some(Frame { purpose, left: len as usize, mask: header.mask }))
    }

    #[inline]
    fn take_header(&mut self, input: &mut &[u8]) -> Result<Option<(FrameHeader, u64)>, Error> {
        let known = self.header.len();
        let mut cursor = Cursor::new(match known {
            0 => *input,
            _ => &*append(&mut self.header, &input[..input.len().min(MAX_HEADER)]),
        });
        let parsed = FrameHeader::parse(&mut cursor)
            .map_err(|_| Error::Malformed("a WebSocket frame of an unknown kind"))?;
        let used = cursor.position() as usize;
        self.header.truncate(known);
        if parsed.is_some() {
            self.header.clear();
            *input = &input[used - known..];
        } else {
            self.header.extend_from_slice(mem::take(input));
        }
        Ok(parsed)
    }

    fn end_frame(&mut self, purpose: Purpose, out: &mut BytesMut) -> Result<Option<Signal>, Error> {
        let control = mem::take(&mut self.control);
        Ok(match purpose {
            Purpose::Control(Control::Ping) => Some(Signal::Ping(control)),
            Purpose::Control(Control::Close) => match control[..] {
                [] => Some(Signal::Close),
                [_, _, ref reason @ ..] if str::from_utf8(reason).is_ok() => Some(Signal::Close),
                _ => {
                    return Err(Error::Malformed(
                        "a WebSocket close that is not a status and a text",
                    ));
                }
            },
            Purpose::Control(_) => Some(Signal::Pong),
            Purpose::Held { is_final: true } => {
                let message = self.held.take().unwrap_or_default();
                let (&flags, body) = message
                    .split_first()
                    .ok_or(Error::Malformed("a message without its byte of flags"))?;
                if !mem::take(&mut self.awaits_routing_id) {
                    put_header(flags, body.len(), out)?;
                    out.extend_from_slice(body);
                    return Ok(None);
                }
                if flags != 0 || body.len() > usize::from(u8::MAX) {
                    return Err(Error::Malformed("a first message that is no routing id"));
                }
                Some(Signal::RoutingId(body.into()))
            }
            _ => None,
        })
    }
}

/// Appends the ZMTP header of a body of `len` bytes, which has these ZWS `flags`.
#[inline]
fn put_header(flags: u8, len: usize, out: &mut BytesMut) -> Result<(), Error> {
    out.extend_from_slice(Header::new(zmtp_flags(flags)?, len).as_bytes());
    Ok(())
}

#[inline]
fn zmtp_flags(flags: u8) -> Result<u8, Error> {
    match flags {
        0 => Ok(0),
        MORE => Ok(frame::MORE),
        COMMAND => Ok(frame::COMMAND),
        _ => Err(Error::Malformed("a message whose first byte is not 0, 1 or 2")),
    }
}

fn append<'a>(buffer: &'a mut Vec<u8>, bytes: &[u8]) -> &'a mut [u8] {
    buffer.extend_from_slice(bytes);
    buffer
}
