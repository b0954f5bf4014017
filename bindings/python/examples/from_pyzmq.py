"""Moves a pyzmq system to Fanwire one process at a time, and runs it after each step.

A publisher sends readings through a forwarder, and their total directly, all under CURVE. Each of
the three first runs unchanged under `fanwire run`, and is then replaced.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import fanwire
import zmq
import zmq.auth

FANWIRE = str(Path(sys.executable).with_name("fanwire"))
INPUT, OUTPUT, TOTALS = "ipc://input", "ipc://output", "ipc://totals"
# pyzmq's own certificates.
SERVER, SERVER_PUBLIC, CLIENT = "server.key_secret", "server.key", "client.key_secret"
READINGS = [{"number": number} for number in range(500)]


def socket(kind: int, bind: str = "", connect: str = "") -> "zmq.Socket[bytes]":
    made: zmq.Socket[bytes] = zmq.Context.instance().socket(kind)
    public, secret = zmq.auth.load_certificate(SERVER if bind else CLIENT)
    made.setsockopt(zmq.CURVE_PUBLICKEY, public)
    made.setsockopt(zmq.CURVE_SECRETKEY, secret or b"")
    if bind:
        made.setsockopt(zmq.CURVE_SERVER, 1)
        made.bind(bind)
    else:
        made.setsockopt(zmq.CURVE_SERVERKEY, zmq.auth.load_certificate(SERVER_PUBLIC)[0])
        made.connect(connect)
    return made


def old_publisher() -> None:
    data, totals = socket(zmq.XPUB, connect=INPUT), socket(zmq.XPUB, bind=TOTALS)
    with zmq.Context.instance(), data, totals:
        for each in data, totals:
            each.recv()
        for reading in READINGS:
            data.send_multipart([b"reading", json.dumps(reading).encode()])
        totals.send_json(len(READINGS))


def new_publisher() -> None:
    with (
        fanwire.Publisher(connect=INPUT, curve_key=CLIENT, curve_server_key=SERVER_PUBLIC) as data,
        fanwire.Publisher(bind=TOTALS, curve_key=SERVER) as totals,
    ):
        for each in data, totals:
            each.wait_for_subscribers(timeout=20)
        for reading in READINGS:
            data.send("reading", json.dumps(reading))
        totals.send(json.dumps(len(READINGS)))


def old_forwarder() -> None:
    zmq.proxy(socket(zmq.XSUB, bind=INPUT), socket(zmq.XPUB, bind=OUTPUT))


def old_subscriber() -> None:
    data, totals = socket(zmq.SUB, connect=OUTPUT), socket(zmq.SUB, connect=TOTALS)
    poller = zmq.Poller()
    for each in data, totals:
        each.subscribe("")
        poller.register(each, zmq.POLLIN)
    readings: list[object] = []
    total: object = None
    while len(readings) != total and (ready := dict(poller.poll(20_000))):
        if data in ready:
            readings.append(json.loads(data.recv_multipart()[1]))
        if totals in ready:
            total = totals.recv_json()
    sys.exit(readings != READINGS)


def new_subscriber() -> None:
    data, totals = (
        fanwire.Subscriber(connect=it, subscribe="", curve_server_key=SERVER_PUBLIC)
        for it in (OUTPUT, TOTALS)
    )
    readings: list[object] = []
    total: object = None
    while len(readings) != total and (ready := fanwire.poll([data, totals], timeout=20)):
        if data in ready:
            readings.append(json.loads(data.recv()[1]))
        if totals in ready:
            total = json.loads(totals.recv()[0])
    sys.exit(readings != READINGS)


def command(role: str, step: str) -> list[str]:
    if step == "pyzmq":
        return [sys.executable, __file__, f"old_{role}"]
    if step == "fanwire run":
        return [FANWIRE, "run", "--", *command(role, "pyzmq")]
    if role == "forwarder":
        keys = ["--in-curve-key", SERVER, "--out-curve-key", SERVER]
        return [FANWIRE, "proxy", "--in-bind", INPUT, "--out-bind", OUTPUT, *keys]
    return [sys.executable, __file__, f"new_{role}"]


def main(folder: str) -> None:
    os.umask(0o077)
    for name in "server", "client":
        zmq.auth.create_certificates(folder, name)
    steps = dict.fromkeys(["subscriber", "publisher", "forwarder"], "pyzmq")
    for role, step in [(role, step) for role in steps for step in ("fanwire run", "fanwire")]:
        steps[role] = step
        processes = [subprocess.Popen(command(*each), cwd=folder) for each in steps.items()]
        try:
            if any(process.wait(25) for process in processes[:2]):
                sys.exit(f"it has failed with {steps}")
        finally:
            for process in processes:
                process.kill()
                process.wait()
        print(f"{len(READINGS)} readings with {steps}")


if __name__ == "__main__":
    if sys.argv[1:]:
        globals()[sys.argv[1]]()
    else:
        with tempfile.TemporaryDirectory() as scratch:
            main(scratch)
