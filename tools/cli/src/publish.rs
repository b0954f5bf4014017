//! `fanwire pub`.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;

use clap::Args;
use fanwire::{Endpoint, Multipart, NodeOptions, TopicOptions};

use crate::attachment::Attachment;
use crate::cluster::{self, needs_cluster};
use crate::failure::{Failure, Outcome};
use crate::flags::{HistoryFlags, PubFlags};
use crate::headers::HeaderFlags;
use crate::input::{DEFAULT_MAX_MESSAGE, Input};
use crate::publishing::{Publishing, Wait};
use crate::settings::{Framing, set};
use crate::stop::Stop;

#[derive(Debug, Args)]
#[command(
    after_help = "Examples:\n  tail -f app.log | fanwire pub --bind 'tcp://*:5555' --topic logs --wait 1\n  echo 87% | fanwire pub --cluster fleet --topic battery"
)]
pub(crate) struct Publish {
    /// Send two parts, this and then the line
    #[arg(long, value_name = "T")]
    topic: Option<OsString>,
    #[command(flatten)]
    headers: HeaderFlags,
    #[command(flatten)]
    wait: Wait,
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
    pub(crate) fn run(self, stop: &'static Stop) -> Outcome {
        let publishing =
            Publishing { at: &self.at, flags: &self.flags, history: &self.history, name: "pub" };
        match publishing.node_options()? {
            Some(options) => self.as_node(&publishing, options, stop),
            None => self.as_socket(&publishing, stop),
        }
    }

    fn as_socket(&self, publishing: &Publishing<'_>, stop: &'static Stop) -> Outcome {
        needs_cluster([
            ("--keep-last", self.keep_last.is_some()),
            ("--group", self.group.is_some()),
            self.headers.flag(),
        ])?;
        let topic = self.topic.as_deref().map(OsStrExt::as_bytes);
        publishing.with_socket(stop, |publisher| {
            self.wait.until(stop, |count, timeout| {
                publisher.wait_for_subscribers(topic.unwrap_or_default(), count, timeout)
            })?;
            let mut parts = Vec::from_iter(topic.map(<[u8]>::to_vec));
            let kept = parts.len();
            let mut input = self.input(topic.map_or(0, <[u8]>::len), stop)?;
            while input.next(&mut parts, kept)? {
                stop.persist(|timeout| publisher.send_timeout(Multipart(&parts), timeout))?;
            }
            Ok(())
        })
    }

    fn as_node(
        &self,
        publishing: &Publishing<'_>,
        options: NodeOptions,
        stop: &'static Stop,
    ) -> Outcome {
        let missing = || Failure::Usage("in a cluster, pub needs a --topic".into());
        let topic = cluster::topic(self.topic.as_deref().ok_or_else(missing)?)?;
        let headers = self.headers.headers()?;
        let mut topic_options =
            set(TopicOptions::new(), "--keep-last", self.keep_last, TopicOptions::keep_last)?;
        match &self.group {
            Some(group) => topic_options = topic_options.group(group)?,
            None => self.at.multicast.warn_without_group(),
        }
        publishing.with_node(options, self.keep_last.is_some(), stop, |node| {
            node.register_pub_with(topic, topic_options)?;
            if self.at.tuning.verbose {
                inform!("publishing as {}", node.info()?);
            }
            self.wait
                .until(stop, |count, timeout| node.wait_for_subscribers(topic, count, timeout))?;
            let mut parts = Vec::new();
            let mut input = self.input(0, stop)?;
            while input.next(&mut parts, 0)? {
                let [value] = &parts[..] else {
                    return Err(input.refuse("in a cluster, a message has one part"));
                };
                stop.persist(|timeout| {
                    node.publish_with_headers_timeout(topic, value, &headers, timeout)
                })?;
            }
            Ok(())
        })
    }

    /// Opens standard input. Each of its messages must leave room for `reserved` bytes of topic.
    fn input(&self, reserved: usize, stop: &'static Stop) -> Outcome<Input> {
        let limit = self.at.tuning.max_message_bytes().unwrap_or(DEFAULT_MAX_MESSAGE);
        Ok(Input::open(self.framing, limit.saturating_sub(reserved), stop)?)
    }
}
