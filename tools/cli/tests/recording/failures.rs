//! Recorders that are killed, and disks that fill.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use fanwire_testkit::{Signal, isolated};

use crate::{
    account, blocking, options, output, publish, publisher, recorder, script, start, stop,
};

#[test]
fn a_recorder_that_is_killed_at_hundreds_of_moments_loses_nothing() {
    const FOLDERS: [&str; 5] = ["none", "lz4", "zstd", "None", "LZ4"];
    const KILLS_EACH: usize = 40;
    isolated(|_| {
        let arguments = |folder| {
            format!(
                "--cluster c --out {folder} --compression {folder} --rotate-bytes 16KiB --sync 100ms"
            )
        };
        // The publisher starts first, so that it is a witness even for a recorder that is killed before it has written anything.
        let (node, is_over) = (publisher(options(), 0), AtomicBool::new(false));
        let first = FOLDERS.map(|folder| recorder(&arguments(folder)));
        node.wait_for_subscribers("t", FOLDERS.len(), crate::PATIENCE).unwrap();
        let total = thread::scope(|scope| {
            let feed = scope.spawn(|| {
                let steps = (0..).take_while(|_| !is_over.load(Ordering::Relaxed));
                steps
                    .inspect(|step| publish(&node, step * 20..step * 20 + 20, 50))
                    .inspect(|_| thread::sleep(Duration::from_millis(5)))
                    .count() as u64
                    * 20
            });
            let kill_often = |(seed, (folder, mut process))| {
                scope.spawn(move || {
                    let mut random = fastrand::Rng::with_seed(seed);
                    for _ in 0..KILLS_EACH {
                        // The short lives end while the last file is being mended, and the longer ones while the next is written.
                        thread::sleep(Duration::from_micros(if random.u8(..3) == 0 {
                            random.u64(..20_000)
                        } else {
                            random.u64(..600_000)
                        }));
                        let killed = fanwire_testkit::Process::kill(process);
                        assert_eq!(killed.status.code(), None, "{killed:?}");
                        process = start(&format!("record {}", arguments(folder)));
                    }
                    process.kill();
                })
            };
            let killers = Vec::from_iter((0..).zip(FOLDERS.into_iter().zip(first)).map(kill_often));
            let outcomes = Vec::from_iter(killers.into_iter().map(|killer| killer.join()));
            is_over.store(true, Ordering::Relaxed);
            assert!(outcomes.iter().all(Result::is_ok));
            feed.join().unwrap()
        });
        publish(&node, total..total + 1, 50);
        for folder in FOLDERS {
            output(start(&format!("record {} --count 0", arguments(folder))).finish());
            let missing = total + 1 - account(folder).0;
            output(start(&format!("record {} --count {missing}", arguments(folder))).finish());
            assert_eq!(account(folder), (total + 1, 0));
        }
    });
}

#[test]
fn a_recorder_fetches_from_another_what_a_publisher_has_sent_while_it_was_down() {
    isolated(|_| {
        let [one, other] =
            ["one", "other"].map(|folder| recorder(&format!("--cluster c --out {folder}")));
        let node = publisher(blocking().history_bytes(64 << 10).unwrap(), 2);
        publish(&node, 0..1000, 100);
        output(stop(one));
        publish(&node, 1000..50_000, 100);
        node.close().unwrap();

        let had = account("one").0;
        output(start(&format!("record --cluster c --out one --count {}", 50_000 - had)).finish());
        output(stop(other));
        assert_eq!([account("one"), account("other")], [(50_000, 0); 2]);
    });
}

#[test]
fn what_nobody_holds_is_a_gap_and_the_exit_status_says_so() {
    isolated(|_| {
        let first = recorder("--cluster c --out day");
        let node = publisher(options().history_bytes(64 << 10).unwrap(), 1);
        publish(&node, 0..10, 100);
        output(stop(first));
        publish(&node, 10..5000, 100);
        let mut second = recorder("--cluster c --out day");
        second.wait_for_stderr("messages lost on t");
        node.close().unwrap();
        let finished = stop(second);
        assert!(
            finished.status.code() == Some(1) && finished.stderr.contains("has 1 gap"),
            "{finished:?}"
        );
        let (recorded, lost) = account("day");
        assert!(recorded + lost == 5000 && lost > 4000, "{recorded} and {lost}");
        assert!(
            output(script("fanwire inspect day"))
                .contains(&format!("{lost} messages lost on t from node {}", node.id()))
        );
    });
}

#[test]
fn a_full_disk_is_told_and_leaves_exact_gaps_in_sound_files() {
    isolated(|_| {
        output(script(
            "mkdir disk; mount -t tmpfs -o size=8m tmpfs disk; head -c 5m /dev/zero > disk/ballast",
        ));
        let mut recorder = recorder("--cluster c --out disk/day --rotate-bytes 1MiB");
        let node =
            publisher(blocking().history_bytes(1 << 20).unwrap().queue_bytes(1 << 20).unwrap(), 1);
        // This is more than the queues hold, so it would wait for ever for a recorder that waited for its disk.
        publish(&node, 0..60_000, 1000);
        recorder.wait_for_stderr("No space left on device");
        output(script("rm disk/ballast"));
        publish(&node, 60_000..120_000, 1000);
        recorder.wait_for_stderr("takes messages again");
        node.close().unwrap();

        assert_eq!(stop(recorder).status.code(), Some(1));
        let (recorded, lost) = account("disk/day");
        assert!(recorded + lost == 120_000 && recorded > 6000, "{recorded} and {lost}");
    });
}

#[test]
fn a_stuck_recorder_holds_up_no_publisher_that_does_not_block() {
    isolated(|_| {
        let recorder = recorder("--cluster c --out day");
        let node = publisher(
            options()
                .history_bytes(1 << 20)
                .unwrap()
                .liveness(Duration::from_secs(60))
                .unwrap()
                .linger(None),
            1,
        );
        recorder.signal(Signal::STOP);
        publish(&node, 0..50_000, 1000);
        recorder.signal(Signal::CONT);
        node.close().unwrap();
        assert_eq!(stop(recorder).status.code(), Some(1));
        let (recorded, lost) = account("day");
        assert!(recorded + lost == 50_000 && lost > 0, "{recorded} and {lost}");
    });
}

#[test]
fn two_recorders_cannot_share_a_folder() {
    isolated(|_| {
        let first = recorder("--cluster c --out day");
        let second = start("record --cluster other --out day/").finish();
        assert!(
            second.status.code() == Some(1)
                && second.stderr.contains("another recorder is writing"),
            "{second:?}"
        );
        output(stop(first));
        assert_eq!(output(script("ls day | wc -l; stat -c %a day day/*")), "2\n700\n600\n600\n");
    });
}

/// The bystander still knows the dead recorder, so the new one tries to reach that for some seconds.
#[test]
fn a_recorder_records_at_once_after_a_kill() {
    isolated(|_| {
        let _bystander = start("sub --cluster c --topic other");
        let first = recorder("--cluster c --out day");
        thread::sleep(Duration::from_secs(1));
        first.kill();
        let second = recorder("--cluster c --out day");
        output(script("seq 3 | fanwire pub --cluster c --topic t --wait 1"));
        output(stop(second));
        let recorded = output(script("fanwire inspect day"));
        assert!(recorded.contains("3 messages in 2 files"), "{recorded}");
    });
}

#[test]
fn the_retention_makes_room_for_a_start_on_a_full_disk() {
    isolated(|_| {
        output(script("mkdir small; mount -t tmpfs -o size=4m tmpfs small"));
        let first = recorder("--cluster c --out small/day --count 20");
        let node = publisher(blocking(), 1);
        publish(&node, 0..20, 100_000);
        output(first.finish());
        output(script("! cat /dev/zero >small/filler"));
        let second = recorder("--cluster c --out small/day --retain-bytes 1MiB --count 1");
        publish(&node, 20..21, 100);
        output(second.finish());
        let recorded = output(script("fanwire inspect small/day"));
        assert!(recorded.contains("1 message in 1 file"), "{recorded}");
    });
}

#[test]
fn deleting_the_open_file_is_a_gap_and_deleting_its_folder_is_an_error() {
    isolated(|_| {
        let mut running = recorder("--cluster c --out day");
        output(script("rm day/*.mcap"));
        running.wait_for_stderr("the open file has been deleted");
        output(script("seq 3 | fanwire pub --cluster c --topic t --wait 1"));
        assert_eq!(stop(running).status.code(), Some(1));
        let recorded = output(script("fanwire inspect day"));
        assert!(recorded.contains("3 messages in 1 file"), "{recorded}");

        let running = recorder("--cluster c --out other");
        output(script("mv other gone; rm -r gone"));
        let finished = running.finish();
        assert!(
            finished.status.code() == Some(1) && finished.stderr.contains("no other can be begun"),
            "{finished:?}"
        );
    });
}

#[test]
fn a_folder_is_read_in_the_order_of_recording_and_a_missing_file_is_damage() {
    isolated(|_| {
        let record = |folder, numbers: std::ops::Range<u64>, node: &fanwire::Node| {
            let running = recorder(&format!(
                "--cluster c --out {folder} --count {}",
                numbers.end - numbers.start
            ));
            node.wait_for_subscribers("t", 1, crate::PATIENCE).unwrap();
            publish(node, numbers, 8);
            output(running.finish());
        };
        let node = fanwire::Node::with_options(options()).unwrap();
        node.register_pub("t").unwrap();
        (0..3).for_each(|number| record("day", number..number + 1, &node));
        output(script(
            "mkdir bag; n=8; for file in day/*.mcap; do cp $file bag/x_$((n++)).mcap; done",
        ));
        assert_eq!(account("bag"), (3, 0));

        let finished = script("rm day/00000002-*; fanwire inspect day 2>&1");
        assert!(
            finished.status.code() == Some(1) && finished.stdout.contains("number 2, is missing"),
            "{finished:?}"
        );
    });
}
