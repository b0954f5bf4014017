//! `epgm://` and `pgm://`: a publisher's PGM source, and a subscriber's membership of a group.

mod audience;
mod demand;
pub(in crate::engine) mod echo;
mod member;
mod sender;

use fanwire_pgm::Departure;

use super::Engine;
use super::state::attachment::Role;
use super::state::peer::Link;
use crate::Reason;
use crate::transport::multicast::secret;
pub(super) use demand::Summary;

impl Engine {
    pub(super) fn on_multicast_timer(&mut self) {
        for key in 0..self.attachments.capacity() {
            if self
                .attachments
                .get(key)
                .is_some_and(|attachment| matches!(attachment.role, Role::Member(_)))
            {
                // What waits in the socket may be the very repair that the timer is about to miss.
                self.read_group(key);
            }
        }
        for key in 0..self.peers.capacity() {
            if self.peers.get(key).is_some_and(|peer| matches!(peer.link, Link::Group(_))) {
                self.write(key);
                self.follow_demand(key);
            }
        }
    }
}

pub(in crate::engine) fn reason(why: Departure) -> Reason {
    if why == Departure::Finished { Reason::Closed } else { Reason::TimedOut }
}
