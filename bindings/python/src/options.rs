//! Keyword options, read by the table of options. Times are in seconds, and keys are files.

use std::path::PathBuf;
use std::time::Duration;

use fanwire::{KeyError, KeyPair, NodeOptions, Options, PublicKey};
use fanwire_node::config::{self, CURVE_OPTIONS, Configurable, Kind, OptionSpec, Value};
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
    (keywords::<Options>().chain(curve_keywords()).collect(), keywords::<NodeOptions>().collect())
}

pub(crate) fn of_socket(given: &Bound<'_, PyDict>) -> PyResult<Options> {
    let without_curve = given.copy()?;
    for keyword in curve_keywords() {
        if without_curve.contains(&keyword)? {
            without_curve.del_item(keyword)?;
        }
    }
    apply_curve(apply(Options::new(), &without_curve)?, given)
}

/// Sets each of the `given` options. An exception names its option.
pub(crate) fn apply<O: Configurable>(mut options: O, given: &Bound<'_, PyDict>) -> PyResult<O> {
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

fn curve_keywords() -> [String; 3] {
    CURVE_OPTIONS.map(|name| name.replace('-', "_"))
}

fn apply_curve(mut options: Options, given: &Bound<'_, PyDict>) -> PyResult<Options> {
    let get = |name| given.get_item(name).map(|value| value.filter(|value| !value.is_none()));
    let key = get("curve_key")?;
    let server = get("curve_server_key")?;
    let allow = get("allow")?;
    let has_curve = key.is_some() || server.is_some();
    let plains = [get("plain_client")?, get("plain_server")?];
    if plains.iter().flatten().count() + usize::from(has_curve) > 1 {
        return Err(UsageError::new_err("give one of CURVE, plain_client and plain_server"));
    }
    if allow.is_some() && (key.is_none() || server.is_some()) {
        return Err(UsageError::new_err(
            "allow is for a server, which has curve_key and no curve_server_key",
        ));
    }
    if let Some(key) = key {
        options = options.curve_key(&key_pair(&key)?);
    }
    match (server, allow) {
        (Some(server), _) => options.curve_server_key(public_key(&server)?).map_err(raise),
        (None, None) => Ok(options),
        (None, Some(allow)) => {
            let keys: Vec<Bound<'_, PyAny>> = allow
                .extract()
                .ok()
                .filter(|_| !allow.is_instance_of::<PyBytes>())
                .unwrap_or_else(|| vec![allow]);
            Ok(options.allow(keys.iter().map(public_key).collect::<PyResult<Vec<_>>>()?))
        }
    }
}

/// Reads a secret key. A `str` is always a file's path, so that a wrong name cannot become a secret that anyone could guess.
fn key_pair(value: &Object<'_>) -> PyResult<KeyPair> {
    match value.is_instance_of::<PyBytes>() {
        true => public_key(value)
            .map(|secret| KeyPair::from_secret(secret.to_bytes()))
            .map_err(|_| UsageError::new_err("curve_key: a key in bytes has 40 characters of Z85")),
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
    let path: PathBuf = value.extract()?;
    let spelt = path.to_str().filter(|_| !path.exists()).and_then(|text| text.parse().ok());
    spelt.map_or_else(|| PublicKey::load(&path).map_err(raise), Ok)
}
