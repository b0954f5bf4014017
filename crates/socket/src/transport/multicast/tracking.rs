//! Following a group's interface when it is made anew or gets another address.

use std::io;
use std::path::PathBuf;

use fanwire_sys::host::network_namespace;

use crate::transport::interface::{self, Local};
use fanwire_core::endpoint::{Group, Interface};

/// The interface on which a group's sockets were opened.
#[derive(Debug)]
pub(super) struct TrackedInterface {
    pub(super) local: Local,
    name: String,
    /// It has been missing since, so the kernel has dropped what the sockets had set up on it.
    was_missing: bool,
    namespace: Option<PathBuf>,
}

impl TrackedInterface {
    pub(super) fn new(local: Local) -> io::Result<Self> {
        let mut all = if_addrs::get_if_addrs()?.into_iter();
        let found = all.find(|it| it.ip() == local.ip && it.index == Some(local.index));
        let name = found.map(|it| it.name).ok_or_else(|| missing(&local.ip.to_string()))?;
        Ok(Self { local, name, was_missing: false, namespace: network_namespace() })
    }

    /// Where the sockets have to be opened anew, if anywhere. The interface is known by its name, or else by
    /// what the endpoint says. The routing table is not asked again, since it may now lead to another network.
    pub(super) fn review(&mut self, group: &Group) -> io::Result<Option<Local>> {
        if network_namespace() != self.namespace {
            return Ok(None);
        }
        let mut all = if_addrs::get_if_addrs()?.into_iter();
        let same = all.find(|it| it.name == self.name && it.ip() == self.local.ip);
        let same = same.and_then(|it| Some(Local { index: it.index?, ..self.local }));
        let named = || interface::choose(&Interface::Name(self.name.clone()), group).ok();
        let described = || match &group.interface {
            Interface::Routed => None,
            wanted => interface::choose(wanted, group).ok(),
        };
        let Some(local) = same.or_else(named).or_else(described) else {
            self.was_missing = true;
            return Err(missing(&self.name));
        };
        let has_changed = (local.ip, local.index) != (self.local.ip, self.local.index);
        Ok((has_changed || self.was_missing).then_some(local))
    }
}

fn missing(interface: &str) -> io::Error {
    let text =
        format!("the interface {interface} is gone, or has no address of the group's family");
    io::Error::new(io::ErrorKind::AddrNotAvailable, text)
}
