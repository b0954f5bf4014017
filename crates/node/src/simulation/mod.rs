//! Outlets, intakes and queues on a virtual clock. A failing test prints its seed.

mod guards;
pub(crate) mod reader;
mod scenarios;
mod world;

use std::time::Duration;

use crate::outlet::{Destination, Wire};
use crate::protocol::Item;
use crate::wire::Fields;

pub(crate) const fn ms(count: u64) -> Duration {
    Duration::from_millis(count)
}

/// The messages that an outlet has sent.
#[derive(Debug, Default)]
pub(crate) struct Sent(pub(crate) Vec<(Destination, Vec<u8>)>);

impl Wire for Sent {
    fn send(&mut self, to: &Destination, frames: &[u8]) {
        self.0.extend(unframe(frames).map(|message| (to.clone(), message)));
    }

    fn has_plain(&self) -> bool {
        false
    }

    fn send_plain<'a>(&mut self, _: impl Iterator<Item = (&'a str, Item<'a>)>) -> u64 {
        0
    }

    fn has_room(&self) -> bool {
        true
    }
}

/// The messages in some whole frames.
pub(crate) fn unframe(frames: &[u8]) -> impl Iterator<Item = Vec<u8>> {
    let mut fields = Fields(frames);
    std::iter::from_fn(move || {
        let len = if fields.u8()? & 2 == 0 { fields.u8()?.into() } else { fields.u64()? };
        Some(fields.bytes(len as usize).unwrap().into())
    })
}

/// A message with a few bytes changed, or cut short, or all noise after its kind.
pub(crate) fn damage(messages: &[Vec<u8>], random: &mut fastrand::Rng) -> Vec<u8> {
    let mut message = messages[random.usize(..messages.len())].clone();
    for _ in 0..random.usize(..4) {
        let place = random.usize(..message.len());
        message[place] = [0, 1, 2, 127, 255, random.u8(..)][random.usize(..6)];
    }
    match random.u8(..16) {
        0 => message.truncate(random.usize(..message.len())),
        1 => random.fill(&mut message[3..]),
        _ => {}
    }
    message
}
