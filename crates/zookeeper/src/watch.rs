//! Follows the list of brokers.

use std::io;
use std::pin::pin;
use std::task::Poll;
use std::time::Duration;

use futures_lite::future::poll_fn;
use zookeeper_client::{Client, Error, OneshotWatcher, Stat};

use crate::backoff::within;
use crate::entry::{EntryError, PREFIX};
use crate::notifier::Notifier;
use crate::service::{Job, RECHECK, Service};
use crate::{Entry, Login, Notice, Place};

const MAX_BROKERS: usize = 256;

/// Follows the list of brokers in ZooKeeper. Dropping the watch stops it within 100 ms.
#[derive(Debug)]
pub struct Watch {
    _service: Service,
}

impl Watch {
    /// Returns at once. `callback` is called on the watch's thread, and must not block.
    ///
    /// # Errors
    ///
    /// If no thread can be started.
    pub fn start(
        place: &Place,
        login: Option<&Login>,
        callback: impl FnMut(Notice) + Send + 'static,
    ) -> io::Result<Self> {
        let job = Reader { path: place.path().into(), reported: None };
        Ok(Self { _service: Service::start(place, login, job, callback)? })
    }
}

struct Reader {
    path: String,
    reported: Option<Vec<Entry>>,
}

/// The result of reading the list once.
#[derive(Default)]
struct Reading {
    brokers: Vec<Entry>,
    problems: Vec<String>,
    /// These are one-shot watches, because persistent ones need ZooKeeper 3.6.
    watchers: Vec<OneshotWatcher>,
    /// The version of the path's ACL, if the path exists.
    acl_version: Option<AclVersion>,
    denied: bool,
}

/// Tells one ACL at a path from any other that has been there.
#[derive(PartialEq, Eq)]
struct AclVersion {
    created: i64,
    version: i32,
}

impl From<Stat> for AclVersion {
    fn from(stat: Stat) -> Self {
        Self { created: stat.czxid, version: stat.aversion }
    }
}

impl Job for Reader {
    const ACTION: &str = "read";
    const NEEDS: &str = "read";
    const LINGER: Duration = Duration::from_millis(100);

    async fn step(&mut self, client: &Client, notifier: &mut Notifier) -> Result<(), Error> {
        let mut reading = Reading::default();
        for name in reading.list(client, &self.path).await? {
            reading.read(client, &self.path, &name).await?;
        }
        notifier.set_problems(reading.problems);
        if self.reported.as_ref() != Some(&reading.brokers) {
            notifier.brokers(self.reported.insert(reading.brokers).clone());
        }
        // A watch that fires while this client may not read is used up silently, even if the client may
        // read again a moment later. So the ACL is polled too.
        let mut change = pin!(any_change(reading.watchers));
        while within(RECHECK, &mut change).await.is_none() && !reading.denied {
            if client.check_stat(&self.path).await?.map(AclVersion::from) != reading.acl_version {
                break;
            }
        }
        Ok(())
    }
}

impl Reading {
    /// Returns the entries' names, sorted by their ids.
    async fn list(&mut self, client: &Client, path: &str) -> Result<Vec<String>, Error> {
        let (mut names, watcher) = match client.get_and_watch_children(path).await {
            Err(Error::NoNode) => match client.check_and_watch_stat(path).await? {
                (None, watcher) => (Vec::new(), watcher),
                (Some(_), _) => return Err(Error::NodeExists),
            },
            listed => {
                let (names, stat, watcher) = listed?;
                self.acl_version = Some(stat.into());
                (names, watcher)
            }
        };
        self.watchers.push(watcher);
        names.retain(|name| name.starts_with(PREFIX));
        names.sort_unstable();
        if names.len() > MAX_BROKERS {
            names.truncate(MAX_BROKERS);
            self.problems.push(format!(
                "{path:?} in ZooKeeper has more than {MAX_BROKERS} entries, and the rest are \
                 skipped; give each cluster a path of its own"
            ));
        }
        Ok(names)
    }

    /// Reads one entry. Entries are read one at a time, because a node can hold a megabyte.
    async fn read(&mut self, client: &Client, path: &str, name: &str) -> Result<(), Error> {
        let problem = match client.get_and_watch_data(&format!("{path}/{name}")).await {
            Ok((data, _, watcher)) => {
                self.watchers.push(watcher);
                match Entry::decode(name, &data) {
                    Ok(entry) => {
                        self.brokers.push(entry);
                        return Ok(());
                    }
                    Err(error @ EntryError::Newer(_)) => format!("{error}; upgrade Fanwire here"),
                    Err(error) => format!("{error}; correct or delete it"),
                }
            }
            Err(Error::NoAuth) => {
                self.denied = true;
                "this client is not authorised to read it; check the login and the ACL".into()
            }
            Err(Error::NoNode) => return Ok(()),
            Err(error) => return Err(error),
        };
        let name: String = name.chars().take(64).collect();
        self.problems
            .push(format!("the ZooKeeper entry {name:?} in {path:?} is skipped: {problem}"));
        Ok(())
    }
}

async fn any_change(watchers: Vec<OneshotWatcher>) {
    let mut changes: Vec<_> = watchers.into_iter().map(|it| Box::pin(it.changed())).collect();
    poll_fn(|context| {
        let changed = changes.iter_mut().any(|change| change.as_mut().poll(context).is_ready());
        if changed { Poll::Ready(()) } else { Poll::Pending }
    })
    .await;
}
