//! `zmq_proxy_steerable`: forwarding in both directions between sockets of any type.

use crate::errno::{Errno, Outcome};
use crate::message::Msg;
use crate::poll::{Item, Target, poll};
use crate::socket::{Flags, POLLIN, POLLOUT, Socket};

/// After this many messages in one direction, the other direction has its turn.
const BURST: usize = 1000;

/// The indices of the proxy's sockets in a list. One socket can have several roles.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Roles {
    pub(crate) ends: [usize; 2],
    pub(crate) capture: Option<usize>,
    pub(crate) control: Option<usize>,
}

/// The statistics of one end of the proxy.
#[derive(Debug, Default)]
struct Counts {
    messages_in: u64,
    bytes_in: u64,
    messages_out: u64,
    bytes_out: u64,
}

/// Runs the proxy until it is told to terminate or a call fails.
pub(crate) fn run(sockets: &mut [&mut Socket], roles: Roles) -> Outcome {
    let mut counts = <[Counts; 2]>::default();
    let mut paused = false;
    let item = |index, wanted| Item { target: Target::Socket(index), wanted, ready: 0 };
    loop {
        let mut items = Vec::from_iter(roles.control.map(|control| item(control, POLLIN)));
        for side in (0..2).filter(|_| !paused) {
            // While one direction is blocked, the other goes on.
            let (from, to) = (roles.ends[side], roles.ends[1 - side]);
            let blocked = forward(sockets, roles, side, &mut counts)?;
            items.push(if blocked { item(to, POLLOUT) } else { item(from, POLLIN) });
        }
        poll(sockets, &mut items, None)?;
        let Some(control) = roles.control.filter(|_| items[0].ready != 0) else { continue };
        match sockets[control].recv(Flags::DONT_WAIT)?.as_ref() {
            b"PAUSE" => paused = true,
            b"RESUME" => paused = false,
            b"TERMINATE" => return Ok(()),
            b"STATISTICS" => {
                let figures = counts.iter().flat_map(|end| {
                    [end.messages_in, end.bytes_in, end.messages_out, end.bytes_out]
                });
                for (index, figure) in figures.enumerate() {
                    let flags = Flags::WAIT.with_more(index < 7);
                    sockets[control].send_bytes(&figure.to_ne_bytes(), flags)?;
                }
            }
            _ => return Err(Errno::INVALID),
        }
    }
}

/// Forwards what has come in at one end. Returns true if it had to stop because the other end is full.
fn forward(
    sockets: &mut [&mut Socket],
    roles: Roles,
    side: usize,
    counts: &mut [Counts; 2],
) -> Outcome<bool> {
    let (from, to) = (roles.ends[side], roles.ends[1 - side]);
    for _ in 0..BURST {
        if sockets[from].events(POLLIN)? == 0 {
            break;
        }
        // A replier that forwards to itself can send only once it has received.
        if from != to && sockets[to].events(POLLOUT)? == 0 {
            return Ok(true);
        }
        let mut parts = smallvec::SmallVec::<[Msg; 4]>::new();
        while parts.last().is_none_or(|last| last.more) {
            parts.push(sockets[from].recv(Flags::DONT_WAIT)?);
        }
        let bytes: u64 = parts.iter().map(|part| part.len() as u64).sum();
        for part in &mut parts {
            let flags = Flags::WAIT.with_more(part.more);
            if let Some(capture) = roles.capture {
                sockets[capture].send_bytes(part.as_ref(), flags)?;
            }
            sockets[to].send(part, flags)?;
        }
        counts[side].messages_in += 1;
        counts[side].bytes_in += bytes;
        counts[1 - side].messages_out += 1;
        counts[1 - side].bytes_out += bytes;
    }
    Ok(false)
}
