//! A ZMTP connection. Whatever comes, the outcome must not depend on how it is cut into reads.

mod handshake;
mod traffic;

use fanwire_zmtp::SocketType::{self, *};
use fanwire_zmtp::{Limits, frame};

use crate::{Choices, Unstructured};
pub(crate) use handshake::metadata;
pub(crate) use traffic::{TOPICS, frames};

/// Socket types that go together.
pub(crate) const PARTNERS: [[SocketType; 2]; 8] = [
    [Pub, Sub],
    [XPub, XSub],
    [Sub, XPub],
    [Pair, Pair],
    [Push, Pull],
    [Req, Rep],
    [Dealer, Router],
    [Router, Req],
];

pub(crate) fn run(input: &mut Unstructured<'_>) {
    let ciphers = if input.one_in(2) { handshake::run(input) } else { None };
    traffic::run(ciphers, input);
}

/// Cuts bytes into reads.
fn reads<'a>(
    mut bytes: &'a [u8],
    input: &mut Unstructured<'_>,
) -> impl Iterator<Item = &'a [u8]> + use<'a> {
    let mut sizes = [(); 3].map(|()| 1 + input.size(300)).into_iter().cycle();
    std::iter::from_fn(move || {
        bytes.split_off(..sizes.next()?.min(bytes.len())).filter(|read| !read.is_empty())
    })
}

/// The parts of each message in a run that a parser has passed as `count` whole, legal ones.
pub(crate) fn checked_messages(mut run: &[u8], count: usize, limits: Limits) -> Vec<Vec<Vec<u8>>> {
    let mut messages = Vec::new();
    let mut guess = 0;
    while !run.is_empty() {
        let guessed = frame::take_guessing(run, &mut guess).map(|message| message.bytes);
        let mut bytes = frame::take_message(&mut run).expect("a message is whole").bytes;
        assert_eq!(guessed, Some(bytes));
        let parts = std::iter::from_fn(|| frame::take_frame(&mut bytes));
        let parts = Vec::from_iter(parts.map(|part| part.body.to_vec()));
        assert!(parts.len() <= limits.parts);
        assert!(parts.iter().map(Vec::len).sum::<usize>() <= limits.message);
        messages.push(parts);
    }
    assert_eq!(messages.len(), count);
    messages
}
