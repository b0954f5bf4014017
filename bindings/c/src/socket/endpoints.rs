//! Binding and connecting, in libzmq's notation and with its errors.

use std::fs;

use fanwire_socket::inner::SocketType::*;
use fanwire_socket::inner::WeakSocket;
use fanwire_socket::{Endpoint, RoutingId};

use super::base::Base;
use super::notation;
use crate::address;
use crate::context::Side;
use crate::errno::{Errno, Outcome};
use crate::monitor::{Addresses, BIND_FAILED, CLOSED, LISTENING};
use crate::settings::names::*;
use crate::unoffered;

/// `sockaddr_un` has room for this many bytes of path.
const MAX_IPC_PATH: usize = 107;

/// The endpoints of a socket.
#[derive(Debug, Default)]
pub(super) struct Endpoints {
    attachments: Vec<Attachment>,
    /// The value of `ZMQ_LAST_ENDPOINT`.
    pub(super) last: String,
}

/// An endpoint that the socket has bound or has connected to.
#[derive(Debug)]
struct Attachment {
    /// The address as the program wrote it.
    as_written: String,
    endpoint: Endpoint,
    side: Side,
}

impl Attachment {
    fn is_inproc(&self) -> bool {
        self.endpoint.scheme() == "inproc"
    }

    /// Whether the socket listens here through the kernel, which excludes `inproc://`.
    fn is_listener(&self) -> bool {
        self.side == Side::Bound && !self.is_inproc()
    }
}

impl Endpoints {
    pub(super) fn bind(&mut self, base: &mut Base, address: &str) -> Outcome {
        let endpoint = parse(base, address)?;
        if endpoint.is_multicast() {
            return self.connect(base, address).map(drop);
        }
        if endpoint.scheme() == "udp" && base.kind == Radio {
            return Err(Errno::INCOMPATIBLE);
        }
        let bound = listen(base, &endpoint);
        if endpoint.scheme() != "inproc"
            && let Some(monitor) = &base.monitor
        {
            match &bound {
                Ok(bound) => {
                    monitor.emit(LISTENING, &[-1], &Addresses::of_listener(bound.as_ref()))
                }
                Err(error) => {
                    // libzmq leaves out the scheme in this one event.
                    let bare = address.split_once("://").map_or(address, |(_, rest)| rest);
                    monitor.emit(BIND_FAILED, &[error.0.into()], &Addresses::of_listener(bare))
                }
            }
        }
        // A wildcard names no one endpoint, so the program has to unbind what it has become.
        let as_written = if endpoint.is_wildcard() { "" } else { address };
        self.attach(base, as_written, bound?, Side::Bound);
        Ok(())
    }

    pub(super) fn is_empty(&self) -> bool {
        self.attachments.is_empty()
    }

    pub(super) fn has_connected(&self) -> bool {
        self.attachments.iter().any(|attachment| attachment.side == Side::Connected)
    }

    /// Returns the routing id of the new peer, if that has one already.
    pub(super) fn connect(&mut self, base: &mut Base, address: &str) -> Outcome<Option<RoutingId>> {
        let endpoint = parse(base, address)?;
        if endpoint.scheme() == "udp" && base.kind != Radio {
            return Err(Errno::INCOMPATIBLE);
        }
        base.settings.is_ipv6 = uses_ipv6(base);
        base.configure_for(Some(&endpoint))?;
        let route = base.any.connect(&endpoint);
        base.settings.set_string(CONNECT_ROUTING_ID, Vec::new());
        base.configure()?;
        let route = route?;
        if let (Some(route), Stream) = (&route, base.kind) {
            base.settings.set_string(ROUTING_ID, route.as_ref().into());
        }
        self.attach(base, address, endpoint, Side::Connected);
        Ok(route)
    }

    /// Undoes every bind and connect at `address`.
    pub(super) fn detach(&mut self, base: &mut Base, address: &str) -> Outcome {
        let endpoint = parse(base, address)?;
        let named = |attachment: &mut Attachment| {
            attachment.as_written == address || attachment.endpoint == endpoint
        };
        let ended: Vec<_> = self.attachments.extract_if(.., named).collect();
        for attachment in &ended {
            // A repeated connect may have changed nothing.
            let _ = base.any.detach(&attachment.endpoint);
            if attachment.is_inproc() {
                base.context.sync_inproc(base.id);
                base.context.detach_inproc(base.id, &attachment.endpoint);
            }
            report_closed(base, attachment);
        }
        base.has_inproc = self.attachments.iter().any(Attachment::is_inproc);
        if ended.is_empty() { Err(Errno(libc::ENOENT)) } else { Ok(()) }
    }

    /// Tells the monitor that the socket listens no more.
    pub(super) fn report_all_closed(&self, base: &Base) {
        for attachment in &self.attachments {
            report_closed(base, attachment);
        }
    }

    fn attach(&mut self, base: &mut Base, as_written: &str, endpoint: Endpoint, side: Side) {
        let attachment =
            self.attachments.push_mut(Attachment { as_written: as_written.into(), endpoint, side });
        self.last =
            if attachment.is_listener() { attachment.endpoint.as_ref() } else { as_written }.into();
        if attachment.is_inproc() {
            base.has_inproc = true;
            let endpoint = attachment.endpoint.clone();
            base.context.attach_inproc(base.id, WeakSocket::of(&base.any), endpoint, side);
        }
    }
}

fn report_closed(base: &Base, attachment: &Attachment) {
    if attachment.is_listener()
        && let Some(monitor) = &base.monitor
    {
        monitor.emit(CLOSED, &[-1], &Addresses::of_listener(attachment.endpoint.as_ref()));
    }
}

fn parse(base: &Base, address: &str) -> Outcome<Endpoint> {
    base.context.check()?;
    match address
        .split_once("://")
        .filter(|(scheme, rest)| !scheme.is_empty() && !rest.is_empty())
        .ok_or(Errno::INVALID)?
    {
        ("inproc", name) => base.context.inproc(name),
        ("ipc", path) if path.len() > MAX_IPC_PATH => Err(Errno(libc::ENAMETOOLONG)),
        ("pgm" | "epgm", _) if !matches!(base.kind, Pub | Sub | XPub | XSub) => {
            Err(Errno::INCOMPATIBLE)
        }
        ("udp", _) if !matches!(base.kind, Radio | Dish | Dgram) => Err(Errno::INCOMPATIBLE),
        ("tcp" | "ipc" | "ws", _) if base.kind == Dgram => Err(Errno::INCOMPATIBLE),
        ("ws", _) if base.kind == Stream => Err(Errno::INCOMPATIBLE),
        ("tcp" | "ipc" | "ws" | "udp" | "pgm" | "epgm", _) => notation::spell_out(address)
            .as_deref()
            .unwrap_or(address)
            .parse()
            .map_err(|_| Errno::INVALID),
        (scheme, _) => {
            unoffered::note_scheme(scheme);
            Err(Errno(libc::EPROTONOSUPPORT))
        }
    }
}

/// Returns the endpoint at which the socket now listens.
fn listen(base: &mut Base, endpoint: &Endpoint) -> Outcome<Endpoint> {
    let fd = base.settings.number(USE_FD) as i32;
    let scheme = endpoint.scheme();
    let address = endpoint.address();
    if fd >= 0 && scheme != "inproc" {
        if !matches!(scheme, "tcp" | "ipc") {
            return Err(Errno::UNSUPPORTED);
        }
        return adopt(base, fanwire_sys::process::duplicate(fd)?.into(), endpoint.as_ref());
    }
    // As in libzmq, any file at the path is replaced. If it cannot be removed, binding fails below.
    if scheme == "ipc" && address != "*" && !address.starts_with('@') {
        let _ = fs::remove_file(address);
    }
    base.settings.is_ipv6 = uses_ipv6(base);
    base.configure_for(Some(endpoint))?;
    let bound = match address.strip_prefix("*:") {
        // With IPv6, the wildcard covers both families.
        Some(rest) if base.settings.is_ipv6 && matches!(scheme, "tcp" | "ws" | "udp") => {
            base.any.bind(&format!("{scheme}://[::]:{rest}"), None)
        }
        _ => base.any.bind(endpoint.as_ref(), None),
    };
    base.configure()?;
    Ok(bound?)
}

/// Takes over the listener of `ZMQ_USE_FD`, whose own address replaces the one that the program wrote.
fn adopt(base: &mut Base, listener: socket2::Socket, as_written: &str) -> Outcome<Endpoint> {
    let own = listener.local_addr()?;
    base.settings.is_ipv6 = own.is_ipv6();
    base.configure()?;
    let own = own.as_socket().map(|own| format!("tcp://{own}"));
    Ok(base.any.bind(own.as_deref().unwrap_or(as_written), Some(listener))?)
}

fn uses_ipv6(base: &Base) -> bool {
    base.settings.is_on(IPV6) && address::has_ipv6()
}
