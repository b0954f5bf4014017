//! A socket as libzmq presents it: creating and closing it, its options, and its readiness.

mod endpoints;
mod notation;
mod receive;
mod send;

use std::collections::VecDeque;
use std::ffi::{c_int, c_short};
use std::sync::Arc;
use std::time::Duration;

use fanwire_socket::inner::SocketType::{self, *};
use fanwire_socket::inner::{self, AnySocket};
use fanwire_socket::{Endpoint, Error, Options};

use crate::context::{self, Context};
use crate::errno::{Errno, Outcome};
use crate::message::Msg;
use crate::monitor::Monitor;
use crate::settings::names::*;
use crate::settings::{Settings, Value};
use endpoints::Attachment;
use receive::Subscriptions;
use send::Sending;

pub(crate) const POLLIN: c_short = 1;
pub(crate) const POLLOUT: c_short = 2;

/// The socket types, in the order of their numbers in `zmq.h`.
const KINDS: [SocketType; 12] =
    [Pair, Pub, Sub, Req, Rep, Dealer, Router, Pull, Push, XPub, XSub, Stream];

/// The flags of a call that sends or receives.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Flags {
    /// The call may wait, which is the absence of `ZMQ_DONTWAIT`.
    pub(crate) wait: bool,
    /// More parts of the same message follow, which is `ZMQ_SNDMORE`.
    pub(crate) more: bool,
}

impl Flags {
    pub(crate) const WAIT: Self = Self { wait: true, more: false };
    pub(crate) const DONT_WAIT: Self = Self { wait: false, more: false };

    #[inline]
    pub(crate) fn from_bits(bits: c_int) -> Self {
        const DONTWAIT: c_int = 1;
        const SNDMORE: c_int = 2;
        Self { wait: bits & DONTWAIT == 0, more: bits & SNDMORE != 0 }
    }

    #[inline]
    pub(crate) fn with_more(self, more: bool) -> Self {
        Self { more, ..self }
    }
}

#[derive(Debug)]
pub(crate) struct Socket {
    pub(crate) any: AnySocket,
    kind: SocketType,
    id: u64,
    pub(crate) context: Arc<Context>,
    settings: Settings,
    /// This and the next three fields are copies of settings, so that a message needs no look-up.
    send_timeout: Option<Duration>,
    receive_timeout: Option<Duration>,
    conflates: bool,
    mandatory: bool,
    attachments: Vec<Attachment>,
    last_endpoint: String,
    monitor: Option<Arc<Monitor>>,
    sending: Sending,
    /// The parts that the program has passed so far of the message that it is sending.
    outgoing: Vec<Msg>,
    /// The parts of one message that the program has yet to take.
    incoming: VecDeque<Msg>,
    /// Whether more parts follow the one that the program took last.
    more: bool,
    subscriptions: Subscriptions,
}

impl Socket {
    pub(crate) fn new(context: Arc<Context>, kind: c_int) -> Outcome<Self> {
        let kind = usize::try_from(kind)
            .ok()
            .and_then(|kind| KINDS.get(kind))
            .copied()
            .ok_or(Errno::INVALID)?;
        let settings = Settings::new(
            kind,
            context.get(context::IPV6)? != 0,
            context.get(context::BLOCKY)? != 0,
        );
        let mut any = AnySocket::new(kind, options(&settings, &context, None, None)?)?;
        any.make_interruptible();
        let id = context::next_id();
        context.register(id, any.downgrade())?;
        Ok(Self {
            any,
            kind,
            id,
            context,
            settings,
            send_timeout: None,
            receive_timeout: None,
            conflates: false,
            mandatory: false,
            attachments: Vec::new(),
            last_endpoint: String::new(),
            monitor: None,
            sending: Sending::Idle,
            outgoing: Vec::new(),
            incoming: VecDeque::new(),
            more: false,
            subscriptions: Subscriptions::default(),
        })
    }

    pub(crate) fn close(self) {
        self.attachments.iter().for_each(|attachment| self.report_closed(attachment));
        if let Some(monitor) = &self.monitor {
            monitor.stop(&self.context);
        }
        self.any.close();
        self.context.unregister(self.id);
    }

    pub(crate) fn set(&mut self, option: c_int, bytes: &[u8]) -> Outcome {
        self.context.check()?;
        match (option, self.kind) {
            (SUBSCRIBE | UNSUBSCRIBE, Sub) => self.subscribe(option == SUBSCRIBE, bytes),
            (SUBSCRIBE | UNSUBSCRIBE, XPub) if self.settings.is_on(XPUB_MANUAL) => {
                if let Some(peer) = self.subscriptions.last_peer {
                    self.any.subscribe_peer(peer, option == SUBSCRIBE, bytes)?;
                }
                Ok(())
            }
            (ROUTER_RAW, Router) => Err(Errno::UNSUPPORTED),
            _ => self.settings.set(option, bytes).and_then(|()| self.configure()),
        }
    }

    pub(crate) fn get(&mut self, option: c_int) -> Outcome<Value> {
        self.context.check()?;
        Ok(match option {
            RCVMORE => Value::Int(self.more.into()),
            TYPE => {
                Value::Int(KINDS.iter().position(|&kind| kind == self.kind).unwrap_or(0) as c_int)
            }
            THREAD_SAFE => Value::Int(0),
            LAST_ENDPOINT => Value::Text(self.last_endpoint.clone().into()),
            FD => Value::Int(self.any.readiness()?),
            EVENTS => {
                self.flush_inproc();
                self.any.poll_io()?;
                Value::Int(self.events(POLLIN | POLLOUT)?.into())
            }
            FANWIRE_LOST => Value::Long(self.any.stats()?.lost as i64),
            FANWIRE_UNKNOWN_GAPS => Value::Long(self.any.stats()?.unknown_gaps as i64),
            FANWIRE_SENT => Value::Long(self.any.stats()?.sent as i64),
            FANWIRE_RECEIVED => Value::Long(self.any.stats()?.received as i64),
            _ => self.settings.get(option)?,
        })
    }

    /// Returns those of the `wanted` events that are ready. It does not read from the network.
    pub(crate) fn events(&mut self, wanted: c_short) -> Outcome<c_short> {
        let readable = wanted & POLLIN != 0 && self.is_readable()?;
        let writable = wanted & POLLOUT != 0 && self.is_writable()?;
        Ok(if readable { POLLIN } else { 0 } | if writable { POLLOUT } else { 0 })
    }

    /// Replaces the socket's monitor, or only stops it if there is no address.
    pub(crate) fn monitor(&mut self, address: Option<&str>, wanted: c_int) -> Outcome {
        self.context.check()?;
        if let Some(monitor) = self.monitor.take() {
            monitor.stop(&self.context);
        }
        self.monitor = address
            .map(|address| Monitor::start(&self.context, address, wanted).map(Arc::new))
            .transpose()?;
        self.configure()
    }

    /// In libzmq an `inproc://` message has arrived when its send returns. So everything that this
    /// thread has sent must go out before it is told that no message has come.
    pub(crate) fn flush_inproc(&self) {
        if self.attachments.iter().any(Attachment::is_inproc) {
            inner::about_to_wait();
        }
    }

    fn subscribe(&mut self, subscribe: bool, prefix: &[u8]) -> Outcome {
        match self.any.subscribe(subscribe, prefix) {
            Err(Error::NotSubscribed) => {}
            outcome => outcome?,
        }
        if self.attachments.iter().any(Attachment::is_inproc) {
            self.context.sync_inproc(self.id);
        }
        Ok(())
    }

    /// Hands the settings to the engine.
    fn configure(&mut self) -> Outcome {
        self.configure_for(None)
    }

    /// Hands the settings to the engine, adapted to the endpoint that is about to be connected.
    fn configure_for(&mut self, endpoint: Option<&Endpoint>) -> Outcome {
        let settings = &self.settings;
        self.send_timeout = settings.time(SNDTIMEO);
        self.receive_timeout = settings.time(RCVTIMEO);
        self.conflates = settings.conflates();
        self.mandatory = self.kind == Stream || settings.is_on(ROUTER_MANDATORY);
        self.any.set_request_rules(settings.is_on(REQ_RELAXED), settings.is_on(REQ_CORRELATE));
        let options = options(settings, &self.context, self.monitor.as_ref(), endpoint)?;
        Ok(self.any.set_options(options)?)
    }
}

fn options(
    settings: &Settings,
    context: &Arc<Context>,
    monitor: Option<&Arc<Monitor>>,
    endpoint: Option<&Endpoint>,
) -> Outcome<Options> {
    let multicast = endpoint.is_some_and(Endpoint::is_multicast);
    settings.options(context, monitor, multicast).map_err(|_| Errno::INVALID)
}
