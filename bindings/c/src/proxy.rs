//! `zmq_proxy_steerable`: forwarding in both directions between sockets of any type.

use crate::errno::{Errno, Outcome};
use crate::message::Msg;
use crate::poll::{Item, Target, poll};
use crate::socket::{POLLIN, POLLOUT, Socket};

/// So many messages in one direction, and then the other has its turn.
const BURST: usize = 1000;

/// The places of the proxy's sockets in a list, where one socket can have two roles.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Roles {
    pub(crate) ends: [usize; 2],
    pub(crate) capture: Option<usize>,
    pub(crate) control: Option<usize>,
}

/// For each end: the messages and bytes in, and the messages and bytes out.
type Counts = [[u64; 4]; 2];

/// Runs until it is told to terminate, or a call fails.
pub(crate) fn run(sockets: &mut [&mut Socket], roles: Roles) -> Outcome {
    let (mut counts, mut paused) = (Counts::default(), false);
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
        match sockets[control].recv(false)?.as_ref() {
            b"PAUSE" => paused = true,
            b"RESUME" => paused = false,
            b"TERMINATE" => return Ok(()),
            b"STATISTICS" => {
                for (index, count) in counts.as_flattened().iter().enumerate() {
                    sockets[control].send_bytes(&count.to_ne_bytes(), index < 7, true)?;
                }
            }
            _ => return Err(Errno::INVALID),
        }
    }
}

/// Forwards what has come in at one end. Returns whether the other cannot take the next message.
fn forward(
    sockets: &mut [&mut Socket],
    roles: Roles,
    side: usize,
    counts: &mut Counts,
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
            parts.push(sockets[from].recv(false)?);
        }
        let bytes: u64 = parts.iter().map(|part| part.as_ref().len() as u64).sum();
        for part in &mut parts {
            if let Some(capture) = roles.capture {
                sockets[capture].send_bytes(part.as_ref(), part.more, true)?;
            }
            let more = part.more;
            sockets[to].send(part, more, true)?;
        }
        for (end, place) in [(side, 0), (1 - side, 2)] {
            counts[end][place] += 1;
            counts[end][place + 1] += bytes;
        }
    }
    Ok(false)
}
