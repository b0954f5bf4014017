//! The API of a node.

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use fanwire_node_proto::catch_up::Start;
use fanwire_node_proto::headers::trailer;
use fanwire_node_proto::topic::check_unreserved;
use fanwire_node_proto::{Core, make};
use fanwire_socket::{Error, Loan};
use fanwire_sys::process::{as_program, spawn_service};

use crate::delivery::{BusHandle, Input, Worker};
use crate::request::for_each_server;
use crate::runtime::{self, Runtime, poll_until, timeout_as_full};
use crate::{
    Delivery, HandlerError, Headers, NodeId, NodeInfo, NodeMonitor, NodeOptions, NodeStats,
    PendingReply, Position, Receiver, ReceiverOptions, Replies, RequestOptions, Server,
    TopicFilter, TopicHandle, TopicInfo, TopicMessage, TopicOptions,
};

/// A member of a cluster, which publishes and subscribes by topic and needs no addresses.
///
/// ```no_run
/// # use fanwire_node::{Delivery, Node};
/// let node = Node::join("fleet")?;
/// node.register_pub("battery")?;
/// node.notify("orders", |delivery| match delivery {
///     Delivery::Message(message) => println!("{:?}", message.value()),
///     Delivery::Gap(gap) => eprintln!("{gap}"),
/// })?;
/// node.publish("battery", "87%")?;
/// # Ok::<(), fanwire_socket::Error>(())
/// ```
///
/// A subscription gets what is published from the moment that it is made, also by publishers that are
/// found a little later, so nothing has to start first or sleep. A node gets its own topics too.
///
/// A node works the same in the mesh and with [brokers](NodeOptions::broker). Any thread can use a node, and its
/// clones are the same node. It closes when the last is dropped, which can block: in a task, call
/// [`Self::close_async`] first. If a panic drops the last, the others see it leave with
/// [`Reason::Failed`](fanwire_socket::Reason::Failed).
#[derive(Clone)]
pub struct Node {
    pub(crate) runtime: Arc<Runtime>,
    pub(crate) bus: BusHandle,
    _closer: Arc<Closer>,
}

/// Closes the node when its last clone is dropped.
struct Closer(Arc<Runtime>);

impl Node {
    /// Joins the cluster of this name on the host's subnets, with the default options. It returns at
    /// once, and finds the others meanwhile.
    ///
    /// Without [a key](NodeOptions::key), anyone on those networks can join, read and publish.
    pub fn join(cluster: &str) -> Result<Self, Error> {
        Self::with_options(NodeOptions::new(cluster)?)
    }

    /// Like [`Self::join`], with these options.
    pub fn with_options(options: NodeOptions) -> Result<Self, Error> {
        let runtime = runtime::start(&crate::config::inherit(options)?)?;
        Ok(Self {
            bus: runtime::bus_handle(&runtime),
            _closer: Arc::new(Closer(Arc::clone(&runtime))),
            runtime,
        })
    }

    /// Announces that this node publishes `topic`: 1 to 255 bytes with no control characters. Doing so
    /// again changes nothing.
    pub fn register_pub(&self, topic: &str) -> Result<(), Error> {
        check_unreserved(topic)?;
        self.runtime.publishing.register(topic, None)
    }

    /// Like [`Self::register_pub`], with values for late joiners or a multicast group.
    pub fn register_pub_with(&self, topic: &str, options: TopicOptions) -> Result<(), Error> {
        check_unreserved(topic)?;
        self.runtime.publishing.register(topic, Some(options))
    }

    /// Ends a topic. Its subscribers still get what has been published. Registering it again starts its
    /// numbers anew.
    pub fn unregister_pub(&self, topic: &str) -> Result<(), Error> {
        self.runtime.publishing.unregister(topic)
    }

    /// Sends a value to the topic's subscribers, or fails with [`Error::NotRegistered`]. It waits only
    /// under [`Overflow::Block`](fanwire_socket::Overflow::Block).
    #[inline]
    pub fn publish(&self, topic: &str, value: impl AsRef<[u8]>) -> Result<(), Error> {
        self.runtime.publishing.publish(topic, value.as_ref(), None)
    }

    /// Like [`Self::publish`], but fails with [`Error::Timeout`] rather than wait for longer.
    #[inline]
    pub fn publish_timeout(
        &self,
        topic: &str,
        value: impl AsRef<[u8]>,
        timeout: Duration,
    ) -> Result<(), Error> {
        self.runtime.publishing.publish(topic, value.as_ref(), Some(timeout))
    }

    /// Like [`Self::publish`], but fails with [`Error::Full`] rather than wait.
    #[inline]
    pub fn try_publish(&self, topic: &str, value: impl AsRef<[u8]>) -> Result<(), Error> {
        self.publish_timeout(topic, value, Duration::ZERO).map_err(timeout_as_full)
    }

    /// Like [`Self::publish`], on any executor. If it is cancelled, it has published nothing.
    pub async fn publish_async(&self, topic: &str, value: impl AsRef<[u8]>) -> Result<(), Error> {
        let value = value.as_ref();
        self.runtime
            .publishing
            .retry_async(|| self.publish_timeout(topic, value, Duration::ZERO))
            .await
    }

    /// Like [`Self::publish`], with [headers](Headers) beside the value. They count towards its size.
    pub fn publish_with_headers(
        &self,
        topic: &str,
        value: impl AsRef<[u8]>,
        headers: &Headers,
    ) -> Result<(), Error> {
        self.runtime.publishing.publish_with(topic, value.as_ref(), trailer(headers), None)
    }

    /// Like [`Self::publish_timeout`], with headers.
    pub fn publish_with_headers_timeout(
        &self,
        topic: &str,
        value: impl AsRef<[u8]>,
        headers: &Headers,
        timeout: Duration,
    ) -> Result<(), Error> {
        self.runtime.publishing.publish_with(topic, value.as_ref(), trailer(headers), Some(timeout))
    }

    /// Like [`Self::publish_async`], with headers.
    pub async fn publish_with_headers_async(
        &self,
        topic: &str,
        value: impl AsRef<[u8]>,
        headers: &Headers,
    ) -> Result<(), Error> {
        let value = value.as_ref();
        self.runtime
            .publishing
            .retry_async(|| {
                self.publish_with_headers_timeout(topic, value, headers, Duration::ZERO)
            })
            .await
    }

    /// Lends a buffer of `len` bytes. Fill it, [freeze](Loan::freeze) it, and publish it. Subscribers on this host then
    /// read that very memory, and the others get it over their connections. It never waits. A loan that gets headers is frozen by
    /// [`freeze_with_headers`](crate::freeze_with_headers).
    ///
    /// ```no_run
    /// # let node = fanwire_node::Node::join("fleet")?;
    /// let mut frame = node.loan(1920 * 1080)?;
    /// frame.fill(128);
    /// node.publish("camera", frame.freeze())?;
    /// # Ok::<(), fanwire_socket::Error>(())
    /// ```
    pub fn loan(&self, len: usize) -> Result<Loan, Error> {
        self.runtime.publishing.loan(len)
    }

    /// A handle that publishes on a registered topic without looking it up by name, or
    /// [`Error::NotRegistered`].
    pub fn topic_handle(&self, topic: &str) -> Result<TopicHandle, Error> {
        let key = self.runtime.publishing.key(topic)?;
        Ok(TopicHandle { runtime: Arc::clone(&self.runtime), key, name: topic.into() })
    }

    /// Waits until `count` subscribers of a registered topic are connected, nodes, workers or plain sockets, or
    /// fails with [`Error::Timeout`].
    pub fn wait_for_subscribers(
        &self,
        topic: &str,
        count: usize,
        timeout: Duration,
    ) -> Result<(), Error> {
        self.runtime.publishing.wait_for_subscribers(topic, count, timeout)
    }

    /// Like [`Self::wait_for_subscribers`] with no timeout, on any executor.
    pub async fn wait_for_subscribers_async(&self, topic: &str, count: usize) -> Result<(), Error> {
        self.runtime
            .publishing
            .retry_async(|| self.wait_for_subscribers(topic, count, Duration::ZERO))
            .await
    }

    /// Subscribes to one topic, or to all with [a prefix](TopicFilter::prefix) or [a pattern](TopicFilter::pattern). Doing so again changes
    /// nothing. The messages wait for [`Self::default_receiver`], unless a callback or a receiver of their own
    /// takes them.
    pub fn register_sub(&self, topic: impl Into<TopicFilter>) -> Result<(), Error> {
        let filter = unreserved(topic)?;
        self.runtime.change_subscriptions(|core, now| core.subscribe(&filter, now))
    }

    /// Withdraws a subscription, or fails with [`Error::NotSubscribed`]. Its callbacks and receivers
    /// get what has arrived, and then end. Its workers leave their groups.
    pub fn unregister_sub(&self, topic: impl Into<TopicFilter>) -> Result<(), Error> {
        let filter = topic.into();
        check_unreserved(filter.as_str())?;
        let had_workers = self.bus.call(|bus| bus.stop_workers(&filter, Instant::now()))?;
        match self.runtime.change_subscriptions(|core, _| core.unsubscribe(&filter)) {
            Err(Error::NotSubscribed) if had_workers => Ok(()),
            outcome => outcome,
        }
    }

    /// Has `callback` called with each message and gap of a topic or prefix, starting with any that wait
    /// for [`Self::default_receiver`]. It subscribes, if that has not been done.
    ///
    /// A callback has a queue of its own, and runs on a thread that does no networking, one call at a
    /// time. If it panics, that is [an event](crate::NodeEvent::CallbackPanicked) and it is called again.
    /// One that holds a clone of the node keeps it open until [`Self::close`].
    pub fn notify(
        &self,
        topic: impl Into<TopicFilter>,
        callback: impl FnMut(Delivery) + Send + 'static,
    ) -> Result<(), Error> {
        self.notify_with(topic, ReceiverOptions::new(), callback)
    }

    /// Like [`Self::notify`], with settings for this callback's queue alone, or in a [worker group](ReceiverOptions::worker_group).
    pub fn notify_with(
        &self,
        topic: impl Into<TopicFilter>,
        options: ReceiverOptions,
        callback: impl FnMut(Delivery) + Send + 'static,
    ) -> Result<(), Error> {
        let receiver = self.receiver_with(topic, options)?;
        self.runtime.callbacks.spawn(receiver, Box::new(callback));
        Ok(())
    }

    /// The messages and gaps of all subscriptions that no callback or [`Self::receiver`] takes.
    /// If there are several such receivers, each message goes to one of them.
    pub fn default_receiver(&self) -> Result<Receiver, Error> {
        let reader = self.runtime.with_core(Core::general_reader)?;
        Ok(Receiver::new(Input::Queue(reader), self.runtime.waiter(), self.runtime.incarnation))
    }

    /// Like [`Self::notify`], but the program reads the queue itself. A subscription that was made only
    /// for the receiver ends with it.
    pub fn receiver(&self, topic: impl Into<TopicFilter>) -> Result<Receiver, Error> {
        self.receiver_with(topic, ReceiverOptions::new())
    }

    /// Like [`Self::receiver`], with settings for this receiver's queue alone, or in a [worker group](ReceiverOptions::worker_group).
    pub fn receiver_with(
        &self,
        topic: impl Into<TopicFilter>,
        options: ReceiverOptions,
    ) -> Result<Receiver, Error> {
        self.add_receiver(&unreserved(topic)?, options)
    }

    /// Like [`Self::receiver`], but it starts at a position in the past. It gets what it has missed from the cluster's
    /// recorders and publishers, and then passes into the live stream with no hole and no duplicate. It also asks the
    /// recorders whenever it falls behind. What nobody holds is a gap.
    ///
    /// ```no_run
    /// # use fanwire_node::{Node, Position};
    /// # let node = Node::join("fleet")?;
    /// let start = Position::load("orders.position")?.unwrap_or_else(Position::live);
    /// let mut orders = node.catch_up("orders", start)?;
    /// while let Ok(delivery) = orders.recv() {
    ///     println!("{delivery:?}");
    ///     orders.position().expect("it catches up").save("orders.position")?;
    /// }
    /// # Ok::<(), fanwire_socket::Error>(())
    /// ```
    pub fn catch_up(
        &self,
        topic: impl Into<TopicFilter>,
        start: Position,
    ) -> Result<Receiver, Error> {
        self.catch_up_with([topic], start, ReceiverOptions::new())
    }

    /// Like [`Self::catch_up`], for several topics or prefixes under one position. Each gets a queue of these settings,
    /// whose policy must not be [`LatestPerTopic`](fanwire_socket::Overflow::LatestPerTopic).
    pub fn catch_up_with(
        &self,
        topics: impl IntoIterator<Item: Into<TopicFilter>>,
        start: Position,
        options: ReceiverOptions,
    ) -> Result<Receiver, Error> {
        let filters = topics.into_iter().map(unreserved).collect::<Result<Vec<_>, _>>()?;
        self.add_catching_up(&filters, start.into_start()?, options)
    }

    pub(crate) fn add_catching_up(
        &self,
        filters: &[TopicFilter],
        start: Start,
        options: ReceiverOptions,
    ) -> Result<Receiver, Error> {
        if filters.is_empty() {
            return Err(Error::Config("a receiver needs at least one topic or prefix".into()));
        }
        if options.group()?.is_some() {
            return Err(Error::Config(
                "a receiver that catches up cannot be in a worker group".into(),
            ));
        }
        let catching_up =
            crate::runtime::start_catching_up(&self.runtime, filters, start, options)?;
        Ok(Receiver::new(
            Input::CatchingUp(Box::new(catching_up)),
            self.runtime.waiter(),
            self.runtime.incarnation,
        ))
    }

    pub(crate) fn add_receiver(
        &self,
        filter: &TopicFilter,
        options: ReceiverOptions,
    ) -> Result<Receiver, Error> {
        let input = if let Some(group) = options.group()? {
            // What the node itself has published so far must count as older than the worker.
            self.runtime.publishing.flush()?;
            let worker = self.bus.call(|bus| bus.add_worker(group, filter, Instant::now()))??;
            Input::Worker(Worker::new(self.bus.clone(), worker))
        } else {
            let add = |core: &mut Core, now| {
                core.add_queue(filter, options.apply(core.queue_config()), now)
            };
            Input::Queue(self.runtime.change_subscriptions(add)?)
        };
        Ok(Receiver::new(input, self.runtime.waiter(), self.runtime.incarnation))
    }

    /// Answers the requests on a topic with what `handler` returns, until [`Self::stop_serving`]. The topic has at most 250
    /// bytes, and has nothing to do with what is published under the same name.
    ///
    /// ```no_run
    /// # use std::time::Duration;
    /// # let node = fanwire_node::Node::join("fleet")?;
    /// node.serve("shout", |request| Ok(request.value().to_ascii_uppercase()))?;
    /// let reply = node.request("shout", "halt", Duration::from_secs(1))?;
    /// assert_eq!(reply.value(), b"HALT");
    /// # Ok::<(), fanwire_socket::Error>(())
    /// ```
    ///
    /// The handler runs on a thread of its own, one call at a time. Serve the topic again for each further thread. If the handler
    /// fails or panics, the caller gets an [`Error::Handler`].
    pub fn serve<R: AsRef<[u8]>>(
        &self,
        topic: &str,
        handler: impl FnMut(&TopicMessage) -> Result<R, HandlerError> + Send + 'static,
    ) -> Result<(), Error> {
        let (server, events) = (self.server(topic)?, Arc::clone(&self.runtime.events));
        Ok(spawn_service("fanwire-serve", move || as_program(|| server.run(handler, &events)))?)
    }

    /// Like [`Self::serve`], but the program takes the requests itself, also in a task, and answers each when it likes.
    pub fn server(&self, topic: &str) -> Result<Server, Error> {
        let id = runtime::add_server(&self.runtime, topic)?;
        Ok(Server::new(self.bus.clone(), id, self.runtime.waiter()))
    }

    /// Ends this node's servers of a topic, or fails with [`Error::NotSubscribed`]. Requests that they have not begun go to other nodes.
    pub fn stop_serving(&self, topic: &str) -> Result<(), Error> {
        let was_served = self.bus.call(|bus| bus.stop_serving(topic, Instant::now()))?;
        if was_served { Ok(()) } else { Err(Error::NotSubscribed) }
    }

    /// Sends a request to one of a topic's servers, and waits for the reply. The request is run at most once.
    ///
    /// It fails with [`Error::NoServer`] if the topic has no server for a second, with [`Error::Handler`] if the handler
    /// fails, with [`Error::ServerGone`] if the server dies, and with [`Error::Timeout`].
    pub fn request(
        &self,
        topic: &str,
        value: impl AsRef<[u8]>,
        timeout: Duration,
    ) -> Result<TopicMessage, Error> {
        self.start_request(topic, value, &RequestOptions::new(timeout))?.wait()
    }

    /// Like [`Self::request`], on any executor. If it is cancelled, the request may still be run.
    pub async fn request_async(
        &self,
        topic: &str,
        value: impl AsRef<[u8]>,
        timeout: Duration,
    ) -> Result<TopicMessage, Error> {
        self.start_request(topic, value, &RequestOptions::new(timeout))?.await
    }

    /// Like [`Self::request`] with these options, but it returns at once. A node can have 65,536 requests under way, with
    /// 64 MiB together, and beyond that this fails with [`Error::OverLimit`].
    pub fn start_request(
        &self,
        topic: &str,
        value: impl AsRef<[u8]>,
        options: &RequestOptions,
    ) -> Result<PendingReply, Error> {
        PendingReply::start(self.bus.clone(), topic, value.as_ref(), options)
    }

    /// Sends a request to every node that serves a topic, and waits for each one's reply or error. A new node first takes up to
    /// 300 ms of the timeout to find them all.
    pub fn request_all(
        &self,
        topic: &str,
        value: impl AsRef<[u8]>,
        options: &RequestOptions,
    ) -> Result<Replies, Error> {
        let start = Instant::now();
        let servers =
            poll_until(Duration::MAX, || for_each_server(&self.bus, topic, options, start))?;
        let pending = self.start_requests(topic, value.as_ref(), servers);
        Ok(pending
            .into_iter()
            .map(|(node, reply)| (node, reply.and_then(PendingReply::wait)))
            .collect())
    }

    /// Like [`Self::request_all`], on any executor.
    pub async fn request_all_async(
        &self,
        topic: &str,
        value: impl AsRef<[u8]>,
        options: &RequestOptions,
    ) -> Result<Replies, Error> {
        let (start, mut replies) = (Instant::now(), Vec::new());
        let find =
            || for_each_server(&self.bus, topic, options, start).transpose().ok_or(Error::Timeout);
        let servers = self.runtime.publishing.retry_async(find).await??;
        for (node, reply) in self.start_requests(topic, value.as_ref(), servers) {
            replies.push((node, async { reply?.await }.await));
        }
        Ok(replies)
    }

    fn start_requests(
        &self,
        topic: &str,
        value: &[u8],
        servers: Vec<(NodeId, RequestOptions)>,
    ) -> Vec<(NodeId, Result<PendingReply, Error>)> {
        servers
            .into_iter()
            .map(|(node, options)| (node, self.start_request(topic, value, &options)))
            .collect()
    }

    /// Waits until `count` nodes are known to serve a topic and returns all that are, or fails with [`Error::Timeout`].
    pub fn wait_for_servers(
        &self,
        topic: &str,
        count: usize,
        timeout: Duration,
    ) -> Result<Vec<NodeId>, Error> {
        poll_until(timeout, || {
            let (servers, _) = self.bus.call(|bus| bus.servers(topic, Instant::now()))??;
            Ok((servers.len() >= count).then_some(servers))
        })
    }

    /// Like [`Self::wait_for_servers`] with no timeout, on any executor.
    pub async fn wait_for_servers_async(
        &self,
        topic: &str,
        count: usize,
    ) -> Result<Vec<NodeId>, Error> {
        self.runtime
            .publishing
            .retry_async(|| self.wait_for_servers(topic, count, Duration::ZERO))
            .await
    }

    /// Waits until the node has met the publishers of all its subscriptions, and their kept values are in its
    /// queues, or fails with [`Error::Timeout`]. A receiver can then read its whole snapshot without waiting.
    pub fn wait_for_snapshot(&self, timeout: Duration) -> Result<(), Error> {
        self.runtime.wait_for_snapshot(timeout)
    }

    /// Like [`Self::wait_for_snapshot`] with no timeout, on any executor.
    pub async fn wait_for_snapshot_async(&self) -> Result<(), Error> {
        self.runtime.publishing.retry_async(|| self.wait_for_snapshot(Duration::ZERO)).await
    }

    /// This node's identifier.
    pub fn id(&self) -> NodeId {
        self.runtime.id
    }

    /// This node, as the others list it.
    pub fn info(&self) -> Result<NodeInfo, Error> {
        self.runtime.check_process()?;
        Ok(make::node_info(&self.runtime.own_member()))
    }

    /// The other members that are known now. With brokers, the first call of this or of [`Self::topics`]
    /// asks them for all members, and waits up to 1 s for the answer.
    pub fn peers(&self) -> Result<Vec<NodeInfo>, Error> {
        self.runtime.check_process()?;
        Ok(self.runtime.peers().iter().map(make::node_info).collect())
    }

    /// The topics of the known members and of this node, by name.
    pub fn topics(&self) -> Result<Vec<TopicInfo>, Error> {
        self.runtime.check_process()?;
        let mut members = self.runtime.peers();
        members.push(self.runtime.own_member());
        Ok(make::topic_infos(&members))
    }

    /// Starts watching who joins and leaves, and what goes wrong.
    pub fn monitor(&self) -> Result<NodeMonitor, Error> {
        self.runtime.check_process()?;
        self.runtime.follow_all_members();
        Ok(self.runtime.directory.monitor())
    }

    /// Starts watching the topics that a filter matches: first a [`TopicAdded`](crate::NodeEvent::TopicAdded) for each present one,
    /// and then those that come and go, on this node too. A topic that lives for only a moment may not be seen.
    pub fn monitor_topics(&self, topics: impl Into<TopicFilter>) -> Result<NodeMonitor, Error> {
        self.runtime.check_process()?;
        let filter = unreserved(topics)?;
        filter.check()?;
        self.runtime.follow_all_members();
        Ok(self.runtime.directory.monitor_topics(filter))
    }

    /// Returns the node's counters.
    pub fn stats(&self) -> Result<NodeStats, Error> {
        self.runtime.check_process()?;
        Ok(self.runtime.stats())
    }

    /// Finishes the requests and jobs that other threads have begun, for which the node can still be used. Then it
    /// waits until the subscribers have confirmed all messages, and leaves the cluster. Each wait ends once it has made no
    /// progress for [the linger time](NodeOptions::linger). The final counters say [what may not have arrived](NodeStats::unconfirmed).
    ///
    /// A node that has published stays until it is 300 ms old, or 600 ms if it has met nobody, so that its
    /// subscribers can find it. Callbacks get up to 1 s for what is in their queues, and then go on by themselves.
    pub fn close(&self) -> Result<NodeStats, Error> {
        self.runtime.check_process()?;
        Ok(self.runtime.close())
    }

    /// Like [`Self::close`], on any executor. If it is cancelled, closing goes on in the background.
    pub async fn close_async(&self) -> Result<NodeStats, Error> {
        self.runtime.check_process()?;
        let runtime = Arc::clone(&self.runtime);
        let (done, outcome) = flume::bounded(1);
        spawn_service("fanwire-close", move || drop(done.send(runtime.close())))?;
        outcome.recv_async().await.map_err(|_| Error::Closed)
    }
}

fn unreserved(topic: impl Into<TopicFilter>) -> Result<TopicFilter, Error> {
    let filter = topic.into();
    check_unreserved(filter.as_str())?;
    if filter.looks_like_pattern() {
        tracing::warn!(
            "{:?} is not given as a pattern, so its * matches only itself",
            filter.as_str()
        );
    }
    Ok(filter)
}

/// Like [`Loan::freeze`], for a value that is going to be published with these headers. It then needs no copy.
pub fn freeze_with_headers(loan: Loan, headers: &Headers) -> Bytes {
    loan.freeze_with(trailer(headers))
}

impl fmt::Debug for Node {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Node").field(&self.id()).finish()
    }
}

impl Drop for Closer {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.0.mark_failed();
        }
        // In a forked child, the parent's threads still hold the runtime, so nothing of it is closed.
        if self.0.check_process().is_err() {
            return;
        }
        let unsent = self.0.close().unconfirmed;
        if unsent > 0 {
            tracing::warn!("a node was closed with {unsent} messages unconfirmed");
        }
    }
}
