"""Requests, workers, patterns and headers."""

import asyncio
import pickle
import queue
import threading

import fanwire
import pytest
from conftest import PATIENCE, output, python


@pytest.fixture
def nodes(place):
    with fanwire.Node(**place) as one, fanwire.Node(**place) as other:
        yield one, other


def test_a_request_gets_its_reply_or_an_error_that_says_why(nodes, caplog):
    caller, server = nodes
    release = threading.Event()

    def handler(request):
        match request.value:
            case b"refuse":
                raise fanwire.HandlerError("not now")
            case b"crash":
                return 1 / 0
            case b"number":
                return 7
            case b"slow":
                release.wait(PATIENCE)
            case _:
                return fanwire.Reply(request.value.upper(), request.headers)

    server.serve("t", handler, concurrency=2)
    reply = caller.request("t", "hi", PATIENCE, headers={"trace": "t-1"})
    assert (reply.value, reply.headers, reply.publisher) == (b"HI", {"trace": "t-1"}, server.id)
    with pytest.raises(fanwire.Timeout):
        caller.request("t", "slow", timeout=0.2)
    for value, cause in ("refuse", "^not now$"), ("crash", "ZeroDivision"), ("number", "not int"):
        with pytest.raises(fanwire.HandlerError, match=cause):
            caller.request("t", value, timeout=PATIENCE)
    assert caplog.text.count("the handler for the topic 't' has failed") == 2
    release.set()
    assert caller.request("t", "slow", PATIENCE, server=server.id).value == b""
    server.stop_serving("t")
    with pytest.raises(fanwire.NoServer):
        caller.request("t", timeout=PATIENCE)


def test_a_request_outlives_its_server_only_with_retries(place):
    program = f"""
import fanwire, os, time
fanwire.Node(**{place!r}).serve("t", lambda _: os._exit(0))
time.sleep({PATIENCE})"""
    with fanwire.Node(**place) as node, python(program), python(program):
        node.wait_for_servers("t", 2, timeout=PATIENCE)
        with pytest.raises(fanwire.ServerGone):
            node.request("t", timeout=PATIENCE)
        with pytest.raises(fanwire.NoServer):
            node.request("t", timeout=PATIENCE, retries=1)


def test_tasks_ask_one_or_all_and_answer_side_by_side(nodes):
    one, other = nodes

    async def main():
        together = asyncio.Barrier(3)

        async def meet(request):
            await together.wait()
            return request.value

        async def refuse(_):
            raise fanwire.HandlerError("no")

        other.serve("meet", meet, concurrency=3)
        calls = [one.request_async("meet", str(number), PATIENCE) for number in range(3)]
        assert [reply.value for reply in await asyncio.gather(*calls)] == [b"0", b"1", b"2"]

        one.serve("all", lambda _: "yes")
        other.serve("all", refuse)
        await one.wait_for_servers_async("all", 2, timeout=PATIENCE)
        replies = await one.request_all_async("all", timeout=PATIENCE)
        assert (replies[one.id].value, str(replies[other.id])) == (b"yes", "no")
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(one.request_async("meet", timeout=None), 0.1)

    asyncio.run(main())
    with pytest.raises(fanwire.NoServer):
        one.request("meet", timeout=PATIENCE)
    with pytest.raises(fanwire.NoServer):
        one.request_all("never served", timeout=PATIENCE)


def test_green_threads_ask_and_answer(cluster):
    program = f"""
from gevent import monkey; monkey.patch_all()
import fanwire
with fanwire.Node({cluster!r}) as node:
    node.serve("t", lambda request: request.value * 2)
    print(node.request("t", "a").value)"""
    assert output(python(program)) == "b'aa'\n"


def test_a_worker_finishes_only_what_its_program_has_seen(nodes):
    publisher, node = nodes
    first = node.receiver("job.*", pattern=True, worker_group="crew")
    publisher.register_pub("job.a")
    publisher.wait_for_subscribers("job.a", timeout=PATIENCE)
    publisher.publish_batch("job.a", ["0", "1", "2", "3"])
    assert [message.value for message in first.recv_batch(timeout=PATIENCE)] == [b"0"]
    assert fanwire.poll([first], PATIENCE) == [first]
    first.done()
    first.close()

    jobs = queue.Queue()
    node.notify("job.*", jobs.put, pattern=True, worker_group="crew")
    rest = [jobs.get(timeout=PATIENCE) for _ in range(3)]
    assert [(job.value, job.is_redelivered) for job in rest] == [
        (b"1", True),
        (b"2", False),
        (b"3", False),
    ]
    assert [group for group, _ in node.info().workers] == ["crew"]


def test_patterns_choose_topics_and_events_tell_of_them(nodes):
    publisher, node = nodes
    quotes = node.receiver("px.*.NYSE", pattern=True)
    changes = node.monitor_topics("px.**", pattern=True)
    for topic in "news", "px.A.LSE", "px.A.NYSE":
        publisher.register_pub(topic)
    publisher.wait_for_subscribers("px.A.NYSE", timeout=PATIENCE)
    publisher.publish_many([("px.A.LSE", "1"), ("px.A.NYSE", "2")])
    assert quotes.recv(PATIENCE).value == b"2"
    assert {changes.recv(PATIENCE).topic for _ in range(2)} == {"px.A.LSE", "px.A.NYSE"}
    publisher.unregister_pub("px.A.LSE")
    gone = changes.recv(PATIENCE)
    assert (gone.kind, gone.topic, gone.publisher) == ("topic_removed", "px.A.LSE", publisher.id)
    assert node.info().patterns == ["px.*.NYSE"]


def test_headers_come_with_every_kind_of_publishing(nodes):
    publisher, node = nodes
    receiver, headers = node.receiver("t"), {"shape": "2x3", "raw": b"\xff"}
    publisher.register_pub("t")
    publisher.wait_for_subscribers("t", timeout=PATIENCE)
    publisher.publish("t", publisher.loan(1 << 20), headers=headers)
    publisher.topic_handle("t").publish("handle", headers=headers)
    asyncio.run(publisher.publish_async("t", "task", headers=headers))
    publisher.publish("t", "bare")
    messages = [receiver.recv(PATIENCE) for _ in range(4)]
    assert [(len(it.value), it.headers) for it in messages] == [
        (1 << 20, headers),
        (6, headers),
        (4, headers),
        (4, {}),
    ]
    assert pickle.loads(pickle.dumps(messages[1])).headers == headers


@pytest.mark.parametrize(
    ("call", "error", "cause"),
    [
        (lambda node: node.publish("t", "", headers={"n": 1}), TypeError, "'n' is str or bytes"),
        (lambda node: node.publish("t", "", headers=[1]), TypeError, "dictionary"),
        (lambda node: node.publish("t", "", headers={"n": "x" * 5000}), ValueError, "limit"),
        (lambda node: node.receiver("a", prefix=True, pattern=True), ValueError, "not both"),
        (lambda node: node.receiver("px.A*", pattern=True), ValueError, "whole segment"),
        (lambda node: node.receiver("a", worker_group="g", overflow="block"), ValueError, "worker"),
        (lambda node: node.receiver("a").done(), ValueError, "worker group"),
        (lambda node: node.serve("a", asyncio.sleep), ValueError, "running event loop"),
        (lambda node: node.serve("a", "text"), TypeError, "function"),
        (lambda node: node.serve("a", print, concurrency=0), ValueError, "1 or more"),
        (lambda node: node.request("a", server="nobody"), ValueError, "not a node's id"),
        (lambda node: node.stop_serving("a"), LookupError, ""),
    ],
)
def test_mistakes_are_named(cluster, call, error, cause):
    with fanwire.Node(cluster) as node, pytest.raises(error, match=cause):
        node.register_pub("t")
        call(node)


def test_a_worker_that_crashes_gives_its_job_back_even_with_no_limit_on_linger(place):
    program = f"""
import fanwire
with fanwire.Node(**{place!r}, linger=None) as node:
    for _ in node.receiver("t", worker_group="crew"):
        raise SystemExit(3)"""
    with fanwire.Node(**place) as node, python(program) as crashing:
        node.register_pub("t")
        node.wait_for_subscribers("t", timeout=PATIENCE)
        node.publish("t", "job")
        assert crashing.wait(PATIENCE) == 3
        assert node.receiver("t", worker_group="crew").recv(PATIENCE).is_redelivered


def test_a_request_to_all_that_is_too_large_for_some_returns_the_replies_of_the_others(nodes):
    for node in nodes:
        node.serve("t", lambda _: "yes")
    nodes[0].wait_for_servers("t", 2, timeout=PATIENCE)
    replies = nodes[0].request_all("t", bytes(40 << 20), timeout=PATIENCE).values()
    assert len(replies) == 2
    assert any(isinstance(reply, fanwire.TopicMessage) for reply in replies)
