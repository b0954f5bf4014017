//! One connection of `zookeeper-client`, driven by the calling task.
//!
//! Left alone, the library reconnects by itself. It then gives a session up after an outage that
//! the session would survive, and is refused by a server that has lost its data, for having seen
//! a later transaction. So a client lasts for one connection, and the next one resumes the session.

use std::cell::Cell;
use std::pin::{Pin, pin};
use std::task::Poll;
use std::time::Duration;

use futures_lite::future::poll_fn;
use spawns_core::{Spawn, Task};
use zookeeper_client::{Client, Error, SessionInfo, SessionState};

use crate::Login;

/// The server may impose another timeout, by default between 2 and 20 of its ticks.
const SESSION_TIMEOUT: Duration = Duration::from_secs(6);

/// A connected client. Dropping it leaves the session open.
pub(crate) struct Connection {
    client: Client,
    /// The library's task, which does all the I/O. `None` once it has ended.
    task: Option<Pin<Box<dyn Future<Output = ()> + Send>>>,
}

/// Takes the task that the library spawns as it connects.
#[derive(Default)]
struct TaskCatcher(Cell<Option<Task>>);

impl Spawn for TaskCatcher {
    fn spawn(&self, task: Task) {
        self.0.set(Some(task));
    }
}

impl Connection {
    /// Tries each of the comma-separated `addresses` once.
    pub(crate) async fn open(
        addresses: &str,
        login: Option<&Login>,
        session: Option<SessionInfo>,
    ) -> Result<Self, Error> {
        let mut connector =
            Client::connector().with_session_timeout(SESSION_TIMEOUT).with_fail_eagerly();
        if let Some(login) = login {
            connector = connector.with_auth("digest", login.secret());
        }
        if let Some(session) = session {
            connector = connector.with_session(session);
        }
        let catcher = TaskCatcher::default();
        let mut connecting = pin!(connector.connect(addresses));
        let client = poll_fn(|context| {
            let _scope = spawns_core::enter(&catcher);
            connecting.as_mut().poll(context)
        });
        let client = client.await?;
        Ok(Self { client, task: catcher.0.take().map(|task| Box::into_pin(task.future)) })
    }

    pub(crate) fn session(&self) -> SessionInfo {
        self.client.session().clone()
    }

    /// Returns the result of `work`, or `None` if the connection is lost first.
    pub(crate) async fn run<T>(&mut self, work: impl AsyncFnOnce(&Client) -> T) -> Option<T> {
        let mut work = pin!(work(&self.client));
        poll_fn(|context| {
            if let Some(task) = &mut self.task
                && task.as_mut().poll(context).is_ready()
            {
                self.task = None;
            }
            // This is checked first, so that `work` never sees the errors that a lost connection
            // causes.
            if self.task.is_none() || self.client.state() != SessionState::SyncConnected {
                return Poll::Ready(None);
            }
            work.as_mut().poll(context).map(Some)
        })
        .await
    }

    /// Ends the session, which deletes its ephemeral nodes.
    pub(crate) async fn close(self) {
        drop(self.client);
        if let Some(task) = self.task {
            task.await;
        }
    }
}
