//! A fleet's hosts, and what lies between them.

use std::net::Ipv4Addr;

use fanwire_testkit::{Host, Lab};

use crate::member::{PORT, VALUE_BYTES};
use crate::{PLACES, publishers};

/// How the members can find each other.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Layout {
    /// One subnet, and no seeds.
    Lan,
    /// One subnet that drops multicast.
    NoMulticast,
    /// The odd places are behind a router.
    TwoSubnets,
}

/// A host for each place.
#[derive(Debug)]
pub struct Network {
    pub(crate) layout: Layout,
    switch: Host,
    pub(crate) hosts: Vec<Host>,
}

impl Network {
    /// Adds the hosts to a lab, which has room for one such network.
    pub fn new(lab: &Lab, layout: Layout) -> Self {
        let network =
            Self { layout, switch: lab.local(), hosts: (0..PLACES).map(|_| lab.host()).collect() };
        network.switch.sh(
            "ip link add br1 type bridge mcast_snooping 0; ip address add 10.79.0.1/24 dev br1; ip link set br1 up
             echo 1 > /proc/sys/net/ipv4/ip_forward",
        );
        if layout == Layout::TwoSubnets {
            network.move_odd_places("br1");
        }
        (0..PLACES).for_each(|place| network.configure(place));
        network
    }

    /// Separates the odd places from the even ones, or joins them again.
    pub fn cut(&self, cut: bool) {
        match self.layout {
            Layout::TwoSubnets if cut => drop(self.switch.sh(
                "nft 'table ip cut { chain c { type filter hook forward priority 0; drop; }; }'",
            )),
            Layout::TwoSubnets => drop(self.switch.sh("nft delete table ip cut")),
            _ => self.move_odd_places(if cut { "br1" } else { "br0" }),
        }
    }

    /// Makes each host drop so many of every thousand packets that come in, TCP's too, or none.
    pub fn lose(&self, per_mille: u16) {
        for host in &self.hosts {
            match per_mille {
                0 => host.heal(),
                _ => host.drop_incoming(&format!("numgen random mod 1000 lt {per_mille}")),
            }
        }
    }

    /// The packets of data that a place has got from its publishers, and from anyone else.
    pub fn data_packets(&self, place: usize) -> [u64; 2] {
        ["asked", "unasked"].map(|counter| {
            let listing = self.hosts[place].sh(&format!("nft list counter ip watch {counter}"));
            let count = listing.split_whitespace().skip_while(|&word| word != "packets").nth(1);
            count.and_then(|count| count.parse().ok()).expect("nft lists a counter's packets")
        })
    }

    pub(crate) fn address(&self, place: usize) -> Ipv4Addr {
        let [.., number] = self.hosts[place].address().octets();
        Ipv4Addr::new(10, self.subnet(place), 0, number)
    }

    fn subnet(&self, place: usize) -> u8 {
        if self.layout == Layout::TwoSubnets && place % 2 == 1 { 79 } else { 77 }
    }

    fn move_odd_places(&self, bridge: &str) {
        let odd = self.hosts.iter().skip(1).step_by(2);
        let moves: String =
            odd.map(|host| format!("link set {} master {bridge}\n", host.name())).collect();
        self.switch.sh(&format!("ip -batch - <<END\n{moves}END"));
    }

    /// All namespaces share one table of 1,024 learnt neighbours, so these are entered for good.
    fn configure(&self, place: usize) {
        let mac = |place: usize| format!("02:00:00:00:00:{place:02x}");
        let near =
            (0..PLACES).filter(|&other| other != place && self.subnet(other) == self.subnet(place));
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
            publishers(place).map(|source| self.address(source).to_string()).collect();
        self.hosts[place].sh(&format!(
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
            mac = mac(place),
            address = self.address(place),
            subnet = self.subnet(place),
        ));
        if self.layout == Layout::NoMulticast {
            self.hosts[place].drop_incoming("ip daddr 224.0.0.0/4");
        }
    }
}
