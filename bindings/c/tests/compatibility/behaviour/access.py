"""Who is let in, and where a socket listens."""

import os
import socket as plain
import subprocess
import sys

import zmq
from support import PORTS, attempt, link, make, scenario
from zmq.utils.monitor import recv_monitor_message

FILTERING_SERVER = """import sys, zmq
puller = zmq.Context().socket(zmq.PULL)
puller.set(getattr(zmq, sys.argv[1]), int(sys.argv[2]))
puller.bind(sys.argv[3])
print(flush=True)
sys.stdin.read()"""


def first_outcome(socket, endpoint):
    """Connects, and returns the event that says whether the peer has let the socket in."""
    monitor = socket.get_monitor_socket(zmq.EVENT_HANDSHAKE_SUCCEEDED | zmq.EVENT_DISCONNECTED)
    socket.connect(endpoint)
    event = recv_monitor_message(monitor)["event"]
    socket.disable_monitor()
    socket.close()
    return event


@scenario
def ipc_filters_with_a_peer_outside_the_pid_namespace():
    for option, value in [
        ("IPC_FILTER_UID", os.getuid()),
        ("IPC_FILTER_UID", os.getuid() + 1),
        ("IPC_FILTER_GID", os.getgid()),
        ("IPC_FILTER_PID", os.getpid()),
    ]:
        endpoint = f"ipc://@filtered-{next(PORTS)}"
        server = [sys.executable, "-c", FILTERING_SERVER, option, str(value), endpoint]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with subprocess.Popen(["unshare", "--pid", "--fork", *server], **pipes) as process:
            process.stdout.readline()
            yield option, first_outcome(make(zmq.PUSH), endpoint)


def is_listening(host, port):
    try:
        plain.create_connection((host, port), 20).close()
    except ConnectionRefusedError:
        return False
    return True


@scenario
def a_given_listener_is_the_only_one():
    for ipv6 in (0, 1):
        own, named = next(PORTS), next(PORTS)
        listener = plain.create_server(("127.0.0.1", own))
        puller, pusher = make(zmq.PULL, ipv6=ipv6, use_fd=listener.detach()), make(zmq.PUSH)
        puller.bind(f"tcp://*:{named}")
        yield puller.last_endpoint, is_listening("127.0.0.1", named), is_listening("::1", own)
        pusher.connect(f"tcp://127.0.0.1:{own}")
        pusher.send(b"through the descriptor")
        yield puller.recv()
        _, neighbour = link(puller, make(zmq.PUSH), f"inproc://beside-{own}")
        neighbour.send(b"through memory")
        yield puller.recv()


@scenario
def a_dual_stack_listener_needs_both_families():
    with plain.create_server(("::", port := next(PORTS)), family=plain.AF_INET6):
        yield attempt(make(zmq.PULL, ipv6=1).bind, f"tcp://*:{port}")


@scenario
def peer_addresses():
    subprocess.run("ip address replace fe80::7/64 dev lo nodad".split(), check=True)
    handler = make(zmq.REP)
    handler.bind("inproc://zeromq.zap.01")
    for ipv6, bound, dialled in [
        (0, "*", "127.0.0.1"),
        (1, "*", "127.0.0.1"),
        (1, "127.0.0.1", "127.0.0.1"),
        (1, "*", "[::1]"),
        (1, "*", "[fe80::7%lo]"),
    ]:
        server = make(zmq.DEALER, ipv6=ipv6, zap_domain=b"domain")
        client = make(zmq.DEALER, ipv6=1)
        server.bind(f"tcp://{bound}:{(port := next(PORTS))}")
        client.connect(f"tcp://{dialled}:{port}")
        version, number, _, address, *_ = handler.recv_multipart()
        handler.send_multipart([version, number, b"200", b"", b"", b""])
        client.send(b"")
        server.send(b"")
        yield address, [end.recv(copy=False).get("Peer-Address") for end in (server, client)]
    handler.close()


@scenario
def accept_filters_on_a_dual_stack_listener():
    for network in (b"127.0.0.1", b"::ffff:127.0.0.1", b"::ffff:127.0.0.0/104", b"::1"):
        puller, pusher = make(zmq.PULL, ipv6=1, tcp_accept_filter=network), make(zmq.PUSH)
        puller.bind(f"tcp://*:{(port := next(PORTS))}")
        yield network, first_outcome(pusher, f"tcp://127.0.0.1:{port}")
