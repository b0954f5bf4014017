"""Many waits on one descriptor."""

from collections.abc import Callable
from itertools import count

from fanwire._core import Bell, BellSet


class Listeners:
    """All who wait for bells on one event loop. The loop calls `answer` when this is readable."""

    def __init__(self) -> None:
        self._bells = BellSet()
        self._wakers: dict[int, Callable[[], object]] = {}
        self._tokens = count()

    def is_empty(self) -> bool:
        return not self._wakers

    def fileno(self) -> int:
        return self._bells.fileno()

    def add(self, bell: Bell, wake: Callable[[], object]) -> int:
        """Have `wake` called at the bell's next ring, and return the token for `remove`."""
        token = next(self._tokens)
        self._bells.listen(bell, token)
        self._wakers[token] = wake
        return token

    def remove(self, bell: Bell, token: int) -> None:
        del self._wakers[token]
        self._bells.forget(bell, token)

    def answer(self) -> None:
        for token in self._bells.take():
            if wake := self._wakers.get(token):
                wake()
