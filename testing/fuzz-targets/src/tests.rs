//! Each target on seeded inputs. `FANWIRE_SEEDS=100` runs a hundred times as many, and `FANWIRE_SEED=7` only that one.
//!
//! The files in `inputs` and the single seeds have each shown a fault. A change in how a target reads its input makes them stale.

use std::panic::catch_unwind;

use crate::Target;

fn run(target: Target, count: u64, len: usize) {
    let number = |name| std::env::var(name).ok().map(|text| text.parse::<u64>().unwrap());
    let all = 0..count * number("FANWIRE_SEEDS").unwrap_or(1);
    for seed in number("FANWIRE_SEED").map_or(all, |seed| seed..seed + 1) {
        run_seed(target, seed, len);
    }
}

fn run_seed(target: Target, seed: u64, len: usize) {
    let mut input = vec![0; len];
    fastrand::Rng::with_seed(seed).fill(&mut input);
    assert!(catch_unwind(|| target.run(&input)).is_ok(), "the seed was {seed}");
}

#[test]
fn zmtp_is_read_alike_however_it_is_cut() {
    run(Target::ZMTP, 2000, 256);
}

#[test]
fn a_socket_outlasts_misbehaving_peers() {
    run(Target::SOCKET, 200, 512);
}

#[test]
fn websocket_is_read_alike_however_it_is_cut() {
    run(Target::WEBSOCKET, 2000, 256);
}

#[test]
fn a_datagram_is_one_message_or_none() {
    run(Target::DATAGRAM, 200, 256);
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
fn requests_and_workers_outlast_forged_letters() {
    run(Target::BUS, 400, 1024);
}

#[test]
fn brokers_and_their_nodes_outlast_forged_messages() {
    run(Target::BROKER, 200, 1024);
}

#[test]
fn catching_up_outlasts_forged_pages() {
    run(Target::CATCHING_UP, 500, 1024);
}

#[test]
fn a_damaged_recording_is_read_and_mended() {
    run(Target::RECORDING, 500, 128);
}

#[test]
fn text_is_refused_or_survives_a_round_trip() {
    run(Target::TEXT, 5000, 64);
}

#[test]
fn an_empty_datagram_is_a_message() {
    run_seed(Target::DATAGRAM, 99, 256);
}

#[test]
fn a_forged_loss_of_nothing_makes_no_gap() {
    Target::MESH.run(include_bytes!("../inputs/mesh-empty-loss"));
}

#[test]
fn forged_headers_never_have_one_name_twice() {
    Target::BUS.run(include_bytes!("../inputs/bus-repeated-header"));
}

#[test]
fn a_topic_keeps_its_start_when_one_filter_takes_over_from_another() {
    Target::MESH.run(include_bytes!("../inputs/mesh-filter-handover"));
}

#[test]
fn a_new_queue_gets_nothing_of_an_earlier_subscription() {
    Target::MESH.run(include_bytes!("../inputs/mesh-leftover-duplicate"));
    Target::MESH.run(include_bytes!("../inputs/mesh-leftover-hole"));
}

#[test]
fn a_gap_comes_before_a_brokers_kept_values_if_the_subscription_is_older() {
    Target::BROKER.run(include_bytes!("../inputs/broker-kept-after-unsent"));
    Target::BROKER.run(include_bytes!("../inputs/broker-kept-after-earlier-registration"));
}

#[test]
fn no_earlier_registration_follows_a_brokers_kept_values() {
    Target::BROKER.run(include_bytes!("../inputs/broker-registrations-out-of-order"));
}

#[test]
fn a_closed_publishers_loss_counts_once_though_a_late_broker_lists_it_again() {
    run_seed(Target::BROKER, 2534, 1024);
}

#[test]
fn a_late_brokers_kept_values_do_not_begin_an_ended_topic_again() {
    run_seed(Target::BROKER, 5923, 1024);
}

#[test]
fn a_new_queue_ends_with_an_open_gap_after_a_lost_publishers_kept_values() {
    run_seed(Target::BROKER, 9342, 1024);
}

#[test]
fn a_queue_that_has_newer_values_gets_a_gap_for_the_kept_ones_that_it_was_due() {
    run_seed(Target::BROKER, 9708, 1024);
}

#[test]
fn a_farewell_counts_a_skipped_message_that_is_unconfirmed() {
    [17_803, 20_035, 41_399].into_iter().for_each(|seed| run_seed(Target::MESH, seed, 1024));
}

#[test]
fn closing_ends_after_a_round_trip_that_has_met_a_long_pause() {
    run_seed(Target::BROKER, 9158, 1024);
    run_seed(Target::MESH, 27_746, 1024);
}

#[test]
fn an_ended_topic_is_offered_until_its_subscribers_have_confirmed_it() {
    run_seed(Target::MESH, 19_246, 1024);
}

#[test]
fn a_new_queue_gets_all_of_a_publishers_kept_values_or_none() {
    run_seed(Target::MESH, 49_790, 1024);
}

#[test]
fn a_publisher_that_is_given_up_just_as_a_broker_answers_is_dialled_again() {
    run_seed(Target::BROKER, 21_400, 1024);
}

#[test]
fn a_chunk_index_whose_table_ends_within_an_entry_reserves_no_memory() {
    Target::RECORDING.run(include_bytes!("../inputs/recording-partial-index-entry"));
}

#[test]
fn a_record_that_comes_while_its_node_is_taken_for_dead_is_reported() {
    Target::DISCOVERY.run(include_bytes!("../inputs/discovery-record-of-the-doubted"));
}

#[test]
fn summaries_that_claim_too_many_gaps_do_not_overflow_their_sum() {
    Target::RECORDING.run(include_bytes!("../inputs/recording-too-many-gaps"));
}

#[test]
fn a_topic_that_is_withdrawn_while_its_subscriber_shares_no_broker_with_it_is_a_gap() {
    Target::BROKER.run(include_bytes!("../inputs/broker-withdrawn-while-apart"));
}

#[test]
fn a_question_is_not_handed_round_for_ever_among_members_that_cannot_be_asked() {
    Target::DISCOVERY.run(include_bytes!("../inputs/discovery-witnesses-without-address"));
}

#[test]
fn a_closed_publisher_that_is_given_up_and_reported_again_has_lost_nothing() {
    Target::MESH.run(include_bytes!("../inputs/mesh-loss-counted-twice"));
}
