"""Waiting in asyncio. A message is taken or sent only in a step that cannot be cancelled."""

import asyncio
import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from typing import TypeVar

from fanwire.errors import Timeout, UsageError

T = TypeVar("T")

FIRST_PAUSE = 0.001
LONGEST_PAUSE = 0.02


class Bell:
    """A descriptor that becomes readable when a receive may succeed, for any number of tasks."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._waiters: dict[asyncio.AbstractEventLoop, set[asyncio.Future[None]]] = {}

    async def until(self, poll: Callable[[], T | None], timeout: float | None) -> T:
        """For after a `poll` that has failed."""
        loop = asyncio.get_running_loop()
        deadline = _deadline(timeout)
        while True:
            await self._wait(loop, deadline)
            if (outcome := poll()) is not None:
                return outcome
            if deadline is not None and loop.time() >= deadline:
                raise Timeout("timed out")

    async def _wait(self, loop: asyncio.AbstractEventLoop, deadline: float | None) -> None:
        rung = loop.create_future()
        waiters = self._waiters.setdefault(loop, set())
        if not waiters:
            loop.add_reader(self._descriptor, self._answer, loop)
        waiters.add(rung)
        timer = None if deadline is None else loop.call_at(deadline, _end, rung)
        try:
            await rung
        finally:
            if timer:
                timer.cancel()
            waiters.remove(rung)
            if not waiters:
                del self._waiters[loop]
                loop.remove_reader(self._descriptor)

    def _answer(self, current: asyncio.AbstractEventLoop) -> None:
        with suppress(BlockingIOError):
            os.eventfd_read(self._descriptor)
        for loop, waiters in list(self._waiters.items()):
            for rung in list(waiters):
                if loop is current:
                    _end(rung)
                elif not loop.is_closed():
                    loop.call_soon_threadsafe(_end, rung)


async def retry(call: Callable[[], T], timeout: float | None) -> T:
    """Repeat a call that raises `Timeout` at once, with growing pauses."""
    loop = asyncio.get_running_loop()
    deadline, pause = _deadline(timeout), FIRST_PAUSE
    while True:
        try:
            return call()
        except Timeout:
            left = pause if deadline is None else deadline - loop.time()
            if left <= 0:
                raise
        await asyncio.sleep(min(pause, left))
        pause = min(2 * pause, LONGEST_PAUSE)


async def send_later(send: Callable[[], None], timeout: float | None) -> None:
    """For a task that has found no room, or is to let the others run."""
    await asyncio.sleep(0)
    await retry(send, timeout)


async def send_each(
    items: Iterable[T],
    send_now: Callable[[T], bool],
    send: Callable[[T], None],
    timeout: float | None,
) -> None:
    """Send all within one `timeout`. An exception or a cancellation has their count as `sent`."""
    loop, deadline, sent = asyncio.get_running_loop(), _deadline(timeout), 0
    try:
        for item in items:
            if not send_now(item):
                left = None if deadline is None else max(deadline - loop.time(), 0)
                await send_later(partial(send, item), left)
            sent += 1
    except BaseException as error:
        vars(error)["sent"] = sent
        raise


def limit(timeout: float | None) -> float | None:
    """`None` if there is none."""
    if timeout is not None and not timeout >= 0:
        raise UsageError(f"a time is 0 seconds or more, and not {timeout}")
    return None if timeout == float("inf") else timeout


def _deadline(timeout: float | None) -> float | None:
    seconds = limit(timeout)
    return None if seconds is None else asyncio.get_running_loop().time() + seconds


def _end(rung: asyncio.Future[None]) -> None:
    if not rung.done():
        rung.set_result(None)
