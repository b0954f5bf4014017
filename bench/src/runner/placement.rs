//! Which workers a run has, where each one runs, and which endpoints it uses.

use std::iter;
use std::net::Ipv4Addr;
use std::ops::Range;

use fanwire_testkit::Host;

use super::hosts::{Hosts, crosses_switch};
use crate::contenders::broker;
use crate::job::{GROUP, Role};
use crate::workload::{Link, Pattern, Service, Transport, Workload};

/// Ports below the kernel's ephemeral range, where no outgoing connection is in the way.
pub(super) const PORTS: Range<u16> = 10_000..30_000;

/// A worker that has yet to start.
#[derive(Clone)]
pub(super) struct Placement {
    pub(super) host: Host,
    pub(super) role: Role,
    pub(super) inbound: String,
    pub(super) outbound: String,
}

/// Places the workers of each run, at endpoints that no recent run has used.
pub(super) struct Placer {
    last_port: u16,
}

impl Placement {
    pub(super) fn new(host: &Host, role: Role, inbound: &str, outbound: &str) -> Self {
        Self { host: host.clone(), role, inbound: inbound.into(), outbound: outbound.into() }
    }
}

impl Placer {
    pub(super) fn new() -> Self {
        Self { last_port: PORTS.start }
    }

    /// Returns the workers of a run, in the order in which they must start.
    pub(super) fn place(
        &mut self,
        hosts: &Hosts,
        contender: &str,
        workload: Workload,
    ) -> Vec<Placement> {
        if workload.is_multicast() {
            self.place_group(hosts, workload)
        } else if workload.has_topics() {
            self.place_topics(hosts, workload)
        } else {
            self.place_locally(&hosts.local, contender, workload)
        }
    }

    fn place_locally(
        &mut self,
        host: &Host,
        contender: &str,
        workload: Workload,
    ) -> Vec<Placement> {
        let [first, second, third, fourth] =
            [(); 4].map(|()| self.next_endpoint(workload.transport, Ipv4Addr::LOCALHOST));
        let place =
            |role, inbound: &str, outbound: &str| Placement::new(host, role, inbound, outbound);
        let publisher = place(Role::Publisher, &second, &first);
        let subscriber = place(Role::Subscriber, &first, &second);
        if workload.transport == Transport::Inproc {
            vec![place(Role::Pair, &first, &first)]
        } else if matches!(workload.pattern, Pattern::Bus(service) if service != Service::Patterns)
        {
            // The relay ends at once if its library needs none. A peer's publisher cannot wait for workers, so it starts last.
            let servers = iter::repeat_n(subscriber, workload.subscribers);
            iter::once(place(Role::Proxy, "", "")).chain(servers).chain([publisher]).collect()
        } else if contender == broker::NAME {
            vec![place(Role::Proxy, "", broker::ENDPOINT), publisher, subscriber]
        } else if workload.brokered && workload.pattern == Pattern::RoundTrip {
            vec![
                publisher,
                place(Role::Proxy, &first, &third),
                place(Role::Proxy, &fourth, &second),
                place(Role::Subscriber, &third, &fourth),
            ]
        } else if workload.brokered || workload.pattern == Pattern::Proxied {
            vec![
                publisher,
                place(Role::Proxy, &first, &second),
                place(Role::Subscriber, &second, ""),
            ]
        } else {
            iter::once(publisher).chain(iter::repeat_n(subscriber, workload.subscribers)).collect()
        }
    }

    /// A broker or proxy runs on the publisher's host. It starts first, since some clients cannot open without it.
    fn place_topics(&mut self, hosts: &Hosts, workload: Workload) -> Vec<Placement> {
        let (sending_host, receiving_host, address) = if crosses_switch(workload) {
            (&hosts.source, &hosts.receivers[0], hosts.source.address())
        } else {
            (&hosts.local, &hosts.local, Ipv4Addr::LOCALHOST)
        };
        let [first, second] = [(); 2].map(|()| self.next_endpoint(workload.transport, address));
        let mut placements = Vec::new();
        if workload.brokered {
            placements.push(Placement::new(sending_host, Role::Proxy, &first, &second));
        }
        placements.push(Placement::new(sending_host, Role::Publisher, &second, &first));
        let upstream = if workload.brokered { &second } else { &first };
        let subscriber = Placement::new(receiving_host, Role::Subscriber, upstream, "");
        placements.extend(iter::repeat_n(subscriber, workload.subscribers));
        placements
    }

    /// The subscribers start first, since libzmq's publisher cannot wait for them on a group.
    fn place_group(&mut self, hosts: &Hosts, workload: Workload) -> Vec<Placement> {
        let port = self.next_port();
        let in_group = |host: &Host, role| {
            let endpoint = format!("epgm://{};{GROUP}:{port}", host.address());
            Placement::new(host, role, &endpoint, &endpoint)
        };
        let receivers = hosts.receivers[..workload.subscribers].iter();
        let mut placements = Vec::from_iter(receivers.map(|host| in_group(host, Role::Subscriber)));
        if workload.link.competing_tcp().is_some() {
            let address = format!("{}:{port}", hosts.receivers[0].address());
            let sender =
                if workload.link == Link::BesideFarCubic { &hosts.far } else { &hosts.source };
            placements.push(Placement::new(&hosts.receivers[0], Role::TcpReceiver, &address, ""));
            placements.push(Placement::new(sender, Role::TcpSender, "", &address));
        }
        placements.push(in_group(&hosts.source, Role::Publisher));
        placements
    }

    /// Only a TCP endpoint uses `address`.
    fn next_endpoint(&mut self, transport: Transport, address: Ipv4Addr) -> String {
        let port = self.next_port();
        match transport {
            Transport::Ipc => format!("ipc:///run/bench-{port}"),
            Transport::Shm => format!("shm://bench-{port}"),
            Transport::Inproc => format!("inproc://bench-{port}"),
            Transport::Tcp | Transport::Epgm => format!("tcp://{address}:{port}"),
        }
    }

    fn next_port(&mut self) -> u16 {
        let next = self.last_port + 1;
        self.last_port = if PORTS.contains(&next) { next } else { PORTS.start };
        self.last_port
    }
}
