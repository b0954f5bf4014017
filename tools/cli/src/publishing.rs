//! What `pub` and `replay` have in common: making a socket or a node, waiting for subscribers, and closing with an account
//! of what was lost.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use clap::Args;
use fanwire::{Closed, Error, Event, Node, NodeOptions, NodeStats, Overflow, Publisher};
use fanwire_doctor::counted;
use fanwire_node::inner;

use crate::attachment::Attachment;
use crate::failure::{Failure, Outcome};
use crate::flags::{HistoryFlags, PubFlags};
use crate::limits::spawn;
use crate::settings::GroupUse;
use crate::stop::{SIGNAL_POLL_PERIOD, Stop};
use crate::{notices, units};

/// Closing says what it waits for after this long, and gives up this long after a signal.
const CLOSE_NOTICE_DELAY: Duration = Duration::from_millis(1500);

#[derive(Debug, Args)]
#[group(skip)]
pub(crate) struct Wait {
    /// First wait for N subscribers that want what is to be published
    #[arg(long, value_name = "N")]
    wait: Option<usize>,
    /// Give up on --wait after this long
    #[arg(long, value_name = "D", value_parser = units::duration, requires = "wait")]
    timeout: Option<Duration>,
}

/// The flags of a subcommand that publishes, and its `name` in the metrics.
#[derive(Debug)]
pub(crate) struct Publishing<'a> {
    pub(crate) at: &'a Attachment,
    pub(crate) flags: &'a PubFlags,
    pub(crate) history: &'a HistoryFlags,
    pub(crate) name: &'static str,
}

impl Wait {
    /// Calls `wait` with the number of subscribers and a short timeout, until that succeeds.
    pub(crate) fn until(
        &self,
        stop: &Stop,
        mut wait: impl FnMut(usize, Duration) -> Result<(), Error>,
    ) -> Outcome {
        let count = self.wait.unwrap_or(0);
        stop.within(self.timeout, |timeout| wait(count, timeout))?.ok_or_else(|| {
            Failure::Runtime(format!(
                "fewer than {count} matching subscribers came within --timeout"
            ))
        })
    }
}

impl Publishing<'_> {
    /// The node's options, if a cluster or a broker is named.
    pub(crate) fn node_options(&self) -> Outcome<Option<NodeOptions>> {
        let Some(options) = self.at.node_options()? else { return Ok(None) };
        if self.at.tuning.spins() {
            return Err(Failure::Usage(
                "--spin is for a node that receives, or for a plain socket".into(),
            ));
        }
        self.history.apply(self.flags.apply(options.linger(None))?).map(Some)
    }

    /// Has `publish` use a socket. What that has sent before a mistake or a signal is still delivered.
    pub(crate) fn with_socket(
        &self,
        stop: &Stop,
        publish: impl FnOnce(&mut Publisher) -> Outcome,
    ) -> Outcome {
        let place = self.at.place();
        let Attachment { multicast, tuning, .. } = &self.at;
        if self.flags.has("on-demand") && !place.has_multicast() {
            let problem = "--on-demand is for multicast endpoints, and there is none";
            return Err(Failure::Usage(problem.into()));
        }
        let defaults = self.at.socket_options()?.overflow(Overflow::Block).linger(None);
        let options = self.flags.apply(self.history.apply(defaults)?)?;
        multicast.warn_of_other_end(GroupUse { sends: true, receives: false });
        let mut publisher = Publisher::with_options(tuning.with_overflow(options))?;
        let exporter = self.at.monitoring.export()?;
        exporter.add_socket(self.name, publisher.monitor()?);
        let had_outage = Arc::new(AtomicBool::new(false));
        let noted = Arc::clone(&had_outage);
        let events = notices::watch_with(publisher.monitor()?, tuning.verbose, move |event| {
            if matches!(event, Event::Unavailable { endpoint, .. } if endpoint.is_multicast()) {
                noted.store(true, Ordering::Relaxed);
            }
        })?;
        place
            .attach(|endpoint| publisher.bind(endpoint), |endpoint| publisher.connect(endpoint))?;

        let published = publish(&mut publisher);
        let closed = close(publisher, stop)?;
        let _ = events.join();
        report_socket_losses(
            &closed,
            self.flags.has("failover"),
            had_outage.load(Ordering::Relaxed),
        )
        .and(published)
    }

    /// Like [`Self::with_socket`], with a node. Its topics may `keep` values.
    pub(crate) fn with_node(
        &self,
        options: NodeOptions,
        keeps: bool,
        stop: &Stop,
        publish: impl FnOnce(&Node) -> Outcome,
    ) -> Outcome {
        let node = Node::with_options(options)?;
        let exporter = self.at.monitoring.export()?;
        exporter.add_node(self.name, node.clone());
        let events = notices::watch_node(inner::passive_monitor(&node)?, self.at.tuning.verbose)?;
        let published = publish(&node);
        let closing = node.clone();
        let whom = if self.at.uses_brokers() { "a broker and subscribers" } else { "subscribers" };
        let backlog = || vec![(whom.into(), node.stats().unwrap_or_default().unconfirmed)];
        let stats = close_with_progress(move || closing.close(), backlog, stop)?;
        let _ = events.join();
        report_node_losses(&stats, keeps && self.at.uses_brokers()).and(published)
    }
}

pub(crate) fn close(publisher: Publisher, stop: &Stop) -> Outcome<Closed> {
    let monitor = publisher.monitor()?;
    let backlog = || {
        let peers = monitor.stats().unwrap_or_default().peers;
        peers.iter().map(|peer| (peer.to_string(), peer.queued_messages)).collect()
    };
    close_with_progress(move || publisher.close(), backlog, stop)
}

/// Runs `close` on another thread. Meanwhile it says which peers have a `backlog`, and gives up after a signal.
fn close_with_progress<T: Send + 'static>(
    close: impl FnOnce() -> Result<T, Error> + Send + 'static,
    backlog: impl Fn() -> Vec<(String, u64)>,
    stop: &Stop,
) -> Outcome<T> {
    let (done, outcome) = mpsc::channel();
    spawn(move || done.send(close()))?;
    let mut warn_at = Some(Instant::now() + CLOSE_NOTICE_DELAY);
    let mut give_up_at = None;
    loop {
        match outcome.recv_timeout(SIGNAL_POLL_PERIOD) {
            Err(RecvTimeoutError::Timeout) => {}
            result => return Ok(result.map_err(|error| Failure::Runtime(error.to_string()))??),
        }
        let now = Instant::now();
        if warn_at.take_if(|at| now >= *at).is_some() {
            for (who, count) in backlog().iter().filter(|&&(_, count)| count > 0) {
                notice!("waiting for {who} to take {count} more messages");
            }
        }
        if stop.is_requested() && now >= *give_up_at.get_or_insert(now + CLOSE_NOTICE_DELAY) {
            notice!(
                "stopped with {} messages unsent",
                backlog().iter().map(|(_, count)| count).sum::<u64>()
            );
            return Err(Failure::Stopped);
        }
    }
}

fn report_node_losses(stats: &NodeStats, is_kept: bool) -> Outcome {
    let was_due = stats.transmitted + stats.unconfirmed + stats.overrun + stats.stranded > 0;
    if stats.published > 0 && !was_due && !is_kept && stats.unreached_subscribers == 0 {
        notice!(
            "no subscriber wanted the {}; check the cluster's name and key, or --wait 1 for one",
            counted(stats.published, "message")
        );
    }
    if stats.overrun > 0 {
        notice!(
            "{} messages were lost, to subscribers that were slow or away or by being too large",
            stats.overrun
        );
    }
    if stats.stranded > 0 {
        notice!("{} messages were lost while there was no broker", stats.stranded);
    }
    match (stats.unconfirmed, stats.unreached_subscribers) {
        (0, 0) => Ok(()),
        (0, _) if stats.published == 0 => Ok(()),
        (0, nodes) => Err(Failure::Runtime(format!(
            "{nodes} of the nodes that want the topic are not connected; is our TCP port open in the firewall?"
        ))),
        (unconfirmed, _) => Err(Failure::Runtime(format!(
            "a subscriber died or outlasted --linger, or no broker could be reached, with {unconfirmed} messages unconfirmed"
        ))),
    }
}

fn report_socket_losses(closed: &Closed, failover: bool, had_outage: bool) -> Outcome {
    let stats = &closed.stats;
    if stats.sent > 0 && stats.offered == 0 {
        notice!(
            "no subscriber wanted the {}; --wait 1 waits for one",
            counted(stats.sent, "message")
        );
    }
    // What a subscriber misses by leaving of its own accord is no failure.
    if closed.unconfirmed_bytes > 0 || (closed.unsent > 0 && !stats.peers.is_empty()) {
        let Closed { unsent, unconfirmed_bytes, .. } = closed;
        return Err(Failure::Runtime(format!(
            "a subscriber died or outlasted --linger, or the network failed, with {unsent} messages unsent and {unconfirmed_bytes} bytes unconfirmed"
        )));
    }
    if stats.lost > 0 && had_outage {
        let text = format!("{} messages were lost, and a group was unavailable", stats.lost);
        return Err(Failure::Runtime(text));
    }
    if stats.lost > 0 {
        let cause = if failover {
            "while proxies were slow or down"
        } else {
            "to subscribers that were slow or left"
        };
        notice!("{} messages were lost, {cause}", stats.lost);
    }
    Ok(())
}
