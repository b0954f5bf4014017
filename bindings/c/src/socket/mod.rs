//! A socket as libzmq presents it: creating and closing it, its options, and its readiness.

mod base;
mod burst;
mod cell;
mod endpoints;
mod flags;
mod notation;
mod receive;
mod send;

use std::collections::HashSet;
use std::ffi::{c_int, c_short};
use std::os::fd::AsRawFd;
use std::sync::Arc;

use fanwire_socket::inner::SocketType::{self, *};

use crate::context::Context;
use crate::errno::{Errno, Outcome};
use crate::message::{Group, Msg};
use crate::monitor::{self, Addresses, Monitor, PIPES_STATS};
use crate::settings::Value;
use crate::settings::names::*;
use base::Base;
pub(crate) use cell::{Activity, SocketCell, Wanted, Watch};
use endpoints::Endpoints;
pub(crate) use flags::Flags;
use receive::Incoming;
use send::Outgoing;

pub(crate) const POLLIN: c_short = 1;
pub(crate) const POLLOUT: c_short = 2;

/// The socket types, in the order of their numbers in `zmq.h`.
const KINDS: [SocketType; 21] = [
    Pair, Pub, Sub, Req, Rep, Dealer, Router, Pull, Push, XPub, XSub, Stream, Server, Client,
    Radio, Dish, Gather, Scatter, Dgram, Peer, Channel,
];

/// The type with this number in `zmq.h`.
pub(crate) fn kind_of(number: c_int) -> Option<SocketType> {
    KINDS.get(usize::try_from(number).ok()?).copied()
}

/// Whether threads may share a socket of this type. Its messages then have only one part.
#[inline]
fn is_thread_safe(kind: SocketType) -> bool {
    matches!(kind, Server | Client | Radio | Dish | Gather | Scatter | Peer | Channel)
}

#[derive(Debug)]
pub(crate) struct Socket {
    pub(crate) base: Base,
    endpoints: Endpoints,
    outgoing: Outgoing,
    incoming: Incoming,
    /// The number of its type.
    number: c_int,
    /// The groups that a DISH has joined.
    groups: HashSet<Vec<u8>>,
}

impl Socket {
    pub(crate) fn new(context: Arc<Context>, number: c_int) -> Outcome<Self> {
        let kind = kind_of(number).ok_or(Errno::INVALID)?;
        Ok(Self {
            base: Base::new(context, kind)?,
            endpoints: Endpoints::default(),
            outgoing: Outgoing::default(),
            incoming: Incoming::default(),
            number,
            groups: HashSet::new(),
        })
    }

    pub(crate) fn close(self) {
        self.endpoints.report_all_closed(&self.base);
        let Base { any, id, context, monitor, .. } = self.base;
        if let Some(monitor) = &monitor {
            monitor.stop(&context);
        }
        any.close();
        context.unregister(id);
    }

    pub(crate) fn bind(&mut self, address: &str) -> Outcome {
        self.endpoints.bind(&mut self.base, address)
    }

    pub(crate) fn connect(&mut self, address: &str) -> Outcome {
        self.endpoints.connect(&mut self.base, address).map(drop)
    }

    /// Whether it sends each message to the peer whose number that has.
    pub(crate) fn numbers_peers(&self) -> bool {
        matches!(self.base.kind, Server | Peer)
    }

    /// Whether it is a REP that has received a request.
    pub(crate) fn owes_reply(&self) -> bool {
        self.base.kind == Rep && self.base.any.may_send()
    }

    /// Connects a PEER, and returns the number of its new peer.
    pub(crate) fn connect_peer(&mut self, address: &str) -> Outcome<u32> {
        match self.base.kind {
            Peer if self.base.settings.is_on(IMMEDIATE) => Err(Errno::FAULT),
            Peer => Ok(self
                .endpoints
                .connect(&mut self.base, address)?
                .map_or(0, |id| receive::number_of(&id))),
            _ => Err(Errno::UNSUPPORTED),
        }
    }

    /// Has a DISH join a group, or leave it. It is an error if that changes nothing.
    pub(crate) fn set_member(&mut self, is_member: bool, group: &[u8]) -> Outcome {
        if self.base.kind != Dish {
            return Err(Errno::UNSUPPORTED);
        }
        Group::check(group)?;
        if self.groups.contains(group) == is_member {
            return Err(Errno::INVALID);
        }
        self.base.subscribe(is_member, group)?;
        if is_member {
            self.groups.insert(group.into())
        } else {
            self.groups.remove(group)
        };
        Ok(())
    }

    /// Returns `POLLOUT` if a ROUTER's peer has room, and otherwise zero.
    pub(crate) fn peer_state(&self, routing_id: &[u8]) -> Outcome<c_short> {
        match self.base.kind {
            Router => Ok(if self.base.any.has_room_at(routing_id)? { POLLOUT } else { 0 }),
            _ => Err(Errno::UNSUPPORTED),
        }
    }

    pub(crate) fn detach(&mut self, address: &str) -> Outcome {
        let outcome = self.endpoints.detach(&mut self.base, address);
        self.incoming.forget_discarded(&self.base);
        outcome
    }

    #[inline(always)]
    pub(crate) fn send_bytes(&mut self, bytes: &[u8], flags: Flags) -> Outcome {
        self.outgoing.send_bytes(&mut self.base, &mut self.incoming, bytes, flags)
    }

    #[inline(always)]
    pub(crate) fn send(&mut self, part: &mut Msg, flags: Flags) -> Outcome {
        self.outgoing.send(&mut self.base, &mut self.incoming, part, flags)
    }

    #[inline(always)]
    pub(crate) fn recv_with<T>(
        &mut self,
        flags: Flags,
        read: impl FnOnce(&[u8]) -> T,
    ) -> Outcome<T> {
        self.incoming.recv_with(&mut self.base, flags, read)
    }

    #[inline]
    pub(crate) fn recv(&mut self, flags: Flags) -> Outcome<Msg> {
        self.incoming.recv(&mut self.base, flags)
    }

    pub(crate) fn set(&mut self, option: c_int, bytes: &[u8]) -> Outcome {
        self.base.context.check()?;
        match (option, self.base.kind) {
            (SUBSCRIBE | UNSUBSCRIBE, Sub) => self.base.subscribe(option == SUBSCRIBE, bytes),
            (SUBSCRIBE | UNSUBSCRIBE, XPub) if self.base.settings.is_on(XPUB_MANUAL) => {
                if let Some(peer) = self.incoming.last_peer() {
                    self.base.any.subscribe_peer(peer, option == SUBSCRIBE, bytes)?;
                }
                Ok(())
            }
            (ROUTER_RAW, _) if !self.endpoints.is_empty() => Err(Errno::INVALID),
            _ => {
                self.base.settings.set(option, bytes)?;
                self.base.follow_kind()?;
                self.base.configure()
            }
        }
    }

    pub(crate) fn get(&mut self, option: c_int) -> Outcome<Value> {
        self.base.context.check()?;
        Ok(match option {
            RCVMORE => Value::Int(self.incoming.more.into()),
            TYPE => Value::Int(self.number),
            THREAD_SAFE => Value::Int(is_thread_safe(self.base.kind).into()),
            FD if is_thread_safe(self.base.kind) => return Err(Errno::INVALID),
            TOPICS_COUNT if matches!(self.base.kind, Pub | XPub | Sub | XSub) => {
                Value::Int(self.base.any.count_prefixes()? as c_int)
            }
            LAST_ENDPOINT => Value::Text(self.endpoints.last.clone().into()),
            FD => Value::Int(self.base.any.readiness()?.as_raw_fd()),
            EVENTS => {
                self.base.flush_inproc();
                self.base.any.poll_io()?;
                Value::Int(self.events(POLLIN | POLLOUT)?.into())
            }
            FANWIRE_LOST => Value::Long(self.base.any.stats()?.lost as i64),
            FANWIRE_UNKNOWN_GAPS => Value::Long(self.base.any.stats()?.unknown_gaps as i64),
            FANWIRE_SENT => Value::Long(self.base.any.stats()?.sent as i64),
            FANWIRE_RECEIVED => Value::Long(self.base.any.stats()?.received as i64),
            _ => self.base.settings.get(option)?,
        })
    }

    /// Returns those of the `wanted` events that are ready. It does not read from the network.
    pub(crate) fn events(&mut self, wanted: c_short) -> Outcome<c_short> {
        let readable = wanted & POLLIN != 0 && self.incoming.is_readable(&mut self.base)?;
        let writable =
            wanted & POLLOUT != 0 && self.outgoing.is_writable(&self.base, &self.incoming)?;
        Ok(if readable { POLLIN } else { 0 } | if writable { POLLOUT } else { 0 })
    }

    /// Replaces the socket's monitor, or only stops it if there is no address.
    pub(crate) fn monitor(&mut self, address: Option<&str>, request: monitor::Request) -> Outcome {
        self.base.context.check()?;
        if let Some(monitor) = self.base.monitor.take() {
            monitor.stop(&self.base.context);
        }
        self.base.monitor = address
            .map(|address| Monitor::start(&self.base.context, address, request).map(Arc::new))
            .transpose()?;
        self.base.configure()
    }

    /// Sends the monitor an event for each connection, with the lengths of its two queues.
    pub(crate) fn report_queues(&self) -> Outcome {
        let monitor = self.base.monitor.as_ref().filter(|monitor| monitor.wants(PIPES_STATS));
        let (monitor, queues) = (monitor.ok_or(Errno::INVALID)?, self.base.any.queue_lengths()?);
        for (place, lengths) in &queues {
            monitor.emit(PIPES_STATS, &lengths.map(|length| length as i64), &Addresses::of(place));
        }
        if queues.is_empty() && !self.endpoints.has_connected() {
            Err(Errno::AGAIN)
        } else {
            Ok(())
        }
    }
}
