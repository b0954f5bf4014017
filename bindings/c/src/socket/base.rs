//! What all parts of a socket use: the engine's socket, the context and the settings.

use std::sync::Arc;
use std::time::Duration;

use fanwire_socket::inner::SocketType::{self, Stream};
use fanwire_socket::inner::{self, AnySocket, WeakSocket};
use fanwire_socket::{Endpoint, Error, Options};

use crate::context::{self, Context};
use crate::errno::{Errno, Outcome};
use crate::monitor::Monitor;
use crate::settings::Settings;
use crate::settings::names::*;

#[derive(Debug)]
pub(crate) struct Base {
    pub(crate) any: AnySocket,
    pub(super) kind: SocketType,
    pub(super) id: u64,
    pub(crate) context: Arc<Context>,
    pub(super) settings: Settings,
    /// This and the next three fields are copies of settings, so that a message needs no look-up.
    pub(super) send_timeout: Option<Duration>,
    pub(super) receive_timeout: Option<Duration>,
    pub(super) conflates: bool,
    pub(super) mandatory: bool,
    pub(super) monitor: Option<Arc<Monitor>>,
    /// Whether the socket has an `inproc://` endpoint.
    pub(super) has_inproc: bool,
}

impl Base {
    pub(super) fn new(context: Arc<Context>, kind: SocketType) -> Outcome<Self> {
        let settings = Settings::new(
            kind,
            context.get(context::IPV6)? != 0,
            context.get(context::BLOCKY)? != 0,
        );
        let mut any = AnySocket::new(kind, options(&settings, &context, None, None)?)?;
        any.make_interruptible();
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
            monitor: None,
            has_inproc: false,
        })
    }

    /// In libzmq an `inproc://` message has arrived when its send returns. So everything that this
    /// thread has sent must go out before it is told that no message has come.
    pub(crate) fn flush_inproc(&self) {
        if self.has_inproc {
            inner::about_to_wait();
        }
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

    /// Hands the settings to the engine, adapted to the endpoint that is about to be connected.
    pub(super) fn configure_for(&mut self, endpoint: Option<&Endpoint>) -> Outcome {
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
