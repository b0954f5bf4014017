"""What Fanwire's library does that libzmq does not, and what it refuses."""

import ctypes
import errno
from socket import create_connection

import zmq

LOST, UNKNOWN_GAPS, SENT, RECEIVED = range(7001, 7005)
library = ctypes.CDLL("libzmq.so.5")
context = zmq.Context()
context.linger, context.rcvtimeo = 0, 20_000


def refusal(call, *arguments):
    try:
        call(*arguments)
    except zmq.ZMQError as error:
        return error.errno


def counter(socket, option):
    value, size = ctypes.c_uint64(), ctypes.c_size_t(8)
    handle = ctypes.c_void_p(socket.underlying)
    assert library.zmq_getsockopt(handle, option, ctypes.byref(value), ctypes.byref(size)) == 0
    return value.value


assert all(map(zmq.has, ["fanwire", "pgm", "curve", "ipc", "draft", "WS"]))
assert not any(map(zmq.has, ["gssapi", "tipc", "vmci", "norm", "WSS"]))
socket = context.socket(zmq.PUB)
for scheme in ["tipc", "vmci", "norm", "wss"]:
    assert refusal(socket.bind, f"{scheme}://127.0.0.1:1") == errno.EPROTONOSUPPORT
assert refusal(socket.set, zmq.GSSAPI_SERVER, 1) == errno.EINVAL

# libzmq would go round the proxy.
proxied = context.socket(zmq.SUB)
proxied.socks_proxy = b"127.0.0.1:1080"
assert refusal(proxied.connect, "ws://127.0.0.1:1") == errno.EINVAL

socket.curve_server, socket.curve_secretkey = True, zmq.curve_keypair()[1]
assert refusal(socket.bind, "epgm://239.192.1.1:5555") == errno.EINVAL

# A higher mark wakes a sender that has found its queue full. In libzmq only a read does.
for endpoint in ("inproc://full", "ipc://@full"):
    puller, pusher = context.socket(zmq.PULL), context.socket(zmq.PUSH)
    puller.rcvhwm = pusher.sndhwm = 2
    puller.bind(endpoint)
    pusher.connect(endpoint)
    while pusher.poll(100, zmq.POLLOUT):
        pusher.send(bytes(50_000))
    puller.rcvhwm = 0
    assert pusher.poll(20_000, zmq.POLLOUT)

# Both ends count what a full queue has dropped.
publisher, subscriber = context.socket(zmq.XPUB), context.socket(zmq.SUB)
publisher.sndhwm = subscriber.rcvhwm = 10
subscriber.connect(publisher.bind("tcp://127.0.0.1:*").socket.last_endpoint.decode())
subscriber.subscribe(b"")
publisher.recv()
for _ in range(2000):
    publisher.send(bytes(50_000))
lost = counter(publisher, LOST)
assert lost > 0 and counter(publisher, SENT) == 2000
for _ in range(2000 - lost):
    subscriber.recv()
publisher.send(b"last")
assert subscriber.recv() == b"last"
assert [counter(subscriber, name) for name in (LOST, UNKNOWN_GAPS, RECEIVED)] == [
    lost,
    0,
    2001 - lost,
]

# A peer with ZMTP 3.0 that gives no sign of life is dropped. This one stops after its handshake.
puller = context.socket(zmq.PULL)
puller.heartbeat_ivl, puller.heartbeat_timeout = 50, 200
puller.bind("tcp://127.0.0.1:5600")
with create_connection(("127.0.0.1", 5600), 20) as client:
    client.send(b"\xff\0\0\0\0\0\0\0\0\x7f\x03\x00NULL".ljust(64, b"\0"))
    client.send(b"\x04\x1a\x05READY\x0bSocket-Type\0\0\0\x04PUSH")
    assert b"PING" in b"".join(iter(lambda: client.recv(1000), b""))
