//! A socket's endpoints: attaching and detaching them.

mod accept;
mod dial;
mod parting;

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;

use fanwire_sys::poll::Interest;

use super::state::attachment::{Attachment, Role, Tenure};
use super::state::dialer::Dialer;
use super::{Engine, Timer, Token};
use crate::transport::Listener;
use crate::{Endpoint, Error, Event, Overflow, Reason};
use fanwire_core::endpoint::Target;

impl Engine {
    /// Takes over a bound listener, whose `endpoint` has no wildcards left.
    pub(crate) fn listen(&mut self, listener: Listener, endpoint: Endpoint) -> Result<(), Error> {
        let token = Token::Attachment(self.attachments.vacant_key()).into();
        self.io.epoll.change(&listener, token, Interest::NONE, Interest::READ)?;
        self.attach(endpoint, Role::Listener(listener));
        Ok(())
    }

    /// Dials an endpoint or joins a group. Doing so twice would double every message, so a second
    /// time changes nothing.
    pub(crate) fn connect(&mut self, endpoint: &Endpoint) -> Result<(), Error> {
        endpoint.check_connectable()?;
        if self.options.failover && endpoint.is_multicast() {
            return Err(endpoint.error("failover is between proxies, not groups").into());
        }
        self.options.check_covers(endpoint)?;
        let repeats = self.options.quirks.repeated_connects && !endpoint.is_multicast();
        let same = |attachment: &Attachment| {
            !repeats
                && !attachment.is_direct()
                && attachment.is_at(endpoint)
                && !matches!(attachment.role, Role::Listener(_))
        };
        if let Some((key, attachment)) =
            self.attachments.iter_mut().find(|(_, attachment)| same(attachment))
        {
            // A peer's ERROR command ends the retries, until the program asks again.
            if matches!(attachment.role, Role::Spent) && !endpoint.is_multicast() {
                attachment.role = Role::Dialer(Dialer::default());
                self.reserve_channel(key);
                self.dial(key);
            }
            return Ok(());
        }
        let Target::Multicast(group) = endpoint.target() else {
            let dialer = Dialer::new(endpoint, &self.options)
                .map_err(|cause| Error::unavailable(endpoint.clone(), cause))?;
            let key = self.attach(endpoint.clone(), Role::Dialer(dialer));
            self.reserve_channel(key);
            self.dial(key);
            return Ok(());
        };
        if !self.publishes() && !self.subscribes() {
            return Err(endpoint.error("multicast is for publishers and subscribers").into());
        }
        if self.options.overflow == Some(Overflow::Disconnect) {
            return Err(endpoint
                .error("multicast has no connection for the overflow policy to disconnect")
                .into());
        }
        if self.options.peer_repair && group.source.is_some() && !self.publishes() {
            return Err(endpoint
                .error("a source-specific member hears no peers, so they cannot repair it")
                .into());
        }
        let joined = match self.publishes() {
            true => self.add_sender(endpoint, group),
            false => self.add_member(endpoint, group),
        };
        joined.map_err(|cause| Error::unavailable(endpoint.clone(), cause))
    }

    pub(crate) fn detach(&mut self, endpoint: &Endpoint) -> Result<(), Error> {
        let found = self.attachments.iter().find(|(_, attachment)| attachment.is_at(endpoint));
        let (origin, _) =
            found.ok_or_else(|| endpoint.error("this socket has not bound or connected it"))?;
        self.flush();
        if self.options.quirks.lingering_detach && !endpoint.is_multicast() {
            self.let_go(origin);
            return Ok(());
        }
        self.stop_attachment(origin);
        self.peers_of(origin).into_iter().for_each(|key| self.doom(key, Reason::Detached));
        self.reap();
        self.attachments.remove(origin);
        Ok(())
    }

    fn peers_of(&self, origin: usize) -> Vec<usize> {
        self.peers.iter().filter(|(_, peer)| peer.origin == origin).map(|(key, _)| key).collect()
    }

    fn origins(&self, chosen: impl Fn(&Attachment) -> bool) -> Vec<usize> {
        let found = self.attachments.iter().filter(|(_, attachment)| chosen(attachment));
        found.map(|(key, _)| key).collect()
    }

    pub(super) fn attach(&mut self, endpoint: Endpoint, role: Role) -> usize {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        self.hand_over();
        self.end_graces();
        let id = NEXT.fetch_add(1, Ordering::Relaxed);
        self.attachments.insert(Attachment {
            id,
            endpoint,
            role,
            options: Arc::new(self.options.clone()),
            channel: None,
            held: None,
            interrupted: false,
            tenure: Tenure::Attached,
            retry_at: None,
            trouble: None,
        })
    }

    /// Lets no new peers come, unless `spare` and messages wait for them. Returns whether any do.
    pub(super) fn stop_attachments(&mut self, spare: bool) -> bool {
        let keys = self.origins(|attachment| !attachment.is_direct()).into_iter();
        let (awaited, done): (Vec<_>, Vec<_>) =
            keys.partition(|&key| spare && self.is_awaited(key));
        done.into_iter().for_each(|key| self.stop_attachment(key));
        !awaited.is_empty()
    }

    /// Dials now wherever an `inproc://` endpoint is waiting to try again.
    pub(crate) fn hurry_inproc(&mut self) {
        for (_, attachment) in &mut self.attachments {
            if matches!(attachment.endpoint.target(), Target::Inproc(_)) {
                attachment.retry_at = attachment.retry_at.map(|_| self.now);
            }
        }
        self.on_retry_timer();
    }

    pub(super) fn stop_attachment(&mut self, key: usize) {
        self.paused.retain(|&token| token != Token::Attachment(key));
        self.release_channel(key);
        match std::mem::replace(&mut self.attachments[key].role, Role::Spent) {
            Role::Listener(listener) => {
                // It is not in the set while it waits to retry.
                let _ = self.io.epoll.change(&listener, 0, Interest::READ, Interest::NONE);
            }
            Role::Member(member) => self.remove_member(key, *member),
            Role::Dialer(_) | Role::Spent => {}
        }
    }

    pub(super) fn on_attachment_ready(&mut self, key: usize) {
        match self.attachments.get(key).map(|attachment| &attachment.role) {
            Some(Role::Listener(_)) => self.accept(key),
            Some(Role::Member(_)) => self.read_group(key),
            _ => {}
        }
    }

    pub(super) fn on_retry_timer(&mut self) {
        let waiting = self
            .attachments
            .iter()
            .filter_map(|(key, attachment)| Some((key, attachment.retry_at?)));
        for (key, at) in waiting.collect::<Vec<_>>() {
            if at > self.now {
                self.timers.by(Timer::Retry, at);
                continue;
            }
            self.attachments[key].retry_at = None;
            match self.attachments[key].role {
                Role::Listener(_) => self.resume_accepting(key),
                Role::Dialer(_) => self.dial(key),
                Role::Member(_) | Role::Spent => {}
            }
        }
    }

    /// Tries an endpoint again at `at`, and announces why unless that is old news.
    fn retry(&mut self, key: usize, at: Instant, trouble: Option<Reason>) {
        let attachment = &mut self.attachments[key];
        attachment.retry_at = Some(at);
        self.timers.by(Timer::Retry, at);
        if std::mem::replace(&mut attachment.trouble, trouble.clone()) != trouble
            && let Some(reason) = trouble
        {
            self.reporter.emit(Event::unavailable(attachment.endpoint.clone(), reason));
        }
    }
}

/// Keeps the system's own words, since here a reset is not a peer closing in good order.
pub(in crate::engine) fn failure(error: &io::Error) -> Reason {
    Reason::System(error.kind(), error.to_string())
}
