//! What all parts of a socket use: the engine's socket, the context and the settings.

use std::sync::Arc;
use std::time::Duration;

use fanwire_socket::inner::SocketType::{self, Stream};
use fanwire_socket::inner::{AnySocket, WeakSocket};
use fanwire_socket::{Endpoint, Error, Options};

use crate::context::{self, Context};
use crate::errno::{Errno, Outcome};
use crate::monitor::Monitor;
use crate::settings::Settings;
use crate::settings::names::*;

#[derive(Debug)]
pub(crate) struct Base {
    pub(crate) any: AnySocket,
    /// The type that the socket behaves as.
    pub(super) kind: SocketType,
    pub(super) id: u64,
    pub(crate) context: Arc<Context>,
    pub(super) settings: Settings,
    /// This and the next five fields are copies of settings, so that a message needs no look-up.
    pub(crate) send_timeout: Option<Duration>,
    pub(crate) receive_timeout: Option<Duration>,
    pub(super) conflates: bool,
    pub(super) mandatory: bool,
    pub(super) burst_mark: Option<usize>,
    pub(super) sends_to_last_subscriber: bool,
    pub(super) monitor: Option<Arc<Monitor>>,
    /// Whether the socket has an `inproc://` endpoint.
    pub(crate) has_inproc: bool,
    /// The sockets at the ends of those, as they were at this version of the context's list.
    inproc_ends: (u64, Vec<WeakSocket>),
}

impl Base {
    pub(super) fn new(context: Arc<Context>, kind: SocketType) -> Outcome<Self> {
        let settings = Settings::new(
            kind,
            context.get(context::IPV6)? != 0,
            context.get(context::BLOCKY)? != 0,
        );
        let any = AnySocket::new(kind, options(&settings, &context, None, None)?)?;
        let id = context::next_id();
        context.register(id, WeakSocket::of(&any))?;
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
            burst_mark: None,
            sends_to_last_subscriber: false,
            monitor: None,
            has_inproc: false,
            inproc_ends: Default::default(),
        })
    }

    /// In libzmq an `inproc://` message has arrived when its send returns. So the peers must pass on all that they
    /// have accepted, before the program is told that no message has come.
    pub(crate) fn flush_inproc(&mut self) {
        if !self.has_inproc {
            return;
        }
        let (known, ends) = &mut self.inproc_ends;
        let version = self.context.inproc_version();
        if std::mem::replace(known, version) != version {
            *ends = self.context.inproc_ends(self.id);
        }
        ends.iter().for_each(WeakSocket::push_to_direct);
    }

    /// Makes the engine's socket anew if `ZMQ_ROUTER_RAW` has changed its type. It must have no endpoint.
    pub(super) fn follow_kind(&mut self) -> Outcome {
        let kind = self.settings.engine_kind();
        if kind != self.kind {
            self.any = AnySocket::new(kind, options(&self.settings, &self.context, None, None)?)?;
            self.kind = kind;
            self.context.register(self.id, WeakSocket::of(&self.any))?;
        }
        Ok(())
    }

    pub(super) fn subscribe(&mut self, subscribe: bool, prefix: &[u8]) -> Outcome {
        match self.any.subscribe(subscribe, prefix) {
            Err(Error::NotSubscribed) => {}
            outcome => outcome?,
        }
        if self.has_inproc {
            self.context.sync_inproc(self.id);
        }
        Ok(())
    }

    /// Hands the settings to the engine.
    pub(super) fn configure(&mut self) -> Outcome {
        self.configure_for(None)
    }

    /// Hands the settings to the engine, adapted to the endpoint that is about to be attached.
    pub(super) fn configure_for(&mut self, endpoint: Option<&Endpoint>) -> Outcome {
        let settings = &self.settings;
        self.send_timeout = settings.time(SNDTIMEO);
        self.receive_timeout = settings.time(RCVTIMEO);
        let pushes_back = settings.is_on(XPUB_NODROP) && self.kind != SocketType::Radio;
        self.burst_mark = settings.positive(SNDHWM).filter(|_| pushes_back);
        self.conflates = settings.conflates();
        self.mandatory = (self.kind == Stream && !settings.is_on(ROUTER_RAW))
            || settings.is_on(ROUTER_MANDATORY);
        self.sends_to_last_subscriber =
            settings.is_on(XPUB_MANUAL_LAST_VALUE) && settings.is_on(XPUB_MANUAL);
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
    settings.options(context, monitor, endpoint).map_err(|_| Errno::INVALID)
}
