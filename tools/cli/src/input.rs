//! Reading messages from standard input.

use std::fmt::Display;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::os::fd::AsFd;

use fanwire::{PollItem, poll};

use crate::failure::{Failure, Outcome};
use crate::settings::{Framing, MORE};
use crate::stop::Stop;

pub(crate) const DEFAULT_MAX_MESSAGE: usize = 64 << 20;
const BUFFER: usize = 256 * 1024;
const UTF8_BOM: &[u8] = b"\xEF\xBB\xBF";
const MAX_PARTS: usize = 65_536;

/// Standard input, which a signal ends as if it had run out.
struct Interruptible {
    file: File,
    stop: &'static Stop,
}

impl Read for Interruptible {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let ready = poll(&mut [self.stop.poll_item(), PollItem::fd(&self.file)], None)
            .map_err(io::Error::other)?;
        if ready.contains(0) { Ok(0) } else { self.file.read(buffer) }
    }
}

pub(crate) struct Input {
    reader: BufReader<Interruptible>,
    framing: Framing,
    limit: usize,
    count: u64,
}

impl Input {
    pub(crate) fn open(framing: Framing, limit: usize, stop: &'static Stop) -> io::Result<Self> {
        let file = File::from(io::stdin().as_fd().try_clone_to_owned()?);
        Ok(Self {
            reader: BufReader::with_capacity(BUFFER, Interruptible { file, stop }),
            framing,
            limit,
            count: 0,
        })
    }

    /// Puts the next message into `parts`, after the first `kept`. Returns whether there was one.
    pub(crate) fn next(&mut self, parts: &mut Vec<Vec<u8>>, kept: usize) -> Outcome<bool> {
        self.count += 1;
        let outcome = match self.framing {
            Framing::Lines => {
                parts.resize(kept + 1, Vec::new());
                self.line(&mut parts[kept])
            }
            Framing::Length => {
                parts.truncate(kept);
                self.record(parts)
            }
        };
        // What a signal has cut short is neither a message nor a mistake.
        self.reader.get_ref().stop.check()?;
        outcome.map_err(|error| self.refuse(error))
    }

    /// The failure for the message that was last read.
    pub(crate) fn refuse(&self, problem: impl Display) -> Failure {
        let unit = if self.framing == Framing::Lines { "line" } else { "message" };
        Failure::Runtime(format!("standard input, {unit} {}: {problem}", self.count))
    }

    fn line(&mut self, line: &mut Vec<u8>) -> io::Result<bool> {
        line.clear();
        let most = (self.limit + UTF8_BOM.len() + 2) as u64;
        self.reader.by_ref().take(most).read_until(b'\n', line)?;
        if self.count == 1 && matches!(line[..], [0xFF, 0xFE, ..] | [0xFE, 0xFF, ..]) {
            return Err(io::Error::other("it is UTF-16; convert it with iconv -f UTF-16 -t UTF-8"));
        }
        if self.count == 1 && line.starts_with(UTF8_BOM) {
            line.drain(..UTF8_BOM.len());
        }
        let found = !line.is_empty();
        if line.pop_if(|last| *last == b'\n').is_some() {
            line.pop_if(|last| *last == b'\r');
        }
        self.check(line.len()).map(|()| found)
    }

    fn record(&mut self, parts: &mut Vec<Vec<u8>>) -> io::Result<bool> {
        if self.reader.fill_buf()?.is_empty() {
            return Ok(false);
        }
        let mut size = 0;
        for _ in 0..MAX_PARTS {
            let head = u32::from_be_bytes(self.exactly(4)?.try_into().unwrap_or_default());
            let len = (head & !MORE) as usize;
            size += len;
            self.check(size)?;
            parts.push(self.exactly(len)?);
            if head & MORE == 0 {
                return Ok(true);
            }
        }
        Err(io::Error::other(format!("it has more than {MAX_PARTS} parts")))
    }

    fn exactly(&mut self, len: usize) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        let complete = self.reader.by_ref().take(len as u64).read_to_end(&mut bytes)? == len;
        if complete {
            Ok(bytes)
        } else {
            Err(io::Error::other("the input ends in the middle of it"))
        }
    }

    fn check(&self, size: usize) -> io::Result<()> {
        if size <= self.limit {
            return Ok(());
        }
        Err(io::Error::other(format!(
            "it is over the limit of {} bytes; see --max-message-bytes and --framing",
            self.limit
        )))
    }
}
