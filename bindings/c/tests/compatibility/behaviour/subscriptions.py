"""Subscriptions, as publishers see them."""

import threading

import zmq
from support import link, make, scenario


@scenario
def subscriptions():
    for option in ("sndhwm", "xpub_verbose", "xpub_verboser"):
        publisher = make(zmq.XPUB, **{option: 1})
        publisher.bind(f"inproc://{option}")
        subscribers = [make(zmq.SUB), make(zmq.SUB)]
        for subscriber in subscribers:
            subscriber.connect(f"inproc://{option}")
        for change in (zmq.SUBSCRIBE, zmq.UNSUBSCRIBE):
            for subscriber in subscribers:
                subscriber.set(change, b"a")
                yield option, publisher.poll(200) and publisher.recv()


@scenario
def manual_subscriptions():
    publisher = make(zmq.XPUB, xpub_manual=1, xpub_welcome_msg=b"welcome")
    _, subscriber = link(publisher, make(zmq.XSUB))
    subscriber.send(b"\x01a")
    subscriber.send(b"upstream")
    yield publisher.recv()
    publisher.subscribe(b"b")
    yield publisher.recv()
    publisher.send(b"a")
    publisher.send(b"b")
    yield subscriber.recv(), subscriber.recv()


@scenario
def inverted_matching():
    publisher, subscriber = link(
        make(zmq.XPUB, invert_matching=1), make(zmq.SUB, invert_matching=1)
    )
    subscriber.subscribe(b"a")
    publisher.recv()
    publisher.send(b"a")
    publisher.send(b"b")
    yield subscriber.recv()


@scenario
def repeated_subscriptions():
    for verbose in (0, 1):
        publisher, subscriber = link(make(zmq.XPUB, xpub_verbose=verbose), make(zmq.XSUB))
        subscriber.send(b"\x01connected")
        publisher.recv()
        for change in (b"\x01a", b"\x01a", b"\x00a", b"\x00a", b"\x01a", b"end"):
            subscriber.send(change)
        yield list(iter(publisher.recv, b"end"))

    origin, front = link(make(zmq.XPUB, xpub_verbose=1), make(zmq.XSUB))
    back, subscribers = make(zmq.XPUB, xpub_verbose=1), [make(zmq.SUB) for _ in range(3)]
    back.bind("inproc://cache")
    control, helm = link(make(zmq.PAIR), make(zmq.PAIR), "inproc://cache-control")
    proxy = threading.Thread(target=zmq.proxy_steerable, args=[front, back, None, control])
    proxy.start()
    for subscriber in subscribers:
        subscriber.connect("inproc://cache")
        subscriber.subscribe(b"topic")
        yield origin.recv()
        origin.send(b"topic's last value")
        yield subscriber.recv()
    helm.send(b"TERMINATE")
    proxy.join()


@scenario
def subscription_with_more_parts():
    publisher, subscriber = link(make(zmq.XPUB), make(zmq.XSUB))
    subscriber.send(b"connected")
    publisher.recv()
    subscriber.send_multipart([b"\x01a", b"b", b"c"])
    yield publisher.recv_multipart(), publisher.recv_multipart()
    publisher.send(b"a")
    yield subscriber.recv()
