"""Many topics on one node: batches, handles, each receiver's queue, and what a message tells."""

import asyncio
import itertools
import pickle
import queue
import sys
import threading
import time
import tracemalloc

import fanwire
import pytest
from conftest import PATIENCE, python

TOPICS = [f"px/{number}" for number in range(2000)]


def take(receiver, count):
    messages = []
    while len(messages) < count:
        messages += receiver.recv_batch(count - len(messages), PATIENCE)
    return messages


@pytest.fixture
def blocking(cluster):
    """A node that soon has to wait, and its receiver of the topics `a` and `b`."""
    with fanwire.Node(cluster, overflow="block", queue_bytes=5000, history_bytes=5000) as node:
        with node.receiver("", prefix=True, on_gap=pytest.fail) as receiver:
            node.register_pub("a")
            node.register_pub("b")
            yield node, receiver


def endless():
    return (("ab"[number % 2], b"%500d" % number) for number in itertools.count())


def test_a_batch_of_mixed_topics_arrives_in_order_on_each(place):
    with (
        fanwire.Node(**place, overflow="block") as publisher,
        fanwire.Node(**place, overflow="block") as subscriber,
    ):
        receiver = subscriber.receiver("px/", prefix=True, on_gap=pytest.fail)
        for topic in TOPICS:
            publisher.register_pub(topic)
        publisher.publish_many([(topic, f"{topic} 0".encode()) for topic in TOPICS])
        publisher.publish_many([topic, f"{topic} 1"] for topic in TOPICS)
        publisher.publish_many({t: bytearray(f"{t} 2".encode()) for t in TOPICS}.items())
        got = {topic: [] for topic in TOPICS}
        for message in take(receiver, 3 * len(TOPICS)):
            got[message.topic].append((message.sequence, message.value.decode()))
    assert got == {topic: [(n, f"{topic} {n}") for n in range(3)] for topic in TOPICS}


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize(
    ("item", "kind", "cause"),
    [
        (("missing", "v"), fanwire.NotRegistered, "missing"),
        ("tv", TypeError, "pair, and not str"),
        (("t", "v", "w"), TypeError, "2 items, and not 3"),
        ((b"t", "v"), TypeError, "a topic is str, and not bytes"),
        (("t", 7), TypeError, "not int"),
    ],
)
def test_a_mistake_in_a_batch_says_how_many_were_published(cluster, is_async, item, kind, cause):
    pairs = [("t", "0"), ("t", "1"), item, ("t", "3")]
    with fanwire.Node(cluster) as node:
        node.register_pub("t")
        with pytest.raises(kind, match=cause) as raised:
            asyncio.run(node.publish_many_async(pairs)) if is_async else node.publish_many(pairs)
        assert raised.value.sent == node.stats().published == 2


@pytest.mark.parametrize("way", ["timeout", "async timeout", "cancellation"])
def test_a_batch_that_is_cut_short_has_published_exactly_what_it_says(blocking, way):
    node, receiver = blocking

    async def publish():
        if way == "cancellation":
            asyncio.get_running_loop().call_later(0.5, asyncio.current_task().cancel)
        with pytest.raises(
            asyncio.CancelledError if way == "cancellation" else fanwire.Timeout
        ) as e:
            if way == "timeout":
                node.publish_many(endless(), timeout=0.5)
            await node.publish_many_async(endless(), timeout=None if way == "cancellation" else 0.5)
        return e.value.sent

    sent = asyncio.run(publish())
    assert 0 < sent == node.stats().published
    assert sorted(int(message.value) for message in take(receiver, sent)) == list(range(sent))


def test_a_batch_that_waits_lets_a_thread_read(blocking):
    node, receiver = blocking
    got = []
    reader = threading.Thread(target=lambda: got.extend(take(receiver, 20_000)))
    reader.start()
    node.publish_many(list(itertools.islice(endless(), 20_000)), timeout=PATIENCE)
    reader.join()
    assert [int(m.value) for m in got if m.topic == "b"] == list(range(1, 20_000, 2))


def test_a_handle_follows_its_topic_through_registrations(cluster):
    with fanwire.Node(cluster) as node:
        receiver = node.receiver("t")
        with pytest.raises(fanwire.NotRegistered):
            node.topic_handle("t")
        node.register_pub("t")
        handle = node.topic_handle("t")
        handle.publish("a")
        handle.publish_batch([b"b"])
        node.unregister_pub("t")
        with pytest.raises(fanwire.NotRegistered, match=handle.name):
            handle.publish("lost")
        node.register_pub("t")
        asyncio.run(handle.publish_async("c"))
        a, b, c = take(receiver, 3)
    assert [(m.value, m.sequence) for m in (a, b, c)] == [(b"a", 0), (b"b", 1), (b"c", 0)]
    assert a.registration == b.registration < c.registration
    name = (c.topic, c.value, c.sequence, c.publisher)
    earlier = fanwire.TopicMessage(*name, registration=a.registration)
    assert c == fanwire.TopicMessage(*name) and len({c, earlier}) == 2
    with pytest.raises(fanwire.ClosedError):
        handle.publish("late")


def test_a_message_tells_its_time_and_whether_it_was_kept(place):
    with fanwire.Node(**place) as publisher:
        publisher.register_pub("t", keep_last=1)
        before = time.time()
        publisher.publish("t", "old")
        after = time.time()
        # A subscription may start one transit early.
        time.sleep(0.5)
        with fanwire.Node(**place) as subscriber:
            receiver = subscriber.receiver("t")
            old = receiver.recv(PATIENCE)
            publisher.publish("t", "new")
            new = receiver.recv(PATIENCE)
    assert (old.is_kept, new.is_kept) == (True, False)
    assert before - 0.002 <= old.time <= after + 0.002 < new.time
    assert repr(pickle.loads(pickle.dumps(old))) == repr(old)
    assert f"time={old.time}, registration={old.registration}, is_kept=True" in repr(old)


def test_each_receiver_has_its_own_queue_settings(cluster):
    gaps = {"latest": [], "small": []}
    with fanwire.Node(cluster) as node:
        whole = node.receiver("t", on_gap=pytest.fail)
        latest = node.receiver("t", overflow="latest-per-topic", on_gap=gaps["latest"].append)
        small = node.receiver("t", queue_bytes=50_000, on_gap=gaps["small"].append)
        node.register_pub("t")
        node.publish_batch("t", [bytes(1000)] * 1000)
    assert len(list(whole)) == 1000
    assert [message.sequence for message in latest] == [999]
    kept = len(list(small))
    assert 1 < kept <= 50
    assert [sum(gap.lost for gap in gaps[name]) for name in gaps] == [999, 1000 - kept]
    assert not any(gap.is_open or gap.is_coarse for gap in gaps["latest"] + gaps["small"])


@pytest.mark.parametrize(
    ("of_node", "of_callback"),
    [
        ({"overflow": "latest-per-topic"}, {}),
        ({}, {"overflow": "latest-per-topic"}),
        ({}, {"queue_bytes": 1}),
    ],
)
def test_a_busy_callback_can_skip_to_the_latest(cluster, of_node, of_callback):
    called, gaps, release = queue.Queue(), [], threading.Event()

    def callback(message):
        called.put(message.sequence)
        release.wait(PATIENCE)

    with fanwire.Node(cluster, **of_node) as node:
        node.notify("t", callback, on_gap=gaps.append, **of_callback)
        witness = node.receiver("t", on_gap=lambda _: None)
        node.register_pub("t")
        node.publish("t", "v")
        assert called.get(timeout=PATIENCE) == 0
        node.publish_batch("t", ["v"] * 100)
        while witness.recv(PATIENCE).sequence < 100:
            pass
        release.set()
    assert (list(called.queue), sum(gap.lost for gap in gaps)) == ([100], 99)


def test_wrong_queue_settings_are_named_and_subscribe_to_nothing(cluster):
    with fanwire.Node(cluster) as node:
        for options, cause in [
            ({"overflow": "disconnect"}, "overflow: .*latest-per-topic"),
            ({"queue_bytes": 0}, "queue_bytes: the queue size"),
            ({"queue_bytes": -1}, "queue_bytes: "),
        ]:
            with pytest.raises(fanwire.UsageError, match=cause):
                node.receiver("t", **options)
            with pytest.raises(fanwire.UsageError, match=cause):
                node.notify("t", print, **options)
        assert node.info().subscribed == []


def test_a_gap_reads_as_what_it_knows():
    def text(lost, topic="t", **flags):
        return str(fanwire.TopicGap(lost=lost, topic=topic, publisher="p", **flags))

    assert text(1) == "1 message lost on t from node p"
    assert text(2, is_open=True) == "at least 2 messages lost on t from node p"
    assert text(0, is_open=True) == "messages may be lost on t from node p"
    assert text(3, "", is_coarse=True) == "3 messages lost on several topics from node p"


def test_messages_share_their_names_and_the_last_of_each_topic_stay_small(cluster):
    with fanwire.Node(cluster, overflow="block") as node:
        receiver = node.receiver("px/", prefix=True)
        for topic in TOPICS:
            node.register_pub(topic)
        pairs, last = [(topic, bytes(64)) for topic in TOPICS], {}
        tracemalloc.start()
        try:
            for _ in range(20):
                node.publish_many(pairs)
                last.update((message.topic, message) for message in take(receiver, len(pairs)))
            held, _ = tracemalloc.get_traced_memory()
        finally:
            tracemalloc.stop()
        assert held < 400 * len(TOPICS)
        for copy in True, False:
            threading.Timer(0.05, node.publish, ["px/7", "awaited"]).start()
            message = receiver.recv(PATIENCE, copy=copy)
            assert message.topic is last["px/7"].topic
            assert message.publisher is last["px/0"].publisher


def test_a_receiver_lets_go_of_names_past_its_limit(cluster):
    with fanwire.Node(cluster, overflow="block") as node:
        receiver = node.receiver("", prefix=True, on_gap=pytest.fail)

        def visit(topics):
            for topic in topics:
                node.register_pub(topic)
                node.publish(topic, "v", timeout=PATIENCE)
            messages = take(receiver, len(topics))
            for topic in topics:
                node.unregister_pub(topic)
            return messages[0].topic

        first = visit(["first"])
        references = sys.getrefcount(first)
        for start in range(0, 66_000, 2000):
            visit([f"t{number}" for number in range(start, start + 2000)])
        assert sys.getrefcount(first) == references - 1


def test_every_receiver_can_wait_for_its_snapshot(place):
    with fanwire.Node(**place) as publisher:
        for topic in TOPICS[:100]:
            publisher.register_pub(topic, keep_last=1)
            publisher.publish(topic, "1")
        publisher.wait_for_snapshot(timeout=PATIENCE)
        with fanwire.Node(**place) as subscriber:
            first = subscriber.receiver("px/", prefix=True)
            subscriber.wait_for_snapshot(timeout=PATIENCE)
            second = subscriber.receiver("px/7")
            asyncio.run(subscriber.wait_for_snapshot_async(timeout=PATIENCE))
            assert second.recv(0).is_kept
            assert {first.recv(0).topic for _ in range(100)} == set(TOPICS[:100])


def test_a_killed_publisher_leaves_an_open_gap(place):
    program = f"""
import fanwire, time
node = fanwire.Node(**{place!r})
node.register_pub("t")
node.publish("t", "last")
time.sleep({PATIENCE})"""
    gaps = queue.Queue()
    with fanwire.Node(**place, liveness=1) as node:
        messages = queue.Queue()
        node.notify("t", messages.put, on_gap=gaps.put)
        with python(program) as process:
            publisher = messages.get(timeout=PATIENCE).publisher
            process.kill()
        gap = gaps.get(timeout=PATIENCE)
    assert (gap.topic, gap.publisher, gap.lost, gap.is_open) == ("t", publisher, 0, True)
    with pytest.raises(fanwire.UsageError, match="liveness"):
        fanwire.Node(**place, liveness=0.1)
