//! Counting the datagrams that are refused, and saying why without a flood of events.

use std::net::IpAddr;
use std::time::{Duration, Instant};

use fanwire_pgm::PacketError;

use crate::{Endpoint, Event, Reason};
use fanwire_engine::Reporter;

const REMINDER: Duration = Duration::from_secs(60);
const MAX_TOLD: usize = 64;

/// The refusals that have lately been reported for one group, each with its address, reason and time.
#[derive(Debug)]
pub(super) struct Refusals {
    endpoint: Endpoint,
    told: Vec<(IpAddr, PacketError, Instant)>,
}

impl Refusals {
    pub(super) fn new(endpoint: Endpoint) -> Self {
        Self { endpoint, told: Vec::new() }
    }

    pub(super) fn note(
        &mut self,
        address: IpAddr,
        why: PacketError,
        count: u64,
        reporter: &mut Reporter,
        now: Instant,
    ) {
        let totals = &mut reporter.totals;
        let (counter, reason) = match why {
            PacketError::Encrypted => (&mut totals.wrong_key_datagrams, Reason::MissingKey),
            PacketError::NotEncrypted => (&mut totals.wrong_key_datagrams, Reason::NotEncrypted),
            PacketError::WrongKey => (&mut totals.wrong_key_datagrams, Reason::WrongKey),
            PacketError::Replayed => (&mut totals.replayed_datagrams, Reason::Replayed),
            PacketError::Unproven => (&mut totals.replayed_datagrams, Reason::Unproven),
            PacketError::TooManySources => {
                (&mut totals.bad_datagrams, Reason::Protocol(why.to_string()))
            }
            _ => return totals.bad_datagrams += count,
        };
        *counter += count;
        self.told.retain(|&(.., at)| now < at + REMINDER);
        if self.told.len() < MAX_TOLD
            && !self.told.iter().any(|told| (told.0, told.1) == (address, why))
        {
            self.told.push((address, why, now));
            reporter.emit(Event::refused(self.endpoint.clone(), address, reason));
        }
    }
}
