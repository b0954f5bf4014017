//! Connects to the TCP ports of members and seeds, as a subscribing node would.

use std::time::Duration;
use std::{panic, thread};

use fanwire_node::{Node, NodeInfo};
use fanwire_socket::{Endpoint, Error, Reason};
use fanwire_zmtp::{ProtocolError, SocketType};

use crate::stream::{Client, HandshakeError};
use crate::{Finding, Report};

/// How many members are tried at once. A port whose packets are dropped takes the whole timeout.
const AT_ONCE: usize = 64;
/// A node that is leaving may close its port this long before its goodbye comes.
const GOODBYE_DELAY: Duration = Duration::from_millis(500);

pub(super) fn check_members(
    node: &Node,
    client: Client<'_>,
    report: &mut Report<'_>,
) -> Result<(), Error> {
    let members = node.peers()?;
    let mut failed = Vec::new();
    for some in members.chunks(AT_ONCE).take_while(|_| !report.is_stopped()) {
        thread::scope(|scope| {
            let call = |member| Some((member, failure(member, client)?));
            // A member for which no thread can be started is tried on this thread.
            let calls = Vec::from_iter(some.iter().map(|member| {
                thread::Builder::new().spawn_scoped(scope, move || call(member)).or(Err(member))
            }));
            failed.extend(calls.into_iter().filter_map(|started| match started {
                Ok(thread) => thread.join().unwrap_or_else(|why| panic::resume_unwind(why)),
                Err(member) => call(member),
            }));
        });
    }
    if !failed.is_empty() {
        thread::sleep(GOODBYE_DELAY);
    }
    let present = node.peers()?;
    failed.retain(|(member, _)| present.iter().any(|other| other.id == member.id));
    if failed.is_empty() && !members.is_empty() {
        report.fact("data ports", "every member takes connections");
    }
    for (member, why) in failed {
        let finding = Finding::fault(
            "data-port-unreachable",
            format!("{member} is a member, but nothing that it publishes can be fetched: {why}"),
            "Give it a fixed --listen port, and allow TCP to that port as well as UDP. If the port is remapped, as in a container, give it --advertise.",
        );
        report.add(finding.fault_if(!member.published.is_empty()));
    }
    Ok(())
}

/// If no address of `member` works, returns why the first one failed.
///
/// A further loopback address is skipped, since it would lead to this host instead of the member's.
fn failure(member: &NodeInfo, client: Client<'_>) -> Option<String> {
    let mut first = None;
    let others = member.addresses.iter().skip(1).filter(|address| !address.ip().is_loopback());
    for address in member.addresses.first().into_iter().chain(others) {
        let endpoint = format!("tcp://{address}").parse().ok()?;
        let error = client.handshake(&endpoint).err()?;
        first.get_or_insert_with(|| error.finding(&endpoint, client).problem);
    }
    first
}

/// Finds why a seed does not answer. A node ignores discovery packets with another cluster name or key,
/// but a handshake on its TCP port shows which of the two differs.
pub(super) fn diagnose_seed(seed: &str, client: Client<'_>) -> Finding {
    let silent = |why: String| {
        Finding::fault(
            "seed-down",
            format!("the seed {seed} does not answer: {why}"),
            "Start a node with that --listen port, and allow UDP and TCP to it.",
        )
    };
    let endpoint = match format!("tcp://{seed}").parse::<Endpoint>() {
        Ok(endpoint) => endpoint,
        Err(error) => return silent(error.to_string()),
    };
    let who = format!("the seed {seed}");
    match client.handshake(&endpoint) {
        Ok(answer) if answer.fanwire && answer.socket_type == SocketType::XPub => Finding::fault(
            "wrong-name",
            format!(
                "{who} answers by TCP but not by UDP: it is in another cluster, it speaks another version of the nodes' protocol, or UDP is blocked"
            ),
            "Compare --cluster with its own, letter for letter, run the same release at both ends, and allow UDP to that port.",
        ),
        Ok(answer) => silent(format!("it is a {} socket, and no node", answer.socket_type)),
        Err(HandshakeError::Protocol(ProtocolError::Mechanism { ours: "NULL", .. }, _)) => {
            Finding::of_refusal(&who, &Reason::MissingKey)
        }
        Err(HandshakeError::Protocol(ProtocolError::Mechanism { .. }, _)) => {
            Finding::of_refusal(&who, &Reason::NotEncrypted)
        }
        Err(error) => match error.finding(&endpoint, client) {
            Finding { code: "wrong-key", .. } => Finding::of_refusal(&who, &Reason::WrongKey),
            Finding { problem, .. } => silent(problem),
        },
    }
}
