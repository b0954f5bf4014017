//! `fanwire pub`.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use clap::Args;
use fanwire::{
    Closed, Endpoint, Error, Event, Multipart, Node, NodeOptions, NodeStats, Overflow, Publisher,
    TopicOptions,
};
use fanwire_node::inner;

use crate::attachment::Attachment;
use crate::cluster::{self, needs_cluster};
use crate::failure::{Failure, Outcome};
use crate::flags::{HistoryFlags, PubFlags};
use crate::input::Input;
use crate::limits::spawn;
use crate::settings::{Framing, GroupUse, set};
use crate::stop::{SIGNAL_POLL_PERIOD, Stop};
use crate::{notices, units};

const DEFAULT_MAX_MESSAGE: usize = 64 << 20;
/// Closing says what it waits for after this long, and gives up this long after a signal.
const CLOSE_NOTICE_DELAY: Duration = Duration::from_millis(1500);

#[derive(Debug, Args)]
#[command(
    after_help = "Examples:\n  tail -f app.log | fanwire pub --bind 'tcp://*:5555' --topic logs --wait 1\n  echo 87% | fanwire pub --cluster fleet --topic battery"
)]
pub(crate) struct Publish {
    /// Send two parts, this and then the line
    #[arg(long, value_name = "T")]
    topic: Option<OsString>,
    /// First wait for N subscribers that want the topic, or anything if there is no --topic
    #[arg(long, value_name = "N")]
    wait: Option<usize>,
    /// Give up on --wait after this long
    #[arg(long, value_name = "D", value_parser = units::duration, requires = "wait")]
    timeout: Option<Duration>,
    /// How standard input is cut into messages
    #[arg(long, default_value = "lines", ignore_case = true)]
    framing: Framing,
    #[command(flatten)]
    flags: PubFlags,
    /// In a cluster, give each new subscriber the last N messages first
    #[arg(long, value_name = "N")]
    keep_last: Option<usize>,
    /// In a cluster, send the topic once to this multicast group, such as epgm://239.192.1.1:5555
    #[arg(long, value_name = "EP")]
    group: Option<Endpoint>,
    #[command(flatten)]
    pub(crate) at: Attachment,
    #[command(flatten, next_help_heading = "Cluster")]
    history: HistoryFlags,
}

impl Publish {
    /// What was read before a mistake or a signal is still delivered.
    pub(crate) fn run(self, stop: &'static Stop) -> Outcome {
        match self.at.node_options()? {
            Some(_) if self.at.tuning.spins() => Err(Failure::Usage(
                "--spin is for a node that receives, or for a plain socket".into(),
            )),
            Some(options) => self.as_node(options, stop),
            None => self.as_socket(stop),
        }
    }

    fn as_socket(&self, stop: &'static Stop) -> Outcome {
        needs_cluster([
            ("--keep-last", self.keep_last.is_some()),
            ("--group", self.group.is_some()),
        ])?;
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
        exporter.add_socket("pub", publisher.monitor()?);
        let had_outage = Arc::new(AtomicBool::new(false));
        let noted = Arc::clone(&had_outage);
        let events = notices::watch_with(publisher.monitor()?, tuning.verbose, move |event| {
            if matches!(event, Event::Unavailable { endpoint, .. } if endpoint.is_multicast()) {
                noted.store(true, Ordering::Relaxed);
            }
        })?;
        place
            .attach(|endpoint| publisher.bind(endpoint), |endpoint| publisher.connect(endpoint))?;

        let topic = self.topic.as_deref().map(OsStrExt::as_bytes);
        let send_all = |publisher: &mut Publisher| {
            let mut parts = Vec::from_iter(topic.map(<[u8]>::to_vec));
            let kept = parts.len();
            let mut input = self.input(topic.map_or(0, <[u8]>::len), stop)?;
            while input.next(&mut parts, kept)? {
                stop.persist(|timeout| publisher.send_timeout(Multipart(&parts), timeout))?;
            }
            Ok(())
        };
        let published = self
            .wait(stop, |count, timeout| {
                publisher.wait_for_subscribers(topic.unwrap_or_default(), count, timeout)
            })
            .and_then(|()| send_all(&mut publisher));
        let closed = close(publisher, stop)?;
        let _ = events.join();
        report_socket_losses(
            &closed,
            self.flags.has("failover"),
            had_outage.load(Ordering::Relaxed),
        )
        .and(published)
    }

    fn as_node(&self, options: NodeOptions, stop: &'static Stop) -> Outcome {
        let options = self.history.apply(self.flags.apply(options.linger(None))?)?;
        let missing = || Failure::Usage("in a cluster, pub needs a --topic".into());
        let topic = cluster::topic(self.topic.as_deref().ok_or_else(missing)?)?;
        let mut topic_options =
            set(TopicOptions::new(), "--keep-last", self.keep_last, TopicOptions::keep_last)?;
        match &self.group {
            Some(group) => topic_options = topic_options.group(group)?,
            None => self.at.multicast.warn_without_group(),
        }
        let node = Node::with_options(options)?;
        let exporter = self.at.monitoring.export()?;
        exporter.add_node("pub", node.clone());
        let events = notices::watch_node(inner::passive_monitor(&node)?, self.at.tuning.verbose)?;
        node.register_pub_with(topic, topic_options)?;
        if self.at.tuning.verbose {
            inform!("publishing as {}", node.info()?);
        }

        let send_all = || {
            let mut parts = Vec::new();
            let mut input = self.input(0, stop)?;
            while input.next(&mut parts, 0)? {
                let [value] = &parts[..] else {
                    return Err(input.refuse("in a cluster, a message has one part"));
                };
                stop.persist(|timeout| node.publish_timeout(topic, value, timeout))?;
            }
            Ok(())
        };
        let published = self
            .wait(stop, |count, timeout| node.wait_for_subscribers(topic, count, timeout))
            .and_then(|()| send_all());
        let closing = node.clone();
        let whom = if self.at.uses_brokers() { "a broker and subscribers" } else { "subscribers" };
        let backlog = || vec![(whom.into(), node.stats().unwrap_or_default().unconfirmed)];
        let stats = close_with_progress(move || closing.close(), backlog, stop)?;
        let _ = events.join();
        report_node_losses(&stats, self.keep_last.is_some() && self.at.uses_brokers())
            .and(published)
    }

    fn wait(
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

    /// Opens standard input. Each of its messages must leave room for `reserved` bytes of topic.
    fn input(&self, reserved: usize, stop: &'static Stop) -> Outcome<Input> {
        let limit = self.at.tuning.max_message_bytes().unwrap_or(DEFAULT_MAX_MESSAGE);
        Ok(Input::open(self.framing, limit.saturating_sub(reserved), stop)?)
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
            "no subscriber wanted any of the {} messages; check the cluster's name and key, or --wait 1 for one",
            stats.published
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
        notice!("no subscriber wanted any of the {} messages; --wait 1 waits for one", stats.sent);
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
