//! Settings from a TOML file and from `FANWIRE_*` variables, for nodes and for the command.

mod file;
mod inherited;
mod keys;
pub mod units;

use std::env;
use std::path::{Path, PathBuf};

use fanwire_socket::Error;

use crate::NodeOptions;
pub use inherited::inherit;
use keys::{KEYS, Key, Shape};

/// The settings that say where a program is: in the mesh, at brokers, or at endpoints. A node is at
/// either of the first two.
const IN_MESH: [&str; 4] = ["seed", "listen", "advertise", "no-beacon"];
const AT_BROKERS: [&str; 2] = ["broker", "zookeeper"];
const AT_ENDPOINTS: [&str; 2] = ["bind", "connect"];
const OF_NODES: [&str; 5] = ["cluster", "name", "history-bytes", "history-time", "zookeeper-login"];

/// Says by its name whether a setting is to be read. The others are not even checked.
type Wanted<'a> = &'a dyn Fn(&str) -> bool;

/// One value, which has been checked.
#[derive(Debug)]
pub struct Setting {
    key: &'static Key,
    text: String,
    place: String,
}

impl Setting {
    fn new(key: &'static Key, text: String, place: String) -> Result<Self, String> {
        key.check_for_sockets(&text).map_err(|problem| format!("{place}: {problem}"))?;
        if key.name == "beacon" {
            // The same setting as its flag, the other way round.
            let text = (!units::switch(&text)?).to_string();
            let place = place.trim_end_matches(": beacon").into();
            return Ok(Self { key: Key::find("no-beacon")?, text, place });
        }
        Ok(Self { key, text, place })
    }

    /// Its name, which is that of its flag.
    pub fn name(&self) -> &'static str {
        self.key.name
    }

    /// Its file and line, or its variable.
    pub fn place(&self) -> &str {
        self.place.strip_suffix(&format!(": {}", self.name())).unwrap_or(&self.place)
    }

    /// A program that only looks at a cluster must not take the port, the advertised address or the name of
    /// the node whose settings it borrows.
    pub fn for_visitor(mut self) -> Option<Self> {
        if let ("listen", Some((host, _))) = (self.name(), self.text.rsplit_once(':')) {
            self.text = format!("{host}:0");
        }
        (!["name", "advertise"].contains(&self.name())).then_some(self)
    }

    /// The flag that says the same, if one is needed.
    pub fn flag(&self) -> Option<String> {
        match self.key.shape {
            Shape::Switch => {
                (units::switch(&self.text) == Ok(true)).then(|| format!("--{}", self.name()))
            }
            _ if self.name() == "overflow" => {
                Some(format!("--overflow={}", self.text.replace('_', "-")))
            }
            _ => Some(format!("--{}={}", self.name(), self.text)),
        }
    }

    fn apply(&self, options: NodeOptions) -> Result<NodeOptions, Error> {
        (self.key.apply)(options, &self.text)
            .map_err(|problem| refuse(format!("{}: {problem}", self.place)))
    }
}

/// The settings of the environment and of a file, without those that something stronger overrides.
/// Variables win over the file, and the names that are `given` win over both. The file is that of
/// `FANWIRE_CONFIG`, unless there is a `path`. With `one_place`, a setting that says where the program is
/// also overrides those that say that it is elsewhere.
pub fn gather(path: Option<&Path>, given: &[&str], one_place: bool) -> Result<Vec<Setting>, Error> {
    gather_only(path, given, one_place, &|_| true)
}

/// Like [`gather`], as if the settings that are not wanted were not there.
fn gather_only(
    path: Option<&Path>,
    given: &[&str],
    one_place: bool,
    is_wanted: Wanted<'_>,
) -> Result<Vec<Setting>, Error> {
    let variable = env::var_os("FANWIRE_CONFIG").filter(|path| !path.is_empty()).map(PathBuf::from);
    let from_file = path.or(variable.as_deref()).map(|path| file::load(path, is_wanted));
    let from_file = from_file.transpose().map_err(refuse)?;
    let (mut settings, mut given) = (Vec::new(), given.to_vec());
    for mut layer in [environment(is_wanted).map_err(refuse)?, from_file.unwrap_or_default()] {
        layer.retain(|setting| {
            !given.iter().any(|stronger| overrides(stronger, setting.name(), one_place))
        });
        given.extend(layer.iter().map(|setting| -> &str { setting.name() }));
        settings.append(&mut layer);
    }
    Ok(settings)
}

fn overrides(stronger: &str, weaker: &str, one_place: bool) -> bool {
    let displaced: &[&[&str]] = match stronger {
        "cluster" => &[&AT_ENDPOINTS],
        "seed" | "listen" => &[&AT_BROKERS, &["zookeeper-login"]],
        "broker" => &[&IN_MESH, &AT_BROKERS, &AT_ENDPOINTS, &["zookeeper-login"]],
        "zookeeper" => &[&IN_MESH, &AT_BROKERS, &AT_ENDPOINTS],
        "bind" | "connect" => &[&IN_MESH, &AT_BROKERS, &AT_ENDPOINTS, &OF_NODES],
        _ => &[],
    };
    stronger == weaker || (one_place && displaced.iter().any(|names| names.contains(&weaker)))
}

/// An empty variable counts as unset. A list is separated by commas.
fn environment(is_wanted: Wanted<'_>) -> Result<Vec<Setting>, String> {
    let mut settings = Vec::new();
    for (name, _) in env::vars_os() {
        let name = name.to_string_lossy();
        if let Some(remedy) = keys::mistake_in_variable(&name, is_wanted) {
            return Err(format!("there is no variable {name}; {remedy}"));
        }
    }
    for key in KEYS.iter().filter(|key| is_wanted(key.name)) {
        let variable = key.variable();
        let text = env::var_os(&variable).unwrap_or_default();
        let text = text.to_str().ok_or_else(|| format!("{variable}: expected text in UTF-8"))?;
        let values = text.split(|c| c == ',' && key.shape == Shape::List).map(str::trim);
        for value in values.filter(|value| !value.is_empty()) {
            settings.push(Setting::new(key, value.into(), variable.clone())?);
        }
    }
    Ok(settings)
}

/// The text may quote a file, which must not steer a terminal.
fn refuse(text: String) -> Error {
    let plain = |c: char| if c.is_control() { c.escape_default().collect() } else { vec![c] };
    Error::Config(text.chars().flat_map(plain).collect())
}

impl NodeOptions {
    /// The settings of a TOML file, such as `cluster = "fleet"` and `seed = ["10.0.0.5:7400"]`. They are
    /// named as the command's flags, and variables such as `FANWIRE_CLUSTER` win over them. A mistake is an
    /// [`Error::Config`] that names the file, the line and what was expected.
    pub fn from_config(path: impl AsRef<Path>) -> Result<Self, Error> {
        load(Some(path.as_ref()), &[])
    }

    /// Like [`Self::from_config`], with the file that `FANWIRE_CONFIG` names, or none.
    pub fn from_env() -> Result<Self, Error> {
        load(None, &[])
    }
}

/// A node's settings, without those that the caller is about to override with the ones that are `given`.
pub fn load(path: Option<&Path>, given: &[&str]) -> Result<NodeOptions, Error> {
    let settings = gather(path, given, true)?;
    let options = settings
        .iter()
        .try_fold(NodeOptions::unnamed(), |options, setting| setting.apply(options))?;
    if AT_BROKERS.iter().chain(&["cluster"]).any(|name| given.contains(name)) {
        return Ok(options);
    }
    if options.config.cluster.is_empty() && !options.uses_brokers() {
        let file =
            path.map_or("the file of FANWIRE_CONFIG".into(), |path| path.display().to_string());
        return Err(refuse(format!(
            "no cluster is named; set FANWIRE_CLUSTER, or cluster = \"NAME\" in {file}, or name a broker"
        )));
    }
    options.check().map(|()| options)
}
