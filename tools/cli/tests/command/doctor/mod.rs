//! Each fault that the doctor knows. The doctors of one test run at once, since each listens for a while.

mod cluster;
mod host;
mod listening;
mod paths;
mod stream;
mod usage;
mod versions;

use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread;
use std::time::Duration;

use fanwire::{Options, Publisher};
use fanwire_testkit::{Host, Process};
use serde_json::Value;

use crate::FANWIRE;

const MANUAL: &str = include_str!("../../../../../docs/troubleshooting.md");

/// A doctor at work.
struct Visit(Process);

/// What it has printed.
#[derive(Debug)]
struct Report(Vec<Value>);

impl Visit {
    fn start(host: &Host, arguments: &str) -> Self {
        Self(run(host, &format!("doctor --json {arguments}")))
    }

    /// Returns once it is about to wait.
    fn ready(mut self) -> Self {
        self.0.wait_for_stderr("for up to");
        self
    }

    #[track_caller]
    fn finds_nothing(self) -> Report {
        self.finds(&[])
    }

    /// Its findings must be just these, such as `fault silence`, each with a remedy and in the manual.
    #[track_caller]
    fn finds(self, expected: &[&str]) -> Report {
        let finished = self.0.finish();
        let report = Report(finished.stdout.lines().map(|line| line.parse().unwrap()).collect());
        let mut found = Vec::new();
        for finding in report.0.iter().filter(|entry| entry["code"].is_string()) {
            let [kind, code, remedy] =
                ["kind", "code", "remedy"].map(|key| finding[key].as_str().unwrap());
            assert!(!remedy.is_empty() && MANUAL.contains(&format!("`{code}`")), "{finding}");
            found.push(format!("{kind} {code}"));
        }
        assert_eq!(found, expected, "{}{}", finished.stdout, finished.stderr);
        let faults = expected.iter().filter(|finding| finding.starts_with("fault")).count();
        assert_eq!(
            report.0.last().map(|verdict| &verdict["faults"]),
            Some(&faults.into()),
            "{finished:?}"
        );
        assert_eq!(finished.status.code(), Some((faults > 0).into()), "{finished:?}");
        report
    }
}

impl Report {
    #[track_caller]
    fn says(&self, words: &str) -> &Self {
        let mut texts = self
            .0
            .iter()
            .flat_map(|entry| ["text", "problem", "remedy"].map(|key| entry[key].as_str()));
        assert!(
            texts.any(|text| text.is_some_and(|text| text.contains(words))),
            "{words}: {self:#?}"
        );
        self
    }

    #[track_caller]
    fn source(&self, implementation: &str) -> &Value {
        let found = self.0.iter().find(|entry| entry["implementation"] == implementation);
        found.unwrap_or_else(|| panic!("no {implementation}: {self:#?}"))
    }
}

fn run(host: &Host, arguments: &str) -> Process {
    Process::spawn(host.command(FANWIRE).args(arguments.split_whitespace()))
}

/// Does `work` every 5 ms, until the result is dropped.
#[must_use]
fn repeat(mut work: impl FnMut() + Send + 'static) -> Sender<()> {
    let (keeper, dropped) = mpsc::channel();
    thread::spawn(move || {
        while dropped.recv_timeout(Duration::from_millis(5)) == Err(RecvTimeoutError::Timeout) {
            work();
        }
    });
    keeper
}

/// Publishes `topic` with a value of `size` bytes, again and again.
#[must_use]
fn publish(
    host: &Host,
    endpoint: &str,
    options: Options,
    topic: &'static str,
    size: usize,
) -> Sender<()> {
    let mut publisher = Publisher::with_options(options).unwrap();
    host.run(|| publisher.bind(endpoint)).unwrap();
    let value = vec![b'x'; size];
    repeat(move || publisher.send((topic, &value[..])).unwrap())
}

/// Writes a new key, and returns it.
fn key(path: &str) -> fanwire::SharedKey {
    let key = fanwire::SharedKey::generate().unwrap();
    key.save(path).unwrap();
    key
}
