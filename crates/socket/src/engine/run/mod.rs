//! Who drives an engine, and when.

mod attendance;
mod background;
mod io;
mod shared;
mod timers;

pub(super) use crate::engine::run::io::Io;
pub(super) use attendance::Attendance;
pub(crate) use shared::{Locked, Shared};
pub(super) use timers::{Timer, Timers};

/// What a descriptor in a socket's epoll set belongs to.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Token {
    Wake,
    Peer(usize),
    Attachment(usize),
}

impl From<Token> for u64 {
    fn from(token: Token) -> Self {
        match token {
            Token::Wake => u64::MAX,
            Token::Peer(key) => (key as u64) << 1,
            Token::Attachment(key) => (key as u64) << 1 | 1,
        }
    }
}

impl From<u64> for Token {
    fn from(token: u64) -> Self {
        match token {
            u64::MAX => Self::Wake,
            _ if token & 1 == 0 => Self::Peer((token >> 1) as usize),
            _ => Self::Attachment((token >> 1) as usize),
        }
    }
}
