"""With Debian's pyzmq at the other end, on the real libzmq."""

import subprocess
import sys
import time

import fanwire
import pytest
import zmq
from conftest import FANWIRE, PATIENCE

ENDPOINTS = ["tcp://127.0.0.1:5601", "ipc://@fanwire-pyzmq", "epgm://127.0.0.1;239.192.1.3:5602"]


@pytest.fixture
def context():
    assert zmq.has("pgm") and not zmq.has("fanwire")
    context = zmq.Context()
    yield context
    context.destroy(linger=0)


def repeat(send, receive):
    """libzmq cannot be waited for on multicast, and drops what it sends before it has joined."""
    for _ in range(PATIENCE * 10):
        send()
        try:
            return list(receive())
        except (TimeoutError, zmq.Again):
            continue
    pytest.fail("nothing came")


@pytest.mark.parametrize("endpoint", ENDPOINTS)
def test_pyzmq_subscribes(context, endpoint):
    theirs = context.socket(zmq.SUB)
    theirs.rcvtimeo = 100
    theirs.subscribe("t")
    theirs.connect(endpoint)
    with fanwire.Publisher(bind=endpoint, linger=0) as ours:
        messages = [("other", "no"), ("t", "yes")]
        assert repeat(lambda: ours.send_batch(messages), theirs.recv_multipart) == [b"t", b"yes"]


@pytest.mark.parametrize("endpoint", ENDPOINTS)
def test_pyzmq_publishes(context, endpoint):
    theirs = context.socket(zmq.PUB)
    theirs.bind(endpoint)
    with fanwire.Subscriber(connect=endpoint, subscribe="t") as ours:
        parts = [b"t", b"", bytes(3000)]
        assert repeat(lambda: theirs.send_multipart(parts), lambda: ours.recv(0.1)) == parts


def test_pyzmq_meets_nodes_at_a_broker(context, broker):
    theirs = context.socket(zmq.SUB)
    theirs.rcvtimeo = PATIENCE * 1000
    theirs.subscribe("t")
    theirs.connect(broker)
    with fanwire.Node(broker=broker) as node:
        node.register_pub("t")
        node.wait_for_subscribers("t", timeout=PATIENCE)
        node.publish("t", "value")
        assert theirs.recv_multipart() == [b"t", b"value"]


def test_the_wheels_command_runs_a_pyzmq_program_on_fanwire():
    command = [FANWIRE, "run", "--", sys.executable, "-c", "import zmq; print(zmq.has('fanwire'))"]
    assert subprocess.check_output(command, timeout=PATIENCE) == b"True\n"


def test_curve_keys_can_be_pyzmqs_bytes(context):
    (server, secret), theirs = zmq.curve_keypair(), context.socket(zmq.SUB)
    client, theirs.curve_secretkey = zmq.curve_keypair()
    theirs.curve_publickey, theirs.curve_serverkey = client, server
    theirs.rcvtimeo = PATIENCE * 1000
    theirs.subscribe("")
    with fanwire.Publisher(curve_key=secret, allow=client) as ours:
        theirs.connect(ours.bind("tcp://127.0.0.1:*"))
        ours.wait_for_subscribers(timeout=PATIENCE)
        ours.send("x")
        assert theirs.recv() == b"x"
    for mistake in secret.decode(), secret[1:]:
        with pytest.raises(ValueError, match="key") as refusal:
            fanwire.Publisher(curve_key=mistake)
        assert secret[5:15].decode() not in str(refusal.value)


def test_a_publisher_that_exits_leaves_a_paused_subscriber_what_the_kernel_holds(context):
    theirs = context.socket(zmq.SUB)
    theirs.rcvhwm, theirs.rcvbuf, theirs.rcvtimeo = 1, 16384, PATIENCE * 1000
    theirs.subscribe("")
    theirs.connect("tcp://127.0.0.1:5603")
    program = """
import fanwire
with fanwire.Publisher(bind="tcp://127.0.0.1:5603", kernel_send_buffer=200_000) as publisher:
    publisher.wait_for_subscribers(timeout=30)
    publisher.send_batch([bytes(1000)] * 150)
"""
    finished = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert "bytes unconfirmed" in finished.stderr and "undelivered" not in finished.stderr
    # With a low limit on the time between its probes, Linux gives a closed socket up by now.
    time.sleep(4)
    assert [len(theirs.recv()) for _ in range(150)] == [1000] * 150
