//! What libzmq's options mean to the engine.

use std::env;
use std::ffi::c_int;
use std::io::{self, Write};
use std::sync::Arc;
use std::time::Duration;

use fanwire_core::auth::Gate;
use fanwire_core::endpoint::parse_host_and_port;
use fanwire_socket::inner::{
    self, Announcements, Mechanism, PingPlan, Refiltering, SocketType, SocksConfig, tune,
};
use fanwire_socket::{Applicant, Endpoint, KeyPair, OptionError, Options, Overflow};

use super::names::*;
use super::{CURVE, PLAIN, Settings};
use crate::context::Context;
use crate::monitor::Monitor;
use crate::{address, zap};

/// libzmq bounds queues in messages alone, and messages not at all.
const ENDLESS: usize = 1 << 40;
const MILLISECOND: Duration = Duration::from_millis(1);
const DAY: Duration = Duration::from_secs(24 * 60 * 60);
const SHORTEST_LIVENESS: Duration = Duration::from_millis(100);
/// libzmq leaves room for this many bytes in each multicast packet, and never uses them.
const FRAGMENT_OPTION: usize = 20;
/// A smaller read could not hold a frame's header.
const MIN_READ: i64 = 64;
/// The bits of `ZMQ_RECONNECT_STOP` and of `ZMQ_ROUTER_NOTIFY`.
const STOP_CONN_REFUSED: i64 = 1;
const STOP_HANDSHAKE_FAILED: i64 = 2;
const STOP_AFTER_DISCONNECT: i64 = 4;
const NOTIFY_CONNECT: i64 = 1;
const NOTIFY_DISCONNECT: i64 = 2;
/// The variable that lists the origins of the web pages that may connect, with commas between them.
const ORIGINS: &str = "FANWIRE_WS_ORIGIN";

impl Settings {
    /// The engine's options, adapted to the `endpoint` that is about to be attached. A multicast source always watches
    /// its subscribers' liveness, or its list of them would only grow.
    pub(crate) fn options(
        &self,
        context: &Arc<Context>,
        monitor: Option<&Arc<Monitor>>,
        endpoint: Option<&Endpoint>,
    ) -> Result<Options, OptionError> {
        let multicast = endpoint.is_some_and(Endpoint::is_multicast);
        let scheme = endpoint.map(Endpoint::scheme);
        let span = |option| self.span(option);
        let first = span(RECONNECT_IVL).unwrap_or(MILLISECOND);
        let mut options = (Options::new()
            .queue_bytes(ENDLESS)?
            .max_message_bytes(ENDLESS)?
            .max_parts(1 << 30)?)
        .linger(self.time(LINGER))
        .loopback(self.is_on(MULTICAST_LOOP))
        .reconnect(first, span(RECONNECT_IVL_MAX).unwrap_or(first).max(first))?
        .handshake_timeout(span(HANDSHAKE_IVL).unwrap_or(DAY))?
        .recovery(span(RECOVERY_IVL).unwrap_or(MILLISECOND))?
        .hops(self.number(MULTICAST_HOPS).min(255) as u32)?;
        if let Some(bytes) = self.positive(MULTICAST_MAXTPDU) {
            options =
                options.packet_bytes(bytes.saturating_sub(FRAGMENT_OPTION).clamp(576, 9000))?;
        }
        if !multicast {
            let patience = self.pings().and_then(|plan| Some(plan.interval + plan.timeout?));
            options = options
                .liveness(patience.map(|patience| patience.clamp(SHORTEST_LIVENESS, DAY)))?;
        }
        if let Some(&kilobits) = self.numbers.get(&RATE) {
            options = options.rate((kilobits as u64 * 1000).clamp(12_000, 1_000_000_000_000))?;
        }
        if let Some(bytes) = self.positive(SNDBUF) {
            options = options.kernel_send_buffer(bytes.min(1 << 30))?;
        }
        if let Some(bytes) = self.positive(RCVBUF) {
            options = options.kernel_receive_buffer(bytes.min(1 << 30))?;
        }
        if self.is_on(XPUB_NODROP) {
            options = options.overflow(Overflow::Block);
        }
        if self.engine_kind().has_identity() && !self.string(ROUTING_ID).is_empty() {
            options = options.routing_id(self.string(ROUTING_ID))?;
        }
        if scheme == Some("ws") {
            options = with_origins(options)?;
        }
        let socks = if matches!(scheme, Some("tcp" | "ws")) { self.socks()? } else { None };
        let (mechanism, domain) = (self.mechanism(), self.string(ZAP_DOMAIN));
        let strict = self.is_on(ZAP_ENFORCE_DOMAIN);
        let asks = match mechanism {
            Mechanism::Null => !domain.is_empty(),
            Mechanism::CurveServer { .. } => !domain.is_empty() || !strict,
            _ => mechanism.is_server(),
        };
        let gate = (asks && !multicast && scheme != Some("udp")).then(|| {
            let (domain, routing_id) = (domain.into(), self.string(ROUTING_ID).into());
            let ask = zap::authenticator(
                Arc::downgrade(context),
                zap::RequestFields { domain, routing_id, strict },
            );
            Gate::Callback(Arc::new(move |applicant: &Applicant| {
                ask(applicant, &applicant.address_text)
            }))
        });
        Ok(tune(options, |settings| {
            settings.engine.session.mechanism = mechanism;
            settings.engine.session.gate = gate;
            settings.driver.observer = monitor.cloned().map(Monitor::tap);
            settings.driver.is_for_c = true;
            settings.transports.socks = socks;
            self.tune_engine(settings);
            self.tune_patterns(settings);
            self.tune_transports(settings);
        }))
    }

    /// Makes queues, connections and closing behave as libzmq's do.
    fn tune_engine(&self, settings: &mut inner::Settings) {
        use SocketType::*;
        let engine = &mut settings.engine;
        engine.queues.send_messages = self.positive(SNDHWM);
        engine.queues.receive_messages = self.positive(RCVHWM);
        engine.queues.conflate = self.conflates();
        engine.session.max_received_bytes = self.number(MAXMSGSIZE).try_into().ok();
        engine.session.connect_timeout =
            self.time(CONNECT_TIMEOUT).filter(|timeout| !timeout.is_zero());
        engine.session.pings = self.pings();
        engine.session.properties = self.metadata.clone();
        engine.session.least_read = self.number(IN_BATCH_SIZE).max(MIN_READ) as usize;
        engine.dial.ends_if_refused = self.number(RECONNECT_STOP) & STOP_CONN_REFUSED != 0;
        engine.dial.ends_if_rebuffed = self.number(RECONNECT_STOP) & STOP_HANDSHAKE_FAILED != 0;
        engine.dial.repeats = !matches!(self.kind, Pub | Sub | Req | Dealer);
        engine.dial.once = self.number(RECONNECT_IVL) < 0;
        engine.closing.linger_is_total = true;
        engine.closing.detach_lingers = true;
        engine.closing.parts_without_dialling =
            self.number(RECONNECT_STOP) & STOP_AFTER_DISCONNECT != 0;
    }

    fn tune_patterns(&self, settings: &mut inner::Settings) {
        let given = |option| Some(self.string(option).to_vec()).filter(|bytes| !bytes.is_empty());
        let pattern = &mut settings.engine.pattern;
        pattern.immediate = self.is_on(IMMEDIATE);
        pattern.pipes.connect_routing_id = given(CONNECT_ROUTING_ID);
        pattern.pipes.probes_router = self.is_on(PROBE_ROUTER);
        pattern.pipes.hands_over = self.is_on(ROUTER_HANDOVER);
        pattern.pipes.announcements = self.announcements();
        pattern.publish.welcome = given(XPUB_WELCOME_MSG);
        pattern.publish.manual_subscriptions = self.is_on(XPUB_MANUAL);
        pattern.subscriptions.is_inverted = self.is_on(INVERT_MATCHING);
        pattern.subscriptions.refiltering =
            if self.kind == SocketType::XSub { Refiltering::Never } else { Refiltering::Always };
        pattern.subscriptions.repeats = self.kind != SocketType::XPub || self.is_on(XPUB_VERBOSE);
        pattern.subscriptions.repeats_cancels =
            self.is_on(XSUB_VERBOSE_UNSUBSCRIBE) || self.is_on(XPUB_VERBOSER);
    }

    /// As in libzmq, any socket takes these options, and only some types act on them.
    fn announcements(&self) -> Announcements {
        use SocketType::*;
        let kind = self.engine_kind();
        if kind == Stream && self.is_on(STREAM_NOTIFY) {
            return Announcements::of_stream();
        }
        let given = |option, kinds: &[_]| {
            Some(self.string(option).to_vec())
                .filter(|bytes| !bytes.is_empty() && kinds.contains(&kind))
        };
        let notice = |bit| (kind == Router && self.number(ROUTER_NOTIFY) & bit != 0).then(Vec::new);
        Announcements {
            hello: given(HELLO_MSG, &[Dealer, Router, Client, Server, Peer]),
            arrival: notice(NOTIFY_CONNECT),
            departure: [notice(NOTIFY_DISCONNECT), given(DISCONNECT_MSG, &[Router, Server, Peer])]
                .into_iter()
                .flatten()
                .collect(),
            hiccup: given(HICCUP_MSG, &[Dealer, Client, Peer]),
        }
    }

    fn socks(&self) -> Result<Option<SocksConfig>, OptionError> {
        let text =
            |option| String::from_utf8_lossy(self.string(option)).trim_end_matches('\0').to_owned();
        let (proxy, user) = (text(SOCKS_PROXY), text(SOCKS_USERNAME));
        if proxy.is_empty() {
            return Ok(None);
        }
        let invalid = |allowed| OptionError::new("the SOCKS proxy", &proxy, allowed);
        let parse = |text| {
            parse_host_and_port(text)
                .map_err(|_| invalid("HOST:PORT, with an optional SOURCE:PORT; before it"))
        };
        let (source, address) =
            proxy.split_once(';').map_or((None, &*proxy), |(source, rest)| (Some(source), rest));
        let login = (!user.is_empty()).then(|| (user, text(SOCKS_PASSWORD)));
        Ok(Some(SocksConfig {
            address: parse(address)?,
            source: source.map(parse).transpose()?,
            login,
        }))
    }

    fn tune_transports(&self, settings: &mut inner::Settings) {
        let transports = &mut settings.transports;
        transports.direct_inproc = true;
        transports.has_libzmqs_ipc_files = true;
        transports.multicast.fixed_rate = self.numbers.contains_key(&RATE);
        transports.multicast.expedited = true;
        transports.kernel.backlog = self.numbers.get(&BACKLOG).map(|&backlog| backlog as c_int);
        transports.kernel.leaves_keep_alive = true;
        transports.kernel.prepare = Some(self.prepare());
        transports.kernel.accept_filter = self.filters.screen(self.is_ipv6);
        transports.kernel.format_address = Some(address::spelling(self.is_ipv6));
    }

    /// The timeout is the interval unless it is set, and zero means none.
    fn pings(&self) -> Option<PingPlan> {
        let interval = self.span(HEARTBEAT_IVL)?;
        let timeout = if self.number(HEARTBEAT_TIMEOUT) < 0 {
            Some(interval)
        } else {
            self.span(HEARTBEAT_TIMEOUT)
        };
        Some(PingPlan { interval, timeout, ttl: self.span(HEARTBEAT_TTL) })
    }

    fn span(&self, option: c_int) -> Option<Duration> {
        self.positive(option).map(|millis| (MILLISECOND * millis as u32).min(DAY))
    }

    fn mechanism(&self) -> Mechanism {
        let (secret, server) = (self.key(CURVE_SECRETKEY), self.key(CURVE_SERVERKEY));
        match (self.number(MECHANISM), self.server) {
            (PLAIN, true) => Mechanism::PlainServer,
            (PLAIN, false) => Mechanism::PlainClient {
                user: self.string(PLAIN_USERNAME).into(),
                password: self.string(PLAIN_PASSWORD).into(),
            },
            (CURVE, true) => Mechanism::CurveServer { secret },
            (CURVE, false) => {
                // A server cannot open the boxes of a libzmq client whose two keys do not match. Ours derives its
                // public key, so it fails in the same way by making them for the wrong server.
                let own = KeyPair::from_secret(secret).public().to_bytes();
                let given = self.string(CURVE_PUBLICKEY);
                let server = if given.is_empty() || given == own { server } else { own };
                Mechanism::CurveClient { secret, server }
            }
            _ => Mechanism::Null,
        }
    }

    pub(crate) fn positive(&self, option: c_int) -> Option<usize> {
        self.number(option).try_into().ok().filter(|&value| value > 0)
    }
}

fn with_origins(options: Options) -> Result<Options, OptionError> {
    let list = env::var_os(ORIGINS).unwrap_or_default();
    let list = list.to_string_lossy();
    let mut origins = list.split(',').filter(|origin| !origin.trim().is_empty());
    // `EINVAL` alone would not lead anyone to the variable.
    origins
        .try_fold(options, Options::ws_origin)
        .inspect_err(|error| _ = writeln!(io::stderr(), "fanwire: error: {ORIGINS}: {error}"))
}
