"""Waiting for replies."""

import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, TypeAlias

from fanwire._core import Call, Node, TopicMessage
from fanwire._waiting import until
from fanwire.errors import Error, HandlerError, NoServer, ServerGone, Timeout, UsageError

if TYPE_CHECKING:
    from fanwire._core import _Part

Headers: TypeAlias = Mapping[str, str | bytes]
Replies: TypeAlias = dict[str, TopicMessage[bytes] | Error]

# A request to all looks this often whether the servers are known.
PAUSE = 0.005
FAILURES = (HandlerError, NoServer, ServerGone, Timeout, UsageError)


def reply(call: Call) -> TopicMessage[bytes]:
    try:
        return call.wait()
    finally:
        call.forget()


async def reply_async(call: Call) -> TopicMessage[bytes]:
    try:
        outcome = call.poll()
        return await until(call.readiness, call.poll, None) if outcome is None else outcome
    finally:
        call.forget()


class RequestToAll:
    """Finds the servers of a topic, and collects each one's reply or error."""

    def __init__(self, node: Node, topic: str, timeout: float | None) -> None:
        self._node = node
        self._topic = topic
        self._timeout = timeout
        self._began = time.monotonic()
        self._servers: list[str] | None = None
        self.replies: Replies = {}

    def has_servers(self) -> bool:
        waited = time.monotonic() - self._began
        self._servers = self._node._servers_for_all(self._topic, self._timeout, waited)
        return self._servers is not None

    def start(self, value: "_Part", headers: Headers | None) -> list[tuple[str, Call]]:
        waited = time.monotonic() - self._began
        left = None if self._timeout is None else max(self._timeout - waited, 0)
        calls: list[tuple[str, Call]] = []
        for server in self._servers or ():
            try:
                calls.append(
                    (server, Call(self._node, self._topic, value, left, 0, headers, server))
                )
            except UsageError as error:
                # The calls that have been started may run, so their caller must get their replies.
                if not calls:
                    raise
                self.replies[server] = error
        return calls

    @contextmanager
    def noting_failure(self, server: str) -> Iterator[None]:
        try:
            yield
        except FAILURES as error:
            self.replies[server] = error
