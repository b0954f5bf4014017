//! Nodes.

use std::path::PathBuf;
use std::sync::OnceLock;
use std::time::Duration;

use fanwire::{Error, NodeOptions, TopicFilter, TopicOptions};
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyList, PyString, PyTuple};

use crate::errors::{UsageError, raise, wrong_type};
use crate::guarded::{duration, run_on_own_thread, wait};
use crate::loan::Loan;
use crate::monitor::Monitor;
use crate::sending::{self, TimeSlice};
use crate::{headers, options, records};

#[pyclass(frozen, subclass, module = "fanwire._core")]
pub(crate) struct Node {
    node: OnceLock<fanwire::Node>,
    time_slice: TimeSlice,
}

#[pymethods]
impl Node {
    #[new]
    #[pyo3(signature = (*_args, **_kwargs))]
    fn new(_args: &Bound<'_, PyTuple>, _kwargs: Option<&Bound<'_, PyDict>>) -> Self {
        Self { node: OnceLock::new(), time_slice: TimeSlice::default() }
    }

    /// With a `config`, the settings are those of that file or, if it is empty, of the environment.
    fn _open(
        &self,
        cluster: Option<&str>,
        config: Option<PathBuf>,
        options: &Bound<'_, PyDict>,
    ) -> PyResult<()> {
        let mut base = NodeOptions::unnamed();
        if let Some(path) = config {
            let names = options::setting_names(options);
            let given = names.iter().map(String::as_str).chain(cluster.map(|_| "cluster"));
            let path = Some(&*path).filter(|path| !path.as_os_str().is_empty());
            base = fanwire_node::config::load(path, &Vec::from_iter(given)).map_err(raise)?;
        }
        if let Some(cluster) = cluster {
            base = base.cluster(cluster).map_err(raise)?;
        }
        let py = options.py();
        let options = options::apply(base, options)?;
        // While this thread is attached, no other Python thread changes the environment.
        let options = fanwire_node::config::inherit(options).map_err(raise)?;
        let node = py.detach(|| fanwire::Node::with_options(options)).map_err(raise)?;
        self.node.set(node).map_err(|_| UsageError::new_err("the node is open already"))
    }

    /// The node's identifier, which is new at each start.
    #[getter]
    fn id(&self) -> PyResult<String> {
        self.node().map(|node| node.id().to_string())
    }

    /// Announce that this node publishes `topic`.
    ///
    /// Each new subscriber first gets the last `keep_last` values. With a multicast `group`, such as
    /// `epgm://239.192.1.1:5555`, each value is sent once for all.
    #[pyo3(signature = (topic, *, keep_last=None, group=None))]
    fn register_pub(
        &self,
        py: Python<'_>,
        topic: &str,
        keep_last: Option<usize>,
        group: Option<&str>,
    ) -> PyResult<()> {
        self.call(py, |node| {
            let options = TopicOptions::new().keep_last(keep_last.unwrap_or(0))?;
            match group {
                Some(group) => node.register_pub_with(topic, options.group(group)?),
                None if keep_last.is_some() => node.register_pub_with(topic, options),
                None => node.register_pub(topic),
            }
        })
    }

    /// End a topic. Its subscribers still get what has been published.
    fn unregister_pub(&self, py: Python<'_>, topic: &str) -> PyResult<()> {
        self.call(py, |node| node.unregister_pub(topic))
    }

    /// Send a value to the subscribers of a registered topic.
    ///
    /// `headers` are a few small fields of `str` or `bytes` that travel beside it. It waits only with `overflow="block"`, and then raises `Timeout` after `timeout` seconds.
    #[pyo3(signature = (topic, value, *, headers=None, timeout=None))]
    fn publish(
        &self,
        topic: &str,
        value: &Bound<'_, PyAny>,
        headers: Option<&Bound<'_, PyAny>>,
        timeout: Option<f64>,
    ) -> PyResult<()> {
        let timeout = duration(timeout)?;
        self.send(topic, value, headers, || timeout)
    }

    /// Lend a buffer of `size` bytes. Fill it, and publish it.
    ///
    /// Subscribers on this host then read that very memory. It never waits.
    fn loan(&self, py: Python<'_>, size: usize) -> PyResult<Loan> {
        self.call(py, |node| node.loan(size)).map(Loan::new)
    }

    /// Publish each of `values`.
    ///
    /// `timeout` is for them all. An exception has the number of those that were published as its `sent`.
    #[pyo3(signature = (topic, values, *, timeout=None))]
    fn publish_batch(
        &self,
        topic: &str,
        values: &Bound<'_, PyAny>,
        timeout: Option<f64>,
    ) -> PyResult<()> {
        sending::each(values, duration(timeout)?, |value, step| {
            self.send(topic, value, None, || step.time_left())
        })
    }

    /// Publish each `(topic, value)` of `pairs`, in order. The topics may differ.
    ///
    /// `timeout` is for them all. An exception has the number of those that were published as its `sent`.
    #[pyo3(signature = (pairs, *, timeout=None))]
    fn publish_many(&self, pairs: &Bound<'_, PyAny>, timeout: Option<f64>) -> PyResult<()> {
        sending::each(pairs, duration(timeout)?, |pair, step| {
            with_pair(pair, |topic, value| self.send(topic, value, None, || step.time_left()))
        })
    }

    /// Wait until `count` subscribers of a registered topic are connected, or raise `Timeout`.
    #[pyo3(signature = (topic, count=1, *, timeout=None))]
    fn wait_for_subscribers(
        &self,
        py: Python<'_>,
        topic: &str,
        count: usize,
        timeout: Option<f64>,
    ) -> PyResult<()> {
        let node = self.node()?;
        wait(py, duration(timeout)?, |slice| node.wait_for_subscribers(topic, count, slice))
    }

    /// Wait until the node has met the publishers of all its subscriptions, and their kept values are in its
    /// queues, or raise `Timeout`.
    #[pyo3(signature = (*, timeout=None))]
    fn wait_for_snapshot(&self, py: Python<'_>, timeout: Option<f64>) -> PyResult<()> {
        let node = self.node()?;
        wait(py, duration(timeout)?, |slice| node.wait_for_snapshot(slice))
    }

    /// Subscribe to a topic, with `prefix=True` to all that start with it, or with `pattern=True` to all that match it.
    ///
    /// The messages wait for `default_receiver()`, unless `notify` or a receiver of their own takes them.
    #[pyo3(signature = (topic, *, prefix=false, pattern=false))]
    fn register_sub(
        &self,
        py: Python<'_>,
        topic: &str,
        prefix: bool,
        pattern: bool,
    ) -> PyResult<()> {
        let filter = filter(topic, (prefix, pattern))?;
        self.call(py, |node| node.register_sub(filter))
    }

    /// Withdraw a subscription. Its callbacks and receivers get what has arrived, and then end.
    #[pyo3(signature = (topic, *, prefix=false, pattern=false))]
    fn unregister_sub(
        &self,
        py: Python<'_>,
        topic: &str,
        prefix: bool,
        pattern: bool,
    ) -> PyResult<()> {
        let filter = filter(topic, (prefix, pattern))?;
        self.call(py, |node| node.unregister_sub(filter))
    }

    /// This node, as the others list it.
    fn info<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        records::node_info(py, &self.call(py, fanwire::Node::info)?)
    }

    /// The other members that are known now.
    fn peers<'py>(&self, py: Python<'py>) -> PyResult<Vec<Bound<'py, PyAny>>> {
        self.call(py, fanwire::Node::peers)?
            .iter()
            .map(|peer| records::node_info(py, peer))
            .collect()
    }

    /// The topics of the known members and of this node, by name.
    fn topics<'py>(&self, py: Python<'py>) -> PyResult<Vec<Bound<'py, PyAny>>> {
        self.call(py, fanwire::Node::topics)?
            .iter()
            .map(|topic| records::topic_info(py, topic))
            .collect()
    }

    /// The counters.
    fn stats<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        records::node_stats(py, &self.call(py, fanwire::Node::stats)?)
    }

    fn _monitor(&self, py: Python<'_>) -> PyResult<Monitor> {
        self.call(py, fanwire::Node::monitor).map(Monitor::of_node)
    }

    fn _monitor_topics(&self, py: Python<'_>, topic: &str, kind: Kind) -> PyResult<Monitor> {
        let filter = filter(topic, kind)?;
        self.call(py, |node| node.monitor_topics(filter)).map(Monitor::of_node)
    }

    fn _mark_failed(&self, py: Python<'_>) {
        if let Some(node) = self.node.get() {
            py.detach(|| fanwire_node::inner::mark_failed(node));
        }
    }

    fn _close<'py>(&self, py: Python<'py>) -> PyResult<Option<Bound<'py, PyAny>>> {
        let Some(node) = self.node.get().cloned() else { return Ok(None) };
        fanwire_node::inner::give_back_jobs(&node).map_err(raise)?;
        records::node_stats(py, &run_on_own_thread(py, move || node.close())?).map(Some)
    }

    fn _publish_now(
        &self,
        topic: &str,
        value: &Bound<'_, PyAny>,
        headers: Option<&Bound<'_, PyAny>>,
    ) -> PyResult<bool> {
        self.time_slice.send(value.py(), |timeout| self.send(topic, value, headers, || timeout))
    }

    fn _publish_pair_now(&self, pair: &Bound<'_, PyAny>) -> PyResult<bool> {
        self.time_slice.send(pair.py(), |timeout| {
            with_pair(pair, |topic, value| self.send(topic, value, None, || timeout))
        })
    }
}

impl Node {
    #[inline]
    pub(crate) fn node(&self) -> PyResult<&fanwire::Node> {
        self.node.get().ok_or_else(|| raise(Error::Closed))
    }

    pub(crate) fn call<R: Send>(
        &self,
        py: Python<'_>,
        call: impl FnOnce(&fanwire::Node) -> Result<R, Error> + Send,
    ) -> PyResult<R> {
        let node = self.node()?;
        py.detach(|| call(node)).map_err(raise)
    }

    #[inline]
    fn send(
        &self,
        topic: &str,
        value: &Bound<'_, PyAny>,
        headers: Option<&Bound<'_, PyAny>>,
        timeout: impl FnOnce() -> Option<Duration>,
    ) -> PyResult<()> {
        let node = self.node()?;
        let headers = headers::from_mapping(headers)?;
        sending::publish(value, &headers, timeout, |bytes, slice| {
            node.publish_with_headers_timeout(topic, bytes, &headers, slice)
        })
    }
}

/// Calls `send` with the two items of a tuple or a list.
#[inline]
fn with_pair(
    pair: &Bound<'_, PyAny>,
    send: impl FnOnce(&str, &Bound<'_, PyAny>) -> PyResult<()>,
) -> PyResult<()> {
    let Ok(tuple) = pair.cast::<PyTuple>() else {
        return match pair.cast::<PyList>() {
            Ok(list) => with_pair(&list.to_tuple(), send),
            Err(_) => Err(wrong_type("each item is a (topic, value) pair", pair)),
        };
    };
    if tuple.len() != 2 {
        let text = format!("a (topic, value) pair has 2 items, and not {}", tuple.len());
        return Err(PyTypeError::new_err(text));
    }
    let topic = tuple.get_borrowed_item(0)?;
    let value = tuple.get_borrowed_item(1)?;
    let name = topic.cast::<PyString>().map_err(|_| wrong_type("a topic is str", &topic))?;
    send(name.to_str()?, &value)
}

/// Whether a topic is a prefix, and whether it is a pattern.
pub(crate) type Kind = (bool, bool);

pub(crate) fn filter(topic: &str, kind: Kind) -> PyResult<TopicFilter> {
    match kind {
        (false, false) => Ok(topic.into()),
        (true, false) => Ok(TopicFilter::prefix(topic)),
        (false, true) => {
            let filter = TopicFilter::pattern(topic);
            fanwire_node::inner::check_filter(&filter).map(|()| filter).map_err(raise)
        }
        (true, true) => Err(UsageError::new_err("a topic is a prefix or a pattern, and not both")),
    }
}
