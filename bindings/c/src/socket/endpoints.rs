//! Binding and connecting, in libzmq's notation and with its errors.

use std::fs;

use fanwire_socket::Endpoint;
use fanwire_socket::inner::SocketType::*;

use super::{Socket, notation};
use crate::address;
use crate::context::Side;
use crate::errno::{Errno, Outcome};
use crate::monitor::{BIND_FAILED, CLOSED, LISTENING};
use crate::settings::names::*;

/// `sockaddr_un` has room for this many bytes of path.
const MAX_IPC_PATH: usize = 107;

/// An endpoint that the socket has bound or has connected to.
#[derive(Debug)]
pub(super) struct Attachment {
    /// The address as the program wrote it.
    as_written: String,
    endpoint: Endpoint,
    side: Side,
}

impl Attachment {
    pub(super) fn is_inproc(&self) -> bool {
        self.endpoint.scheme() == "inproc"
    }

    /// Whether the socket listens here through the kernel, which excludes `inproc://`.
    fn is_listener(&self) -> bool {
        self.side == Side::Bound && !self.is_inproc()
    }
}

impl Socket {
    pub(crate) fn bind(&mut self, address: &str) -> Outcome {
        let endpoint = self.parse(address)?;
        if endpoint.is_multicast() {
            return self.connect(address);
        }
        let bound = self.listen(&endpoint);
        if endpoint.scheme() != "inproc"
            && let Some(monitor) = &self.monitor
        {
            match &bound {
                Ok(bound) => monitor.emit(LISTENING, -1, bound.as_ref()),
                Err(error) => monitor.emit(BIND_FAILED, error.0, address),
            }
        }
        self.attach(address, bound?, Side::Bound);
        Ok(())
    }

    pub(crate) fn connect(&mut self, address: &str) -> Outcome {
        let endpoint = self.parse(address)?;
        self.settings.is_ipv6 = self.uses_ipv6();
        self.configure_for(Some(&endpoint))?;
        let route = self.any.connect(&endpoint);
        self.settings.set_string(CONNECT_ROUTING_ID, Vec::new());
        self.configure()?;
        if let (Some(route), Stream) = (route?, self.kind) {
            self.settings.set_string(ROUTING_ID, route.as_ref().into());
        }
        self.attach(address, endpoint, Side::Connected);
        Ok(())
    }

    /// Undoes every bind and connect at `address`.
    pub(crate) fn detach(&mut self, address: &str) -> Outcome {
        let endpoint = self.parse(address)?;
        let named = |attachment: &mut Attachment| {
            attachment.as_written == address || attachment.endpoint == endpoint
        };
        let ended: Vec<_> = self.attachments.extract_if(.., named).collect();
        for attachment in &ended {
            // A repeated connect may have changed nothing.
            let _ = self.any.detach(&attachment.endpoint);
            if attachment.is_inproc() {
                self.context.sync_inproc(self.id);
                self.context.detach_inproc(self.id, &attachment.endpoint);
            }
            self.report_closed(attachment);
        }
        self.forget_discarded();
        if ended.is_empty() { Err(Errno(libc::ENOENT)) } else { Ok(()) }
    }

    pub(super) fn report_closed(&self, attachment: &Attachment) {
        if attachment.is_listener()
            && let Some(monitor) = &self.monitor
        {
            monitor.emit(CLOSED, -1, attachment.endpoint.as_ref());
        }
    }

    fn parse(&self, address: &str) -> Outcome<Endpoint> {
        self.context.check()?;
        match address
            .split_once("://")
            .filter(|(scheme, rest)| !scheme.is_empty() && !rest.is_empty())
            .ok_or(Errno::INVALID)?
        {
            ("inproc", name) => self.context.inproc(name),
            ("ipc", path) if path.len() > MAX_IPC_PATH => Err(Errno(libc::ENAMETOOLONG)),
            ("pgm" | "epgm", _) if !matches!(self.kind, Pub | Sub | XPub | XSub) => {
                Err(Errno::INCOMPATIBLE)
            }
            ("tcp" | "ipc" | "pgm" | "epgm", _) => notation::spell_out(address)
                .as_deref()
                .unwrap_or(address)
                .parse()
                .map_err(|_| Errno::INVALID),
            _ => Err(Errno(libc::EPROTONOSUPPORT)),
        }
    }

    /// Returns the endpoint at which the socket now listens.
    fn listen(&mut self, endpoint: &Endpoint) -> Outcome<Endpoint> {
        let fd = self.settings.number(USE_FD) as i32;
        let scheme = endpoint.scheme();
        let address = endpoint.address();
        if fd >= 0 && scheme != "inproc" {
            return self.adopt(fanwire_sys::process::duplicate(fd)?.into(), endpoint.as_ref());
        }
        // As in libzmq, any file at the path is replaced. If it cannot be removed, binding fails below.
        if scheme == "ipc" && address != "*" && !address.starts_with('@') {
            let _ = fs::remove_file(address);
        }
        self.settings.is_ipv6 = self.uses_ipv6();
        self.configure()?;
        // With IPv6, the wildcard covers both families.
        if scheme == "tcp"
            && self.settings.is_ipv6
            && let Some(port) = address.strip_prefix("*:")
        {
            return Ok(self.any.bind(&format!("tcp://[::]:{port}"), None)?);
        }
        Ok(self.any.bind(endpoint.as_ref(), None)?)
    }

    /// Takes over the listener of `ZMQ_USE_FD`, whose own address replaces the one that the program wrote.
    fn adopt(&mut self, listener: socket2::Socket, as_written: &str) -> Outcome<Endpoint> {
        let own = listener.local_addr()?;
        self.settings.is_ipv6 = own.is_ipv6();
        self.configure()?;
        let own = own.as_socket().map(|own| format!("tcp://{own}"));
        Ok(self.any.bind(own.as_deref().unwrap_or(as_written), Some(listener))?)
    }

    fn uses_ipv6(&self) -> bool {
        self.settings.is_on(IPV6) && address::has_ipv6()
    }

    fn attach(&mut self, as_written: &str, endpoint: Endpoint, side: Side) {
        let attachment =
            self.attachments.push_mut(Attachment { as_written: as_written.into(), endpoint, side });
        self.last_endpoint =
            if attachment.is_listener() { attachment.endpoint.as_ref() } else { as_written }.into();
        if attachment.is_inproc() {
            let endpoint = attachment.endpoint.clone();
            self.context.attach_inproc(self.id, self.any.downgrade(), endpoint, side);
        }
    }
}
