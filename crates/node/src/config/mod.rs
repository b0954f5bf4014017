//! The table of options, and the settings that a TOML file and `FANWIRE_*` variables give to nodes and to the command.
//!
//! `table` has a row for each option. `spec` says what a row holds, and `value` which values an option can take.

mod file;
mod inherited;
mod spec;
mod spelling;
mod table;
pub mod units;
mod value;

use std::env;
use std::path::{Path, PathBuf};

use fanwire_core::endpoint::parse_host_and_port;
use fanwire_socket::Error;

use crate::NodeOptions;
pub use inherited::{inherit, inherited_key};
pub use spec::{Configurable, Flag, FlagGroup, OptionSpec, Placement, Setter};
pub use table::options;
pub use value::{Kind, OVERFLOW_POLICIES, Value, public_key};

/// The settings that only a node of the mesh has.
pub const IN_MESH: [&str; 4] = ["seed", "listen", "advertise", "no-beacon"];
/// The settings that make a node use brokers.
const AT_BROKERS: [&str; 2] = ["broker", "zookeeper"];
/// The settings that make a program a plain socket.
const AT_ENDPOINTS: [&str; 2] = ["bind", "connect"];
/// The other settings that a plain socket has no use for.
const OF_NODES: [&str; 5] = ["cluster", "name", "history-bytes", "history-time", "zookeeper-login"];

/// Says by its name whether a setting is to be read. The other settings are not even checked.
type IsWanted<'a> = &'a dyn Fn(&str) -> bool;

/// One value from a file or a variable. It has been checked.
#[derive(Debug)]
pub struct Setting {
    option: &'static OptionSpec,
    text: String,
    /// Where it was set, as an error message starts.
    place: String,
}

impl Setting {
    fn new(option: &'static OptionSpec, text: String, place: String) -> Result<Self, String> {
        check(option, &text).map_err(|problem| format!("{place}: {problem}"))?;
        if option.name == "beacon" {
            // It is stored under the name of its flag, so that the flag overrides it.
            let text = (!units::switch(&text)?).to_string();
            let place = place.trim_end_matches(": beacon").into();
            return Ok(Self { option: spelling::find_setting("no-beacon")?, text, place });
        }
        Ok(Self { option, text, place })
    }

    /// Its name, which is that of its flag.
    pub fn name(&self) -> &'static str {
        self.option.name
    }

    /// Its file and line, or its variable.
    pub fn place(&self) -> &str {
        self.place.strip_suffix(&format!(": {}", self.name())).unwrap_or(&self.place)
    }

    /// Adapts the setting for a program that only looks at a cluster. Such a program must not take the port, the
    /// advertised address or the name of the node whose settings it borrows.
    pub fn for_visitor(mut self) -> Option<Self> {
        if let ("listen", Ok((host, _))) = (self.name(), parse_host_and_port(&self.text)) {
            self.text = format!("{host}:0");
        }
        (!["name", "advertise"].contains(&self.name())).then_some(self)
    }

    /// The argument that says the same on a command line. A switch that is off needs none.
    pub fn flag(&self) -> Option<String> {
        let name = self.name();
        match self.option.kind {
            Kind::Switch => (units::switch(&self.text) == Ok(true)).then(|| format!("--{name}")),
            Kind::Overflow => Some(format!("--{name}={}", self.text.replace('_', "-"))),
            _ => Some(format!("--{name}={}", self.text)),
        }
    }

    fn apply(&self, options: NodeOptions) -> Result<NodeOptions, Error> {
        set_on_node(self.option, &self.text, options)
            .map_err(|problem| refuse(format!("{}: {problem}", self.place)))
    }
}

/// Checks that a socket, a node or a broker could take this value.
fn check(option: &OptionSpec, text: &str) -> Result<(), String> {
    // A broker advertises an endpoint, where a node advertises an address.
    if option.name == "advertise" && text.contains("://") {
        return Kind::Endpoint.parse(text).map(drop);
    }
    if option.setting.as_ref().is_some_and(|setting| setting.is_checked_on_node) {
        set_on_node(option, text, NodeOptions::unnamed()).map(drop)
    } else {
        option.kind.parse(text).map(drop)
    }
}

fn set_on_node(option: &OptionSpec, text: &str, node: NodeOptions) -> Result<NodeOptions, String> {
    let setter = NodeOptions::setter(option).ok_or("a node has no such option")?;
    setter.set(node, option.kind.parse(text)?).map_err(|error| error.to_string())
}

/// Returns the settings of the environment and of a file, without those that something stronger overrides.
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
    is_wanted: IsWanted<'_>,
) -> Result<Vec<Setting>, Error> {
    let variable = env::var_os("FANWIRE_CONFIG").filter(|path| !path.is_empty()).map(PathBuf::from);
    let from_file = path.or(variable.as_deref()).map(|path| file::load(path, is_wanted));
    let from_file = from_file.transpose().map_err(refuse)?;
    let mut settings = Vec::new();
    let mut given = given.to_vec();
    for mut layer in [environment(is_wanted).map_err(refuse)?, from_file.unwrap_or_default()] {
        layer.retain(|setting| {
            !given.iter().any(|stronger| overrides(stronger, setting.name(), one_place))
        });
        given.extend(layer.iter().map(|setting| -> &str { setting.name() }));
        settings.append(&mut layer);
    }
    Ok(settings)
}

/// Whether setting `stronger` makes a `weaker` setting from a lower layer void.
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

/// Reads the variables. An empty variable counts as unset. A list is separated by commas.
fn environment(is_wanted: IsWanted<'_>) -> Result<Vec<Setting>, String> {
    let mut settings = Vec::new();
    for (name, _) in env::vars_os() {
        let name = name.to_string_lossy();
        if let Some(remedy) = spelling::mistake_in_variable(&name, is_wanted) {
            return Err(format!("there is no variable {name}; {remedy}"));
        }
    }
    for option in spelling::settings().filter(|option| is_wanted(option.name)) {
        let variable = spelling::variable_of(option);
        let text = env::var_os(&variable).unwrap_or_default();
        let text = text.to_str().ok_or_else(|| format!("{variable}: expected text in UTF-8"))?;
        let values = text.split(|c| c == ',' && option.is_repeatable).map(str::trim);
        for value in values.filter(|value| !value.is_empty()) {
            settings.push(Setting::new(option, value.into(), variable.clone())?);
        }
    }
    Ok(settings)
}

/// Makes an error. Control characters are escaped, because the text may quote a file.
fn refuse(text: String) -> Error {
    let escape = |c: char| if c.is_control() { c.escape_default().collect() } else { vec![c] };
    Error::Config(text.chars().flat_map(escape).collect())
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

/// Sets a node's options from texts such as `queue-bytes=64MiB`. With a `path`, they win over that file and the variables.
pub fn with_texts(path: Option<&Path>, texts: &[&str]) -> Result<NodeOptions, Error> {
    let mut pairs = Vec::new();
    for text in texts {
        let expected = || refuse(format!("expected NAME=VALUE, and got {text:?}"));
        let (name, value) = text.split_once('=').ok_or_else(expected)?;
        pairs.push((spelling::find_node_option(name).map_err(refuse)?, value.trim()));
    }
    let given = Vec::from_iter(pairs.iter().map(|(option, _)| option.name));
    let base = path.map_or(Ok(NodeOptions::unnamed()), |path| load(Some(path), &given))?;
    pairs.into_iter().try_fold(base, |options, (option, value)| {
        set_on_node(option, value, options)
            .map_err(|problem| refuse(format!("{}: {problem}", option.name)))
    })
}

/// Reads a node's options. The caller is about to set those that are `given`, so whatever they override is left out.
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
