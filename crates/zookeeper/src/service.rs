//! The thread that keeps a job going through every outage.

use std::convert::Infallible;
use std::io;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use async_io::Timer;
use fanwire_sys::poll::Flag;
use fanwire_sys::process::{ProcessMark, check_room_for_thread, spawn_service};
use flume::{Receiver, Sender};
use futures_lite::FutureExt;
use futures_lite::future::poll_once;
use zookeeper_client::{Client, Error};

use crate::backoff::{Backoff, within};
use crate::connection::Connection;
use crate::dialer::Dialer;
use crate::notifier::Notifier;
use crate::{Login, Notice, Place};

/// How often to check anything that depends on an ACL, because a change of ACL fires no watch.
pub(crate) const RECHECK: Duration = Duration::from_secs(2);

/// Work that starts from what ZooKeeper holds, so that it can be cut off and begun again anywhere.
pub(crate) trait Job: Send + 'static {
    /// What the job does to the path, for error messages.
    const ACTION: &str;
    /// The permissions that the job needs, for error messages.
    const NEEDS: &str;
    /// How long the job's owner waits for the session to close.
    const LINGER: Duration;

    /// Does what there is to do, and waits until there may be more.
    async fn step(&mut self, client: &Client, notifier: &mut Notifier) -> Result<(), Error>;
}

/// A job's thread, which stops when this is dropped. Both channels signal by closing.
#[derive(Debug)]
pub(crate) struct Service {
    stop: Option<Sender<Infallible>>,
    stopped: Receiver<Infallible>,
    linger: Duration,
}

struct Worker<J> {
    job: J,
    path: String,
    user: Option<String>,
    notifier: Notifier,
}

impl Service {
    pub(crate) fn start<J: Job>(
        place: &Place,
        login: Option<&Login>,
        job: J,
        mut callback: impl FnMut(Notice) + Send + 'static,
    ) -> io::Result<Self> {
        // The library's reactor is one thread for the process, which a fork leaves behind.
        static FIRST_USER: OnceLock<ProcessMark> = OnceLock::new();
        if !FIRST_USER.get_or_init(ProcessMark::current).is_current() {
            return Err(io::Error::other(
                "ZooKeeper cannot be used here, since this process was forked from one that had used it",
            ));
        }
        let (stop, stopping) = flume::bounded(0);
        let (running, stopped) = flume::bounded(0);
        let gate = stopping.clone();
        let notifier = Notifier::new(move |news| {
            if !gate.is_disconnected() {
                callback(news);
            }
        });
        let user = login.map(|login| login.user().into());
        let worker = Worker { job, path: place.path().into(), user, notifier };
        let dialer = Dialer::new(place, login);
        let (report, outcome) = flume::bounded(1);
        spawn_service("fanwire-zk", move || {
            let started = start_reactor();
            let is_started = started.is_ok();
            if report.send(started).is_ok() && is_started {
                async_io::block_on(worker.run(dialer, stopping));
            }
            drop(running);
        })?;
        outcome.recv().map_err(|_| io::Error::other("ZooKeeper's client could not start"))??;
        Ok(Self { stop: Some(stop), stopped, linger: J::LINGER })
    }
}

/// Starts the thread and the poller of `async-io`, unless they run already. That library panics if it
/// cannot get them, so this first checks that there is room for them.
fn start_reactor() -> io::Result<()> {
    static IS_RUNNING: AtomicBool = AtomicBool::new(false);
    if !IS_RUNNING.load(Ordering::Acquire) {
        check_room_for_thread()?;
        // The poller takes three descriptors.
        drop([Flag::new()?, Flag::new()?, Flag::new()?]);
        async_io::block_on(poll_once(Timer::after(RECHECK)));
        IS_RUNNING.store(true, Ordering::Release);
    }
    Ok(())
}

impl Drop for Service {
    fn drop(&mut self) {
        self.stop = None;
        let _ = self.stopped.recv_timeout(self.linger);
    }
}

impl<J: Job> Worker<J> {
    async fn run(mut self, mut dialer: Dialer, stopping: Receiver<Infallible>) {
        let mut current: Option<Connection> = None;
        let work = async {
            loop {
                let connection = current.insert(dialer.connect(&mut self.notifier).await);
                connection.run(async |client| self.serve(client).await).await;
                current = None;
                // A server that drops each connection at once must not make this spin.
                Backoff::default().pause().await;
            }
        };
        let _ = stopping.recv_async().or(work).await;
        if let Some(connection) = current {
            within(J::LINGER, connection.close()).await;
        }
    }

    async fn serve(&mut self, client: &Client) -> Infallible {
        // This server may lag behind the last one, so it is asked to catch up. If that fails, the job
        // will fail too and say why.
        let _ = client.sync(&self.path).await;
        let mut backoff = Backoff::default();
        loop {
            match self.job.step(client, &mut self.notifier).await {
                Ok(()) => backoff = Backoff::default(),
                // Someone else changed the node between two requests.
                Err(Error::NoNode | Error::NodeExists | Error::BadVersion) => backoff.pause().await,
                Err(error) => {
                    let problem = self.explain(&error);
                    self.notifier.set_problems([problem]);
                    backoff.pause().await;
                }
            }
        }
    }

    fn explain(&self, error: &Error) -> String {
        let action = J::ACTION;
        let needs = J::NEEDS;
        let path = &self.path;
        match (error, &self.user) {
            (Error::NoAuth, None) => format!(
                "not authorised to {action} {path:?} in ZooKeeper without a login; give one that \
                 may {needs} there"
            ),
            (Error::NoAuth, Some(user)) => format!(
                "{user:?} is not authorised to {action} {path:?} in ZooKeeper; check the \
                 password, and that the ACL lets this user {needs}"
            ),
            (Error::Unimplemented, _) => {
                format!("ZooKeeper is too old to {action} {path:?}; upgrade it to 3.5 or later")
            }
            _ => format!(
                "cannot {action} {path:?} in ZooKeeper ({}); check that path and ZooKeeper's log",
                error.to_string().escape_debug()
            ),
        }
    }
}
