//! Examines what listens at a `tcp://`, `ws://`, `ipc://` or `shm://` endpoint.

mod error;
mod handshake;
mod shared_memory;

use std::time::{Duration, Instant};

use fanwire_socket::inner::inspect::mechanism;
use fanwire_socket::{Endpoint, Error, Subscriber};
use fanwire_zmtp::{Mechanism, SocketType, Stall};

use crate::{DEFAULT_TIMEOUT, Finding, Report, SocketConfig, quote};
pub(crate) use error::HandshakeError;
pub(crate) use handshake::Answer;

/// The kind of socket as which the doctor connects.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Client<'a> {
    pub(crate) mechanism: &'a Mechanism,
    pub(crate) publishes: bool,
    /// How long connecting may take, and then the handshake.
    pub(crate) limit: Duration,
}

/// What the doctor has found at an endpoint.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum PeerKind {
    Broker,
    /// A plain socket or a node that the client can talk to.
    Socket,
    /// The handshake failed, or the peer has the wrong socket type.
    Unusable,
}

pub(crate) fn examine(
    endpoint: &Endpoint,
    config: &SocketConfig,
    report: &mut Report<'_>,
) -> Result<(), Error> {
    endpoint.check_connectable()?;
    if endpoint.scheme() == "udp" {
        return Err(endpoint
            .error("nothing answers on udp://, so the doctor cannot examine it")
            .into());
    }
    let limit = config.timeout.unwrap_or(DEFAULT_TIMEOUT);
    let client = Client { mechanism: mechanism(&config.options), publishes: config.sends, limit };
    let suits = if endpoint.scheme() == "shm" {
        shared_memory::identify(endpoint, config, limit, report)?
    } else {
        identify(endpoint, client, report) != PeerKind::Unusable
    };
    if suits && !config.topics.is_empty() {
        await_topics(endpoint, config, limit, report)?;
    }
    Ok(())
}

/// Connects to an endpoint, and reports what is there.
pub(crate) fn identify(
    endpoint: &Endpoint,
    client: Client<'_>,
    report: &mut Report<'_>,
) -> PeerKind {
    let answer = match client.handshake(endpoint) {
        Ok(answer) => answer,
        Err(error) => {
            report.add(error.finding(endpoint, client));
            return PeerKind::Unusable;
        }
    };
    let is_broker = is_broker(endpoint, client, &answer);
    let what = match (is_broker, answer.fanwire) {
        (true, _) => "a Fanwire broker, which takes publishers, subscribers and nodes".into(),
        (false, true) => format!("Fanwire's {} socket", answer.socket_type),
        (false, false) => format!("a ZeroMQ {} socket", answer.socket_type),
    };
    report.fact("peer", format!("{endpoint} is {what}, with {} security", client.mechanism.name()));
    if !client.suits(answer.socket_type) {
        report.add(wrong_type(answer.socket_type, client.publishes));
        return PeerKind::Unusable;
    }
    if let Some(stall) = answer.stall {
        report.add(stalled(stall));
    }
    if is_broker { PeerKind::Broker } else { PeerKind::Socket }
}

fn stalled(Stall { time, subscriber }: Stall) -> Finding {
    let culprit = match subscriber {
        Some(address) => format!("the subscriber at {address}"),
        None => "a subscriber on its own host or on its group".into(),
    };
    Finding::fault(
        "stalled",
        format!(
            "the publisher has been unable to send for {} s, so all of its subscribers get nothing. It waits for {culprit}",
            time.as_secs()
        ),
        "See that the subscriber reads its socket, or do not use the overflow policy `block` at the publisher.",
    )
}

/// Only a broker accepts both publishers and subscribers, so this connects again as the opposite type.
///
/// A socket that told its type before it knew ours cannot be a broker. It is spared the second handshake,
/// which it would log as a failure.
fn is_broker(endpoint: &Endpoint, client: Client<'_>, answer: &Answer) -> bool {
    let opposite = Client { publishes: !client.publishes, ..client };
    answer.fanwire
        && matches!(answer.socket_type, SocketType::XPub | SocketType::XSub)
        && client.suits(answer.socket_type)
        && (answer.waited || !matches!(client.mechanism, Mechanism::Null))
        && opposite.handshake(endpoint).is_ok_and(|answer| opposite.suits(answer.socket_type))
}

fn wrong_type(theirs: SocketType, publishes: bool) -> Finding {
    let remedy = match theirs {
        SocketType::Sub | SocketType::XSub => {
            "Publishers connect here; --send checks as one. A proxy has another port for subscribers."
        }
        SocketType::Pub | SocketType::XPub => {
            "Subscribers connect here; leave out --send to check as one. A proxy has another port for publishers."
        }
        _ => "This port is not for publishing and subscribing. Check its number.",
    };
    let ours = if publishes { "publisher" } else { "subscriber" };
    Finding::fault(
        "wrong-socket-type",
        format!("a {ours} cannot talk to a {theirs} socket"),
        remedy,
    )
}

/// A publisher sends only what is subscribed to, so here the doctor has to be a real subscriber.
fn await_topics(
    endpoint: &Endpoint,
    config: &SocketConfig,
    limit: Duration,
    report: &mut Report<'_>,
) -> Result<(), Error> {
    let mut subscriber = Subscriber::with_options(config.options.clone())?;
    for prefix in &config.topics {
        subscriber.subscribe(prefix)?;
    }
    subscriber.connect(endpoint)?;
    report.waiting("subscribing", limit);
    let mut missing = Vec::from_iter(&config.topics);
    let start = Instant::now();
    while let Some(slice) = report.next_wait(start, limit).filter(|_| !missing.is_empty()) {
        let first = match subscriber.recv_timeout(slice) {
            Err(Error::Timeout) => None,
            received => received?.message().map(|message| message.first()),
        };
        let matches = |prefix: &mut &Vec<u8>| first.is_some_and(|first| first.starts_with(prefix));
        for prefix in Vec::from_iter(missing.extract_if(.., matches)) {
            report.fact("topic", format!("a message started with {}", quote(prefix)));
            subscriber.unsubscribe(prefix)?;
        }
    }
    for prefix in missing {
        report.add(Finding::fault(
            "no-match",
            format!("no message that starts with {} came in {limit:?}", quote(prefix)),
            "`fanwire sub` without --topic shows what is published. For a rare topic, raise --timeout.",
        ));
    }
    Ok(())
}
