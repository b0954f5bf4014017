//! Jobs and requests beside a scenario's streams.
//!
//! Each publisher also sends jobs, and the subscribers are one group of workers. A worker confirms each job, or gap, by a request
//! to its publisher. So a publisher can tell by itself that no job is lost in silence, and that no request is run twice.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use fanwire::{
    Delivery, Error, Headers, Node, NodeId, ReceiverOptions, RequestOptions, TopicFilter,
    TopicMessage,
};

use super::{Member, Outcome};

pub(super) const JOBS: &str = "jobs/all";
const CONFIRMATIONS: &str = "confirm";
const JOB_PERIOD: Duration = Duration::from_millis(50);
const TIMEOUT: Duration = Duration::from_secs(2);

/// What a publisher knows of its jobs.
#[derive(Debug, Default)]
pub(super) struct Ledger {
    unconfirmed: BTreeSet<u64>,
    /// The jobs in the gaps that workers have confirmed.
    lost: u64,
    /// The number of each worker's last request.
    last_requests: BTreeMap<NodeId, u64>,
    has_sent_all: bool,
}

impl Ledger {
    /// Whether every job has been sent, and has been done or lies in a gap.
    pub(super) fn is_settled(&self) -> bool {
        self.has_sent_all && self.unconfirmed.len() as u64 <= self.lost
    }

    fn confirm(&mut self, request: &TopicMessage) {
        let last = self.last_requests.insert(request.publisher(), request.sequence());
        assert!(last < Some(request.sequence()), "{request:?} is run twice, or out of order");
        let number = u64::from_be_bytes(request.value().try_into().expect("a request is a number"));
        match request.headers().get("kind") {
            Some("job") => _ = self.unconfirmed.remove(&number),
            Some("gap") => self.lost += number,
            other => panic!("a request has the kind {other:?}"),
        }
    }
}

/// Sends jobs until the member is told to finish.
pub(super) fn send_jobs(member: &'static Member, node: Node) -> Result<Arc<Mutex<Ledger>>, Error> {
    let shared = Arc::new(Mutex::new(Ledger::default()));
    let ledger = Arc::clone(&shared);
    node.serve(CONFIRMATIONS, move |request| {
        ledger.lock().expect("a panic ends the process").confirm(request);
        Ok(request.value().to_vec())
    })?;
    node.register_pub(JOBS)?;
    let ledger = Arc::clone(&shared);
    member.spawn(move |member| {
        let ledger = || ledger.lock().expect("a panic ends the process");
        // The subscriber to every topic counts too, so at least one of these is a worker.
        node.wait_for_subscribers(JOBS, 2, Duration::MAX)?;
        for number in (0..).take_while(|_| !member.is_finished.load(Ordering::Relaxed)) {
            ledger().unconfirmed.insert(number);
            node.publish_with_headers(
                JOBS,
                "",
                &Headers::new().with("number", &number.to_string())?,
            )?;
            thread::sleep(JOB_PERIOD);
        }
        ledger().has_sent_all = true;
        Ok(())
    });
    Ok(shared)
}

pub(super) fn do_jobs(member: &'static Member, node: Node) -> Outcome {
    let jobs = node.receiver_with(
        TopicFilter::pattern("jobs/*"),
        ReceiverOptions::new().worker_group("crew")?,
    )?;
    member.spawn(move |_| {
        for delivery in jobs {
            match delivery {
                Delivery::Message(job) => {
                    assert_eq!(job.headers().get("number"), Some(&*job.sequence().to_string()));
                    confirm(&node, job.publisher(), "job", job.sequence())?
                }
                Delivery::Gap(gap) => confirm(&node, gap.publisher(), "gap", gap.lost())?,
            }
        }
        Err("a worker has ended".into())
    });
    Ok(())
}

/// Asks until the publisher has answered, or has been given up. One that is still alive then deals the job anew.
fn confirm(node: &Node, publisher: NodeId, kind: &str, number: u64) -> Outcome {
    let options =
        RequestOptions::new(TIMEOUT).server(publisher).headers(Headers::new().with("kind", kind)?);
    while node.peers()?.iter().any(|peer| peer.id == publisher) {
        match node.start_request(CONFIRMATIONS, number.to_be_bytes(), &options)?.wait() {
            Ok(reply) => {
                assert!(reply.publisher() == publisher && reply.value() == number.to_be_bytes());
                break;
            }
            Err(Error::Timeout | Error::ServerGone | Error::NoServer(_)) => {}
            Err(error) => return Err(error.into()),
        }
    }
    Ok(())
}
