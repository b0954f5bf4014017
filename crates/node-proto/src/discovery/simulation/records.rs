//! Spreading what nodes say about themselves.

use super::cluster::offer;
use super::*;

#[test]
fn a_change_reaches_everyone() {
    for seed in 0..20 {
        let mut cluster = settled(seed, 50);
        for (loss, limit) in [(0.0, 50), (0.05, 1500), (0.2, 5000)] {
            cluster.loss = loss;
            for topic in 0..5 {
                cluster.change_record(3, |record| record.published.push(offer(topic.to_string())));
                cluster.run(ms(2));
            }
            cluster.converge(ms(limit));
        }
    }
}

#[test]
fn a_record_of_thirty_thousand_topics_arrives() {
    for (seed, (loss, limit)) in [(0.0, 2), (0.05, 3), (0.2, 10)].into_iter().enumerate() {
        let mut cluster = settled(seed as u64, 10);
        cluster.loss = loss;
        let offers = (0..30_000).map(|topic| offer(format!("plant/sensor/{topic}")));
        cluster.change_record(0, |record| record.published.extend(offers));
        cluster.converge(secs(limit));
        cluster.start(&Setup::default());
        cluster.converge(secs(limit));
        assert_eq!(cluster.departures(), 0);
    }
}

#[test]
fn a_record_may_change_while_it_is_fetched() {
    for seed in 0..10 {
        let mut cluster = settled(seed, 5);
        cluster.loss = 0.05;
        for _ in 0..50 {
            let count = cluster.random.usize(..3000);
            let offers = (0..count).map(|topic| offer(format!("{count}/{topic}"))).collect();
            cluster.change_record(0, |record| record.published = offers);
            cluster.run(ms(3));
        }
        cluster.converge(secs(2));
        assert!(cluster.running().all(|host| host.discovery().counters().malformed == 0));
    }
}

#[test]
fn a_node_is_a_member_while_its_record_keeps_changing() {
    let mut cluster = settled(1, 50);
    for topic in 0..500 {
        cluster.change_record(0, |record| record.published = vec![offer(topic.to_string())]);
        cluster.run(ms(2));
    }
    for host in &cluster.hosts[1..] {
        let topic = &host.members[&cluster.hosts[0].id].record.published[0].topic;
        assert!(topic.parse::<u32>().is_ok_and(|topic| topic > 450), "{topic} is stale");
    }
}

#[test]
fn a_long_record_that_keeps_changing_is_learnt_over_a_long_link_and_then_costs_little() {
    for (seed, latency) in [(0, 20), (1, 300)] {
        let mut cluster = Cluster::new(seed);
        cluster.latency = ms(latency);
        cluster.loss = 0.01;
        cluster.start(&Setup::default());
        let offers = (0..5000).map(|topic| offer(format!("plant/line/{topic}/temperature")));
        cluster.change_record(0, |record| record.published.extend(offers));
        cluster.start(&Setup::default());
        let churn = |cluster: &mut Cluster, jobs: std::ops::Range<u64>| {
            for job in jobs {
                cluster.change_record(0, |record| {
                    record.published.retain(|offer| !offer.topic.starts_with("job"));
                    record.published.push(offer(format!("job/{job}")));
                });
                cluster.run(ms(100));
            }
        };
        churn(&mut cluster, 0..latency);
        let bytes = cluster.hosts[1].bytes;
        let end = latency + 100;
        churn(&mut cluster, latency..end);
        let record = &cluster.hosts[1].members[&cluster.hosts[0].id].record;
        let job: u64 = record.published[0].topic["job/".len()..].parse().unwrap();
        assert!(record.published.len() == 5002 && job + 10 > end, "it has job {job}");
        assert!(cluster.hosts[1].bytes - bytes < 100 * 3000);
    }
}

#[test]
fn a_change_during_the_greetings_is_not_missed() {
    for seed in 0..40 {
        let setup = if seed % 2 == 0 { Setup::default() } else { Setup::seeded([0]) };
        let mut cluster = settled_with(seed, 10, &setup);
        let node = cluster.start(&setup);
        cluster.run(Duration::from_micros(150 * seed));
        cluster.change_record(node, |record| record.published.push(offer("late".into())));
        cluster.converge(ms(20));
    }
}
