//! Writing messages and gaps, so that no byte from the network can steer a terminal.

use std::fmt::Display;
use std::io::{self, IsTerminal, Write};
use std::sync::{LazyLock, Mutex, PoisonError};
use std::time::{Duration, Instant, SystemTime};

use base64::prelude::{BASE64_STANDARD, Engine};
use fanwire::{Delivery, Error, Gap, Message, PollItem, TopicGap, TopicMessage, poll};
use fanwire_core::throttle::{Remark, Throttle};
use rustix::fs::{FileType, fstat};
use serde_json::{Value, json};

use crate::failure::{Failure, Outcome};
use crate::headers;
use crate::settings::{Framing, MORE};

/// Limits the log lines for gaps of unknown size, which any broken connection leaves. Gaps with a count are all logged.
static UNKNOWN_GAPS: LazyLock<Mutex<Throttle<()>>> = LazyLock::new(Mutex::default);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Format {
    /// For a terminal, bytes that are not UTF-8 are escaped too, because some of them are control characters.
    Lines {
        terminal: bool,
    },
    Json,
    Length,
}

impl Format {
    /// Returns the format that `--json` and `--framing` ask for.
    pub(crate) fn choose(is_json: bool, framing: Framing) -> Outcome<Self> {
        match (framing, io::stdout().is_terminal()) {
            _ if is_json => Ok(Self::Json),
            (Framing::Lines, terminal) => Ok(Self::Lines { terminal }),
            (Framing::Length, false) => Ok(Self::Length),
            (Framing::Length, true) => Err(Failure::Usage(
                "--framing length writes raw bytes; send them to a file or a pipe".into(),
            )),
        }
    }

    pub(crate) fn message(self, out: &mut impl Write, message: Message<'_>) -> io::Result<()> {
        match self {
            Self::Json => write_json(out, &json_parts(&message.parts().collect::<Vec<_>>())),
            _ => self.parts(out, message.parts()),
        }
    }

    pub(crate) fn gap(self, out: &mut impl Write, gap: Gap) -> io::Result<()> {
        let object = json!({ "lost": gap.lost(), "upper_bound": gap.is_upper_bound(), "peer": u64::from(gap.peer()) });
        self.report(out, &gap, &object)
    }

    pub(crate) fn delivery(self, out: &mut impl Write, delivery: &Delivery) -> io::Result<()> {
        match delivery {
            Delivery::Message(message) => {
                let parts = [message.topic().as_bytes(), message.value()];
                if self != Self::Json {
                    return self.parts(out, parts.into_iter());
                }
                let mut object = json_parts(&parts);
                object["publisher"] = message.publisher().to_string().into();
                object["sequence"] = message.sequence().into();
                object["registration"] = message.registration().into();
                object["time"] = seconds_since_1970(message.time()).into();
                object["kept"] = message.is_kept().into();
                if message.is_redelivered() {
                    object["redelivered"] = true.into();
                }
                write_json(out, &with_headers(object, message))
            }
            Delivery::Gap(gap) => self.report(out, gap, &json_gap(gap)),
        }
    }

    /// Writes a reply's value, after its server's `name` if that is given.
    pub(crate) fn reply(
        self,
        out: &mut impl Write,
        name: Option<&str>,
        reply: &TopicMessage,
    ) -> io::Result<()> {
        let parts = name.map(str::as_bytes).into_iter().chain([reply.value()]);
        if self != Self::Json {
            return self.parts(out, parts);
        }
        let mut object = json_parts(&Vec::from_iter(parts));
        object["server"] = reply.publisher().to_string().into();
        write_json(out, &with_headers(object, reply))
    }

    fn parts<'a>(
        self,
        out: &mut impl Write,
        parts: impl Iterator<Item = &'a [u8]>,
    ) -> io::Result<()> {
        let mut parts = parts.peekable();
        while let Some(part) = parts.next() {
            let more = parts.peek().is_some();
            if let Self::Lines { terminal } = self {
                write_text(out, part, terminal)?;
                out.write_all(if more { b" " } else { b"\n" })?;
                continue;
            }
            let len = u32::try_from(part.len()).ok().filter(|len| len & MORE == 0);
            let len = len.ok_or_else(|| {
                io::Error::other("a part of 2 GiB or more does not fit --framing length")
            })?;
            out.write_all(&(len | if more { MORE } else { 0 }).to_be_bytes())?;
            out.write_all(part)?;
        }
        Ok(())
    }

    fn report(self, out: &mut impl Write, gap: &dyn Display, object: &Value) -> io::Result<()> {
        if self == Self::Json {
            return write_json(out, object);
        }
        let count = object["lost"].as_u64();
        let remark = match count {
            Some(_) => Some(Remark::default()),
            None => {
                UNKNOWN_GAPS.lock().unwrap_or_else(PoisonError::into_inner).pass((), Instant::now())
            }
        };
        let Some(remark) = remark else { return Ok(()) };
        // On a terminal the report then stands where the gap is.
        out.flush()?;
        // A coarse gap has no topic of its own.
        let topic = object["topic"].as_str().filter(|topic| !topic.is_empty());
        let open = object["open"].as_bool();
        notice!(event = "gap", count, topic, open, "gap: {gap}{remark}");
        Ok(())
    }
}

/// Whether standard output is a pipe. A pipe's writing end polls as ready only once its reader has gone.
pub(crate) fn is_pipe() -> io::Result<bool> {
    // This needs no new descriptor, since peers may have taken them all.
    Ok(FileType::from_raw_mode(fstat(io::stdout())?.st_mode) == FileType::Fifo)
}

/// Fails if standard output is a pipe that nobody reads any more.
pub(crate) fn check_reader() -> Result<(), Error> {
    if is_pipe()? && !poll(&mut [PollItem::fd(&io::stdout())], Some(Duration::ZERO))?.is_empty() {
        return Err(io::Error::from(io::ErrorKind::BrokenPipe).into());
    }
    Ok(())
}

fn with_headers(mut object: Value, message: &TopicMessage) -> Value {
    let fields = message.headers();
    if !fields.is_empty() {
        object["headers"] = headers::to_json(&fields);
    }
    object
}

fn json_gap(gap: &TopicGap) -> Value {
    json!({
        "lost": gap.lost(),
        "upper_bound": false,
        "topic": gap.topic(),
        "publisher": gap.publisher().to_string(),
        "open": gap.is_open(),
        "coarse": gap.is_coarse(),
    })
}

pub(crate) fn seconds_since_1970(time: SystemTime) -> f64 {
    time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_secs_f64()
}

fn json_parts(parts: &[&[u8]]) -> Value {
    let mut object = json!({ "parts": parts.iter().map(|part| String::from_utf8_lossy(part)).collect::<Vec<_>>() });
    if parts.iter().any(|part| str::from_utf8(part).is_err()) {
        object["parts_base64"] = parts.iter().map(|part| BASE64_STANDARD.encode(part)).collect();
    }
    object
}

/// Writes one object a line. JSON itself lets DEL and the C1 controls through.
pub(crate) fn write_json(out: &mut impl Write, value: &Value) -> io::Result<()> {
    write_escaped(out, &value.to_string(), |out, control| {
        write!(out, "\\u{:04x}", u32::from(control))
    })?;
    out.write_all(b"\n")
}

/// Writes rows under a heading, in columns. A cell that is wider than 40 characters pushes its row's next ones aside.
pub(crate) fn write_table<const N: usize>(
    out: &mut impl Write,
    heading: [&str; N],
    rows: impl Iterator<Item = [String; N]>,
) -> io::Result<()> {
    let rows = Vec::from_iter([heading.map(String::from)].into_iter().chain(rows));
    let widths: [_; N] = std::array::from_fn(|column| {
        rows.iter().map(|row| row[column].chars().count()).fold(0, usize::max).min(40)
    });
    for (last, cells) in rows.iter().filter_map(|row| row.split_last()) {
        cells.iter().zip(widths).try_for_each(|(cell, width)| write!(out, "{cell:width$}  "))?;
        writeln!(out, "{last}")?;
    }
    Ok(())
}

/// Spells out control characters, such as `\x1b`, and those that turn the direction of writing, so
/// that they steer nothing.
pub(crate) fn visible(text: &str) -> String {
    let turns = |c| matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    let spell = |c: char| match c.is_control() || turns(c) {
        true => c.to_string().as_bytes().escape_ascii().to_string(),
        false => c.to_string(),
    };
    text.chars().map(spell).collect()
}

fn write_text(out: &mut impl Write, bytes: &[u8], terminal: bool) -> io::Result<()> {
    if bytes.iter().fold(true, |plain, byte| plain & (b' '..=b'~').contains(byte)) {
        return out.write_all(bytes);
    }
    for chunk in bytes.utf8_chunks() {
        write_escaped(out, chunk.valid(), |out, control| match control {
            '\t' => out.write_all(b"\t"),
            _ => write!(out, "{}", control.encode_utf8(&mut [0; 4]).as_bytes().escape_ascii()),
        })?;
        if terminal {
            write!(out, "{}", chunk.invalid().escape_ascii())
        } else {
            out.write_all(chunk.invalid())
        }?;
    }
    Ok(())
}

fn write_escaped<W: Write>(
    out: &mut W,
    mut text: &str,
    escape: impl Fn(&mut W, char) -> io::Result<()>,
) -> io::Result<()> {
    while let Some((at, control)) = text.char_indices().find(|(_, c)| c.is_control()) {
        out.write_all(&text.as_bytes()[..at])?;
        escape(out, control)?;
        text = &text[at + control.len_utf8()..];
    }
    out.write_all(text.as_bytes())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn controls_are_escaped_and_text_is_not() {
        let shown = |terminal| {
            let mut out = Vec::new();
            write_text(&mut out, b"\xc3\xa9\t\\\x1b[2J\n\x7f\xc2\x9b\x9b", terminal).unwrap();
            out
        };
        assert_eq!(shown(true), "é\t\\\\x1b[2J\\n\\x7f\\xc2\\x9b\\x9b".as_bytes());
        assert_eq!(shown(false), b"\xc3\xa9\t\\\\x1b[2J\\n\\x7f\\xc2\\x9b\x9b");

        let mut out = Vec::new();
        write_json(&mut out, &json!("\x1b\x7f\u{9b}")).unwrap();
        assert_eq!(out, b"\"\\u001b\\u007f\\u009b\"\n");
    }
}
