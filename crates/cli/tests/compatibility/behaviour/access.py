"""Who is let in, and where a socket listens."""

import os
import subprocess
import sys

import zmq
from support import PORTS, make, scenario
from zmq.utils.monitor import recv_monitor_message

FILTERING_SERVER = """import sys, zmq
puller = zmq.Context().socket(zmq.PULL)
puller.set(getattr(zmq, sys.argv[1]), int(sys.argv[2]))
puller.bind(sys.argv[3])
print(flush=True)
sys.stdin.read()"""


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
            pusher = make(zmq.PUSH)
            monitor = pusher.get_monitor_socket(
                zmq.EVENT_HANDSHAKE_SUCCEEDED | zmq.EVENT_DISCONNECTED
            )
            pusher.connect(endpoint)
            yield option, recv_monitor_message(monitor)["event"]
            pusher.disable_monitor()
            pusher.close()
