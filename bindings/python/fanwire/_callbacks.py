"""The threads on which a node's callbacks run."""

import threading
from collections.abc import Callable, Iterable
from typing import Generic, TypeVar

from fanwire._inbox import checked, log_gap
from fanwire._lifetime import log
from fanwire.records import TopicGap

T = TypeVar("T")
Item = TypeVar("Item")


class CallbackThread(threading.Thread, Generic[Item]):
    """Calls a function with each message or request on a topic."""

    def __init__(
        self,
        topic: str,
        on_message: Callable[[Item], object],
        on_gap: Callable[[TopicGap], object] = log_gap,
    ) -> None:
        super().__init__(name=f"fanwire {topic}", daemon=True)
        self._topic = topic
        self._on_message = checked(on_message)
        self._on_gap = checked(on_gap)
        self._messages: Iterable[Item] = ()
        self._calls = 0

    def begin(self, messages: Iterable[Item]) -> None:
        self._messages = messages
        self.start()

    def on_gap(self, gap: TopicGap) -> None:
        self._call(self._on_gap, gap)

    def run(self) -> None:
        # This is `_call` written out, which saves a call for each message.
        on_message = self._on_message
        for message in self._messages:
            try:
                on_message(message)
            except BaseException:
                self._log_failure()
            self._calls += 1
        self._messages = ()

    def finish(self, linger: float | None) -> None:
        """Wait until the thread has ended, or one call has taken `linger` seconds."""
        calls_seen = -1
        while self.is_alive() and self._calls > calls_seen:
            calls_seen = self._calls
            self.join(None if linger is None else min(linger, threading.TIMEOUT_MAX))
        if self.is_alive():
            log.warning(
                "the callback for the topic %r has outlasted the linger time; "
                "what waits for it is lost if the program ends",
                self._topic,
            )

    def _call(self, callback: Callable[[T], object], argument: T) -> None:
        try:
            callback(argument)
        except BaseException:
            self._log_failure()
        self._calls += 1

    def _log_failure(self) -> None:
        log.exception("the callback for the topic %r has failed", self._topic)
