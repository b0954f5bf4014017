//! Takes messages from a node or a plain socket to the writer.

use std::path::Path;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant, SystemTime};

use fanwire_node::{Delivery, Node, NodeOptions, Receiver, TopicFilter, inner};
use fanwire_node_proto::catch_up::{Start, nanos};
use fanwire_node_proto::delivery::Loss;
use fanwire_socket::types::Subscriber;
use fanwire_socket::{Error, Received};

use super::downtime::Downtime;
use super::serving::serve;
use super::writer::Writer;
use super::{Notice, RecordOptions, Totals};
use crate::mapping::{Gap, Preamble};

/// The clock is read once for so many messages.
const BATCH: usize = 256;
/// A recorder that has nothing to do looks this often whether its server waits for it.
const IDLE_PERIOD: Duration = Duration::from_millis(10);
/// A recorder that is told to stop goes on for at most this long with what has arrived.
const DRAINING: Duration = Duration::from_secs(1);
/// A recorder in a cluster notes that it runs at this age, and then whenever its age has doubled. So a node that has started
/// after the last message can be a witness of the next downtime too.
const FIRST_SIGN_OF_LIFE: Duration = Duration::from_millis(250);

/// Writes a recording. Open its folder, give it a source, and call [`Self::run`].
#[derive(Debug)]
pub struct Recorder {
    writer: Writer,
    filters: Vec<TopicFilter>,
    /// What earlier runs have left, if there were any.
    earlier: Option<Preamble>,
    source: Option<Source>,
    downtime: Option<Downtime>,
}

#[derive(Debug)]
enum Source {
    Node(Node, Receiver),
    Socket(Subscriber),
}

impl Recorder {
    /// Locks a folder, mends what a crash has left there, and begins a file. A node records the topics of these `filters`.
    pub fn open(
        folder: &Path,
        filters: Vec<TopicFilter>,
        options: RecordOptions,
    ) -> Result<Self, Error> {
        let line = |filter: &TopicFilter| {
            let kind = match filter {
                _ if filter.is_prefix() => "prefix",
                _ if filter.is_pattern() => "pattern",
                _ => "topic",
            };
            format!("{kind} {}\n", filter.as_str())
        };
        let mut lines = Vec::from_iter(filters.iter().map(line));
        lines.sort_unstable();
        let (writer, earlier) = Writer::open(folder, lines.concat(), options)?;
        Ok(Self { writer, filters, earlier, source: None, downtime: None })
    }

    /// Joins a cluster, to record it and to serve the recording there. Returns the node, for its events and counters.
    pub fn join(&mut self, options: NodeOptions) -> Result<Node, Error> {
        let options = inner::for_recorder(options);
        let node = Node::with_options(options.clone())?;
        let server = serve(&node, Arc::clone(&self.writer.shared), self.filters.clone())?;
        let start =
            self.earlier.as_ref().map_or(Start::Now, |it| Start::Restart(it.position.clone()));
        let receiver = inner::catch_up(&node, &self.filters, start)?;
        if let Some(last) = self.earlier.take() {
            self.downtime =
                Some(Downtime::new((node.clone(), options), self.filters.clone(), &last)?);
        }
        thread::Builder::new().name("fanwire-serve".into()).spawn(server)?;
        self.source = Some(Source::Node(node.clone(), receiver));
        Ok(node)
    }

    /// Records a plain socket. Nobody can tell what that has missed since an earlier run, so that is a gap.
    pub fn attach(&mut self, subscriber: Subscriber) {
        if self.earlier.take().is_some() {
            self.writer.gap(&Gap::unknown(nanos(SystemTime::now())));
            self.writer.notices.push(Notice::Gap(
                "messages may have been sent since the recorder last ran".into(),
            ));
        }
        self.source = Some(Source::Socket(subscriber));
    }

    /// Records until `is_stopped` returns true, or `most` messages have come. Then it finishes the file.
    pub fn run(
        mut self,
        most: Option<u64>,
        is_stopped: impl Fn() -> bool,
        mut notify: impl FnMut(Notice),
    ) -> Result<Totals, Error> {
        let (mut left, mut stopped, mut timeout) = (most.unwrap_or(u64::MAX), None, Duration::ZERO);
        let (start, mut next_sign) = (Instant::now(), FIRST_SIGN_OF_LIFE);
        let outcome = loop {
            let before = Instant::now();
            let is_idle = match self.take_batch(&mut left, timeout) {
                Ok(()) => false,
                Err(Error::Timeout) => true,
                Err(error) => break Err(error),
            };
            let (is_live, is_withholding) = match &self.source {
                Some(Source::Node(_, receiver)) => {
                    (inner::is_live(receiver), inner::is_withholding(receiver))
                }
                _ => (true, false),
            };
            if let Some(downtime) = self.downtime.take_if(|it| it.is_known(is_live, before)) {
                downtime.settle(&mut self.writer);
            }
            // A receiver must not take the recording for complete while a gap may be due.
            let is_complete = is_idle && !is_withholding && self.downtime.is_none();
            if is_complete
                && before >= start + next_sign
                && matches!(self.source, Some(Source::Node(..)))
            {
                next_sign = 2 * (before - start);
                self.writer.gap(&Gap::sign_of_life(nanos(SystemTime::now())));
            }
            if let Err(error) = self.writer.tick(is_complete, before) {
                break Err(error.into());
            }
            self.writer.notices.drain(..).for_each(&mut notify);
            timeout = if is_idle { IDLE_PERIOD } else { Duration::ZERO };
            // Publishers count what the receiver withholds as delivered, so the recorder stops only after that has come.
            stopped = stopped.or((is_stopped() && !is_withholding).then_some(before));
            let is_drained = is_idle && is_live;
            if left == 0
                || stopped.is_some_and(|stopped| {
                    (is_drained && before > stopped) || before >= stopped + DRAINING
                })
            {
                break Ok(());
            }
        };
        if let Some(downtime) = self.downtime.filter(|downtime| !downtime.has_fetched()) {
            downtime.settle(&mut self.writer);
        }
        let closed = match self.source {
            Some(Source::Node(node, _)) => Some(thread::Builder::new().spawn(move || node.close())),
            _ => None,
        };
        let totals = self.writer.close(&mut notify);
        closed.and_then(Result::ok).map(thread::JoinHandle::join);
        outcome.and(Ok(totals?))
    }

    /// Gives the writer some entries. It fails with a timeout if it has found no further one.
    fn take_batch(&mut self, left: &mut u64, mut timeout: Duration) -> Result<(), Error> {
        let (writer, mut now) = (&mut self.writer, None);
        for _ in 0..BATCH {
            let timeout = std::mem::take(&mut timeout);
            let gap = match self.source.as_mut().filter(|_| *left > 0).ok_or(Error::Timeout)? {
                Source::Node(_, receiver) => {
                    let entry = inner::recv_entry(receiver, timeout)?;
                    if let Some(downtime) = &mut self.downtime {
                        let publisher = match &entry.delivery {
                            Delivery::Message(message) => message.publisher(),
                            Delivery::Gap(gap) => gap.publisher(),
                        };
                        downtime.on_entry(publisher, entry.logged);
                    }
                    match &entry.delivery {
                        Delivery::Message(message) => {
                            writer.message(message, entry.logged);
                            None
                        }
                        Delivery::Gap(gap) => Some(Gap::of(gap, entry.logged)),
                    }
                }
                Source::Socket(subscriber) => {
                    let received = subscriber.recv_timeout(timeout)?;
                    let logged = *now.get_or_insert_with(|| nanos(SystemTime::now()));
                    match received {
                        Received::Message(message) => {
                            writer.plain_message(
                                &message.parts().collect::<smallvec::SmallVec<[_; 4]>>(),
                                logged,
                            );
                            None
                        }
                        Received::Gap(gap) => {
                            let loss = gap.lost().map_or(Loss::UNKNOWN, Loss::exactly);
                            Some(Gap {
                                loss,
                                is_upper_bound: gap.is_upper_bound(),
                                logged,
                                ..Gap::default()
                            })
                        }
                    }
                }
            };
            let Some(gap) = gap else {
                *left -= 1;
                continue;
            };
            writer.gap(&gap);
            writer.notices.extend(gap.loss.is_gap().then(|| Notice::Gap(gap.to_string())));
        }
        Ok(())
    }
}
