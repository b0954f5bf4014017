//! How time and traffic grow with a cluster.

use super::*;

/// Returns the mean and the maximum of the bytes that each node has sent and received since the
/// last call.
pub(super) fn traffic(cluster: &mut Cluster) -> (usize, usize) {
    let bytes: Vec<_> = cluster.running().map(|host| host.bytes).collect();
    for host in cluster.hosts.iter_mut() {
        host.bytes = 0;
    }
    (bytes.iter().sum::<usize>() / bytes.len(), bytes.into_iter().max().unwrap_or(0))
}

/// Like `traffic`, but for one second after the cluster has gone quiet.
fn idle_traffic(cluster: &mut Cluster) -> (usize, usize) {
    cluster.run(secs(20));
    traffic(cluster);
    cluster.run(secs(30));
    let (mean, most) = traffic(cluster);
    (mean / 30, most / 30)
}

#[test]
fn an_idle_node_uses_little_traffic() {
    for size in [2, 10, 50] {
        for setup in [Setup::default(), Setup::seeded([0, 999])] {
            let mut cluster = settled_with(1, size, &Setup { key: Some([1; 32]), ..setup });
            let (_, most) = idle_traffic(&mut cluster);
            assert!(most < 1400, "{most} B/s among {size}");
            for node in 0..size / 5 {
                cluster.kill(node);
            }
            let (_, most) = idle_traffic(&mut cluster);
            // A quarter of the twelve messages in a second now have a total of leavers, which takes 5 B.
            assert!(most < 1400 + 3 * 5, "{most} B/s among {size}, after deaths");
        }
    }
}

#[test]
fn a_thousand_nodes_converge() {
    let mut cluster = Cluster::new(1);
    cluster.start_many(1000, &Setup::seeded([0]), Duration::ZERO);
    cluster.converge(secs(3));
    cluster.kill(0);
    cluster.converge(secs(5));
    assert_eq!(cluster.departures(), 999);
}

#[test]
#[ignore = "prints a table"]
fn table() {
    println!("| Nodes | Found by | All converge | Bytes each | A newcomer | Idle | A death |");
    println!("|---:|---|---:|---:|---:|---:|---:|");
    for size in [10, 50, 100, 300, 1000] {
        for (way, setup) in [("beacons", Setup::default()), ("one seed", Setup::seeded([0]))] {
            let mut cluster = Cluster::new(1);
            cluster.start_many(size, &setup, Duration::ZERO);
            let all = cluster.converge(secs(60)).as_millis();
            let kilobytes = traffic(&mut cluster).0 as f64 / 1000.0;
            let (idle, _) = idle_traffic(&mut cluster);
            cluster.start(&setup);
            let newcomer = cluster.converge(secs(60)).as_millis();
            cluster.kill(1);
            let death = cluster.converge(secs(60)).as_secs_f64();
            println!(
                "| {size} | {way} | {all} ms | {kilobytes:.1} kB | {newcomer} ms | {idle} B/s | {death:.1} s |"
            );
        }
    }
}
