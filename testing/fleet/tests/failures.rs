//! Fifty processes survive deaths and a partition, and the survivors lose no messages.

use fanwire_fleet::{Fleet, Layout, NEWCOMER, Network};
use fanwire_testkit::{Lab, isolated};

/// The three seeds and seven other members.
const VICTIMS: [usize; 10] = [0, 1, 2, 9, 10, 17, 28, 33, 41, 49];

fn outlive_failures(lab: &Lab, layout: Layout) {
    let network = Network::new(lab, layout);
    let (mut fleet, _) = Fleet::start(&network, vec![env!("CARGO_BIN_EXE_fleet-member").into()]);
    assert!(fleet.settle(|_, _| true).values().all(|report| report.streams.len() == 3));

    for victim in VICTIMS {
        fleet.kill(victim);
    }
    for report in fleet.settle(|_, _| true).values() {
        let mut departed = Vec::from_iter(report.departures.iter().map(|&(index, _)| index));
        departed.sort_unstable();
        assert_eq!(departed, VICTIMS);
    }
    fleet.add(NEWCOMER, &[0, 1, 2, 31]);
    assert_eq!(fleet.settle(|_, _| true)[&NEWCOMER].peers.len(), 40);

    network.partition();
    fleet.settle(|one, other| one % 2 == other % 2);
    network.reunite();
    for (index, report) in fleet.settle(|_, _| true) {
        let packets = network.data_packets(index);
        assert_eq!((report.bad_messages, packets.unasked), (0, 0), "at member {index}");
        assert!(packets.asked >= report.streams.len() as u64);
    }
}

#[test]
fn with_beacons_alone() {
    isolated(|lab| outlive_failures(lab, Layout::Lan));
}

#[test]
fn with_multicast_blocked() {
    isolated(|lab| outlive_failures(lab, Layout::NoMulticast));
}

#[test]
fn across_two_subnets() {
    isolated(|lab| outlive_failures(lab, Layout::TwoSubnets));
}
