"""Many waits on one descriptor."""

from collections.abc import Callable
from itertools import count

from fanwire._core import Readiness, ReadinessSet


class Listeners:
    """The waits of one event loop. The loop calls `dispatch` when this is readable."""

    def __init__(self) -> None:
        self._set = ReadinessSet()
        self._wakers: dict[int, Callable[[], object]] = {}
        self._tokens = count()

    def is_empty(self) -> bool:
        return not self._wakers

    def fileno(self) -> int:
        return self._set.fileno()

    def add(self, readiness: Readiness, wake: Callable[[], object]) -> int:
        """Have `wake` called at the next signal, and return the token for `remove`."""
        token = next(self._tokens)
        self._set.listen(readiness, token)
        self._wakers[token] = wake
        return token

    def remove(self, token: int) -> None:
        del self._wakers[token]
        self._set.forget(token)

    def dispatch(self) -> None:
        for token in self._set.take():
            if wake := self._wakers.get(token):
                wake()
