//! A publisher's work.

use std::num::NonZero;
use std::time::Duration;

use rustix::thread::set_current_timer_slack;

use super::checker::{END, WARM, label};
use super::links::Outlet;
use crate::bench::report::clock::{now, sleep_until};
use crate::bench::report::histogram::Samples;
use crate::bench::report::plan::{Load, Pace, Run};
use crate::bench::report::protocol::Sent;
use crate::bench::stream::{flood, stamp};
use crate::failure::Outcome;
use crate::stop::Stop;

pub(super) fn send(
    outlet: &mut Outlet<'_>,
    run: &Run,
    publisher: usize,
    start: Duration,
    stop: &Stop,
) -> Outcome<Sent> {
    let sent = match run.load {
        Load::Paced(pace) => keep_pace(outlet, run, pace, publisher, start)?,
        Load::Flood(length) => {
            let mut send = |value: &[u8]| outlet.send(value);
            sleep_until(start);
            let next = flood(&mut send, run.size, 0, run.warm_up(), stop)?;
            send(WARM)?;
            let messages = flood(&mut send, run.size, next, length, stop)?;
            Sent { messages, lateness: Samples::new() }
        }
    };
    outlet.send(END).map(|()| sent)
}

/// The schedule never gives way: after a stall, all that has become due is sent at once.
fn keep_pace(
    outlet: &mut Outlet<'_>,
    run: &Run,
    pace: Pace,
    publisher: usize,
    start: Duration,
) -> Outcome<Sent> {
    // Linux may lengthen each sleep by 50 µs. If it insists, that shows in the lateness.
    let _ = set_current_timer_slack(NonZero::new(1));
    let (mut value, mut lateness) = (vec![0; run.size], Samples::new());
    let messages = pace.warm_up_messages() + pace.messages;
    let due = |number| start + pace.due(number, publisher, run.publishers);
    for number in 0..messages {
        stamp(&mut value, label(publisher, number));
        sleep_until(due(number));
        let late = now().saturating_sub(due(number));
        outlet.send(&value)?;
        if number >= pace.warm_up_messages() {
            lateness.record(late);
        }
    }
    // The end keeps its distance too, so that the last message travels as the others did.
    sleep_until(due(messages));
    Ok(Sent { messages, lateness })
}
