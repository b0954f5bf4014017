//! Judging a peer's credentials, in the middle of its handshake.

use std::panic::{self, AssertUnwindSafe};
use std::sync::Arc;

use fanwire_sys::process;
use fanwire_zmtp::{Command, Credentials};

use crate::engine::Engine;
use crate::engine::state::connection::{Connection, Phase};
use crate::options::quirks::Notice;
use crate::{Applicant, Reason};
use fanwire_core::auth::{self, Gate, Verdict};

impl Engine {
    /// Decides at once, or has a thread do so.
    pub(super) fn judge(&mut self, key: usize, shown: Credentials) {
        let peer = &mut self.peers[key];
        let options = &self.attachments[peer.origin].options;
        let Some(Connection { stream, .. }) = peer.connection() else { return };
        let (address, spelled) = stream.peer_ip(options).unzip();
        if stream.is_tcp() && address.is_none() && options.gate.is_some() {
            // The peer has reset the connection, and with no address it would pass any deny list.
            return self.doom(key, Reason::Closed);
        }
        let applicant = Applicant::new(shown, address, spelled.unwrap_or_default());
        let gate = options.gate.clone().filter(|_| stream.is_remote());
        peer.info.user = applicant.credentials.user();
        let verdict = match gate {
            None => auth::verdict(true),
            Some(Gate::List(list)) => {
                auth::verdict(list.iter().any(|allowed| allowed.matches(&applicant.credentials)))
            }
            // Callbacks that hang must not pile up.
            Some(Gate::Callback(_))
                if Arc::strong_count(&self.judges) > self.options.max_pending_handshakes =>
            {
                Err(auth::TRY_LATER)
            }
            Some(Gate::Callback(check)) => {
                let (socket, id, seat) = (self.me.clone(), peer.info.id, Arc::clone(&self.judges));
                let work = move || {
                    let verdict = panic::catch_unwind(AssertUnwindSafe(|| check(&applicant)));
                    drop(seat);
                    let Some(socket) = socket.upgrade() else { return };
                    socket.visit(|engine| {
                        if engine.peers.get(key).is_some_and(|peer| peer.info.id == id) {
                            engine.pronounce(key, verdict.unwrap_or(Err(auth::BROKEN)));
                            engine.digest_again(key);
                        }
                        true
                    });
                };
                match process::spawn_service("fanwire-admit", work) {
                    Ok(()) => return,
                    Err(_) => Err(auth::TRY_LATER),
                }
            }
        };
        self.pronounce(key, verdict);
    }

    fn pronounce(&mut self, key: usize, verdict: Verdict) {
        let origin = self.peers[key].origin;
        let Some(Connection {
            phase: Phase::Handshake { handshake, granted, .. },
            wire,
            explained,
            ..
        }) = self.peers[key].connection()
        else {
            return;
        };
        let status = match verdict {
            Ok(properties) => {
                *granted = properties;
                return handshake.admit();
            }
            Err(status) => status,
        };
        // An ERROR command would keep the peer from trying again.
        if status != auth::TRY_LATER {
            Command::Error(status.to_string().as_bytes()).put(wire.commands());
        }
        *explained = true;
        self.write(key);
        self.notify(origin, Notice::Denied(status));
        self.doom(key, Reason::Denied);
    }
}
