"""Keys, the proxy, the broker, descriptors and the command, from Python."""

import select
import subprocess
import sys

import fanwire
import pytest
from conftest import PATIENCE

ANY = "tcp://127.0.0.1:*"


def test_a_proxy_forwards_with_keys_made_here(tmp_path):
    public = fanwire.generate_curve_key(tmp_path / "proxy")
    fanwire.generate_curve_key(tmp_path / "client")
    with (
        fanwire.Proxy(
            in_bind=ANY, out_bind=ANY, out_options={"curve_key": tmp_path / "proxy"}
        ) as proxy,
        fanwire.Publisher(connect=proxy.in_endpoints) as publisher,
        fanwire.Subscriber(
            connect=proxy.out_endpoints,
            subscribe="t",
            curve_key=tmp_path / "client",
            curve_server_key=public,
        ) as subscriber,
    ):
        publisher.wait_for_subscribers("t", timeout=PATIENCE)
        publisher.send("t", "hi")
        assert subscriber.recv(PATIENCE) == (b"t", b"hi")
    assert proxy.close().unsent == 0
    with pytest.raises(fanwire.UsageError, match="out_bind"):
        fanwire.Proxy(in_bind=ANY)


def test_a_broker_serves_nodes_and_plain_subscribers_that_have_its_key(tmp_path):
    fanwire.generate_key(key := tmp_path / "key")
    with pytest.raises(fanwire.UsageError, match="never replaced"):
        fanwire.generate_key(key)
    server_key = fanwire.generate_curve_key(tmp_path / "plain", cluster_key=key)
    with (
        fanwire.Broker(ANY, key_file=key, keep_bytes=1 << 20) as broker,
        fanwire.Node(broker=broker.endpoints, key_file=key) as node,
        fanwire.Subscriber(
            connect=broker.endpoints,
            subscribe="t",
            curve_key=tmp_path / "plain",
            curve_server_key=server_key,
        ) as subscriber,
    ):
        node.register_pub("t")
        node.wait_for_subscribers("t", timeout=PATIENCE)
        node.publish("t", "hi", headers={"left": "out"})
        assert subscriber.recv(PATIENCE) == (b"t", b"hi")
        with pytest.raises(fanwire.Unavailable):
            fanwire.Broker(broker.endpoints)


@pytest.mark.parametrize("kind", ["subscriber", "receiver", "worker"])
def test_a_descriptor_is_readable_while_messages_wait(kind, pair, cluster):
    with fanwire.Node(cluster) as node:
        if kind == "subscriber":
            publisher, source = pair()
            send = publisher.send_batch
        else:
            source = node.receiver("t", worker_group="g" if kind == "worker" else None)
            node.register_pub("t")
            node.wait_for_subscribers("t", timeout=PATIENCE)
            send = node.topic_handle("t").publish_batch
        for _ in range(20):
            source.fileno()
            send(["a", "b", "c"])
            received = 0
            while received < 3:
                assert select.select([source], [], [], PATIENCE)[0]
                try:
                    source.recv(0)
                    received += 1
                except fanwire.Timeout:
                    pass
        with pytest.raises(fanwire.Timeout):
            source.recv(0.1)
        assert not select.select([source], [], [], 0.1)[0]


def test_the_package_runs_the_command():
    command = [sys.executable, "-m", "fanwire", "--version"]
    assert subprocess.check_output(command, text=True) == f"fanwire {fanwire.__version__}\n"
