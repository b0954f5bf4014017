//! One host of a lab, and the network faults that a test can give it.

use std::ffi::OsStr;
use std::fs::File;
use std::net::Ipv4Addr;
use std::os::fd::AsFd;
use std::process::Command;
use std::{panic, thread};

use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

use crate::shell;

/// The number of the host that holds the bridge.
pub(crate) const LOCAL: u8 = 1;

/// A network namespace on a [`Lab`](crate::Lab)'s bridge. It lasts as long as the lab.
#[derive(Clone, Debug)]
pub struct Host {
    number: u8,
}

impl Host {
    /// The host's address on the lab's network.
    pub fn address(&self) -> Ipv4Addr {
        Ipv4Addr::new(10, 77, 0, self.number)
    }

    /// A command that runs `program` in this host, under the process id that spawning returns.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new("nsenter");
        command.arg(format!("--net={}", self.namespace_path()));
        command.arg("--").arg(program);
        command
    }

    /// Runs a shell script in this host and returns its output. Every command must succeed.
    #[track_caller]
    pub fn sh(&self, script: &str) -> String {
        shell::run(self.command("sh"), script)
    }

    /// Calls `work` on a thread in this host. The sockets and threads it creates stay there.
    pub fn run<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        let namespace = File::open(self.namespace_path()).expect("the host's namespace exists");
        let moved = || {
            move_into_link_name_space(namespace.as_fd(), Some(LinkNameSpaceType::Network))
                .expect("the lab's root may enter its hosts");
            work()
        };
        thread::scope(|scope| scope.spawn(moved).join())
            .unwrap_or_else(|payload| panic::resume_unwind(payload))
    }

    /// Drops, at random, `per_mille` of every thousand incoming UDP and PGM packets. Calls add up.
    #[track_caller]
    pub fn lose(&self, per_mille: u16) {
        // nft refuses to compare with 1000, which lies outside the generator's range.
        if let Some(last) = per_mille.checked_sub(1) {
            self.drop_incoming(&format!(
                "meta l4proto {{ udp, 113 }} numgen random mod 1000 le {last}"
            ));
        }
    }

    /// Drops the incoming packets that an nftables expression matches, such as `udp dport 5555`.
    #[track_caller]
    pub fn drop_incoming(&self, nft_match: &str) {
        self.nft(&format!(
            "table inet faults {{
                chain incoming {{ type filter hook input priority 0; {nft_match} drop; }}
            }}"
        ));
    }

    /// Limits the link from the switch to this host to `megabits` a second, with a queue of 20 ms.
    /// `None` removes the limit.
    #[track_caller]
    pub fn cap(&self, megabits: Option<u32>) {
        let discipline = megabits
            .map_or("noqueue".into(), |rate| format!("tbf rate {rate}mbit burst 64k latency 20ms"));
        Self::new(LOCAL).sh(&format!("tc qdisc replace dev {} root {discipline}", self.name()));
    }

    /// Sets whether the switch floods multicast to this host. The sender's core pays for each copy.
    #[track_caller]
    pub fn flood(&self, on: bool) {
        let state = if on { "on" } else { "off" };
        Self::new(LOCAL)
            .sh(&format!("ip link set {} type bridge_slave mcast_flood {state}", self.name()));
    }

    /// Removes this host's loss and drop rules, and plugs it in.
    #[track_caller]
    pub fn heal(&self) {
        self.nft(&remove_table("inet faults"));
        self.plug();
    }

    /// Silently drops everything to and from other hosts, like a power loss. The link stays up.
    #[track_caller]
    pub fn unplug(&self) {
        // The switch does the dropping, because a sender is told of a drop by its own host.
        let name = self.name();
        let (from, to) = match self.number {
            LOCAL => ("output priority 0;".into(), "input priority 0;".into()),
            _ => (
                format!("prerouting priority 0; iifname {name}"),
                format!("postrouting priority 0; oifname {name}"),
            ),
        };
        Self::new(LOCAL).nft(&format!(
            "table bridge {name} {{
                chain sent {{ type filter hook {from} drop; }}
                chain received {{ type filter hook {to} drop; }}
            }}"
        ));
    }

    /// Undoes [`unplug`](Self::unplug).
    #[track_caller]
    pub fn plug(&self) {
        Self::new(LOCAL).nft(&remove_table(&format!("bridge {}", self.name())));
    }

    pub(crate) fn new(number: u8) -> Self {
        Self { number }
    }

    /// The name of the namespace, and of its port on the bridge.
    pub fn name(&self) -> String {
        format!("host{}", self.number)
    }

    fn namespace_path(&self) -> String {
        format!("/run/netns/{}", self.name())
    }

    #[track_caller]
    fn nft(&self, rules: &str) {
        self.sh(&format!("nft -f - <<'RULES'\n{rules}\nRULES"));
    }
}

/// The rules that remove a table. They add it first, so that they succeed even if it does not exist.
fn remove_table(table: &str) -> String {
    format!("add table {table}; delete table {table}")
}
