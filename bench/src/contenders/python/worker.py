"""One end of a run on plain sockets. Each message is compared with what is due."""

import asyncio
import itertools
import json
import time
from collections.abc import Callable
from typing import Any

from harness import (
    TIMEOUT,
    WARM_UP,
    Meter,
    duration,
    fail,
    inbound,
    is_ours,
    outbound,
    pyzmq_socket,
    role,
    say,
    style,
)

# The messages go round, and the clock is read after each stretch of them.
POOL = [number.to_bytes(8) * 8 for number in range(1 << 14)]
STRETCH = 1024
STRETCHES = [POOL[start : start + STRETCH] for start in range(0, len(POOL), STRETCH)]


def for_style(socket: Any) -> Any:
    import zmq.asyncio

    return zmq.asyncio.Socket.from_socket(socket) if style == "Asyncio" else socket


def publisher() -> Any:
    if is_ours:
        import fanwire

        ours = fanwire.Publisher(bind=outbound, overflow="block")
        say("ready")
        ours.wait_for_subscribers(timeout=TIMEOUT)
        return ours
    socket = pyzmq_socket("XPUB")
    socket.xpub_nodrop = 1
    socket.bind(outbound)
    say("ready")
    socket.recv()
    return for_style(socket)


def subscriber() -> Any:
    if is_ours:
        import fanwire

        return fanwire.Subscriber(connect=inbound, subscribe="", on_gap=fail)
    socket = pyzmq_socket("SUB")
    socket.subscribe(b"")
    socket.connect(inbound)
    return for_style(socket)


def as_received(messages: list[bytes]) -> list[Any]:
    return [(message,) for message in messages] if is_ours else list(messages)


def send_calls(socket: Any, meter: Meter) -> None:
    send = socket.send
    for stretch in itertools.cycle(STRETCHES):
        for message in stretch:
            send(message)
        meter.add(STRETCH)


def send_batches(socket: Any, meter: Meter) -> None:
    for stretch in itertools.cycle(STRETCHES):
        socket.send_batch(stretch)
        meter.add(STRETCH)


async def send_async(socket: Any, meter: Meter) -> None:
    import zmq

    send = socket.send_async if is_ours else socket.send
    for stretch in itertools.cycle(STRETCHES):
        for message in stretch:
            while True:
                try:
                    await send(message)
                    break
                except zmq.Again:
                    # An XPUB polls as writable even when it is full.
                    await asyncio.sleep(0.001)
        meter.add(STRETCH)


def receive_calls(socket: Any, meter: Meter) -> None:
    recv = socket.recv
    for stretch in itertools.cycle(map(as_received, STRETCHES)):
        for message in stretch:
            if recv() != message:
                fail()
        meter.add(STRETCH)


def receive_batches(socket: Any, meter: Meter) -> None:
    due, place = as_received(POOL + POOL[:STRETCH]), 0
    while True:
        batch = socket.recv_batch(STRETCH)
        if batch != due[place : place + len(batch)]:
            fail()
        place = (place + len(batch)) % len(POOL)
        meter.add(len(batch))


async def receive_async(socket: Any, meter: Meter) -> None:
    recv = socket.recv_async if is_ours else socket.recv
    for stretch in itertools.cycle(map(as_received, STRETCHES)):
        for message in stretch:
            if await recv() != message:
                fail()
        meter.add(STRETCH)


def stream() -> None:
    if role == "Publisher":
        socket, ways = publisher(), [send_calls, send_batches, send_async]
    else:
        socket, ways = subscriber(), [receive_calls, receive_batches, receive_async]
        say("ready")
    # pyzmq has no batches.
    way: Callable[[Any, Meter], Any] = ways[{"Batches": is_ours, "Asyncio": 2}.get(style, 0)]
    if style == "Asyncio":
        asyncio.run(way(socket, Meter()))
    else:
        way(socket, Meter())


def round_trips() -> None:
    recv = subscriber().recv
    send, pairs = publisher().send, itertools.cycle(zip(POOL, as_received(POOL), strict=True))
    if role == "Subscriber":
        say("{}")
        for _ in pairs:
            send(recv()[0] if is_ours else recv())
    samples, began = [], 0.0
    for message, echo in pairs:
        start = time.perf_counter()
        send(message)
        if recv() != echo:
            fail()
        end = time.perf_counter()
        began = began or end
        if start >= began + WARM_UP:
            samples.append((end - start) * 1e6)
        if start >= began + WARM_UP + duration:
            break
    samples.sort()
    say(json.dumps({f"p{rank}": samples[len(samples) * rank // 100] for rank in (50, 99)}))


if style == "Echo":
    round_trips()
else:
    stream()
