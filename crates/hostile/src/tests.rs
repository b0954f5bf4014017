//! Each target on seeded inputs. `FANWIRE_SEEDS=100` runs a hundred times as many.

use std::panic::catch_unwind;

use crate::Target;

fn run(target: Target, count: u64, len: usize) {
    let factor = std::env::var("FANWIRE_SEEDS").map_or(1, |factor| factor.parse().unwrap());
    for seed in 0..count * factor {
        let mut input = vec![0; len];
        fastrand::Rng::with_seed(seed).fill(&mut input);
        assert!(catch_unwind(|| target.run(&input)).is_ok(), "the seed was {seed}");
    }
}

#[test]
fn zmtp_is_read_alike_however_it_is_cut() {
    run(Target::ZMTP, 2000, 256);
}

#[test]
fn a_socket_outlasts_hostile_peers() {
    run(Target::SOCKET, 200, 512);
}

#[test]
fn a_ring_is_read_within_its_bounds() {
    run(Target::RING, 500, 512);
}

#[test]
fn multicast_outlasts_forged_packets() {
    run(Target::PGM, 200, 1024);
}

#[test]
fn discovery_outlasts_forged_packets() {
    run(Target::DISCOVERY, 150, 1024);
}

#[test]
fn the_mesh_outlasts_forged_messages() {
    run(Target::MESH, 500, 1024);
}

#[test]
fn brokers_and_their_nodes_outlast_forged_messages() {
    run(Target::BROKER, 200, 1024);
}

#[test]
fn text_is_refused_or_survives_a_round_trip() {
    run(Target::TEXT, 5000, 64);
}
