//! The processes of one run: starting them in order, hearing from them, and ending them.

use std::io::{self, BufRead, BufReader};
use std::ops::Range;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::{Duration, Instant};
use std::{env, iter};

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::clock::{self, Meter};
use super::plan::{Route, Run};
use super::protocol::{self, Measured, Order, Part};
use super::topic::Topic;
use crate::bench::stream::SILENCE;
use crate::failure::{Failure, Outcome};
use crate::limits::spawn;
use crate::settings::loopback_group;
use crate::stop::{GLANCE, Stop};

/// The time that the workers have to learn of the start.
const LEAD: Duration = Duration::from_millis(20);
/// Longer than a worker's own patience, since a worker can say what it was waiting for.
const PATIENCE: Duration = SILENCE.saturating_add(Duration::from_secs(5));

/// A worker's index, and a line of its output or the end of that.
type Heard = (usize, Option<String>);

pub(super) struct Results {
    pub(super) workers: Vec<Measured>,
    /// Of one core, with the workers' share.
    pub(super) machine_cpu_percent: Option<f64>,
}

pub(super) fn conduct(run: &Run, topic: &Topic, stop: &Stop) -> Outcome<Results> {
    let (ears, heard) = mpsc::channel();
    let mut crew = Crew { run, topic: topic.on(run.route), stop, workers: Vec::new(), ears, heard };
    let mut endpoints = match run.route {
        Route::Direct => Vec::new(),
        Route::Broker => crew.hire([Part::Broker], &[])?,
        Route::Multicast => vec![loopback_group()?],
    };
    // Publishers come last, so that on every route they find their subscribers at the first try.
    endpoints.extend(crew.hire(iter::repeat_n(Part::Subscriber, run.subscribers), &endpoints)?);
    crew.hire((0..run.publishers).map(Part::Publisher), &endpoints)?;

    let start = clock::now() + LEAD;
    crew.workers.iter_mut().for_each(|worker| worker.tell(&start));
    let meter = Meter::of_machine(run, start)?;
    let workers = crew.answers(0..crew.workers.len(), run.warm_up() + run.length() + PATIENCE)?;
    Ok(Results { workers, machine_cpu_percent: meter.and_then(Meter::percent) })
}

struct Crew<'a> {
    run: &'a Run,
    topic: &'a str,
    stop: &'a Stop,
    workers: Vec<Worker>,
    ears: Sender<Heard>,
    heard: Receiver<Heard>,
}

impl Crew<'_> {
    /// Starts workers, waits until they are ready, and returns the endpoints that they have bound.
    fn hire(
        &mut self,
        parts: impl IntoIterator<Item = Part>,
        endpoints: &[String],
    ) -> Outcome<Vec<String>> {
        let first = self.workers.len();
        for part in parts {
            let worker = Worker::start(part, self.workers.len(), self.ears.clone())
                .map_err(|error| Failure::Runtime(format!("{part} cannot be started: {error}")))?;
            let (topic, endpoints) = (self.topic.into(), endpoints.into());
            self.workers.push_mut(worker).tell(&Order { part, run: *self.run, topic, endpoints });
        }
        let bound: Vec<Option<String>> = self.answers(first..self.workers.len(), PATIENCE)?;
        Ok(bound.into_iter().flatten().collect())
    }

    /// One line from each of these workers. It fails as soon as any worker at all has ended.
    fn answers<T: DeserializeOwned>(
        &mut self,
        from: Range<usize>,
        limit: Duration,
    ) -> Outcome<Vec<T>> {
        let (start, mut awaited, mut answers) = (Instant::now(), Vec::from_iter(from), Vec::new());
        while let Some(&first) = awaited.first() {
            let heard = self.heard.recv_timeout(GLANCE);
            self.stop.check()?;
            match heard {
                Ok((index, Some(line))) => {
                    awaited.retain(|&other| other != index);
                    answers.push(protocol::parse(&line)?);
                }
                Ok((index, None)) => return Err(self.workers[index].last_words()?),
                Err(_) if start.elapsed() < limit => {}
                Err(_) => {
                    let (part, seconds) = (self.workers[first].part, limit.as_secs());
                    return Err(Failure::Runtime(format!("{part} was not done in {seconds} s")));
                }
            }
        }
        Ok(answers)
    }
}

impl Drop for Crew<'_> {
    fn drop(&mut self) {
        // Closing in good order takes up to a second, and there is nothing left to deliver.
        self.workers.iter_mut().for_each(|worker| drop(worker.child.kill()));
        self.workers.iter_mut().for_each(|worker| drop(worker.child.wait()));
    }
}

struct Worker {
    part: Part,
    child: Child,
}

impl Worker {
    fn start(part: Part, index: usize, ears: Sender<Heard>) -> io::Result<Self> {
        let mut command = Command::new(env::current_exe()?);
        command.args(["bench", "worker"]);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        // Ctrl-C is for the command alone, which would take a worker's end for a failure.
        let mut child = command.process_group(0).spawn()?;
        let output = BufReader::new(child.stdout.take().expect("its output is piped"));
        // If the thread cannot be started, dropping the worker's input ends it.
        spawn(move || {
            let lines = output.lines().map_while(Result::ok).map(Some);
            lines.chain([None]).try_for_each(|line| ears.send((index, line)))
        })?;
        Ok(Self { part, child })
    }

    fn tell(&mut self, value: &impl Serialize) {
        // If it has gone, the end of its output tells so.
        let _ = protocol::write(self.child.stdin.as_mut().expect("its input is piped"), value);
    }

    /// Why it has ended.
    fn last_words(&mut self) -> io::Result<Failure> {
        let said = io::read_to_string(self.child.stderr.take().expect("its errors are piped"))?;
        let (part, status) = (self.part, self.child.wait()?);
        Ok(Failure::Runtime(match said.rsplit_once("fanwire: error: ") {
            Some((_, error)) => format!("{part}: {}", error.trim()),
            None => format!("{part} ended with {status} {said}").trim().into(),
        }))
    }
}
