//! `fanwire bench report`. These check what is reported, never how fast it is.

use std::fs;
use std::process::Command;
use std::thread::sleep;
use std::time::{Duration, Instant};

use fanwire_testkit::{Process, isolated};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

use crate::{FANWIRE, output, script, start};

/// A topic with the characters that are special to spreadsheets, HTML and terminals.
const SPECIAL_TOPIC: &str =
    "=1+1,\"'</code><script>alert(1)</script>&amp;\x1b[2J\u{9b}\u{202e}\n\u{e9}";
/// That topic as the report shows it.
const ESCAPED_TOPIC: &str =
    r#"=1+1,"'</code><script>alert(1)</script>&amp;\x1b[2J\xc2\x9b\xe2\x80\xae\né"#;

/// Has Python's parsers check the three files against each other, and returns the rows.
fn checked_rows(folder: &str, topic: &str, escaped: &str) -> Vec<Value> {
    let mut python = Command::new("/usr/bin/python3");
    python.args(["-c", include_str!("report.py"), folder, topic, escaped]);
    serde_json::from_str(&output(Process::spawn(&mut python).finish())).unwrap()
}

/// The live processes of a report's runs. The test sees no others than its own.
fn workers() -> Vec<Pid> {
    let worker = |entry: fs::DirEntry| {
        let command = fs::read(entry.path().join("cmdline")).ok()?;
        let id = Pid::from_raw(entry.file_name().to_str()?.parse().ok()?);
        id.filter(|_| command.ends_with(b"\0bench\0worker\0"))
    };
    fs::read_dir("/proc").unwrap().flatten().filter_map(worker).collect()
}

#[track_caller]
fn wait_for_workers(count: usize) -> Vec<Pid> {
    let deadline = Instant::now() + Duration::from_secs(30);
    loop {
        match workers() {
            found if found.len() == count => return found,
            found => assert!(Instant::now() < deadline, "{found:?} are not {count} workers"),
        }
        sleep(Duration::from_millis(10));
    }
}

#[test]
fn every_point_is_measured_and_a_topic_with_special_characters_stays_text() {
    isolated(|lab| {
        lab.local().sh("ip link del br0");
        let mut command = Command::new(FANWIRE);
        command.args([
            "bench",
            "report",
            "--out=/run/new/out",
            "--scale=0.01",
            "--topic",
            SPECIAL_TOPIC,
        ]);
        let finished = Process::spawn(&mut command).finish_within(Duration::from_secs(100));
        let is_plain = |text: &str| text.chars().all(|c| c == '\n' || !c.is_control());
        assert!(
            finished.stderr.contains(ESCAPED_TOPIC) && is_plain(&finished.stderr),
            "{finished:?}"
        );
        let paths = ["html", "csv", "json"].map(|kind| format!("/run/new/out/report.{kind}\n"));
        assert_eq!(output(finished), paths.concat());
        assert!(workers().is_empty());
        let rows = checked_rows("/run/new/out", SPECIAL_TOPIC, ESCAPED_TOPIC);
        assert!(rows.iter().all(|row| row["status"] == "ok"), "{rows:?}");
    });
}

#[test]
fn runs_that_fail_are_shown_as_such_and_only_a_report_is_replaced() {
    isolated(|lab| {
        lab.local().sh("ip address flush dev lo; mkdir /run/out; echo mine > /run/out/notes");
        for topic in ["first", "second"] {
            let finished = start(&format!("bench report --out /run/out --topic {topic}")).finish();
            assert!(finished.stderr.contains("57 of 57 runs failed"), "{finished:?}");
            assert_eq!(finished.status.code(), Some(1));
            let rows = checked_rows("/run/out", topic, topic);
            assert!(rows[0]["trouble"].as_str().unwrap().contains("127.0.0.1"), "{}", rows[0]);
            assert_eq!([&rows[0]["status"], &rows[56]["status"]], ["failed", "skipped"]);
        }
        let left = output(script("ls -A out; cat out/notes"));
        assert_eq!(left, "notes\nreport.csv\nreport.html\nreport.json\nmine\n");
    });
}

#[test]
fn a_dead_worker_fails_its_run_and_no_worker_outlives_the_command() {
    isolated(|_| {
        for signal in [Signal::INT, Signal::KILL] {
            let mut report = start("bench report --out /run/out --scale 100");
            kill_process(wait_for_workers(2)[0], Signal::KILL).unwrap();
            report.wait_for_stderr("ended with signal: 9");
            report.wait_for_stderr("2/57: latency, broker");
            wait_for_workers(3);
            report.signal(signal);
            assert_eq!(report.finish().status.success(), signal == Signal::INT);
            wait_for_workers(0);
            assert_eq!(fs::read_dir("/run/out").unwrap().count(), 0);
        }
    });
}

#[test]
fn what_cannot_work_is_refused_before_anything_is_measured() {
    isolated(|_| {
        output(script(
            "mkdir taken linked frozen; echo mine > taken/report.csv; mount -t tmpfs -o ro t frozen
             ln -s ../taken/report.csv linked/report.json",
        ));
        for (flags, cause) in [
            ("--out /run/taken", "its report.csv is not from this command"),
            ("--out /run/linked", "its report.json is not from this command"),
            ("--out /run/taken/report.csv", "not a folder"),
            ("--out /run/frozen", "Read-only"),
            ("--out /run/out --scale nan", "from 0.01 to 100"),
            ("--out /run/out --pace 0", "--pace"),
            ("--out /run/out --topic=", "from 1 to 240 bytes"),
        ] {
            let finished = start(&format!("bench report {flags}")).finish();
            let has_begun = finished.stderr.contains("runs on the topic");
            assert!(finished.stderr.contains(cause) && !has_begun, "{flags}: {finished:?}");
            assert_eq!(finished.status.code(), Some(2), "{flags}");
        }
        assert_eq!(fs::read_to_string("/run/taken/report.csv").unwrap(), "mine\n");
    });
}
