//! A connection's handshake, and the decision whether its peer is let in.

use std::io;
use std::time::Instant;

use bytes::{Buf, BytesMut};
use fanwire_core::auth::{self, Gate, Verdict};
use fanwire_core::{Applicant, Reason};
use fanwire_zmtp::{
    Command, Credentials, Established, Handshake, Mechanism, Metadata, Properties, ProtocolError,
    Step,
};

use super::config::SessionConfig;
use super::membership::Membership;
use crate::link::Input;
use crate::link::context::LinkContext;
use crate::link::stream::ByteStream;
use crate::reporter::{Notice, Output, Task};

/// What a new connection says of its socket, and how it treats its peer.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Introduction {
    pub(crate) metadata: Metadata,
    /// Whether to wait for the peer's ZMTP version before sending what an old peer would not understand.
    pub(crate) waits_for_version: bool,
    /// Whether the socket is a subscriber to peers that publish, and a publisher to the others.
    pub(crate) is_two_way: bool,
    /// Whether a stock peer has to answer PINGs, even if the socket has no plan for those.
    pub(crate) probes_stock_peer: bool,
}

/// A handshake in progress.
#[derive(Debug)]
pub(super) struct Opening {
    handshake: Handshake,
    pub(super) deadline: Instant,
    /// The properties with which the peer was let in.
    pub(super) granted: Properties,
    /// Whether a notice has said why the handshake failed.
    pub(super) is_explained: bool,
    pub(super) membership: Option<Box<Membership>>,
}

impl Opening {
    /// Starts the handshake, and appends our greeting to `out`.
    pub(super) fn start(
        introduction: Introduction,
        config: &SessionConfig,
        stream: &dyn ByteStream,
        out: &mut Vec<u8>,
        context: &LinkContext<'_>,
    ) -> io::Result<Self> {
        let can = stream.capabilities();
        let (membership, mechanism, other_secrets) = match &config.cluster {
            _ if !can.crosses_processes => (None, Mechanism::Null, Vec::new()),
            Some(cluster) => {
                let (membership, mechanism, other_secrets) = Membership::new(cluster);
                (Some(Box::new(membership)), mechanism, other_secrets)
            }
            None => (None, config.mechanism.clone(), Vec::new()),
        };
        let is_curve =
            matches!(mechanism, Mechanism::CurveClient { .. } | Mechanism::CurveServer { .. });
        let entropy = if is_curve { context.socket.secure_random()? } else { [0; _] };
        let mut handshake =
            Handshake::start(introduction.metadata, &config.routing_id, mechanism, entropy, out);
        handshake.accept_also(other_secrets);
        handshake.announce(&config.properties);
        if introduction.waits_for_version && can.crosses_hosts {
            handshake.hold_back(out);
        }
        if context.attachment.is_direct {
            handshake.accept_any_type();
        }
        if introduction.is_two_way {
            handshake.mirror();
        }
        let deadline = context.socket.now + config.handshake_timeout;
        Ok(Self {
            handshake,
            deadline,
            granted: Properties::default(),
            is_explained: false,
            membership,
        })
    }

    pub(super) fn has_greeted(&self) -> bool {
        self.handshake.has_greeted()
    }

    /// Takes the peer's part of the handshake from `input`, and appends our answers to `out`. Whatever follows
    /// the handshake stays in `input`. A failure is returned as the input that ends the link.
    pub(super) fn advance(
        &mut self,
        input: &mut BytesMut,
        out: &mut Vec<u8>,
        config: &SessionConfig,
        stream: &dyn ByteStream,
        context: &mut LinkContext<'_>,
    ) -> Result<Option<Established>, Input> {
        loop {
            let mut rest = &input[..];
            let step = self.handshake.advance(&mut rest, out);
            input.advance(input.len() - rest.len());
            match step.map_err(|error| self.fail(error, context))? {
                Step::Wait => return Ok(None),
                Step::Done(established) => return Ok(Some(*established)),
                Step::Ask(credentials) => {
                    let is_member = self.membership.as_mut().map(|it| it.admits(&credentials));
                    if let Some(verdict) =
                        authenticate(credentials, is_member, config, stream, context)?
                    {
                        self.apply(verdict, out, context)?;
                    }
                }
            }
        }
    }

    /// Lets the peer in, or refuses it.
    pub(super) fn apply(
        &mut self,
        verdict: Verdict,
        out: &mut Vec<u8>,
        context: &mut LinkContext<'_>,
    ) -> Result<(), Input> {
        let status = match verdict {
            Ok(properties) => {
                self.granted = properties;
                self.handshake.admit();
                return Ok(());
            }
            Err(status) => status,
        };
        // An ERROR command keeps the peer from trying again, so it is only for a final refusal.
        if status >= auth::DENIED {
            Command::Error(status.to_string().as_bytes()).put(out);
        }
        self.explain(Notice::Denied(status), context);
        Err(Input::Closed(Reason::Denied))
    }

    fn fail(&mut self, error: ProtocolError, context: &mut LinkContext<'_>) -> Input {
        self.explain(Notice::HandshakeFailed(error.clone()), context);
        match error {
            // RFC 37 forbids reconnecting after an ERROR command.
            ProtocolError::Refused(_) => Input::Refused(Reason::protocol(error)),
            _ => Input::Closed(Reason::protocol(error)),
        }
    }

    fn explain(&mut self, notice: Notice, context: &mut LinkContext<'_>) {
        self.is_explained = true;
        context.notify(notice);
    }
}

/// Decides on a peer's credentials. Returns `None` if the program is asked, and will answer later. If the socket belongs to a
/// cluster, only `is_member` counts.
fn authenticate(
    credentials: Credentials,
    is_member: Option<bool>,
    config: &SessionConfig,
    stream: &dyn ByteStream,
    context: &mut LinkContext<'_>,
) -> Result<Option<Verdict>, Input> {
    let gate = config.gate.as_ref().filter(|_| stream.capabilities().crosses_processes);
    let (address, text) = match stream.peer_ip() {
        // With no address, the peer would pass any list of denied ones.
        Err(_) if gate.is_some() => return Err(Input::Closed(Reason::Closed)),
        found => found.ok().flatten().unzip(),
    };
    let applicant = Applicant::new(credentials, address, text.unwrap_or_default());
    context.stats.user = applicant.credentials.user();
    Ok(match gate {
        _ if is_member.is_some() => is_member.map(auth::verdict),
        None => Some(auth::verdict(true)),
        Some(Gate::List(allowed)) => {
            Some(auth::verdict(allowed.iter().any(|it| it.matches(&applicant.credentials))))
        }
        // Callbacks that hang must not pile up.
        Some(Gate::Callback(_))
            if context.socket.pending_verdicts >= config.max_pending_handshakes =>
        {
            Some(Err(auth::TRY_LATER))
        }
        Some(Gate::Callback(authenticator)) => {
            context.socket.pending_verdicts += 1;
            context.socket.reporter.push(Output::Task(Task::Authenticate {
                peer: context.stats.id,
                applicant: Box::new(applicant),
                authenticator: authenticator.clone(),
            }));
            None
        }
    })
}
