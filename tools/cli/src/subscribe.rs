//! `fanwire sub`.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::time::Duration;

use clap::Args;
use fanwire::{
    Delivery, Error, Node, NodeOptions, PollItem, Received, Receiver, ReceiverOptions, Subscriber,
    poll,
};
use fanwire_node::inner;

use crate::attachment::Attachment;
use crate::cluster::needs_cluster;
use crate::failure::{Failure, Outcome};
use crate::matching::Matching;
use crate::output::{self, Format};
use crate::resume::{Past, Saver};
use crate::settings::{Framing, GroupUse};
use crate::stop::Stop;
use crate::{notices, units};

const BUFFER: usize = 64 * 1024;

#[derive(Debug, Args)]
#[command(
    after_help = "Examples:\n  fanwire sub --connect tcp://127.0.0.1:5555 --topic logs --count 10\n  fanwire sub --cluster fleet --topic battery\n  fanwire sub --cluster fleet --since 10m --resume fleet.position"
)]
pub(crate) struct Subscribe {
    /// Only messages that start with this; repeatable [default: all]
    #[arg(long, value_name = "PREFIX")]
    topic: Vec<OsString>,
    #[command(flatten)]
    matching: Matching,
    /// In a cluster, share the messages with the other workers of this group. One is finished once it is written out
    #[arg(long, value_name = "NAME", conflicts_with_all = ["since", "resume", "overflow", "queue-bytes"])]
    worker_group: Option<String>,
    #[command(flatten)]
    past: Past,
    /// End after N messages
    #[arg(long, value_name = "N")]
    count: Option<u64>,
    /// End after this much silence, with status 1 if --count was not reached
    #[arg(long, value_name = "D", value_parser = units::duration)]
    timeout: Option<Duration>,
    /// Print one object a line: {"parts": [...]} for a message, {"lost": N} for a gap
    #[arg(long)]
    json: bool,
    /// How messages are written. Lines show control characters as escapes
    #[arg(long, default_value = "lines", ignore_case = true, conflicts_with = "json")]
    framing: Framing,
    #[command(flatten)]
    pub(crate) at: Attachment,
}

type Out = BufWriter<File>;

impl Subscribe {
    pub(crate) fn run(self, stop: &Stop) -> Outcome {
        let format = Format::choose(self.json, self.framing)?;
        self.at.multicast.warn_of_other_end(GroupUse { sends: false, receives: true });
        let mut out = BufWriter::with_capacity(
            BUFFER,
            File::from(io::stdout().as_fd().try_clone_to_owned()?),
        );
        match self.at.node_options()? {
            Some(options) => self.as_node(options, format, &mut out, stop),
            None => self.as_socket(format, &mut out, stop),
        }
    }

    fn as_socket(&self, format: Format, out: &mut Out, stop: &Stop) -> Outcome {
        let worker = ("--worker-group", self.worker_group.is_some());
        needs_cluster(self.matching.flags().into_iter().chain([worker]).chain(self.past.flags()))?;
        let place = self.at.place();
        let Attachment { tuning, .. } = &self.at;
        let mut subscriber =
            Subscriber::with_options(tuning.with_overflow(self.at.socket_options()?))?;
        let exporter = self.at.monitoring.export()?;
        exporter.add_socket("sub", subscriber.monitor()?);
        let events = notices::watch(subscriber.monitor()?, tuning.verbose)?;
        self.topics().try_for_each(|prefix| subscriber.subscribe(prefix.as_bytes()))?;
        place.attach(
            |endpoint| subscriber.bind(endpoint),
            |endpoint| subscriber.connect(endpoint),
        )?;
        if tuning.verbose {
            inform!("subscribed");
        }
        let printed = self.print(&mut subscriber, format, out, stop);
        let flushed = out.flush();
        subscriber.close()?;
        let _ = events.join();
        printed.and(flushed.map_err(Failure::from))
    }

    fn as_node(&self, options: NodeOptions, format: Format, out: &mut Out, stop: &Stop) -> Outcome {
        let filters = self
            .topics()
            .map(|topic| self.matching.node_filter(topic))
            .collect::<Outcome<Vec<_>>>()?;
        if self.worker_group.is_some() && filters.len() > 1 {
            return Err(Failure::Usage("--worker-group takes one --topic".into()));
        }
        let _claim = self.past.claim()?;
        let start = self.past.start()?;
        let node = Node::with_options(options)?;
        let exporter = self.at.monitoring.export()?;
        exporter.add_node("sub", node.clone());
        let events = notices::watch_node(inner::passive_monitor(&node)?, self.at.tuning.verbose)?;
        let mut receiver = match (start, &self.worker_group) {
            (Some(start), _) => node.catch_up_with(filters, start, ReceiverOptions::new())?,
            (None, Some(group)) => {
                let options = ReceiverOptions::new().worker_group(group)?;
                node.receiver_with(filters[0].clone(), options)?
            }
            (None, None) => filters
                .into_iter()
                .try_for_each(|filter| node.register_sub(filter))
                .and(node.default_receiver())?,
        };
        let mut saver = self.past.saver();
        saver.save(&receiver)?;
        if self.at.tuning.verbose {
            inform!("subscribed as {}", node.info()?);
        }
        let printed = self.print_deliveries(&mut receiver, &mut saver, (format, out), stop);
        // What could not be written out stays out of the position.
        let flushed = out.flush().map_err(Failure::from).and_then(|()| Ok(saver.save(&receiver)?));
        node.close()?;
        let _ = events.join();
        flushed.and(printed)
    }

    fn topics(&self) -> impl Iterator<Item = &OsStr> {
        self.topic
            .iter()
            .map(OsString::as_os_str)
            .chain(self.topic.is_empty().then_some(OsStr::new("")))
    }

    fn print(
        &self,
        subscriber: &mut Subscriber,
        format: Format,
        out: &mut Out,
        stop: &Stop,
    ) -> Outcome {
        let watched = 2 + usize::from(output::is_pipe()?);
        let mut printed = 0;
        while self.count != Some(printed) {
            stop.check()?;
            match subscriber.try_recv()? {
                Some(Received::Message(message)) => {
                    format.message(out, message)?;
                    printed += 1;
                }
                Some(Received::Gap(gap)) => format.gap(out, gap)?,
                None => {
                    out.flush()?;
                    let mut items =
                        [subscriber.readable(), stop.poll_item(), PollItem::fd(out.get_ref())];
                    match poll(&mut items[..watched], self.timeout)? {
                        ready if ready.is_empty() => return self.after_silence(printed),
                        ready if ready.contains(2) => return Err(Failure::Stopped),
                        _ => {}
                    }
                }
            }
        }
        Ok(())
    }

    fn print_deliveries(
        &self,
        receiver: &mut Receiver,
        saver: &mut Saver<'_>,
        (format, out): (Format, &mut Out),
        stop: &Stop,
    ) -> Outcome {
        let mut printed = 0;
        while self.count != Some(printed) {
            stop.check()?;
            if printed % 64 == 0 && saver.is_due() {
                out.flush()?;
                saver.save(receiver)?;
            }
            let mut next = receiver.try_recv()?;
            if next.is_none() {
                out.flush()?;
                next = stop.within(self.timeout, |timeout| {
                    if saver.is_due() {
                        saver.save(receiver)?;
                    }
                    match receiver.recv_timeout(timeout) {
                        Err(Error::Timeout) => output::check_reader().and(Err(Error::Timeout)),
                        result => result,
                    }
                })?;
            }
            let Some(delivery) = next else { return self.after_silence(printed) };
            format.delivery(out, &delivery).inspect_err(|_| saver.give_up())?;
            saver.on_delivery();
            if self.worker_group.is_some() {
                out.flush()?;
                receiver.done()?;
            }
            printed += u64::from(matches!(delivery, Delivery::Message(_)));
        }
        Ok(())
    }

    fn after_silence(&self, printed: u64) -> Outcome {
        let Some((count, timeout)) = self.count.zip(self.timeout) else { return Ok(()) };
        let timeout = humantime::format_duration(timeout);
        Err(Failure::Runtime(format!(
            "got {printed} of {count} messages, and then nothing for {timeout}"
        )))
    }
}
