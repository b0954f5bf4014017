//! Patterns: the rules by which a socket chooses the peers of a message. Each has its own state and settings.

mod addressed;
mod announcements;
mod behaviour;
mod cancelled;
mod pipes;
mod publish;
mod round_robin;
mod subscribe;
mod two_way;

use crate::payload::Measured;
use crate::payload::sealed::Parts;
use crate::peers::Peers;
use crate::role::{PatternKind, Role};
pub(crate) use addressed::Addressed;
pub use announcements::Announcements;
pub(crate) use behaviour::Behaviour;
pub use behaviour::{Credit, Refiltering, SubscriptionConfig};
pub use pipes::PipeConfig;
pub(crate) use pipes::Pipes;
pub(crate) use publish::Publish;
pub use publish::PublishConfig;
pub(crate) use round_robin::RoundRobin;
pub(crate) use subscribe::Subscribe;
use two_way::TwoWay;

/// The settings of the patterns. A socket uses those of its own pattern.
#[derive(Debug, Clone, Default)]
pub struct PatternConfig {
    /// Whether a `connect` has no queue until it has a peer.
    pub immediate: bool,
    /// The settings for subscriptions.
    pub subscriptions: SubscriptionConfig,
    /// The settings of a publisher.
    pub publish: PublishConfig,
    /// The settings of a socket that gives each message to one peer.
    pub pipes: PipeConfig,
}

#[derive(Debug)]
pub(crate) enum Pattern {
    /// PUB, XPUB and RADIO.
    Publish(Box<Publish>),
    /// SUB, XSUB and DISH.
    Subscribe(Subscribe),
    /// A broker's XPUB, which also subscribes at the peers that publish.
    TwoWay(Box<TwoWay>),
    /// PAIR, PUSH, REQ, DEALER, CLIENT, SCATTER, CHANNEL and DGRAM.
    RoundRobin(RoundRobin),
    /// REP, ROUTER, STREAM, SERVER and PEER.
    Addressed(Addressed),
    /// PULL and GATHER.
    ReceiveOnly(ReceiveOnly),
}

#[derive(Debug)]
pub(crate) struct ReceiveOnly;

impl Behaviour for ReceiveOnly {}

impl Pattern {
    /// A pattern that has yet to be [configured](Self::configure).
    pub(crate) fn new(role: Role, config: &PatternConfig) -> Self {
        match role.pattern {
            PatternKind::Publish if config.publish.two_way => Self::TwoWay(Box::default()),
            PatternKind::Publish => Self::Publish(Box::new(Publish::new(role))),
            PatternKind::Subscribe => Self::Subscribe(Subscribe::default()),
            PatternKind::RoundRobin => Self::RoundRobin(RoundRobin::new(role)),
            PatternKind::Addressed => Self::Addressed(Addressed::default()),
            PatternKind::ReceiveOnly => Self::ReceiveOnly(ReceiveOnly),
        }
    }

    /// Gives each part of the pattern its share of the settings.
    pub(crate) fn configure(&mut self, config: &PatternConfig) {
        if let Some(publish) = self.publish_mut() {
            publish.configure(&config.publish, config.subscriptions);
        }
        if let Some(subscribe) = self.subscribe_mut() {
            subscribe.configure(config.subscriptions, config.immediate);
        }
        if let Some(pipes) = self.pipes_mut() {
            pipes.configure(&config.pipes, config.immediate);
        }
    }

    #[inline]
    pub(crate) fn behaviour(&self) -> &dyn Behaviour {
        match self {
            Self::Publish(pattern) => &**pattern,
            Self::Subscribe(pattern) => pattern,
            Self::TwoWay(pattern) => &**pattern,
            Self::RoundRobin(pattern) => pattern,
            Self::Addressed(pattern) => pattern,
            Self::ReceiveOnly(pattern) => pattern,
        }
    }

    #[inline]
    pub(crate) fn behaviour_mut(&mut self) -> &mut dyn Behaviour {
        match self {
            Self::Publish(pattern) => &mut **pattern,
            Self::Subscribe(pattern) => pattern,
            Self::TwoWay(pattern) => &mut **pattern,
            Self::RoundRobin(pattern) => pattern,
            Self::Addressed(pattern) => pattern,
            Self::ReceiveOnly(pattern) => pattern,
        }
    }

    /// Sends one message that has bypassed the stage. Returns the identifier of the pipe that it went to, if it
    /// went to one.
    pub(crate) fn send(&mut self, message: Measured<impl Parts>, peers: &mut Peers) -> Option<u64> {
        let publish = match self {
            Self::RoundRobin(pattern) => return pattern.send(message, peers),
            Self::Publish(publish) => &mut **publish,
            Self::TwoWay(both) => &mut both.publish,
            // These send only to a named peer or upstream, or not at all.
            Self::Subscribe(_) | Self::Addressed(_) | Self::ReceiveOnly(_) => return None,
        };
        publish.send_large(message.parts, message.size.framed, peers);
        None
    }

    /// The part that publishes, if there is one.
    pub(crate) fn publish(&self) -> Option<&Publish> {
        match self {
            Self::Publish(publish) => Some(publish),
            Self::TwoWay(both) => Some(&both.publish),
            _ => None,
        }
    }

    pub(crate) fn publish_mut(&mut self) -> Option<&mut Publish> {
        match self {
            Self::Publish(publish) => Some(publish),
            Self::TwoWay(both) => Some(&mut both.publish),
            _ => None,
        }
    }

    /// The part that subscribes, if there is one.
    pub(crate) fn subscribe_mut(&mut self) -> Option<&mut Subscribe> {
        match self {
            Self::Subscribe(subscribe) => Some(subscribe),
            Self::TwoWay(both) => Some(&mut both.subscribe),
            _ => None,
        }
    }

    /// The pipes of a pattern that gives each message to one peer.
    pub(crate) fn pipes_mut(&mut self) -> Option<&mut Pipes> {
        match self {
            Self::RoundRobin(pattern) => Some(&mut pattern.pipes),
            Self::Addressed(pattern) => Some(&mut pattern.pipes),
            _ => None,
        }
    }
}
