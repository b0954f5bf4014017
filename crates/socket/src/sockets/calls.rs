//! The calls that several socket types share. They are macros rather than traits so that programs
//! import nothing to use them, and each type's page lists them all.

macro_rules! socket_calls {
    ($($handle:ident).+) => {
        /// A socket with the default options, and no endpoint yet.
        pub fn new() -> Result<Self, Error> {
            Self::with_options(Options::new())
        }

        /// Accepts peers at an [`Endpoint`], and returns it with its wildcards filled in.
        /// For multicast this is the same as [`Self::connect`].
        pub fn bind(&self, endpoint: impl AsRef<str>) -> Result<Endpoint, Error> {
            self.$($handle).+.bind(endpoint.as_ref())
        }

        /// Connects to an [`Endpoint`] in the background, and again whenever the connection ends,
        /// so either side may start first. Connecting to the same endpoint twice changes nothing.
        pub fn connect(&self, endpoint: impl AsRef<str>) -> Result<(), Error> {
            let endpoint = endpoint.as_ref().parse()?;
            self.$($handle).+.connect(&endpoint)
        }

        /// Undoes a connect, or a bind given the endpoint that it returned, and drops that
        /// endpoint's peers at once. What is still queued for them counts as lost.
        pub fn detach(&self, endpoint: impl AsRef<str>) -> Result<(), Error> {
            let endpoint = endpoint.as_ref().parse()?;
            self.$($handle).+.lock()?.core.detach(&endpoint)
        }

        /// Starts watching the socket's events. Call it before binding or connecting to see them all.
        pub fn monitor(&self) -> Result<Monitor, Error> {
            Ok($crate::Monitor::of(&mut self.$($handle).+.lock()?))
        }

        /// A descriptor for the program's own event loop. It becomes readable when the socket may
        /// have something to receive, or room to send. Then call `try_recv` until that returns
        /// nothing, and repeat any `try_send` that has failed. Never read from the descriptor.
        ///
        /// From the first call on, the background thread does the socket's waiting.
        pub fn descriptor(&self) -> Result<std::os::fd::BorrowedFd<'_>, Error> {
            self.$($handle).+.lock()?.signals_own_reads = true;
            self.$($handle).+.shared.readiness()
        }

        /// The counters of the socket and of each peer.
        pub fn stats(&self) -> Result<Stats, Error> {
            Ok(self.$($handle).+.lock()?.core.stats())
        }

        /// Delivers what is queued for as long as that makes progress ([`Options::linger`]), and
        /// says what was left. A multicast publisher also stays for a second after its last packet,
        /// for repairs.
        pub fn close(mut self) -> Result<Closed, Error> {
            self.$($handle).+.close()
        }

        /// Like [`Self::close`], on any executor. If it is cancelled, closing goes on in the background.
        pub async fn close_async(mut self) -> Result<Closed, Error> {
            self.$($handle).+.close_async().await
        }
    };
}

macro_rules! publish_calls {
    () => {
        /// Sends a message to each subscriber with a prefix that its first part starts with.
        ///
        /// It waits only under [`Overflow::Block`](crate::Overflow::Block), while the queue of such
        /// a subscriber is full.
        #[inline]
        pub fn send(&mut self, message: impl Payload) -> Result<(), Error> {
            self.sender.send(&mut self.handle, message, None)
        }

        /// Like [`Self::send`], but fails with [`Error::Timeout`], having sent to nobody.
        #[inline]
        pub fn send_timeout(
            &mut self,
            message: impl Payload,
            timeout: Duration,
        ) -> Result<(), Error> {
            self.sender.send(&mut self.handle, message, Some(timeout))
        }

        /// Like [`Self::send`], but fails with [`Error::Full`] instead of waiting.
        #[inline]
        pub fn try_send(&mut self, message: impl Payload) -> Result<(), Error> {
            match self.send_timeout(message, Duration::ZERO) {
                Err(Error::Timeout) => Err(Error::Full),
                result => result,
            }
        }

        /// Like [`Self::send`], on any executor. Cancel-safe: a cancelled send has sent to nobody.
        #[inline(always)]
        pub fn send_async(
            &mut self,
            message: impl Payload,
        ) -> impl Future<Output = Result<(), Error>> {
            self.sender.send_async(&mut self.handle, message)
        }

        /// Lends a buffer of `len` bytes. Fill it, [freeze](crate::Loan::freeze) it, and send it as a message's last
        /// part. Subscribers on this host then read that very memory, and the others get it over their connections.
        /// It never waits.
        ///
        /// ```
        /// # let mut publisher = fanwire_socket::Publisher::new()?;
        /// let mut frame = publisher.loan(1920 * 1080)?;
        /// frame.fill(128);
        /// publisher.send(("camera", frame.freeze()))?;
        /// # Ok::<(), fanwire_socket::Error>(())
        /// ```
        pub fn loan(&self, len: usize) -> Result<$crate::Loan, Error> {
            self.handle.shared.loan(len)
        }

        /// Waits until `count` connected subscribers want `topic`, so that the next message on it
        /// reaches them. With an empty topic, any subscription counts. [`Duration::MAX`] waits
        /// for ever. On multicast, libzmq cannot be seen, and a prefix of more than 240 bytes counts
        /// only for the empty topic. A proxy counts as one subscriber, and with failover the one in
        /// use must be among them.
        pub fn wait_for_subscribers(
            &mut self,
            topic: impl AsRef<[u8]>,
            count: usize,
            timeout: Duration,
        ) -> Result<(), Error> {
            self.handle.block(Some(timeout), |driver| {
                driver.routing().has_subscribers(topic.as_ref(), count).then_some(())
            })
        }

        /// Like [`Self::wait_for_subscribers`] with no timeout, on any executor. Cancel-safe.
        pub async fn wait_for_subscribers_async(
            &mut self,
            topic: impl AsRef<[u8]>,
            count: usize,
        ) -> Result<(), Error> {
            let topic = topic.as_ref();
            self.handle
                .until(|driver| driver.routing().has_subscribers(topic, count).then_some(()))
                .await
        }

        /// For [`poll`](crate::poll): ready when no subscriber's queue is full, or the policy never waits.
        pub fn writable(&mut self) -> PollItem<'_> {
            PollItem::writable(&mut self.handle)
        }
    };
}

macro_rules! subscribe_calls {
    () => {
        /// Asks for the messages whose first part starts with `prefix`; the empty prefix asks for
        /// all. Subscriptions are counted, and survive reconnects.
        pub fn subscribe(&mut self, prefix: impl AsRef<[u8]>) -> Result<(), Error> {
            self.handle.submit(|driver| {
                driver.routing().subscribe(SubscriptionChange::Subscribe(prefix.as_ref()))
            })
        }

        /// Undoes one [`Self::subscribe`]. Messages that no longer match are not delivered, even
        /// if they have arrived already.
        pub fn unsubscribe(&mut self, prefix: impl AsRef<[u8]>) -> Result<(), Error> {
            self.receiver.mark_stale();
            self.handle.submit(|driver| {
                driver.routing().subscribe(SubscriptionChange::Cancel(prefix.as_ref()))
            })
        }
    };
}

macro_rules! receive_calls {
    ($output:ident) => {
        /// Waits for what comes next, and lends it until the next call.
        #[inline(always)]
        pub fn recv(&mut self) -> Result<$output<'_>, Error> {
            self.receiver.fill(&mut self.handle, None)?;
            Ok(self.receiver.take().into())
        }

        /// Like [`Self::recv`], but fails with [`Error::Timeout`].
        #[inline(always)]
        pub fn recv_timeout(&mut self, timeout: Duration) -> Result<$output<'_>, Error> {
            self.receiver.fill(&mut self.handle, Some(timeout))?;
            Ok(self.receiver.take().into())
        }

        /// Like [`Self::recv`], but returns `None` instead of waiting.
        #[inline(always)]
        pub fn try_recv(&mut self) -> Result<Option<$output<'_>>, Error> {
            Ok(self.receiver.try_fill(&mut self.handle)?.then(|| self.receiver.take().into()))
        }

        /// Like [`Self::recv`], on any executor. Cancel-safe: a cancelled receive has taken nothing.
        #[inline(always)]
        pub fn recv_async(&mut self) -> impl Future<Output = Result<$output<'_>, Error>> {
            self.receiver.recv_async(&mut self.handle)
        }

        /// For [`poll`](crate::poll): ready when a receive would not wait.
        pub fn readable(&mut self) -> PollItem<'_> {
            PollItem::readable(&mut self.handle, &mut self.receiver)
        }
    };
}
