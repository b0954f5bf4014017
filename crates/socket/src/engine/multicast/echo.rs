//! Keeping a proxy from taking in what its own process has sent to a group.

use std::net::IpAddr;

use fanwire_pgm::Tsi;

use crate::Endpoint;
use crate::engine::Engine;
use crate::engine::state::attachment::Role;
use crate::engine::state::sender::Sender;
use crate::transport::multicast::Place;

/// One of a publisher's streams, and where it goes.
#[derive(Debug)]
pub(crate) struct Source {
    pub(super) tsi: Tsi,
    pub(super) ip: IpAddr,
    pub(super) place: Place,
}

impl Engine {
    pub(crate) fn sources(&self) -> Vec<Source> {
        self.senders().map(Sender::describe).collect()
    }

    /// The endpoint, if any, through which a subscriber is where one of `sources` sends.
    pub(crate) fn hears_any(&self, sources: &[Source]) -> Option<Endpoint> {
        let (_, attachment) = self.attachments.iter().find(|(_, attachment)| {
            let Role::Member(member) = &attachment.role else { return false };
            // A source-specific member may be listening to another host.
            let heard = |source: &Source| member.socket.source.is_none_or(|ip| ip == source.ip);
            sources.iter().any(|source| source.place == member.socket.place && heard(source))
        })?;
        Some(attachment.endpoint.clone())
    }

    pub(crate) fn ignore_sources(&mut self, sources: &[Source]) {
        for key in self.attachments.iter().map(|(key, _)| key).collect::<Vec<_>>() {
            sources.iter().for_each(|source| self.ignore_source(key, source.tsi));
        }
    }
}
