import array
import asyncio
import errno
import logging
import subprocess
import threading
import time
import typing

import fanwire
import pytest
from conftest import FANWIRE, PATIENCE

ENDPOINTS = [
    "tcp://127.0.0.1:*",
    "ipc://@fanwire-test",
    "inproc://test",
    "epgm://127.0.0.1;239.192.1.1:5555",
    "pgm://127.0.0.1;239.192.1.2:5555",
]


@pytest.mark.parametrize("endpoint", ENDPOINTS)
def test_each_transport_carries_a_stream_in_order(pair, endpoint):
    publisher, subscriber = pair(endpoint, overflow="block")
    messages = [(b"t", b"%d" % number) for number in range(20_000)]
    publisher.send_batch(messages)
    received = []
    while len(received) < len(messages):
        batch = subscriber.recv_batch(1000, PATIENCE)
        assert 1 <= len(batch) <= 1000
        received += batch
    assert received == messages


@pytest.mark.parametrize(
    ("part", "expected"),
    [
        ("gr\u00fc\u00df", b"gr\xc3\xbc\xc3\x9f"),
        (b"", b""),
        (bytearray(), b""),
        (bytearray(b"ab"), b"ab"),
        (memoryview(b"abcdef")[::2], b"ace"),
        (array.array("H", [0x0101, 0x0202]), b"\1\1\2\2"),
        (memoryview(b"abcd").cast("B", (2, 2)), b"abcd"),
        (memoryview(b"abcd").cast("I", ()), b"abcd"),
    ],
)
def test_a_part_is_bytes_text_or_any_buffer(pair, part, expected):
    publisher, subscriber = pair()
    publisher.send(part)
    publisher.send("t", part, copy=False)
    publisher.send_batch([part, [part, part]])
    received = [subscriber.recv(PATIENCE) for _ in range(4)]
    assert received == [(expected,), (b"t", expected), (expected,), (expected, expected)]


def test_prefixes_filter_and_iteration_ends_with_close(pair):
    publisher, subscriber = pair()
    subscriber.subscribe("a")
    subscriber.unsubscribe("")
    publisher.send_batch(["b", "ab", "a"])
    received = []
    for message in subscriber:
        received += message
        if message == (b"a",):
            subscriber.close()
    assert received == [b"ab", b"a"]


def test_send_copies_unless_told_not_to_and_a_python_thread_releases(pair):
    publisher, subscriber = pair()
    frame, released = bytearray(b"x" * (8 << 20)), []

    class Frame(bytearray):
        def __del__(self):
            released.append(threading.current_thread())

    publisher.send(frame)
    frame[:] = b"changed"
    assert subscriber.recv(PATIENCE) == (b"x" * (8 << 20),)
    publisher.send("big", Frame(b"y" * (8 << 20)), copy=False)
    topic, view = subscriber.recv(PATIENCE, copy=False)
    deadline = time.monotonic() + PATIENCE
    while not released and time.monotonic() < deadline:
        time.sleep(0.001)
    assert released[0].name in ("fanwire", "MainThread")
    subscriber.close()
    assert isinstance(view, memoryview) and view.readonly
    assert (topic, view) == (b"big", b"y" * (8 << 20))


def test_gaps_come_at_their_place_with_their_size(pair):
    seen = []
    publisher, subscriber = pair(on_gap=seen.append, queue_bytes=100_000, overflow="drop-oldest")
    monitor = publisher.monitor()
    publisher.send_batch(b"%01000d" % number for number in range(20_000))
    expected = 0
    while expected < 20_000:
        batch = subscriber.recv_batch(timeout=PATIENCE)
        expected += sum(gap.lost for gap in seen)
        seen.clear()
        assert [int(part) for (part,) in batch] == list(range(expected, expected + len(batch)))
        expected += len(batch)
    event = monitor.recv(PATIENCE)
    assert (event.kind, event.peer.lost) == ("overflow", event.count) and "is slow" in str(event)
    assert publisher.stats().sent == 20_000


def test_a_gap_is_logged_by_default_and_a_handler_that_raises_loses_nothing(caplog):
    def refuse(gap):
        raise LookupError(gap)

    endpoint = "ipc://@fanwire-gaps"
    with (
        fanwire.Subscriber(connect=endpoint, subscribe="") as logs,
        fanwire.Subscriber(connect=endpoint, subscribe="", on_gap=refuse) as raises,
    ):
        for text in "first", "second":
            with fanwire.Publisher(bind=endpoint) as publisher:
                publisher.wait_for_subscribers(count=2, timeout=PATIENCE)
                publisher.send(text)
        assert [logs.recv(PATIENCE), logs.recv(PATIENCE)] == [(b"first",), (b"second",)]
        assert ("fanwire", logging.WARNING, "an unknown number of messages may be lost") in (
            caplog.record_tuples
        )
        assert raises.recv_batch(timeout=PATIENCE) == [(b"first",)]
        with pytest.raises(LookupError):
            raises.recv_batch(timeout=PATIENCE)
        assert raises.recv(PATIENCE) == (b"second",)


def test_a_blocked_batch_says_how_far_it_got(pair):
    publisher, subscriber = pair(overflow="block", queue_bytes=100_000)
    with pytest.raises(TimeoutError) as caught:
        publisher.send_batch((b"%10000d" % number for number in range(100_000)), timeout=0.3)
    sent = caught.value.sent
    assert [int(subscriber.recv(PATIENCE)[0]) for _ in range(sent)] == list(range(sent))
    with pytest.raises(fanwire.Timeout):
        subscriber.recv(0.1)


def test_keys_and_passwords(tmp_path):
    subprocess.run([FANWIRE, "keygen", "--curve", tmp_path / "key"], check=True)
    public = tmp_path / "key.pub"
    for server, client, stranger in [
        (
            {"curve_key": tmp_path / "key", "allow": [public]},
            {"curve_key": tmp_path / "key", "curve_server_key": public},
            {"curve_server_key": public},
        ),
        (
            {"plain_server": {"joe": "a"}},
            {"plain_client": ("joe", "a")},
            {"plain_client": ("joe", "b")},
        ),
    ]:
        with fanwire.Publisher(**server) as publisher:
            monitor, endpoint = publisher.monitor(), publisher.bind("tcp://127.0.0.1:*")
            with fanwire.Subscriber(connect=endpoint, subscribe="", **stranger):
                assert monitor.recv(PATIENCE).kind == "handshake_failed"
            with fanwire.Subscriber(connect=endpoint, subscribe="", **client) as subscriber:
                publisher.wait_for_subscribers(timeout=PATIENCE)
                publisher.send("secret")
                assert subscriber.recv(PATIENCE) == (b"secret",)
        assert [event.kind for event in monitor] == ["connected", "disconnected"]


@pytest.mark.parametrize(
    ("call", "builtin", "cause"),
    [
        (lambda p, s: fanwire.Publisher(bind="127.0.0.1:1"), ValueError, "tcp://"),
        (lambda p, s: fanwire.Publisher(queue_bytes=0), ValueError, "queue_bytes: the queue size"),
        (lambda p, s: fanwire.Publisher(queue_bytes=-1), ValueError, "queue_bytes"),
        (lambda p, s: fanwire.Publisher(queue_bytes="1"), TypeError, "queue_bytes"),
        (lambda p, s: fanwire.Publisher(hwm=1), TypeError, "hwm: there is no such option"),
        (lambda p, s: fanwire.Publisher(overflow="drop"), ValueError, "drop-oldest"),
        (lambda p, s: fanwire.Publisher(key_file="/missing"), ValueError, "/missing"),
        (lambda p, s: fanwire.Publisher(allow="k"), ValueError, "allow needs curve_key"),
        (lambda p, s: fanwire.Subscriber(failover=True), ValueError, "failover"),
        (lambda p, s: fanwire.Subscriber(on_gap=1), TypeError, "callback"),
        (lambda p, s: p.send(1), TypeError, "not int"),
        (lambda p, s: p.send(bytes(65 << 20)), ValueError, "over the limit"),
        (lambda p, s: p.send_batch(b"one"), TypeError, "not one message"),
        (lambda p, s: p.send_batch([()]), ValueError, "at least one part"),
        (lambda p, s: p.wait_for_subscribers(count=2, timeout=0.01), TimeoutError, "timed out"),
        (lambda p, s: s.recv(0), TimeoutError, "timed out"),
        (lambda p, s: s.recv(-1), ValueError, "0 seconds or more"),
        (lambda p, s: s.recv_batch(0), ValueError, "limit"),
        (lambda p, s: s.unsubscribe("never"), LookupError, "no subscription"),
        (lambda p, s: (p.close(), p.send("late")), ValueError, "closed"),
    ],
)
def test_mistakes_raise_what_a_program_would_catch(pair, call, builtin, cause):
    with pytest.raises(builtin, match=cause):
        call(*pair())


def test_an_address_in_use_is_an_os_error_and_a_failed_socket_keeps_none():
    with fanwire.Publisher() as publisher:
        taken = publisher.bind("tcp://127.0.0.1:*")
        with pytest.raises(OSError, match=taken) as caught:
            fanwire.Publisher(bind=["tcp://127.0.0.1:5999", taken])
        assert caught.value.errno == errno.EADDRINUSE
        publisher.bind("tcp://127.0.0.1:5999")


@pytest.mark.parametrize(
    ("make", "options"),
    [(fanwire.Publisher, fanwire.Options), (fanwire.Node, fanwire.NodeOptions)],
)
def test_each_declared_option_is_read(make, options):
    for name in typing.get_type_hints(options):
        with pytest.raises((TypeError, ValueError)) as caught:
            make(**{name: object()})
        assert "no such option" not in str(caught.value) and "cluster" not in str(caught.value)


def test_the_declared_options_are_those_of_the_table():
    of_sockets, of_nodes = fanwire._core.option_keywords()
    assert set(typing.get_type_hints(fanwire.Options)) == set(of_sockets)
    assert set(typing.get_type_hints(fanwire.NodeOptions)) == set(of_nodes)


@pytest.mark.parametrize("size", [10, 8 << 20])
def test_a_borrowed_buffer_can_be_refilled_once_it_is_released(pair, size):
    publisher, subscriber = pair(overflow="block")
    frame, free = bytearray(), threading.Semaphore()

    def send():
        for number in range(6):
            assert free.acquire(timeout=PATIENCE)
            # Resizing fails while a buffer is borrowed.
            frame.clear()
            frame.extend(bytes([number]) * size)
            if number % 2:
                publisher.send(frame, copy=False, on_release=free.release)
            else:
                asyncio.run(publisher.send_async(frame, copy=False, on_release=free.release))

    sender = threading.Thread(target=send)
    sender.start()
    assert all(subscriber.recv(PATIENCE) == (bytes([n]) * size,) for n in range(6))
    sender.join()


def test_a_misspelt_option_is_refused_even_if_it_is_none():
    with pytest.raises(TypeError, match="nonsense"):
        fanwire.Publisher(nonsense=None)
    fanwire.Publisher(bind=None, spin=None, rate=100e6, reconnect=[0.1, 1]).close()
