"""Addresses, limits and heartbeats on tcp and ipc."""

import os
import signal
import socket as plain
import subprocess
import sys
import tempfile
import threading

import zmq
from support import PORTS, attempt, link, make, scenario
from zmq.utils.monitor import recv_monitor_message


@scenario
def oversized_messages():
    puller, pusher = link(make(zmq.PULL, maxmsgsize=100), make(zmq.PUSH))
    monitor = pusher.get_monitor_socket(zmq.EVENT_DISCONNECTED)
    pusher.send(bytes(100))
    yield len(puller.recv())
    pusher.send(bytes(101))
    yield recv_monitor_message(monitor)["event"], attempt(puller.recv, zmq.DONTWAIT)
    pusher.disable_monitor()


@scenario
def pings():
    puller = make(zmq.PULL, heartbeat_ivl=20, heartbeat_timeout=0, heartbeat_ttl=1500)
    puller.bind(f"tcp://127.0.0.1:{(port := next(PORTS))}")
    greeting = b"\xff\0\0\0\0\0\0\0\0\x7f\x03\x01NULL".ljust(64, b"\0")
    with plain.create_connection(("127.0.0.1", port), 20) as client, client.makefile("rb") as input:
        client.send(greeting)
        input.read(64)
        client.send(b"\x04\x1a\x05READY\x0bSocket-Type\0\0\0\x04PUSH")
        input.read(input.read(2)[1])
        yield {input.read(9) for _ in range(10)}


@scenario
def frozen_peer():
    puller, endpoint = (
        make(zmq.PULL, heartbeat_ivl=50, heartbeat_timeout=1000),
        f"tcp://127.0.0.1:{next(PORTS)}",
    )
    monitor = puller.get_monitor_socket(zmq.EVENT_DISCONNECTED)
    puller.bind(endpoint)
    program = f"""import sys, zmq
pusher = zmq.Context().socket(zmq.PUSH)
pusher.connect("{endpoint}")
pusher.send(b"%d" % zmq.has("fanwire"))
sys.stdin.read()"""
    # With no environment, the peer is on libzmq.
    with subprocess.Popen([sys.executable, "-c", program], env={}, stdin=subprocess.PIPE) as peer:
        try:
            yield puller.recv(), monitor.poll(1500)
            peer.send_signal(signal.SIGSTOP)
            yield monitor.poll(20_000)
        finally:
            peer.kill()
    puller.disable_monitor()


@scenario
def short_addresses():
    for host in ("0", "127.1", "127.0.1", "0x7f.1", "0177.0.0.1", "2130706433"):
        endpoint = f"tcp://{host}:{next(PORTS)}"
        puller, pusher = link(make(zmq.PULL), make(zmq.PUSH), endpoint)
        pusher.send(b"x")
        yield puller.last_endpoint, puller.recv(), attempt(pusher.disconnect, endpoint)
    for host in ("256.1", "1.2.3.4.5", "127.0.65536", "08"):
        yield host, isinstance(attempt(make(zmq.PULL).bind, f"tcp://{host}:1"), str)


@scenario
def aliases_zones_and_brackets():
    for address in ("127.0.0.9/8 dev lo label lo:1", "fe80::7/64 dev lo nodad"):
        subprocess.run(f"ip address replace {address}".split(), check=True)
    for ipv6, bound, dialled in [
        (0, "lo:1", "127.0.0.9"),
        (0, "[lo:1]", "[127.0.0.9]"),
        (0, "[*]", "[localhost]"),
        (0, "[127.1]", "127.0.0.1%lo"),
        (1, "fe80::7%lo", "fe80::7%1"),
        (1, "[fe80::7%1]", "[fe80::7%lo]"),
        (1, "[::1%lo]", "::1%lo"),
    ]:
        puller, pusher = make(zmq.PULL, ipv6=ipv6), make(zmq.PUSH, ipv6=ipv6)
        puller.bind(f"tcp://{bound}:{(port := next(PORTS))}")
        pusher.connect(f"tcp://{dialled}:{port}")
        pusher.send(bound.encode())
        yield puller.recv(), attempt(pusher.disconnect, f"tcp://{dialled}:{port}")
    for host in ("lo:2", "fe80::7%none", "[fe80::7%]"):
        yield host, isinstance(attempt(make(zmq.PULL, ipv6=1).bind, f"tcp://{host}:1"), str)


@scenario
def ipc_files():
    with tempfile.NamedTemporaryFile() as file:
        own = zmq.Context()
        with own.socket(zmq.PULL) as named, own.socket(zmq.PULL) as unnamed:
            named.bind(f"ipc://{file.name}")
            unnamed.bind("ipc://*")
            paths = [socket.last_endpoint.removeprefix(b"ipc://") for socket in (named, unnamed)]
            yield attempt(named.bind, f"ipc://{os.path.dirname(file.name)}")
            folder = os.path.dirname(paths[1])
            yield oct(os.stat(folder).st_mode)
        own.term()
        yield list(map(os.path.exists, [*paths, folder]))


def kernel_socket_of(receiver):
    """The connection on which the next message arrives."""
    return plain.socket(fileno=os.dup(receiver.recv(copy=False).get(zmq.SRCFD)))


@scenario
def source_address():
    puller, pusher = make(zmq.PULL), make(zmq.PUSH)
    puller.bind(f"tcp://127.0.0.1:{(port := next(PORTS))}")
    pusher.connect(f"tcp://127.0.0.7:{next(PORTS)};127.0.0.1:{port}")
    pusher.send(b"x")
    with kernel_socket_of(puller) as connection:
        yield connection.getpeername()


@scenario
def keep_alive_beside_heartbeats():
    options = {"heartbeat_ivl": 1000, "tcp_keepalive": 1, "tcp_keepalive_idle": 77}
    puller, pusher = link(make(zmq.PULL, **options), make(zmq.PUSH))
    pusher.send(b"x")
    with kernel_socket_of(puller) as connection:
        yield connection.getsockopt(plain.IPPROTO_TCP, plain.TCP_KEEPIDLE)


@scenario
def type_of_service_for_ipv4_on_a_dual_stack():
    puller, pusher = make(zmq.PULL, ipv6=1, tos=0x28), make(zmq.PUSH)
    puller.bind(f"tcp://*:{(port := next(PORTS))}")
    pusher.connect(f"tcp://127.0.0.1:{port}")
    pusher.send(b"x")
    with kernel_socket_of(puller) as connection:
        yield connection.getsockopt(plain.IPPROTO_IP, plain.IP_TOS)


@scenario
def socks_proxy():
    def relay(source, sink):
        while data := source.recv(1000):
            sink.sendall(data)

    puller = make(zmq.PULL)
    puller.bind(f"tcp://127.0.0.1:{(port := next(PORTS))}")
    with plain.create_server(("127.0.0.1", proxy_port := next(PORTS))) as proxy:
        pusher = make(zmq.PUSH, socks_proxy=b"127.0.0.1:%d" % proxy_port)
        pusher.connect("tcp://only-the-proxy-knows.invalid:9")
        pusher.send(b"through")
        near, _ = proxy.accept()
    yield near.recv(100)
    near.send(b"\5\0")
    yield near.recv(100)
    near.send(b"\5\0\0\1" + bytes(6))
    far = plain.create_connection(("127.0.0.1", port))
    for ends in ((near, far), (far, near)):
        threading.Thread(target=relay, args=ends, daemon=True).start()
    yield puller.recv()
    pusher.close()


@scenario
def address_of_a_failed_bind():
    first, second = make(zmq.PULL), make(zmq.PULL)
    monitor = second.get_monitor_socket(zmq.EVENT_BIND_FAILED)
    first.bind(endpoint := f"tcp://127.0.0.1:{next(PORTS)}")
    attempt(second.bind, endpoint)
    yield recv_monitor_message(monitor)["endpoint"]
    second.disable_monitor()
