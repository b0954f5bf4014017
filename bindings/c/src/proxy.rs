//! `zmq_proxy_steerable`: forwarding in both directions between sockets of any type.

use std::ptr;

use smallvec::SmallVec;

use crate::errno::{Errno, Outcome};
use crate::message::Msg;
use crate::patience::Waited;
use crate::poll::{Item, Target, poll};
use crate::socket::{Flags, POLLIN, POLLOUT, SocketCell, Wanted};
use crate::transfer::{Direction, transfer};

/// After this many messages in one direction, the other direction has its turn.
const BURST: usize = 1000;

/// A proxy's sockets, of which one can have several roles, and its state. It owns nothing, so a cancellation can
/// unwind a frame that holds it.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Proxy<'a> {
    ends: [&'a SocketCell; 2],
    capture: Option<&'a SocketCell>,
    control: Option<&'a SocketCell>,
    counts: [Counts; 2],
    is_paused: bool,
}

/// The statistics of one end of the proxy.
#[derive(Debug, Clone, Copy, Default)]
struct Counts {
    messages_in: u64,
    bytes_in: u64,
    messages_out: u64,
    bytes_out: u64,
}

impl<'a> Proxy<'a> {
    pub(crate) fn new(
        ends: [&'a SocketCell; 2],
        capture: Option<&'a SocketCell>,
        control: Option<&'a SocketCell>,
    ) -> Self {
        Self { ends, capture, control, counts: Default::default(), is_paused: false }
    }

    /// Forwards what has come, and waits for more. It succeeds once the proxy has been told to terminate, and
    /// otherwise asks to be called again with [`Errno::SLICE_OVER`].
    pub(crate) fn turn(&mut self) -> Outcome {
        let item = |socket, events| Item::new(Target::Socket(socket, Wanted::Events(events)));
        let mut items =
            SmallVec::<[_; 3]>::from_iter(self.control.map(|control| item(control, POLLIN)));
        for side in 0..if self.is_paused { 0 } else { 2 } {
            // While one direction is blocked, the other goes on.
            let is_blocked = self.forward(side)?;
            items.push(if is_blocked {
                item(self.ends[1 - side], POLLOUT)
            } else {
                item(self.ends[side], POLLIN)
            });
        }
        poll(&mut items, Waited::NOT_AT_ALL.next_slice(None), None)?;
        match self.control.filter(|_| items[0].ready != 0) {
            Some(control) => self.obey(control),
            None => Err(Errno::SLICE_OVER),
        }
    }

    /// Carries out one command, and returns what [`Self::turn`] is to return. An unknown command changes nothing.
    fn obey(&mut self, control: &SocketCell) -> Outcome {
        let command = receive(control)?;
        let command = command[0].as_ref();
        match command {
            b"PAUSE" => self.is_paused = true,
            b"RESUME" => self.is_paused = false,
            _ => {}
        }
        if command == b"STATISTICS" {
            let figures = self
                .counts
                .iter()
                .flat_map(|end| [end.messages_in, end.bytes_in, end.messages_out, end.bytes_out]);
            for (index, figure) in figures.enumerate() {
                send(control, &mut Msg::copy_of(&figure.to_ne_bytes()), index < 7)?;
            }
        } else if control.with(|control| control.owes_reply()) {
            send(control, &mut Msg::default(), false)?;
        }
        if command == b"TERMINATE" { Ok(()) } else { Err(Errno::SLICE_OVER) }
    }

    /// Forwards what has come in at one end. Returns true if it had to stop because the other end is full.
    fn forward(&mut self, side: usize) -> Outcome<bool> {
        let (from, to) = (self.ends[side], self.ends[1 - side]);
        for _ in 0..BURST {
            // Checking for a message takes it out of its queue, so that comes second. A replier that forwards to
            // itself can send only once it has received.
            if !ptr::eq(from, to) && to.with(|to| to.events(POLLOUT))? == 0 {
                return Ok(true);
            }
            if from.with(|from| from.events(POLLIN))? == 0 {
                break;
            }
            let mut parts = match receive(from) {
                // Another thread has taken the message.
                Err(Errno::AGAIN) => break,
                parts => parts?,
            };
            let bytes: u64 = parts.iter().map(|part| part.len() as u64).sum();
            for part in &mut parts {
                let more = part.more;
                if let Some(capture) = self.capture {
                    send(capture, &mut part.clone(), more)?;
                }
                send(to, part, more)?;
            }
            self.counts[side].messages_in += 1;
            self.counts[side].bytes_in += bytes;
            self.counts[1 - side].messages_out += 1;
            self.counts[1 - side].bytes_out += bytes;
        }
        Ok(false)
    }
}

/// Takes all parts of a message that has come.
fn receive(socket: &SocketCell) -> Outcome<SmallVec<[Msg; 4]>> {
    let mut parts = SmallVec::<[Msg; 4]>::new();
    while parts.last().is_none_or(|last| last.more) {
        parts.push(socket.with(|socket| socket.recv(Flags::DONT_WAIT))?);
    }
    Ok(parts)
}

/// Sends a part, and waits for as long as the socket's timeout allows.
fn send(socket: &SocketCell, part: &mut Msg, more: bool) -> Outcome {
    let mut flags = Flags::WAIT.with_more(more);
    loop {
        match transfer(socket, Direction::Send(part.routing_id), flags, |socket, flags| {
            socket.send(part, flags)
        }) {
            Err(Errno::SLICE_OVER) => flags.waited = flags.waited.and_one_slice(),
            outcome => return outcome,
        }
    }
}
