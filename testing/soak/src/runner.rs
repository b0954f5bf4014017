//! Runs one scenario: starts it, injects episodes of faults, waits for each recovery, and makes the final checks.

use std::sync::OnceLock;
use std::thread;
use std::time::Duration;

use fanwire_testkit::Lab;
use fanwire_workload::clock::now;

use crate::check::{CheckResult, Totals, Trend, Usage};
use crate::deployment::Deployment;
use crate::fault::{Episode, Fault, FaultCounts, FaultKind, FaultSchedule, Symptoms};
use crate::protocol::Command;
use crate::scenario::{Role, Scenario};

const POLL_INTERVAL: Duration = Duration::from_millis(100);
const SAMPLE_INTERVAL: Duration = Duration::from_millis(400);
/// The time without faults at the start and at the end. It gives even a short run its samples of usage.
const QUIET_TIME: Duration = Duration::from_millis(2500);
/// How long streams may take to flow again. When a long cut ends, TCP's next retransmission can be 13 s away.
const RECOVERY_TIMEOUT: Duration = Duration::from_secs(30);
/// How long after the end of a fault a connection may still break because of it.
const AFTERMATH: Duration = Duration::from_secs(3);
/// A brief fault counts as a long one if a busy machine has made it last longer than this.
const MAX_BRIEF_FAULT: Duration = Duration::from_secs(2);
/// Nodes publish at full speed for this long, before the first episode and after every few episodes.
const FULL_SPEED_TIME: Duration = Duration::from_secs(1);
const EPISODES_BETWEEN_FULL_SPEED: u32 = 4;

/// The settings and the state that all scenarios of a run share.
#[derive(Debug)]
pub(crate) struct Run {
    pub(crate) duration: Duration,
    pub(crate) seed: u64,
    pub(crate) load: u32,
    pub(crate) verbose: bool,
    /// The first broken invariant. It ends all scenarios.
    pub(crate) failure: OnceLock<String>,
}

#[derive(Debug)]
pub(crate) struct Outcome {
    pub(crate) scenario: Scenario,
    pub(crate) totals: Totals,
    pub(crate) faults: FaultCounts,
    /// The longest time from the end of an episode until all streams were up to date.
    pub(crate) slowest_recovery: Duration,
    /// The usage of each seat that is never killed.
    pub(crate) trends: Vec<(usize, Trend)>,
}

#[derive(Debug)]
struct Runner<'a> {
    run: &'a Run,
    scenario: Scenario,
    deployment: Deployment,
    faults: FaultCounts,
    slowest_recovery: Duration,
    /// Each sample has the usage of every seat.
    samples: Vec<Vec<Usage>>,
    trends: Vec<(usize, Trend)>,
}

/// One of the two moments of a fault.
#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
enum Step {
    Inject,
    Repair,
}

/// Runs a scenario to its end, or until it or another scenario has failed.
pub(crate) fn run_scenario(lab: &Lab, run: &Run, scenario: Scenario) -> Outcome {
    let mut runner = Runner {
        run,
        scenario,
        deployment: Deployment::new(lab, scenario, run.load, run.verbose),
        faults: FaultCounts::default(),
        slowest_recovery: Duration::ZERO,
        samples: Vec::new(),
        trends: Vec::new(),
    };
    if let Err(why) = runner.execute() {
        run.failure
            .get_or_init(|| format!("{scenario}: {why}\n{}", runner.deployment.log.recent()));
    }
    let Runner { deployment, faults, slowest_recovery, trends, .. } = runner;
    Outcome { scenario, totals: deployment.checker.into_totals(), faults, slowest_recovery, trends }
}

impl Runner<'_> {
    fn execute(&mut self) -> CheckResult {
        self.start_members(|role| !role.publishes())?;
        self.start_members(Role::publishes)?;
        self.wait_for_flow()?;
        self.run_at_full_speed()?;
        let mut schedule = FaultSchedule::new(self.scenario, self.run.seed);
        let end = now() + self.run.duration;
        self.sample_usage(QUIET_TIME)?;
        for number in 1.. {
            let episode = schedule.next_episode();
            // Even the shortest run has one episode.
            if number > 1 && now() + episode.length() > end {
                break;
            }
            self.run_episode(&episode)?;
            if number % EPISODES_BETWEEN_FULL_SPEED == 0 {
                self.run_at_full_speed()?;
            }
            self.sample_usage(episode.pause_after)?;
        }
        self.sample_usage(end.saturating_sub(now()).max(QUIET_TIME))?;
        self.finish()
    }

    /// Starts the members whose role `matches`, and waits until each has reported.
    fn start_members(&mut self, matches: fn(Role) -> bool) -> CheckResult {
        for seat in self.scenario.seats_where(matches) {
            self.deployment.start(seat);
        }
        self.wait_for(Deployment::check_ready)
    }

    /// Has nodes publish as fast as they can for a moment, and waits until all streams are up to date again.
    fn run_at_full_speed(&mut self) -> CheckResult {
        if !self.scenario.has_nodes() {
            return Ok(());
        }
        self.deployment.log.fault("the publishers go to full speed");
        self.deployment.begin_burst(Command::FullSpeed);
        self.check_reports_until(now() + FULL_SPEED_TIME)?;
        self.deployment.send_to_publishers(Command::UsualPace);
        self.deployment.log.fault("the publishers return to their usual pace");
        self.wait_for_flow()
    }

    /// Injects and repairs an episode's faults, waits until all streams flow again, and counts the faults.
    fn run_episode(&mut self, episode: &Episode) -> CheckResult {
        let gaps_before = self.deployment.checker.counted_gaps;
        self.deployment.symptoms = Symptoms::default();
        self.deployment.checker.longest_pause = Duration::ZERO;

        self.inject_and_repair(episode)?;
        let repaired = now();
        self.wait_for_flow()?;
        self.slowest_recovery = self.slowest_recovery.max(now() - repaired);

        let Deployment { checker, symptoms, .. } = &self.deployment;
        let symptoms = Symptoms {
            longest_pause: checker.longest_pause,
            counted_gap: checker.counted_gaps > gaps_before,
            ..*symptoms
        };
        for fault in &episode.faults {
            self.faults.record(fault.kind, symptoms);
        }
        Ok(())
    }

    fn inject_and_repair(&mut self, episode: &Episode) -> CheckResult {
        let start = now();
        let mut steps = Vec::new();
        for (index, fault) in episode.faults.iter().enumerate() {
            steps.push((fault.delay, Step::Inject, index));
            steps.push((fault.delay + fault.length, Step::Repair, index));
        }
        steps.sort();
        // TCP waits ever longer between retransmissions, so two mild faults together can cause a long silence.
        let disruptions =
            episode.faults.iter().filter(|fault| fault.kind != FaultKind::Stall).count();
        let faults_add_up = disruptions > 1 && !self.scenario.is_multicast();
        let mut injected_at = vec![start; episode.faults.len()];
        for (_, step, index) in steps {
            let fault = episode.faults[index];
            let mut may_break = faults_add_up || fault.kind.may_break(self.scenario);
            let effects_until = match step {
                Step::Inject => {
                    self.check_reports_until(start + fault.delay)?;
                    self.deployment.inject(fault.kind, fault.seat);
                    injected_at[index] = now();
                    Duration::MAX
                }
                Step::Repair => {
                    self.check_reports_until(injected_at[index] + fault.length)?;
                    self.deployment.repair(fault.kind, fault.seat);
                    may_break |=
                        fault.kind.is_brief() && now() > start + fault.delay + MAX_BRIEF_FAULT;
                    now() + AFTERMATH
                }
            };
            if fault.kind == FaultKind::Stall {
                self.deployment.checker.stalls_until = effects_until;
            } else if may_break {
                self.allow_breaks(fault, effects_until);
            }
        }
        Ok(())
    }

    /// Allows gaps of unknown size, until the given time, in the streams that `fault` affects.
    fn allow_breaks(&mut self, fault: Fault, until: Duration) {
        let seats = self.scenario.seats();
        let victim = seats[fault.seat];
        // A subscriber that is killed has no stream left to break.
        if fault.kind == FaultKind::Kill && victim.role.subscribes() {
            return;
        }
        for (index, seat) in seats.iter().enumerate() {
            // A network fault affects every member on the victim's host.
            if index == fault.seat || (fault.kind.is_network() && seat.host == victim.host) {
                self.deployment.checker.may_break_until[index] = until;
            }
        }
    }

    /// Stops the publishers, and checks that every message is accounted for and that nothing has leaked.
    fn finish(&mut self) -> CheckResult {
        self.wait_for_flow()?;
        self.deployment.send_to_publishers(Command::Finish);
        self.wait_for(|deployment| deployment.checker.check_complete())?;
        for (index, seat) in self.scenario.seats().iter().enumerate() {
            if !seat.is_killable {
                let samples = Vec::from_iter(self.samples.iter().map(|sample| sample[index]));
                self.trends.push((index, Trend::of(&samples)));
            }
        }
        for (seat, trend) in &self.trends {
            let result = trend.check_flat(self.run.duration);
            result.map_err(|why| format!("{why}; at {}", self.scenario.name_of(*seat)))?;
        }
        Ok(())
    }

    /// Lets `duration` pass without faults, and samples the members' usage meanwhile.
    fn sample_usage(&mut self, duration: Duration) -> CheckResult {
        for _ in 0..duration.div_duration_f64(SAMPLE_INTERVAL) as u32 {
            self.check_reports_until(now() + SAMPLE_INTERVAL)?;
            self.samples.push(self.deployment.usage()?);
        }
        Ok(())
    }

    /// Waits until every stream has delivered a message that is sent from now on.
    fn wait_for_flow(&mut self) -> CheckResult {
        let since = now();
        self.wait_for(|deployment| deployment.checker.check_flowing(since))
    }

    fn wait_for(&mut self, condition: impl Fn(&Deployment) -> CheckResult) -> CheckResult {
        let deadline = now() + RECOVERY_TIMEOUT;
        while let Err(why) = condition(&self.deployment) {
            self.check_reports_until(now() + POLL_INTERVAL)?;
            if now() > deadline {
                return Err(format!("{why}, after {RECOVERY_TIMEOUT:?}"));
            }
        }
        Ok(())
    }

    /// Waits until `time`, and checks the members' reports meanwhile.
    fn check_reports_until(&mut self, time: Duration) -> CheckResult {
        while let Some(left) = time.checked_sub(now()) {
            thread::sleep(left.min(POLL_INTERVAL));
            self.deployment.check_reports()?;
        }
        match self.run.failure.get() {
            Some(_) => Err("another scenario has failed".into()),
            None => Ok(()),
        }
    }
}
