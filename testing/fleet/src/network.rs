//! A fleet's hosts, and what lies between them.

use std::net::Ipv4Addr;

use fanwire_testkit::{Host, Lab};

use crate::member::{PORT, VALUE_BYTES};
use crate::{HOSTS, publishers};

/// How the members can find each other.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Layout {
    /// One subnet, and no seeds.
    Lan,
    /// One subnet that drops multicast.
    NoMulticast,
    /// The members with odd indexes are behind a router.
    TwoSubnets,
}

/// A host for each member.
#[derive(Debug)]
pub struct Network {
    pub(crate) layout: Layout,
    switch: Host,
    pub(crate) hosts: Vec<Host>,
}

/// The data packets that have reached a member's host.
#[derive(Debug, Clone, Copy)]
pub struct PacketCounts {
    /// The packets from the publishers of the topics that it wants.
    pub asked: u64,
    /// The packets from any other host.
    pub unasked: u64,
}

impl Network {
    /// Adds the hosts to a lab. A lab has room for only one such network.
    pub fn new(lab: &Lab, layout: Layout) -> Self {
        let network =
            Self { layout, switch: lab.local(), hosts: (0..HOSTS).map(|_| lab.host()).collect() };
        network.switch.sh(
            "ip link add br1 type bridge mcast_snooping 0; ip address add 10.79.0.1/24 dev br1; ip link set br1 up
             echo 1 > /proc/sys/net/ipv4/ip_forward",
        );
        if layout == Layout::TwoSubnets {
            network.move_odd_hosts("br1");
        }
        for index in 0..HOSTS {
            network.configure(index);
        }
        network
    }

    /// Separates the members with odd indexes from those with even ones.
    pub fn partition(&self) {
        if self.layout == Layout::TwoSubnets {
            self.switch.sh(
                "nft 'table ip cut { chain c { type filter hook forward priority 0; drop; }; }'",
            );
        } else {
            self.move_odd_hosts("br1");
        }
    }

    /// Undoes [`Self::partition`].
    pub fn reunite(&self) {
        if self.layout == Layout::TwoSubnets {
            self.switch.sh("nft delete table ip cut");
        } else {
            self.move_odd_hosts("br0");
        }
    }

    /// Makes each host drop this many of every thousand incoming packets, including TCP's. Zero ends the loss.
    pub fn lose(&self, per_mille: u16) {
        for host in &self.hosts {
            match per_mille {
                0 => host.heal(),
                _ => host.drop_incoming(&format!("numgen random mod 1000 lt {per_mille}")),
            }
        }
    }

    /// Counts the data packets that have reached a member's host.
    pub fn data_packets(&self, index: usize) -> PacketCounts {
        let read = |counter: &str| {
            let listing = self.hosts[index].sh(&format!("nft list counter ip watch {counter}"));
            let count = listing.split_whitespace().skip_while(|&word| word != "packets").nth(1);
            count.and_then(|count| count.parse().ok()).expect("nft lists a counter's packets")
        };
        PacketCounts { asked: read("asked"), unasked: read("unasked") }
    }

    pub(crate) fn address(&self, index: usize) -> Ipv4Addr {
        let [.., number] = self.hosts[index].address().octets();
        Ipv4Addr::new(10, self.subnet(index), 0, number)
    }

    fn subnet(&self, index: usize) -> u8 {
        if self.layout == Layout::TwoSubnets && index % 2 == 1 { 79 } else { 77 }
    }

    fn move_odd_hosts(&self, bridge: &str) {
        let odd = self.hosts.iter().skip(1).step_by(2);
        let moves: String =
            odd.map(|host| format!("link set {} master {bridge}\n", host.name())).collect();
        self.switch.sh(&format!("ip -batch - <<END\n{moves}END"));
    }

    /// Gives a host its address, its packet counters and its neighbours.
    ///
    /// All namespaces share one table of 1,024 learnt neighbours, so each host gets permanent entries instead.
    fn configure(&self, index: usize) {
        let mac = |index: usize| format!("02:00:00:00:00:{index:02x}");
        let near =
            (0..HOSTS).filter(|&other| other != index && self.subnet(other) == self.subnet(index));
        let neighbours: String = near
            .map(|other| {
                format!(
                    "neighbour replace {} lladdr {} dev eth0\n",
                    self.address(other),
                    mac(other)
                )
            })
            .collect();
        let sources: Vec<_> =
            publishers(index).map(|source| self.address(source).to_string()).collect();
        self.hosts[index].sh(&format!(
            "echo 1 > /proc/sys/net/ipv6/conf/eth0/disable_ipv6
             nft 'table ip watch {{ counter asked {{}}; counter unasked {{}}
                 chain c {{ type filter hook prerouting priority 0;
                     ip saddr {{ {sources} }} tcp sport {PORT} counter name asked accept
                     tcp sport {PORT} counter name unasked accept
                     meta length gt {VALUE_BYTES} counter name unasked; }}; }}'
             ip -batch - <<END
                 address flush dev eth0
                 link set eth0 address {mac}
                 address add {address}/24 dev eth0
                 route add default via 10.{subnet}.0.1
                 {neighbours}END",
            sources = sources.join(", "),
            mac = mac(index),
            address = self.address(index),
            subnet = self.subnet(index),
        ));
        if self.layout == Layout::NoMulticast {
            self.hosts[index].drop_incoming("ip daddr 224.0.0.0/4");
        }
    }
}
