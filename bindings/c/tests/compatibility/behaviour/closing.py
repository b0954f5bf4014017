"""Closing and disconnecting."""

import time

import zmq
from support import PORTS, attempt, drain, eventually, link, make, scenario


@scenario
def lingering():
    endpoint, puller = f"tcp://127.0.0.1:{next(PORTS)}", make(zmq.PULL)
    for linger, patience in ((0, 0), (200, 0.19), (-1, 0)):
        own = zmq.Context()
        pusher = own.socket(zmq.PUSH)
        pusher.connect(endpoint)
        pusher.send(b"linger %d" % linger)
        start = time.monotonic()
        pusher.close(linger)
        if linger < 0:
            puller.bind(endpoint)
        own.term()
        yield linger, time.monotonic() - start >= patience
    yield puller.recv()


@scenario
def disconnecting_delivers():
    for endpoint in (f"tcp://127.0.0.1:{next(PORTS)}", "ipc://@parting", "inproc://parting"):
        puller = make(zmq.PULL, rcvhwm=10)
        puller.bind(endpoint)
        for greeted in (False, True):
            pusher = make(zmq.PUSH, linger=-1)
            pusher.connect(endpoint)
            if greeted:
                pusher.send(b"hello")
                puller.recv()
            for _ in range(300):
                pusher.send(bytes(50_000))
            pusher.disconnect(endpoint)
            yield attempt(pusher.send, b"late", zmq.DONTWAIT), attempt(pusher.disconnect, endpoint)
            yield sum(len(puller.recv()) for _ in range(300))

    subscriber, publisher = link(make(zmq.SUB, rcvhwm=10), make(zmq.XPUB, linger=-1))
    subscriber.subscribe(b"")
    # libzmq tells an accepted peer of its subscriptions only during a call.
    while not publisher.poll(10):
        subscriber.poll(0)
    for _ in range(300):
        publisher.send(bytes(50_000))
    publisher.disconnect(subscriber.last_endpoint.decode())
    publisher.send(b"late")
    yield sum(len(subscriber.recv()) for _ in range(300)), subscriber.poll(100)


@scenario
def disconnecting_is_no_event():
    puller, pusher = link(make(zmq.PULL), make(zmq.PUSH, linger=-1))
    ours, theirs = (
        socket.get_monitor_socket(zmq.EVENT_DISCONNECTED) for socket in (pusher, puller)
    )
    pusher.send(b"x")
    puller.recv()
    pusher.disconnect(puller.last_endpoint.decode())
    # libzmq finishes disconnecting only during a later call.
    eventually(lambda: pusher.events == 0 and theirs.poll(0))
    yield ours.poll(100)
    pusher.disable_monitor()
    puller.disable_monitor()


@scenario
def disconnecting_lingers():
    for linger, pause in ((-1, 0.3), (20_000, 0), (50, 1), (0, 0.3)):
        endpoint, puller = f"tcp://127.0.0.1:{next(PORTS)}", make(zmq.PULL)
        pusher = make(zmq.PUSH, linger=linger)
        pusher.connect(endpoint)
        pusher.send(b"queued")
        pusher.disconnect(endpoint)
        time.sleep(pause)
        puller.bind(endpoint)
        yield linger, puller.poll(300 if linger in (0, 50) else 20_000)


@scenario
def disconnecting_drops_what_is_unread():
    for endpoint in (f"tcp://127.0.0.1:{next(PORTS)}", "inproc://unread"):
        pusher, puller = link(make(zmq.PUSH), make(zmq.PULL), endpoint)
        for number in range(5):
            pusher.send(b"%d" % number)
        yield puller.recv(), puller.poll(20_000)
        puller.disconnect(endpoint)
        yield drain(puller)
