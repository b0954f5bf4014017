//! The messages that a socket with pipes makes up when a peer comes or goes.

use fanwire_core::Reason;
use fanwire_zmtp::frame;

use crate::keys::PeerKey;
use crate::link::Side;
use crate::peers::Peers;
use crate::queue::Run;

/// The bodies of those messages. Each is a message of one part, and there is none by default.
#[derive(Debug, Clone, Default)]
pub struct Announcements {
    /// Each new peer is sent this.
    pub hello: Option<Vec<u8>>,
    /// The program receives this as if from each new peer.
    pub arrival: Option<Vec<u8>>,
    /// The program receives these as if from each peer whose connection has ended.
    pub departure: Vec<Vec<u8>>,
    /// The program receives this as if from a peer whose connection has ended, and that will be dialled again.
    pub hiccup: Option<Vec<u8>>,
}

impl Announcements {
    /// Those of a STREAM socket, whose program gets an empty message when a peer comes and when it goes.
    pub fn of_stream() -> Self {
        Self { arrival: Some(Vec::new()), departure: vec![Vec::new()], ..Self::default() }
    }

    pub(super) fn on_open(&self, key: PeerKey, peers: &mut Peers) {
        if let (Some(hello), Some(session)) = (&self.hello, peers[key].link.session_mut()) {
            session.put_greeting(hello);
        }
        if let Some(arrival) = &self.arrival {
            show(arrival, key, peers);
        }
    }

    pub(super) fn on_leaving(&self, key: PeerKey, reason: &Reason, peers: &mut Peers) {
        if *reason == Reason::Detached {
            return;
        }
        let attachment = &peers[key].attachment;
        let is_redialled = attachment.side == Side::Dialling && !attachment.is_direct;
        for body in self.departure.iter().chain(self.hiccup.as_ref().filter(|_| is_redialled)) {
            show(body, key, peers);
        }
    }
}

fn show(body: &[u8], key: PeerKey, peers: &mut Peers) {
    if let Some(inbox) = peers[key].inbox {
        let mut message = Vec::new();
        frame::put(&mut message, 0, body);
        peers.context.inboxes.push(inbox, Run::borrowed(&message, 1));
    }
}
