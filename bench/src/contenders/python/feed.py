"""One end of a feed on many topics. Each value is compared with the one that is due on its topic.

pyzmq sends and receives each part with a call of its own, which is faster than its multipart calls.
"""

import itertools
from collections import defaultdict
from typing import Any

from harness import Meter, fail, is_ours, role, style
from topics import SEND_MORE, publisher, subscriber, traffic

# The clock is read after this many messages.
STRETCH = 1000
MESSAGES = [
    (topic if is_ours else topic.encode(), bytes(stamp).ljust(size, b"\0"))
    for topic, stamp, size in traffic["messages"]
]


def send(meter: Meter) -> None:
    # A program has one object for each topic's name.
    names = {topic: topic for topic, _ in MESSAGES}
    pairs = [(names[topic], value) for topic, value in MESSAGES]
    stretches = [pairs[start : start + STRETCH] for start in range(0, len(pairs), STRETCH)]
    end = publisher(names, blocks=True)
    call = end.publish if is_ours else end.send
    for stretch in itertools.cycle(stretches):
        if not is_ours:
            for topic, value in stretch:
                call(topic, SEND_MORE)
                call(value)
        elif style == "Batches":
            end.publish_many(stretch)
        else:
            for topic, value in stretch:
                call(topic, value)
        meter.add(len(stretch))


def receive(meter: Meter) -> None:
    values: dict[Any, list[bytes]] = defaultdict(list)
    for topic, value in MESSAGES:
        values[topic].append(value)
    due = {topic: itertools.cycle(its_values) for topic, its_values in values.items()}
    end = subscriber(blocks=True)
    recv = end.recv
    while True:
        count = STRETCH
        if not is_ours:
            for _ in range(count):
                if next(due[recv()]) != recv():
                    fail()
        elif style == "Batches":
            batch = end.recv_batch(STRETCH)
            count = len(batch)
            for message in batch:
                if next(due[message.topic]) != message.value:
                    fail()
        else:
            for _ in range(count):
                message = recv()
                if next(due[message.topic]) != message.value:
                    fail()
        meter.add(count)


(send if role == "Publisher" else receive)(Meter(traffic["portion"]))
