"""Programs that gevent or eventlet has patched."""

import pytest
from conftest import output, python

GEVENT = "from gevent import monkey, sleep, spawn; monkey.patch_all({}); join = lambda it: it.get()"
PATCHES = {
    "gevent": GEVENT.format(""),
    "gevent with real threads": GEVENT.format("thread=False"),
    "eventlet": """from eventlet import monkey_patch, sleep, spawn; monkey_patch()
join = lambda it: it.wait()""",
}
START = """
import fanwire, logging, os, resource, time
publisher = fanwire.Publisher(overflow="block", queue_bytes=1000, linger=None)
endpoint = publisher.bind("tcp://127.0.0.1:*")
subscriber = fanwire.Subscriber(connect=endpoint, queue_bytes=1000)
node = fanwire.Node(str(os.getpid()))
node.register_pub("t")
def waiting(call, *arguments):
    green = spawn(call, *arguments)
    sleep(0.01)
    return green
def until(holds):
    while not holds():
        sleep(0.001)
"""


@pytest.fixture(params=PATCHES)
def run(request):
    return lambda program: output(python(PATCHES[request.param] + START + program))


def test_each_wait_lets_another_green_thread_end_it(run):
    run("""
wait = waiting(publisher.wait_for_subscribers)
subscriber.subscribe("")
join(wait)

wait = waiting(subscriber.recv)
publisher.send("one")
assert join(wait) == (b"one",)

receiver = node.receiver("t")
wait = waiting(fanwire.poll, [subscriber, receiver])
node.publish("t", "two")
assert join(wait) == [receiver] and receiver.recv().value == b"two"

wait = waiting(node.monitor().recv)
with fanwire.Node(str(os.getpid())):
    assert join(wait).kind == "joined"

def send_and_close():
    publisher.send_batch([bytes(50_000)] * 400)
    return publisher.close()
wait = waiting(send_and_close)
assert all(subscriber.recv() for _ in range(400)) and join(wait).unsent == 0

wait = waiting(list, receiver)
receiver.close()
assert join(wait) == []
try:
    print(subscriber.recv(0.01))
    raise SystemExit("there was no timeout")
except fanwire.Timeout:
    pass
""")


def test_callbacks_logs_and_releases_run_and_need_no_descriptor_each(run):
    run("""
resource.setrlimit(resource.RLIMIT_NOFILE, (100, 100))
got, logs, released = [], [], []
handler = logging.Handler()
handler.emit = logs.append
logging.getLogger("fanwire").addHandler(handler)
logging.getLogger("fanwire").setLevel(logging.DEBUG)
for _ in range(200):
    node.notify("t", got.append)
node.publish("t", "x")
subscriber.subscribe("")
publisher.wait_for_subscribers()
publisher.send(bytearray(1 << 20), copy=False, on_release=lambda: released.append(True))
subscriber.recv()
subscriber.close()
until(lambda: len(got) == 200 and logs and released)
""")


def test_a_backlog_does_not_starve_the_others(run):
    run("""
receiver, ran = node.receiver("t"), []
node.publish_batch("t", ["x"] * 100)
until(lambda: node.stats().received == 100)
spawn(ran.append, True)
for _ in range(100):
    receiver.recv()
    end = time.monotonic() + 0.001
    while time.monotonic() < end:
        pass
assert ran
""")


def test_gevent_can_end_a_wait_and_does_not_wait_for_fanwire():
    program = """
import gevent
with gevent.Timeout(0.01, False):
    subscriber.recv()
waiting(subscriber.recv).kill()
gevent.wait()
"""
    output(python(PATCHES["gevent"] + START + program))


def test_a_forked_child_leaves_the_parents_messages_alone():
    program = """
got = []
node.notify("t", got.append)
sleep(0.01)
child = os.fork()
own = node if child else fanwire.Node("child")
if not child:
    own.register_pub("t")
    own.notify("t", got.append)
for count in range(1, 100):
    own.publish("t", "x")
    until(lambda: len(got) == count)
if not child:
    os._exit(0)
assert os.waitpid(child, 0)[1] == 0
"""
    output(python(PATCHES["gevent"] + START + program))
