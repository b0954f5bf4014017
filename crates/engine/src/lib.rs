//! The logic of a socket, with no I/O: no descriptor, thread, clock or system randomness.
//!
//! This crate is internal to Fanwire and has no stable API; programs use the `fanwire` crate.
//!
//! A driver owns a [`Core`]. It sets the time, reports what is ready with [`Core::handle_ready`], and calls
//! [`Core::handle_timeout`] when [`Core::poll_timeout`] says. Afterwards it takes what [`Core::poll_output`]
//! has. The core reaches the outside only through the [`Link`]s, [`Listener`]s and [`Connector`]s that the
//! driver has given it.
//!
//! Each of these layers uses only those below it:
//!
//! | Type | Job |
//! |---|---|
//! | [`Core`] | Takes the driver's calls, and runs the steps that concern several layers, such as closing. |
//! | `Topology` | Acts on what links report, from a peer's opening to its removal. |
//! | `Endpoints` | Accepts connections, dials them and dials them again. |
//! | [`Routing`] | Hands the program's sends and subscriptions to the socket's pattern. |
//! | `Pattern` | Decides which peers get a message. Each variant has its own state and settings. |
//! | [`Peers`] | Holds each peer's link and send queue, and writes to them. |
//! | [`Link`] | Carries messages over one transport. [`Connection`] is the link for any [`ByteStream`]. |
//! | [`Inboxes`], [`Queue`] | Hold messages under a bound and an overflow policy. |

#![forbid(unsafe_code)]

mod attachment;
mod closing;
mod config;
mod core;
mod endpoints;
mod inbox;
mod keys;
mod link;
mod pattern;
pub mod payload;
mod peers;
mod queue;
mod reporter;
mod role;
mod routing;
#[cfg(test)]
mod simulation;
mod stage;
mod timers;
mod topology;

pub use crate::core::{Core, Outgoing};
pub use closing::ClosingConfig;
pub use config::Config;
pub use endpoints::{Accepted, Connector, Destination, DialConfig, Listener};
pub use inbox::{Filter, Inboxes, Origin, ReceiveBatch, RoutingId};
pub use keys::{EndpointKey, InboxKey, PeerKey, Token};
pub use link::{
    Attachment, ByteStream, Capabilities, ClusterKeys, Connection, Context, Entropy,
    HighWaterMarks, Input, Link, LinkContext, MessageWindow, Opened, Outstanding, Pool, PoolReader,
    SessionConfig, SessionLink, Side, StreamCapabilities, SubscriptionChange,
};
pub use pattern::{
    Announcements, Credit, PatternConfig, PipeConfig, PublishConfig, Refiltering,
    SubscriptionConfig,
};
pub use peers::{LARGEST_POOLED_BATCH, Peer, PeerSet, Peers, ThreadPool, Writing};
pub use queue::{Data, Entry, FRESH_BATCH, LOW_MARK, Queue, QueueConfig, Run};
pub use reporter::{Ends, Notice, Output, Place, Reporter, Task};
pub use role::Role;
pub use routing::Routing;
pub use timers::{Timer, Timers};
