//! Settings from `--config` and from `FANWIRE_*` variables, which stand in for flags that were not given.

use std::env;
use std::ffi::OsString;
use std::path::PathBuf;

use clap::parser::ValueSource;
use clap::{Args, Command};
use fanwire_node::config::{Setting, gather};

use crate::failure::{Failure, Outcome};

#[derive(Debug, Args)]
pub(crate) struct Config {
    /// Read settings from this TOML file. Flags win over FANWIRE_* variables, which win over the file
    #[arg(long, value_name = "F", help_heading = "Where")]
    config: Option<PathBuf>,
}

/// The settings that have become flags.
#[derive(Debug, Default)]
pub(crate) struct Settings(Vec<Setting>);

impl Settings {
    /// One file serves several subcommands, so each takes the settings that it has flags for.
    pub(crate) fn gather(command: Command) -> Outcome<Self> {
        let mut lenient = command.ignore_errors(true);
        let matches = lenient.try_get_matches_from_mut(env::args_os()).unwrap_or_default();
        let Some((name, matches)) = matches.subcommand() else { return Ok(Self::default()) };
        let Ok(path) = matches.try_get_one::<PathBuf>("config") else { return Ok(Self::default()) };
        let flags = lenient.find_subcommand(name).into_iter().flat_map(Command::get_arguments);
        let mut known = Vec::new();
        let mut given = Vec::new();
        for flag in flags {
            known.extend(flag.get_long());
            if matches.value_source(flag.get_id().as_str()) == Some(ValueSource::CommandLine) {
                // The doctor's endpoint counts as --connect. No other argument without a name says where the cluster is.
                given.extend(flag.get_long().or((name == "doctor").then_some("connect")));
            }
        }
        if !known.contains(&"config") {
            return Ok(Self::default());
        }
        // A broker's endpoints go together with its ZooKeeper, where a client's would replace it.
        let one_place = name != "broker";
        let mut settings = gather(path.map(PathBuf::as_path), &given, one_place)?;
        let is_place =
            |name: &str| ["cluster", "broker", "zookeeper", "bind", "connect"].contains(&name);
        let has_place =
            given.into_iter().any(is_place) || settings.iter().map(Setting::name).any(is_place);
        if let Some(path) = path.filter(|_| known.contains(&"bind") && !has_place) {
            return Err(Failure::Usage(format!(
                "{path:?} sets none of cluster, broker, zookeeper, bind and connect, and no flag does"
            )));
        }
        settings.retain(|setting| known.contains(&setting.name()));
        // The file of a broker may serve its clients too, which leave that broker's advertised endpoints alone.
        if name != "broker" && settings.iter().any(|setting| setting.name() == "zookeeper") {
            settings.retain(|setting| setting.name() != "advertise");
        }
        if ["peers", "topics", "top", "doctor"].contains(&name) {
            settings = settings.into_iter().filter_map(Setting::for_visitor).collect();
        }
        Ok(Self(settings))
    }

    /// The program's arguments, with the settings after the subcommand's name.
    pub(crate) fn arguments(&self) -> impl Iterator<Item = OsString> {
        let flags = self.0.iter().filter_map(Setting::flag).map(OsString::from);
        env::args_os().take(2).chain(flags).chain(env::args_os().skip(2))
    }

    /// If a usage error names flags that have come from a file or a variable, this adds where they were set.
    pub(crate) fn explain(&self, failure: Failure) -> Failure {
        let Failure::Usage(complaint) = failure else { return failure };
        let is_named = |setting: &&Setting| {
            let mut words = complaint.split(|c: char| !c.is_ascii_lowercase() && c != '-');
            words.any(|word| word.strip_prefix("--") == Some(setting.name()))
        };
        let origin =
            |setting: &Setting| format!("; --{} is set by {}", setting.name(), setting.place());
        let origins: String = self.0.iter().filter(is_named).map(origin).collect();
        Failure::Usage(complaint + &origins)
    }
}
