//! The course of one scene: calm, faults, recovery, and at the end the reckoning.

use std::sync::OnceLock;
use std::thread;
use std::time::Duration;

use fanwire_testkit::Lab;

use crate::check::{Totals, Trend, Usage, Verdict};
use crate::fault::{Deck, Fault, Kind, Signs, Tally};
use crate::scene::{Role, Scene};
use crate::talk::{Command, now};
use crate::troupe::Troupe;

const STEP: Duration = Duration::from_millis(100);
const SAMPLE_EVERY: Duration = Duration::from_millis(400);
/// The calm at the start and at the end, which gives even a short run its samples.
const CALM: Duration = Duration::from_millis(2500);
/// For streams to flow again. TCP can be 13 s from its next try when a long cut ends.
const PATIENCE: Duration = Duration::from_secs(30);
/// How long after a fault has ended a connection may still die of it.
const AFTERMATH: Duration = Duration::from_secs(3);
/// A brief fault that a busy machine has drawn out beyond this is brief no more.
const BRIEF: Duration = Duration::from_secs(2);
/// Nodes publish at full speed for this long, before the first episode and after every few.
const SPELL: Duration = Duration::from_secs(1);
const EPISODES_BETWEEN_SPELLS: u32 = 4;
/// A shorter run does not fill all windows and histories in its first quarter.
pub(crate) const WARMED_UP: Duration = Duration::from_secs(300);

/// What all scenes share.
#[derive(Debug)]
pub(crate) struct Run {
    pub(crate) duration: Duration,
    pub(crate) seed: u64,
    pub(crate) load: u32,
    pub(crate) verbose: bool,
    /// The first broken invariant, which ends all scenes.
    pub(crate) failure: OnceLock<String>,
}

#[derive(Debug)]
pub(crate) struct Outcome {
    pub(crate) scene: Scene,
    pub(crate) totals: Totals,
    pub(crate) tally: Tally,
    /// The longest from the end of a fault until all streams were up to date.
    pub(crate) recovery: Duration,
    /// Of the places that were never killed.
    pub(crate) trends: Vec<(usize, Trend)>,
}

#[derive(Debug)]
struct Director<'a> {
    run: &'a Run,
    scene: Scene,
    troupe: Troupe,
    tally: Tally,
    recovery: Duration,
    /// Each has a figure for each place.
    samples: Vec<Vec<Usage>>,
    trends: Vec<(usize, Trend)>,
}

/// Plays a scene to its end, or until it or another has failed.
pub(crate) fn play(lab: &Lab, run: &Run, scene: Scene) -> Outcome {
    let troupe = Troupe::new(lab, scene, run.load, run.verbose);
    let (tally, recovery, samples, trends) = Default::default();
    let mut director = Director { run, scene, troupe, tally, recovery, samples, trends };
    if let Err(why) = director.play() {
        run.failure.get_or_init(|| format!("{scene}: {why}\n{}", director.troupe.journal.recall()));
    }
    let Director { troupe, tally, recovery, trends, .. } = director;
    Outcome { scene, totals: troupe.books.close(), tally, recovery, trends }
}

impl Director<'_> {
    fn play(&mut self) -> Verdict {
        for publishers in [false, true] {
            let places = self.scene.places(|role| Role::publishes(role) == publishers);
            places.into_iter().for_each(|place| self.troupe.start(place));
            self.wait_for(|troupe| {
                troupe.is_ready().then_some(()).ok_or("a member does not start".into())
            })?;
        }
        self.wait_for_flow()?;
        self.run_at_full_speed()?;
        let (mut deck, end) = (Deck::new(self.scene, self.run.seed), now() + self.run.duration);
        self.rest(CALM)?;
        for episode in 1.. {
            let (pause, faults) = deck.deal();
            let length = faults.iter().map(|fault| fault.delay + fault.length).max();
            if !self.tally.0.is_empty() && now() + length.unwrap_or_default() > end {
                break;
            }
            self.suffer(&faults)?;
            if episode % EPISODES_BETWEEN_SPELLS == 0 {
                self.run_at_full_speed()?;
            }
            self.rest(pause)?;
        }
        self.rest(end.saturating_sub(now()).max(CALM))?;
        self.reckon()
    }

    /// A spell in which nodes publish all that they can, until all streams are up to date again.
    fn run_at_full_speed(&mut self) -> Verdict {
        if !self.scene.has_nodes() {
            return Ok(());
        }
        self.troupe.journal.fault("a spell at full speed begins".into());
        self.troupe.books.bursts_until = Duration::MAX;
        self.troupe.tell_publishers(Command::FullSpeed(true));
        self.pass_until(now() + SPELL)?;
        self.troupe.tell_publishers(Command::FullSpeed(false));
        self.troupe.journal.fault("the spell at full speed ends".into());
        self.troupe.books.bursts_until = now() + AFTERMATH;
        self.wait_for_flow()
    }

    /// One episode, until all streams flow again.
    fn suffer(&mut self, faults: &[Fault]) -> Verdict {
        let (start, gaps) = (now(), self.troupe.books.counted_gaps);
        (self.troupe.signs, self.troupe.books.silence) = Default::default();
        let cues = faults.iter().enumerate().flat_map(|(index, fault)| {
            [(fault.delay, false, index), (fault.delay + fault.length, true, index)]
        });
        let mut cues = Vec::from_iter(cues);
        cues.sort();
        // TCP's pauses between tries can add two mild faults up to a long silence.
        let add_up = faults.iter().filter(|fault| fault.kind != Kind::Stall).count() > 1;
        let mut struck = vec![start; faults.len()];
        for (time, is_end, index) in cues {
            let Fault { kind, place, length, .. } = faults[index];
            self.pass_until(if is_end { struck[index] + length } else { start + time })?;
            if is_end {
                self.troupe.mend(kind, place);
            } else {
                self.troupe.strike(kind, place);
                struck[index] = now();
            }
            let (books, role) = (&mut self.troupe.books, self.scene.cast()[place].role);
            let until = if is_end { now() + AFTERMATH } else { Duration::MAX };
            let is_drawn_out =
                kind.is_brief() && is_end && now() > start + faults[index].delay + BRIEF;
            let is_survivable = self.scene.is_multicast() || !add_up;
            // A subscriber that is killed has no stream left to break.
            if kind == Kind::Stall {
                books.bursts_until = until;
            } else if (kind.may_break(self.scene) || is_drawn_out || !is_survivable)
                && !(kind == Kind::Kill && role.subscribes())
            {
                // A fault of the network strikes the victim's whole host.
                let cast = self.scene.cast();
                for (other, part) in cast.iter().enumerate() {
                    if other == place || (kind.is_network() && part.host == cast[place].host) {
                        books.may_break_until[other] = until;
                    }
                }
            }
        }
        let mended = now();
        self.wait_for_flow()?;
        self.recovery = self.recovery.max(now() - mended);
        let Troupe { books, signs, .. } = &self.troupe;
        let signs =
            Signs { silence: books.silence, counted_gap: books.counted_gaps > gaps, ..*signs };
        faults.iter().for_each(|fault| self.tally.count(fault.kind, signs));
        Ok(())
    }

    fn reckon(&mut self) -> Verdict {
        self.wait_for_flow()?;
        self.troupe.tell_publishers(Command::Finish);
        self.wait_for(|troupe| troupe.books.is_settled())?;
        for (place, _) in self.scene.cast().iter().enumerate().filter(|(_, part)| !part.is_mortal) {
            let samples = Vec::from_iter(self.samples.iter().map(|sample| sample[place]));
            self.trends.push((place, Trend::of(&samples)));
        }
        self.trends.iter().try_for_each(|(place, trend)| {
            let verdict = trend.is_flat(self.run.duration >= WARMED_UP);
            verdict.map_err(|why| format!("{why}; at {}", self.scene.name_of(*place)))
        })
    }

    fn rest(&mut self, length: Duration) -> Verdict {
        for _ in 0..length.div_duration_f64(SAMPLE_EVERY) as u32 {
            self.pass_until(now() + SAMPLE_EVERY)?;
            self.samples.push(self.troupe.measure()?);
        }
        Ok(())
    }

    fn wait_for_flow(&mut self) -> Verdict {
        let since = now();
        self.wait_for(|troupe| troupe.books.is_flowing(since))
    }

    fn wait_for(&mut self, condition: impl Fn(&Troupe) -> Verdict) -> Verdict {
        let deadline = now() + PATIENCE;
        while let Err(why) = condition(&self.troupe) {
            self.pass_until(now() + STEP)?;
            self.troupe.measure()?;
            if now() > deadline {
                return Err(format!("{why}, after {PATIENCE:?}"));
            }
        }
        Ok(())
    }

    fn pass_until(&mut self, time: Duration) -> Verdict {
        while let Some(left) = time.checked_sub(now()) {
            thread::sleep(left.min(STEP));
            self.troupe.listen()?;
        }
        self.run.failure.get().map_or(Ok(()), |_| Err("another scene has failed".into()))
    }
}
