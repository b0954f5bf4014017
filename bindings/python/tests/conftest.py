"""The tests use the installed package, and multicast: scripts/python-suite gives them a network."""

import socket
import subprocess
import sys
import uuid
from pathlib import Path

import fanwire
import pytest

# It only bounds a failure.
PATIENCE = 30
FANWIRE = str(Path(sys.executable).with_name("fanwire"))


def pytest_sessionstart():
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        pytest.exit("these tests need a network of their own; run scripts/python-suite", 1)


@pytest.fixture
def pair():
    """Makes a publisher, and a subscriber to everything that it has seen."""
    made = []

    def make(endpoint="tcp://127.0.0.1:*", on_gap=pytest.fail, **options):
        publisher = fanwire.Publisher(**options)
        subscriber = fanwire.Subscriber(
            connect=publisher.bind(endpoint),
            subscribe="",
            on_gap=on_gap,
            queue_bytes=options.get("queue_bytes", 1 << 24),
        )
        made.extend([subscriber, publisher])
        publisher.wait_for_subscribers(timeout=PATIENCE)
        return publisher, subscriber

    yield make
    for each in made:
        each.close()


@pytest.fixture
def cluster():
    return uuid.uuid4().hex


@pytest.fixture
def broker():
    command = [FANWIRE, "broker", "--bind", "tcp://127.0.0.1:*"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        yield process.stderr.readline().split()[-1]
        process.terminate()


@pytest.fixture(params=["mesh", "broker"])
def place(request, cluster):
    """The arguments of nodes that meet."""
    at = request.getfixturevalue("broker") if request.param == "broker" else None
    return {"cluster": cluster, "broker": at}


def python(program, **arguments):
    command = [sys.executable, "-W", "ignore::DeprecationWarning", "-c", program]
    return subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **arguments
    )


def output(process):
    """Of a process that must succeed, and say nothing else."""
    out, error = process.communicate(timeout=PATIENCE)
    assert (process.returncode, error) == (0, "")
    return out
