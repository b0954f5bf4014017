//! The flags that come from the table of options: declaring them to clap, and applying their values.

use std::path::{Path, PathBuf};

use clap::builder::{PossibleValuesParser, TypedValueParser, ValueParser};
use clap::{Arg, ArgAction, ArgMatches, Args, Command, FromArgMatches, ValueHint, value_parser};
use fanwire::{Endpoint, KeyPair, NodeOptions, Options};
use fanwire_broker::BrokerOptions;
use fanwire_node::config::{
    self, Configurable, Flag, FlagGroup, Kind, OVERFLOW_POLICIES, OptionSpec, Placement, Value,
    units,
};
use fanwire_zookeeper::Place;

use crate::failure::{Failure, Outcome};

pub(crate) type ClusterFlags = Flags<{ FlagGroup::Cluster as u8 }>;
pub(crate) type HistoryFlags = Flags<{ FlagGroup::History as u8 }>;
pub(crate) type MulticastFlags = Flags<{ FlagGroup::Multicast as u8 }>;
pub(crate) type SocketFlags = Flags<{ FlagGroup::Socket as u8 }>;
pub(crate) type PubFlags = Flags<{ FlagGroup::Pub as u8 }>;
pub(crate) type ProxyFlags = Flags<{ FlagGroup::Proxy as u8 }>;
pub(crate) type BrokerFlags = Flags<{ FlagGroup::Broker as u8 }>;
pub(crate) type DoctorFlags = Flags<{ FlagGroup::Doctor as u8 }>;
pub(crate) type DoctorMulticastFlags = Flags<{ FlagGroup::DoctorMulticast as u8 }>;
pub(crate) type SurveyFlags = Flags<{ FlagGroup::Survey as u8 }>;
pub(crate) type TopFlags = Flags<{ FlagGroup::Top as u8 }>;
pub(crate) type WhereFlags = Flags<{ FlagGroup::Where as u8 }>;
pub(crate) type BrokerWhereFlags = Flags<{ FlagGroup::BrokerWhere as u8 }>;
pub(crate) type InFlags = Flags<{ FlagGroup::In as u8 }>;
pub(crate) type OutFlags = Flags<{ FlagGroup::Out as u8 }>;
pub(crate) type CurveFlags = Flags<{ FlagGroup::Curve as u8 }>;
pub(crate) type InCurveFlags = Flags<{ FlagGroup::InCurve as u8 }>;
pub(crate) type OutCurveFlags = Flags<{ FlagGroup::OutCurve as u8 }>;

/// The flags of one [`FlagGroup`] that were given, in the order of the help. A repeated flag is here once for
/// each value.
#[derive(Debug, Clone)]
pub(crate) struct Flags<const GROUP: u8>(Vec<Given>);

#[derive(Debug, Clone)]
struct Given {
    option: &'static OptionSpec,
    /// The flag as it is typed, such as `--rate`.
    spelling: String,
    value: Value,
}

/// The options of a socket, a node or a broker.
pub(crate) trait Target: Configurable {
    /// Completes the error message for a flag that this type has no option for.
    const REFUSAL: &str;
}

impl Target for Options {
    const REFUSAL: &str = "needs --cluster, --broker or --zookeeper";
}

impl Target for NodeOptions {
    const REFUSAL: &str =
        "is for plain sockets, and cannot be used with --cluster, --broker or --zookeeper";
}

impl Target for BrokerOptions {
    const REFUSAL: &str = "is not for a broker";
}

impl<const GROUP: u8> Flags<GROUP> {
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn has(&self, name: &str) -> bool {
        self.value(name).is_some()
    }

    pub(crate) fn value(&self, name: &str) -> Option<&Value> {
        self.values(name).next()
    }

    pub(crate) fn values<'a>(&'a self, name: &str) -> impl Iterator<Item = &'a Value> {
        debug_assert!(Self::declared().iter().any(|(option, ..)| option.name == name), "{name}");
        self.0.iter().filter(move |given| given.option.name == name).map(|given| &given.value)
    }

    /// The flags as they are typed, such as `--rate`.
    pub(crate) fn spellings(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(|given| given.spelling.as_str())
    }

    /// Returns the other flags, for a caller that applies this one itself.
    pub(crate) fn without(&self, name: &str) -> Self {
        Self(self.0.iter().filter(|given| given.option.name != name).cloned().collect())
    }

    /// Sets the option of each flag. A flag that `O` has no option for is refused.
    pub(crate) fn apply<O: Target>(&self, mut options: O) -> Outcome<O> {
        for Given { option, spelling, value } in &self.0 {
            let Some(setter) = O::setter(option) else {
                return Err(Failure::Usage(format!("{spelling} {}", O::REFUSAL)));
            };
            let refuse = |error: fanwire::Error| Failure::Usage(format!("{spelling}: {error}"));
            let value = match value {
                // The file is not read with the arguments, because clap's errors would show a secret that
                // is given in its place.
                Value::Path(path) if option.kind == Kind::KeyPair => {
                    Value::KeyPair(KeyPair::load(path).map_err(|error| refuse(error.into()))?)
                }
                _ => value.clone(),
            };
            options = setter.set(options, value).map_err(refuse)?;
        }
        Ok(options)
    }

    pub(crate) fn path(&self, name: &str) -> Option<&Path> {
        match self.value(name)? {
            Value::Path(path) => Some(path),
            _ => None,
        }
    }

    /// The endpoints of an option. There are none if the group lacks it.
    pub(crate) fn endpoints(&self, name: &str) -> Vec<Endpoint> {
        let endpoint = |given: &Given| match &given.value {
            Value::Endpoint(endpoint) if given.option.name == name => Some(endpoint.clone()),
            _ => None,
        };
        self.0.iter().filter_map(endpoint).collect()
    }

    pub(crate) fn number(&self, name: &str) -> Option<u64> {
        match self.value(name)? {
            &Value::Number(number) => Some(number),
            _ => None,
        }
    }

    /// The group's flags, in the order of the help.
    fn declared() -> Vec<(&'static OptionSpec, &'static Flag, Placement)> {
        let in_group = |option: &'static OptionSpec| {
            let flag = option.flag.as_ref()?;
            let placement = flag.groups.iter().find(|placement| placement.group as u8 == GROUP)?;
            Some((option, flag, *placement))
        };
        let mut flags: Vec<_> = config::options().iter().filter_map(in_group).collect();
        flags.sort_by_key(|(.., placement)| placement.position);
        flags
    }
}

impl<const GROUP: u8> Args for Flags<GROUP> {
    fn augment_args(command: Command) -> Command {
        let flags = Self::declared().into_iter();
        command.args(flags.map(|(option, flag, placement)| argument(option, flag, placement)))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl<const GROUP: u8> FromArgMatches for Flags<GROUP> {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let mut given = Vec::new();
        for (option, flag, placement) in Self::declared() {
            let name = placement.group.flag_name(option.name);
            let values = values(matches, &name, option.kind, flag).into_iter();
            given.extend(values.map(|value| Given {
                option,
                spelling: format!("--{name}"),
                value,
            }));
        }
        Ok(Self(given))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        *self = Self::from_arg_matches(matches)?;
        Ok(())
    }
}

/// Returns the values that a flag has been given, as its option's setter takes them.
fn values(matches: &ArgMatches, name: &str, kind: Kind, flag: &Flag) -> Vec<Value> {
    if flag.value_name.is_none() {
        let value = if kind == Kind::Duration { Value::NoLimit } else { Value::Switch(true) };
        return Vec::from_iter(matches.get_flag(name).then_some(value));
    }
    if kind == Kind::PublicKeys {
        let keys = matches.get_many(name).map(|keys| Value::PublicKeys(keys.copied().collect()));
        return Vec::from_iter(keys);
    }
    matches.get_many(name).into_iter().flatten().cloned().collect()
}

fn argument(option: &OptionSpec, flag: &Flag, Placement { group, help, .. }: Placement) -> Arg {
    let name = group.flag_name(option.name);
    let mut argument = Arg::new(&name)
        .long(name)
        .help(help)
        .conflicts_with_all(option.excludes.iter().map(|other| group.flag_name(other)));
    if let Some(other) = option.requires {
        argument = argument.requires(group.flag_name(other));
    }
    let Some(value_name) = flag.value_name else { return argument.action(ArgAction::SetTrue) };
    if matches!(option.kind, Kind::Path | Kind::Login | Kind::KeyPair) {
        argument = argument.value_hint(ValueHint::AnyPath);
    }
    argument
        .value_name(value_name)
        .value_parser(parser(option.kind))
        .ignore_case(option.kind == Kind::Overflow)
        // A key's characters may begin with a hyphen.
        .allow_hyphen_values(matches!(option.kind, Kind::PublicKey | Kind::PublicKeys))
        .action(if option.is_repeatable || option.kind == Kind::PublicKeys {
            ArgAction::Append
        } else {
            ArgAction::Set
        })
}

/// Returns a parser that yields a [`Value`], or one key of a list of keys.
fn parser(kind: Kind) -> ValueParser {
    let count = |count: usize| Value::Number(count as u64);
    let public_key = || {
        clap::builder::PathBufValueParser::new().try_map(|text: PathBuf| config::public_key(&text))
    };
    match kind {
        Kind::PublicKey => public_key().map(Value::PublicKey).into(),
        Kind::PublicKeys => public_key().into(),
        Kind::Number { .. } => value_parser!(u32).map(|number| Value::Number(number.into())).into(),
        Kind::Count => str::parse::<usize>.map(count).into(),
        Kind::Size => units::size.map(count).into(),
        Kind::Rate => units::rate.map(Value::Number).into(),
        Kind::Duration => units::duration.map(Value::Duration).into(),
        Kind::Overflow => PossibleValuesParser::new(OVERFLOW_POLICIES.map(|(name, _)| name))
            .try_map(|name| {
                Value::overflow(&name.to_ascii_lowercase()).ok_or("there is no such policy")
            })
            .into(),
        Kind::Text => clap::builder::StringValueParser::new().map(Value::Text).into(),
        Kind::Endpoint => str::parse::<Endpoint>.map(Value::Endpoint).into(),
        Kind::ZooKeeper => str::parse::<Place>.map(|place| Value::Text(place.to_string())).into(),
        Kind::Path | Kind::Login | Kind::KeyPair => {
            clap::builder::PathBufValueParser::new().map(Value::Path).into()
        }
        Kind::Switch | Kind::DurationPair | Kind::Logins => {
            unreachable!("no flag takes a value of the kind {kind:?}")
        }
    }
}
