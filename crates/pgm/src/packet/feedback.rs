//! The fields of the options that carry feedback.

use std::time::Duration;

use super::{PacketError, take, word};
use crate::feedback::{Advice, Report};
use crate::position::Position;

const NO_DELAY: u32 = u32::MAX;

impl Report {
    pub(super) fn parse(bytes: &mut &[u8]) -> Result<Self, PacketError> {
        let [_, flags, query @ ..] = take::<4>(bytes)?;
        Ok(Self {
            leaving: flags & 1 != 0,
            held_up: flags & 2 != 0,
            subscribed: flags & 4 != 0,
            wants: (flags & 8 != 0).then_some(u16::from_be_bytes(query)),
            member: take(bytes).map(u64::from_be_bytes)?,
            serial: word(bytes)?,
            spm: word(bytes)?,
            known: word(bytes)?,
            delay: Some(word(bytes)?).filter(|&micros| micros != NO_DELAY).map(from_micros),
            arrived: word(bytes)?,
            have: word(bytes)?,
            room: word(bytes)?,
            buffer: word(bytes)?,
            queued: word(bytes)?,
            lost: take(bytes).map(u64::from_be_bytes)?,
            skipped: take(bytes).map(u64::from_be_bytes)?,
            start: take(bytes).map(Position::from_bytes)?,
            position: take(bytes).map(Position::from_bytes)?,
        })
    }

    pub(super) fn to_bytes(self) -> Vec<u8> {
        let flags = [self.leaving, self.held_up, self.subscribed, self.wants.is_some()];
        let flags = flags.into_iter().rev().fold(0, |flags, flag| flags << 1 | u8::from(flag));
        let Self { serial, spm, known, arrived, have, room, buffer, queued, .. } = self;
        let delay = self.delay.map_or(NO_DELAY, to_micros);
        let words = [serial, spm, known, delay, arrived, have, room, buffer, queued];
        [
            &[0, flags][..],
            &self.wants.unwrap_or(0).to_be_bytes(),
            &self.member.to_be_bytes(),
            words.map(u32::to_be_bytes).as_flattened(),
            [self.lost, self.skipped].map(u64::to_be_bytes).as_flattened(),
            [self.start, self.position].map(Position::to_bytes).as_flattened(),
        ]
        .concat()
    }
}

impl Advice {
    pub(super) fn parse(bytes: &mut &[u8]) -> Result<Self, PacketError> {
        let flags = word(bytes)?;
        Ok(Self {
            poll: flags & 1 != 0,
            on_demand: flags & 2 != 0,
            wants_copies: flags & 4 != 0,
            members: word(bytes)?,
            round_trip: word(bytes).map(from_micros)?,
            keep_alive: word(bytes).map(from_micros)?,
        })
    }

    pub(super) fn to_bytes(self) -> [[u8; 4]; 4] {
        let flags = u32::from(self.poll)
            | u32::from(self.on_demand) << 1
            | u32::from(self.wants_copies) << 2;
        [flags, self.members, to_micros(self.round_trip), to_micros(self.keep_alive)]
            .map(u32::to_be_bytes)
    }
}

fn from_micros(micros: u32) -> Duration {
    Duration::from_micros(micros.into())
}

fn to_micros(duration: Duration) -> u32 {
    duration.as_micros().try_into().unwrap_or(u32::MAX)
}
