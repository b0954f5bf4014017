//! The flags that several subcommands share: where to attach a socket, and its options.

use std::ffi::OsString;
use std::net::{Ipv4Addr, UdpSocket};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::{Args, ValueEnum};
use fanwire::{Endpoint, Error, OptionError, Options, Overflow, SharedKey};

use crate::failure::{Failure, Outcome};
use crate::units;

#[derive(Debug, Args)]
#[command(next_help_heading = "Where")]
pub(crate) struct Where {
    /// Accept peers here, such as tcp://*:5555; repeatable
    #[arg(long, value_name = "EP")]
    pub(crate) bind: Vec<Endpoint>,
    /// Connect here, such as tcp://host:5555 or 'epgm://eth0;239.192.1.1:5555'; repeatable
    #[arg(long, value_name = "EP")]
    pub(crate) connect: Vec<Endpoint>,
}

impl Where {
    pub(crate) fn endpoints(&self) -> impl Iterator<Item = &Endpoint> {
        self.bind.iter().chain(&self.connect)
    }

    pub(crate) fn has_multicast(&self) -> bool {
        self.endpoints().any(Endpoint::is_multicast)
    }

    /// Binds and connects a socket, and tells what wildcards have become.
    pub(crate) fn attach(
        &self,
        mut bind: impl FnMut(&Endpoint) -> Result<Endpoint, Error>,
        connect: impl Fn(&Endpoint) -> Result<(), Error>,
    ) -> Outcome {
        self.endpoints().try_for_each(refuse_inproc)?;
        for endpoint in &self.bind {
            let bound = bind(endpoint)?;
            if endpoint.as_ref().ends_with('*') {
                inform!("listening on {bound}");
            }
        }
        Ok(self.connect.iter().try_for_each(connect)?)
    }
}

#[derive(Debug, Args)]
#[command(next_help_heading = "Multicast")]
pub(crate) struct Multicast {
    /// A ceiling for sending, such as 500mbit [default: none, the rate adapts]
    #[arg(long, value_name = "R", value_parser = units::rate)]
    pub(crate) rate: Option<u64>,
    /// How long a lost packet can be repaired [default: 10s]
    #[arg(long, value_name = "D", value_parser = units::duration)]
    pub(crate) recovery: Option<Duration>,
    /// The TTL: 1 stays on the subnet, 2 crosses one router [default: 1]
    #[arg(long, value_name = "N")]
    pub(crate) hops: Option<u32>,
    /// The largest IP packet, from 576 to 9000 [default: 1480, or what the path is found to carry]
    #[arg(long, value_name = "SIZE", value_parser = units::size)]
    pub(crate) packet_bytes: Option<usize>,
    /// Encrypt a group or a cluster with the key in this file, which `fanwire keygen` makes
    #[arg(long, value_name = "F")]
    pub(crate) key_file: Option<PathBuf>,
    /// Repair other subscribers' losses, and ask them before the publisher
    #[arg(long)]
    pub(crate) peer_repair: bool,
}

impl Multicast {
    /// The flags that were given, as they could be given again.
    pub(crate) fn flags(&self) -> impl Iterator<Item = (&'static str, Option<OsString>)> {
        let valued = [
            ("--rate", self.rate.map(|rate| format!("{rate}bit").into())),
            ("--recovery", self.recovery.map(|time| format!("{}ns", time.as_nanos()).into())),
            ("--hops", self.hops.map(|hops| hops.to_string().into())),
            ("--packet-bytes", self.packet_bytes.map(|bytes| bytes.to_string().into())),
            ("--key-file", self.key_file.clone().map(OsString::from)),
        ];
        let valued = valued.into_iter().filter(|(_, value)| value.is_some());
        valued.chain(self.peer_repair.then_some(("--peer-repair", None)))
    }

    /// Refuses these flags if none of `endpoints` is a multicast group.
    pub(crate) fn apply<'a>(
        &self,
        options: Options,
        mut endpoints: impl Iterator<Item = &'a Endpoint>,
    ) -> Outcome<Options> {
        if let Some((flag, _)) = self.flags().next()
            && !endpoints.any(Endpoint::is_multicast)
        {
            return Err(Failure::Usage(format!(
                "{flag} is for multicast endpoints and clusters, and there is none"
            )));
        }
        let options = set(options, "--rate", self.rate, Options::rate)?;
        let options = set(options, "--recovery", self.recovery, Options::recovery)?;
        let options = set(options, "--hops", self.hops, Options::hops)?;
        let options = set(options, "--packet-bytes", self.packet_bytes, Options::packet_bytes)?;
        let options = options.peer_repair(self.peer_repair);
        let Some(path) = &self.key_file else { return Ok(options) };
        Ok(options.key(shared_key(path)?))
    }

    pub(crate) fn has_key(&self) -> bool {
        self.key_file.is_some()
    }

    pub(crate) fn remark_without_group(&self) {
        for (flag, _) in self.flags().filter(|&(flag, _)| flag != "--key-file") {
            notice!("{flag} has no effect here: it is for a topic on a --group");
        }
    }

    /// The same flags may serve both ends of a group, so the other end's are pointed out, not refused.
    pub(crate) fn remark(&self, sends: bool, receives: bool) {
        if self.rate.is_some() && !sends {
            notice!("--rate has no effect here: it is the multicast publisher that sets the pace");
        }
        if self.packet_bytes.is_some() && !sends {
            notice!("--packet-bytes has no effect here: it is for the multicast publisher");
        }
        if self.peer_repair && !receives {
            notice!("--peer-repair has no effect here: it is for multicast subscribers");
        }
    }
}

#[derive(Debug, Args)]
#[command(next_help_heading = "Socket")]
pub(crate) struct Tuning {
    /// What a full queue causes [default: block, but with brokers not for a reader that is far too slow; for proxy, drop-newest]
    #[arg(long, value_name = "POLICY", ignore_case = true)]
    pub(crate) overflow: Option<Policy>,
    /// The size of each queue [default: 16MiB]
    #[arg(long, value_name = "SIZE", value_parser = units::size)]
    pub(crate) queue_bytes: Option<usize>,
    /// The largest message [default: 64MiB]
    #[arg(long, value_name = "SIZE", value_parser = units::size)]
    pub(crate) max_message_bytes: Option<usize>,
    /// How long a peer may give no sign of life; on a socket, 0s for ever [default: 6s; for a node, 3s]
    #[arg(long, value_name = "D", value_parser = units::duration)]
    pub(crate) liveness: Option<Duration>,
    /// The kernel's send buffer for each peer
    #[arg(long, value_name = "SIZE", value_parser = units::size)]
    pub(crate) kernel_send_buffer: Option<usize>,
    /// The kernel's receive buffer for each peer
    #[arg(long, value_name = "SIZE", value_parser = units::size)]
    pub(crate) kernel_receive_buffer: Option<usize>,
    /// Mark IP packets with this Differentiated Services code point, from 0 to 63
    #[arg(long, value_name = "N")]
    pub(crate) dscp: Option<u32>,
    /// Share shm:// with the processes of this user too, by number; repeatable
    #[arg(long, value_name = "UID")]
    pub(crate) shm_user: Vec<u32>,
    /// Poll instead of sleeping, which keeps a core busy
    #[arg(long)]
    pub(crate) spin: bool,
    /// Tell every event, not only troubles
    #[arg(long, short)]
    pub(crate) verbose: bool,
}

#[derive(Debug, Clone, Copy, ValueEnum)]
pub(crate) enum Policy {
    Block,
    DropNewest,
    DropOldest,
    LatestPerTopic,
    Disconnect,
}

impl Tuning {
    /// The options, apart from the overflow policy.
    pub(crate) fn options(&self) -> Outcome<Options> {
        let options = self.shm_user.iter().copied().fold(spinning(self.spin), Options::shm_user);
        let options = set(options, "--queue-bytes", self.queue_bytes, Options::queue_bytes)?;
        let options = set(
            options,
            "--max-message-bytes",
            self.max_message_bytes,
            Options::max_message_bytes,
        )?;
        let options = set(options, "--dscp", self.dscp, Options::dscp)?;
        let liveness =
            self.liveness.map(|timeout| Some(timeout).filter(|timeout| !timeout.is_zero()));
        let options = set(options, "--liveness", liveness, Options::liveness)?;
        let options = set(
            options,
            "--kernel-send-buffer",
            self.kernel_send_buffer,
            Options::kernel_send_buffer,
        )?;
        set(
            options,
            "--kernel-receive-buffer",
            self.kernel_receive_buffer,
            Options::kernel_receive_buffer,
        )
    }

    /// Sets the overflow policy, if one was given.
    pub(crate) fn with_overflow(&self, options: Options) -> Options {
        let Some(policy) = self.overflow else { return options };
        options.overflow(policy.into())
    }
}

impl From<Policy> for Overflow {
    fn from(policy: Policy) -> Self {
        match policy {
            Policy::Block => Self::Block,
            Policy::DropNewest => Self::DropNewest,
            Policy::DropOldest => Self::DropOldest,
            Policy::LatestPerTopic => Self::LatestPerTopic,
            Policy::Disconnect => Self::Disconnect,
        }
    }
}

pub(crate) fn refuse_inproc(endpoint: &Endpoint) -> Outcome {
    if endpoint.as_ref().starts_with("inproc:") {
        return Err(Failure::Usage(format!(
            "{endpoint} reaches no other process; use shm:// or ipc:// on one host"
        )));
    }
    Ok(())
}

pub(crate) fn shared_key(path: &Path) -> Outcome<SharedKey> {
    let key = SharedKey::load(path).map_err(|error| Failure::Usage(error.to_string()))?;
    remark_if_readable(path);
    Ok(key)
}

pub(crate) fn remark_if_readable(secret: &Path) {
    if secret.metadata().is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o004 != 0)
    {
        notice!("every user can read {secret:?}; chmod 600 keeps it to its owner");
    }
}

pub(crate) fn spinning(spin: bool) -> Options {
    Options::new().spin(if spin { Duration::MAX } else { Duration::ZERO })
}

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

/// The top bit of a length under [`Framing::Length`].
pub(crate) const MORE: u32 = 1 << 31;

/// A group that nothing else uses. Naming the interface keeps its packets off every network.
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
