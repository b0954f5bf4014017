import os
import threading

import fanwire
import pytest
import zmq
from conftest import PATIENCE


def test_poll_returns_those_that_can_be_read_and_takes_nothing(pair, cluster):
    (_, idle), (publisher, subscriber) = pair(), pair()
    out, into = os.pipe()
    with fanwire.Node(cluster) as node, open(out, "rb", 0) as file, open(into, "wb", 0) as pipe:
        node.register_pub("t")
        receiver = node.receiver("t")
        sources = [idle, subscriber, receiver, file]
        for source, send, read in [
            (subscriber, lambda: publisher.send("x"), lambda: subscriber.recv(0)[0]),
            (receiver, lambda: node.publish("t", "x"), lambda: receiver.recv(0).value),
            (file, lambda: pipe.write(b"x"), lambda: file.read(1)),
        ]:
            assert fanwire.poll(sources, 0.01) == []
            threading.Timer(0.05, send).start()
            assert fanwire.poll(sources, PATIENCE) == fanwire.poll(sources, 0) == [source]
            assert read() == b"x"
        threading.Timer(0.05, idle.close).start()
        assert fanwire.poll(sources) == [idle]


def test_a_gap_is_reported_and_is_not_ready(pair):
    gaps = []
    publisher, subscriber = pair(on_gap=gaps.append)
    endpoint = subscriber.stats().peers[0].endpoint
    publisher.detach(endpoint)
    for _ in range(PATIENCE * 100):
        assert fanwire.poll([subscriber], 0.01) == []
        if gaps:
            break
    assert [gap.lost for gap in gaps] == [None]


def test_what_cannot_be_polled_is_refused(pair):
    publisher, subscriber = pair()
    with zmq.Context() as context, context.socket(zmq.SUB) as theirs:
        for source in publisher, theirs:
            with pytest.raises(TypeError, match="poll takes"):
                fanwire.poll([source], 0)
    with pytest.raises(ValueError, match="0 seconds or more"):
        fanwire.poll([subscriber], -1)
