//! The flags by which a long-running command is watched, and the server of its metrics.

use std::io::{self, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use clap::Args;
use fanwire::{Metrics, Monitor, Node};
use fanwire_socket::compat::Remote;

use crate::failure::{Failure, Outcome};
use crate::logs::LogFormat;
use crate::stop::GLANCE;

/// So many scrapes are served at once. Each has so much time, for a request of up to this size.
const THREADS: usize = 4;
const PATIENCE: Duration = Duration::from_secs(2);
const LARGEST_REQUEST: usize = 8192;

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

/// What is being served, if anything. Dropping it lets go of all that it watches.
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
        for _ in 0..THREADS {
            let (listener, sources) = (listener.try_clone()?, Arc::clone(&exporter.0));
            thread::spawn(move || {
                for connection in listener.incoming() {
                    match connection {
                        Ok(connection) => drop(sources.serve(connection)),
                        // There are no descriptors, most likely.
                        Err(_) => thread::sleep(GLANCE),
                    }
                }
            });
        }
        Ok(exporter)
    }
}

impl Exporter {
    pub(crate) fn add(&self, source: impl Fn(&mut Metrics) + Send + 'static) {
        self.0.lock().push(Box::new(source));
    }

    pub(crate) fn add_socket(&self, name: &'static str, monitor: Monitor) {
        let socket = Remote::from(monitor);
        self.add(move |metrics| {
            socket.stats().iter().for_each(|stats| metrics.add_socket(name, stats))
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

    fn serve(&self, mut connection: TcpStream) -> io::Result<()> {
        let (mut bytes, mut len, end) = ([0; LARGEST_REQUEST], 0, Instant::now() + PATIENCE);
        let response = loop {
            // A timeout of zero is an error, which ends the connection.
            connection.set_read_timeout(Some(end.saturating_duration_since(Instant::now())))?;
            let count = connection.read(&mut bytes[len..])?;
            len += count;
            let mut headers = [httparse::EMPTY_HEADER; 64];
            let mut request = httparse::Request::new(&mut headers);
            match request.parse(&bytes[..len]) {
                Ok(status) if status.is_complete() => break self.respond(&request),
                Ok(_) if count > 0 => {}
                _ => {
                    break response(
                        "400 Bad Request",
                        PLAIN,
                        "expected a request of up to 8 KiB\n",
                    );
                }
            }
        };
        connection.set_write_timeout(Some(PATIENCE))?;
        connection.write_all(response.as_bytes())
    }

    fn respond(&self, request: &httparse::Request<'_, '_>) -> String {
        if request.path.and_then(|path| path.split('?').next()) != Some("/metrics") {
            return response("404 Not Found", PLAIN, "see /metrics\n");
        }
        if request.method != Some("GET") {
            return response("405 Method Not Allowed\r\nAllow: GET", PLAIN, "");
        }
        let mut metrics = Metrics::new();
        self.lock().iter().for_each(|source| source(&mut metrics));
        // A browser would save the other type instead of showing it.
        let is_browser = request.headers.iter().any(|header| {
            header.name.eq_ignore_ascii_case("accept") && header.value.starts_with(b"text/html")
        });
        response(
            "200 OK",
            if is_browser { PLAIN } else { Metrics::CONTENT_TYPE },
            &metrics.to_string(),
        )
    }
}

const PLAIN: &str = "text/plain; charset=utf-8";

fn response(status: &str, kind: &str, body: &str) -> String {
    let (len, rest) = (body.len(), "X-Content-Type-Options: nosniff\r\nConnection: close");
    format!(
        "HTTP/1.1 {status}\r\nContent-Type: {kind}\r\nContent-Length: {len}\r\n{rest}\r\n\r\n{body}"
    )
}
