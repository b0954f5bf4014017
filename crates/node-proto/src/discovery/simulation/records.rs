//! Spreading what nodes say about themselves.

use super::network::offer;
use super::*;

#[test]
fn a_change_reaches_everyone() {
    for seed in 0..20 {
        let mut network = settled(seed, 50);
        for (loss, limit) in [(0.0, 50), (0.05, 1500), (0.2, 5000)] {
            network.loss = loss;
            for topic in 0..5 {
                network.change_record(3, |record| record.published.push(offer(topic.to_string())));
                network.run(ms(2));
            }
            network.converge(ms(limit));
        }
    }
}

#[test]
fn a_record_of_thirty_thousand_topics_arrives() {
    for (seed, (loss, limit)) in [(0.0, 2), (0.05, 3), (0.2, 10)].into_iter().enumerate() {
        let mut network = settled(seed as u64, 10);
        network.loss = loss;
        let offers = (0..30_000).map(|topic| offer(format!("plant/sensor/{topic}")));
        network.change_record(0, |record| record.published.extend(offers));
        network.converge(secs(limit));
        network.start(&Setup::default());
        network.converge(secs(limit));
        assert_eq!(network.departures(), 0);
    }
}

#[test]
fn a_record_may_change_while_it_is_fetched() {
    for seed in 0..10 {
        let mut network = settled(seed, 5);
        network.loss = 0.05;
        for _ in 0..50 {
            let count = network.random.usize(..3000);
            let offers = (0..count).map(|topic| offer(format!("{count}/{topic}"))).collect();
            network.change_record(0, |record| record.published = offers);
            network.run(ms(3));
        }
        network.converge(secs(2));
        assert!(network.running().all(|host| host.discovery().counters().malformed == 0));
    }
}

#[test]
fn a_node_is_a_member_while_its_record_keeps_changing() {
    let mut network = settled(1, 50);
    for topic in 0..500 {
        network.change_record(0, |record| record.published = vec![offer(topic.to_string())]);
        network.run(ms(2));
    }
    for host in &network.hosts[1..] {
        let topic = &host.members[&network.hosts[0].id].record.published[0].topic;
        assert!(topic.parse::<u32>().is_ok_and(|topic| topic > 450), "{topic} is stale");
    }
}

#[test]
fn a_long_record_that_keeps_changing_is_learnt_over_a_long_link_and_then_costs_little() {
    for (seed, latency) in [(0, 20), (1, 300)] {
        let mut network = Network::new(seed);
        (network.latency, network.loss) = (ms(latency), 0.01);
        network.start(&Setup::default());
        let offers = (0..5000).map(|topic| offer(format!("plant/line/{topic}/temperature")));
        network.change_record(0, |record| record.published.extend(offers));
        network.start(&Setup::default());
        let churn = |network: &mut Network, jobs: std::ops::Range<u64>| {
            for job in jobs {
                network.change_record(0, |record| {
                    record.published.retain(|offer| !offer.topic.starts_with("job"));
                    record.published.push(offer(format!("job/{job}")));
                });
                network.run(ms(100));
            }
        };
        churn(&mut network, 0..latency);
        let (bytes, end) = (network.hosts[1].bytes, latency + 100);
        churn(&mut network, latency..end);
        let record = &network.hosts[1].members[&network.hosts[0].id].record;
        let job: u64 = record.published[0].topic["job/".len()..].parse().unwrap();
        assert!(record.published.len() == 5002 && job + 10 > end, "it has job {job}");
        assert!(network.hosts[1].bytes - bytes < 100 * 3000);
    }
}

#[test]
fn a_change_during_the_greetings_is_not_missed() {
    for seed in 0..40 {
        let setup = if seed % 2 == 0 { Setup::default() } else { Setup::seeded([0]) };
        let mut network = settled_with(seed, 10, &setup);
        let node = network.start(&setup);
        network.run(Duration::from_micros(150 * seed));
        network.change_record(node, |record| record.published.push(offer("late".into())));
        network.converge(ms(20));
    }
}
