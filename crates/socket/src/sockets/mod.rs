//! The socket types. Each has only the calls that make sense for it, so misuse does not compile.

#[macro_use]
mod calls;
mod any;
mod groups;
pub(crate) mod patterns;
mod shared_publisher;
mod turns;

use std::time::Duration;

use fanwire_engine::SubscriptionChange;
use fanwire_engine::payload::Size;
use fanwire_zmtp::{Command, SocketType, frame};

use crate::handle::{Handle, Receiver, Sender, check_size};
use crate::poll::PollItem;
use crate::{Closed, Endpoint, Error, Monitor, Options, Payload, Received, Stats, Upstream};
pub use any::{AnySocket, Delivery};
pub use groups::{Dish, Radio};
pub use shared_publisher::SharedPublisher;

/// Sends each message to the subscribers that want it: ZeroMQ's PUB.
///
/// Sending never needs a flush. Dropping the socket closes it, as [`Self::close`] does.
#[derive(Debug)]
pub struct Publisher {
    handle: Handle,
    sender: Sender,
}

/// Receives the messages that it has subscribed to, from all of its publishers in turn: ZeroMQ's SUB.
///
/// It starts with no subscription, and so receives nothing.
#[derive(Debug)]
pub struct Subscriber {
    handle: Handle,
    receiver: Receiver,
}

/// A [`Publisher`] that also receives its subscribers' subscriptions and messages: ZeroMQ's XPUB.
///
/// The program must keep receiving. Once its receive queue is full, new subscriptions wait.
#[derive(Debug)]
pub struct XPublisher {
    pub(crate) handle: Handle,
    pub(crate) sender: Sender,
    pub(crate) receiver: Receiver,
}

/// A [`Subscriber`] that can also send messages to its publishers: ZeroMQ's XSUB.
#[derive(Debug)]
pub struct XSubscriber {
    pub(crate) handle: Handle,
    pub(crate) receiver: Receiver,
}

impl Publisher {
    /// A socket with the given options, and no endpoint yet.
    pub fn with_options(options: Options) -> Result<Self, Error> {
        Ok(Self { sender: Sender::new(&options), handle: Handle::new(SocketType::Pub, options)? })
    }

    socket_calls!(handle);
    publish_calls!();

    /// Turns the socket into a handle that can be cloned, for many threads and tasks to send on.
    pub fn into_shared(self) -> SharedPublisher {
        SharedPublisher::new(self)
    }
}

impl Subscriber {
    /// A socket with the given options, and no endpoint yet.
    pub fn with_options(options: Options) -> Result<Self, Error> {
        Ok(Self { handle: Handle::new(SocketType::Sub, options)?, receiver: Receiver::default() })
    }

    socket_calls!(handle);
    subscribe_calls!();
    receive_calls!(Received);
}

impl XPublisher {
    /// A socket with the given options, and no endpoint yet.
    pub fn with_options(options: Options) -> Result<Self, Error> {
        Ok(Self {
            sender: Sender::new(&options),
            handle: Handle::new(SocketType::XPub, options)?,
            receiver: Receiver::default(),
        })
    }

    socket_calls!(handle);
    publish_calls!();
    receive_calls!(Upstream);
}

impl XSubscriber {
    /// A socket with the given options, and no endpoint yet.
    pub fn with_options(options: Options) -> Result<Self, Error> {
        Ok(Self { handle: Handle::new(SocketType::XSub, options)?, receiver: Receiver::default() })
    }

    socket_calls!(handle);
    subscribe_calls!();
    receive_calls!(Received);

    /// Sends a message to every publisher, also those that it is still dialling. Only an XPUB shows
    /// it. It never waits: a full queue drops the message and reports the gap.
    ///
    /// As in ZeroMQ, a message of one part that starts with the byte 1 or 0 subscribes to the rest
    /// or unsubscribes from it.
    pub fn send(&mut self, message: impl Payload) -> Result<(), Error> {
        let size = Size::of(&message);
        check_size(size, self.handle.lock()?.options())?;
        let mut frames = vec![0; size.framed];
        size.frame(&message, &mut frames);
        match frame::take_message(&mut &frames[..]).and_then(Command::from_message) {
            Some(Command::Subscribe(prefix)) => self.subscribe(prefix),
            Some(Command::Cancel(prefix)) => self.unsubscribe(prefix),
            _ => self.handle.submit(|driver| {
                driver.routing().send_upstream(&frames);
                Ok(())
            }),
        }
    }
}
