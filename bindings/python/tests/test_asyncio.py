import asyncio
import contextlib
import random
import threading
import time

import fanwire
import pytest
from conftest import PATIENCE


def run(main):
    return asyncio.run(asyncio.wait_for(main, PATIENCE))


@pytest.fixture(params=["sockets", "nodes"])
def channel(request, pair, cluster):
    """A way to send numbers, what receives them, and how to read one."""
    if request.param == "sockets":
        publisher, subscriber = pair(overflow="block")
        yield lambda number: publisher.send(b"%d" % number), subscriber, lambda got: int(got[0])
        return
    with fanwire.Node(cluster, overflow="block") as node:
        node.register_pub("t")
        receiver = node.receiver("t")
        yield lambda number: node.publish("t", b"%d" % number), receiver, lambda got: int(got.value)


def test_no_message_is_lost_when_receives_are_cancelled(channel):
    send, inbox, read = channel
    chance, count = random.Random(1), 3000

    def trickle():
        for number in range(count):
            send(number)
            time.sleep(0.0003 * (number % 3))

    async def main():
        got, cancelled = [], 0
        while len(got) < count:
            task = asyncio.create_task(inbox.recv_async())
            await asyncio.sleep(chance.choice([0, 0, 0.0001]))
            task.cancel()
            try:
                got.append(read(await task))
            except asyncio.CancelledError:
                cancelled += 1
            with contextlib.suppress(TimeoutError):
                got += map(read, await asyncio.wait_for(inbox.recv_batch_async(2), 0.0001))
        return got, cancelled

    sender = threading.Thread(target=trickle)
    sender.start()
    got, cancelled = run(main())
    sender.join()
    assert got == list(range(count)) and cancelled > 0


def test_a_backlog_does_not_starve_the_loop(channel):
    send, inbox, read = channel
    for number in range(300):
        send(number)

    async def main():
        turns = 0

        async def count():
            nonlocal turns
            while True:
                await asyncio.sleep(0)
                turns += 1

        await inbox.recv_async()
        counter = asyncio.create_task(count())
        async for message in inbox:
            time.sleep(0.001)
            if read(message) == 299:
                counter.cancel()
                return turns

    assert run(main()) >= 50


def test_tasks_share_an_inbox_and_end_when_it_is_closed(channel):
    send, inbox, read = channel

    async def main():
        got = []

        async def worker():
            async for message in inbox:
                got.append(read(message))
                if len(got) == 100:
                    inbox.close()

        workers = asyncio.gather(*(worker() for _ in range(3)))
        with pytest.raises(fanwire.Timeout):
            await inbox.recv_async(0.01)
        for number in range(100):
            send(number)
            await asyncio.sleep(0)
        await workers
        return got

    assert run(main()) == list(range(100))


def test_a_send_waits_for_room_and_a_cancelled_one_has_sent_nothing(pair):
    publisher, subscriber = pair(overflow="block", queue_bytes=100_000)

    async def main():
        sent = 0
        with contextlib.suppress(TimeoutError):
            while True:
                async with asyncio.timeout(0.2):
                    await publisher.send_async(b"%10000d" % sent)
                sent += 1
        last = asyncio.create_task(publisher.send_async(b"%10000d" % sent))
        assert [int((await subscriber.recv_async())[0]) for _ in range(sent + 1)] == list(
            range(sent + 1)
        )
        await last
        with pytest.raises(fanwire.Timeout):
            await subscriber.recv_async(0.05)

    run(main())


def test_nodes_wait_publish_watch_and_close(place):
    async def main():
        async with fanwire.Node(**place) as publisher, fanwire.Node(**place) as subscriber:
            monitor, receiver = subscriber.monitor(), subscriber.receiver("t")
            publisher.register_pub("t")
            await publisher.wait_for_subscribers_async("t")
            await publisher.publish_async("t", "hello")
            assert (await receiver.recv_async(copy=False)).value == b"hello"
            assert (await publisher.close_async()).published == 1
            async for event in monitor:
                if event.kind == "left":
                    return event.node.id == publisher.id

    assert run(main())


def test_no_timeout_passes_while_messages_wait(pair):
    publisher, subscriber = pair()
    publisher.send_batch(["m"] * 21)
    subscriber.recv(PATIENCE)
    while subscriber.stats().received < 21:
        time.sleep(0.001)

    async def take():
        message = await subscriber.recv_async(0)
        time.sleep(0.003)
        return message

    async def main():
        assert await asyncio.gather(*[take() for _ in range(20)]) == [(b"m",)] * 20

    run(main())
