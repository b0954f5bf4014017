//! A socket as libzmq presents it: creating and closing it, its options, and its readiness.

mod base;
mod endpoints;
mod flags;
mod notation;
mod receive;
mod send;

use std::ffi::{c_int, c_short};
use std::sync::Arc;

use fanwire_socket::inner::SocketType::{self, *};

use crate::context::Context;
use crate::errno::{Errno, Outcome};
use crate::message::Msg;
use crate::monitor::Monitor;
use crate::settings::Value;
use crate::settings::names::*;
use base::Base;
use endpoints::Endpoints;
pub(crate) use flags::Flags;
use receive::Incoming;
use send::Outgoing;

pub(crate) const POLLIN: c_short = 1;
pub(crate) const POLLOUT: c_short = 2;

/// The socket types, in the order of their numbers in `zmq.h`.
const KINDS: [SocketType; 12] =
    [Pair, Pub, Sub, Req, Rep, Dealer, Router, Pull, Push, XPub, XSub, Stream];

#[derive(Debug)]
pub(crate) struct Socket {
    pub(crate) base: Base,
    endpoints: Endpoints,
    outgoing: Outgoing,
    incoming: Incoming,
}

impl Socket {
    pub(crate) fn new(context: Arc<Context>, kind: c_int) -> Outcome<Self> {
        let kind = usize::try_from(kind)
            .ok()
            .and_then(|kind| KINDS.get(kind))
            .copied()
            .ok_or(Errno::INVALID)?;
        Ok(Self {
            base: Base::new(context, kind)?,
            endpoints: Endpoints::default(),
            outgoing: Outgoing::default(),
            incoming: Incoming::default(),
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
        self.endpoints.connect(&mut self.base, address)
    }

    pub(crate) fn detach(&mut self, address: &str) -> Outcome {
        let outcome = self.endpoints.detach(&mut self.base, address);
        self.incoming.forget_discarded(&self.base);
        outcome
    }

    #[inline]
    pub(crate) fn send_bytes(&mut self, bytes: &[u8], flags: Flags) -> Outcome {
        self.outgoing.send_bytes(&mut self.base, &mut self.incoming, bytes, flags)
    }

    #[inline]
    pub(crate) fn send(&mut self, part: &mut Msg, flags: Flags) -> Outcome {
        self.outgoing.send(&mut self.base, &mut self.incoming, part, flags)
    }

    #[inline]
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
            (ROUTER_RAW, Router) => Err(Errno::UNSUPPORTED),
            _ => self.base.settings.set(option, bytes).and_then(|()| self.base.configure()),
        }
    }

    pub(crate) fn get(&mut self, option: c_int) -> Outcome<Value> {
        self.base.context.check()?;
        Ok(match option {
            RCVMORE => Value::Int(self.incoming.more.into()),
            TYPE => Value::Int(
                KINDS.iter().position(|&kind| kind == self.base.kind).unwrap_or(0) as c_int
            ),
            THREAD_SAFE => Value::Int(0),
            LAST_ENDPOINT => Value::Text(self.endpoints.last.clone().into()),
            FD => Value::Int(self.base.any.readiness()?),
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
    pub(crate) fn monitor(&mut self, address: Option<&str>, wanted: c_int) -> Outcome {
        self.base.context.check()?;
        if let Some(monitor) = self.base.monitor.take() {
            monitor.stop(&self.base.context);
        }
        self.base.monitor = address
            .map(|address| Monitor::start(&self.base.context, address, wanted).map(Arc::new))
            .transpose()?;
        self.base.configure()
    }
}
