"""The start and end of sockets and nodes, and the one thread that serves them all."""

import asyncio
import atexit
import logging
import os
import sys
import threading
import weakref
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from typing import Any, Generic, Self, TypeVar

from fanwire import _core, _green
from fanwire.errors import ClosedError, ForkedError

Outcome = TypeVar("Outcome")
T = TypeVar("T")

log = logging.getLogger("fanwire")

_open: "weakref.WeakValueDictionary[int, Resource[Any]]" = weakref.WeakValueDictionary()
# The first socket or node of a process takes this, starts the thread, and never releases it.
_served = threading.Lock()


class Resource(Generic[Outcome]):
    """What a socket and a node have in common."""

    _outcome: Outcome | None = None

    def _opened(self) -> None:
        _green.detect()
        self._closing = threading.RLock()
        _open[id(self)] = self
        if _served.acquire(blocking=False):
            threading.Thread(target=_serve, name="fanwire", daemon=True).start()

    def _close(self) -> Outcome | None:
        raise NotImplementedError

    def _undelivered(self, outcome: Outcome) -> dict[str, int]:
        """Return what a close has left undone, as counts by their descriptions."""
        raise NotImplementedError

    def _mark_failed(self) -> None:
        """Have the peers told, at the close, that the program has failed. Only nodes can do that."""

    def close(self) -> Outcome:
        """Deliver what is left for as long as that makes progress, and return the account of it.

        Any thread can call this, and again. It ends the waits of other threads and tasks.
        """
        with self._closing:
            self._outcome = self._outcome or self._close()
        _open.pop(id(self), None)
        if self._outcome is None:
            raise ClosedError("closing was interrupted, and has gone on by itself")
        return self._outcome

    async def close_async(self) -> Outcome:
        """Like `close`. If it is cancelled, closing goes on."""
        return await self._on_own_thread(self.close)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        if _is_failure(error):
            self._mark_failed()
        self._finish()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(
        self, _kind: object, error: BaseException | None, _traceback: object
    ) -> None:
        if _is_failure(error):
            self._mark_failed()
        await self._on_own_thread(self._finish)

    def __del__(self) -> None:
        if hasattr(self, "_closing"):
            self._finish()

    async def _on_own_thread(self, close: Callable[[], T]) -> T:
        """Run `close` on a new thread. `asyncio.run` would await an executor's after Ctrl-C."""
        outcome: Future[T] = Future()
        outcome.set_running_or_notify_cancel()

        def work() -> None:
            try:
                outcome.set_result(close())
            except BaseException as error:
                outcome.set_exception(error)

        threading.Thread(target=work, name="fanwire close", daemon=True).start()
        try:
            return await asyncio.wrap_future(outcome)
        finally:
            _open.pop(id(self), None)

    def _finish(self) -> None:
        """Close, and log any undelivered messages, since no caller sees the result."""
        if self._outcome is None:
            with suppress(ClosedError, ForkedError):
                counts = self._undelivered(self.close())
                if left := [f"{count} {what}" for what, count in counts.items() if count]:
                    log.warning("a %s was closed with %s", type(self).__name__, " and ".join(left))


class _Witness:
    """Calls `on_release` when it is freed. Each borrowed part of a message refers to it."""

    def __init__(self, on_release: Callable[[], object]) -> None:
        self.on_release = on_release

    def __call__(self) -> None:
        self.on_release()

    def __del__(self) -> None:
        try:
            self()
        except Exception:
            log.exception("on_release has failed")


def witness(on_release: Callable[[], object]) -> _Witness:
    if not callable(on_release):
        raise TypeError(f"on_release is a function, and not {on_release!r}")
    return on_release if isinstance(on_release, _Witness) else _Witness(on_release)


def _is_failure(error: BaseException | None) -> bool:
    """Whether an exception is a failure, and not only a request to stop."""
    if isinstance(error, SystemExit):
        return error.code not in (None, 0)
    is_stop = isinstance(error, KeyboardInterrupt | asyncio.CancelledError | GeneratorExit)
    return error is not None and not is_stop and type(error).__name__ != "GreenletExit"


def _serve() -> None:
    while True:
        _run_deferred(wait=True)


def _run_deferred(wait: bool) -> None:
    for level, text in _core.take_deferred(wait):
        log.log(level, "%s", text)


@atexit.register
def _close_all() -> None:
    # The interpreter leaves the exception that has ended the program here. At a prompt, none has.
    has_failed = not hasattr(sys, "ps1") and _is_failure(getattr(sys, "last_value", None))
    for resource in list(_open.values()):
        if has_failed:
            resource._mark_failed()
        resource._finish()
    _run_deferred(wait=False)


def _after_fork() -> None:
    global _served
    _served = threading.Lock()
    # A thread that the child does not have may hold one of these locks.
    for resource in list(_open.values()):
        resource._closing = threading.RLock()


os.register_at_fork(after_in_child=_after_fork)
