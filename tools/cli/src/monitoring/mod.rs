//! The flags by which a long-running command is watched.

mod server;

use std::io;
use std::net::TcpListener;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use clap::Args;
use fanwire::{Metrics, Monitor, Node};
use fanwire_socket::inner::WeakSocket;

use crate::failure::{Failure, Outcome};
use crate::limits::spawn;
use crate::logs::LogFormat;
use server::Server;

#[derive(Debug, Args)]
#[command(next_help_heading = "Monitoring")]
pub(crate) struct Monitoring {
    /// Serve OpenMetrics at http://HOST:PORT/metrics, to anyone who can reach it
    #[arg(long, value_name = "HOST:PORT")]
    metrics: Option<String>,
    /// How standard error is written
    #[arg(long, value_name = "FORMAT", default_value = "text", ignore_case = true)]
    pub(crate) log_format: LogFormat,
}

type Source = Box<dyn Fn(&mut Metrics) + Send>;

/// The sockets and nodes whose metrics are served. Dropping it releases them all.
#[derive(Default)]
pub(crate) struct Exporter(Arc<Sources>);

#[derive(Default)]
struct Sources(Mutex<Vec<Source>>);

impl Monitoring {
    pub(crate) fn export(&self) -> Outcome<Exporter> {
        let exporter = Exporter::default();
        let Some(place) = &self.metrics else { return Ok(exporter) };
        let listener = match place.strip_prefix('*').unwrap_or(place) {
            url if url.contains('/') => Err(io::ErrorKind::InvalidInput.into()),
            port if port.starts_with(':') => TcpListener::bind(format!("0.0.0.0{port}")),
            _ => TcpListener::bind(place),
        };
        let listener = listener.map_err(|error| match error.kind() {
            io::ErrorKind::InvalidInput => Failure::Usage(format!(
                "--metrics: {place:?} is no HOST:PORT, such as 127.0.0.1:9464"
            )),
            _ => Failure::Runtime(format!("--metrics: cannot listen at {place:?}: {error}")),
        })?;
        if place.ends_with(":0") {
            inform!("serving http://{}/metrics", listener.local_addr()?);
        }
        let server = Server::new(listener)?;
        let sources = Arc::clone(&exporter.0);
        spawn(move || server.run(&|| sources.gather()))?;
        Ok(exporter)
    }
}

impl Exporter {
    pub(crate) fn add(&self, source: impl Fn(&mut Metrics) + Send + 'static) {
        self.0.lock().push(Box::new(source));
    }

    pub(crate) fn add_socket(&self, name: &'static str, monitor: Monitor) {
        let socket = WeakSocket::from(monitor);
        self.add(move |metrics| {
            if let Some(stats) = socket.stats() {
                metrics.add_socket(name, &stats);
            }
        });
    }

    pub(crate) fn add_node(&self, name: &'static str, node: Node) {
        self.add(move |metrics| drop(metrics.add_node(name, &node)));
    }
}

impl Drop for Exporter {
    fn drop(&mut self) {
        self.0.lock().clear();
    }
}

impl Sources {
    fn lock(&self) -> MutexGuard<'_, Vec<Source>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn gather(&self) -> Metrics {
        let mut metrics = Metrics::new();
        for source in self.lock().iter() {
            source(&mut metrics);
        }
        metrics
    }
}
