//! Keyword options. They are named as in Rust, with times in seconds and keys as files.

use std::path::PathBuf;
use std::time::Duration;

use fanwire::{
    Credentials, KeyError, KeyPair, NodeOptions, Options, Overflow, PublicKey, ReceiverOptions,
    SharedKey,
};
use pyo3::exceptions::{PyOverflowError, PyTypeError};
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDict, PyMapping, PyString};

use crate::errors::{UsageError, raise};
use crate::guarded::duration;

type Value<'a, 'py> = &'a Bound<'py, PyAny>;

pub(crate) fn of_socket(given: &Bound<'_, PyDict>) -> PyResult<Options> {
    let options = apply(Options::new(), given, "Options", |options, name, value| {
        let outcome = match name {
            "queue_bytes" => options.queue_bytes(value.extract()?),
            "overflow" => Ok(options.overflow(policy(value)?)),
            "failover" => Ok(options.failover(value.extract()?)),
            "batching" => Ok(options.batching(value.extract()?)),
            "spin" => Ok(options.spin(time(value)?)),
            "io_threads" => options.io_threads(value.extract()?),
            "kernel_send_buffer" => options.kernel_send_buffer(value.extract()?),
            "kernel_receive_buffer" => options.kernel_receive_buffer(value.extract()?),
            "linger" => Ok(options.linger(duration(value.extract()?)?)),
            "liveness" => options.liveness(duration(value.extract()?)?),
            "reconnect" => {
                let [first, longest]: [Bound<'_, PyAny>; 2] = value.extract()?;
                options.reconnect(time(&first)?, time(&longest)?)
            }
            "handshake_timeout" => options.handshake_timeout(time(value)?),
            "max_pending_handshakes" => options.max_pending_handshakes(value.extract()?),
            "max_message_bytes" => options.max_message_bytes(value.extract()?),
            "max_parts" => options.max_parts(value.extract()?),
            "max_subscriptions" => options.max_subscriptions(value.extract()?),
            "rate" => options.rate(rate(value)?),
            "recovery" => options.recovery(time(value)?),
            "recovery_bytes" => options.recovery_bytes(value.extract()?),
            "hops" => options.hops(value.extract()?),
            "packet_bytes" => options.packet_bytes(value.extract()?),
            "dscp" => options.dscp(value.extract()?),
            "loopback" => Ok(options.loopback(value.extract()?)),
            "on_demand" => Ok(options.on_demand(value.extract()?)),
            "peer_repair" => Ok(options.peer_repair(value.extract()?)),
            "max_sources" => options.max_sources(value.extract()?),
            "shm_user" => {
                let users: Vec<u32> =
                    value.extract().or_else(|_| value.extract().map(|one| vec![one]))?;
                Ok(users.into_iter().fold(options, Options::shm_user))
            }
            "key_file" => Ok(options.key(shared_key(value)?)),
            "plain_client" => {
                let (user, password): (String, String) = value.extract()?;
                options.plain_client(user, password)
            }
            "plain_server" => {
                let users: Vec<(String, String)> = value.cast::<PyMapping>()?.items()?.extract()?;
                let users =
                    users.iter().map(|(user, password)| Credentials::password(user, password));
                Ok(options.plain_server().allow(users))
            }
            "curve_key" | "curve_server_key" | "allow" => Ok(options),
            _ => return Err(unknown()),
        };
        outcome.map_err(raise)
    })?;
    curve(options, given)
}

pub(crate) fn of_node(options: NodeOptions, given: &Bound<'_, PyDict>) -> PyResult<NodeOptions> {
    apply(options, given, "NodeOptions", |options, name, value| {
        let outcome = match name {
            "name" => options.name(value.extract()?),
            "seed" => texts(value)?.iter().try_fold(options, NodeOptions::seed),
            "listen" => options.listen(value.extract::<&str>()?),
            "advertise" => texts(value)?.iter().try_fold(options, NodeOptions::advertise),
            "beacon" => Ok(options.beacon(value.extract()?)),
            "broker" => {
                return texts(value)?.iter().try_fold(options, NodeOptions::broker).map_err(raise);
            }
            "zookeeper" => return options.zookeeper(value.extract()?).map_err(raise),
            "zookeeper_login" => {
                let (user, password): (String, String) = value.extract()?;
                return options.zookeeper_login(&user, &password).map_err(raise);
            }
            "key_file" => Ok(options.key(shared_key(value)?)),
            "overflow" => options.overflow(policy(value)?),
            "queue_bytes" => options.queue_bytes(value.extract()?),
            "history_bytes" => options.history_bytes(value.extract()?),
            "history_time" => options.history_time(time(value)?),
            "liveness" if value.is_none() => Ok(options),
            "liveness" => options.liveness(time(value)?),
            "max_message_bytes" => options.max_message_bytes(value.extract()?),
            "linger" => Ok(options.linger(duration(value.extract()?)?)),
            "rate" => options.rate(rate(value)?),
            "recovery" => options.recovery(time(value)?),
            "hops" => options.hops(value.extract()?),
            "packet_bytes" => options.packet_bytes(value.extract()?),
            "dscp" => options.dscp(value.extract()?),
            _ => return Err(unknown()),
        };
        outcome.map_err(raise)
    })
}

pub(crate) fn of_receiver(given: &Bound<'_, PyDict>) -> PyResult<ReceiverOptions> {
    apply(ReceiverOptions::new(), given, "NodeOptions", |options, name, value| {
        let outcome = match name {
            "overflow" => options.overflow(policy(value)?),
            "queue_bytes" => options.queue_bytes(value.extract()?),
            _ => return Err(unknown()),
        };
        outcome.map_err(raise)
    })
}

/// What the options that are given are called in a settings file.
pub(crate) fn setting_names(given: &Bound<'_, PyDict>) -> Vec<String> {
    let names = given.iter().filter(|(_, value)| !value.is_none());
    names.map(|(name, _)| name.to_string().replace('_', "-")).collect()
}

/// `None` stands for the default, except where it means no limit. An exception names its option.
fn apply<O>(
    options: O,
    given: &Bound<'_, PyDict>,
    class: &str,
    set: impl Fn(O, &str, Value<'_, '_>) -> PyResult<O>,
) -> PyResult<O> {
    let known =
        given.py().import("fanwire.options")?.getattr(class)?.getattr("__optional_keys__")?;
    given.iter().try_fold(options, |options, (name, value)| {
        let name: &str = name.extract()?;
        if value.is_none() && known.contains(name)? && !["linger", "liveness"].contains(&name) {
            return Ok(options);
        }
        set(options, name, &value).map_err(|error| naming(name, &error, given.py()))
    })
}

fn naming(name: &str, error: &PyErr, py: Python<'_>) -> PyErr {
    let text = format!("{name}: {}", error.value(py));
    if error.is_instance_of::<PyOverflowError>(py) {
        return UsageError::new_err(text);
    }
    PyErr::from_type(error.get_type(py), text)
}

fn unknown() -> PyErr {
    PyTypeError::new_err("there is no such option")
}

fn curve(mut options: Options, given: &Bound<'_, PyDict>) -> PyResult<Options> {
    let get = |name| given.get_item(name).map(|value| value.filter(|value| !value.is_none()));
    let (key, server, allow) = (get("curve_key")?, get("curve_server_key")?, get("allow")?);
    let (has_curve, plains) =
        (key.is_some() || server.is_some(), [get("plain_client")?, get("plain_server")?]);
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

/// A text is always a file, so that a wrong name cannot become a secret that anyone could guess.
fn key_pair(value: Value<'_, '_>) -> PyResult<KeyPair> {
    match value.is_instance_of::<PyBytes>() {
        true => public_key(value)
            .map(|secret| KeyPair::from_secret(secret.to_bytes()))
            .map_err(|_| UsageError::new_err("curve_key: a key in bytes has 40 characters of Z85")),
        false => KeyPair::load(value.extract::<PathBuf>()?).map_err(raise),
    }
}

/// Its file, or its 40 characters.
fn public_key(value: Value<'_, '_>) -> PyResult<PublicKey> {
    if let Ok(spelt) = value.cast::<PyBytes>() {
        return String::from_utf8_lossy(spelt.as_bytes())
            .parse()
            .map_err(|error: KeyError| raise(error));
    }
    let path: PathBuf = value.extract()?;
    let spelt = path.to_str().filter(|_| !path.exists()).and_then(|text| text.parse().ok());
    spelt.map_or_else(|| PublicKey::load(&path).map_err(raise), Ok)
}

fn shared_key(path: Value<'_, '_>) -> PyResult<SharedKey> {
    SharedKey::load(path.extract::<PathBuf>()?).map_err(raise)
}

fn policy(name: Value<'_, '_>) -> PyResult<Overflow> {
    Ok(match &*name.extract::<&str>()?.replace('_', "-") {
        "block" => Overflow::Block,
        "drop-newest" => Overflow::DropNewest,
        "drop-oldest" => Overflow::DropOldest,
        "latest-per-topic" => Overflow::LatestPerTopic,
        "disconnect" => Overflow::Disconnect,
        _ => {
            return Err(UsageError::new_err(
                "expected block, drop-oldest or latest-per-topic, or on a socket drop-newest or disconnect",
            ));
        }
    })
}

/// People write `100e6`.
fn rate(bits: Value<'_, '_>) -> PyResult<u64> {
    bits.extract().map(|bits: f64| bits as u64)
}

fn time(seconds: Value<'_, '_>) -> PyResult<Duration> {
    Ok(duration(Some(seconds.extract()?))?.unwrap_or(Duration::MAX))
}

/// One text, or any number.
fn texts(value: Value<'_, '_>) -> PyResult<Vec<String>> {
    if value.is_instance_of::<PyString>() {
        return Ok(vec![value.extract()?]);
    }
    value.try_iter()?.map(|text| text?.extract()).collect()
}
