//! A publisher's work.

use std::time::Duration;

use fanwire_workload::Samples;
use fanwire_workload::clock::{now, sleep_until};
use fanwire_workload::numbered::{AtStart, Position, Source, label};
use fanwire_workload::run::on_schedule;

use super::ends::{END_MARKER, WARM_MARKER, Writer};
use crate::bench::report::plan::{Load, Pace, Run};
use crate::bench::report::protocol::Sent;
use crate::bench::stream::send_at_full_speed;
use crate::failure::Outcome;
use crate::stop::Stop;

pub(super) fn send(
    writer: &mut Writer<'_>,
    run: &Run,
    publisher: usize,
    start: Duration,
    stop: &Stop,
) -> Outcome<Sent> {
    let sent = match run.load {
        Load::Paced(pace) => keep_pace(writer, run, pace, publisher, start)?,
        Load::FullSpeed(length) => {
            let mut source = Source::new(run.size, 0);
            let mut send = |value: &[u8]| writer.send(value);
            sleep_until(start);
            send_at_full_speed(&mut source, &mut send, run.warm_up(), stop)?;
            send(WARM_MARKER)?;
            send_at_full_speed(&mut source, &mut send, length, stop)?;
            Sent { messages: source.sent(), lateness: Samples::default() }
        }
    };
    writer.send(END_MARKER)?;
    Ok(sent)
}

/// Sends each message when it is due.
fn keep_pace(
    writer: &mut Writer<'_>,
    run: &Run,
    pace: Pace,
    publisher: usize,
    start: Duration,
) -> Outcome<Sent> {
    let mut value = vec![0; run.size];
    let mut lateness = Samples::default();
    let messages = pace.warm_up_messages() + pace.messages;
    let due = |number| start + pace.due(number, publisher, run.publishers);
    on_schedule((0..messages).map(due), |number, due| {
        AtStart::write(&mut value, label(publisher, number));
        sleep_until(due);
        let late = now().saturating_sub(due);
        writer.send(&value)?;
        if number >= pace.warm_up_messages() {
            lateness.record(late);
        }
        Outcome::Ok(())
    })?;
    // The end marker waits for its turn too, so that the last message travels alone, as the others did.
    sleep_until(due(messages));
    Ok(Sent { messages, lateness })
}
