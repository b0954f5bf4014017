//! One slice of a call that sends or receives, on a socket of either kind.

use std::time::Instant;

use crate::errno::{Errno, Outcome};
use crate::poll::{Item, Target, poll};
use crate::socket::{Flags, POLLIN, POLLOUT, Socket, SocketCell, Wanted};

/// What a call does.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Direction {
    Receive,
    /// It sends a message with this routing id, or with zero if that has none.
    Send(u32),
}

/// Runs `call`, which waits as its flags say. On a thread-safe socket it is not let wait, and is repeated instead.
#[inline(always)]
pub(crate) fn transfer<T>(
    cell: &SocketCell,
    direction: Direction,
    flags: Flags,
    mut call: impl FnMut(&mut Socket, Flags) -> Outcome<T>,
) -> Outcome<T> {
    let own_flags = Flags { wait: flags.wait && !cell.is_shared(), ..flags };
    match cell.with(
        #[inline(always)]
        |socket| call(socket, own_flags),
    ) {
        Err(Errno::AGAIN) if flags.wait => go_on(cell, direction, flags, call),
        outcome => outcome,
    }
}

#[cold]
fn go_on<T>(
    cell: &SocketCell,
    direction: Direction,
    flags: Flags,
    mut call: impl FnMut(&mut Socket, Flags) -> Outcome<T>,
) -> Outcome<T> {
    let (timeout, wanted) = cell.with(|socket| match direction {
        Direction::Receive => (socket.base.receive_timeout, Wanted::Events(POLLIN)),
        Direction::Send(peer) if socket.numbers_peers() => {
            (socket.base.send_timeout, Wanted::RoomAt(peer))
        }
        Direction::Send(_) => (socket.base.send_timeout, Wanted::Events(POLLOUT)),
    });
    let end = Instant::now() + flags.waited.next_slice(timeout);
    let mut outcome = Err(Errno::AGAIN);
    // Another thread may take what this one has been woken for.
    while cell.is_shared()
        && matches!(outcome, Err(Errno::AGAIN))
        && let Some(left) = end.checked_duration_since(Instant::now())
        && poll(&mut [Item::new(Target::Socket(cell, wanted))], left, None)? > 0
    {
        outcome = cell.with(|socket| call(socket, Flags { wait: false, ..flags }));
    }
    flags.waited.settle(timeout, outcome)
}
