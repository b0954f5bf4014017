"""Waiting for several sources on one thread."""

import select
import time
from collections.abc import Iterable
from typing import Protocol, TypeVar

from fanwire._core import Bell, BellSet
from fanwire._inbox import Inbox
from fanwire._waiting import limit
from fanwire.node import Receiver
from fanwire.sockets import Subscriber

# What `select.poll` can count in milliseconds.
LONGEST_WAIT = 86_400.0


class File(Protocol):
    def fileno(self) -> int: ...


Source = TypeVar("Source", bound=Subscriber | Receiver | File | int)


def poll(sources: Iterable[Source], timeout: float | None = None) -> list[Source]:
    """Wait until some of `sources` can be read, and return those; after `timeout` seconds, none.

    Each is a `Subscriber`, a `Receiver`, a descriptor, or has a `fileno()`. One that is closed
    counts as ready. Gaps go to `on_gap` meanwhile.
    """
    seconds = limit(timeout)
    deadline = None if seconds is None else time.monotonic() + seconds
    watched = [(source, _descriptor(source)) for source in sources]
    files = [descriptor for _, descriptor in watched if descriptor is not None]
    active = _readable(files, 0) if files else set()
    while True:
        ready = [
            source
            for source, descriptor in watched
            if (source._is_ready() if isinstance(source, Inbox) else descriptor in active)
        ]
        left = LONGEST_WAIT if deadline is None else min(deadline - time.monotonic(), LONGEST_WAIT)
        if ready or left <= 0:
            return ready
        bells = [source._bell for source, _ in watched if isinstance(source, Inbox)]
        active = _wait(bells, files, left)


def _wait(bells: list[Bell], files: list[int], timeout: float) -> set[int]:
    """Wait until a bell rings or a file can be read, and return the descriptors that can."""
    rings = BellSet()
    try:
        for bell in bells:
            rings.listen(bell, 0)
        return _readable([rings.fileno(), *files], timeout)
    finally:
        for bell in bells:
            rings.forget(bell, 0)


def _readable(descriptors: list[int], timeout: float) -> set[int]:
    if not hasattr(select, "poll"):
        # Eventlet's patch removes it.
        return set(select.select(descriptors, [], [], timeout)[0])
    poller = select.poll()
    for descriptor in descriptors:
        poller.register(descriptor, select.POLLIN)
    return {descriptor for descriptor, _ in poller.poll(timeout * 1000)}


def _descriptor(source: Subscriber | Receiver | File | int) -> int | None:
    """`None` for a source that has a bell instead."""
    if isinstance(source, Subscriber | Receiver):
        return None
    if isinstance(source, int):
        return source
    # A pyzmq socket's descriptor does not say whether it can be read.
    if not hasattr(source, "fileno") or hasattr(source, "recv_multipart"):
        raise TypeError(f"poll takes subscribers, receivers and files, and not {source!r}")
    return source.fileno()
