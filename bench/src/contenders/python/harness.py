"""What the programs share: their arguments, and how they measure and report.

Arguments: fanwire|pyzmq Calls|Batches|Asyncio|Echo|Frames Publisher|Subscriber INBOUND OUTBOUND SECONDS [TRAFFIC]
"""

import json
import sys
import time
from typing import Any, NoReturn

WARM_UP = 0.15
TIMEOUT = 30

library, style, role, inbound, outbound, seconds = sys.argv[1:7]
duration = float(seconds)
is_ours = library == "fanwire"


def say(line: object) -> None:
    print(line, flush=True)


def fail(cause: object = "a message was lost, repeated or altered") -> NoReturn:
    sys.exit(str(cause))


def pyzmq_socket(kind: str, mark: int = 10_000, buffer: int = 4 << 20) -> Any:
    import zmq

    socket = zmq.Context.instance().socket(getattr(zmq, kind))
    socket.hwm, socket.sndbuf, socket.rcvbuf = mark, buffer, buffer
    return socket


class Meter:
    """Reports the rate after a warm-up, and keeps the load on for a while."""

    def __init__(self, portion: float = 1.0, size: int = 64) -> None:
        """`portion` is the fraction of the published messages that this end sees."""
        self.portion, self.size = portion, size
        self.began = self.start = self.count = 0.0
        self.reported = False

    def add(self, count: int) -> None:
        now = time.perf_counter()
        self.began = self.began or now
        self.count += count
        if now < self.began + WARM_UP:
            self.start, self.count = now, 0
        elif now >= self.start + duration and not self.reported:
            rate = self.count / (now - self.start) / self.portion
            say(json.dumps({"rate": rate / 1e6, "bandwidth": rate * self.size * 8 / 1e9}))
            self.reported = True
        elif now > self.began + duration + TIMEOUT:
            sys.exit()
