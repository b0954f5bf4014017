//! Binding and connecting, in libzmq's notation and with its errors.

use std::fs;

use fanwire_socket::Endpoint;
use fanwire_socket::inner::SocketType::*;

use super::{Socket, notation};
use crate::address;
use crate::errno::{Errno, Outcome};
use crate::monitor::{BIND_FAILED, CLOSED, LISTENING};
use crate::settings::names::*;

/// What `sockaddr_un` has room for.
const MAX_PATH: usize = 107;

#[derive(Debug)]
pub(super) struct Attachment {
    /// As the program wrote it.
    given: String,
    endpoint: Endpoint,
    bound: bool,
}

impl Attachment {
    pub(super) fn is_inproc(&self) -> bool {
        self.given.starts_with("inproc:")
    }
}

impl Socket {
    pub(crate) fn bind(&mut self, address: &str) -> Outcome {
        let endpoint = self.parse(address)?;
        if endpoint.is_multicast() {
            return self.connect(address);
        }
        let bound = self.listen(&endpoint);
        if !address.starts_with("inproc:")
            && let Some(monitor) = &self.monitor
        {
            match &bound {
                Ok(bound) => monitor.emit(LISTENING, -1, bound.as_ref()),
                Err(error) => monitor.emit(BIND_FAILED, error.0, address),
            }
        }
        self.attach(address, bound?, true);
        Ok(())
    }

    pub(crate) fn connect(&mut self, address: &str) -> Outcome {
        let endpoint = self.parse(address)?;
        self.settings.is_ipv6 = self.uses_ipv6();
        self.configure(endpoint.is_multicast())?;
        let route = self.any.connect(&endpoint);
        self.settings.set_string(CONNECT_ROUTING_ID, Vec::new());
        self.configure(false)?;
        if let (Some(route), Stream) = (route?, self.kind) {
            self.settings.set_string(ROUTING_ID, route.as_ref().into());
        }
        self.attach(address, endpoint, false);
        Ok(())
    }

    /// Undoes every bind and connect at `address`.
    pub(crate) fn detach(&mut self, address: &str) -> Outcome {
        let endpoint = self.parse(address)?;
        let named = |attachment: &mut Attachment| {
            attachment.given == address || attachment.endpoint == endpoint
        };
        let ended: Vec<_> = self.attachments.extract_if(.., named).collect();
        for attachment in &ended {
            // A repeated connect may have changed nothing.
            let _ = self.any.detach(&attachment.endpoint);
            if attachment.is_inproc() {
                self.context.settle(self.id);
                self.context.depart(self.id, &attachment.endpoint);
            }
            self.announce_end(attachment);
        }
        self.forget_discarded();
        if ended.is_empty() { Err(Errno(libc::ENOENT)) } else { Ok(()) }
    }

    pub(super) fn announce_end(&self, attachment: &Attachment) {
        if let Some(monitor) =
            self.monitor.as_ref().filter(|_| attachment.bound && !attachment.is_inproc())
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
            ("ipc", path) if path.len() > MAX_PATH => Err(Errno(libc::ENAMETOOLONG)),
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
        let (text, fd) = (endpoint.as_ref(), self.settings.number(USE_FD) as i32);
        if fd >= 0 && !text.starts_with("inproc:") {
            return self.adopt(fanwire_sys::process::duplicate(fd)?.into(), text);
        }
        // As in libzmq, a file is replaced, whatever it is.
        let path = text.strip_prefix("ipc://");
        if let Some(path) = path.filter(|path| *path != "*" && !path.starts_with('@')) {
            // If it is there and stays, binding fails.
            let _ = fs::remove_file(path);
        }
        self.settings.is_ipv6 = self.uses_ipv6();
        self.configure(false)?;
        // With IPv6, the wildcard covers both families.
        let dual = text.strip_prefix("tcp://*:").filter(|_| self.settings.is_ipv6);
        let dual = dual.map(|port| format!("tcp://[::]:{port}"));
        Ok(self.any.bind(dual.as_deref().unwrap_or(text), None)?)
    }

    /// Takes over the listener of `ZMQ_USE_FD`, whose own address counts instead of the `given` one.
    fn adopt(&mut self, listener: socket2::Socket, given: &str) -> Outcome<Endpoint> {
        let own = listener.local_addr()?;
        self.settings.is_ipv6 = own.is_ipv6();
        self.configure(false)?;
        let own = own.as_socket().map(|own| format!("tcp://{own}"));
        Ok(self.any.bind(own.as_deref().unwrap_or(given), Some(listener))?)
    }

    fn uses_ipv6(&self) -> bool {
        self.settings.is_on(IPV6) && address::has_ipv6()
    }

    fn attach(&mut self, given: &str, endpoint: Endpoint, bound: bool) {
        let attachment =
            self.attachments.push_mut(Attachment { given: given.into(), endpoint, bound });
        self.last_endpoint =
            if bound && !attachment.is_inproc() { attachment.endpoint.as_ref() } else { given }
                .into();
        if attachment.is_inproc() {
            self.context.arrive(self.id, self.any.downgrade(), attachment.endpoint.clone(), bound);
        }
    }
}
