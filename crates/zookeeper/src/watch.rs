//! Following the list.

use std::io;
use std::pin::pin;
use std::task::Poll;
use std::time::Duration;

use futures_lite::future::poll_fn;
use zookeeper_client::{Client, Error, OneshotWatcher, Stat};

use crate::backoff::within;
use crate::entry::{EntryError, PREFIX};
use crate::news::Teller;
use crate::service::{Job, RECHECK, Service};
use crate::{Entry, Login, News, Place};

const MAX_BROKERS: usize = 256;

/// Follows the list of brokers at a place. Dropping it stops that, within 100 ms.
#[derive(Debug)]
pub struct Watch {
    _service: Service,
}

impl Watch {
    /// Returns at once. `tell` is called on the watch's thread, and must not block.
    ///
    /// # Errors
    ///
    /// If no thread can be started.
    pub fn start(
        place: &Place,
        login: Option<&Login>,
        tell: impl FnMut(News) + Send + 'static,
    ) -> io::Result<Self> {
        let job = Reader { path: place.path().into(), told: None };
        Ok(Self { _service: Service::start(place, login, job, tell)? })
    }
}

struct Reader {
    path: String,
    told: Option<Vec<Entry>>,
}

/// One look at the list.
#[derive(Default)]
struct Reading {
    brokers: Vec<Entry>,
    troubles: Vec<String>,
    /// One-shot watches, since the persistent ones need ZooKeeper 3.6.
    watchers: Vec<OneshotWatcher>,
    /// That of the path, if it exists.
    access: Option<Access>,
    denied: bool,
}

/// Tells one ACL at a path from any other that has been there.
#[derive(PartialEq, Eq)]
struct Access {
    created: i64,
    version: i32,
}

impl From<Stat> for Access {
    fn from(stat: Stat) -> Self {
        Self { created: stat.czxid, version: stat.aversion }
    }
}

impl Job for Reader {
    const ACTION: &str = "read";
    const NEEDS: &str = "read";
    const LINGER: Duration = Duration::from_millis(100);

    async fn step(&mut self, client: &Client, teller: &mut Teller) -> Result<(), Error> {
        let mut reading = Reading::default();
        for name in reading.list(client, &self.path).await? {
            reading.read(client, &self.path, &name).await?;
        }
        teller.troubles(reading.troubles);
        if self.told.as_ref() != Some(&reading.brokers) {
            teller.brokers(self.told.insert(reading.brokers).clone());
        }
        // A watch that fires while this client may not read is used up without a word, even if it
        // may read again a moment later.
        let mut change = pin!(any_change(reading.watchers));
        while within(RECHECK, &mut change).await.is_none()
            && !reading.denied
            && client.check_stat(&self.path).await?.map(Access::from) == reading.access
        {}
        Ok(())
    }
}

impl Reading {
    /// The entries' names, whose order is that of their ids.
    async fn list(&mut self, client: &Client, path: &str) -> Result<Vec<String>, Error> {
        let (mut names, watcher) = match client.get_and_watch_children(path).await {
            Err(Error::NoNode) => match client.check_and_watch_stat(path).await? {
                (None, watcher) => (Vec::new(), watcher),
                (Some(_), _) => return Err(Error::NodeExists),
            },
            listed => {
                let (names, stat, watcher) = listed?;
                self.access = Some(stat.into());
                (names, watcher)
            }
        };
        self.watchers.push(watcher);
        names.retain(|name| name.starts_with(PREFIX));
        names.sort_unstable();
        if names.len() > MAX_BROKERS {
            names.truncate(MAX_BROKERS);
            self.troubles.push(format!(
                "{path:?} in ZooKeeper has more than {MAX_BROKERS} entries, and the rest are \
                 skipped; give each cluster a path of its own"
            ));
        }
        Ok(names)
    }

    /// One at a time, since a node can hold a megabyte.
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
        self.troubles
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
