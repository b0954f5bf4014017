"""What the scenarios share."""

import threading
import time

import zmq
from zmq.utils.monitor import recv_monitor_message

context = zmq.Context()
PORTS = iter(range(6000, 7000))
SCENARIOS = []
scenario = SCENARIOS.append


def make(kind, **options):
    socket = context.socket(kind)
    for name, value in {"linger": 0, "rcvtimeo": 20_000, "sndtimeo": 20_000, **options}.items():
        setattr(socket, name, value)
    return socket


def link(binder, connector, endpoint=None):
    endpoint = endpoint or f"tcp://127.0.0.1:{next(PORTS)}"
    binder.bind(endpoint)
    connector.connect(endpoint)
    return binder, connector


def attempt(call, *arguments):
    try:
        return call(*arguments)
    except zmq.ZMQError as error:
        return f"errno {error.errno}"


def until_full(socket):
    count = 0
    while attempt(socket.send, b"%d" % count, zmq.DONTWAIT) is None:
        count += 1
    return count


def drain(socket):
    """What a socket can receive without waiting."""
    return list(iter(lambda: attempt(socket.recv, zmq.DONTWAIT), f"errno {zmq.EAGAIN}"))


def eventually(condition):
    """Waits for something that raises no event."""
    deadline = time.monotonic() + 20
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.001)


def terminates(own):
    ending = threading.Thread(target=own.destroy, daemon=True)
    ending.start()
    ending.join(10)
    return not ending.is_alive()


def events(monitor, last):
    while (event := recv_monitor_message(monitor))["event"] != last:
        yield event["event"]
    yield last, event["endpoint"]
