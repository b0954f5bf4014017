//! Takes messages from a node or a plain socket to the writer.

use std::path::Path;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant, SystemTime};

use fanwire_node::{Delivery, Node, NodeOptions, Receiver, TopicFilter, inner};
use fanwire_node_proto::catch_up::{Start, StreamState, nanos};
use fanwire_node_proto::delivery::Loss;
use fanwire_socket::types::Subscriber;
use fanwire_socket::{Error, Received};

use super::attendance::Attendance;
use super::downtime::Membership;
use super::echoes::Finder;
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

/// Writes a recording. Open its folder, give it a source, and call [`Self::run`].
#[derive(Debug)]
pub struct Recorder {
    writer: Writer,
    filters: Vec<TopicFilter>,
    /// What earlier runs have left, if there were any.
    earlier: Option<Preamble>,
    source: Option<Source>,
}

#[derive(Debug)]
enum Source {
    Node(Node, Receiver, Box<Attendance>),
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
        Ok(Self { writer, filters, earlier, source: None })
    }

    /// Joins a cluster, to record it and to serve the recording there. Returns the node, for its events and counters.
    pub fn join(&mut self, options: NodeOptions) -> Result<Node, Error> {
        let options = inner::for_recorder(options);
        let node = Node::with_options(options.clone())?;
        let server = serve(&node, Arc::clone(&self.writer.shared), self.filters.clone())?;
        let start =
            self.earlier.as_ref().map_or(Start::Now, |it| Start::Restart(it.position.clone()));
        let receiver = inner::catch_up(&node, &self.filters, start)?;
        let membership = Membership { node: node.clone(), options, filters: self.filters.clone() };
        let attendance = Attendance::new(membership, self.earlier.take().as_ref())?;
        thread::Builder::new().name("fanwire-serve".into()).spawn(server)?;
        self.source = Some(Source::Node(node.clone(), receiver, Box::new(attendance)));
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
        let mut is_drained = false;
        let outcome = loop {
            let before = Instant::now();
            let is_idle = match self.take_batch(&mut left, timeout) {
                Ok(()) => false,
                Err(Error::Timeout) => true,
                Err(error) => break Err(error),
            };
            let (mut is_live, mut is_withholding, mut owes_gap) = (true, false, false);
            if let Some(Source::Node(_, receiver, attendance)) = &mut self.source {
                (is_live, is_withholding) =
                    (inner::is_live(receiver), inner::is_withholding(receiver));
                if let Err(error) =
                    attendance.tick(receiver, &mut self.writer, is_idle && !is_withholding, before)
                {
                    break Err(error.into());
                }
                owes_gap = attendance.owes_gap();
            }
            let is_complete = is_idle && !is_withholding && !owes_gap;
            if let Err(error) = self.writer.tick(is_complete, before) {
                break Err(error.into());
            }
            self.writer.notices.drain(..).for_each(&mut notify);
            timeout = if is_idle { IDLE_PERIOD } else { Duration::ZERO };
            // Publishers count what the receiver withholds as delivered, so the recorder stops only after that has come.
            stopped = stopped.or((is_stopped() && !is_withholding).then_some(before));
            is_drained = is_idle && is_live && left > 0;
            if left == 0
                || stopped.is_some_and(|stopped| {
                    (is_drained && before > stopped) || before >= stopped + DRAINING
                })
            {
                break Ok(());
            }
        };
        let (mut closed, mut settled) = (None, Ok(()));
        if let Some(Source::Node(node, receiver, attendance)) = &mut self.source {
            settled = attendance.close(receiver, &mut self.writer, is_drained);
            let node = node.clone();
            closed = Some(thread::Builder::new().spawn(move || node.close()));
        }
        let totals = self.writer.close(&mut notify);
        closed.and_then(Result::ok).map(thread::JoinHandle::join);
        outcome.and(Ok(settled.and(totals)?))
    }

    /// Gives the writer some entries. It fails with a timeout if it has found no further one.
    fn take_batch(&mut self, left: &mut u64, mut timeout: Duration) -> Result<(), Error> {
        let (writer, mut now) = (&mut self.writer, None);
        for _ in 0..BATCH {
            let timeout = std::mem::take(&mut timeout);
            let gap = match self.source.as_mut().filter(|_| *left > 0).ok_or(Error::Timeout)? {
                Source::Node(_, receiver, attendance) => {
                    let entry = inner::recv_entry(receiver, timeout)?;
                    attendance.on_entry(entry.logged);
                    match &entry.delivery {
                        Delivery::Message(message) => {
                            writer.message(message, entry.logged);
                            None
                        }
                        Delivery::Gap(gap) => {
                            let gap = Gap::of(gap, entry.logged);
                            if attendance.echoes.is_echo(&gap, Finder::Node) {
                                continue;
                            }
                            Some(gap)
                        }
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
            if let Some((id, _)) =
                gap.place().filter(|_| StreamState::after(gap.loss) != StreamState::Going)
            {
                writer.shared.lock().departures.add(id.publisher, gap.topic.as_str().into());
            }
            writer.gap(&gap);
            writer.notices.extend(gap.loss.is_gap().then(|| Notice::Gap(gap.to_string())));
        }
        Ok(())
    }
}
