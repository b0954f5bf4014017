//! Making connections, and making them again.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use fanwire_sys::process;

use super::failure;
use crate::Reason;
use crate::engine::Engine;
use crate::engine::state::attachment::{Attachment, Role};
use crate::options::quirks::Notice;
use crate::transport::{self, Stream};
use fanwire_core::endpoint::{Host, Target};

/// A connection that lasted this long was a success, and the back-off starts over.
const STABLE: Duration = Duration::from_secs(1);
/// libzmq takes a moment to see that a pipe's other end has closed. A program that sends a last
/// word just then relies on that, since with no peer the send would wait for ever.
const GRACE: Duration = Duration::from_millis(50);

impl Engine {
    pub(super) fn dial(&mut self, origin: usize) {
        let attachment = &mut self.attachments[origin];
        let Role::Dialer(dialer) = &mut attachment.role else { return };
        if dialer.finished {
            return self.stop_attachment(origin);
        }
        dialer.dialled = Some(self.now);
        let (endpoint, options) = (attachment.endpoint.clone(), &*attachment.options);
        let tcp =
            |address: SocketAddr| (Stream::connect_tcp(address, options), address.to_string());
        let (stream, address) = match (dialer.untried.pop_front(), endpoint.target()) {
            (Some(address), _) => tcp(address),
            (None, &Target::Tcp { host: Host::Ip(ip), port }) => tcp((ip, port).into()),
            (None, Target::Tcp { host: Host::Name(name), port }) => {
                return self.look_up(origin, name.clone(), *port);
            }
            (None, Target::Ipc(path)) => (Stream::connect_ipc(path, options), endpoint.to_string()),
            (None, Target::Shm(name)) => (Stream::connect_shm(name, options), endpoint.to_string()),
            (None, Target::Inproc(name)) => {
                (Stream::connect_inproc(name, &mut dialer.ends), endpoint.to_string())
            }
            (None, Target::Tcp { host: Host::Any, .. } | Target::Multicast(_)) => return,
        };
        match stream {
            Ok(stream) => drop(self.add_connection(origin, address, stream)),
            Err(error) => self.redial(origin, Some(failure(&error))),
        }
    }

    /// Schedules the next attempt: after `failure` to connect, or else after a connection's end.
    pub(in crate::engine) fn redial(&mut self, origin: usize, failure: Option<Reason>) {
        let direct = self.attachments[origin].is_direct();
        if direct && failure.is_none() {
            return self.begin_grace(origin);
        }
        let Attachment { role: Role::Dialer(dialer), options, .. } = &mut self.attachments[origin]
        else {
            return;
        };
        if failure.is_some() && !dialer.untried.is_empty() {
            return self.dial(origin);
        }
        dialer.untried.clear();
        if options.quirks.connect_once && !direct {
            return self.stop_attachment(origin);
        }
        if failure.is_none() && dialer.dialled.is_some_and(|dialled| self.now >= dialled + STABLE) {
            dialer.pause = Duration::ZERO;
        }
        dialer.pause =
            (dialer.pause * 2).clamp(*options.reconnect.start(), *options.reconnect.end());
        let at = self.now + dialer.pause.mul_f64(1.0 - fastrand::f64() / 2.0);
        self.notify(origin, Notice::Retrying(at - self.now));
        self.retry(origin, at, failure);
    }

    fn begin_grace(&mut self, origin: usize) {
        let (alone, attachment) = (self.channels.len() == 1, &mut self.attachments[origin]);
        let Role::Dialer(dialer) = &mut attachment.role else { return };
        dialer.finished = true;
        match alone && attachment.channel.is_some() {
            true => self.retry(origin, self.now + GRACE, None),
            false => self.stop_attachment(origin),
        }
    }

    /// A channel that leads nowhere must not take turns with one that does.
    pub(in crate::engine) fn end_graces(&mut self) {
        if self.channels.len() == 1 {
            let finished = |attachment: &Attachment| matches!(&attachment.role, Role::Dialer(dialer) if dialer.finished);
            self.origins(finished).into_iter().for_each(|origin| self.stop_attachment(origin));
        }
    }

    /// Resolves a name on a thread of its own, anew for each round, as its addresses may change.
    fn look_up(&mut self, origin: usize, name: String, port: u16) {
        let (socket, id) = (self.me.clone(), self.attachments[origin].id);
        let work = move || {
            let found = transport::resolve(&name, port);
            if let Some(socket) = socket.upgrade() {
                socket.visit(|engine| {
                    engine.on_resolved(origin, id, found);
                    false
                });
            }
        };
        if let Err(error) = process::spawn_service("fanwire-resolve", work) {
            self.redial(origin, Some(failure(&error)));
        }
    }

    fn on_resolved(&mut self, origin: usize, id: u64, found: io::Result<Vec<SocketAddr>>) {
        let attachment = self.attachments.get_mut(origin).filter(|attachment| attachment.id == id);
        let Some(Role::Dialer(dialer)) = attachment.map(|attachment| &mut attachment.role) else {
            return;
        };
        match found {
            Ok(addresses) => {
                dialer.untried = addresses.into();
                self.dial(origin);
            }
            Err(error) => self.redial(origin, Some(failure(&error))),
        }
    }
}
