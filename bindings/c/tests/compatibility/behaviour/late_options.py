"""Options that are set on a socket that already has endpoints or peers."""

import itertools

import zmq
from support import PORTS, attempt, link, make, scenario, until_full


def endpoints():
    return f"inproc://late-{next(PORTS)}", f"tcp://127.0.0.1:{next(PORTS)}"


def accepted(socket, most):
    """Sends large messages until one would wait, and returns how many did not."""
    count = 0
    while count < most and attempt(socket.send, bytes(10_000), zmq.DONTWAIT) is None:
        count += 1
    return count


def greeted(puller, pusher, endpoint):
    """Links two sockets, and waits until a message has passed."""
    link(puller, pusher, endpoint)
    pusher.send(b"hello")
    puller.recv()
    return puller, pusher


@scenario
def late_nodrop():
    for endpoint in endpoints():
        publisher, subscriber = link(make(zmq.XPUB, sndhwm=10), make(zmq.SUB, rcvhwm=10), endpoint)
        subscriber.subscribe(b"")
        publisher.recv()
        publisher.xpub_nodrop = 1
        count = accepted(publisher, 5000)
        yield count < 5000, all(subscriber.recv() for _ in range(count))
        publisher.xpub_nodrop = 0
        yield accepted(publisher, 5000)


@scenario
def late_marks_without_a_peer():
    for mark in (2, 5, 8):
        pusher = make(zmq.PUSH, sndhwm=4)
        pusher.connect(f"tcp://127.0.0.1:{next(PORTS)}")
        accepted(pusher, 3)
        pusher.sndhwm = mark
        yield until_full(pusher)


@scenario
def late_marks_are_lifted():
    for endpoint in endpoints():
        puller, pusher = greeted(make(zmq.PULL, rcvhwm=2), make(zmq.PUSH, sndhwm=2), endpoint)
        pusher.sndhwm = 0
        yield (count := accepted(pusher, 2000)), all(puller.recv() for _ in range(count))
    for endpoint in endpoints():
        puller, pusher = greeted(make(zmq.PULL, rcvhwm=2), make(zmq.PUSH, sndhwm=2), endpoint)
        puller.rcvhwm = 0
        # libzmq hears of the other end's mark when it next looks at its mailbox.
        pusher.get(zmq.EVENTS)
        # With no limit, the receiver takes all this in although its program reads nothing.
        yield all(attempt(pusher.send, bytes(10_000)) is None for _ in range(2000))
        yield all(puller.recv() for _ in range(2000))


@scenario
def late_marks_on_inproc():
    for first, option in itertools.product((3, 1000), ("sndhwm", "rcvhwm")):
        puller, pusher = link(
            make(zmq.PULL, rcvhwm=first), make(zmq.PUSH, sndhwm=first), endpoints()[0]
        )
        puller.get(zmq.EVENTS)
        setattr(pusher if option == "sndhwm" else puller, option, 7)
        pusher.get(zmq.EVENTS)
        yield (count := until_full(pusher)), all(puller.recv() for _ in range(count))


@scenario
def late_probe():
    for endpoint in endpoints():
        dealer, router = make(zmq.DEALER, routing_id=b"dealer"), make(zmq.ROUTER)
        dealer.bind(endpoint)
        dealer.probe_router = 1
        router.connect(endpoint)
        dealer.send(b"first")
        yield router.recv_multipart()


@scenario
def an_endpoint_keeps_its_largest_message():
    puller, pusher, endpoint = make(zmq.PULL), make(zmq.PUSH), endpoints()[1]
    puller.bind(endpoint)
    puller.maxmsgsize = 100
    pusher.connect(endpoint)
    pusher.send(bytes(200))
    yield len(puller.recv())
