//! A PGM receiver on its socket. Each source that it hears is a peer with an inbox.

use std::collections::BTreeMap;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::time::{Duration, Instant};

use fanwire_pgm::{
    Backlog, Departure, Interest, PacketError, Receiver, ReceiverConfig, Sink, SourceId,
    SourceStats, Tsi,
};
use fanwire_sys::poll;
use fanwire_sys::udp::{Arrival, Batch};
use fanwire_zmtp::Gap;

use super::{reason, secret};
use crate::engine::state::attachment::Role;
use crate::engine::state::member::{Ledger, Member, Review};
use crate::engine::state::refusals::Refusals;
use crate::engine::{Engine, Timer, Token};
use crate::queue::Run;
use crate::transport::multicast::MemberSocket;
use crate::{Endpoint, Event, PeerStats, Reason};
use fanwire_core::endpoint::Group;
use fanwire_core::keys::random;

/// So many batches at a time, so that the program gets its messages in between.
const MAX_BATCHES: usize = 4;
/// How often a member that hears nothing looks whether its interface has changed.
const REVIEW_INTERVAL: Duration = Duration::from_secs(1);

impl Engine {
    pub(in crate::engine) fn add_member(
        &mut self,
        endpoint: &Endpoint,
        group: &Group,
    ) -> io::Result<()> {
        let socket = MemberSocket::join(group, &self.options)?;
        let config = ReceiverConfig {
            group: group.address.ip(),
            port: group.address.port(),
            recovery: self.options.recovery,
            window_bytes: self.options.recovery_bytes,
            max_sources: self.options.max_sources,
            limits: self.options.limits(),
            socket_packets: socket.packets,
            peer_repair: self.options.peer_repair,
            spins: !self.options.spin.is_zero(),
            seed: u64::from_be_bytes(random()?),
        };
        let receiver = Receiver::new(config, secret(&self.options)?, self.now);
        let token = Token::Attachment(self.attachments.vacant_key()).into();
        self.io.epoll.change(&socket, token, poll::Interest::NONE, poll::Interest::READ)?;
        let ledger = Ledger {
            refusals: Refusals::new(endpoint.clone()),
            sources: BTreeMap::new(),
            kept: Vec::new(),
        };
        let review = Review { due: self.now + REVIEW_INTERVAL, is_silent: true, has_failed: false };
        self.timers.by(Timer::Multicast, review.due);
        let member = Member { receiver, batch: Batch::default(), socket, ledger, review };
        self.attendance.has_datagrams = true;
        self.attach(endpoint.clone(), Role::Member(Box::new(member)));
        Ok(())
    }

    pub(in crate::engine) fn remove_member(&mut self, key: usize, member: Member) {
        let Member { mut receiver, socket, mut ledger, .. } = member;
        receiver.leave(
            self.now,
            &mut Delivery { engine: self, key, socket: &socket, ledger: &mut ledger },
        );
        // Removing a descriptor that is in the set does not fail.
        let _ = self.io.epoll.change(&socket, 0, poll::Interest::READ, poll::Interest::NONE);
        for (id, stats) in receiver.stats() {
            if let Some(source) = ledger.sources.get(&id) {
                self.retire_source(source, stats, Reason::Detached);
            }
        }
    }

    /// The socket is read even while the receive queue is full, or new sources would go unseen.
    pub(in crate::engine) fn read_group(&mut self, key: usize) {
        // The member is lent out, so that it and the rest of the engine can change together.
        let mut role = std::mem::replace(&mut self.attachments[key].role, Role::Spent);
        if let Role::Member(member) = &mut role {
            self.drive_member(key, member);
            self.follow_interface(key, member);
        }
        self.attachments[key].role = role;
    }

    /// Has the member at `key`, if there is one, pass over a source from now on.
    pub(super) fn ignore_source(&mut self, key: usize, tsi: Tsi) {
        let mut role = std::mem::replace(&mut self.attachments[key].role, Role::Spent);
        if let Role::Member(member) = &mut role {
            let Member { receiver, socket, ledger, .. } = &mut **member;
            receiver.ignore(tsi, self.now, &mut Delivery { engine: self, key, socket, ledger });
        }
        self.attachments[key].role = role;
    }

    fn drive_member(&mut self, key: usize, member: &mut Member) {
        let Member { receiver, batch, socket, ledger, review } = member;
        for round in 0..MAX_BATCHES {
            if round == 1
                && let Some((granted, wanted)) = socket.take_shortfall()
            {
                let endpoint = self.attachments[key].endpoint.clone();
                self.reporter.emit(Event::buffer_too_small(endpoint, granted, wanted));
            }
            let mut delivery = Delivery { engine: self, key, socket, ledger };
            let more = socket.receive(batch, |Arrival { from, time, .. }, packet| {
                review.is_silent = false;
                if let Err(why) = receiver.handle(from, packet, time, &mut delivery) {
                    delivery.refused(from.ip(), why, 1);
                }
            });
            if !more {
                break;
            }
        }
        self.now = Instant::now();
        receiver.poll(self.now, &mut Delivery { engine: self, key, socket, ledger });
        receiver
            .deadline()
            .into_iter()
            .for_each(|deadline| self.timers.by(Timer::Multicast, deadline));
        if receiver.is_held_up() && !self.paused.contains(&Token::Attachment(key)) {
            self.paused.push(Token::Attachment(key));
        }
    }

    /// Joins the group again if the interface has been made anew or has another address.
    fn follow_interface(&mut self, key: usize, Member { socket, review, .. }: &mut Member) {
        if self.now >= review.due {
            let outcome = socket.review(review.is_silent).and_then(|new| {
                let Some(new) = new else { return Ok(()) };
                let (epoll, none, read) =
                    (&self.io.epoll, poll::Interest::NONE, poll::Interest::READ);
                epoll.change(&new, Token::Attachment(key).into(), none, read)?;
                epoll.change(std::mem::replace(socket, new), 0, read, none)
            });
            let is_news = !review.has_failed;
            let due = self.now + REVIEW_INTERVAL;
            *review = Review { due, is_silent: true, has_failed: outcome.is_err() };
            if let Some(error) = outcome.err().filter(|_| is_news) {
                let endpoint = self.attachments[key].endpoint.clone();
                self.reporter.emit(Event::unavailable(endpoint, error.into()));
            }
        }
        self.timers.by(Timer::Multicast, review.due);
    }

    /// The counters of every multicast source.
    pub(in crate::engine) fn source_stats(&self) -> impl Iterator<Item = PeerStats> {
        let members =
            self.attachments.iter().filter_map(|(_, attachment)| match &attachment.role {
                Role::Member(member) => Some(member),
                _ => None,
            });
        members.flat_map(move |member| {
            member.receiver.stats().filter_map(move |(id, stats)| {
                Some(self.count_source(member.ledger.sources.get(&id)?, stats))
            })
        })
    }

    fn count_source(&self, (info, inbox): &(PeerStats, usize), stats: SourceStats) -> PeerStats {
        let SourceStats { naks, repairs, peer_repairs } = stats;
        let mut stats = info.clone();
        (stats.naks, stats.repairs, stats.peer_repairs) = (naks, repairs, peer_repairs);
        self.inboxes.count_into(*inbox, &mut stats);
        stats
    }

    fn retire_source(&mut self, source: &(PeerStats, usize), stats: SourceStats, reason: Reason) {
        self.reporter.departed(self.count_source(source, stats), reason);
        self.inboxes.orphan(source.1);
    }
}

/// Carries a receiver's output into the engine.
struct Delivery<'a> {
    engine: &'a mut Engine,
    key: usize,
    socket: &'a MemberSocket,
    ledger: &'a mut Ledger,
}

impl Sink for Delivery<'_> {
    fn joined(&mut self, id: SourceId, address: IpAddr, tsi: Tsi, fanwire: bool) {
        let engine = &mut *self.engine;
        let attachment = &engine.attachments[self.key];
        let mut info = PeerStats::new(attachment.endpoint.clone(), format!("{address} {tsi}"));
        info.fanwire = fanwire;
        let inbox = engine.inboxes.open(info.id, attachment.id, engine.receive_queue(None), true);
        engine.reporter.emit(Event::connected(info.clone()));
        self.ledger.sources.insert(id, (info, inbox));
    }

    fn has_room(&self, id: SourceId) -> bool {
        self.ledger.sources.get(&id).is_none_or(|&(_, inbox)| !self.engine.inboxes.is_full(inbox))
    }

    fn messages(&mut self, id: SourceId, frames: &[u8], count: usize) {
        let Some(&(_, inbox)) = self.ledger.sources.get(&id) else { return };
        let run = match self.engine.filter.sift(frames, &mut self.ledger.kept) {
            Some(count) => Run::borrowed(&self.ledger.kept, count),
            None => Run::borrowed(frames, count),
        };
        self.engine.inboxes.push(inbox, run, &self.engine.filter);
        self.ledger.kept.clear();
        self.ledger.kept.shrink_to(4096);
    }

    fn gap(&mut self, id: SourceId, gap: Gap) {
        if let Some(&(_, inbox)) =
            self.ledger.sources.get(&id).filter(|_| !self.engine.filter.is_empty())
        {
            self.engine.inboxes.push_gap(inbox, gap);
        }
    }

    fn malformed(&mut self, _: SourceId) {
        self.engine.reporter.totals.bad_datagrams += 1;
    }

    fn left(&mut self, id: SourceId, stats: SourceStats, why: Departure) {
        self.ledger
            .sources
            .remove(&id)
            .into_iter()
            .for_each(|source| self.engine.retire_source(&source, stats, reason(why)));
    }

    fn backlog(&self, id: SourceId) -> Backlog {
        let inboxes = &self.engine.inboxes;
        self.ledger.sources.get(&id).map_or(Backlog::default(), |&(_, inbox)| Backlog {
            lost: inboxes.lost(inbox),
            queued: inboxes.queue(inbox).messages() as u64,
        })
    }

    fn wants(&self, topic: &[u8]) -> bool {
        if topic.is_empty() {
            !self.engine.filter.is_empty()
        } else {
            self.engine.filter.matches(topic)
        }
    }

    fn interest(&self) -> &Interest {
        self.engine.interest()
    }

    fn refused(&mut self, from: IpAddr, why: PacketError, count: u64) {
        self.ledger.refusals.note(from, why, count, &mut self.engine.reporter, self.engine.now);
    }

    fn send(&mut self, to: SocketAddr, datagram: &[u8]) {
        self.socket.send(to, datagram);
    }
}
