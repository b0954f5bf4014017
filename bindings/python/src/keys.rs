//! Making keys.

use std::path::PathBuf;

use fanwire::{KeyPair, SharedKey};
use pyo3::prelude::*;

use crate::errors::raise;

/// Write a new key for `key_file`, which only its owner can read. A file that exists is never replaced.
#[pyfunction]
pub(crate) fn generate_key(path: PathBuf) -> PyResult<()> {
    SharedKey::generate().and_then(|key| key.save(path)).map_err(raise)
}

/// Write a new CURVE pair for `curve_key`, and return the path of its public key, which is `path` and `.pub`.
///
/// With a `cluster_key`, write instead what a plain subscriber needs for the cluster that has this key file. The path
/// that is returned then ends with `.server`, and is for `curve_server_key`. Files that exist are never replaced.
#[pyfunction]
#[pyo3(signature = (path, *, cluster_key=None))]
pub(crate) fn generate_curve_key(path: PathBuf, cluster_key: Option<PathBuf>) -> PyResult<PathBuf> {
    let written = match cluster_key {
        Some(cluster_key) => SharedKey::load(cluster_key).and_then(|key| {
            let (pair, server) = key.cluster_client();
            pair.save_with(&path, server, "server")
        }),
        None => KeyPair::generate().and_then(|pair| pair.save_with(&path, pair.public(), "pub")),
    };
    written.map_err(raise)
}
