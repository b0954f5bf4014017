//! The switch that joins the hosts.

use std::process::{self, Command};
use std::sync::atomic::{AtomicU8, Ordering};
use std::time::Duration;

use crate::host::{Host, LOCAL};
use crate::{namespaces, shell, waiting};

const LINK_LIMIT: Duration = Duration::from_secs(10);

/// The network 10.77.0.0/24, with multicast and with no link to the machine's own.
///
/// The calling process is the host 10.77.0.1, on the bridge `br0`. `/run` is an empty private
/// file system, which suits Unix sockets.
#[derive(Debug)]
pub struct Lab {
    next_host: AtomicU8,
}

impl Lab {
    /// Moves a plain program into a lab. Tests use [`isolated`](crate::isolated).
    ///
    /// The program is executed again with the same arguments, and the call returns in that second
    /// process only. The first waits for it and exits with its status.
    pub fn enter() -> Self {
        if namespaces::is_inside() {
            return Self::build();
        }
        let status = namespaces::this_program_isolated()
            .args(std::env::args_os().skip(1))
            .status()
            .expect("util-linux's setpriv is installed");
        process::exit(status.code().unwrap_or(1))
    }

    /// Whether this process already runs inside a lab.
    pub fn is_entered() -> bool {
        namespaces::is_inside()
    }

    /// The host that this process runs in.
    pub fn local(&self) -> Host {
        Host::new(LOCAL)
    }

    /// Adds a host with the interface `eth0`, and returns once its link forwards.
    #[track_caller]
    pub fn host(&self) -> Host {
        let number = self.next_host.fetch_add(1, Ordering::Relaxed);
        assert!(number < u8::MAX, "the lab's subnet is full");
        let host = Host::new(number);
        let (name, address) = (host.name(), host.address());
        self.local().sh(&format!(
            "ip netns add {name}
             ip link add {name} gso_max_segs 1 type veth peer name eth0 netns {name}
             ip link set {name} master br0 up"
        ));
        host.sh(&configure("eth0", &address.to_string()));
        let forwarding = waiting::poll(LINK_LIMIT, || self.forwards(&host).then_some(()));
        assert!(forwarding.is_some(), "the link to {address} stayed down");
        host
    }

    /// Adds a router, and the host 10.78.0.2 behind it. Multicast crosses towards that host only.
    #[track_caller]
    pub fn far_side(&self) -> (Host, Host) {
        let (router, far) = (self.host(), self.host());
        far.sh("ip link delete eth0");
        router.sh(&format!(
            "ip link add eth1 type veth peer name eth0 netns {name}
             ip address add 10.78.0.1/24 dev eth1; ip link set eth1 up
             echo 1 > /proc/sys/net/ipv4/ip_forward
             nft 'table netdev m {{ chain a {{ type filter hook ingress device eth0 priority 0;
                 ip daddr 239.0.0.0/8 ip ttl > 1 fwd ip to ip daddr device eth1; }}; }}'",
            name = far.name()
        ));
        far.sh("ip address add 10.78.0.2/24 dev eth0; ip link set eth0 up
                ip route add default via 10.78.0.1");
        let is_up =
            |host: &Host, link| host.sh(&format!("ip link show {link}")).contains("state UP");
        let up = waiting::poll(LINK_LIMIT, || {
            (is_up(&far, "eth0") && is_up(&router, "eth1")).then_some(())
        });
        assert!(up.is_some(), "the link behind the router stayed down");
        self.local().sh(&format!("ip route add 10.78.0.0/24 via {}", router.address()));
        (router, far)
    }

    pub(crate) fn build() -> Self {
        let local = Host::new(LOCAL);
        // Without an address of its own, a bridge takes that of a port and changes it as ports
        // come. With br_netfilter on, forwarded frames would pass this host's IP rules.
        let script = format!(
            "mount -t tmpfs lab /run
             ip netns attach {name} 1
             ip link add br0 address 02:00:0a:4d:00:01 type bridge mcast_snooping 0
             filter=/proc/sys/net/bridge/bridge-nf-call-iptables
             if [ -w $filter ]; then echo 0 > $filter; fi
             {configure}",
            name = local.name(),
            configure = configure("br0", &local.address().to_string()),
        );
        shell::run(Command::new("sh"), &script);
        Self { next_host: AtomicU8::new(LOCAL + 1) }
    }

    /// The kernel activates a link some time after it is set up, and drops frames until then.
    fn forwards(&self, host: &Host) -> bool {
        let name = host.name();
        let links = self.local().sh(&format!(
            "ip -n {name} link show eth0; ip -details link show {name}; ip link show br0"
        ));
        links.matches("state UP").count() == 3 && links.contains("state forwarding")
    }
}

/// The script that makes `interface` a host's way to the network.
fn configure(interface: &str, address: &str) -> String {
    // A real wire carries single packets. A whole GSO run would be lost, or not, as one.
    format!(
        "ip link set lo up
         ip address add {address}/24 dev {interface}
         ip link set {interface} gso_max_segs 1 up
         ip route add 224.0.0.0/4 dev {interface}"
    )
}
