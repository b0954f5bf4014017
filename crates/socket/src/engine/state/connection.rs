//! One connection: its phases, and everything that is written to it.

use std::io::{self, IoSlice};
use std::time::{Duration, Instant};

use bytes::Bytes;
use fanwire_sys::poll::{Epoll, Interest};
use fanwire_zmtp::curve::Decrypter;
use fanwire_zmtp::frame::Header;
use fanwire_zmtp::{Command, Handshake, Liveness, Negotiated, Pings, Properties, Scanner};
use smallvec::SmallVec;

use super::reader::Partial;
use super::wire::{MAX_PIECES, Wire};
use crate::queue::{Data, Entry, Queue, Run};
use crate::transport::Stream;

/// So many writes at a time, so that one fast peer with a backlog does not starve the others.
const MAX_WRITES: usize = 8;

#[derive(Debug)]
pub(in crate::engine) struct Connection {
    pub(in crate::engine) stream: Stream,
    pub(in crate::engine) phase: Phase,
    pub(in crate::engine) wire: Wire,
    pub(in crate::engine) partial: Partial,
    /// It is not being read, because the receive queue is full.
    pub(in crate::engine) paused: bool,
    /// The failure of its handshake has been told.
    pub(in crate::engine) explained: bool,
    /// The messages that have been read from a metered pipe, and that the sender still counts.
    pub(in crate::engine) owed: usize,
    output: Output,
}

#[derive(Debug)]
pub(in crate::engine) enum Phase {
    Connecting {
        deadline: Instant,
    },
    Handshake {
        handshake: Box<Handshake>,
        deadline: Instant,
        /// The properties that it was admitted with.
        granted: Properties,
    },
    Open(Box<Session>),
}

#[derive(Debug)]
pub(in crate::engine) struct Session {
    pub(in crate::engine) negotiated: Negotiated,
    pub(in crate::engine) scanner: Scanner,
    /// Under CURVE, with how much of the input it has opened.
    pub(in crate::engine) decrypter: Option<(Decrypter, usize)>,
    pub(in crate::engine) liveness: Liveness,
    pub(in crate::engine) pings: Option<Pings>,
    pub(in crate::engine) heard_goodbye: bool,
    /// The number of dropped messages in our last heartbeat.
    pub(in crate::engine) told_dropped: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Output {
    Open,
    /// Nothing more is added to the wire.
    Ending,
    /// Nothing more is written.
    Ended,
}

impl Connection {
    pub(in crate::engine) fn new(stream: Stream, deadline: Instant) -> Self {
        let phase = Phase::Connecting { deadline };
        Self {
            stream,
            phase,
            wire: Wire::default(),
            partial: Partial::default(),
            paused: false,
            explained: false,
            owed: 0,
            output: Output::Open,
        }
    }

    pub(in crate::engine) fn is_connecting(&self) -> bool {
        matches!(self.phase, Phase::Connecting { .. })
    }

    pub(in crate::engine) fn has_greeted(&self) -> bool {
        matches!(&self.phase, Phase::Handshake { handshake, .. } if handshake.has_greeted())
    }

    pub(in crate::engine) fn session(&self) -> Option<&Session> {
        if let Phase::Open(session) = &self.phase { Some(session) } else { None }
    }

    pub(in crate::engine) fn session_mut(&mut self) -> Option<&mut Session> {
        if let Phase::Open(session) = &mut self.phase { Some(session) } else { None }
    }

    pub(in crate::engine) fn is_in_kernel(&self) -> bool {
        self.stream.descriptor().is_some()
    }

    pub(in crate::engine) fn is_fanwire(&self) -> bool {
        self.session().is_some_and(|session| session.negotiated.peer.extension.is_some())
    }

    pub(in crate::engine) fn is_idle(&self) -> bool {
        self.output == Output::Open && self.wire.is_empty()
    }

    /// Queues a heartbeat or an answer to one. A peer that is not reading gets none, since it
    /// would see them no sooner than the bytes that wait already.
    pub(in crate::engine) fn send_sign_of_life(&mut self, command: Command<'_>) -> bool {
        let idle = self.is_idle();
        if idle {
            command.put(self.wire.commands());
        }
        idle
    }

    /// Queues a PING behind whatever waits, unless a good deal does.
    pub(in crate::engine) fn send_ping(&mut self, ttl: Option<Duration>) {
        if self.output == Output::Open && self.wire.has_room(usize::MAX) {
            Command::Ping { ttl, context: &[] }.put(self.wire.commands());
        }
    }

    /// Has a stock peer that knows PINGs answer one within `timeout`. Returns whether it is such a peer.
    pub(in crate::engine) fn probe(&mut self, timeout: Duration) -> bool {
        let applies = !self.is_fanwire() && self.stream.is_remote();
        let session = self.session_mut().filter(|session| applies && !session.negotiated.legacy);
        let Some(session) = session else { return false };
        session.liveness.promised(timeout);
        self.send_ping(None);
        true
    }

    pub(in crate::engine) fn drain(&mut self, outbox: &mut Queue) -> io::Result<()> {
        if self.output == Output::Ended {
            self.wire = Wire::default();
            return Ok(());
        }
        if self.is_metered() {
            return self.drain_metered(outbox);
        }
        let batch = outbox.batch();
        for _ in 0..MAX_WRITES {
            while self.wire.has_room(batch)
                && let Some(entry) = outbox.pop(if outbox.is_fresh() { batch } else { usize::MAX })
            {
                self.put(entry);
            }
            if self.wire.is_empty() || !self.wire.write(&mut self.stream)? {
                break;
            }
        }
        Ok(())
    }

    pub(in crate::engine) fn put(&mut self, entry: Entry) {
        if self.is_fanwire() {
            entry.gaps.for_each(|gap| Command::Gap(gap).put(self.wire.commands()));
        }
        self.wire.push(entry.data, entry.messages);
    }

    pub(in crate::engine) fn write_run<'a>(&mut self, run: Run<'a>) -> io::Result<Run<'a>> {
        if self.is_metered() {
            return self.write_metered(run);
        }
        if !self.wire.is_verbatim() {
            self.wire.push_copy(run.bytes, run.messages);
            return self.wire.write(&mut self.stream).map(|_| run.split(usize::MAX, 0).1);
        }
        let count = self.stream.write(&[IoSlice::new(run.bytes)])?;
        let (whole, rest) = run.split(count, 0);
        if whole.bytes.len() == count {
            return Ok(rest);
        }
        let (cut, rest) = rest.split(0, 1);
        self.wire.push(Data::Frames(Bytes::copy_from_slice(cut.bytes)), 1);
        self.wire.advance(count - whole.bytes.len());
        Ok(rest)
    }

    /// With `write`, writes what it can of `run`. It keeps the rest whatever its size.
    pub(in crate::engine) fn send_past_queue(
        &mut self,
        mut run: Run<'_>,
        write: bool,
    ) -> io::Result<()> {
        if write && self.is_idle() {
            run = self.write_run(run)?;
        }
        if run.messages > 0 && self.output == Output::Open {
            self.wire.push_copy(run.bytes, run.messages);
        }
        Ok(())
    }

    /// Writes a large message from where it lies, while idle. Returns the bytes written; unless
    /// that is none or all, [`Self::finish_parts`] must follow.
    pub(in crate::engine) fn write_parts(&mut self, parts: &[&[u8]]) -> io::Result<usize> {
        if !self.wire.is_verbatim() || self.is_metered() {
            return Ok(0);
        }
        let header =
            |(index, part): (usize, &&[u8])| Header::for_part(index, parts.len(), part.len());
        let headers: SmallVec<[_; 4]> =
            parts.iter().take(MAX_PIECES / 2).enumerate().map(header).collect();
        let pieces = headers.iter().zip(parts).flat_map(|(header, part)| [header.as_bytes(), part]);
        self.stream.write(&pieces.map(IoSlice::new).collect::<SmallVec<[_; 8]>>())
    }

    pub(in crate::engine) fn finish_parts(&mut self, parts: &[Bytes], written: usize) {
        self.wire.push(Data::Parts(parts.to_vec()), 1);
        self.wire.advance(written);
    }

    pub(in crate::engine) fn watch(
        &mut self,
        epoll: &Epoll,
        token: u64,
        has_more: bool,
    ) -> io::Result<()> {
        let write = self.output != Output::Ended && (has_more || !self.wire.is_empty());
        let interest = Interest { read: !self.paused, write: write || self.is_connecting() };
        self.watch_window();
        self.stream.watch(epoll, token, interest)
    }

    /// Lets a pipe take any amount from now on. Returns whether this is one.
    pub(in crate::engine) fn lift_limits(&mut self) -> bool {
        self.stream.pipe().map(|pipe| pipe.lift_limits()).is_some()
    }

    pub(in crate::engine) fn stop_writing(&mut self) {
        (self.output, self.wire) = (Output::Ended, Wire::default());
    }

    /// Ends the stream of messages. A publisher says so, which tells a close from a crash.
    pub(in crate::engine) fn say_goodbye(&mut self, publishes: bool) {
        if self.output == Output::Open {
            self.output = Output::Ending;
            if publishes && self.is_fanwire() {
                Command::Bye.put(self.wire.commands());
            }
        }
    }

    /// Ends our direction once all is written. Returns zero when the connection can go.
    pub(in crate::engine) fn wind_down(&mut self) -> usize {
        if self.output == Output::Ending && self.wire.is_empty() {
            self.output = Output::Ended;
            self.stream.finish();
        }
        self.unconfirmed() + usize::from(self.output != Output::Ended)
    }

    /// The bytes that are on their way, but might not arrive if the connection were closed now.
    pub(in crate::engine) fn unconfirmed(&self) -> usize {
        // TCP counts its FIN as a byte.
        self.wire.len()
            + self.stream.unconfirmed().saturating_sub(usize::from(self.output == Output::Ended))
    }

    /// Returns the number of messages that were not wholly written.
    pub(in crate::engine) fn close(&mut self, epoll: &Epoll) -> u64 {
        // Removing a descriptor that is in the set does not fail.
        let _ = self.stream.watch(epoll, 0, Interest::NONE);
        self.stream.finish();
        std::mem::take(&mut self.wire).messages()
    }
}
