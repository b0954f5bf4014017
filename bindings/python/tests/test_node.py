import gc
import logging
import pickle
import queue
import subprocess
import time

import fanwire
import pytest
from conftest import FANWIRE, PATIENCE
from prometheus_client.openmetrics.parser import text_string_to_metric_families


def test_callbacks_and_receivers_get_their_topics(place):
    with fanwire.Node(**place, name="first") as publisher, fanwire.Node(**place) as subscriber:
        called = queue.Queue()
        subscriber.notify("a", called.put)
        subscriber.register_sub("b/", prefix=True)
        for topic in "a", "ab", "b/1":
            publisher.register_pub(topic)
            publisher.publish_batch(topic, ["text", bytearray(b"buffer")])
        message = called.get(timeout=PATIENCE)
        assert (message.topic, message.value, message.sequence) == ("a", b"text", 0)
        assert message.publisher == publisher.id and "b'text'" in repr(message)
        with subscriber.default_receiver() as rest:
            assert rest.recv(PATIENCE).topic == "b/1"
            view = rest.recv(PATIENCE, copy=False).value
        assert isinstance(view, memoryview) and view == b"buffer"
        # A member's record can come after its first messages.
        deadline = time.monotonic() + PATIENCE
        while len(subscriber.topics()) < 3 and time.monotonic() < deadline:
            time.sleep(0.001)
        [peer] = subscriber.peers()
        assert (peer.name, peer.published) == ("first", ["a", "ab", "b/1"])
        assert [topic.subscribers for topic in subscriber.topics()] == [
            [subscriber.id],
            [],
            [subscriber.id],
        ]
        assert subscriber.info().prefixes == ["b/"]
        monitor = subscriber.monitor()
        assert publisher.close().unconfirmed == 0
        assert next(event for event in monitor if event.kind == "left").node.id == publisher.id


def test_a_late_joiner_gets_the_last_values(place):
    with fanwire.Node(**place) as publisher:
        publisher.register_pub("t", keep_last=2)
        publisher.publish_batch("t", ["a", "b", "c"])
        assert publisher.stats().published == 3
        receiver = fanwire.Node(**place).receiver("t")
        assert [receiver.recv(PATIENCE).value for _ in range(2)] == [b"b", b"c"]


def test_a_gap_is_exact(cluster):
    with fanwire.Node(cluster, queue_bytes=50_000) as node:
        gaps, values = [], []
        receiver = node.receiver("t", on_gap=gaps.append)
        node.register_pub("t")
        node.publish_batch("t", [bytes(1000)] * 1000)
        node.close()
        values += receiver
    assert {(gap.topic, gap.publisher) for gap in gaps} == {("t", node.id)}
    assert sum(gap.lost for gap in gaps) == values[0].sequence == 1000 - len(values)


def test_an_exception_in_a_callback_is_logged_and_delivery_goes_on(cluster, caplog):
    got = []
    with fanwire.Node(cluster) as node:
        node.notify("t", lambda message: got.append(1 // int(message.value)))
        node.register_pub("t")
        node.publish_batch("t", ["0", "1"])
    assert got == [1]
    [record] = [record for record in caplog.records if record.levelno == logging.ERROR]
    assert record.exc_info[0] is ZeroDivisionError and "'t'" in record.message


def test_a_callback_can_close_its_node(cluster):
    node, outcomes = fanwire.Node(cluster), queue.Queue()
    node.notify("t", lambda _: outcomes.put(node.close()))
    node.register_pub("t")
    node.publish("t", "stop")
    assert outcomes.get(timeout=PATIENCE).published == 1


def test_an_unreachable_broker_is_logged_and_is_an_event(caplog):
    with fanwire.Node(broker=["tcp://127.0.0.1:1"]) as node:
        event = node.monitor().recv(PATIENCE)
        assert (event.kind, event.endpoint) == ("broker_down", "tcp://127.0.0.1:1")
        deadline = time.monotonic() + PATIENCE
        while ("fanwire", logging.WARNING, event.text) not in caplog.record_tuples:
            assert time.monotonic() < deadline
            time.sleep(0.01)


def test_settings_come_from_a_file_or_the_environment(tmp_path, monkeypatch):
    (tmp_path / "f.toml").write_text("cluster = 'c'\nname = 'filed'")
    with fanwire.Node.from_config(tmp_path / "f.toml") as node:
        assert node.info().name == "filed"
    monkeypatch.setenv("FANWIRE_CLUSTER", "c")
    with fanwire.Node.from_env(name="given") as node:
        assert node.info().name == "given"
        with fanwire.Node.from_config(tmp_path / "f.toml", cluster="d") as other:
            with fanwire.Node("d") as third:
                assert third.monitor().recv(PATIENCE).node.id == other.id


def test_a_node_takes_its_key_from_the_environment(cluster, tmp_path, monkeypatch):
    key_file = tmp_path / "c.key"
    monkeypatch.setenv("FANWIRE_KEY_FILE", str(key_file))
    with pytest.raises(ValueError, match=r"FANWIRE_KEY_FILE.*c\.key"):
        fanwire.Node(cluster)
    subprocess.run([FANWIRE, "keygen", key_file], check=True)
    with fanwire.Node(cluster) as node:
        monkeypatch.delenv("FANWIRE_KEY_FILE")
        with fanwire.Node(cluster, key_file=key_file) as member:
            event = node.monitor().recv(PATIENCE)
            assert (event.kind, event.node.id) == ("joined", member.id)


def test_a_broker_takes_its_key_from_the_environment(tmp_path, monkeypatch):
    key_file = tmp_path / "c.key"
    fanwire.generate_key(key_file)
    monkeypatch.setenv("FANWIRE_KEY_FILE", str(key_file))
    with (
        fanwire.Broker("tcp://127.0.0.1:*") as broker,
        fanwire.Node(broker=broker.endpoints, key_file=key_file) as node,
    ):
        assert node.monitor().recv(PATIENCE).kind == "broker_up"


def test_a_node_takes_its_location_from_the_environment(cluster, broker, tmp_path, monkeypatch):
    (tmp_path / "login").write_text("user:password")
    monkeypatch.setenv("FANWIRE_ZOOKEEPER_LOGIN", str(tmp_path / "login"))
    with fanwire.Node(cluster) as in_mesh:
        assert in_mesh.info().addresses
    monkeypatch.setenv("FANWIRE_BROKER", broker)
    with fanwire.Node() as node, fanwire.Node(cluster, listen="127.0.0.1:0") as in_mesh:
        assert node.monitor().recv(PATIENCE).kind == "broker_up"
        assert in_mesh.info().addresses


def test_mistakes_raise_what_a_program_would_catch(cluster):
    async def coroutine(_):
        pass

    with fanwire.Node(cluster) as node:
        for call, builtin, cause in [
            (fanwire.Node, ValueError, "a cluster's name, or brokers"),
            (lambda: fanwire.Node.from_config("/missing"), ValueError, "/missing"),
            (lambda: fanwire.Node(zookeeper="host"), ValueError, "zookeeper"),
            (lambda: node.publish("t", "v"), LookupError, "register_pub"),
            (lambda: node.register_pub(""), ValueError, "1 to 255 bytes"),
            (lambda: node.unregister_sub("t"), fanwire.NotSubscribed, "no subscription"),
            (lambda: node.notify("t", coroutine), TypeError, "plain function"),
            (lambda: (node.close(), node.register_sub("t")), ValueError, "closed"),
        ]:
            with pytest.raises(builtin, match=cause):
                call()


def test_closing_waits_for_callbacks_that_make_progress_and_warns_of_others(cluster, caplog):
    got, stuck = [], queue.Queue()
    with fanwire.Node(cluster, linger=0.5) as node:
        node.notify("t", lambda message: (time.sleep(0.02), got.append(message.sequence)))
        node.notify("stuck", lambda _: stuck.get())
        for topic in "t", "stuck":
            node.register_pub(topic)
            node.publish_batch(topic, ["v"] * 80)
    assert got == list(range(80))
    assert "'stuck' has outlasted the linger time" in caplog.text


def test_a_monitor_keeps_its_node_or_socket_open(cluster):
    of_node = fanwire.Node(cluster).monitor()
    of_socket = fanwire.Publisher(bind=f"ipc://@{cluster}").monitor()
    gc.collect()
    with fanwire.Node(cluster), fanwire.Subscriber(connect=f"ipc://@{cluster}"):
        assert of_node.recv(PATIENCE).kind == "joined"
        assert of_socket.recv(PATIENCE).kind == "connected"
    del of_socket
    fanwire.Publisher(bind=f"ipc://@{cluster}").close()


def test_a_callback_keeps_its_node_and_its_message_can_be_pickled(cluster):
    called = queue.Queue()
    fanwire.Node(cluster).notify("t", called.put)
    gc.collect()
    with fanwire.Node(cluster) as node:
        node.register_pub("t")
        node.publish("t", "v")
    message = pickle.loads(pickle.dumps(called.get(timeout=PATIENCE)))
    assert message == fanwire.TopicMessage("t", b"v", 0, node.id) != fanwire.TopicMessage("t", b"v")


def test_a_keyword_overrides_the_place_in_the_settings(broker, monkeypatch):
    monkeypatch.setenv("FANWIRE_SEED", "127.0.0.1:1")
    with fanwire.Node.from_env(broker=broker) as node:
        assert node.info().addresses == []


def test_metrics_pass_prometheus_parser_and_text_stays_text(cluster, pair):
    publisher, subscriber = pair()
    publisher.send("m")
    subscriber.recv(PATIENCE)
    with fanwire.Node(cluster) as node:
        for topic in ['"} 1 <b>\\n', *map(str, range(1000))]:
            node.register_pub(topic)
        node.publish('"} 1 <b>\\n', "v")
        text = fanwire.metrics(out=publisher, **{"a\nb\x1b": subscriber}, main=node)
    samples = [
        sample for family in text_string_to_metric_families(text) for sample in family.samples
    ]
    counted = [(sample.name, sample.labels) for sample in samples if sample.value == 1]
    assert ("fanwire_socket_sent_messages_total", {"socket": "out"}) in counted
    assert ("fanwire_socket_received_messages_total", {"socket": "a\nb\\x1b"}) in counted
    labels = {"node": "main", "topic": '"} 1 <b>\\n'}
    assert ("fanwire_topic_published_messages_total", labels) in counted
    assert len({sample.labels["topic"] for sample in samples if "topic" in sample.labels}) == 256
