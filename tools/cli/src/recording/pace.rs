//! Keeps a replay to the times of its recording, and shows how far it has come.

use std::thread;
use std::time::{Duration, Instant, SystemTime};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use crate::failure::Outcome;
use crate::moment;
use crate::stop::{SIGNAL_POLL_PERIOD, Stop};

/// How much faster than it was recorded a recording is played. With `None`, it is played as fast as it is taken.
#[derive(Debug, Clone, Copy)]
pub(super) struct Speed(Option<f64>);

/// The clock of one pass through a recording.
pub(super) struct Pace {
    speed: Speed,
    /// The first entry's time, and when that was played.
    origin: Option<(SystemTime, Instant)>,
    /// The latest time that has been played.
    reached: SystemTime,
    /// The bar is drawn only on a terminal.
    bar: ProgressBar,
    start: SystemTime,
    next_drawing: Instant,
}

impl Speed {
    pub(super) fn parse(text: &str) -> Result<Self, String> {
        match &*text.trim().to_ascii_lowercase() {
            "max" => Ok(Self(None)),
            factor => match factor.trim_end_matches('x').parse::<f64>() {
                Ok(factor) if (1e-6..=1e12).contains(&factor) => Ok(Self(Some(factor))),
                _ => Err("expected max, or a factor above 0 such as 0.5 or 10".into()),
            },
        }
    }
}

impl Pace {
    pub(super) fn new(speed: Speed, (start, end): (SystemTime, SystemTime)) -> Self {
        let style = ProgressStyle::with_template("{wide_bar:.cyan/blue} {percent:>3}% {msg}");
        let style = style.expect("the template is valid").progress_chars("━╸─");
        let length = end.duration_since(start).unwrap_or_default().as_micros() as u64;
        let bar = ProgressBar::new(length).with_style(style).with_finish(ProgressFinish::AndClear);
        Self {
            speed,
            origin: None,
            reached: SystemTime::UNIX_EPOCH,
            bar,
            start,
            next_drawing: Instant::now(),
        }
    }

    /// Waits until what was recorded at `time` is due.
    #[inline]
    pub(super) fn wait_for(&mut self, time: SystemTime, stop: &Stop) -> Outcome {
        if time <= self.reached && self.origin.is_some() {
            return stop.check();
        }
        self.reached = time;
        let (first, began) = *self.origin.get_or_insert_with(|| (time, Instant::now()));
        let recorded = time.duration_since(first).unwrap_or_default();
        let due = self.speed.0.map_or(Duration::ZERO, |factor| recorded.div_f64(factor));
        loop {
            stop.check()?;
            let now = Instant::now();
            let left = due.saturating_sub(now - began);
            if now >= self.next_drawing {
                self.next_drawing = now + SIGNAL_POLL_PERIOD / 2;
                let shown = time - left.mul_f64(self.speed.0.unwrap_or(0.0)).min(recorded);
                self.bar.set_message(moment::show(shown));
                self.bar.set_position(
                    shown.duration_since(self.start).unwrap_or_default().as_micros() as u64,
                );
            }
            if left.is_zero() {
                return Ok(());
            }
            thread::sleep(left.min(SIGNAL_POLL_PERIOD));
        }
    }

    /// Waits for the usual time between two of the pass's `messages`, so that a loop keeps its rate.
    pub(super) fn wait_for_next_pass(&mut self, messages: u64, stop: &Stop) -> Outcome {
        let length = self
            .origin
            .and_then(|(first, _)| self.reached.duration_since(first).ok())
            .unwrap_or_default();
        let pause = if length.is_zero() {
            Duration::from_secs(1)
        } else {
            length.div_f64(messages.max(2) as f64 - 1.0)
        };
        self.wait_for(self.reached + pause, stop)
    }

    /// Runs `log` while the bar is off the screen.
    pub(super) fn suspend(&self, log: impl FnOnce()) {
        self.bar.suspend(log);
    }
}
