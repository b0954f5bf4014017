"""One libzmq socket, driven by lines on standard input.

Usage: zmq_peer.py TYPE bind|connect ENDPOINT [OPTION=NUMBER|xHEX ...]

It first prints its endpoint. A message is its parts in hex, joined by commas.
As a server it admits only joe with the password "secret", or the CURVE key whose secret is 32 ones.
"""

import contextlib
import queue
import sys
import threading
from collections.abc import Iterator

import zmq
import zmq.utils.z85


def obey(socket: zmq.Socket[bytes], command: str, argument: str) -> None:
    if command == "send":
        socket.send_multipart([bytes.fromhex(part) for part in argument.split(",")])
    elif command == "recv":
        print(",".join(part.hex() for part in socket.recv_multipart()), flush=True)
    elif command == "subscribe":
        socket.setsockopt(zmq.SUBSCRIBE, bytes.fromhex(argument))
    elif command == "unsubscribe":
        socket.setsockopt(zmq.UNSUBSCRIBE, bytes.fromhex(argument))
    else:
        raise ValueError(f"unknown command {command!r}")


def lines(socket: zmq.Socket[bytes]) -> Iterator[str]:
    """Standard input. libzmq attaches an accepted peer only inside a call, so it keeps calling."""
    waiting: queue.Queue[str] = queue.Queue()

    def read() -> None:
        for line in sys.stdin:
            waiting.put(line)
        waiting.put("")

    threading.Thread(target=read, daemon=True).start()
    while True:
        try:
            line = waiting.get(timeout=0.01)
        except queue.Empty:
            socket.getsockopt(zmq.EVENTS)
            continue
        if not line:
            return
        yield line


def admit(handler: zmq.Socket[bytes]) -> None:
    """Answers ZAP requests (RFC 27)."""
    key = zmq.utils.z85.decode(zmq.curve_public(zmq.utils.z85.encode(bytes([1]) * 32)))  # type: ignore[no-untyped-call]
    with contextlib.suppress(zmq.ContextTerminated), handler:
        while True:
            version, number, _, _, _, _, *credentials = handler.recv_multipart()
            status = b"200" if credentials in ([b"joe", b"secret"], [key]) else b"400"
            handler.send_multipart([version, number, status, b"", b"", b""])


def main(kind: str, attach: str, endpoint: str, *options: str) -> None:
    if not zmq.has("pgm"):
        sys.exit("this pyzmq has no PGM; install Debian's python3-zmq")
    with zmq.Context() as context, context.socket(getattr(zmq, kind)) as socket:
        for option in ("SNDHWM=0", "RCVHWM=0", "LINGER=5000", *options):
            name, value = option.split("=")
            setting = bytes.fromhex(value[1:]) if value.startswith("x") else int(value)
            socket.setsockopt(getattr(zmq, name), setting)
            if name.endswith("_SERVER"):
                handler = context.socket(zmq.REP)
                handler.bind("inproc://zeromq.zap.01")
                threading.Thread(target=admit, args=[handler], daemon=True).start()
        getattr(socket, attach)(endpoint)
        print(socket.getsockopt_string(zmq.LAST_ENDPOINT), flush=True)
        for line in lines(socket):
            command, _, argument = line.rstrip("\n").partition(" ")
            obey(socket, command, argument)


if __name__ == "__main__":
    main(*sys.argv[1:])
