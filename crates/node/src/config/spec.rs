//! What a row in the table of options holds.

use std::fmt;

use fanwire_socket::{Error, Options};

use super::value::{FromValue, Kind, Value};
use crate::{NodeOptions, ReceiverOptions};

/// One option: its name, its kind of value, its setters, and the front ends that offer it.
#[derive(Debug)]
pub struct OptionSpec {
    /// Its name as a setting, such as `queue-bytes`. Its other names are made from this.
    pub name: &'static str,
    /// What it takes.
    pub kind: Kind,
    /// Whether it takes any number of values. The setter is then called for each.
    pub is_repeatable: bool,
    /// The name of an option without which this one is refused.
    pub requires: Option<&'static str>,
    /// The names of the options beside which this one is refused.
    pub excludes: &'static [&'static str],
    /// Its keyword in Python, such as `queue_bytes`, if it has one.
    pub keyword: Option<String>,
    /// Its flag, if it has one.
    pub flag: Option<Flag>,
    pub(super) setting: Option<SettingSpec>,
    socket: Option<Setter<Options>>,
    node: Option<Setter<NodeOptions>>,
    receiver: Option<Setter<ReceiverOptions>>,
}

/// An option's flag in the command.
#[derive(Debug)]
pub struct Flag {
    /// What the help calls its value. A flag without one turns a switch on, or sets a time without limit.
    pub value_name: Option<&'static str>,
    /// Its line in the help, unless a group has its own.
    help: &'static str,
    /// The groups that have the flag.
    pub groups: Vec<Placement>,
}

/// A flag's place in one group.
#[derive(Debug, Clone, Copy)]
pub struct Placement {
    /// The group.
    pub group: FlagGroup,
    /// The flag's position in that part of the help.
    pub position: u8,
    /// The flag's line there.
    pub help: &'static str,
}

/// A set of flags that a subcommand takes as a whole.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum FlagGroup {
    /// The flags that make the command a node.
    Cluster,
    /// The flags of a publishing node's history.
    History,
    /// The flags of multicast groups.
    Multicast,
    /// The flags of queues and connections.
    Socket,
    /// The flags of `fanwire pub` itself.
    Pub,
    /// The flags of `fanwire proxy` itself.
    Proxy,
    /// The flags of `fanwire broker` itself.
    Broker,
    /// The flags of `fanwire doctor` itself.
    Doctor,
    /// The flags of `fanwire doctor` for multicast groups.
    DoctorMulticast,
    /// The flags of `fanwire peers` and `fanwire topics`.
    Survey,
    /// The flags of `fanwire top` itself.
    Top,
    /// The endpoints of a plain socket.
    Where,
    /// The endpoints of a broker.
    BrokerWhere,
    /// The endpoints of a proxy's input.
    In,
    /// The endpoints of a proxy's output.
    Out,
    /// The keys of a plain socket.
    Curve,
    /// The keys of a proxy's input.
    InCurve,
    /// The keys of a proxy's output.
    OutCurve,
}

impl FlagGroup {
    /// Returns the name of an option's flag in this group. A proxy has some flags once for each side.
    pub fn flag_name(self, option: &str) -> String {
        match self {
            Self::In | Self::InCurve => format!("in-{option}"),
            Self::Out | Self::OutCurve => format!("out-{option}"),
            _ => option.into(),
        }
    }
}

/// An option's form in settings files and variables.
#[derive(Debug)]
pub(super) struct SettingSpec {
    /// A valid value in TOML, for error messages.
    pub(super) example: &'static str,
    /// Whether a value is tried on a node as soon as it is read. Otherwise only its syntax is checked then.
    pub(super) is_checked_on_node: bool,
}

/// A type whose options are in the table.
pub trait Configurable: Sized {
    /// The option's setter, if this type has that option.
    fn setter(option: &OptionSpec) -> Option<&Setter<Self>>;
}

impl Configurable for Options {
    fn setter(option: &OptionSpec) -> Option<&Setter<Self>> {
        option.socket.as_ref()
    }
}

impl Configurable for NodeOptions {
    fn setter(option: &OptionSpec) -> Option<&Setter<Self>> {
        option.node.as_ref()
    }
}

impl Configurable for ReceiverOptions {
    fn setter(option: &OptionSpec) -> Option<&Setter<Self>> {
        option.receiver.as_ref()
    }
}

/// A typed setter of `O`, made to take a [`Value`].
pub struct Setter<O> {
    /// Whether the option can be switched off or made endless with [`Value::NoLimit`].
    pub has_no_limit: bool,
    set: Box<dyn Fn(O, Value) -> Result<O, Error> + Send + Sync>,
}

impl<O: 'static> Setter<O> {
    /// Wraps a typed setter, whose argument must suit the option's [`Kind`].
    pub fn new<T: FromValue + 'static, R: SetterResult<O> + 'static>(set: fn(O, T) -> R) -> Self {
        let set = move |options, value| {
            let value = T::from_value(value).expect("an option's kind matches its setter's type");
            set(options, value).into_result()
        };
        Self { has_no_limit: T::HAS_NO_LIMIT, set: Box::new(set) }
    }
}

impl<O> Setter<O> {
    /// Sets the option. The value must be of the option's [`Kind`].
    pub fn set(&self, options: O, value: Value) -> Result<O, Error> {
        (self.set)(options, value)
    }
}

impl<O> fmt::Debug for Setter<O> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Setter").finish_non_exhaustive()
    }
}

/// What a typed setter returns: the options, or a result if the setter can fail.
pub trait SetterResult<O> {
    fn into_result(self) -> Result<O, Error>;
}

impl<O> SetterResult<O> for O {
    fn into_result(self) -> Result<O, Error> {
        Ok(self)
    }
}

impl<O, E: Into<Error>> SetterResult<O> for Result<O, E> {
    fn into_result(self) -> Result<O, Error> {
        self.map_err(Into::into)
    }
}

/// These methods build the rows of the table.
impl OptionSpec {
    pub(super) fn new(name: &'static str, kind: Kind) -> Self {
        Self {
            name,
            kind,
            is_repeatable: false,
            requires: None,
            excludes: &[],
            keyword: Some(name.replace('-', "_")),
            flag: None,
            setting: None,
            socket: None,
            node: None,
            receiver: None,
        }
    }

    pub(super) fn repeatable(self) -> Self {
        Self { is_repeatable: true, ..self }
    }

    pub(super) fn without_keyword(self) -> Self {
        Self { keyword: None, ..self }
    }

    pub(super) fn socket<T, R>(self, set: fn(Options, T) -> R) -> Self
    where
        T: FromValue + 'static,
        R: SetterResult<Options> + 'static,
    {
        Self { socket: Some(Setter::new(set)), ..self }
    }

    pub(super) fn node<T, R>(self, set: fn(NodeOptions, T) -> R) -> Self
    where
        T: FromValue + 'static,
        R: SetterResult<NodeOptions> + 'static,
    {
        Self { node: Some(Setter::new(set)), ..self }
    }

    pub(super) fn receiver<T, R>(self, set: fn(ReceiverOptions, T) -> R) -> Self
    where
        T: FromValue + 'static,
        R: SetterResult<ReceiverOptions> + 'static,
    {
        Self { receiver: Some(Setter::new(set)), ..self }
    }

    /// Makes the option a setting and a variable, whose value must be one that a node takes.
    pub(super) fn setting(self, example: &'static str) -> Self {
        Self { setting: Some(SettingSpec { example, is_checked_on_node: true }), ..self }
    }

    /// Like [`Self::setting`], for an option of which sockets or brokers take values that a node refuses.
    pub(super) fn wider_setting(self, example: &'static str) -> Self {
        Self { setting: Some(SettingSpec { example, is_checked_on_node: false }), ..self }
    }

    /// Gives the option a flag that takes a value.
    pub(super) fn flag(self, value_name: &'static str, help: &'static str) -> Self {
        self.with_flag(Some(value_name), help)
    }

    /// Gives the option a flag that takes no value.
    pub(super) fn bare_flag(self, help: &'static str) -> Self {
        self.with_flag(None, help)
    }

    /// Adds the flag to a group, at this position in the help.
    pub(super) fn in_group(mut self, group: FlagGroup, position: u8) -> Self {
        let help = self.flag_mut().help;
        self.in_group_as(group, position, help)
    }

    /// Like [`Self::in_group`], with another line in the help.
    pub(super) fn in_group_as(
        mut self,
        group: FlagGroup,
        position: u8,
        help: &'static str,
    ) -> Self {
        self.flag_mut().groups.push(Placement { group, position, help });
        self
    }

    pub(super) fn requires(self, other: &'static str) -> Self {
        Self { requires: Some(other), ..self }
    }

    pub(super) fn excludes(self, others: &'static [&'static str]) -> Self {
        Self { excludes: others, ..self }
    }

    fn with_flag(self, value_name: Option<&'static str>, help: &'static str) -> Self {
        Self { flag: Some(Flag { value_name, help, groups: Vec::new() }), ..self }
    }

    fn flag_mut(&mut self) -> &mut Flag {
        self.flag.as_mut().expect("a row names its flag before it says more about it")
    }
}
