//! The settings that a file or the environment can give. They are named as the command's flags are.

use fanwire_socket::{Endpoint, Overflow, SharedKey};

use super::{Wanted, units};
use crate::NodeOptions;

/// A variable that is this like one of ours is refused.
const MISSPELT: f64 = 0.75;
/// Options of sockets that have a flag, but no setting.
const ONLY_FLAGS: [&str; 11] = [
    "allow",
    "curve-key",
    "curve-server-key",
    "failover",
    "io-threads",
    "kernel-receive-buffer",
    "kernel-send-buffer",
    "on-demand",
    "peer-repair",
    "shm-user",
    "spin",
];

type Applied = Result<NodeOptions, Box<dyn std::error::Error>>;
type Apply = fn(NodeOptions, &str) -> Applied;

#[derive(Debug)]
pub(super) struct Key {
    pub(super) name: &'static str,
    pub(super) shape: Shape,
    /// A right value, as TOML.
    pub(super) example: &'static str,
    pub(super) apply: Apply,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Shape {
    Text,
    /// Text, or a whole number.
    Number,
    /// Text, relative to the folder of its file.
    Path,
    /// Text, or a list of that.
    List,
    Switch,
}

const fn key(name: &'static str, shape: Shape, example: &'static str, apply: Apply) -> Key {
    Key { name, shape, example, apply }
}

pub(super) static KEYS: [Key; 26] = [
    key("cluster", Shape::Text, "\"fleet\"", |options, text| Ok(options.cluster(text)?)),
    key("name", Shape::Text, "\"rover-7\"", |options, text| Ok(options.name(text)?)),
    key("seed", Shape::List, "[\"10.0.0.5:7400\"]", |options, text| Ok(options.seed(text)?)),
    key("listen", Shape::Text, "\"0.0.0.0:7400\"", |options, text| Ok(options.listen(text)?)),
    key("beacon", Shape::Switch, "false", |options, text| Ok(options.beacon(units::switch(text)?))),
    key("no-beacon", Shape::Switch, "true", |options, text| {
        Ok(options.beacon(!units::switch(text)?))
    }),
    key("broker", Shape::List, "[\"tcp://10.0.0.5:7500\"]", |options, text| {
        Ok(options.broker(text)?)
    }),
    key("zookeeper", Shape::Text, "\"zk1:2181,zk2:2181/fanwire\"", zookeeper::place),
    key("zookeeper-login", Shape::Path, "\"zookeeper.login\"", zookeeper::login),
    key("key-file", Shape::Path, "\"cluster.key\"", |options, text| {
        Ok(options.key(SharedKey::load(text)?))
    }),
    key("overflow", Shape::Text, "\"block\"", |options, text| Ok(options.overflow(policy(text)?)?)),
    key("queue-bytes", Shape::Number, "\"16MiB\"", |options, text| {
        Ok(options.queue_bytes(units::size(text)?)?)
    }),
    key("max-message-bytes", Shape::Number, "\"64MiB\"", |options, text| {
        Ok(options.max_message_bytes(units::size(text)?)?)
    }),
    key("history-bytes", Shape::Number, "\"16MiB\"", |options, text| {
        Ok(options.history_bytes(units::size(text)?)?)
    }),
    key("history-time", Shape::Text, "\"60s\"", |options, text| {
        Ok(options.history_time(units::duration(text)?)?)
    }),
    key("linger", Shape::Text, "\"1s\"", |options, text| {
        Ok(options.linger(Some(units::duration(text)?)))
    }),
    key("liveness", Shape::Text, "\"3s\"", |options, text| {
        Ok(options.liveness(units::duration(text)?)?)
    }),
    key("rate", Shape::Text, "\"500mbit\"", |options, text| Ok(options.rate(units::rate(text)?)?)),
    key("recovery", Shape::Text, "\"10s\"", |options, text| {
        Ok(options.recovery(units::duration(text)?)?)
    }),
    key("hops", Shape::Number, "2", |options, text| {
        Ok(options.hops(text.parse().map_err(|_| "expected a number from 1 to 255")?)?)
    }),
    key("packet-bytes", Shape::Number, "1400", |options, text| {
        Ok(options.packet_bytes(units::size(text)?)?)
    }),
    key("dscp", Shape::Number, "46", |options, text| {
        Ok(options.dscp(text.parse().map_err(|_| "expected a number from 0 to 63")?)?)
    }),
    key("bind", Shape::List, "[\"tcp://*:5555\"]", for_sockets),
    key("connect", Shape::List, "[\"tcp://host:5555\"]", for_sockets),
    key("advertise", Shape::List, "[\"10.0.0.5:17400\"]", |options, text| {
        Ok(options.advertise(text)?)
    }),
    key("keep-bytes", Shape::Number, "\"256MiB\"", for_brokers),
];

impl Key {
    /// Letter case does not matter, and `_` does for `-`.
    pub(super) fn find(name: &str) -> Result<&'static Self, String> {
        KEYS.iter().find(|key| key.name == plain(name)).ok_or_else(|| {
            let closest = Self::closest(name, 0.5);
            let guess =
                closest.map(|key| format!("did you mean {}? ", key.name)).unwrap_or_default();
            let names = KEYS.each_ref().map(|key| key.name).join(", ");
            format!(
                "there is no setting {:?}; {guess}expected one of {names}",
                &name[..name.floor_char_boundary(80)]
            )
        })
    }

    /// The one that a variable's name, without its prefix, was meant for. Others may be the program's own, or
    /// those that Kubernetes makes for a service called `fanwire-broker`.
    fn meant_by(name: &str) -> Option<&'static Self> {
        let name = plain(name);
        let name = name.strip_prefix("multicast-").unwrap_or(&name);
        // A key that is overlooked would leave the node open.
        let start = if names_a_key(name) { "key" } else { name };
        let is_start =
            |key: &&Self| key.name.strip_prefix(start).is_some_and(|rest| rest.starts_with('-'));
        Self::closest(name, MISSPELT).or_else(|| KEYS.iter().find(is_start))
    }

    /// The one most like `name`, if its likeness, out of 1, is at `least` so much.
    fn closest(name: &str, least: f64) -> Option<&'static Self> {
        let name = Some(plain(name)).filter(|name| name.len() < 64)?;
        let likenesses =
            KEYS.iter().map(|key| (key, strsim::normalized_damerau_levenshtein(key.name, &name)));
        likenesses
            .filter(|&(_, likeness)| likeness >= least)
            .max_by(|a, b| a.1.total_cmp(&b.1))
            .map(|(key, _)| key)
    }

    /// Whether it sets the same as the one of this name.
    pub(super) fn is(&self, name: &str) -> bool {
        self.name.trim_start_matches("no-") == name.trim_start_matches("no-")
    }

    pub(super) fn variable(&self) -> String {
        format!("FANWIRE_{}", self.name.to_ascii_uppercase().replace('-', "_"))
    }

    /// Whether a plain socket can have this value. Where that is more than a node can, it says so itself.
    pub(super) fn check_for_sockets(&self, text: &str) -> Result<(), String> {
        match self.name {
            "bind" | "connect" => check_endpoint(text),
            // A broker advertises an endpoint, and a node an address.
            "advertise" if text.contains("://") => check_endpoint(text),
            "overflow" => policy(text).map(drop),
            "liveness" => units::duration(text).map(drop),
            "max-message-bytes" | "keep-bytes" => units::size(text).map(drop),
            _ => (self.apply)(NodeOptions::unnamed(), text)
                .map(drop)
                .map_err(|error| error.to_string()),
        }
    }
}

fn check_endpoint(text: &str) -> Result<(), String> {
    text.parse::<Endpoint>().map(drop).map_err(|error| error.to_string())
}

fn plain(name: &str) -> String {
    name.trim().to_ascii_lowercase().replace('_', "-")
}

/// The name without a last word that says that its value is a file.
fn stem(name: &str) -> &str {
    let stem = name.strip_suffix("file").or(name.strip_suffix("path"));
    stem.map_or(name, |stem| stem.trim_end_matches('-'))
}

/// Whether it is a name such as `key`, `key-path` or `cluster-key-file`.
fn names_a_key(name: &str) -> bool {
    matches!(stem(name).rsplit('-').next(), Some("key" | "keys"))
}

fn for_sockets(_: NodeOptions, _: &str) -> Applied {
    Err("it is for plain sockets; a node takes listen and seed, or broker".into())
}

fn for_brokers(_: NodeOptions, _: &str) -> Applied {
    Err("it is for a broker, and not for a node".into())
}

#[cfg(feature = "zookeeper")]
mod zookeeper {
    use super::{Applied, NodeOptions};

    pub(super) fn place(options: NodeOptions, text: &str) -> Applied {
        Ok(options.zookeeper(text)?)
    }

    pub(super) fn login(mut options: NodeOptions, path: &str) -> Applied {
        options.zookeeper.1 = Some(fanwire_zookeeper::Login::load(path.as_ref())?);
        Ok(options)
    }
}

#[cfg(not(feature = "zookeeper"))]
mod zookeeper {
    pub(super) use place as login;

    pub(super) fn place(_: super::NodeOptions, _: &str) -> super::Applied {
        Err("this program was built without the Cargo feature \"zookeeper\" of fanwire".into())
    }
}

/// What to do about a variable that is none of ours, but was meant to be a wanted one.
pub(super) fn mistake_in_variable(variable: &str, is_wanted: Wanted<'_>) -> Option<String> {
    let name = plain(variable);
    let name = name.strip_prefix("fanwire-")?;
    if !variable.starts_with("FANWIRE_") && !names_a_key(name) && name != "config" {
        return None;
    }
    if ONLY_FLAGS.contains(&name) {
        // Whoever sets a CURVE key expects encryption, which only the cluster's key gives a node.
        let matters = is_wanted(if names_a_key(name) { "key-file" } else { name });
        return matters.then(|| format!("that option is set only as --{name}, or in code"));
    }
    let meant = match strsim::normalized_damerau_levenshtein(stem(name), "config") >= MISSPELT {
        true => "FANWIRE_CONFIG".into(),
        false => Key::meant_by(name).filter(|key| is_wanted(key.name))?.variable(),
    };
    (meant != variable).then(|| format!("did you mean {meant}?"))
}

fn policy(text: &str) -> Result<Overflow, String> {
    Ok(match &*plain(text) {
        "block" => Overflow::Block,
        "drop-newest" => Overflow::DropNewest,
        "drop-oldest" => Overflow::DropOldest,
        "latest-per-topic" => Overflow::LatestPerTopic,
        "disconnect" => Overflow::Disconnect,
        _ => {
            return Err(
                "expected block, drop-oldest, drop-newest, latest-per-topic or disconnect".into()
            );
        }
    })
}
