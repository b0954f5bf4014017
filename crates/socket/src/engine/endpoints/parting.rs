//! Endpoints that the program has let go of, and that still have messages to deliver.

use std::time::{Duration, Instant};

use crate::Reason;
use crate::engine::closing::next_look;
use crate::engine::state::attachment::{Role, Tenure};
use crate::engine::{Engine, Timer};

impl Engine {
    /// Detaches as libzmq does.
    pub(super) fn let_go(&mut self, origin: usize) {
        let attachment = &mut self.attachments[origin];
        let (bound, direct) =
            (matches!(attachment.role, Role::Listener(_)), attachment.is_direct());
        if !bound {
            self.inboxes.discard(attachment.id);
        }
        if bound && direct {
            attachment.tenure = Tenure::Unbound;
            self.stop_attachment(origin);
        } else {
            self.begin_parting(origin, self.options.linger.filter(|_| !direct));
        }
        self.continue_parting();
    }

    /// A closed socket's pipes go their own way, so that nobody waits for them.
    pub(in crate::engine) fn part_from_pipes(&mut self) {
        for origin in self.origins(|attachment| attachment.is_direct() && !attachment.is_parting())
        {
            self.begin_parting(origin, None);
        }
    }

    fn begin_parting(&mut self, origin: usize, linger: Option<Duration>) {
        self.end_graces();
        self.withdraw_channel(origin);
        for key in self.peers_of(origin) {
            self.leave_channel(key);
            self.withdraw_all(key);
            self.stop_hearing(key);
        }
        let deadline = linger.map(|linger| self.now + linger);
        self.attachments[origin].tenure = Tenure::Parting { began: self.now, deadline };
    }

    pub(in crate::engine) fn continue_parting(&mut self) {
        for origin in self.origins(|attachment| attachment.tenure != Tenure::Attached) {
            if let Tenure::Parting { began, deadline } = self.attachments[origin].tenure {
                self.deliver_rest(origin, began, deadline);
            }
            if !self.is_awaited(origin) && self.peers_of(origin).is_empty() {
                self.attachments.remove(origin);
            } else if let Tenure::Parting { began, deadline } = self.attachments[origin].tenure {
                self.timers.by(Timer::Part, next_look(began, self.now, deadline));
            }
        }
    }

    fn deliver_rest(&mut self, origin: usize, began: Instant, deadline: Option<Instant>) {
        let direct = self.attachments[origin].is_direct();
        let over =
            deadline.is_some_and(|deadline| self.now >= deadline) || (direct && self.cancelled);
        if over || !self.is_awaited(origin) {
            let held = self.attachments[origin].held.take();
            self.count_unsent(held.map_or(0, |held| held.messages() as u64));
            self.stop_attachment(origin);
        }
        for key in self.peers_of(origin) {
            self.empty_into_pipe(key);
            if self.wind_down(key, began).is_none() || over {
                self.doom(key, Reason::Detached);
            }
        }
        self.reap();
    }

    /// The messages are in this process either way, and in the pipe they need no sender.
    fn empty_into_pipe(&mut self, key: usize) {
        if !self.peers[key].connection().is_some_and(|connection| connection.lift_limits()) {
            return;
        }
        let mut before = usize::MAX;
        while let queued = self.peers[key].outbox.messages()
            && queued < before
        {
            before = queued;
            self.write(key);
        }
    }
}
