//! The options that concern the kernel's sockets: how they are set up, and whom they accept.

use std::ffi::c_int;
use std::io;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use fanwire_socket::inner::{AcceptFilter, Hook, Prepare};
use fanwire_sys::stream;
use ipnet::IpNet;
use rustix::net::sockopt;
use socket2::{Domain, Socket, Type};

use super::Settings;
use super::names::*;
use crate::errno::{Errno, Outcome};

/// The peers that a listener accepts. An empty list lets everyone in.
#[derive(Debug, Clone, Default)]
pub(super) struct Filters {
    networks: Vec<IpNet>,
    /// The process, user and group ids for `ipc://`, each with the option that has set it.
    ids: Vec<(c_int, u32)>,
}

impl Filters {
    /// Adds a filter. An empty value clears all filters of that option.
    pub(super) fn add(&mut self, option: c_int, bytes: &[u8]) -> Outcome {
        match (option, bytes) {
            (TCP_ACCEPT_FILTER, []) => self.networks.clear(),
            (TCP_ACCEPT_FILTER, text) => {
                let text = str::from_utf8(text).map_err(|_| Errno::INVALID)?.trim_end_matches('\0');
                let network =
                    text.parse().ok().or_else(|| text.parse::<IpAddr>().ok().map(IpNet::from));
                self.networks.push(network.ok_or(Errno::INVALID)?);
            }
            (_, []) => self.ids.retain(|&(kind, _)| kind != option),
            (_, id) => self
                .ids
                .push((option, u32::from_ne_bytes(id.try_into().map_err(|_| Errno::INVALID)?))),
        }
        Ok(())
    }

    pub(super) fn screen(&self, is_ipv6: bool) -> Option<Hook<AcceptFilter>> {
        let filters = Some(self.clone())
            .filter(|filters| !filters.networks.is_empty() || !filters.ids.is_empty())?;
        Some(Hook(Arc::new(move |socket| filters.admit(socket, is_ipv6).unwrap_or(false))))
    }

    /// On an IPv6 socket, an IPv4 peer is also known by its mapped address.
    fn admit(&self, socket: &Socket, is_ipv6: bool) -> io::Result<bool> {
        if let Some(address) = socket.peer_addr()?.as_socket() {
            let ip = address.ip().to_canonical();
            let mapped = match ip {
                IpAddr::V4(ip) if is_ipv6 => ip.to_ipv6_mapped().into(),
                _ => ip,
            };
            let within = |network: &IpNet| network.contains(&ip) || network.contains(&mapped);
            return Ok(self.networks.is_empty() || self.networks.iter().any(within));
        }
        let [process, user, group] = stream::peer_ids(socket)?;
        let own = [(IPC_FILTER_PID, process), (IPC_FILTER_UID, user), (IPC_FILTER_GID, group)];
        Ok(self.ids.is_empty() || own.iter().any(|id| self.ids.contains(id)))
    }
}

impl Settings {
    /// Accepted sockets inherit all this from their listener.
    pub(super) fn prepare(&self) -> Hook<Prepare> {
        let [tos, priority, busy_poll, retransmit, keep_alive, count, idle, interval] = [
            TOS,
            PRIORITY,
            BUSY_POLL,
            TCP_MAXRT,
            TCP_KEEPALIVE,
            TCP_KEEPALIVE_CNT,
            TCP_KEEPALIVE_IDLE,
            TCP_KEEPALIVE_INTVL,
        ]
        .map(|option| self.positive(option).map(|value| value as u32));
        let [count, idle, interval] = [count, idle, interval].map(|value| keep_alive.and(value));
        let (device, seconds) = (self.string(BINDTODEVICE).to_vec(), |seconds: u32| {
            Duration::from_secs(seconds.into())
        });
        Hook(Arc::new(move |socket| {
            let domain = socket.domain()?;
            if domain == Domain::UNIX {
                return Ok(());
            }
            // An IPv6 socket may have IPv4 peers too.
            tos.filter(|_| domain == Domain::IPV6)
                .map_or(Ok(()), |tos| socket.set_tclass_v6(tos))?;
            tos.map_or(Ok(()), |tos| socket.set_tos_v4(tos))?;
            priority.map_or(Ok(()), |priority| stream::set_priority(socket, priority as i32))?;
            busy_poll.map_or(Ok(()), |time| stream::set_busy_poll(socket, time as i32))?;
            if !device.is_empty() {
                socket.bind_device(Some(&device))?;
            }
            if socket.r#type()? != Type::STREAM {
                return Ok(());
            }
            retransmit.map_or(Ok(()), |millis| sockopt::set_tcp_user_timeout(socket, millis))?;
            keep_alive.map_or(Ok(()), |_| socket.set_keepalive(true))?;
            count.map_or(Ok(()), |count| sockopt::set_tcp_keepcnt(socket, count))?;
            idle.map_or(Ok(()), |idle| sockopt::set_tcp_keepidle(socket, seconds(idle)))?;
            Ok(interval
                .map_or(Ok(()), |interval| sockopt::set_tcp_keepintvl(socket, seconds(interval)))?)
        }))
    }
}
