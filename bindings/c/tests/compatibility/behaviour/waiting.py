"""Descriptors, monitors, proxies and signals."""

import select
import signal
import struct
import threading

import zmq
from support import attempt, events, link, make, scenario


@scenario
def descriptor():
    puller, pusher = link(make(zmq.PULL), make(zmq.PUSH))
    for number in range(3):
        yield puller.events
        threading.Timer(0.02, pusher.send, [b"%d" % number]).start()
        while select.select([puller.fd], [], [], 20)[0] and not puller.events:
            pass
        yield puller.recv(zmq.DONTWAIT)


@scenario
def monitors():
    server, client = make(zmq.PULL), make(zmq.PUSH)
    served, dialled = server.get_monitor_socket(), client.get_monitor_socket()
    link(server, client)
    yield list(events(served, zmq.EVENT_HANDSHAKE_SUCCEEDED))
    yield list(events(dialled, zmq.EVENT_HANDSHAKE_SUCCEEDED))
    client.disable_monitor()
    yield list(events(dialled, zmq.EVENT_MONITOR_STOPPED))
    client.close()
    yield list(events(served, zmq.EVENT_DISCONNECTED))
    server.disable_monitor()


@scenario
def steering():
    front, pusher = link(make(zmq.PULL), make(zmq.PUSH))
    back, puller = link(make(zmq.PUSH), make(zmq.PULL))
    capture, listener = link(make(zmq.PAIR), make(zmq.PAIR), "inproc://capture")
    control, helm = link(make(zmq.PAIR), make(zmq.PAIR), "inproc://control")
    proxy = threading.Thread(target=zmq.proxy_steerable, args=[front, back, capture, control])
    proxy.start()
    pusher.send_multipart([b"ab", b"c"])
    yield puller.recv_multipart(), listener.recv_multipart()
    helm.send(b"STATISTICS")
    yield [struct.unpack("Q", part)[0] for part in helm.recv_multipart()]
    helm.send(b"TERMINATE")
    proxy.join()


@scenario
def interruptions():
    def alarm(*_):
        raise TimeoutError

    signal.signal(signal.SIGALRM, alarm)
    puller = make(zmq.PULL)
    for wait in (puller.recv, puller.poll):
        signal.setitimer(signal.ITIMER_REAL, 0.05)
        try:
            wait()
        except TimeoutError:
            yield "interrupted"
    own = zmq.Context()
    with own.socket(zmq.PULL) as puller:
        threading.Timer(0.05, own.term).start()
        yield attempt(puller.recv), attempt(puller.bind, "inproc://late")
