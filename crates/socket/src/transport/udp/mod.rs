//! `udp://`: a link on which each message is one datagram. Nothing is repaired, and a receiver is told of no loss.

mod datagram;
mod outbox;
mod sockets;

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use fanwire_core::{Endpoint, Event, PeerStats, Reason};
use fanwire_engine::{Capabilities, Data, Input, Link, LinkContext, Outstanding, Queue, Run};
use fanwire_sys::poll::Interest;
use fanwire_sys::udp::Batch;
use fanwire_zmtp::{Gaps, SocketType, frame};
use socket2::Socket;

use super::setup::{Setup, Watch};
use datagram::Format;
use outbox::Outbox;

/// So many bytes leave the queue at a time.
const BATCH: usize = 64 * 1024;
/// So many such batches are sent in one go, so that the other peers get their turns.
const MAX_BATCHES: usize = 8;

/// The link of a DISH or a DGRAM, and its endpoint with the wildcards filled in.
pub(crate) fn bind(
    endpoint: &Endpoint,
    setup: &Arc<Setup>,
) -> io::Result<(Box<dyn Link>, Endpoint)> {
    let (socket, bound) = sockets::bind(endpoint, &setup.config)?;
    let format = if setup.role.socket_type == SocketType::Dgram {
        Format::Bare
    } else {
        Format::Grouped(None)
    };
    Ok((Box::new(UdpLink::new(socket, format, Some(Batch::default()), setup)), bound))
}

/// The link of a RADIO.
pub(super) fn connect(endpoint: &Endpoint, setup: &Arc<Setup>) -> io::Result<Box<dyn Link>> {
    let (socket, destination) = sockets::open_for(endpoint, &setup.config)?;
    Ok(Box::new(UdpLink::new(socket, Format::Grouped(Some(destination)), None, setup)))
}

#[derive(Debug)]
struct UdpLink {
    socket: Socket,
    watch: Watch,
    format: Format,
    /// The buffers of a link that receives.
    batch: Option<Batch>,
    outbox: Outbox,
    /// The messages that have left the queue, and have not reached the outbox.
    rest: Bytes,
    inputs: Vec<Input>,
    /// Whether it is not reading, for want of room. The kernel then drops what its buffer cannot hold.
    is_paused: bool,
}

impl UdpLink {
    fn new(socket: Socket, format: Format, batch: Option<Batch>, setup: &Arc<Setup>) -> Self {
        Self {
            outbox: Outbox::new(&socket),
            socket,
            watch: Watch::new(setup),
            format,
            batch,
            rest: Bytes::new(),
            inputs: vec![Input::Opened(Box::default())],
            is_paused: false,
        }
    }

    fn read(&mut self) {
        let Some(batch) = &mut self.batch else { return };
        // The only failures are reports about earlier sends, which reading clears.
        let _ = batch.receive(&self.socket);
        let mut frames = Vec::with_capacity(
            batch.datagrams().map(|(_, bytes)| self.format.most_framed(bytes)).sum(),
        );
        let count = batch
            .datagrams()
            .filter(|(arrival, bytes)| self.format.put_message(arrival.from, bytes, &mut frames))
            .count();
        if count > 0 {
            self.inputs.push(Input::Messages {
                pinned: frames.capacity(),
                frames: frames.into(),
                count,
            });
        }
    }

    /// Sends messages until the socket is full. Returns the bytes of those that it has taken.
    fn send(&mut self, frames: &[u8]) -> usize {
        let mut len = 0;
        for message in frame::messages(frames) {
            if !self.outbox.push(&self.socket, self.format.datagram_of(message)) {
                break;
            }
            len += message.bytes.len();
        }
        self.outbox.flush(&self.socket);
        len
    }

    /// Sends what has left the queue. Returns whether all of it has gone.
    fn send_rest(&mut self) -> bool {
        let rest = std::mem::take(&mut self.rest);
        self.rest = rest.slice(self.send(&rest)..);
        self.is_idle()
    }

    fn keep(&mut self, parts: &[impl AsRef<[u8]>]) {
        let mut frames = Vec::new();
        frame::put_message(&mut frames, parts);
        self.rest = frames.into();
    }
}

impl Link for UdpLink {
    fn capabilities(&self) -> Capabilities {
        let receives = self.batch.is_some();
        Capabilities {
            is_group: true,
            wants_everything: !receives,
            drops_unread: receives,
            ..Capabilities::default()
        }
    }

    fn handle_ready(&mut self, reported: Interest, context: &mut LinkContext<'_>) {
        if reported.write {
            self.inputs.push(Input::Writable);
        }
        if reported.read && !self.is_paused {
            self.is_paused = context.is_inbox_full();
            if self.is_paused { context.await_room() } else { self.read() }
        }
    }

    fn handle_timeout(&mut self, _: &mut LinkContext<'_>) {}

    fn poll_input(&mut self, _: &mut LinkContext<'_>) -> Option<Input> {
        self.inputs.pop()
    }

    fn on_room(&mut self, _: &mut LinkContext<'_>) -> bool {
        std::mem::take(&mut self.is_paused)
    }

    fn watch(&mut self, context: &mut LinkContext<'_>) -> io::Result<()> {
        if let Some(reason) = self.outbox.take_new_failure() {
            context
                .socket
                .reporter
                .emit(Event::unavailable(context.attachment.endpoint.clone(), reason));
        }
        let read = self.batch.is_some() && !self.is_paused;
        let write = !self.is_idle() || context.has_queued();
        self.watch.set(&self.socket, context.token(), Interest { read, write })
    }

    fn is_idle(&self) -> bool {
        self.rest.is_empty() && self.outbox.is_empty()
    }

    fn drain(&mut self, queue: &mut Queue) -> io::Result<()> {
        for _ in 0..MAX_BATCHES {
            let Some(entry) = self.send_rest().then(|| queue.pop(BATCH)).flatten() else {
                return Ok(());
            };
            match entry.data {
                Data::Frames(frames) => self.rest = frames,
                Data::Parts(parts) => self.keep(&parts),
            }
        }
        self.send_rest();
        Ok(())
    }

    fn write_run<'a>(&mut self, run: Run<'a>) -> io::Result<Run<'a>> {
        Ok(run.split(self.send(run.bytes), 0).1)
    }

    fn unconfirmed(&self) -> usize {
        self.rest.len() + self.outbox.len()
    }

    fn wind_down(&mut self, _: Instant, _: Option<Duration>, _: Instant) -> Outstanding {
        Outstanding { bytes: self.unconfirmed(), ..Outstanding::default() }
    }

    fn close(&mut self, _: &Reason, _: Gaps, context: &mut LinkContext<'_>) -> u64 {
        // Taking a descriptor out of the poller does not fail.
        let _ = self.watch.set(&self.socket, context.token(), Interest::NONE);
        (frame::messages(&self.rest).count() + self.outbox.datagrams()) as u64
    }

    fn count_into(&self, stats: &mut PeerStats) {
        let overflowed = fanwire_sys::udp::drops(&self.socket).unwrap_or(0);
        stats.lost = stats.lost.saturating_add(self.outbox.lost + u64::from(overflowed));
    }
}
