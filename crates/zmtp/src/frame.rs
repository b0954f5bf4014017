//! Frames: flags, a size and a body (RFC 37, "Framing").
//!
//! Fanwire keeps messages in this form from `send` to `recv`, whatever the transport. The
//! functions that walk frames expect whole, valid ones: either we wrote them or
//! [`Scanner`](crate::Scanner) has passed them.

/// More frames of the same message follow.
pub const MORE: u8 = 0x01;
/// The size takes eight bytes instead of one.
pub const LONG: u8 = 0x02;
/// The frame is a command, not part of a message.
pub const COMMAND: u8 = 0x04;

/// The most bytes that a header takes.
pub const MAX_HEADER: usize = 9;

/// The flags and size that precede a body.
#[derive(Debug, Clone, Copy)]
pub struct Header {
    bytes: [u8; MAX_HEADER],
    len: usize,
}

impl Header {
    /// The shortest header for a body of `size` bytes.
    #[inline]
    pub fn new(flags: u8, size: usize) -> Self {
        let mut bytes = [flags; MAX_HEADER];
        if let Ok(short) = u8::try_from(size) {
            bytes[1] = short;
            return Self { bytes, len: 2 };
        }
        bytes[0] |= LONG;
        bytes[1..].copy_from_slice(&(size as u64).to_be_bytes());
        Self { bytes, len: MAX_HEADER }
    }

    /// The header of part `index` in a message of `count` parts.
    #[inline]
    pub fn for_part(index: usize, count: usize, size: usize) -> Self {
        Self::new(if index + 1 < count { MORE } else { 0 }, size)
    }

    /// The header as it goes on the wire.
    #[inline]
    pub fn as_bytes(&self) -> &[u8] {
        &self.bytes[..self.len]
    }
}

/// The length of a frame whose body has `size` bytes.
#[inline]
pub fn encoded_len(size: usize) -> usize {
    size + if size <= 255 { 2 } else { MAX_HEADER }
}

/// Writes one frame of a message to the front of `out`, and returns the rest.
#[inline]
pub fn write<'a>(out: &'a mut [u8], more: bool, body: &[u8]) -> &'a mut [u8] {
    let flags = if more { MORE } else { 0 };
    let (frame, rest) = out.split_at_mut(encoded_len(body.len()));
    let (header, space) = frame.split_at_mut(frame.len() - body.len());
    // The header is written in place, because one assembled on the stack would stall the load that
    // copies it.
    if let [first, size] = header {
        *first = flags;
        *size = body.len() as u8;
    } else {
        header[0] = flags | LONG;
        header[1..].copy_from_slice(&(body.len() as u64).to_be_bytes());
    }
    space.copy_from_slice(body);
    rest
}

/// Appends one frame.
pub fn put(out: &mut Vec<u8>, flags: u8, body: &[u8]) {
    out.extend_from_slice(Header::new(flags, body.len()).as_bytes());
    out.extend_from_slice(body);
}

/// Appends one message.
pub fn put_message(out: &mut Vec<u8>, parts: &[impl AsRef<[u8]>]) {
    for (index, part) in parts.iter().enumerate() {
        put(out, if index + 1 < parts.len() { MORE } else { 0 }, part.as_ref());
    }
}

/// Reads a header as (flags, header length, body size), if all of it is there.
#[inline]
pub(crate) fn peek(bytes: &[u8]) -> Option<(u8, usize, u64)> {
    let (&flags, rest) = bytes.split_first()?;
    if flags & LONG == 0 {
        return Some((flags, 2, u64::from(*rest.first()?)));
    }
    Some((flags, MAX_HEADER, u64::from_be_bytes(*rest.first_chunk()?)))
}

/// One frame of a message.
#[derive(Debug, Clone, Copy)]
pub struct Frame<'a> {
    /// The part's bytes.
    pub body: &'a [u8],
    /// Whether another part follows.
    pub more: bool,
}

/// Takes the first frame off `bytes`.
#[inline]
pub fn take_frame<'a>(bytes: &mut &'a [u8]) -> Option<Frame<'a>> {
    let (flags, header, size) = peek(bytes)?;
    let (body, rest) = bytes.get(header..)?.split_at_checked(size as usize)?;
    *bytes = rest;
    Some(Frame { body, more: flags & MORE != 0 })
}

/// One whole message.
#[derive(Debug, Clone, Copy)]
pub struct Framed<'a> {
    /// All of its frames, headers included.
    pub bytes: &'a [u8],
    /// The body of its first frame, which subscriptions are matched against.
    pub first: &'a [u8],
    /// Whether it has more than one part.
    pub multipart: bool,
}

/// Takes the first message off `bytes`.
#[inline(always)]
pub fn take_message<'a>(bytes: &mut &'a [u8]) -> Option<Framed<'a>> {
    let all = *bytes;
    if let [0, size, ..] = *all
        && let Some((message, rest)) = all.split_at_checked(2 + usize::from(size))
    {
        *bytes = rest;
        return Some(Framed { bytes: message, first: &message[2..], multipart: false });
    }
    let first = take_frame(bytes)?;
    let mut more = first.more;
    while more {
        more = take_frame(bytes)?.more;
    }
    Some(Framed {
        bytes: &all[..all.len() - bytes.len()],
        first: first.body,
        multipart: first.more,
    })
}

/// Returns the first message. `guess` is the size of the previous one, and is kept up to date.
///
/// Each header's place depends on the one before, so a reader normally waits for one load after
/// another. While the guess holds, the processor can run ahead.
#[inline(always)]
pub fn take_guessing<'a>(mut bytes: &'a [u8], guess: &mut u8) -> Option<Framed<'a>> {
    if let Some(message) = bytes.get(..2 + usize::from(*guess))
        && message[..2] == [0, *guess]
    {
        return Some(Framed { bytes: message, first: &message[2..], multipart: false });
    }
    take_message(&mut bytes).inspect(|message| *guess = message.first.len() as u8)
}

/// Walks a run of whole messages.
#[inline]
pub fn messages(mut bytes: &[u8]) -> impl Iterator<Item = Framed<'_>> {
    std::iter::from_fn(move || take_message(&mut bytes))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_size_becomes_long_after_255() {
        assert_eq!(Header::new(MORE, 255).as_bytes(), [1, 255]);
        assert_eq!(Header::new(0, 256).as_bytes(), [2, 0, 0, 0, 0, 0, 0, 1, 0]);
        assert_eq!((encoded_len(255), encoded_len(256)), (257, 265));
    }

    #[test]
    fn messages_are_walked_whole() {
        let mut bytes = Vec::new();
        put_message(&mut bytes, &[&b"topic"[..], &[7; 300], b""]);
        put_message(&mut bytes, &[b"alone"]);
        let seen: Vec<_> =
            messages(&bytes).map(|m| (m.first, m.multipart, m.bytes.len())).collect();
        assert_eq!(seen, [(&b"topic"[..], true, 7 + 309 + 2), (b"alone", false, 7)]);
    }
}
