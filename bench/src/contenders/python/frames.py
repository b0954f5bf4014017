"""One end of a stream of NumPy frames. The sender fills each frame where its library wants it."""

import itertools
from collections import deque
from typing import Any

import numpy as np
from harness import TIMEOUT, Meter, fail, inbound, is_ours, outbound, pyzmq_socket, role, say

SIZE = 4_000_000
# pyzmq's queues hold this many frames.
MARK = 4


def for_pyzmq(endpoint: str) -> str:
    """On one host, it is faster over a Unix socket than over TCP."""
    return endpoint.replace("shm://bench-", "ipc://@bench-")


def send_loans(meter: Meter) -> None:
    import fanwire

    socket = fanwire.Publisher(bind=outbound, overflow="block")
    say("ready")
    socket.wait_for_subscribers(timeout=TIMEOUT)
    for number in itertools.count():
        loan = socket.loan(SIZE)
        np.frombuffer(memoryview(loan), np.uint8).fill(number % 256)
        socket.send(loan)
        meter.add(1)


def send_arrays(meter: Meter) -> None:
    """pyzmq sends an array from where it lies, and says when it can be filled again."""
    socket = pyzmq_socket("XPUB", MARK)
    socket.xpub_nodrop = 1
    socket.bind(for_pyzmq(outbound))
    say("ready")
    socket.recv()
    sent: deque[tuple[Any, Any]] = deque()
    for number in itertools.count():
        frame = sent.popleft()[0] if sent and sent[0][1].done else np.empty(SIZE, np.uint8)
        frame.fill(number % 256)
        sent.append((frame, socket.send(frame, copy=False, track=True)))
        meter.add(1)


def receive(meter: Meter) -> None:
    socket: Any
    if is_ours:
        import fanwire

        socket = fanwire.Subscriber(connect=inbound, subscribe="", on_gap=fail)
    else:
        socket = pyzmq_socket("SUB", MARK)
        socket.subscribe(b"")
        socket.connect(for_pyzmq(inbound))
    say("ready")
    for number in itertools.count():
        received = socket.recv(copy=False)
        frame = np.frombuffer(received[0] if is_ours else received, np.uint8)
        if (frame.size, frame[0], frame[-1]) != (SIZE, number % 256, number % 256):
            fail()
        meter.add(1)


if role == "Subscriber":
    receive(Meter(size=SIZE))
elif is_ours:
    send_loans(Meter(size=SIZE))
else:
    send_arrays(Meter(size=SIZE))
