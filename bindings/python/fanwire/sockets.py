"""Publisher and subscriber sockets."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import partial
from typing import TYPE_CHECKING, Any, TypeAlias, Unpack

from fanwire import _core
from fanwire._inbox import Inbox, checked, log_gap
from fanwire._lifetime import Resource, witness
from fanwire._waiting import retry, send_later
from fanwire.monitor import Monitor
from fanwire.options import Options
from fanwire.records import Closed, Gap

if TYPE_CHECKING:
    from fanwire._core import _Part

Endpoints: TypeAlias = str | Iterable[str] | None


class Publisher(_core.Publisher, Resource[Closed]):
    """Sends each message to the subscribers that want it: ZeroMQ's PUB.

    `bind` and `connect` are each an endpoint or several, such as `tcp://*:5555` or
    `epgm://239.192.1.1:5555`. Sending needs no flush, and any thread can do it.
    """

    def __init__(
        self,
        *,
        bind: Endpoints = None,
        connect: Endpoints = None,
        **options: Unpack[Options],
    ) -> None:
        self._open(options)
        self._opened()
        _attach(self, bind, connect)

    async def send_async(
        self,
        first: _Part,
        /,
        *more: _Part,
        timeout: float | None = None,
        copy: bool = True,
        on_release: Callable[[], object] | None = None,
    ) -> None:
        """Like `send`. A call that is cancelled has sent nothing."""
        if on_release or not self._send_now(first, more, copy):
            send = partial(self.send, first, *more, timeout=0, copy=copy)
            await send_later(partial(send, on_release=on_release and witness(on_release)), timeout)

    async def wait_for_subscribers_async(
        self, topic: _Part | None = None, count: int = 1, *, timeout: float | None = None
    ) -> None:
        """Like `wait_for_subscribers`."""
        await retry(lambda: self.wait_for_subscribers(topic, count, timeout=0), timeout)

    def monitor(self) -> Monitor:
        """Start watching the socket's events. Bind or connect afterwards to see them all."""
        return Monitor(self._monitor(), self)

    def _undelivered(self, outcome: Closed) -> dict[str, int]:
        return {
            "messages undelivered": outcome.unsent,
            "bytes unconfirmed": outcome.unconfirmed_bytes,
        }


class Subscriber(
    _core.Subscriber, Resource[Closed], Inbox[tuple[bytes, ...], tuple[memoryview, ...]]
):
    """Receives what it has subscribed to, from all of its publishers: ZeroMQ's SUB.

    A message is a tuple of its parts. `subscribe` is a prefix or a list of them, and with none
    nothing comes. Where messages are missing, the receiving call first calls `on_gap`, which
    by default logs a warning. If that raises, the call does too, and loses nothing.
    """

    def __init__(
        self,
        *,
        bind: Endpoints = None,
        connect: Endpoints = None,
        subscribe: str | bytes | Iterable[str | bytes] | None = None,
        on_gap: Callable[[Gap], object] = log_gap,
        **options: Unpack[Options],
    ) -> None:
        self._on_gap = checked(on_gap)
        self._open(options)
        self._opened()
        for prefix in several(subscribe):
            self.subscribe(prefix)
        _attach(self, bind, connect)

    def monitor(self) -> Monitor:
        """Start watching the socket's events. Bind or connect afterwards to see them all."""
        return Monitor(self._monitor(), self)

    def _undelivered(self, outcome: Closed) -> dict[str, int]:
        return {}


def several(given: Iterable[Any] | None) -> Iterable[Any]:
    return [given] if isinstance(given, str | bytes | bytearray | memoryview) else given or ()


def _attach(socket: Publisher | Subscriber, bind: Endpoints, connect: Endpoints) -> None:
    try:
        for attach, endpoints in (socket.bind, bind), (socket.connect, connect):
            for endpoint in several(endpoints):
                attach(endpoint)
    except BaseException:
        # The traceback would keep the socket, and with it any address that it has taken.
        socket.close()
        raise
