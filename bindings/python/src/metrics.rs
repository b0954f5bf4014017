//! Counters as OpenMetrics text.

use fanwire::Metrics;
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::node::Node;
use crate::sockets::{Publisher, Subscriber};

/// The counters of sockets and nodes as OpenMetrics text, each labelled with its keyword.
#[pyfunction]
#[pyo3(signature = (**named))]
pub(crate) fn metrics(py: Python<'_>, named: Option<&Bound<'_, PyDict>>) -> PyResult<String> {
    let mut metrics = Metrics::new();
    for (name, thing) in named.into_iter().flatten() {
        let name: &str = name.extract()?;
        if let Ok(publisher) = thing.cast::<Publisher>() {
            metrics.add_socket(name, &publisher.get().with_socket(py, |socket| socket.stats())?);
        } else if let Ok(subscriber) = thing.cast::<Subscriber>() {
            metrics.add_socket(name, &subscriber.get().with_socket(py, |socket| socket.stats())?);
        } else if let Ok(node) = thing.cast::<Node>() {
            node.get().call(py, |node| metrics.add_node(name, node))?;
        } else {
            return Err(PyTypeError::new_err(format!(
                "{name} is no Publisher, Subscriber or Node"
            )));
        }
    }
    Ok(metrics.to_string())
}
