//! Keeps a connection within a cluster for as long as its peer holds one of the cluster's keys.
//!
//! The handshake shows one key. Each end also proves the others that it holds, on the open connection. So a connection
//! outlasts the key that it was made with, and a new key costs no reconnect.

use fanwire_core::SharedKey;
use fanwire_core::keys::{PROOF, Secret};
use fanwire_zmtp::{Command, Credentials, Mechanism};

/// The proofs of this many keys are remembered.
const MAX_PROOFS: usize = 8;

/// The keys of a socket that belongs to a cluster, in the place of a fixed CURVE key.
#[derive(Debug, Clone)]
pub struct ClusterKeys {
    /// The cluster's keys.
    pub key: SharedKey,
    /// Whether the socket is the server of its handshakes.
    pub is_server: bool,
}

#[derive(Debug)]
pub(super) struct Membership {
    cluster: ClusterKeys,
    /// The key that the peer has shown in the handshake.
    shown: Option<Secret>,
    binding: Vec<u8>,
    proofs: Vec<u8>,
    /// The version of the keys that has last been reviewed, or 0.
    reviewed: u64,
}

impl Membership {
    /// Also returns the mechanism of the first key, and the server's secrets of the others.
    pub(super) fn new(cluster: &ClusterKeys) -> (Self, Mechanism, Vec<[u8; 32]>) {
        let secrets = cluster.key.secrets();
        let (first, server) = (&secrets[0], |secret: &Secret| *secret.server().secret());
        let (mechanism, others) = match cluster.is_server {
            true => (
                Mechanism::CurveServer { secret: server(first) },
                secrets[1..].iter().map(server).collect(),
            ),
            false => (
                Mechanism::CurveClient {
                    secret: *first.client().secret(),
                    server: first.server().public().to_bytes(),
                },
                Vec::new(),
            ),
        };
        let shown = (!cluster.is_server).then(|| first.clone());
        (
            Self {
                cluster: cluster.clone(),
                shown,
                binding: Vec::new(),
                proofs: Vec::new(),
                reviewed: 0,
            },
            mechanism,
            others,
        )
    }

    /// Whether a client's credentials come from one of the keys.
    pub(super) fn admits(&mut self, credentials: &Credentials) -> bool {
        let is_shown = |secret: &Secret| {
            *credentials == Credentials::Curve(secret.client().public().to_bytes())
        };
        self.shown = self.cluster.key.secrets().into_iter().find(is_shown);
        self.shown.is_some()
    }

    /// Takes the value that only the two ends of the connection know.
    pub(super) fn on_open(&mut self, binding: Vec<u8>) {
        self.binding = binding;
    }

    pub(super) fn on_proofs(&mut self, proofs: &[u8]) {
        self.proofs = proofs[..proofs.len().min(MAX_PROOFS * PROOF)].into();
    }

    /// Returns whether the peer may stay. If the keys have changed, their proofs are appended to `commands`.
    pub(super) fn review(&mut self, commands: Option<&mut Vec<u8>>) -> bool {
        let version = self.cluster.key.version();
        if std::mem::replace(&mut self.reviewed, version) == version {
            return true;
        }
        let secrets = self.cluster.key.secrets();
        // The two ends have different challenges, so that neither can send back the other's proofs.
        let [ours, theirs] = [self.cluster.is_server, !self.cluster.is_server]
            .map(|is_server| [&[is_server.into()], &self.binding[..]].concat());
        let is_shown = |secret: &Secret| self.shown.as_ref() == Some(secret);
        let is_proved =
            |secret: &Secret| self.proofs.chunks(PROOF).any(|proof| secret.accepts(&theirs, proof));
        if !secrets.iter().any(|secret| is_shown(secret) || is_proved(secret)) {
            return false;
        }
        if let Some(commands) = commands.filter(|_| !secrets.iter().all(is_shown)) {
            let proofs = secrets.iter().flat_map(|secret| secret.prove(&ours).as_ref().to_vec());
            Command::Keys(&Vec::from_iter(proofs)).put(commands);
        }
        true
    }
}

#[cfg(test)]
mod tests {
    use fanwire_zmtp::frame;

    use super::*;

    fn end(digits: &str, is_server: bool, binding: u8) -> Membership {
        let lines = digits
            .chars()
            .map(|digit| format!("fanwire-key-1:{}\n", String::from(digit).repeat(64)));
        let (mut membership, ..) = Membership::new(&ClusterKeys {
            key: String::from_iter(lines).parse().unwrap(),
            is_server,
        });
        membership.on_open(vec![binding; 32]);
        membership
    }

    /// Whether a server that holds only key 2 keeps a connection on which `peer` has sent its proofs.
    fn keeps(mut peer: Membership) -> bool {
        let (mut commands, mut server) = (Vec::new(), end("2", true, 0));
        peer.shown = Some(peer.cluster.key.first());
        assert!(peer.review(Some(&mut commands)));
        let Ok(Command::Keys(proofs)) =
            Command::parse(frame::take_frame(&mut &commands[..]).unwrap().body)
        else {
            panic!()
        };
        server.on_proofs(proofs);
        server.review(None)
    }

    #[test]
    fn a_proof_holds_for_one_key_one_connection_and_one_direction() {
        let peers =
            [end("12", false, 0), end("13", false, 0), end("12", false, 1), end("12", true, 0)];
        assert_eq!(peers.map(keeps), [true, false, false, false]);
    }
}
