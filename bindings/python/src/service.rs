//! A proxy or a broker, which runs on a thread of its own and never needs the GIL.

use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use fanwire::{Endpoint, Error, NodeEvent, Options, Proxy, SharedKey, XPublisher, XSubscriber};
use fanwire_broker::{Broker, BrokerOptions, Notice};
use fanwire_node::inner::describe;
use fanwire_sys::process::spawn_service;
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::errors::raise;
use crate::guarded::{Guarded, run_on_own_thread};
use crate::{deferred, options};

/// The thread looks this often whether it is to stop.
const TURN: Duration = Duration::from_millis(50);

#[pyclass(frozen, module = "fanwire._core")]
pub(crate) struct Service {
    running: Guarded<Running>,
    /// The endpoints that are bound, for each side.
    #[pyo3(get)]
    bound: Vec<Vec<String>>,
}

struct Running {
    stop: Arc<AtomicBool>,
    /// Brings the number of messages that were unsent at the end.
    outcome: mpsc::Receiver<Result<u64, Error>>,
}

/// What one side of a proxy binds and connects, and its options.
type Side<'py> = (Vec<String>, Vec<String>, Bound<'py, PyDict>);

#[pymethods]
impl Service {
    #[staticmethod]
    fn proxy(py: Python<'_>, input: Side<'_>, output: Side<'_>) -> PyResult<Self> {
        let in_options = options::apply(Options::default(), &input.2)?;
        let out_options = options::apply(Options::default(), &output.2)?;
        let (input, output) = ((input.0, input.1), (output.0, output.1));
        let open = || {
            let (from, to) =
                (XSubscriber::with_options(in_options)?, XPublisher::with_options(out_options)?);
            let bound = vec![
                bind_all(&input.0, |endpoint| from.bind(endpoint))?,
                bind_all(&output.0, |endpoint| to.bind(endpoint))?,
            ];
            input.1.iter().try_for_each(|endpoint| from.connect(endpoint))?;
            output.1.iter().try_for_each(|endpoint| to.connect(endpoint))?;
            Ok::<_, Error>((Proxy::new(from, to), bound))
        };
        let (mut proxy, bound) = py.detach(open).map_err(raise)?;
        Self::start(py, bound, move |stop| {
            while !stop.load(Ordering::Relaxed) {
                proxy.run_for(TURN)?;
            }
            Ok(proxy.close()?.unsent)
        })
    }

    #[staticmethod]
    fn broker(
        bind: Vec<String>,
        key_file: Option<PathBuf>,
        keep_bytes: Option<usize>,
        options: &Bound<'_, PyDict>,
    ) -> PyResult<Self> {
        let (py, options) = (options.py(), options::apply(BrokerOptions::default(), options)?);
        let open = || {
            let mut options =
                keep_bytes.into_iter().try_fold(options, BrokerOptions::keep_bytes)?;
            let key = match key_file {
                Some(path) => Some(SharedKey::load(path)?),
                None => fanwire_node::config::inherited_key()?,
            };
            if let Some(key) = key {
                options = options.key(key);
            }
            let broker = Broker::new(&options)?;
            let bound = bind_all(&bind, |endpoint| broker.bind(endpoint))?;
            Ok::<_, Error>((broker, bound))
        };
        let (mut broker, bound) = py.detach(open).map_err(raise)?;
        Self::start(py, vec![bound], move |stop| {
            while !stop.load(Ordering::Relaxed) {
                broker.run_for(TURN, &mut log)?;
            }
            broker.close(&mut log)
        })
    }

    /// Returns the number of messages that were unsent, or `None` if it was closed already.
    fn close(&self, py: Python<'_>) -> PyResult<Option<u64>> {
        let Some(Running { stop, outcome }) = self.running.lock(py)?.take() else {
            return Ok(None);
        };
        stop.store(true, Ordering::Relaxed);
        run_on_own_thread(py, move || outcome.recv().unwrap_or(Err(Error::Closed))).map(Some)
    }
}

impl Service {
    fn start(
        py: Python<'_>,
        bound: Vec<Vec<String>>,
        run: impl FnOnce(&AtomicBool) -> Result<u64, Error> + Send + 'static,
    ) -> PyResult<Self> {
        let (stop, (done, outcome)) = (Arc::<AtomicBool>::default(), mpsc::channel());
        let running = Guarded::new();
        running.open(py, Running { stop: Arc::clone(&stop), outcome }, None)?;
        let work = move || {
            let outcome = run(&stop);
            if let Err(error) = &outcome {
                deferred::log(deferred::ERROR, format!("a proxy or a broker has stopped: {error}"));
            }
            drop(done.send(outcome));
        };
        spawn_service("fanwire-relay", work).map_err(raise)?;
        Ok(Self { running, bound })
    }
}

fn bind_all(
    endpoints: &[String],
    mut bind: impl FnMut(&Endpoint) -> Result<Endpoint, Error>,
) -> Result<Vec<String>, Error> {
    endpoints.iter().map(|endpoint| Ok(bind(&endpoint.parse()?)?.to_string())).collect()
}

fn log(notice: Notice) {
    let is_routine = |event: &NodeEvent| {
        ["joined", "left", "connected", "disconnected", "keys_changed"].contains(&describe(event).0)
    };
    match notice {
        Notice::Event(event) if is_routine(&event) => {
            deferred::log(deferred::INFO, event.to_string())
        }
        Notice::Event(event) => deferred::log(deferred::WARNING, event.to_string()),
        Notice::Trouble(text) => deferred::log(deferred::WARNING, text),
    }
}
