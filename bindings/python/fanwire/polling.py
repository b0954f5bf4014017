"""Waiting for several sources on one thread."""

import select
import time
from collections.abc import Iterable
from typing import Protocol, TypeVar

from fanwire._core import Readiness, ReadinessSet
from fanwire._inbox import Inbox
from fanwire._waiting import limit
from fanwire.node import Receiver
from fanwire.sockets import Subscriber

# A longer time in milliseconds could overflow in `select.poll`.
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
        inboxes = [source._readiness for source, _ in watched if isinstance(source, Inbox)]
        active = _wait(inboxes, files, left)


def _wait(inboxes: list[Readiness], files: list[int], timeout: float) -> set[int]:
    """Wait until a source signals or a file can be read, and return the descriptors that can."""
    waits = ReadinessSet()
    try:
        for token, readiness in enumerate(inboxes):
            waits.listen(readiness, token)
        return _readable([waits.fileno(), *files], timeout)
    finally:
        for token in range(len(inboxes)):
            waits.forget(token)


def _readable(descriptors: list[int], timeout: float) -> set[int]:
    if not hasattr(select, "poll"):
        # Eventlet's patch removes it.
        return set(select.select(descriptors, [], [], timeout)[0])
    poller = select.poll()
    for descriptor in descriptors:
        poller.register(descriptor, select.POLLIN)
    return {descriptor for descriptor, _ in poller.poll(timeout * 1000)}


def _descriptor(source: Subscriber | Receiver | File | int) -> int | None:
    """Return `None` for a subscriber or a receiver, which is waited for without a descriptor."""
    if isinstance(source, Subscriber | Receiver):
        return None
    if isinstance(source, int):
        return source
    # A pyzmq socket's descriptor does not say whether it can be read.
    if not hasattr(source, "fileno") or hasattr(source, "recv_multipart"):
        raise TypeError(f"poll takes subscribers, receivers and files, and not {source!r}")
    return source.fileno()
