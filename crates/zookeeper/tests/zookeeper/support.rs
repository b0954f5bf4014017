//! Watches and registrations whose events a test can wait for.

use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};

use fanwire_testkit::ZooKeeper;
use fanwire_zookeeper::{Entry, Login, Notice, Place, Registration, Watch};

const LIMIT: Duration = Duration::from_secs(30);

/// A watch or a registration, and the events that it reports.
pub(crate) struct Observed<T> {
    handle: T,
    events: Receiver<Notice>,
}

pub(crate) fn place(zookeeper: &ZooKeeper, path: &str) -> Place {
    format!("{}{path}", zookeeper.hosts()).parse().unwrap()
}

pub(crate) fn entry(id: u64) -> Entry {
    Entry { id, endpoints: vec![format!("tcp://broker{id}:5555").parse().unwrap()] }
}

pub(crate) fn node(path: &str, id: u64) -> String {
    format!("{path}/broker-{id:016x}")
}

pub(crate) fn brokers(ids: &[u64]) -> Notice {
    Notice::Brokers(ids.iter().copied().map(entry).collect())
}

pub(crate) fn watch(place: &Place, login: Option<&Login>) -> Observed<Watch> {
    let (sender, events) = mpsc::channel();
    Observed {
        handle: Watch::start(place, login, move |it| drop(sender.send(it))).unwrap(),
        events,
    }
}

pub(crate) fn register(
    place: &Place,
    login: Option<&Login>,
    entry: Entry,
) -> Observed<Registration> {
    let (sender, events) = mpsc::channel();
    let handle = Registration::start(place, login, entry, move |it| drop(sender.send(it)));
    Observed { handle: handle.unwrap(), events }
}

/// A registration that has succeeded.
#[track_caller]
pub(crate) fn broker(place: &Place, login: Option<&Login>, id: u64) -> Observed<Registration> {
    let broker = register(place, login, entry(id));
    broker.expect(Notice::Registered);
    broker
}

impl<T> Observed<T> {
    #[track_caller]
    pub(crate) fn next(&self) -> Notice {
        self.events.recv_timeout(LIMIT).expect("an event comes")
    }

    #[track_caller]
    pub(crate) fn expect(&self, wanted: Notice) {
        assert_eq!(self.next(), wanted);
    }

    /// The next event must be a trouble that contains `cause`.
    #[track_caller]
    pub(crate) fn trouble(&self, cause: &str) -> String {
        match self.next() {
            Notice::Trouble(text) if text.contains(cause) && !text.contains(char::is_control) => {
                text
            }
            other => panic!("expected a trouble with {cause:?}, got {other:?}"),
        }
    }

    /// Waits for `wanted`, and returns what came before it.
    #[track_caller]
    pub(crate) fn until(&self, wanted: Notice) -> Vec<Notice> {
        let mut before = Vec::new();
        loop {
            match self.events.recv_timeout(LIMIT) {
                Ok(events) if events == wanted => return before,
                Ok(events) => before.push(events),
                Err(_) => panic!("expected {wanted:?}, got only {before:?}"),
            }
        }
    }

    /// Waits for `wanted`, before which the list must not change.
    #[track_caller]
    pub(crate) fn next_list(&self, wanted: Notice) {
        let before = self.until(wanted);
        assert!(!before.iter().any(|events| matches!(events, Notice::Brokers(_))), "{before:?}");
    }

    /// Drops it, which must end its thread within `limit`, and returns the unread events.
    #[track_caller]
    pub(crate) fn stop(self, limit: Duration) -> Vec<Notice> {
        // For the scheduler of a busy machine.
        const SLACK: Duration = Duration::from_millis(700);
        let start = Instant::now();
        drop(self.handle);
        let unread = std::iter::from_fn(|| self.events.recv_timeout(LIMIT).ok()).collect();
        assert!(start.elapsed() < limit + SLACK, "stopping took {:?}", start.elapsed());
        unread
    }
}
