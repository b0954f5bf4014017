"""What a subscriber and a node's receiver have in common beyond their native calls."""

import inspect
from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, Generic, Literal, Self, TypeVar, cast, overload

from fanwire._core import Readiness
from fanwire._lifetime import log
from fanwire._waiting import until
from fanwire.errors import ClosedError

T = TypeVar("T")
Copied = TypeVar("Copied")
Viewed = TypeVar("Viewed")


def log_gap(gap: object) -> None:
    log.warning("%s", gap)


def checked(callback: Callable[[T], object]) -> Callable[[T], object]:
    if inspect.iscoroutinefunction(callback):
        raise TypeError("a callback is a plain function, and not async; use async for to receive")
    if not callable(callback):
        raise TypeError(f"a callback is a plain function, and not {callback!r}")
    return callback


class Inbox(Generic[Copied, Viewed]):
    if TYPE_CHECKING:
        _poll: Callable[[bool, bool], Copied | Viewed | None]
        _poll_batch: Callable[[int, bool], list[Copied] | None]
        _is_ready: Callable[[], bool]
        _native_readiness: Callable[[], Readiness]

    @cached_property
    def _readiness(self) -> Readiness:
        return self._native_readiness()

    @overload
    async def recv_async(
        self, timeout: float | None = None, *, copy: Literal[True] = True
    ) -> Copied: ...

    @overload
    async def recv_async(self, timeout: float | None = None, *, copy: Literal[False]) -> Viewed: ...

    @overload
    async def recv_async(self, timeout: float | None = None, *, copy: bool) -> Copied | Viewed: ...

    async def recv_async(
        self, timeout: float | None = None, *, copy: bool = True
    ) -> Copied | Viewed:
        """Like `recv`. A call that is cancelled has taken nothing."""
        message = self._poll(copy, False)
        if message is None:
            return await until(self._readiness, lambda: self._poll(copy, True), timeout)
        return message

    async def recv_batch_async(
        self, limit: int = 1024, timeout: float | None = None
    ) -> list[Copied]:
        """Like `recv_batch`. A call that is cancelled has taken nothing."""
        messages = self._poll_batch(limit, False)
        if messages is None:
            return await until(self._readiness, lambda: self._poll_batch(limit, True), timeout)
        return messages

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Copied:
        try:
            message = self._poll(True, False)
            if message is None:
                message = await until(self._readiness, lambda: self._poll(True, True), None)
        except ClosedError:
            raise StopAsyncIteration from None
        return cast(Copied, message)
