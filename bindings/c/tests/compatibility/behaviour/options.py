"""Defaults, and what is refused."""

import zmq
from support import attempt, context, make, scenario


@scenario
def defaults():
    socket = context.socket(zmq.DEALER)
    for option in zmq.SocketOption:
        if option < 93 and option != zmq.FD and "GSSAPI" not in option.name:
            yield option.name, attempt(socket.get, option)
    for option in ("IO_THREADS", "MAX_SOCKETS", "MAX_MSGSZ", "MSG_T_SIZE", "IPV6", "BLOCKY"):
        yield option, context.get(getattr(zmq, option))
    yield [context.socket(kind).linger for kind in (zmq.PUB, zmq.SUB, zmq.XSUB)]


@scenario
def wrong_values():
    socket = make(zmq.DEALER)
    for name, value in [
        *((name, -2) for name in ("SNDHWM", "RCVHWM", "RATE", "SNDBUF", "LINGER", "RCVTIMEO")),
        *(("RATE", 0), ("MULTICAST_HOPS", 0), ("IMMEDIATE", 2), ("TCP_KEEPALIVE", 2)),
        *(("ROUTING_ID", b""), ("ROUTING_ID", b"x" * 256), ("CURVE_SERVERKEY", b"short")),
        *(("SUBSCRIBE", b""), ("ROUTER_MANDATORY", 1), ("XPUB_VERBOSE", 1), ("REQ_RELAXED", 1)),
    ]:
        yield name, attempt(socket.set, getattr(zmq, name), value)


@scenario
def values_that_are_adjusted():
    socket = make(zmq.SUB)
    for name in ("INVERT_MATCHING", "ZAP_ENFORCE_DOMAIN", "MULTICAST_LOOP", "HEARTBEAT_TTL"):
        for value in (-1, 0, 2, 250):
            option = getattr(zmq, name)
            yield name, attempt(socket.set, option, value), socket.get(option)
    for end in (b"", b"\0", b"a"):
        yield attempt(socket.set, zmq.CURVE_SERVERKEY, b"a" * 40 + end)
    # The kernel would refuse this, but it counts only with TCP_KEEPALIVE.
    yield bool(make(zmq.PULL, tcp_keepalive_idle=100_000).bind("tcp://127.0.0.1:*"))


@scenario
def wrong_endpoints():
    socket = make(zmq.PUSH)
    make_taken = make(zmq.PULL)
    for taken in ("tcp://127.0.0.1:5999", "inproc://taken"):
        make_taken.bind(taken)
        yield taken, attempt(socket.bind, taken)
    for endpoint in ("", "tcp://", "x://y", "tcp://127.0.0.1", "tcp://eth9:1", "tcp://10.9.9.9:1"):
        yield "bind", endpoint, attempt(socket.bind, endpoint)
    for endpoint in (
        "tcp://127.0.0.1",
        "tcp://127.0.0.1:*",
        "epgm://239.1.1.1:1",
        "ipc://" + "x" * 200,
    ):
        yield "connect", endpoint[:20], attempt(socket.connect, endpoint)
    yield attempt(socket.unbind, "tcp://127.0.0.1:1"), attempt(socket.disconnect, "inproc://none")


@scenario
def calls_of_each_type():
    for kind in list(zmq.SocketType)[:12]:
        socket = make(kind)
        yield kind.name, socket.events, attempt(socket.recv, zmq.DONTWAIT)
        if kind != zmq.STREAM:
            yield attempt(socket.send, b"x", zmq.DONTWAIT)
