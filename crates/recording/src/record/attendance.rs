//! Keeps account of when a recorder in a cluster was there, and has each [`Downtime`] settled.

use std::io;
use std::time::{Duration, Instant, SystemTime};

use fanwire_node::{Receiver, inner};
use fanwire_node_proto::Absence;
use fanwire_node_proto::catch_up::nanos;

use super::downtime::{Away, Downtime, Membership};
use super::echoes::Echoes;
use super::writer::Writer;
use crate::mapping::{Gap, Preamble};

/// The node is asked this often whether it has been away.
const POLL_PERIOD: Duration = Duration::from_millis(100);
/// A node that is back has this long to meet the publishers and recorders that are still there.
const REJOINING: Duration = Duration::from_secs(3);
/// The recorder notes that it runs after the first of these times, and then at intervals that double up to the second. So a
/// node that has started after the last message can be a witness of the next downtime too.
const SIGN_PERIODS: (Duration, Duration) = (Duration::from_millis(250), Duration::from_secs(4));

#[derive(Debug)]
pub(super) struct Attendance {
    membership: Membership,
    /// The publishers that came before this time by the wall clock have been accounted for.
    judged: u64,
    /// The absence about which the witnesses have yet to be asked.
    absence: Option<Absence>,
    downtime: Option<Downtime>,
    pub(super) echoes: Echoes,
    next_poll: Instant,
    next_sign: Instant,
    sign_period: Duration,
}

impl Attendance {
    /// Starts the account. If the recorder has run before, its `last` file's preamble has the position at that file's end.
    pub(super) fn new(membership: Membership, last: Option<&Preamble>) -> io::Result<Self> {
        let away = last.map(|last| Away {
            since: last.last_sign_of_life(),
            // The position has forgotten the publishers of long before its time.
            judged: last.position.time.max(if last.is_settled() { last.started } else { 0 }),
            needs_witness: true,
        });
        let (now, (sign_period, _)) = (Instant::now(), SIGN_PERIODS);
        Ok(Self {
            downtime: away.map(|away| Downtime::new(membership.clone(), away)).transpose()?,
            membership,
            judged: nanos(SystemTime::now()),
            absence: None,
            echoes: Echoes::default(),
            next_poll: now,
            next_sign: now + sign_period,
            sign_period,
        })
    }

    /// Notes that an entry with this log time is being recorded.
    #[inline]
    pub(super) fn on_entry(&mut self, logged: u64) {
        if let Some(downtime) = &mut self.downtime {
            downtime.on_entry(logged);
        }
    }

    /// Whether a gap may be due for a time in which the recorder did not run. Receivers must wait for that.
    pub(super) fn owes_gap(&self) -> bool {
        self.absence.is_some_and(|absence| absence.was_stalled)
            || self.downtime.as_ref().is_some_and(|downtime| downtime.away.needs_witness)
    }

    /// Does what is due. The recorder `is_idle` if no message waits for it.
    pub(super) fn tick(
        &mut self,
        receiver: &Receiver,
        writer: &mut Writer,
        is_idle: bool,
        now: Instant,
    ) -> io::Result<()> {
        if now >= self.next_poll {
            self.next_poll = now + POLL_PERIOD;
            self.look_for_absence();
        }
        let is_due =
            |absence: &mut Absence| self.downtime.is_none() && now >= absence.until + REJOINING;
        if let Some(absence) = self.absence.take_if(is_due) {
            self.downtime = Some(self.ask_about(absence)?);
        }
        if let Some(downtime) =
            self.downtime.take_if(|it| it.is_known(inner::is_live(receiver), now))
        {
            self.judged = downtime.asked;
            downtime.settle(writer, &mut self.echoes, inner::is_recorded(receiver));
        }
        writer.keeps_old_streams = self.absence.is_some() || self.downtime.is_some();
        if is_idle && now >= self.next_sign && !writer.keeps_old_streams {
            self.sign_period = SIGN_PERIODS.1.min(2 * self.sign_period);
            self.next_sign = now + self.sign_period;
            writer.gap(&Gap::sign_of_life(nanos(SystemTime::now())));
        }
        Ok(())
    }

    /// Settles what is left, for a recorder that stops. It `is_drained` if it has recorded all that has come.
    pub(super) fn close(
        &mut self,
        receiver: &Receiver,
        writer: &mut Writer,
        is_drained: bool,
    ) -> io::Result<()> {
        self.look_for_absence();
        if let Some(downtime) = self.downtime.take() {
            // The next run goes on with what this one has begun to fetch from another recorder, and settles it then.
            if downtime.has_fetched && !is_drained && !writer.is_settled() {
                return Ok(());
            }
            downtime.settle(writer, &mut self.echoes, inner::is_recorded(receiver));
        }
        if let Some(absence) = self.absence {
            self.ask_about(absence)?.settle(writer, &mut self.echoes, inner::is_recorded(receiver));
        } else if is_drained {
            writer.gap(&Gap::sign_of_life(nanos(SystemTime::now())));
        }
        Ok(())
    }

    fn look_for_absence(&mut self) {
        let new = inner::take_absence(&self.membership.node);
        self.absence = new.map(|new| new.join(self.absence)).or(self.absence);
    }

    fn ask_about(&self, absence: Absence) -> io::Result<Downtime> {
        let since = nanos(SystemTime::now() - absence.since.elapsed()).max(self.judged);
        let away = Away { since, judged: self.judged, needs_witness: absence.was_stalled };
        Downtime::new(self.membership.clone(), away)
    }
}
