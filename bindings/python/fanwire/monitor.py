"""Watching a socket or a node."""

from typing import Self

from fanwire import _core
from fanwire._waiting import retry
from fanwire.errors import ClosedError
from fanwire.records import Event


class Monitor:
    """The events of a socket or a node, from `monitor()`. Iterating ends once that is closed.

    It keeps its socket or node open. It holds up to 4,096 events, and one of the kind `missed`
    stands for any more.
    """

    def __init__(self, native: _core.Monitor, owner: object) -> None:
        self._native = native
        self._owner = owner

    def recv(self, timeout: float | None = None) -> Event:
        """Wait for the next event, and raise `Timeout` after `timeout` seconds."""
        return self._native.recv(timeout)

    async def recv_async(self, timeout: float | None = None) -> Event:
        """Like `recv`. A call that is cancelled has taken nothing."""
        return await retry(lambda: self._native.recv(0), timeout)

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Event:
        try:
            return self.recv()
        except ClosedError:
            raise StopIteration from None

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Event:
        try:
            return await self.recv_async()
        except ClosedError:
            raise StopAsyncIteration from None
