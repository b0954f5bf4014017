//! Carries out one run: starts its workers in order, collects their results, and ends them.

use std::ops::Range;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::{Duration, Instant};
use std::{env, io, iter};

use fanwire_workload::clock;
use fanwire_workload::worker::{RecvError, Signal, Stderr, Worker};
use serde::de::DeserializeOwned;

use super::cpu::Meter;
use super::plan::{Route, Run};
use super::protocol::{self, Job, Measured, Role};
use super::topic::Topic;
use crate::bench::spawn::spawn_worker;
use crate::bench::stream::SILENCE;
use crate::failure::{Failure, Outcome};
use crate::settings::loopback_group;
use crate::stop::{SIGNAL_POLL_PERIOD, Stop};

/// How far in the future a run starts, so that every worker learns the time of the start before it comes.
const START_DELAY: Duration = Duration::from_millis(20);
/// This is longer than a worker's own timeout, because a worker that gives up can say what it was waiting for.
const WORKER_TIMEOUT: Duration = SILENCE.saturating_add(Duration::from_secs(5));

pub(super) struct Results {
    pub(super) workers: Vec<Measured>,
    /// The use of the whole machine, including the workers, as a percentage of one core.
    pub(super) machine_cpu_percent: Option<f64>,
}

pub(super) fn execute(run: &Run, topic: &Topic, stop: &Stop) -> Outcome<Results> {
    let mut workers = Workers { run, topic: topic.on(run.route), stop, running: Vec::new() };
    let mut endpoints = match run.route {
        Route::Direct => Vec::new(),
        Route::Broker => workers.start([Role::Broker], &[])?,
        Route::Multicast => vec![loopback_group()?],
    };
    // Publishers come last, so that on every route they find their subscribers at the first try.
    endpoints.extend(workers.start(iter::repeat_n(Role::Subscriber, run.subscribers), &endpoints)?);
    workers.start((0..run.publishers).map(Role::Publisher), &endpoints)?;

    let start = clock::now() + START_DELAY;
    for (_, worker) in &mut workers.running {
        worker.send(&start);
    }
    let meter = Meter::of_machine(run, start)?;
    let timeout = run.warm_up() + run.length() + WORKER_TIMEOUT;
    let measured = workers.answers(0..workers.running.len(), timeout)?;
    Ok(Results { workers: measured, machine_cpu_percent: meter.and_then(Meter::percent) })
}

/// The processes of one run. Dropping this kills them.
struct Workers<'a> {
    run: &'a Run,
    topic: &'a str,
    stop: &'a Stop,
    running: Vec<(Role, Worker)>,
}

impl Workers<'_> {
    /// Starts a worker for each role, waits until they are ready, and returns the endpoints that they have bound.
    fn start(
        &mut self,
        roles: impl IntoIterator<Item = Role>,
        endpoints: &[String],
    ) -> Outcome<Vec<String>> {
        let first = self.running.len();
        for role in roles {
            let mut worker = spawn()
                .map_err(|error| Failure::Runtime(format!("{role} cannot be started: {error}")))?;
            worker.send(&Job {
                role,
                run: *self.run,
                topic: self.topic.into(),
                endpoints: endpoints.into(),
            });
            self.running.push((role, worker));
        }
        let bound: Vec<Option<String>> = self.answers(first..self.running.len(), WORKER_TIMEOUT)?;
        Ok(bound.into_iter().flatten().collect())
    }

    /// Receives one message from each of these workers. It fails if any worker of the run ends meanwhile.
    fn answers<T: DeserializeOwned>(
        &mut self,
        indexes: Range<usize>,
        timeout: Duration,
    ) -> Outcome<Vec<T>> {
        let start = Instant::now();
        let mut answers = Vec::new();
        while answers.len() < indexes.len() {
            let (role, worker) = &mut self.running[indexes.start + answers.len()];
            let role = *role;
            let received = worker.recv(SIGNAL_POLL_PERIOD);
            self.stop.check()?;
            self.check_all_running()?;
            match received {
                Ok(answer) => answers.push(answer),
                Err(RecvError::Timeout) if start.elapsed() < timeout => {}
                Err(RecvError::Timeout) => {
                    let seconds = timeout.as_secs();
                    return Err(Failure::Runtime(format!("{role} was not done in {seconds} s")));
                }
                Err(error) => return Err(protocol::misunderstanding(error)),
            }
        }
        Ok(answers)
    }

    /// Fails with the error of the worker that ended first, since that may have made the others fail.
    fn check_all_running(&mut self) -> Outcome {
        let ended = self.running.iter_mut().filter(|(_, worker)| worker.ended_at().is_some());
        let Some((role, worker)) = ended.min_by_key(|(_, worker)| worker.ended_at()) else {
            return Ok(());
        };
        let exit = worker.wait()?;
        Err(Failure::Runtime(match exit.stderr.rsplit_once("fanwire: error: ") {
            Some((_, error)) => format!("{role}: {}", error.trim()),
            None => format!("{role} ended with {} {}", exit.status, exit.stderr).trim().into(),
        }))
    }
}

impl Drop for Workers<'_> {
    fn drop(&mut self) {
        // An orderly close takes up to a second, and nothing is left to deliver. All workers get the
        // signal before the first is waited for, so that they exit side by side.
        for (_, worker) in &mut self.running {
            let _ = worker.signal(Signal::KILL);
        }
    }
}

fn spawn() -> io::Result<Worker> {
    let mut command = Command::new(env::current_exe()?);
    // A process group of its own keeps Ctrl-C from the worker, whose exit would look like a failed run.
    command.args(["bench", "worker"]).process_group(0);
    spawn_worker(&mut command, Stderr::Capture)
}
