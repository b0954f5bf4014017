//! Publish-subscribe that speaks ZeroMQ's wire protocols, over TCP, Unix sockets, memory and
//! reliable multicast, and accounts for every message that it loses.
//!
//! ```
//! use std::time::Duration;
//! use fanwire::{Publisher, Received, Subscriber};
//!
//! let mut publisher = Publisher::new()?;
//! let mut subscriber = Subscriber::new()?;
//! subscriber.connect(publisher.bind("tcp://127.0.0.1:*")?)?;
//! subscriber.subscribe("prices.")?;
//!
//! publisher.wait_for_subscribers("prices.ACME", 1, Duration::from_secs(5))?;
//! publisher.send(("prices.ACME", "101.5"))?;
//!
//! match subscriber.recv()? {
//!     Received::Message(message) => assert_eq!(message.part(1), Some(&b"101.5"[..])),
//!     Received::Gap(gap) => eprintln!("{gap}"),
//! }
//! # Ok::<(), fanwire::Error>(())
//! ```
//!
//! There is no context, runtime or flush. One background thread, shared by all sockets, keeps
//! connections going while the program is busy. The `_async` calls work on any executor. With the feature
//! `tokio`, a task on that runtime does its socket's I/O itself, which is faster.
//!
//! | To | See |
//! |---|---|
//! | send and receive | [`Publisher`], [`Subscriber`], [`Payload`], [`Received`] |
//! | send large frames without a copy | [`Publisher::loan`], [`Loan`] |
//! | send from many threads and tasks | [`SharedPublisher`] |
//! | exchange topics in a cluster, with no addresses | [`Node`], [`NodeOptions`], [`TopicOptions`] |
//! | do so where nodes cannot reach each other | [`NodeOptions::broker`], and the feature `zookeeper` |
//! | ask a service, or be one | [`Node::request`], [`Node::serve`] |
//! | share a topic among workers | [`ReceiverOptions::worker_group`] |
//! | match topics by segments, and add fields to a value | [`TopicFilter::pattern`], [`Headers`] |
//! | start in the past, or go on after a restart | [`Node::catch_up`], [`Position`] |
//! | read a recording | `Recording`, with the feature `recording` |
//! | name a place | [`Endpoint`] |
//! | decide what a slow subscriber causes | [`Options`], [`Overflow`], [`Gap`] |
//! | share out work between sockets | [`Pusher`], [`Puller`] |
//! | ask and answer between sockets | [`Requester`], [`Replier`], [`Dealer`], [`Router`], [`Pair`], [`StreamSocket`] |
//! | encrypt and authenticate | [`KeyPair`], [`Options::curve_key`], [`Options::allow`], [`SharedKey`] |
//! | watch peers | [`Monitor`], [`Event`], [`Stats`], [`Metrics`] |
//! | wait for several sockets | [`poll`] |
//! | forward between networks | [`Proxy`], [`XPublisher`], [`XSubscriber`] |
//!
//! A socket has only the calls that make sense for it:
//!
//! ```compile_fail
//! fanwire::Publisher::new().unwrap().recv();
//! ```

#![forbid(unsafe_code)]

#[doc(no_inline)]
pub use bytes::Bytes;
#[cfg(feature = "node")]
pub use fanwire_node::{
    Delivery, HandlerError, HeaderValue, Headers, Metrics, Node, NodeEvent, NodeId, NodeInfo,
    NodeMonitor, NodeOptions, NodeStats, PendingReply, Position, Receiver, ReceiverOptions,
    Replies, Request, RequestOptions, Server, TopicFilter, TopicGap, TopicHandle, TopicInfo,
    TopicMessage, TopicOptions, freeze_with_headers,
};
#[cfg(feature = "recording")]
pub use fanwire_recording::{Damage, Entries, Recorded, RecordedGap, RecordedMessage, Recording};
pub use fanwire_socket::types::*;
pub use fanwire_socket::{
    Applicant, Closed, Credentials, Endpoint, EndpointError, Error, Event, Gap, KeyError, KeyPair,
    Loan, Message, Monitor, Multipart, OptionError, Options, Overflow, OwnedMessage, Part, Payload,
    PeerId, PeerStats, PollItem, Proxy, PublicKey, Ready, Reason, Received, RoutingId, SharedKey,
    Stats, Upstream, poll,
};
