"""One end of the robot's traffic. It stamps and counts as the workload crate's `robot` does."""

import heapq
import itertools
import json
import math
import struct
import time
from collections.abc import Iterator
from typing import Any

from harness import TIMEOUT, duration, fail, is_ours, role, say
from topics import SEND_MORE, publisher, subscriber, traffic

# A value starts with its number, and with the time at which it was due in nanoseconds.
STAMP = struct.Struct("<QQ")
SECOND = 10**9
SIZES = {topic: size for topic, size, _ in traffic["streams"]}
HERTZ = {topic: hertz for topic, _, hertz in traffic["streams"]}
TELEMETRY = traffic["streams"][0][0]


def offset(topic: str, number: int) -> int:
    """How many nanoseconds after the start a message is due."""
    return int(number * SECOND // HERTZ[topic])


def schedule(topic: str) -> Iterator[tuple[int, bool, str, int]]:
    """Telemetry sorts before a frame that is due at the same time."""
    return ((offset(topic, n), topic != TELEMETRY, topic, n) for n in itertools.count())


def send() -> None:
    values = {topic: bytearray(b"\xa5") * size for topic, size in SIZES.items()}
    end = publisher(SIZES, blocks=False)
    say("{}")
    start = time.monotonic_ns() + int(traffic["lead"] * SECOND)
    for after, _, topic, number in heapq.merge(*map(schedule, SIZES)):
        if after > (duration + TIMEOUT) * SECOND:
            return
        STAMP.pack_into(values[topic], 0, number, start + after)
        time.sleep(max(0, start + after - time.monotonic_ns()) / SECOND)
        if is_ours:
            end.publish(topic, values[topic])
        else:
            end.send(topic.encode(), SEND_MORE)
            end.send(values[topic])


def next_message(end: Any, timeout: float) -> tuple[str, memoryview] | None:
    if not is_ours:
        arrived = end.poll(timeout * 1000)
        return (end.recv().decode(), end.recv(copy=False).buffer) if arrived else None
    try:
        message = end.recv(timeout, copy=False)
    except TimeoutError:
        return None
    return message.topic, message.value


def receive() -> None:
    end = subscriber(blocks=False)
    expected = dict.fromkeys(SIZES, 0)
    telemetry_due = math.ceil(duration * HERTZ[TELEMETRY])
    delays: list[int] = []
    frames, finish, deadline = 0, 0, time.monotonic_ns() + TIMEOUT * SECOND
    while (left := deadline - time.monotonic_ns()) > 0:
        if (message := next_message(end, left / SECOND)) is None:
            break
        (topic, value), now = message, time.monotonic_ns()
        number, due = STAMP.unpack_from(value)
        if len(value) != SIZES[topic] or number < expected[topic]:
            fail("a message was repeated or altered")
        expected[topic] = number + 1
        finish = due - offset(topic, number) + int(duration * SECOND)
        if topic != TELEMETRY:
            frames += now <= finish
        elif number < telemetry_due:
            delays.append(now - due)
        awaits_telemetry = expected[TELEMETRY] < telemetry_due
        deadline = finish + (int(traffic["grace"] * SECOND) if awaits_telemetry else 0)
    if not finish:
        fail("nothing came from the robot")
    figures = {"telemetry_lost": telemetry_due - len(delays), "frames": frames / duration}
    if delays:
        figures["telemetry_p99"] = sorted(delays)[math.ceil(len(delays) * 0.99) - 1] / 1e6
    say(json.dumps(figures))


(send if role == "Publisher" else receive)()
