"""What is particular to inproc."""

import errno
import resource
import threading

import zmq
from support import (
    PORTS,
    attempt,
    eventually,
    link,
    make,
    scenario,
    terminates,
    until_full,
)
from zmq.utils.monitor import recv_monitor_message


@scenario
def inproc_never_lingers():
    for kinds in ((zmq.PAIR, zmq.PAIR), (zmq.PULL, zmq.PUSH)):
        for fate in ("never bound", "closes first", "closes last", "does not read"):
            own = zmq.Context()
            binder, connector = map(own.socket, kinds)
            if fate != "never bound":
                binder.bind("inproc://name")
            connector.connect("inproc://name")
            if fate == "closes first":
                binder.close()
            for _ in range(100):
                attempt(connector.send, bytes(50_000), zmq.DONTWAIT)
            if fate == "closes last":
                connector.close()
            binder.close()
            yield fate, terminates(own)


@scenario
def inproc_delivers_after_a_close():
    for early in (True, False):
        puller, pusher = make(zmq.PULL), make(zmq.PUSH, reconnect_ivl=-1)
        if early:
            puller.bind(f"inproc://closed-{early}")
        pusher.connect(f"inproc://closed-{early}")
        for _ in range(500):
            pusher.send(bytes(20_000))
        pusher.close()
        if not early:
            puller.bind(f"inproc://closed-{early}")
        yield sum(len(puller.recv()) for _ in range(500))


@scenario
def inproc_connects_once():
    for kinds in ((zmq.PAIR, zmq.PAIR), (zmq.DEALER, zmq.DEALER)):
        endpoint = f"inproc://once-{kinds[0]}"
        binder, connector = link(*map(make, kinds), endpoint)
        binder.close()
        eventually(lambda connector=connector: not connector.events & zmq.POLLOUT)
        binder = make(kinds[0])
        binder.bind(endpoint)
        yield binder.poll(300, zmq.POLLOUT), attempt(connector.send, b"lost", zmq.DONTWAIT)
        connector.connect(endpoint)
        connector.send(b"again")
        yield binder.recv()
        binder.unbind(endpoint)
        connector.send(b"unbound")
        yield binder.recv(), attempt(make(kinds[0]).bind, endpoint) != f"errno {zmq.EADDRINUSE}"


@scenario
def inproc_without_descriptors():
    puller, pusher = make(zmq.PULL), make(zmq.PUSH)
    puller.bind("inproc://crowded")
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (3, limits[1]))
    outcome = attempt(pusher.connect, "inproc://crowded")
    # libzmq needs no descriptor here. What must not happen is a success that leads nowhere.
    refused = outcome == f"errno {errno.EMFILE}"
    yield refused or (pusher.send(b"x"), puller.poll(5000))[1] == zmq.POLLIN
    resource.setrlimit(resource.RLIMIT_NOFILE, limits)


@scenario
def inproc_joins_any_types():
    for pair in (
        "PAIR DEALER",
        "DEALER PAIR",
        "PUSH PAIR",
        "PAIR PULL",
        "PUSH DEALER",
        "PUSH ROUTER",
    ):
        sender, receiver = (make(getattr(zmq, kind)) for kind in pair.split())
        link(receiver, sender, f"inproc://{pair}")
        sender.send(b"x")
        yield pair, receiver.recv_multipart()[-1]
    watched, reader = make(zmq.PULL), make(zmq.PULL)
    watched.monitor("inproc://pulled-events", zmq.EVENT_LISTENING)
    reader.connect("inproc://pulled-events")
    watched.bind(f"tcp://127.0.0.1:{next(PORTS)}")
    yield recv_monitor_message(reader)["event"]


@scenario
def inproc_high_water_marks():
    for sndhwm, rcvhwm in ((1, 1), (5, 2), (10, 100)):
        puller, pusher = link(
            make(zmq.PULL, rcvhwm=rcvhwm), make(zmq.PUSH, sndhwm=sndhwm), f"inproc://marks-{sndhwm}"
        )
        yield (count := until_full(pusher)), pusher.poll(100, zmq.POLLOUT)
        yield [puller.recv() for _ in range(count)]
        messages = [bytes(100_000 if number % 100 == 0 else number) for number in range(3000)]
        sending = threading.Thread(target=list, args=[map(pusher.send, messages)])
        sending.start()
        yield all(puller.recv() == message for message in messages)
        sending.join()

    publisher, subscriber = link(
        make(zmq.XPUB, sndhwm=2), make(zmq.SUB, rcvhwm=3), "inproc://drops"
    )
    subscriber.subscribe(b"")
    publisher.recv()
    for number in range(1000):
        publisher.send(b"%d" % number)
    subscriber.get(zmq.EVENTS)
    yield [subscriber.recv() for _ in range(5)], subscriber.poll(100)
