//! A socket's options as the program has set them, with libzmq's defaults and ranges.

mod engine;
mod kernel;
pub(crate) mod names;

use std::collections::HashMap;
use std::ffi::c_int;
use std::fmt;
use std::ops::RangeInclusive;
use std::time::Duration;

use fanwire_socket::inner::SocketType::{self, *};
use fanwire_zmtp::{Properties, z85};
use zeroize::Zeroizing;

use crate::errno::{Errno, Outcome};
use crate::unoffered;
use kernel::Filters;
use names::*;

const ANY: i64 = c_int::MAX as i64;

/// The values of `ZMQ_MECHANISM`.
const NULL: i64 = 0;
const PLAIN: i64 = 1;
const CURVE: i64 = 2;

pub(crate) struct Settings {
    kind: SocketType,
    numbers: HashMap<c_int, i64>,
    /// These are wiped when dropped, because a password or a secret key can be among them.
    strings: HashMap<c_int, Zeroizing<Vec<u8>>>,
    /// Whether this end is the server of its mechanism.
    server: bool,
    filters: Filters,
    /// The program's own properties of its connections.
    metadata: Properties,
    /// Whether libzmq would use an IPv6 socket for the endpoint that is being attached.
    pub(crate) is_ipv6: bool,
}

/// The type of an option's value.
enum Format {
    /// An `int`, with its default and its range.
    Int(i64, RangeInclusive<i64>),
    /// An `int` that is on unless it is zero, with its default.
    Flag(bool),
    /// An `int` that is on unless it is zero. Only sockets of these types take it, and it cannot be read back.
    Switch(&'static [SocketType]),
    /// A 64-bit number, with its default.
    Long(i64),
    /// Bytes whose length is in this range.
    Bytes(RangeInclusive<usize>),
    /// Up to this many bytes, which are read back with a NUL after them.
    Text(usize),
    Key,
}

/// An option's value, as `zmq_getsockopt` hands it out.
pub(crate) enum Value {
    Int(c_int),
    Long(i64),
    Bytes(Vec<u8>),
    Text(Vec<u8>),
    /// A key. The size of the program's buffer decides whether it gets binary or Z85.
    Key(Vec<u8>),
}

fn format_of(option: c_int) -> Outcome<Format> {
    use Format::*;
    Ok(match option {
        AFFINITY => Long(0),
        MAXMSGSIZE => Long(-1),
        SNDHWM | RCVHWM => Int(1000, 0..=ANY),
        RATE => Int(100, 1..=ANY),
        RECOVERY_IVL => Int(10_000, 0..=ANY),
        MULTICAST_HOPS => Int(1, 1..=ANY),
        MULTICAST_MAXTPDU => Int(1500, 1..=ANY),
        BACKLOG => Int(100, 0..=ANY),
        RECONNECT_IVL => Int(100, -1..=ANY),
        HANDSHAKE_IVL => Int(30_000, 0..=ANY),
        HEARTBEAT_TTL => Int(0, -99..=6_553_599),
        TCP_KEEPALIVE => Int(-1, -1..=1),
        SNDBUF | RCVBUF | LINGER | RCVTIMEO | SNDTIMEO | USE_FD | HEARTBEAT_TIMEOUT => {
            Int(-1, -1..=ANY)
        }
        TCP_KEEPALIVE_CNT | TCP_KEEPALIVE_IDLE | TCP_KEEPALIVE_INTVL => Int(-1, -1..=ANY),
        RECONNECT_IVL_MAX | HEARTBEAT_IVL | CONNECT_TIMEOUT | TCP_MAXRT | TOS => Int(0, 0..=ANY),
        INVERT_MATCHING => Flag(false),
        IMMEDIATE | IPV6 | IPV4ONLY | CONFLATE | PLAIN_SERVER | CURVE_SERVER => Int(0, 0..=1),
        ROUTER_NOTIFY => Int(0, 0..=3),
        IN_BATCH_SIZE | OUT_BATCH_SIZE => Int(8192, 1..=ANY),
        RECONNECT_STOP => Int(0, 0..=7),
        PRIORITY => Int(0, 0..=ANY),
        BUSY_POLL => Int(0, 0..=ANY),
        ZAP_ENFORCE_DOMAIN => Flag(false),
        MULTICAST_LOOP => Flag(true),
        // This one has an effect only on Windows.
        LOOPBACK_FASTPATH => Flag(false),
        ROUTER_MANDATORY | ROUTER_HANDOVER | ROUTER_RAW => Switch(&[Router]),
        PROBE_ROUTER => Switch(&[Router, Dealer, Req]),
        REQ_CORRELATE | REQ_RELAXED => Switch(&[Req]),
        XPUB_VERBOSE | XPUB_VERBOSER | XPUB_MANUAL | XPUB_MANUAL_LAST_VALUE => Switch(&[Pub, XPub]),
        XPUB_NODROP => Switch(&[Pub, XPub, Radio]),
        ONLY_FIRST_SUBSCRIBE => Switch(&[Pub, XPub, XSub]),
        XSUB_VERBOSE_UNSUBSCRIBE => Switch(&[XSub]),
        STREAM_NOTIFY => Switch(&[Stream]),
        ROUTING_ID | CONNECT_ROUTING_ID => Bytes(1..=255),
        XPUB_WELCOME_MSG | HELLO_MSG | DISCONNECT_MSG | HICCUP_MSG => Bytes(0..=usize::MAX),
        PLAIN_USERNAME | PLAIN_PASSWORD | ZAP_DOMAIN | SOCKS_USERNAME | SOCKS_PASSWORD => Text(255),
        BINDTODEVICE => Text(16),
        SOCKS_PROXY => Text(1024),
        CURVE_PUBLICKEY | CURVE_SECRETKEY | CURVE_SERVERKEY => Key,
        _ => return Err(Errno::INVALID),
    })
}

/// Whether an option refuses an empty value. That would turn security off, and may come from an unset variable.
pub(crate) fn is_cleared_only_by_null(option: c_int) -> bool {
    matches!(option, PLAIN_USERNAME | PLAIN_PASSWORD | SOCKS_PROXY) || is_filter(option)
}

/// Whether an `int` option can be read into a buffer that is larger than an `int`.
pub(crate) fn allows_larger_buffer(option: c_int) -> bool {
    matches!(option, RCVMORE | FD | EVENTS | THREAD_SAFE)
}

fn is_filter(option: c_int) -> bool {
    matches!(option, TCP_ACCEPT_FILTER | IPC_FILTER_PID | IPC_FILTER_UID | IPC_FILTER_GID)
}

impl Settings {
    pub(crate) fn new(kind: SocketType, ipv6: bool, blocky: bool) -> Self {
        // In libzmq a subscriber does not linger by default, since subscriptions are all that it has to send.
        let lingers = blocky && !matches!(kind, Sub | XSub | Dish);
        let numbers =
            [(IPV6, ipv6.into()), (LINGER, -i64::from(lingers)), (STREAM_NOTIFY, 1)].into();
        Self {
            kind,
            numbers,
            strings: HashMap::new(),
            server: false,
            filters: Filters::default(),
            metadata: Properties::default(),
            is_ipv6: false,
        }
    }

    pub(crate) fn set(&mut self, option: c_int, bytes: &[u8]) -> Outcome {
        let int = || {
            bytes
                .try_into()
                .map(|bytes| i64::from(c_int::from_ne_bytes(bytes)))
                .map_err(|_| Errno::INVALID)
        };
        if is_filter(option) {
            return self.filters.add(option, bytes);
        }
        if option == METADATA {
            return self.add_metadata(bytes);
        }
        match (format_of(option).inspect_err(|_| unoffered::note_option(option))?, option) {
            (_, ROUTER_NOTIFY) if self.kind != Router => return Err(Errno::INVALID),
            (Format::Int(_, range), _) if range.contains(&int()?) => {
                self.set_number(option, int()?)
            }
            (Format::Flag(_), _) => self.set_number(option, (int()? != 0).into()),
            (Format::Switch(kinds), _) if kinds.contains(&self.kind) && int()? >= 0 => {
                self.set_number(option, int()?)
            }
            (Format::Long(_), _) => self.set_number(
                option,
                i64::from_ne_bytes(bytes.try_into().map_err(|_| Errno::INVALID)?),
            ),
            (_, XPUB_WELCOME_MSG) if !matches!(self.kind, Pub | XPub) => {
                return Err(Errno::INVALID);
            }
            (_, CONNECT_ROUTING_ID) if !matches!(self.kind, Router | Stream) => {
                return Err(Errno::INVALID);
            }
            (Format::Bytes(range), _) if range.contains(&bytes.len()) => {
                self.set_string(option, bytes.into())
            }
            (Format::Text(most), _) if bytes.len() <= most => self.set_string(option, bytes.into()),
            (Format::Key, _) if bytes.len() == 32 => self.set_string(option, bytes.into()),
            (Format::Key, _) if matches!(bytes.get(40..), Some([] | [0])) => {
                self.set_string(option, z85::decode(&bytes[..40]).ok_or(Errno::INVALID)?)
            }
            _ => return Err(Errno::INVALID),
        }
        Ok(())
    }

    pub(crate) fn get(&self, option: c_int) -> Outcome<Value> {
        let serves =
            |mechanism| Value::Int((self.server && self.number(MECHANISM) == mechanism).into());
        Ok(match option {
            MECHANISM => Value::Int(self.number(option) as c_int),
            PLAIN_SERVER => serves(PLAIN),
            CURVE_SERVER => serves(CURVE),
            IPV4ONLY => Value::Int((!self.is_on(IPV6)).into()),
            XPUB_WELCOME_MSG | CONNECT_ROUTING_ID | HELLO_MSG | DISCONNECT_MSG | HICCUP_MSG => {
                return Err(Errno::INVALID);
            }
            _ => match format_of(option)? {
                Format::Int(..) | Format::Flag(_) => Value::Int(self.number(option) as c_int),
                Format::Switch(_) => return Err(Errno::INVALID),
                Format::Long(_) => Value::Long(self.number(option)),
                Format::Bytes(_) => Value::Bytes(self.string(option).into()),
                Format::Text(_) => Value::Text(self.string(option).into()),
                Format::Key => Value::Key(self.key(option).into()),
            },
        })
    }

    pub(crate) fn number(&self, option: c_int) -> i64 {
        self.numbers.get(&option).copied().unwrap_or(match format_of(option) {
            Ok(Format::Int(default, _) | Format::Long(default)) => default,
            Ok(Format::Flag(default)) => default.into(),
            _ => 0,
        })
    }

    pub(crate) fn is_on(&self, option: c_int) -> bool {
        self.number(option) != 0
    }

    /// Reads an option that holds milliseconds, where -1 means none.
    pub(crate) fn time(&self, option: c_int) -> Option<Duration> {
        self.number(option).try_into().ok().map(Duration::from_millis)
    }

    pub(crate) fn string(&self, option: c_int) -> &[u8] {
        self.strings.get(&option).map_or(&[], |bytes| bytes)
    }

    pub(crate) fn set_string(&mut self, option: c_int, bytes: Vec<u8>) {
        match option {
            PLAIN_USERNAME | PLAIN_PASSWORD => {
                self.set_mechanism(if bytes.is_empty() { NULL } else { PLAIN });
                self.server = false;
            }
            CURVE_SERVERKEY => {
                self.set_mechanism(CURVE);
                self.server = false;
            }
            CURVE_PUBLICKEY | CURVE_SECRETKEY => self.set_mechanism(CURVE),
            _ => {}
        }
        self.strings.insert(option, bytes.into());
    }

    /// The type that the socket behaves as. A raw ROUTER is a STREAM socket.
    pub(crate) fn engine_kind(&self) -> SocketType {
        if self.is_on(ROUTER_RAW) { Stream } else { self.kind }
    }

    pub(crate) fn conflates(&self) -> bool {
        self.is_on(CONFLATE) && matches!(self.kind, Dealer | Pull | Push | Pub | Sub)
    }

    /// Adds a property that is written as `X-NAME:VALUE`. As in libzmq, a name keeps its first value.
    fn add_metadata(&mut self, bytes: &[u8]) -> Outcome {
        let (name, value) =
            bytes.split_at(bytes.iter().position(|&byte| byte == b':').ok_or(Errno::INVALID)?);
        let name = str::from_utf8(name).map_err(|_| Errno::INVALID)?;
        // Fanwire's own properties steer its peers.
        let is_ours = name.to_ascii_lowercase().starts_with("x-fanwire");
        if !name.starts_with("X-") || name.len() > 255 || value.len() < 2 || is_ours {
            return Err(Errno::INVALID);
        }
        if !self.metadata.iter().any(|(known, _)| known == name.as_bytes()) {
            self.metadata.push(name, &value[1..]);
        }
        Ok(())
    }

    fn set_number(&mut self, option: c_int, value: i64) {
        let on = value != 0;
        match option {
            PLAIN_SERVER | CURVE_SERVER => {
                let mechanism = if option == PLAIN_SERVER { PLAIN } else { CURVE };
                self.set_mechanism(if on { mechanism } else { NULL });
                self.server = on;
            }
            IPV4ONLY => self.numbers.extend([(IPV6, (!on).into())]),
            HEARTBEAT_TTL => self.numbers.extend([(option, value / 100 * 100)]),
            XPUB_MANUAL_LAST_VALUE => self.numbers.extend([(option, value), (XPUB_MANUAL, value)]),
            XPUB_VERBOSE => self.numbers.extend([(option, value), (XPUB_VERBOSER, 0)]),
            XPUB_VERBOSER => self.numbers.extend([(option, value), (XPUB_VERBOSE, value)]),
            _ => self.numbers.extend([(option, value)]),
        }
    }

    fn set_mechanism(&mut self, mechanism: i64) {
        self.numbers.insert(MECHANISM, mechanism);
    }

    fn key(&self, option: c_int) -> [u8; 32] {
        self.string(option).try_into().unwrap_or_default()
    }
}

impl fmt::Debug for Settings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Settings").field("numbers", &self.numbers).finish_non_exhaustive()
    }
}
