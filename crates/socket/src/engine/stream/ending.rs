//! What the end of a connection means to the program.

use std::sync::atomic::Ordering;

use fanwire_zmtp::{Gap, SocketType};

use crate::Reason;
use crate::engine::Engine;
use crate::engine::state::attachment::Role;
use crate::engine::state::peer::Link;
use crate::options::quirks::Notice;

impl Engine {
    pub(in crate::engine) fn report_break(&mut self, key: usize, reason: &Reason) {
        let peer = &self.peers[key];
        let Link::Stream(connection) = &peer.link else { return };
        if connection.is_connecting() {
            return self.notify(peer.origin, Notice::Closed(connection.stream.descriptor()));
        }
        // However a detached endpoint's connection ends, the program has asked for that.
        let detached = *reason == Reason::Detached || self.attachments[peer.origin].is_parting();
        if peer.is_open() {
            self.io.open.fetch_sub(1, Ordering::Relaxed);
        } else if !connection.explained && !detached {
            self.notify(peer.origin, Notice::HandshakeBroke);
        }
        if !detached {
            self.notify(peer.origin, Notice::Disconnected(connection.stream.descriptor()));
            match self.socket_type {
                SocketType::Stream => self.push_bytes(key, &[]),
                _ => self.report_gap(key, reason),
            }
        }
    }

    /// Tells a subscriber's program what the end of a connection may have cost it.
    fn report_gap(&mut self, key: usize, reason: &Reason) {
        let peer = &self.peers[key];
        let (Link::Stream(connection), Some(inbox)) = (&peer.link, peer.inbox) else { return };
        if !self.minds_breaks(inbox) || self.serves(key) {
            return;
        }
        // A stock publisher never says goodbye. The nearest that it comes is to close between messages.
        let stock_close =
            !peer.info.fanwire && *reason == Reason::Closed && !self.has_stand_in(key);
        if stock_close || connection.session().is_some_and(|session| session.heard_goodbye) {
            let attachment = &mut self.attachments[peer.origin];
            attachment.interrupted |= stock_close || matches!(attachment.role, Role::Dialer(_));
        } else {
            self.inboxes.push_gap(inbox, Gap::Unknown);
        }
    }
}
