//! One endpoint that the socket has bound or connected to, and how it makes peers.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use fanwire_core::{Event, Reason};
use fanwire_sys::stream::is_out_of_descriptors;
use fanwire_zmtp::{Extension, Liveness, Metadata};

use super::arrivals::Arrivals;
use super::dialer::{Attempt, Dialer};
use super::transport::{Accepted, Listener};
use crate::keys::{PeerKey, Token};
use crate::link::{Attachment, ByteStream, Connection, Context, Introduction, SessionConfig};
use crate::pattern::Pattern;
use crate::reporter::{Ends, Notice, Output, Task};
use crate::routing::Routing;
use crate::timers::Timer;

/// So many connections are accepted at a time, so that a storm of them does not starve the open ones.
const ACCEPT_BATCH: usize = 32;
/// The pause in accepting when the process is out of descriptors or memory.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);
/// How long the work that can bring new peers is put off while the owner's events are backed up.
pub(crate) const BACKED_UP_PAUSE: Duration = Duration::from_millis(20);

#[derive(Debug)]
pub(super) struct Attached {
    pub(super) attachment: Arc<Attachment>,
    pub(super) source: PeerSource,
    pub(super) state: State,
    pub(super) retry_at: Option<Instant>,
    session: Arc<SessionConfig>,
    /// The last failure that was announced, so that each retry does not repeat it.
    trouble: Option<Reason>,
}

/// Where an endpoint's peers come from.
#[derive(Debug)]
pub(super) enum PeerSource {
    Listener(Box<dyn Listener>),
    Dialer(Dialer),
    /// No more will come: a group has its one link, or the endpoint is on its way out.
    Stopped,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum State {
    Attached,
    /// The endpoint has given up its name, and keeps its peers.
    Unbound,
    /// The endpoint's peers get what was queued for them until the deadline, and nothing new.
    Parting {
        began: Instant,
        deadline: Option<Instant>,
    },
}

impl Attached {
    pub(super) fn new(
        attachment: Attachment,
        source: PeerSource,
        session: Arc<SessionConfig>,
    ) -> Self {
        let attachment = Arc::new(attachment);
        Self { attachment, source, state: State::Attached, retry_at: None, session, trouble: None }
    }

    pub(super) fn is_parting(&self) -> bool {
        matches!(self.state, State::Parting { .. })
    }

    /// Accepts the connections that wait.
    pub(super) fn accept(&mut self, arrivals: &mut Arrivals, routing: &mut Routing) {
        if routing.peers.context.reporter.is_backed_up() {
            return self.pause_accepting(BACKED_UP_PAUSE, None, &mut routing.peers.context);
        }
        for _ in 0..ACCEPT_BATCH {
            let PeerSource::Listener(listener) = &mut self.source else { return };
            match listener.accept() {
                Ok(Accepted::Stream(stream, address)) => {
                    let key = self.add_connection(stream, address, routing);
                    if !routing.peers.context.role.is_raw {
                        arrivals.on_accepted(
                            key,
                            self.session.max_pending_handshakes,
                            &mut routing.peers,
                        );
                    }
                }
                Ok(Accepted::Refused) => routing.peers.context.reporter.totals.bad_connections += 1,
                Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => return,
                // The listener stays ready, so it is tried again once that descriptor is free.
                Err(error)
                    if is_out_of_descriptors(&error)
                        && arrivals.drop_stalled_handshake(&mut routing.peers) =>
                {
                    return;
                }
                Err(error) => {
                    let socket = &mut routing.peers.context;
                    socket.reporter.notify(
                        &self.attachment,
                        Ends::default(),
                        Notice::AcceptFailed(error.raw_os_error()),
                    );
                    return self.pause_accepting(ACCEPT_PAUSE, Some(failure(&error)), socket);
                }
            }
        }
    }

    /// Dials, or accepts again, now that a pause is over.
    pub(super) fn try_again(&mut self, routing: &mut Routing) {
        self.retry_at = None;
        let PeerSource::Listener(listener) = &mut self.source else { return self.dial(routing) };
        if let Err(error) = listener.watch(Some(Token::Endpoint(self.attachment.key))) {
            self.retry(ACCEPT_PAUSE, Some(failure(&error)), &mut routing.peers.context);
        }
    }

    pub(super) fn dial(&mut self, routing: &mut Routing) {
        let PeerSource::Dialer(dialer) = &mut self.source else { return };
        if dialer.is_ending {
            return self.stop(routing);
        }
        let Context { now, reporter, .. } = &mut routing.peers.context;
        match dialer.dial(*now) {
            Attempt::Started(stream, address) => {
                // The system has said that connecting is in progress, so that is reported, even on loopback, where it
                // has finished by now.
                if stream.capabilities().crosses_hosts {
                    reporter.notify(&self.attachment, Ends::default(), Notice::Delayed);
                }
                self.add_connection(stream, address, routing);
            }
            Attempt::Resolve(name, port) => {
                reporter.push(Output::Task(Task::Resolve {
                    endpoint: self.attachment.id,
                    name,
                    port,
                }));
            }
            Attempt::Failed(error) => self.redial(Some(failure(&error)), routing),
        }
    }

    pub(super) fn on_resolved(
        &mut self,
        found: io::Result<Vec<SocketAddr>>,
        routing: &mut Routing,
    ) {
        match (found, &mut self.source) {
            (Ok(addresses), PeerSource::Dialer(dialer)) => {
                dialer.on_resolved(addresses);
                self.dial(routing);
            }
            (Err(error), _) => self.redial(Some(failure(&error)), routing),
            (Ok(_), _) => {}
        }
    }

    /// Arranges the next attempt, after a `failure` to connect or else after a connection's end.
    pub(super) fn redial(&mut self, failure: Option<Reason>, routing: &mut Routing) {
        let PeerSource::Dialer(dialer) = &mut self.source else { return };
        if failure.is_some() && dialer.has_untried() {
            return self.dial(routing);
        }
        if dialer.gives_up(failure.as_ref()) && !self.attachment.is_direct {
            dialer.is_ending = true;
            return match dialer.life_left(routing.peers.context.now) {
                Some(left) => self.retry(left, None, &mut routing.peers.context),
                None => self.stop(routing),
            };
        }
        let socket = &mut routing.peers.context;
        let pause = dialer.next_pause(failure.is_none(), socket);
        socket.reporter.notify(&self.attachment, Ends::default(), Notice::Retrying(pause));
        self.retry(pause, failure, socket);
    }

    /// Lets no new peers come.
    pub(super) fn stop(&mut self, routing: &mut Routing) {
        match std::mem::replace(&mut self.source, PeerSource::Stopped) {
            // Taking a listener out of the poller does not fail.
            PeerSource::Listener(mut listener) => drop(listener.watch(None)),
            PeerSource::Dialer(_) => {
                routing
                    .pattern
                    .behaviour_mut()
                    .on_dialling_ended(self.attachment.key, &mut routing.peers);
            }
            PeerSource::Stopped => {}
        }
    }

    /// Tries the endpoint again after a `pause`, and announces the `trouble` unless that is old news.
    pub(super) fn retry(&mut self, pause: Duration, trouble: Option<Reason>, socket: &mut Context) {
        self.retry_at = Some(socket.now + pause);
        socket.timers.fire_by(Timer::Retry, socket.now + pause);
        if let Some(reason) = trouble.clone().filter(|_| trouble != self.trouble) {
            socket.reporter.emit(Event::unavailable(self.attachment.endpoint.clone(), reason));
        }
        self.trouble = trouble;
    }

    fn pause_accepting(&mut self, pause: Duration, trouble: Option<Reason>, socket: &mut Context) {
        if let PeerSource::Listener(listener) = &mut self.source {
            // The listener stays ready, so watching it would spin. Taking it out of the poller does not fail.
            let _ = listener.watch(None);
            self.retry(pause, trouble, socket);
        }
    }

    fn add_connection(
        &self,
        stream: Box<dyn ByteStream>,
        address: Option<SocketAddr>,
        routing: &mut Routing,
    ) -> PeerKey {
        let address =
            address.map_or_else(|| self.attachment.endpoint.to_string(), |it| it.to_string());
        let (session, introduction) = (Arc::clone(&self.session), self.introduction(routing));
        let connection = Connection::new(stream, session, introduction, &mut routing.peers.context);
        let key = routing.peers.add(Arc::clone(&self.attachment), address, Box::new(connection));
        routing.peers[key].is_parting = self.is_parting();
        key
    }

    fn introduction(&self, routing: &Routing) -> Introduction {
        let (publish, socket) = (routing.pattern.publish(), &routing.peers.context);
        let dialer =
            if let PeerSource::Dialer(dialer) = &self.source { Some(dialer) } else { None };
        let extension = Extension {
            heartbeat: self.session.liveness.map(Liveness::heartbeat_for),
            freshness: publish.and(socket.queues.freshness()),
            caller: publish.and(dialer).map(|dialer| dialer.caller),
            stall: publish.and_then(|publish| publish.stall(&routing.peers)),
        };
        Introduction {
            metadata: Metadata { socket_type: socket.role.socket_type, extension: Some(extension) },
            // Waiting for the peer's ZMTP version would cost a dialer a round trip, so it waits only after a failed
            // handshake. A listener always waits, since its peer has usually sent the version already.
            waits_for_version: dialer.is_none_or(|dialer| dialer.was_rebuffed),
            is_two_way: matches!(routing.pattern, Pattern::TwoWay(_)),
            // TCP does not show that a libzmq peer has frozen, because its host goes on acknowledging. With failover
            // the peer is a proxy, which unlike a subscriber never stops reading, so it has to answer PINGs.
            probes_stock_peer: publish.is_some_and(|publish| publish.has_failover()),
        }
    }
}

/// Keeps the system's own words, since here a reset is not a peer closing in good order.
fn failure(error: &io::Error) -> Reason {
    Reason::System(error.kind(), error.to_string())
}
