//! Keyword options, read by the table of options. Times are in seconds, and keys are files.

use std::path::PathBuf;
use std::time::Duration;

use fanwire::{KeyError, KeyPair, NodeOptions, Options, PublicKey};
use fanwire_node::config::{self, Configurable, Kind, OptionSpec, Value};
use pyo3::exceptions::{PyOverflowError, PyTypeError};
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDict, PyMapping, PyString};

use crate::errors::{UsageError, raise};
use crate::guarded::duration;

type Object<'py> = Bound<'py, PyAny>;

/// The keywords that a socket takes, and those that a node takes.
#[pyfunction]
pub(crate) fn option_keywords() -> (Vec<String>, Vec<String>) {
    fn keywords<O: Configurable>() -> impl Iterator<Item = String> {
        let options = config::options().iter().filter(|option| O::setter(option).is_some());
        options.filter_map(|option| option.keyword.clone())
    }
    (keywords::<Options>().collect(), keywords::<NodeOptions>().collect())
}

/// Sets each of the `given` options. An exception names its option.
pub(crate) fn apply<O: Configurable>(mut options: O, given: &Bound<'_, PyDict>) -> PyResult<O> {
    check_combination(given)?;
    for (keyword, object) in given {
        let keyword: &str = keyword.extract()?;
        options = apply_one(options, keyword, &object)
            .map_err(|error| naming(keyword, &error, given.py()))?;
    }
    Ok(options)
}

/// What the options that are given are called in a settings file.
pub(crate) fn setting_names(given: &Bound<'_, PyDict>) -> Vec<String> {
    let names = given.iter().filter(|(_, value)| !value.is_none());
    names.map(|(name, _)| name.to_string().replace('_', "-")).collect()
}

/// Refuses options that need another one, or that cannot be used together. A keyword that is `None` is not given.
fn check_combination(given: &Bound<'_, PyDict>) -> PyResult<()> {
    let names = setting_names(given);
    let is_given = |name: &&str| names.iter().any(|given| given == name);
    let refuse = |text: String| Err(UsageError::new_err(text.replace('-', "_")));
    for option in config::options().iter().filter(|option| is_given(&option.name)) {
        // A node's settings file may hold the option that is needed, so a node checks that itself.
        let is_of_socket = NodeOptions::setter(option).is_none();
        if let Some(other) = option.requires.filter(|other| is_of_socket && !is_given(other)) {
            return refuse(format!("{} needs {other}", option.name));
        }
        if let Some(other) = option.excludes.iter().copied().find(is_given) {
            return refuse(format!("{} cannot be used with {other}", option.name));
        }
    }
    Ok(())
}

fn apply_one<O: Configurable>(mut options: O, keyword: &str, object: &Object<'_>) -> PyResult<O> {
    let option = config::options().iter().find(|option| option.keyword.as_deref() == Some(keyword));
    let Some((option, setter)) = option.zip(option.and_then(O::setter)) else {
        return Err(PyTypeError::new_err("there is no such option"));
    };
    // `None` stands for the default, except where it can mean that there is no limit.
    if object.is_none() && !setter.has_no_limit {
        return Ok(options);
    }
    for value in values(option, object)? {
        options = setter.set(options, value).map_err(raise)?;
    }
    Ok(options)
}

/// A repeatable option takes one value, or any number of them.
fn values(option: &OptionSpec, object: &Object<'_>) -> PyResult<Vec<Value>> {
    let is_list = match option.kind {
        _ if !option.is_repeatable => false,
        Kind::Number { .. } => object.extract::<Vec<u32>>().is_ok(),
        _ => !object.is_instance_of::<PyString>(),
    };
    if is_list {
        object.try_iter()?.map(|item| value(option.kind, &item?)).collect()
    } else {
        Ok(vec![value(option.kind, object)?])
    }
}

fn value(kind: Kind, object: &Object<'_>) -> PyResult<Value> {
    Ok(match kind {
        Kind::Switch => Value::Switch(object.extract()?),
        Kind::Number { .. } => Value::Number(object.extract::<u32>()?.into()),
        Kind::Count | Kind::Size => Value::Number(object.extract::<usize>()? as u64),
        // People write a rate as `100e6`.
        Kind::Rate => Value::Number(object.extract::<f64>()? as u64),
        Kind::Duration => duration(object.extract()?)?.map_or(Value::NoLimit, Value::Duration),
        Kind::DurationPair => {
            let [first, second]: [Object<'_>; 2] = object.extract()?;
            Value::DurationPair(time(&first)?, time(&second)?)
        }
        Kind::Overflow => Value::overflow(object.extract()?).ok_or_else(|| {
            UsageError::new_err(
                "expected block, drop-oldest or latest-per-topic, or on a socket drop-newest or disconnect",
            )
        })?,
        Kind::Text | Kind::Endpoint | Kind::ZooKeeper => Value::Text(object.extract()?),
        Kind::Path => Value::Path(object.extract()?),
        Kind::Login => {
            let (user, password) = object.extract()?;
            Value::Login(user, password)
        }
        Kind::Logins => Value::Logins(object.cast::<PyMapping>()?.items()?.extract()?),
        Kind::KeyPair => Value::KeyPair(key_pair(object)?),
        Kind::PublicKey => Value::PublicKey(public_key(object)?),
        Kind::PublicKeys => {
            let list = object.extract::<Vec<Object<'_>>>().ok();
            let list = list.filter(|_| !object.is_instance_of::<PyBytes>());
            let keys = list.unwrap_or_else(|| vec![object.clone()]);
            Value::PublicKeys(keys.iter().map(public_key).collect::<PyResult<_>>()?)
        }
    })
}

fn time(seconds: &Object<'_>) -> PyResult<Duration> {
    Ok(duration(Some(seconds.extract()?))?.unwrap_or(Duration::MAX))
}

/// Returns the exception with the option's name before its text.
fn naming(name: &str, error: &PyErr, py: Python<'_>) -> PyErr {
    let text = format!("{name}: {}", error.value(py));
    if error.is_instance_of::<PyOverflowError>(py) {
        return UsageError::new_err(text);
    }
    PyErr::from_type(error.get_type(py), text)
}

/// Reads a secret key. A `str` is always a file's path, so that a wrong name cannot become a secret that anyone could guess.
fn key_pair(value: &Object<'_>) -> PyResult<KeyPair> {
    match value.is_instance_of::<PyBytes>() {
        true => public_key(value)
            .map(|secret| KeyPair::from_secret(secret.to_bytes()))
            .map_err(|_| UsageError::new_err("a key in bytes has 40 characters of Z85")),
        false => KeyPair::load(value.extract::<PathBuf>()?).map_err(raise),
    }
}

/// Reads a public key from its file, or from its 40 characters.
fn public_key(value: &Object<'_>) -> PyResult<PublicKey> {
    if let Ok(spelt) = value.cast::<PyBytes>() {
        return String::from_utf8_lossy(spelt.as_bytes())
            .parse()
            .map_err(|error: KeyError| raise(error));
    }
    config::public_key(&value.extract::<PathBuf>()?).map_err(raise)
}
