"""Reading what `fanwire record` has written, or another program's MCAP files."""

from collections.abc import Callable, Iterable, Iterator
from datetime import datetime
from functools import partial

from fanwire._core import RecordedMessage, RecordingReader
from fanwire._inbox import checked, log_gap
from fanwire.options import Path
from fanwire.records import Damage, RecordedGap


class Recording:
    """The messages of a recorder's folder or of one MCAP file, in the order of recording.

    `topic` chooses one topic or several, with `prefix` and `pattern` as for a node. `since` and
    `until` choose by the time of recording, each as a `datetime` or in seconds since 1970.

    Where the recorder has missed messages, the iterator first calls `on_gap`. Where a file is
    damaged, it calls `on_damage` and goes on with what is sound. Both log a warning by default.
    """

    def __init__(
        self,
        path: Path,
        topic: str | Iterable[str] = (),
        *,
        prefix: bool = False,
        pattern: bool = False,
        since: datetime | float | None = None,
        until: datetime | float | None = None,
        on_gap: Callable[[RecordedGap], object] = log_gap,
        on_damage: Callable[[Damage], object] = log_gap,
    ) -> None:
        topics = [topic] if isinstance(topic, str) else list(topic)
        self._open = partial(RecordingReader, path, topics, (prefix, pattern), since, until)
        self._on_gap = checked(on_gap)
        self._on_damage = checked(on_damage)
        # A wrong path or time is refused here, and not only in the loop.
        self._open()

    def __iter__(self) -> Iterator[RecordedMessage]:
        reader = self._open()
        while entries := reader.read():
            for entry in entries:
                if isinstance(entry, RecordedMessage):
                    yield entry
                elif isinstance(entry, RecordedGap):
                    self._on_gap(entry)
                else:
                    self._on_damage(entry)
