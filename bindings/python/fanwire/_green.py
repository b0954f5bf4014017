"""Waiting on green threads, in a program that gevent or eventlet has patched.

Neither library is imported unless the program has done so. The native calls use `current`.
"""

import os
import sys
import threading
from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any

from fanwire import _core
from fanwire._listeners import Listeners
from fanwire.errors import ForkedError

Stop = Callable[[], object]


class Hub:
    """What Fanwire needs of a library's scheduler. Each real thread has one of its own."""

    def __init__(self) -> None:
        self._greenlets = import_module("greenlet")
        self._watches: dict[tuple[int, bool], _Watch] = {}

    def sleep(self, seconds: float) -> None:
        raise NotImplementedError

    def watch(self, descriptor: int, dispatch: Callable[[], None], *, in_background: bool) -> Stop:
        """Have the scheduler call `dispatch` whenever `descriptor` is readable."""
        raise NotImplementedError

    def _event(self) -> tuple[Callable[[], object], Callable[[float | None], object]]:
        """A new event, as the call that sets it and the one that waits for it."""
        raise NotImplementedError

    def _scheduler(self) -> object:
        """The greenlet on which the scheduler itself runs."""
        raise NotImplementedError

    def can_switch(self) -> bool:
        """A plain thread has nobody to switch to, and the scheduler itself may not switch."""
        caller = self._greenlets.getcurrent()
        if caller.parent is None:
            return threading.get_native_id() == os.getpid()
        return caller is not self._scheduler()

    def wait(
        self, readiness: _core.Readiness, timeout: float | None, *, in_background: bool = False
    ) -> None:
        key = threading.get_native_id(), in_background
        if (watch := self._watches.get(key)) is None:
            watch = self._watches[key] = _Watch(self, in_background=in_background)
        wake, wait = self._event()
        token = watch.add(readiness, wake)
        try:
            wait(timeout)
        finally:
            watch.remove(token)
            if watch.is_empty():
                del self._watches[key]
                watch.stop()

    def wait_in_background(self, readiness: _core.Readiness) -> None:
        self.wait(readiness, None, in_background=True)


class _Watch(Listeners):
    """The green threads of one real thread that wait to receive."""

    def __init__(self, hub: Hub, *, in_background: bool) -> None:
        super().__init__()
        self._stop: Stop | None = hub.watch(
            self.fileno(), self.dispatch, in_background=in_background
        )

    def dispatch(self) -> None:
        try:
            super().dispatch()
        except ForkedError:
            # A forked child inherits the parent's waiting green threads. They stay asleep.
            self.stop()

    def stop(self) -> None:
        stop, self._stop = self._stop, None
        if stop:
            stop()


class _Gevent(Hub):
    def __init__(self) -> None:
        super().__init__()
        self._gevent = import_module("gevent")
        self._events = import_module("gevent.event")

    def sleep(self, seconds: float) -> None:
        self._gevent.sleep(seconds)

    def watch(self, descriptor: int, dispatch: Callable[[], None], *, in_background: bool) -> Stop:
        read = 1
        # `gevent.wait()` returns once no watcher with `ref` is left.
        watcher = self._gevent.get_hub().loop.io(descriptor, read, ref=not in_background)
        watcher.start(dispatch)

        def stop() -> None:
            watcher.stop()
            watcher.close()

        return stop

    def _event(self) -> tuple[Callable[[], object], Callable[[float | None], object]]:
        event = self._events.Event()
        return event.set, event.wait

    def _scheduler(self) -> object:
        return self._gevent.get_hub()


class _Eventlet(Hub):
    def __init__(self) -> None:
        super().__init__()
        self._eventlet = import_module("eventlet")
        self._hubs = import_module("eventlet.hubs")

    def sleep(self, seconds: float) -> None:
        self._eventlet.sleep(seconds)

    def watch(self, descriptor: int, dispatch: Callable[[], None], *, in_background: bool) -> Stop:
        # Eventlet has no call that waits for all work, so no watch needs to be kept out of one.
        hub = self._hubs.get_hub()
        listener = hub.add(hub.READ, descriptor, lambda _: dispatch(), _ignore, _ignore)
        return partial(hub.remove, listener)

    def _event(self) -> tuple[Callable[[], object], Callable[[float | None], object]]:
        event = self._eventlet.Event()
        return event.send, event.wait

    def _scheduler(self) -> object:
        return self._hubs.get_hub().greenlet


_hub: Hub | None = None


def detect() -> None:
    """Check whether the program has been patched. Each new socket and node does this."""
    global _hub
    if _hub:
        return
    gevent = sys.modules.get("gevent.monkey")
    eventlet = sys.modules.get("eventlet.patcher")
    if gevent and any(map(gevent.is_module_patched, ["socket", "threading"])):
        _hub = _Gevent()
    elif eventlet and any(map(eventlet.is_monkey_patched, ["socket", "thread"])):
        _hub = _Eventlet()
    if _hub:
        _core.expect_green_threads()


def current() -> Hub | None:
    """The scheduler to which a wait must switch, or `None` if it is to block its thread."""
    return _hub if _hub and _hub.can_switch() else None


def _ignore(*_: Any) -> None:
    pass
