"""How each socket type queues and routes."""

import socket as plain

import zmq
from support import PORTS, attempt, eventually, link, make, scenario, until_full


@scenario
def queues_before_a_peer():
    for immediate in (0, 1):
        pusher, endpoint = (
            make(zmq.PUSH, sndhwm=7, immediate=immediate),
            f"tcp://127.0.0.1:{next(PORTS)}",
        )
        pusher.connect(endpoint)
        yield (count := until_full(pusher)), pusher.events
        puller = make(zmq.PULL)
        puller.bind(endpoint)
        pusher.send(b"end")
        yield [puller.recv() for _ in range(count + 1)]


@scenario
def round_robin():
    pusher, pullers = make(zmq.PUSH), [make(zmq.PULL) for _ in range(3)]
    for puller in pullers:
        link(puller, pusher)
    for number in range(9):
        pusher.send_multipart([b"n", b"%d" % number])
    yield [[puller.recv_multipart()[1] for _ in range(3)] for puller in pullers]


@scenario
def conflation():
    puller, pusher = link(
        make(zmq.PULL, conflate=1), make(zmq.PUSH, conflate=1), "inproc://conflate"
    )
    for number in range(100):
        pusher.send(b"%d" % number)
    yield puller.recv(), attempt(puller.recv, zmq.DONTWAIT)


@scenario
def request_and_reply():
    replier, requester = link(make(zmq.REP), make(zmq.REQ))
    requester.send_multipart([b"a", b"b"])
    yield attempt(requester.send, b"again"), replier.recv(), replier.rcvmore
    yield attempt(replier.send, b"early"), replier.recv(), attempt(replier.recv)
    replier.send(b"c")
    yield requester.recv(), attempt(requester.recv)

    router, requester = link(make(zmq.ROUTER), make(zmq.REQ, req_relaxed=1, req_correlate=1))
    requester.send(b"old")
    requester.send(b"new")
    for _ in range(2):
        router.send_multipart(router.recv_multipart())
    yield requester.recv()


@scenario
def routing():
    router, dealer = link(make(zmq.ROUTER), make(zmq.DEALER, routing_id=b"me", probe_router=1))
    yield router.recv_multipart(), attempt(router.send_multipart, [b"nobody", b"x"])
    router.router_mandatory = 1
    yield attempt(router.send_multipart, [b"nobody", b"x"])
    router.send_multipart([b"me", b"x"])
    frame = dealer.recv(copy=False)
    yield frame.bytes, frame["Socket-Type"], frame["Peer-Address"], attempt(frame.get, "Other")


@scenario
def raw_streams():
    stream, port = make(zmq.STREAM), next(PORTS)
    stream.bind(f"tcp://127.0.0.1:{port}")
    with plain.create_connection(("127.0.0.1", port)) as client:
        client.send(b"hello")
        (peer, arrival), (_, data) = stream.recv_multipart(), stream.recv_multipart()
        stream.send_multipart([peer, b"bye"])
        yield len(peer), arrival, data, client.recv(10)
        stream.send_multipart([peer, b""])
        stream.poll(100)
        yield client.recv(10)


@scenario
def sending_after_the_last_peer_has_left():
    pusher, puller = link(make(zmq.PUSH), make(zmq.PULL), "inproc://left")
    pusher.send(b"first")
    puller.recv()
    puller.disconnect("inproc://left")
    eventually(lambda: not pusher.events)
    yield attempt(pusher.send, b"refused", zmq.DONTWAIT)
    puller.connect("inproc://left")
    pusher.send(b"second")
    yield puller.recv()
