//! Watches and registrations whose news a test can wait for.

use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};

use fanwire_testkit::ZooKeeper;
use fanwire_zookeeper::{Entry, Login, News, Place, Registration, Watch};

const LIMIT: Duration = Duration::from_secs(30);

/// A watch or a registration, and its news.
pub(crate) struct Party<T> {
    handle: T,
    news: Receiver<News>,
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

pub(crate) fn brokers(ids: &[u64]) -> News {
    News::Brokers(ids.iter().copied().map(entry).collect())
}

pub(crate) fn watch(place: &Place, login: Option<&Login>) -> Party<Watch> {
    let (sender, news) = mpsc::channel();
    Party { handle: Watch::start(place, login, move |it| drop(sender.send(it))).unwrap(), news }
}

pub(crate) fn register(place: &Place, login: Option<&Login>, entry: Entry) -> Party<Registration> {
    let (sender, news) = mpsc::channel();
    let handle = Registration::start(place, login, entry, move |it| drop(sender.send(it)));
    Party { handle: handle.unwrap(), news }
}

/// A registration that has succeeded.
#[track_caller]
pub(crate) fn broker(place: &Place, login: Option<&Login>, id: u64) -> Party<Registration> {
    let broker = register(place, login, entry(id));
    broker.expect(News::Registered);
    broker
}

impl<T> Party<T> {
    #[track_caller]
    pub(crate) fn next(&self) -> News {
        self.news.recv_timeout(LIMIT).expect("there is news")
    }

    #[track_caller]
    pub(crate) fn expect(&self, wanted: News) {
        assert_eq!(self.next(), wanted);
    }

    /// The next news must be a trouble that contains `cause`.
    #[track_caller]
    pub(crate) fn trouble(&self, cause: &str) -> String {
        match self.next() {
            News::Trouble(text) if text.contains(cause) && !text.contains(char::is_control) => text,
            other => panic!("expected a trouble with {cause:?}, got {other:?}"),
        }
    }

    /// Waits for `wanted`, and returns what came before it.
    #[track_caller]
    pub(crate) fn until(&self, wanted: News) -> Vec<News> {
        let mut before = Vec::new();
        loop {
            match self.news.recv_timeout(LIMIT) {
                Ok(news) if news == wanted => return before,
                Ok(news) => before.push(news),
                Err(_) => panic!("expected {wanted:?}, got only {before:?}"),
            }
        }
    }

    /// Waits for `wanted`, before which the list must not change.
    #[track_caller]
    pub(crate) fn next_list(&self, wanted: News) {
        let before = self.until(wanted);
        assert!(!before.iter().any(|news| matches!(news, News::Brokers(_))), "{before:?}");
    }

    /// Drops it, which must end its thread within `limit`, and returns the news that was unread.
    #[track_caller]
    pub(crate) fn stop(self, limit: Duration) -> Vec<News> {
        // For the scheduler of a busy machine.
        const SLACK: Duration = Duration::from_millis(700);
        let start = Instant::now();
        drop(self.handle);
        let unread = std::iter::from_fn(|| self.news.recv_timeout(LIMIT).ok()).collect();
        assert!(start.elapsed() < limit + SLACK, "stopping took {:?}", start.elapsed());
        unread
    }
}
