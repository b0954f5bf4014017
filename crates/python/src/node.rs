//! Nodes and their receivers.

use std::path::PathBuf;
use std::pin::pin;
use std::sync::OnceLock;
use std::task::{Context, Poll};
use std::time::Duration;

use fanwire::{Delivery, Error, NodeOptions, TopicFilter, TopicOptions};
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyTuple};

use crate::errors::{UsageError, raise};
use crate::guarded::{duration, elsewhere, wait};
use crate::message::Origin;
use crate::monitor::Monitor;
use crate::parts::{Part, SMALL};
use crate::receiving::{Inbox, Next, Presented, Source};
use crate::sending::{self, Turn};
use crate::{options, records};

#[pyclass(frozen, subclass, module = "fanwire._core")]
pub(crate) struct Node {
    node: OnceLock<fanwire::Node>,
    turn: Turn,
}

#[pyclass(frozen, subclass, module = "fanwire._core")]
pub(crate) struct Receiver {
    inbox: Inbox<Deliveries>,
}

pub(crate) struct Deliveries {
    receiver: fanwire::Receiver,
    /// That of the last message, which the next one probably has too.
    last: Option<Origin>,
}

#[pymethods]
impl Node {
    #[new]
    #[pyo3(signature = (*_args, **_kwargs))]
    fn new(_args: &Bound<'_, PyTuple>, _kwargs: Option<&Bound<'_, PyDict>>) -> Self {
        Self { node: OnceLock::new(), turn: Turn::default() }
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
        let base = cluster.into_iter().try_fold(base, NodeOptions::cluster).map_err(raise)?;
        let (py, options) = (options.py(), options::of_node(base, options)?);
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
    /// It waits only with `overflow="block"`, and then raises `Timeout` after `timeout` seconds.
    #[pyo3(signature = (topic, value, *, timeout=None))]
    fn publish(&self, topic: &str, value: &Bound<'_, PyAny>, timeout: Option<f64>) -> PyResult<()> {
        self.send(topic, value, duration(timeout)?)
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
            self.send(topic, value, step.time_left())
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

    /// Subscribe to a topic, or with `prefix=True` to all that start with it.
    ///
    /// The messages wait for `default_receiver()`, unless `notify` or a receiver of their own takes them.
    #[pyo3(signature = (topic, *, prefix=false))]
    fn register_sub(&self, py: Python<'_>, topic: &str, prefix: bool) -> PyResult<()> {
        self.call(py, |node| node.register_sub(filter(topic, prefix)))
    }

    /// Withdraw a subscription. Its callbacks and receivers get what has arrived, and then end.
    #[pyo3(signature = (topic, *, prefix=false))]
    fn unregister_sub(&self, py: Python<'_>, topic: &str, prefix: bool) -> PyResult<()> {
        self.call(py, |node| node.unregister_sub(filter(topic, prefix)))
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

    fn _close<'py>(&self, py: Python<'py>) -> PyResult<Option<Bound<'py, PyAny>>> {
        let Some(node) = self.node.get().cloned() else { return Ok(None) };
        records::node_stats(py, &elsewhere(py, move || node.close())?).map(Some)
    }

    fn _publish_now(&self, topic: &str, value: &Bound<'_, PyAny>) -> PyResult<bool> {
        self.turn.send(value.py(), |timeout| self.send(topic, value, timeout))
    }
}

impl Node {
    #[inline]
    fn node(&self) -> PyResult<&fanwire::Node> {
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
        timeout: Option<Duration>,
    ) -> PyResult<()> {
        let (node, part) = (self.node()?, Part::of(value)?);
        let bytes = part.as_ref();
        match (bytes.len() <= SMALL).then(|| node.publish_timeout(topic, bytes, Duration::ZERO)) {
            Some(Err(Error::Timeout)) | None => {
                wait(value.py(), timeout, |slice| node.publish_timeout(topic, bytes, slice))
            }
            Some(outcome) => outcome.map_err(raise),
        }
    }
}

receive_methods!(Receiver);

#[pymethods]
impl Receiver {
    #[new]
    #[pyo3(signature = (*_args, **_kwargs))]
    fn new(_args: &Bound<'_, PyTuple>, _kwargs: Option<&Bound<'_, PyDict>>) -> Self {
        Self { inbox: Inbox::new() }
    }

    fn _open(&self, node: &Bound<'_, Node>, topic: Option<&str>, prefix: bool) -> PyResult<()> {
        let receiver = node.get().call(node.py(), |node| match topic {
            Some(topic) => node.receiver(filter(topic, prefix)),
            None => node.default_receiver(),
        })?;
        self.inbox.open(node.py(), Deliveries { receiver, last: None }, None)
    }

    /// Stop receiving. A subscription that was made only for this receiver ends with it.
    fn close(&self, py: Python<'_>) -> PyResult<()> {
        self.inbox.close(py).map(drop)
    }
}

impl Source for Deliveries {
    type Held = Delivery;

    #[inline]
    fn poll<'py>(
        &mut self,
        py: Python<'py>,
        copy: bool,
        context: Option<&mut Context<'_>>,
    ) -> PyResult<Option<Next<'py, Delivery>>> {
        let delivery = match context {
            None => self.receiver.try_recv(),
            Some(context) => match pin!(self.receiver.recv_async()).poll(context) {
                Poll::Ready(delivery) => delivery.map(Some),
                Poll::Pending => Ok(None),
            },
        };
        let message = match delivery.map_err(raise)? {
            Some(Delivery::Message(message)) if copy => message,
            other => return Ok(other.map(Next::Held)),
        };
        self.last.take_if(|origin| !origin.is_of(&message));
        let origin = self.last.get_or_insert_with(|| Origin::of(py, &message));
        origin.wrap(py, message, true).map(|message| Some(Next::Message(message)))
    }

    fn wait(&mut self, timeout: Duration) -> Result<Delivery, Error> {
        self.receiver.recv_timeout(timeout)
    }

    fn is_gap(held: &Delivery) -> bool {
        matches!(held, Delivery::Gap(_))
    }

    fn present(py: Python<'_>, held: Delivery, copy: bool) -> PyResult<Presented<'_>> {
        match held {
            Delivery::Message(message) => {
                Origin::of(py, &message).wrap(py, message, copy).map(Presented::Message)
            }
            Delivery::Gap(gap) => records::topic_gap(py, &gap).map(Presented::Gap),
        }
    }
}

fn filter(topic: &str, prefix: bool) -> TopicFilter {
    if prefix { TopicFilter::prefix(topic) } else { topic.into() }
}
