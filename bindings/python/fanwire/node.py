"""Nodes, which exchange named topics with no addresses."""

from __future__ import annotations

import asyncio
import threading
import time
import weakref
from collections.abc import Callable, Iterable
from functools import partial
from typing import TYPE_CHECKING, Any, Self, Unpack

from fanwire import _core, serving
from fanwire._callbacks import CallbackThread
from fanwire._core import Call, Position, TopicMessage
from fanwire._inbox import Inbox, checked, log_gap
from fanwire._lifetime import Resource
from fanwire._requests import PAUSE, Headers, Replies, RequestToAll, reply, reply_async
from fanwire._waiting import retry, send_each, send_later
from fanwire.monitor import Monitor
from fanwire.options import NodeOptions, NodeOverflow, Path
from fanwire.records import NodeStats, TopicGap
from fanwire.serving import Handler

if TYPE_CHECKING:
    from fanwire._core import _Part

LINGER = 1.0
REQUEST_TIMEOUT = 5.0


class Receiver(_core.Receiver, Inbox[TopicMessage[bytes], TopicMessage[memoryview]]):
    """Messages from `Node.receiver`, in order for each publisher and topic.

    Once its node is closed or its subscription withdrawn, it gives what it has and then ends.
    """

    _on_gap: Callable[[TopicGap], object]
    _node: Node

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class TopicHandle(_core.TopicHandle):
    """A registered topic, from `Node.topic_handle`. Its calls save the look-up by name.

    After `unregister_pub` they raise `NotRegistered`, until the topic is registered again.
    """

    _node: Node

    async def publish_async(
        self, value: _Part, *, headers: Headers | None = None, timeout: float | None = None
    ) -> None:
        """Like `Node.publish_async`."""
        if not self._publish_now(value, headers):
            await send_later(partial(self.publish, value, headers=headers, timeout=0), timeout)

    def __repr__(self) -> str:
        return f"TopicHandle({self.name!r})"


class Node(_core.Node, Resource[NodeStats]):
    """A member of a cluster. Any thread can use it, and it gets its own topics too.

    With only a `cluster`, it finds the others on the host's subnets, and is open to them all
    unless it has a key. With `broker` or `zookeeper`, it meets them at brokers, and the
    name is optional. Nothing has to start first.

    Unless it is given its own, it takes the key and the cluster's location (brokers, ZooKeeper and
    seeds) from variables such as `FANWIRE_KEY_FILE`, or from the file that `FANWIRE_CONFIG` names.
    """

    def __init__(self, cluster: str | None = None, **options: Unpack[NodeOptions]) -> None:
        self._start(cluster, None, options)

    @classmethod
    def from_config(
        cls, path: Path, *, cluster: str | None = None, **options: Unpack[NodeOptions]
    ) -> Self:
        """A node with the settings of a TOML file.

        The `FANWIRE_*` variables win over those, and the arguments over both.
        """
        node = cls.__new__(cls)
        node._start(cluster, path, options)
        return node

    @classmethod
    def from_env(cls, *, cluster: str | None = None, **options: Unpack[NodeOptions]) -> Self:
        """Like `from_config`, with the file that `FANWIRE_CONFIG` names, or none."""
        return cls.from_config("", cluster=cluster, **options)

    def topic_handle(self, topic: str) -> TopicHandle:
        """A handle that publishes on a registered topic. Like a receiver, it keeps its node."""
        handle = TopicHandle(self, topic)
        handle._node = self
        return handle

    def notify(
        self,
        topic: str,
        callback: Callable[[TopicMessage[bytes]], object],
        *,
        prefix: bool = False,
        pattern: bool = False,
        worker_group: str | None = None,
        on_gap: Callable[[TopicGap], object] = log_gap,
        overflow: NodeOverflow | None = None,
        queue_bytes: int | None = None,
    ) -> None:
        """Subscribe, and have `callback` called with each message and `on_gap` with each gap.

        They run one call at a time, on a thread of their own, which keeps the node open. An
        exception is logged, and delivery goes on. In a `worker_group`, a message is finished when
        its call ends. The other options are as for `receiver`.
        """
        thread = CallbackThread(topic, callback, on_gap)
        receiver = self._new_receiver(thread.on_gap)
        options = {"overflow": overflow, "queue_bytes": queue_bytes}
        receiver._open(self, topic, (prefix, pattern), worker_group, options)
        thread.begin(receiver)
        self._callback_threads.add(thread)

    def receiver(
        self,
        topic: str,
        *,
        prefix: bool = False,
        pattern: bool = False,
        worker_group: str | None = None,
        on_gap: Callable[[TopicGap], object] = log_gap,
        overflow: NodeOverflow | None = None,
        queue_bytes: int | None = None,
    ) -> Receiver:
        """Subscribe to `topic`, and return its messages for the program to read.

        With `prefix`, it gets all topics that start so. With `pattern`, `*` stands for one segment
        of a topic and `**` for any number, as in `px.*.NYSE`.

        Where messages are missing, the receiving call first calls `on_gap`, which by default logs
        a warning. `overflow` and `queue_bytes` are for this queue alone, and default to the node's.

        In a `worker_group`, each message goes to one member. It is finished at `done()` or the next
        receive, and goes to another member if this one ends before that.
        """
        receiver = self._new_receiver(checked(on_gap))
        options = {"overflow": overflow, "queue_bytes": queue_bytes}
        receiver._open(self, topic, (prefix, pattern), worker_group, options)
        return receiver

    def catch_up(
        self,
        topic: str | Iterable[str],
        start: Position,
        *,
        prefix: bool = False,
        pattern: bool = False,
        on_gap: Callable[[TopicGap], object] = log_gap,
        overflow: NodeOverflow | None = None,
        queue_bytes: int | None = None,
    ) -> Receiver:
        """Like `receiver` for one topic or several, but start at a position in the past.

        It gets what it has missed from the cluster's recorders and publishers, and passes into the
        live stream with no hole and no duplicate. `Receiver.position` says how far it has got.
        """
        topics = [topic] if isinstance(topic, str) else list(topic)
        receiver = self._new_receiver(checked(on_gap))
        options = {"overflow": overflow, "queue_bytes": queue_bytes}
        receiver._catch_up(self, topics, (prefix, pattern), start, options)
        return receiver

    def default_receiver(self, *, on_gap: Callable[[TopicGap], object] = log_gap) -> Receiver:
        """Like `receiver`, for the messages of `register_sub` that nothing else takes."""
        receiver = self._new_receiver(checked(on_gap))
        receiver._open(self, None, (False, False), None, {})
        return receiver

    def serve(self, topic: str, handler: Handler, *, concurrency: int = 1) -> None:
        """Answer the requests on `topic` with what `handler` returns, until `stop_serving`.

        It gets a message, and returns a value, `None` for an empty one, or a `Reply`. If it raises,
        the caller gets a `HandlerError`. A plain function runs on a thread of its own, and an
        `async` one as a task of the running loop. Up to `concurrency` calls run at once.
        """
        self._callback_threads.update(serving.start(self, topic, handler, concurrency))

    def request(
        self,
        topic: str,
        value: _Part = b"",
        timeout: float | None = REQUEST_TIMEOUT,
        *,
        headers: Headers | None = None,
        retries: int = 0,
        server: str | None = None,
    ) -> TopicMessage[bytes]:
        """Send a request to one of a topic's servers, or to the `server` with this id, and wait.

        It raises `NoServer`, `HandlerError`, `ServerGone` or `Timeout`. The request is run at most
        once, unless `retries` lets it be sent again to replace a server that is gone.
        """
        return reply(Call(self, topic, value, timeout, retries, headers, server))

    async def request_async(
        self,
        topic: str,
        value: _Part = b"",
        timeout: float | None = REQUEST_TIMEOUT,
        *,
        headers: Headers | None = None,
        retries: int = 0,
        server: str | None = None,
    ) -> TopicMessage[bytes]:
        """Like `request`. If it is cancelled, the request may still be run."""
        return await reply_async(Call(self, topic, value, timeout, retries, headers, server))

    def request_all(
        self,
        topic: str,
        value: _Part = b"",
        timeout: float | None = REQUEST_TIMEOUT,
        *,
        headers: Headers | None = None,
    ) -> Replies:
        """Send a request to every node that serves `topic`. Return each one's reply or error, by id.

        It raises `NoServer` if there is none.
        """
        request = RequestToAll(self, topic, timeout)
        while not request.has_servers():
            time.sleep(PAUSE)
        for server, call in request.start(value, headers):
            with request.noting_failure(server):
                request.replies[server] = reply(call)
        return request.replies

    async def request_all_async(
        self,
        topic: str,
        value: _Part = b"",
        timeout: float | None = REQUEST_TIMEOUT,
        *,
        headers: Headers | None = None,
    ) -> Replies:
        """Like `request_all`."""
        request = RequestToAll(self, topic, timeout)
        while not request.has_servers():
            await asyncio.sleep(PAUSE)
        for server, call in request.start(value, headers):
            with request.noting_failure(server):
                request.replies[server] = await reply_async(call)
        return request.replies

    async def wait_for_servers_async(
        self, topic: str, count: int = 1, *, timeout: float | None = None
    ) -> list[str]:
        """Like `wait_for_servers`."""
        return await retry(lambda: self.wait_for_servers(topic, count, timeout=0), timeout)

    async def publish_async(
        self,
        topic: str,
        value: _Part,
        *,
        headers: Headers | None = None,
        timeout: float | None = None,
    ) -> None:
        """Like `publish`. A call that is cancelled has published nothing."""
        if not self._publish_now(topic, value, headers):
            publish = partial(self.publish, topic, value, headers=headers, timeout=0)
            await send_later(publish, timeout)

    async def publish_many_async(
        self, pairs: Iterable[tuple[str, _Part]], *, timeout: float | None = None
    ) -> None:
        """Like `publish_many`. If it is cancelled, the `CancelledError` has `sent` too."""
        await send_each(
            pairs,
            self._publish_pair_now,
            lambda pair: self.publish_many([pair], timeout=0),
            timeout,
        )

    async def wait_for_subscribers_async(
        self, topic: str, count: int = 1, *, timeout: float | None = None
    ) -> None:
        """Like `wait_for_subscribers`."""
        await retry(lambda: self.wait_for_subscribers(topic, count, timeout=0), timeout)

    async def wait_for_snapshot_async(self, *, timeout: float | None = None) -> None:
        """Like `wait_for_snapshot`."""
        await retry(lambda: self.wait_for_snapshot(timeout=0), timeout)

    def monitor(self) -> Monitor:
        """Start watching: first a `joined` event for each member, and then whatever happens."""
        return Monitor(self._monitor(), self)

    def monitor_topics(
        self, topic: str | None = None, *, prefix: bool = False, pattern: bool = False
    ) -> Monitor:
        """Start watching all topics, or those that match, as nodes begin and cease to publish them.

        The events are of the kinds `topic_added`, first for each present topic, and `topic_removed`.
        """
        kind = (True, False) if topic is None else (prefix, pattern)
        return Monitor(self._monitor_topics(topic or "", kind), self)

    def close(self) -> NodeStats:
        """Deliver what is left, to subscribers and to callbacks, and return the final counters.

        Each gets as long as it makes progress. Any thread can call this, and again.
        """
        stats = super().close()
        # A callback that waited for another could be waiting for itself.
        if not isinstance(threading.current_thread(), CallbackThread):
            for thread in list(self._callback_threads):
                thread.finish(self._linger)
        return stats

    def _start(self, cluster: str | None, config: Path | None, options: NodeOptions) -> None:
        self._callback_threads: weakref.WeakSet[CallbackThread[Any]] = weakref.WeakSet()
        self._linger = options.get("linger", LINGER)
        self._open(cluster, config, options)
        self._opened()

    def _new_receiver(self, on_gap: Callable[[TopicGap], object]) -> Receiver:
        receiver = Receiver()
        receiver._on_gap = on_gap
        receiver._node = self
        return receiver

    def _undelivered(self, outcome: NodeStats) -> dict[str, int]:
        return {"messages undelivered": outcome.unconfirmed}
