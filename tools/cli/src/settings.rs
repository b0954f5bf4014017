//! The flags that several subcommands share: where to attach a socket, and its options.

use std::net::{Ipv4Addr, UdpSocket};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::time::Duration;

use clap::{Args, ValueEnum};
use fanwire::{Endpoint, Error, NodeOptions, OptionError, Options, Overflow, SharedKey};
use fanwire_node::config::Value;
use fanwire_node::inner;

use crate::failure::{Failure, Outcome};
use crate::flags::{Flags, MulticastFlags, SocketFlags};

/// The endpoints of a socket.
#[derive(Debug)]
pub(crate) struct Where {
    pub(crate) bind: Vec<Endpoint>,
    pub(crate) connect: Vec<Endpoint>,
}

impl Where {
    pub(crate) fn of<const GROUP: u8>(flags: &Flags<GROUP>) -> Self {
        Self { bind: flags.endpoints("bind"), connect: flags.endpoints("connect") }
    }

    pub(crate) fn endpoints(&self) -> impl Iterator<Item = &Endpoint> {
        self.bind.iter().chain(&self.connect)
    }

    pub(crate) fn has_multicast(&self) -> bool {
        self.endpoints().any(Endpoint::is_multicast)
    }

    /// Binds and connects a socket, and logs the port that each wildcard has become.
    pub(crate) fn attach(
        &self,
        mut bind: impl FnMut(&Endpoint) -> Result<Endpoint, Error>,
        connect: impl Fn(&Endpoint) -> Result<(), Error>,
    ) -> Outcome {
        self.endpoints().try_for_each(refuse_inproc)?;
        for endpoint in &self.bind {
            let bound = bind(endpoint)?;
            if endpoint.is_wildcard() {
                inform!("listening on {bound}");
            }
        }
        Ok(self.connect.iter().try_for_each(connect)?)
    }
}

#[derive(Debug, Args)]
#[command(next_help_heading = "Multicast")]
pub(crate) struct Multicast {
    #[command(flatten)]
    flags: MulticastFlags,
}

/// What a command does on its multicast groups.
#[derive(Debug, Clone, Copy)]
pub(crate) struct GroupUse {
    pub(crate) sends: bool,
    pub(crate) receives: bool,
}

impl Multicast {
    /// The flags that were given, in the form that [`crate::cluster::needs_socket`] takes.
    pub(crate) fn flags(&self) -> impl Iterator<Item = (&str, bool)> {
        self.flags.spellings().map(|flag| (flag, true))
    }

    pub(crate) fn key_file(&self) -> Option<&Path> {
        self.flags.path("key-file")
    }

    /// Applies the flags to a socket. They are refused if none of its `endpoints` is a multicast group.
    pub(crate) fn apply<'a>(
        &self,
        options: Options,
        mut endpoints: impl Iterator<Item = &'a Endpoint>,
    ) -> Outcome<Options> {
        if let Some(flag) = self.flags.spellings().next()
            && !endpoints.any(Endpoint::is_multicast)
        {
            return Err(Failure::Usage(format!(
                "{flag} is for multicast endpoints and clusters, and there is none"
            )));
        }
        let options = self.flags.without("key-file").apply(options)?;
        let Some(path) = self.key_file() else { return Ok(options) };
        Ok(options.key(shared_key(path)?))
    }

    /// Applies the flags to a node, which has been given the key with its cluster.
    pub(crate) fn apply_to_node(&self, options: NodeOptions) -> Outcome<NodeOptions> {
        self.flags.without("key-file").apply(options)
    }

    /// Warns of the flags that do nothing for a node whose topic has no group.
    pub(crate) fn warn_without_group(&self) {
        for flag in self.flags.without("key-file").spellings() {
            notice!("{flag} has no effect here: it is for a topic on a --group");
        }
    }

    /// Warns of the flags that are for the group's other end. They are not refused, because the same settings
    /// may serve both ends.
    pub(crate) fn warn_of_other_end(&self, GroupUse { sends, receives }: GroupUse) {
        if self.flags.has("rate") && !sends {
            notice!("--rate has no effect here: it is the multicast publisher that sets the pace");
        }
        if self.flags.has("packet-bytes") && !sends {
            notice!("--packet-bytes has no effect here: it is for the multicast publisher");
        }
        if self.flags.has("peer-repair") && !receives {
            notice!("--peer-repair has no effect here: it is for multicast subscribers");
        }
    }
}

#[derive(Debug, Args)]
#[command(next_help_heading = "Socket")]
pub(crate) struct Tuning {
    #[command(flatten)]
    flags: SocketFlags,
    /// Tell every event, not only troubles
    #[arg(long, short)]
    pub(crate) verbose: bool,
}

impl Tuning {
    /// A socket's options, apart from the overflow policy.
    pub(crate) fn options(&self) -> Outcome<Options> {
        let flags = self.flags.without("overflow");
        match flags.value("liveness") {
            // A flag cannot say "no limit", so on a socket zero stands for that.
            Some(Value::Duration(Duration::ZERO)) => {
                flags.without("liveness").apply(Options::new().liveness(None)?)
            }
            _ => flags.apply(Options::new()),
        }
    }

    pub(crate) fn spins(&self) -> bool {
        self.flags.has("spin")
    }

    /// Sets the overflow policy, if one was given.
    pub(crate) fn with_overflow(&self, options: Options) -> Options {
        match self.flags.value("overflow") {
            Some(&Value::Overflow(policy)) => options.overflow(policy),
            _ => options,
        }
    }

    /// Applies the flags to a node. Unless it is given a policy, the command's node blocks.
    pub(crate) fn apply_to_node(&self, mut options: NodeOptions) -> Outcome<NodeOptions> {
        if !self.flags.has("overflow") {
            options = inner::impatient(options).overflow(Overflow::Block)?;
        }
        self.flags.apply(options)
    }

    pub(crate) fn max_message_bytes(&self) -> Option<usize> {
        self.flags.number("max-message-bytes")?.try_into().ok()
    }
}

pub(crate) fn refuse_inproc(endpoint: &Endpoint) -> Outcome {
    if endpoint.scheme() == "inproc" {
        return Err(Failure::Usage(format!(
            "{endpoint} reaches no other process; use shm:// or ipc:// on one host"
        )));
    }
    Ok(())
}

pub(crate) fn shared_key(path: &Path) -> Outcome<SharedKey> {
    let key = SharedKey::load(path).map_err(|error| Failure::Usage(error.to_string()))?;
    warn_if_readable(path);
    Ok(key)
}

pub(crate) fn warn_if_readable(secret: &Path) {
    if secret.metadata().is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o004 != 0)
    {
        notice!("every user can read {secret:?}; chmod 600 keeps it to its owner");
    }
}

/// Applies a flag that a subcommand declares itself, and names the flag in the error.
pub(crate) fn set<O, T>(
    options: O,
    flag: &str,
    value: Option<T>,
    setter: fn(O, T) -> Result<O, OptionError>,
) -> Outcome<O> {
    let Some(value) = value else { return Ok(options) };
    setter(options, value).map_err(|error| Failure::Usage(format!("{flag}: {error}")))
}

/// How messages are told apart in a stream of bytes.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, ValueEnum)]
pub(crate) enum Framing {
    /// Text, one message a line
    #[default]
    Lines,
    /// Binary-safe: each part follows its 4-byte big-endian length, whose top bit means "more parts"
    Length,
}

/// The top bit of a length under [`Framing::Length`], which says that more parts follow.
pub(crate) const MORE: u32 = 1 << 31;

/// Returns a group that nothing else uses. Naming the loopback interface keeps its packets off every network.
pub(crate) fn loopback_group() -> Outcome<String> {
    let port = UdpSocket::bind((Ipv4Addr::LOCALHOST, 0)).and_then(|socket| socket.local_addr());
    let port = port.map_err(|error| Failure::Runtime(format!("no port on loopback: {error}")))?;
    Ok(format!(
        "epgm://lo;239.255.{}.{}:{}",
        fastrand::u8(1..255),
        fastrand::u8(1..255),
        port.port()
    ))
}
