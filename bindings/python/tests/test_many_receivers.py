"""A node with more receivers than its process has descriptors."""

import threading
from concurrent.futures import ThreadPoolExecutor

import fanwire
from conftest import PATIENCE, output, python

CROWD = """
import asyncio, fanwire, os, queue, resource, threading, time
resource.setrlimit(resource.RLIMIT_NOFILE, (100, 100))
node, topics = fanwire.Node(str(os.getpid())), [f"t{number}" for number in range(200)]
for topic in topics:
    node.register_pub(topic)
def publish():
    node.publish_many((topic, "x") for topic in topics)
"""


def test_tasks_share_a_descriptor_which_goes_with_their_loop():
    program = f"""{CROWD}
receivers = [node.receiver(topic) for topic in topics]
async def main():
    tasks = asyncio.gather(*(receiver.recv_async() for receiver in receivers))
    await asyncio.sleep(0)
    publish()
    assert [message.topic for message in await tasks] == topics
for _ in range(100):
    asyncio.run(main())
"""
    output(python(program))


def test_poll_takes_no_descriptor_for_each_receiver():
    program = f"""{CROWD}
receivers = [node.receiver(topic) for topic in topics]
assert fanwire.poll(receivers, 0.01) == []
threading.Timer(0.05, node.publish, ["t150", "x"]).start()
assert fanwire.poll(receivers) == [receivers[150]]
"""
    output(python(program))


def test_the_thread_of_an_idle_callback_is_never_woken():
    program = f"""{CROWD}
got = queue.Queue()
for topic in topics:
    node.notify(topic, got.put)
callers = [thread for thread in threading.enumerate() if thread.name.startswith("fanwire t")]
assert len(callers) == len(topics)
def switches():
    files = (open(f"/proc/self/task/{{thread.native_id}}/status") for thread in callers)
    return [line for file in files for line in file if "ctxt_switches" in line]
before = None
while before != (before := switches()):
    time.sleep(0.2)
publish()
assert {{got.get().topic for _ in topics}} == set(topics)
"""
    output(python(program))


def test_threads_share_a_receiver_and_closing_it_ends_their_waits(cluster):
    with fanwire.Node(cluster, overflow="block") as node, ThreadPoolExecutor(4) as pool:
        node.register_pub("t")
        with node.receiver("t") as receiver:
            # Each thread takes one message of a round, so none can stand in for one that sleeps on.
            barrier = threading.Barrier(5, timeout=PATIENCE)

            def take():
                for _ in receiver:
                    barrier.wait()

            takers = [pool.submit(take) for _ in range(4)]
            for _ in range(300):
                node.publish_batch("t", ["x"] * 4)
                barrier.wait()
        assert [taker.result(PATIENCE) for taker in takers] == [None] * 4
