//! Finds a server that answers, and keeps one session across connections.

use std::cell::Cell;
use std::future::pending;
use std::time::Duration;

use async_io::Timer;
use futures_lite::FutureExt;
use zookeeper_client::{Error, SessionInfo};

use crate::backoff::{Backoff, within};
use crate::connection::Connection;
use crate::notifier::Notifier;
use crate::{Login, Place};

/// An outage shorter than this, such as an election, is not reported.
const GRACE: Duration = Duration::from_millis(1500);
/// The timeout for one server. It is short at first, so that a dead one holds nothing up, and doubles
/// each round for the sake of slow links and slow name servers.
const FIRST_TIMEOUT: Duration = Duration::from_secs(1);
const LONGEST_TIMEOUT: Duration = Duration::from_secs(8);

const SILENT: &str = "does not answer";
const REFUSING: &str = "accepts no session";

pub(crate) struct Dialer {
    /// The servers in the order in which to try them, each with the reason for its last failure.
    hosts: Vec<(String, Cell<&'static str>)>,
    login: Option<Login>,
    session: Option<SessionInfo>,
}

impl Dialer {
    pub(crate) fn new(place: &Place, login: Option<&Login>) -> Self {
        let mut hosts: Vec<_> =
            place.hosts().iter().map(|host| (host.clone(), Cell::new(SILENT))).collect();
        fastrand::shuffle(&mut hosts);
        Self { hosts, login: login.cloned(), session: None }
    }

    /// Tries until a server answers.
    pub(crate) async fn connect(&mut self, notifier: &mut Notifier) -> Connection {
        self.hosts.iter().for_each(|(_, failure)| failure.set(SILENT));
        let mut session = self.session.clone();
        let report_outage = async {
            Timer::after(GRACE).await;
            notifier.unreachable(self.describe_outage());
            pending().await
        };
        let (index, connection) = self.search(&mut session).or(report_outage).await;
        notifier.reached();
        if self.session.is_some() && session.is_none() {
            notifier.report_problem(
                "the ZooKeeper session expired, so a new one takes its place; if that recurs, \
                 check the network to ZooKeeper and the load on both ends"
                    .into(),
            );
        }
        self.session = Some(connection.session());
        // If this connection fails, its server is the least likely to answer, so it goes to the end.
        self.hosts.rotate_left(index + 1);
        connection
    }

    /// Tries the servers in turn, and returns the one that answers with its index. Clears `session` if
    /// it has expired.
    async fn search(&self, session: &mut Option<SessionInfo>) -> (usize, Connection) {
        let mut backoff = Backoff::default();
        let mut timeout = FIRST_TIMEOUT;
        loop {
            for (index, (host, failure)) in self.hosts.iter().enumerate() {
                match within(timeout, self.attempt(host, session)).await {
                    Some(Ok(connection)) => return (index, connection),
                    Some(Err(cause)) => failure.set(cause),
                    None => failure.set(SILENT),
                }
            }
            timeout = LONGEST_TIMEOUT.min(timeout * 2);
            backoff.pause().await;
        }
    }

    async fn attempt(
        &self,
        host: &str,
        session: &mut Option<SessionInfo>,
    ) -> Result<Connection, &'static str> {
        // The library would resolve it too, but it hides why an attempt failed.
        let addresses = async_net::resolve(host).await.map_err(|_| "has an unknown name")?;
        let addresses = addresses.iter().map(ToString::to_string).collect::<Vec<_>>().join(",");
        loop {
            match Connection::open(&addresses, self.login.as_ref(), session.clone()).await {
                Ok(connection) => return Ok(connection),
                Err(Error::SessionExpired) if session.is_some() => *session = None,
                Err(Error::AuthFailed) if self.login.is_none() => return Err("demands a login"),
                Err(Error::AuthFailed) => return Err("demands another scheme than digest"),
                Err(_) => return Err(REFUSING),
            }
        }
    }

    fn describe_outage(&self) -> String {
        let mut causes: Vec<_> =
            self.hosts.iter().map(|(host, failure)| format!("{host} {}", failure.get())).collect();
        causes.sort();
        // A server that is at its limit closes the connection, and tells only its own log why.
        let limit = if self.hosts.iter().any(|(_, failure)| failure.get() == REFUSING) {
            "; if they do, this host is likely at their limit on connections from one address, \
                 so raise maxClientCnxns, which is 60 by default"
        } else {
            ""
        };
        format!(
            "ZooKeeper is unreachable ({}), and retries go on; check the address, and that most \
             of its servers run{limit}",
            causes.join(", ")
        )
    }
}
