//! `fanwire replay`.

use std::path::PathBuf;
use std::thread;
use std::time::{Duration, Instant};

use clap::Args;
use fanwire::{
    Error, Multipart, Node, NodeOptions, Publisher, Recorded, RecordedGap, RecordedMessage,
    TopicFilter,
};
use fanwire_core::throttle::Throttle;
use fanwire_node::inner;

use super::pace::{Pace, Speed};
use super::{Choice, Chosen, check_damage};
use crate::attachment::Attachment;
use crate::failure::{Failure, Outcome};
use crate::flags::{HistoryFlags, PubFlags};
use crate::listing::filters_of;
use crate::output::visible;
use crate::publishing::{Publishing, Wait};
use crate::stop::Stop;

/// Subscribers get the exact count of a recorded gap of up to this many messages, and an open gap for a larger one.
const MAX_SKIPPED: u64 = 100_000;
const WAIT_POLL_PERIOD: Duration = Duration::from_millis(10);

#[derive(Debug, Args)]
#[command(
    after_help = "Examples:\n  fanwire replay day --cluster test --from 09:30 --to 09:35 --wait 1\n  fanwire replay drive.mcap --bind 'tcp://*:5555' --speed max --loop"
)]
pub(crate) struct Replay {
    /// A recorder's folder, or an MCAP file
    path: PathBuf,
    #[command(flatten)]
    choice: Choice,
    /// A factor, such as 0.5 or 10, or max for as fast as the subscribers take it
    #[arg(long, default_value = "1", value_parser = Speed::parse)]
    speed: Speed,
    /// Start again at the end, until interrupted
    #[arg(long = "loop")]
    repeats: bool,
    #[command(flatten)]
    wait: Wait,
    #[command(flatten)]
    flags: PubFlags,
    #[command(flatten)]
    pub(crate) at: Attachment,
    #[command(flatten, next_help_heading = "Cluster")]
    history: HistoryFlags,
}

/// Where a replay goes.
trait Target {
    /// Returns why the message cannot be sent here, if it cannot.
    fn send(&mut self, message: &RecordedMessage, stop: &Stop) -> Outcome<Option<String>>;

    /// Tells the subscribers of a recorded gap, or with `None` of damage, if there is a way to do so.
    fn tell_loss(&mut self, gap: Option<&RecordedGap>) -> Outcome;
}

impl Replay {
    pub(crate) fn run(self, stop: &'static Stop) -> Outcome {
        let publishing =
            Publishing { at: &self.at, flags: &self.flags, history: &self.history, name: "replay" };
        let options = publishing.node_options()?;
        let chosen = self.choice.open(&self.path)?;
        let Some(options) = options else {
            return publishing.with_socket(stop, |publisher| {
                self.wait.until(stop, |count, timeout| {
                    publisher.wait_for_subscribers("", count, timeout)
                })?;
                self.play(&chosen, publisher, stop)
            });
        };
        self.as_node(&publishing, options, &chosen, stop)
    }

    fn as_node(
        &self,
        publishing: &Publishing<'_>,
        options: NodeOptions,
        chosen: &Chosen,
        stop: &'static Stop,
    ) -> Outcome {
        self.at.multicast.warn_without_group();
        publishing.with_node(options, false, stop, |node| {
            let mut topics = chosen.recording.topics();
            topics.retain(|topic| inner::is_topic(topic));
            topics.iter().try_for_each(|topic| node.register_pub(topic))?;
            self.wait.until(stop, |count, timeout| wait_for_any(node, &topics, count, timeout))?;
            self.play(chosen, &mut node.clone(), stop)
        })
    }

    fn play(&self, chosen: &Chosen, target: &mut impl Target, stop: &Stop) -> Outcome {
        let mut throttle = Throttle::default();
        let (mut damaged, mut refused) = (0, 0);
        let outcome = (|| loop {
            let mut pace = Pace::new(
                self.speed,
                chosen.times.unwrap_or((std::time::UNIX_EPOCH, std::time::UNIX_EPOCH)),
            );
            let mut messages = 0;
            (damaged, refused) = (0, 0);
            for entry in chosen.recording.clone() {
                let (kind, text) = match entry {
                    Ok(Recorded::Message(message)) => {
                        pace.wait_for(message.log_time(), stop)?;
                        let Some(why) = target.send(&message, stop)? else {
                            messages += 1;
                            continue;
                        };
                        refused += 1;
                        (
                            "refused",
                            format!(
                                "a message on \"{}\" is left out: {why}",
                                visible(message.topic())
                            ),
                        )
                    }
                    Ok(Recorded::Gap(gap)) => {
                        target.tell_loss(Some(&gap))?;
                        ("gap", format!("gap in the recording: {gap}"))
                    }
                    Err(damage) => {
                        damaged += 1;
                        target.tell_loss(None)?;
                        ("damage", damage.to_string())
                    }
                };
                if let Some(remark) = throttle.pass(kind, Instant::now()) {
                    pace.suspend(|| notice!("{text}{remark}"));
                }
            }
            if messages == 0 {
                return if refused > 0 { Ok(()) } else { Err(self.nothing_chosen(chosen)) };
            }
            if !self.repeats {
                return Ok(());
            }
            pace.wait_for_next_pass(messages, stop)?;
        })();
        check_damage(damaged)?;
        if refused > 0 {
            return Err(Failure::Runtime(format!("{refused} messages could not be published")));
        }
        outcome
    }

    fn nothing_chosen(&self, chosen: &Chosen) -> Failure {
        let Some((first, last)) = chosen.recording.times() else {
            return Failure::Runtime(format!("{:?} has no messages", self.path));
        };
        let [first, last] = [first, last].map(crate::moment::show);
        Failure::Runtime(format!(
            "no message of {:?} matches --topic, --from and --to; it runs from {first} to {last}",
            self.path
        ))
    }
}

impl Target for Publisher {
    fn send(&mut self, message: &RecordedMessage, stop: &Stop) -> Outcome<Option<String>> {
        let parts = Vec::from_iter(message.parts());
        unless_refused(stop, |timeout| self.send_timeout(Multipart(&parts), timeout))
    }

    fn tell_loss(&mut self, _: Option<&RecordedGap>) -> Outcome {
        Ok(())
    }
}

impl Target for Node {
    fn send(&mut self, message: &RecordedMessage, stop: &Stop) -> Outcome<Option<String>> {
        if message.parts().count() != 2 || !inner::is_topic(message.topic()) {
            return Ok(Some("a cluster takes a topic of text and one value; replay to --bind or --connect instead".into()));
        }
        let headers = message.headers();
        unless_refused(stop, |timeout| {
            match self.publish_with_headers_timeout(
                message.topic(),
                message.value(),
                &headers,
                timeout,
            ) {
                // The recording has grown since its topics were registered.
                Err(Error::NotRegistered(topic)) => {
                    self.register_pub(&topic).and(Err(Error::Timeout))
                }
                outcome => outcome,
            }
        })
    }

    fn tell_loss(&mut self, gap: Option<&RecordedGap>) -> Outcome {
        let exact =
            gap.filter(|gap| !gap.is_open() && !gap.is_upper_bound() && gap.lost() <= MAX_SKIPPED);
        match exact.filter(|gap| inner::is_topic(gap.topic())) {
            Some(gap) => self
                .register_pub(gap.topic())
                .and((0..gap.lost()).try_for_each(|_| inner::skip(self, gap.topic())))?,
            None => inner::report_unknown_loss(self)?,
        }
        Ok(())
    }
}

/// Repeats `send` until it no longer times out. Returns why the message was refused, if it is over a limit.
#[inline]
fn unless_refused(
    stop: &Stop,
    mut send: impl FnMut(Duration) -> Result<(), Error>,
) -> Outcome<Option<String>> {
    let mut refusal = None;
    stop.persist(|timeout| match send(timeout) {
        Err(error @ (Error::OverLimit { .. } | Error::NoParts)) => {
            refusal = Some(error.to_string());
            Ok(())
        }
        outcome => outcome,
    })?;
    Ok(refusal)
}

/// Waits until `count` nodes want some of the sorted `topics`, or one topic has that many subscribers of any kind.
fn wait_for_any(
    node: &Node,
    topics: &[String],
    count: usize,
    timeout: Duration,
) -> Result<(), Error> {
    let has_match = |filter: TopicFilter| {
        let from = topics.partition_point(|topic| topic.as_str() < filter.stem());
        let mut alike = topics[from..].iter().take_while(|topic| topic.starts_with(filter.stem()));
        alike.any(|topic| filter.matches(topic))
    };
    let start = Instant::now();
    while count > 0 && !topics.is_empty() {
        let nodes = node.peers()?.into_iter().filter(|peer| filters_of(peer).any(has_match));
        let has = |count| {
            topics
                .iter()
                .any(|topic| node.wait_for_subscribers(topic, count, Duration::ZERO).is_ok())
        };
        if has(count) || (nodes.count() >= count && has(1)) {
            break;
        }
        thread::sleep(
            timeout.checked_sub(start.elapsed()).ok_or(Error::Timeout)?.min(WAIT_POLL_PERIOD),
        );
    }
    Ok(())
}
