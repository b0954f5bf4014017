"""Waiting in asyncio. A message is taken or sent only in a step that cannot be cancelled."""

import asyncio
import weakref
from collections.abc import Callable, Iterable
from functools import partial
from typing import TypeVar

from fanwire._core import Readiness
from fanwire._listeners import Listeners
from fanwire.errors import Timeout, UsageError

T = TypeVar("T")

FIRST_PAUSE = 0.001
LONGEST_PAUSE = 0.02


class _Tasks(Listeners):
    """The tasks of one event loop. The loop keeps this, as its reader, until it is closed."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        super().__init__()
        # While this lasts, no other loop can have the same `id`.
        self._loop = loop
        loop.add_reader(self.fileno(), self.dispatch)


_tasks_by_loop: "weakref.WeakValueDictionary[int, _Tasks]" = weakref.WeakValueDictionary()


async def until(readiness: Readiness, poll: Callable[[], T | None], timeout: float | None) -> T:
    """Repeat a `poll` that has just failed, whenever `readiness` signals."""
    loop = asyncio.get_running_loop()
    deadline = _deadline(timeout)
    if (tasks := _tasks_by_loop.get(id(loop))) is None:
        tasks = _tasks_by_loop[id(loop)] = _Tasks(loop)
    while True:
        signalled = loop.create_future()
        token = tasks.add(readiness, partial(_end, signalled))
        timer = None if deadline is None else loop.call_at(deadline, _end, signalled)
        try:
            await signalled
        finally:
            if timer:
                timer.cancel()
            tasks.remove(token)
        if (outcome := poll()) is not None:
            return outcome
        if deadline is not None and loop.time() >= deadline:
            raise Timeout("timed out")


async def retry(call: Callable[[], T], timeout: float | None) -> T:
    """Repeat a call that raises `Timeout` at once, with growing pauses."""
    loop = asyncio.get_running_loop()
    deadline = _deadline(timeout)
    pause = FIRST_PAUSE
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
    """Let the other tasks run, and then send as soon as there is room."""
    await asyncio.sleep(0)
    await retry(send, timeout)


async def send_each(
    items: Iterable[T],
    send_now: Callable[[T], bool],
    send: Callable[[T], None],
    timeout: float | None,
) -> None:
    """Send all within one `timeout`. An exception or a cancellation has their count as `sent`."""
    loop = asyncio.get_running_loop()
    deadline = _deadline(timeout)
    sent = 0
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
    """Check a timeout, and return `None` if it sets no limit."""
    if timeout is not None and not timeout >= 0:
        raise UsageError(f"a time is 0 seconds or more, and not {timeout}")
    return None if timeout == float("inf") else timeout


def _deadline(timeout: float | None) -> float | None:
    seconds = limit(timeout)
    return None if seconds is None else asyncio.get_running_loop().time() + seconds


def _end(signalled: asyncio.Future[None]) -> None:
    if not signalled.done():
        signalled.set_result(None)
