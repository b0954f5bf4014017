//! `fanwire broker`.

use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;
use std::sync::mpsc;
use std::thread;

use clap::Args;
use fanwire::Endpoint;
use fanwire_broker::{BrokerOptions, Notice};
use fanwire_zookeeper::{Entry, Login, Notice as ZooKeeperNotice, Place, Registration};

use crate::cluster::zookeeper_login;
use crate::config::Config;
use crate::failure::{Failure, Outcome};
use crate::flags::{BrokerFlags, BrokerWhereFlags};
use crate::limits::spawn_in;
use crate::monitoring::Monitoring;
use crate::notices::EventLogger;
use crate::settings::{Where, shared_key};
use crate::stop::{SIGNAL_POLL_PERIOD, Stop};

/// The most addresses that a wildcard stands for in ZooKeeper.
const MAX_ADDRESSES: usize = 8;

#[derive(Debug, Args)]
#[command(
    after_help = "Examples:\n  fanwire broker --bind 'tcp://*:7500'\n  fanwire broker --bind 'tcp://*:7500' --zookeeper zk1,zk2,zk3/fanwire --key-file fleet.key"
)]
#[command(mut_arg("bind", |bind| bind.required(true)))]
pub(crate) struct Broker {
    #[command(flatten, next_help_heading = "Where")]
    place: BrokerWhereFlags,
    /// Register in ZooKeeper, such as at zk1:2181,zk2:2181/fanwire
    #[arg(long, value_name = "HOSTS/PATH", help_heading = "Where")]
    zookeeper: Option<Place>,
    /// Log in to ZooKeeper with the USER:PASSWORD in this file
    #[arg(long, value_name = "F", requires = "zookeeper", help_heading = "Where")]
    zookeeper_login: Option<PathBuf>,
    /// What clients are to connect to; repeatable [default: the addresses of --bind]
    #[arg(long, value_name = "EP", requires = "zookeeper", help_heading = "Where")]
    advertise: Vec<Endpoint>,
    #[command(flatten)]
    config: Config,
    #[command(flatten, next_help_heading = None::<&str>)]
    flags: BrokerFlags,
    /// Tell every event, not only troubles
    #[arg(long, short)]
    verbose: bool,
    #[command(flatten)]
    pub(crate) monitoring: Monitoring,
}

impl Broker {
    pub(crate) fn run(self, stop: &Stop) -> Outcome {
        let place = Where::of(&self.place);
        if let Some(group) = place.bind.iter().find(|endpoint| endpoint.is_multicast()) {
            return Err(Failure::Usage(format!(
                "--bind: a broker needs tcp:// or ipc://, and {group} is multicast"
            )));
        }
        let login = self.zookeeper_login.as_deref().map(zookeeper_login).transpose()?;
        let mut broker = fanwire_broker::Broker::new(&self.options()?)?;
        // Only this thread can read the broker's counters, so the exporter's thread asks it for them.
        let exporter = self.monitoring.export()?;
        let (ask, scrapes) = mpsc::channel();
        exporter.add(move |metrics| {
            let (reply, answer) = mpsc::channel();
            drop(ask.send(reply));
            *metrics = answer.recv().unwrap_or_default();
        });
        let mut bound = Vec::new();
        place.attach(
            |endpoint| broker.bind(endpoint).inspect(|endpoint| bound.push(endpoint.clone())),
            |_| Ok(()),
        )?;
        let id = broker.id();
        let registration = self.register(id, &bound, login.as_ref())?;
        if self.verbose {
            inform!("broker {id:016x} is ready");
        }

        let mut logger = EventLogger::new(self.verbose);
        let mut log = |notice| match notice {
            Notice::Event(event) => logger.log_event(&event),
            Notice::Trouble(text) => logger.log_failure(&text),
        };
        while !stop.is_requested() {
            broker.run_for(SIGNAL_POLL_PERIOD, &mut log)?;
            if let Ok(reply) = scrapes.try_recv() {
                drop(reply.send(broker.metrics()?));
            }
        }
        drop(scrapes);
        let unsent = thread::scope(|scope| {
            // If no thread can be started, the registration has ended on this one.
            drop(spawn_in(scope, || drop(registration)));
            broker.close(&mut log)
        })?;
        if unsent > 0 {
            notice!("stopped with {unsent} messages unsent to plain subscribers");
        }
        if self.verbose {
            inform!("broker {id:016x} has stopped");
        }
        Ok(())
    }

    fn options(&self) -> Outcome<BrokerOptions> {
        let options = self.flags.without("key-file").apply(BrokerOptions::default())?;
        let Some(path) = self.flags.path("key-file") else { return Ok(options) };
        Ok(options.key(shared_key(path)?))
    }

    fn register(
        &self,
        id: u64,
        bound: &[Endpoint],
        login: Option<&Login>,
    ) -> Outcome<Option<Registration>> {
        let Some(place) = self.zookeeper.clone() else { return Ok(None) };
        let endpoints =
            if self.advertise.is_empty() { reachable(bound)? } else { self.advertise.clone() };
        let shown = Vec::from_iter(endpoints.iter().map(Endpoint::to_string)).join(", ");
        let log = {
            let place = place.clone();
            move |news| match news {
                ZooKeeperNotice::Registered => {
                    inform!("registered in ZooKeeper at {place} as {shown}")
                }
                ZooKeeperNotice::Trouble(text) => {
                    notice!("ZooKeeper at {place} cannot be used: {text}")
                }
                ZooKeeperNotice::Recovered => inform!("ZooKeeper at {place} answers again"),
                ZooKeeperNotice::Brokers(_) => {}
            }
        };
        let registration = Registration::start(&place, login, Entry { id, endpoints }, log);
        registration.map(Some).map_err(|error| match error.kind() {
            std::io::ErrorKind::InvalidInput => Failure::Usage(format!("--advertise: {error}")),
            _ => Failure::Runtime(format!("ZooKeeper cannot be used: {error}")),
        })
    }
}

/// Returns the endpoints at which a client reaches the bound ones. A wildcard stands for the host's addresses.
fn reachable(bound: &[Endpoint]) -> Outcome<Vec<Endpoint>> {
    let mut endpoints = Vec::new();
    for endpoint in bound {
        let Some(any) = endpoint.socket_addr().filter(|address| address.ip().is_unspecified())
        else {
            endpoints.push(endpoint.clone());
            continue;
        };
        let interfaces =
            if_addrs::get_if_addrs()?.into_iter().filter(|interface| !interface.is_link_local());
        let usable = |ip: &IpAddr| ip.is_ipv4() || any.is_ipv6();
        let (local, outer): (Vec<_>, Vec<_>) = interfaces
            .map(|interface| interface.ip())
            .filter(usable)
            .partition(IpAddr::is_loopback);
        for ip in if outer.is_empty() { local } else { outer }.into_iter().take(MAX_ADDRESSES) {
            let endpoint = format!("tcp://{}", SocketAddr::new(ip, any.port()));
            endpoints.extend(endpoint.parse::<Endpoint>());
        }
    }
    Ok(endpoints)
}
