//! Examining what listens at a `tcp://`, `ipc://` or `shm://` endpoint.

mod call;
mod shared;
mod trouble;

use std::time::{Duration, Instant};

use fanwire_socket::inner::inspect::mechanism;
use fanwire_socket::{Endpoint, Error, Subscriber};
use fanwire_zmtp::{Mechanism, SocketType, Stall};

use crate::{Chart, Finding, PATIENCE, Patient, quote};
pub(crate) use call::Answer;
pub(crate) use trouble::Trouble;

/// Who calls.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Caller<'a> {
    pub(crate) mechanism: &'a Mechanism,
    pub(crate) publishes: bool,
    /// How long connecting may take, and then the handshake.
    pub(crate) limit: Duration,
}

pub(crate) fn examine(
    endpoint: &Endpoint,
    patient: &Patient,
    chart: &mut Chart<'_>,
) -> Result<(), Error> {
    endpoint.check_connectable()?;
    let (mechanism, limit) = (mechanism(&patient.options), patient.timeout.unwrap_or(PATIENCE));
    let caller = Caller { mechanism, publishes: patient.sends, limit };
    let suits = match endpoint.as_ref().starts_with("shm:") {
        true => shared::meet(endpoint, patient, limit, chart)?,
        false => meet(endpoint, caller, chart).is_some(),
    };
    if suits && !patient.topics.is_empty() {
        await_topics(endpoint, patient, limit, chart)?;
    }
    Ok(())
}

/// Says what is at an endpoint. Returns whether that is a broker, if the caller can talk to it.
pub(crate) fn meet(endpoint: &Endpoint, caller: Caller<'_>, chart: &mut Chart<'_>) -> Option<bool> {
    let answer = caller
        .call(endpoint)
        .map_err(|trouble| chart.add(trouble.finding(endpoint, caller)))
        .ok()?;
    let is_broker = is_broker(endpoint, caller, &answer);
    let what = match (is_broker, answer.fanwire) {
        (true, _) => "a Fanwire broker, which takes publishers, subscribers and nodes".into(),
        (false, true) => format!("Fanwire's {} socket", answer.socket_type),
        (false, false) => format!("a ZeroMQ {} socket", answer.socket_type),
    };
    chart.fact("peer", format!("{endpoint} is {what}, with {} security", caller.mechanism.name()));
    if !caller.suits(answer.socket_type) {
        chart.add(wrong_type(answer.socket_type, caller.publishes));
        return None;
    }
    if let Some(stall) = answer.stall {
        chart.add(stalled(stall));
    }
    Some(is_broker)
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

/// Only a broker suits both kinds of caller. A socket that gave its type unasked is none, and is spared
/// a second call, which it would log as a failure.
fn is_broker(endpoint: &Endpoint, caller: Caller<'_>, answer: &Answer) -> bool {
    let opposite = Caller { publishes: !caller.publishes, ..caller };
    answer.fanwire
        && matches!(answer.socket_type, SocketType::XPub | SocketType::XSub)
        && caller.suits(answer.socket_type)
        && (answer.waited || !matches!(caller.mechanism, Mechanism::Null))
        && opposite.call(endpoint).is_ok_and(|answer| opposite.suits(answer.socket_type))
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
    patient: &Patient,
    limit: Duration,
    chart: &mut Chart<'_>,
) -> Result<(), Error> {
    let mut subscriber = Subscriber::with_options(patient.options.clone())?;
    patient.topics.iter().try_for_each(|prefix| subscriber.subscribe(prefix))?;
    subscriber.connect(endpoint)?;
    chart.waiting("subscribing", limit);
    let (mut missing, start) = (Vec::from_iter(&patient.topics), Instant::now());
    while let Some(slice) = chart.slice(start, limit).filter(|_| !missing.is_empty()) {
        let first = match subscriber.recv_timeout(slice) {
            Err(Error::Timeout) => None,
            received => received?.message().map(|message| message.first()),
        };
        let matches = |prefix: &mut &Vec<u8>| first.is_some_and(|first| first.starts_with(prefix));
        for prefix in Vec::from_iter(missing.extract_if(.., matches)) {
            chart.fact("topic", format!("a message started with {}", quote(prefix)));
            subscriber.unsubscribe(prefix)?;
        }
    }
    for prefix in missing {
        chart.add(Finding::fault(
            "no-match",
            format!("no message that starts with {} came in {limit:?}", quote(prefix)),
            "`fanwire sub` without --topic shows what is published. For a rare topic, raise --timeout.",
        ));
    }
    Ok(())
}
