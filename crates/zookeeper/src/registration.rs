//! Keeps a broker in the list.

use std::io;
use std::time::Duration;

use zookeeper_client::{Acl, Acls, Client, CreateMode, Error, Stat};

use crate::backoff::within;
use crate::notifier::Notifier;
use crate::service::{Job, RECHECK, Service};
use crate::{Entry, Login, Notice, Place, acl};

/// Keeps a broker's entry in ZooKeeper.
///
/// Dropping it removes the entry, and waits up to 500 ms for that. If ZooKeeper is unreachable,
/// the entry goes when the session expires.
#[derive(Debug)]
pub struct Registration {
    _service: Service,
}

impl Registration {
    /// Returns at once. `callback` is called on the registration's thread, and must not block.
    ///
    /// The path and its parents are created if they are missing.
    ///
    /// # Errors
    ///
    /// [`io::ErrorKind::InvalidInput`] if watches would skip `entry`, or another kind if no thread
    /// can be started.
    pub fn start(
        place: &Place,
        login: Option<&Login>,
        entry: Entry,
        callback: impl FnMut(Notice) + Send + 'static,
    ) -> io::Result<Self> {
        let data = entry.encode().map_err(|error| {
            let message = format!("this broker's entry cannot go into ZooKeeper: {error}");
            io::Error::new(io::ErrorKind::InvalidInput, message)
        })?;
        let job = Writer {
            path: place.path().into(),
            node: format!("{}/{}", place.path(), entry.name()),
            data,
            user: login.map(|login| login.user().into()),
            written: None,
        };
        Ok(Self { _service: Service::start(place, login, job, callback)? })
    }
}

struct Writer {
    path: String,
    node: String,
    data: Vec<u8>,
    user: Option<String>,
    /// The session that last wrote the node, and the ACL that it gave.
    written: Option<(i64, Vec<Acl>)>,
}

impl Job for Writer {
    const ACTION: &str = "register in";
    const NEEDS: &str = "read, create and delete";
    const LINGER: Duration = Duration::from_millis(500);

    async fn step(&mut self, client: &Client, notifier: &mut Notifier) -> Result<(), Error> {
        let parent = self.make_path(client).await?;
        let wanted = (client.session_id().0, acl::inherit(&parent, self.user.as_deref()));
        let (found, watcher) = client.check_and_watch_stat(&self.node).await?;
        if found.is_some_and(|stat| self.is_rival(&stat, wanted.0)) {
            notifier.set_problems([format!(
                "another broker with the same id has taken {:?} in ZooKeeper; stop one of them",
                self.node
            )]);
            watcher.changed().await;
            return Ok(());
        }
        let is_intact = self.written.as_ref() == Some(&wanted)
            && found.is_some_and(|stat| stat.ephemeral_owner == wanted.0 && stat.version == 0);
        if !is_intact {
            self.write(client, found, &wanted.1).await?;
            self.written = Some(wanted);
        }
        notifier.set_problems(self.hidden_readers(&parent));
        if is_intact {
            notifier.entry_present();
        } else {
            notifier.entry_written();
        }
        // A write fires the watch too, and the next step sets a new one.
        within(RECHECK, watcher.changed()).await;
        Ok(())
    }
}

impl Writer {
    /// Creates what is missing of the path, and returns its ACL.
    async fn make_path(&self, client: &Client) -> Result<Vec<Acl>, Error> {
        // The search goes from the bottom up, because the nodes above an existing one may be closed to
        // this login.
        let mut node = self.path.as_str();
        let mut missing = Vec::new();
        let mut parent = loop {
            match client.get_acl(node).await {
                Err(Error::NoNode) if node != "/" => missing.push(node),
                found => break found?.0,
            }
            node = &node[..node.rfind('/').unwrap_or(0).max(1)];
        };
        for node in missing.into_iter().rev() {
            let acl = acl::inherit(&parent, self.user.as_deref());
            let options = CreateMode::Persistent.with_acls(Acls::new(&acl));
            match client.create(node, &[], &options).await {
                Ok(_) | Err(Error::NodeExists) => parent = client.get_acl(node).await?.0,
                Err(error) => return Err(error),
            }
        }
        Ok(parent)
    }

    /// Whether another live broker owns the node. A node that was there before this session wrote is a
    /// leftover. One that came afterwards belongs to a live broker, and taking it back would start an
    /// endless exchange.
    fn is_rival(&self, found: &Stat, session: i64) -> bool {
        self.written.as_ref().is_some_and(|(writer, _)| *writer == session)
            && ![0, session].contains(&found.ephemeral_owner)
    }

    /// Writes the entry. An old one is replaced in the same transaction, so that no watch sees the
    /// broker leave.
    async fn write(&self, client: &Client, old: Option<Stat>, acl: &[Acl]) -> Result<(), Error> {
        let mut transaction = client.new_multi_writer();
        if old.is_some() {
            transaction.add_delete(&self.node, None)?;
        }
        let options = CreateMode::Ephemeral.with_acls(Acls::new(acl));
        transaction.add_create(&self.node, &self.data, &options)?;
        transaction.commit().await?;
        Ok(())
    }

    fn hidden_readers(&self, parent: &[Acl]) -> Option<String> {
        acl::hides_readers(parent, self.user.as_deref()).then(|| {
            format!(
                "the other logins that may read {:?} in ZooKeeper cannot read this broker's \
                 entry; give the broker the admin permission there, which it needs to copy them",
                self.path
            )
        })
    }
}
