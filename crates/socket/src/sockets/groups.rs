//! RADIO and DISH, which are ZeroMQ's newer publish-subscribe (its RFC 48).

use std::time::Duration;

use fanwire_engine::SubscriptionChange;
use fanwire_zmtp::SocketType;

use crate::handle::{Handle, Receiver, Sender};
use crate::poll::PollItem;
use crate::{Closed, Endpoint, Error, Monitor, Options, Part, Received, Stats};

/// The most bytes in a group's name.
const MAX_GROUP: usize = 255;

/// Sends each message to the dishes that have joined its group. A group is matched whole, and not as a prefix.
///
/// On connections it is like a [`Publisher`](crate::Publisher): it has the same queues and overflow policies, and a
/// Fanwire dish is told of each loss by a gap. It can also connect to `udp://`, where every message is sent as one
/// datagram and **may be lost without a word**.
///
/// ```
/// # use std::time::Duration;
/// # use fanwire_socket::{Dish, Radio, Received};
/// let (mut radio, mut dish) = (Radio::new()?, Dish::new()?);
/// dish.join("weather")?;
/// dish.connect(radio.bind("tcp://127.0.0.1:*")?)?;
/// radio.wait_for_dishes("weather", 1, Duration::from_secs(5))?;
/// radio.send("weather", "rain")?;
/// if let Received::Message(message) = dish.recv()? {
///     assert_eq!((message.first(), message.part(1)), (&b"weather"[..], Some(&b"rain"[..])));
/// }
/// # Ok::<(), fanwire_socket::Error>(())
/// ```
#[derive(Debug)]
pub struct Radio {
    handle: Handle,
    sender: Sender,
}

/// Receives the groups that it has joined from radios. A message's first part is its group, and its second the body.
///
/// It can also bind `udp://`, where it gets no gaps.
#[derive(Debug)]
pub struct Dish {
    handle: Handle,
    receiver: Receiver,
}

impl Radio {
    /// A socket with the given options, and no endpoint yet.
    pub fn with_options(options: Options) -> Result<Self, Error> {
        Ok(Self { sender: Sender::new(&options), handle: Handle::new(SocketType::Radio, options)? })
    }

    socket_calls!(handle);

    /// Sends a message to a group, whose name has at most 255 bytes. It waits only under
    /// [`Overflow::Block`](crate::Overflow::Block).
    #[inline]
    pub fn send(&mut self, group: impl AsRef<[u8]>, body: impl Part) -> Result<(), Error> {
        self.sender.send(&mut self.handle, (checked(group.as_ref())?, body), None)
    }

    /// Like [`Self::send`], but fails with [`Error::Timeout`], having sent nothing.
    #[inline]
    pub fn send_timeout(
        &mut self,
        group: impl AsRef<[u8]>,
        body: impl Part,
        timeout: Duration,
    ) -> Result<(), Error> {
        self.sender.send(&mut self.handle, (checked(group.as_ref())?, body), Some(timeout))
    }

    /// Like [`Self::send`], but fails with [`Error::Full`] instead of waiting.
    #[inline]
    pub fn try_send(&mut self, group: impl AsRef<[u8]>, body: impl Part) -> Result<(), Error> {
        match self.send_timeout(group, body, Duration::ZERO) {
            Err(Error::Timeout) => Err(Error::Full),
            result => result,
        }
    }

    /// Like [`Self::send`], on any executor. Cancel-safe: a cancelled send has sent nothing.
    pub async fn send_async(
        &mut self,
        group: impl AsRef<[u8]>,
        body: impl Part,
    ) -> Result<(), Error> {
        self.sender.send_async(&mut self.handle, (checked(group.as_ref())?, body)).await
    }

    /// Waits until `count` dishes on connections have joined a group. Those on `udp://` cannot be seen.
    pub fn wait_for_dishes(
        &mut self,
        group: impl AsRef<[u8]>,
        count: usize,
        timeout: Duration,
    ) -> Result<(), Error> {
        let group = checked(group.as_ref())?;
        self.handle.block(Some(timeout), |driver| {
            driver.routing().has_subscribers(group, count).then_some(())
        })
    }
}

impl Dish {
    /// A socket with the given options, and no endpoint yet.
    pub fn with_options(options: Options) -> Result<Self, Error> {
        Ok(Self { handle: Handle::new(SocketType::Dish, options)?, receiver: Receiver::default() })
    }

    socket_calls!(handle);

    /// Asks for the messages of a group. Joins are counted, and survive reconnects.
    pub fn join(&mut self, group: impl AsRef<[u8]>) -> Result<(), Error> {
        let change = SubscriptionChange::Subscribe(checked(group.as_ref())?);
        self.handle.submit(|driver| driver.routing().subscribe(change))
    }

    /// Undoes one [`Self::join`]. After the last, the group's messages are not delivered, even if they have arrived.
    pub fn leave(&mut self, group: impl AsRef<[u8]>) -> Result<(), Error> {
        self.receiver.mark_stale();
        self.handle
            .submit(|driver| driver.routing().subscribe(SubscriptionChange::Cancel(group.as_ref())))
    }

    receive_calls!(Received);
}

#[inline]
fn checked(group: &[u8]) -> Result<&[u8], Error> {
    Error::check_limit("the group's name in bytes", group.len(), MAX_GROUP).map(|()| group)
}
