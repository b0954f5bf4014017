//! The sockets that give each message to one peer: ZeroMQ's RFCs 28, 30 and 31.
//!
//! None of them drops a message for want of room. What is queued for a `connect` waits for its peer,
//! also through reconnects. What is queued for an accepted peer is lost with it, and counted.

use std::time::Duration;

use fanwire_engine::Announcements;
use fanwire_zmtp::SocketType;

use super::{AnySocket, Delivery};
use crate::handle::Buffers;

use crate::poll::PollItem;
use crate::{Closed, Endpoint, Error, Message, Monitor, Options, Part, Payload, RoutingId, Stats};

macro_rules! pattern {
    ($(#[$doc:meta])* $name:ident = $kind:ident { $($calls:tt)* }) => {
        $(#[$doc])*
        #[derive(Debug)]
        pub struct $name {
            any: AnySocket,
        }

        impl $name {
            /// A socket with the given options, and no endpoint yet.
            pub fn with_options(mut options: Options) -> Result<Self, Error> {
                if SocketType::$kind == SocketType::Stream {
                    options.0.engine.pattern.pipes.announcements = Announcements::of_stream();
                }
                Ok(Self { any: AnySocket::new(SocketType::$kind, options)? })
            }

            socket_calls!(any.handle);
            $($calls)*
        }
    };
}

macro_rules! deal_calls {
    () => {
        /// Sends a message to the next peer that has room, and waits while none has.
        #[inline]
        pub fn send(&mut self, message: impl Payload) -> Result<(), Error> {
            self.any.send(message, None)
        }

        /// Like [`Self::send`], but fails with [`Error::Timeout`], having sent nothing.
        #[inline]
        pub fn send_timeout(
            &mut self,
            message: impl Payload,
            timeout: Duration,
        ) -> Result<(), Error> {
            self.any.send(message, Some(timeout))
        }

        /// Like [`Self::send`], but fails with [`Error::Full`] instead of waiting.
        #[inline]
        pub fn try_send(&mut self, message: impl Payload) -> Result<(), Error> {
            unless_late(self.any.send(message, Some(Duration::ZERO)))?.ok_or(Error::Full)
        }

        /// Like [`Self::send`], on any executor. Cancel-safe: a cancelled send has sent nothing.
        pub async fn send_async(&mut self, message: impl Payload) -> Result<(), Error> {
            self.any.send_async(message).await
        }

        /// For [`poll`](crate::poll): ready when a peer has room.
        pub fn writable(&mut self) -> PollItem<'_> {
            PollItem::writable(&mut self.any.handle)
        }
    };
}

macro_rules! collect_calls {
    ($output:ty, $view:ident) => {
        /// Waits for the next message, from each peer in turn, and lends it until the next call.
        #[inline]
        pub fn recv(&mut self) -> Result<$output, Error> {
            self.any.recv(None).map($view)
        }

        /// Like [`Self::recv`], but fails with [`Error::Timeout`].
        #[inline]
        pub fn recv_timeout(&mut self, timeout: Duration) -> Result<$output, Error> {
            self.any.recv(Some(timeout)).map($view)
        }

        /// Like [`Self::recv`], but returns `None` instead of waiting.
        #[inline]
        pub fn try_recv(&mut self) -> Result<Option<$output>, Error> {
            unless_late(self.recv_timeout(Duration::ZERO))
        }

        /// Like [`Self::recv`], on any executor. Cancel-safe: a cancelled receive has taken nothing.
        pub async fn recv_async(&mut self) -> Result<$output, Error> {
            self.any.recv_async().await.map($view)
        }

        /// For [`poll`](crate::poll): ready when something has come. Take it with [`Self::try_recv`].
        pub fn readable(&mut self) -> PollItem<'_> {
            PollItem::readable(&mut self.any.handle, &mut self.any.receiver)
        }
    };
}

pattern! {
    /// Talks both ways with one other pair, and turns any second one away: ZeroMQ's PAIR.
    Pair = Pair {
        deal_calls!();
        collect_calls!(Message<'_>, bare);
    }
}

pattern! {
    /// Shares messages out among pullers, each to one: ZeroMQ's PUSH.
    Pusher = Push {
        deal_calls!();
    }
}

pattern! {
    /// Receives from pushers: ZeroMQ's PULL.
    Puller = Pull {
        collect_calls!(Message<'_>, bare);
    }
}

pattern! {
    /// Sends a request to its next replier or router, and then receives that one's reply: ZeroMQ's REQ.
    ///
    /// Any other order fails with [`Error::OutOfTurn`], also after a receive has timed out. To give up
    /// on a request, make a new socket, or use a [`Dealer`].
    Requester = Req {
        deal_calls!();
        collect_calls!(Message<'_>, bare);
    }
}

pattern! {
    /// Receives a request, and then replies to it: ZeroMQ's REP. Any other order fails with
    /// [`Error::OutOfTurn`].
    Replier = Rep {
        collect_calls!(Message<'_>, bare);

        /// Replies to the last request. It never waits: if that peer has gone or its queue is full, the
        /// reply is dropped, and counted as lost.
        pub fn send(&mut self, message: impl Payload) -> Result<(), Error> {
            self.any.send(message, None)
        }
    }
}

pattern! {
    /// Sends to its peers in turn and receives from all, in any order: ZeroMQ's DEALER.
    ///
    /// A replier expects an empty part before each request, and sends one before each reply.
    Dealer = Dealer {
        deal_calls!();
        collect_calls!(Message<'_>, bare);
    }
}

pattern! {
    /// Names the peer of each message that it receives or sends: ZeroMQ's ROUTER.
    ///
    /// A requester sends an empty part before each request, and expects one before each reply.
    Router = Router {
        collect_calls!((RoutingId, Message<'_>), named);

        /// Sends a message to one peer. It never waits, and fails with [`Error::Unroutable`] or
        /// [`Error::Full`] instead.
        pub fn send(&mut self, peer: impl AsRef<[u8]>, message: impl Payload) -> Result<(), Error> {
            self.any.send_to(peer.as_ref(), message, Buffers::Copy)
        }

        /// Like [`Self::send`], but waits while the peer's queue is full, and then fails with
        /// [`Error::Timeout`], having sent nothing. [`Duration::MAX`] waits for ever.
        pub fn send_timeout(
            &mut self,
            peer: impl AsRef<[u8]>,
            message: impl Payload,
            timeout: Duration,
        ) -> Result<(), Error> {
            self.any.send_to_within(peer.as_ref(), message, timeout)
        }

        /// Like [`Self::send_timeout`] with no timeout, on any executor. Cancel-safe: a cancelled
        /// send has sent nothing.
        pub async fn send_async(
            &mut self,
            peer: impl AsRef<[u8]>,
            message: impl Payload,
        ) -> Result<(), Error> {
            self.any.send_to_async(peer.as_ref(), message).await
        }
    }
}

pattern! {
    /// Exchanges plain bytes with TCP or Unix peers that do not speak ZMTP: ZeroMQ's STREAM.
    ///
    /// It receives them in pieces of any size. An empty piece says that the peer has come, or has gone.
    StreamSocket = Stream {
        collect_calls!((RoutingId, &[u8]), piece);

        /// Sends bytes to one peer, or with none closes its connection. It never waits, and fails with
        /// [`Error::Unroutable`] or [`Error::Full`] instead.
        pub fn send(&mut self, peer: impl AsRef<[u8]>, bytes: impl Part) -> Result<(), Error> {
            self.any.send_to(peer.as_ref(), bytes, Buffers::Copy)
        }
    }
}

#[inline]
fn bare((message, _): Delivery<'_>) -> Message<'_> {
    message
}

fn named((message, origin): Delivery<'_>) -> (RoutingId, Message<'_>) {
    (origin.map(|origin| origin.routing_id.clone()).unwrap_or_default(), message)
}

fn piece(delivery: Delivery<'_>) -> (RoutingId, &[u8]) {
    (named(delivery).0, delivery.0.first())
}

fn unless_late<T>(result: Result<T, Error>) -> Result<Option<T>, Error> {
    match result {
        Err(Error::Timeout) => Ok(None),
        result => result.map(Some),
    }
}
