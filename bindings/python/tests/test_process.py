"""Threads, signals, forks and the interpreter's end."""

import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import fanwire
import pytest
from conftest import PATIENCE, output, python

PAIR = """
import fanwire, os, threading, time
publisher = fanwire.Publisher(overflow="block", queue_bytes=1000, linger=None)
endpoint = publisher.bind("tcp://127.0.0.1:*")
subscriber = fanwire.Subscriber(connect=endpoint, subscribe="", queue_bytes=1000)
publisher.wait_for_subscribers()
node = fanwire.Node(str(os.getpid()))
"""
FILL = """
try:
    publisher.send_batch(iter(lambda: bytes(50_000), None), timeout=0.3)
except TimeoutError:
    pass
"""
BLOCK_NODE = """
import asyncio, itertools
node = fanwire.Node("c", overflow="block", queue_bytes=1000, history_bytes=2000, linger=0)
unread = node.receiver("t")
node.register_pub("t")
pairs = itertools.repeat(("t", bytes(500)))
"""


@pytest.mark.parametrize(
    ("before", "call"),
    [
        ("", "subscriber.recv()"),
        ("", "next(node.receiver('t'))"),
        ("", "node.monitor().recv()"),
        ("", "publisher.wait_for_subscribers(count=2)"),
        ("import asyncio", "asyncio.run(subscriber.recv_async())"),
        (FILL, "publisher.send(bytes(50_000))"),
        (FILL, "publisher.close()"),
        (FILL, "import asyncio; asyncio.run(publisher.close_async())"),
        (BLOCK_NODE, "node.publish_many(pairs)"),
        (BLOCK_NODE, "asyncio.run(node.publish_many_async(pairs))"),
    ],
    ids=lambda text: "full" if text in (FILL, BLOCK_NODE) else text,
)
def test_ctrl_c_ends_a_wait(before, call):
    program = f"""{PAIR}{before}
try:
    print("waiting", flush=True)
    {call}
except KeyboardInterrupt:
    print("interrupted", flush=True)
subscriber.close()
"""
    process = python(program, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL))
    assert process.stdout.readline() == "waiting\n"
    time.sleep(0.1)
    process.send_signal(signal.SIGINT)
    assert process.communicate(timeout=PATIENCE)[0] == "interrupted\n" and process.returncode == 0


def test_a_wait_runs_signal_handlers_at_least_every_tenth_of_a_second(pair):
    _, subscriber = pair()
    calls = []
    previous = signal.signal(signal.SIGALRM, lambda *_: calls.append(None))
    signal.setitimer(signal.ITIMER_REAL, 0.005, 0.005)
    with pytest.raises(TimeoutError):
        subscriber.recv(1)
    signal.setitimer(signal.ITIMER_REAL, 0)
    signal.signal(signal.SIGALRM, previous)
    assert len(calls) >= 10


def test_threads_share_sockets_and_close_ends_their_waits(pair):
    publisher, subscriber = pair(overflow="block")
    got, done = [], threading.Event()

    def send(name):
        for number in range(5000):
            publisher.send(name, b"%d" % number)

    def receive():
        for name, number in subscriber:
            got.append((name, int(number)))
            if len(got) == 10_000:
                done.set()

    with ThreadPoolExecutor(4) as pool:
        tasks = [pool.submit(receive), pool.submit(receive)]
        subscriber.subscribe("more")
        tasks += [pool.submit(send, "a"), pool.submit(send, "b")]
        done.wait(PATIENCE)
        subscriber.close()
    assert [task.result() for task in tasks] == [None] * 4
    assert sorted(got) == [(name, number) for name in (b"a", b"b") for number in range(5000)]


def test_the_network_runs_while_python_holds_the_gil():
    program = """
import ctypes, fanwire
publisher = fanwire.Publisher()
print(publisher.bind("tcp://127.0.0.1:*"), flush=True)
publisher.wait_for_subscribers()
publisher.send(bytearray(30 << 20), copy=False)
ctypes.PyDLL(None).read(0, ctypes.create_string_buffer(1), 1)
"""
    process = python(program, stdin=-1)
    with fanwire.Subscriber(connect=process.stdout.readline().strip(), subscribe="") as subscriber:
        assert len(subscriber.recv(PATIENCE)[0]) == 30 << 20
        output(process)


def test_a_child_gets_an_error_and_new_sockets_and_the_parent_is_unharmed():
    program = f"""{PAIR}
got = []
waiter = threading.Thread(target=lambda: got.append(subscriber.recv()))
waiter.start()
receiver, monitor = node.receiver("t"), node.monitor()
time.sleep(0.05)
if os.fork() == 0:
    for call in subscriber.recv, publisher.close, receiver.recv, node.stats, node.close, monitor.recv:
        try:
            print(call())
        except fanwire.ForkedError:
            pass
    with fanwire.Node("child") as own:
        own.notify("t", lambda message: print(message.value))
        own.register_pub("t")
        own.publish("t", "child")
    raise SystemExit
assert os.wait()[1] == 0
publisher.send("parent")
waiter.join()
print(got)
"""
    assert output(python(program)) == "b'child'\n[(b'parent',)]\n"


ADDRESSES = """
import fanwire, os, socket
def bind_all():
    endpoints = ["tcp://127.0.0.1:5655", "ipc://@held", "shm://held"]
    return fanwire.Publisher(bind=endpoints), fanwire.Node("held", listen="0.0.0.0:7655")
"""


def test_a_child_holds_no_address_that_its_parent_has_closed_and_keeps_its_own_sockets():
    program = f"""{ADDRESSES}
for _ in range(10):
    # These take the numbers of sockets that Fanwire has closed.
    pairs = [socket.socketpair() for _ in range(20)]
    bound = bind_all()
    if os.fork() == 0:
        for one, other in pairs:
            one.send(b"x"), other.send(b"x")
        pairs[0][1].recv(2, socket.MSG_WAITALL)
        os._exit(0)
    for each in bound:
        each.close()
    for each in bind_all():
        each.close()
    pairs[0][0].send(b"x")
    assert os.wait()[1] == 0
    del pairs
"""
    output(python(program))


def test_a_child_holds_no_address_of_a_parent_that_has_died():
    program = f"{ADDRESSES}bound = bind_all()\nif os.fork() == 0: input()\nos._exit(0)"
    parent = python(program, stdin=-1)
    assert parent.wait(PATIENCE) == 0
    output(python(f"{ADDRESSES}bind_all()"))
    parent.communicate("\n", timeout=PATIENCE)


def test_a_child_has_none_of_the_sockets_of_its_parents_connections_and_groups():
    program = """
import fanwire, os, stat
def count_sockets():
    numbers = [int(name) for name in os.listdir("/proc/self/fd")]
    paths = [f"/proc/self/fd/{number}" for number in numbers if number > 2]
    return sum(stat.S_ISSOCK(os.stat(path).st_mode) for path in paths if os.path.exists(path))
ends = []
for endpoint in "tcp://127.0.0.1:5656", "ipc://@forked", "shm://forked", "epgm://lo;239.1.1.1:5656":
    publisher = fanwire.Publisher(bind=endpoint)
    ends += publisher, fanwire.Subscriber(connect=endpoint, subscribe="")
    publisher.wait_for_subscribers()
assert count_sockets() > 10
if os.fork() == 0:
    os._exit(count_sockets())
print(os.waitstatus_to_exitcode(os.wait()[1]))
"""
    assert output(python(program)) == "0\n"


def test_closing_works_when_no_thread_can_be_started():
    program = """
import fanwire, resource
with fanwire.Node("limited"), fanwire.Publisher(bind="tcp://127.0.0.1:*"):
    pages = int(open("/proc/self/statm").read().split()[0])
    resource.setrlimit(resource.RLIMIT_AS, (pages * resource.getpagesize() + 2**28,) * 2)
print("closed")
"""
    program = f"import os; os.environ['RUST_MIN_STACK'] = str(2**30){program}"
    assert output(python(program)) == "closed\n"


def test_exit_delivers_what_was_sent_whatever_daemon_threads_do():
    with fanwire.Subscriber(subscribe="") as ours:
        program = f"""{PAIR}
def flood():
    try:
        while True:
            publisher.send(bytearray(100_000), copy=False)
            node.publish("t", "v")
    except fanwire.ClosedError:
        pass
node.register_pub("t")
node.notify("t", lambda message: None)
for work in flood, lambda: sum(1 for _ in subscriber), lambda: list(node.monitor()):
    threading.Thread(target=work, daemon=True).start()
last = fanwire.Publisher(connect="{ours.bind("tcp://127.0.0.1:*")}")
last.wait_for_subscribers()
last.send_batch(["word"] * 1000)
"""
        processes = [python(program) for _ in range(4)]
        for process in processes:
            _, error = process.communicate(timeout=PATIENCE)
            assert process.returncode == 0 and "Traceback" not in error, error
        assert [ours.recv(PATIENCE) for _ in range(4000)] == [(b"word",)] * 4000


def test_calls_go_ahead_of_another_threads_wait(pair):
    publisher, subscriber = pair()
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(publisher.wait_for_subscribers, count=2, timeout=PATIENCE)
        # At 40 ms for each, these would outlast it.
        for _ in range(1000):
            publisher.send("m")
            time.sleep(0.0001)
        publisher.close()
        assert isinstance(waiting.exception(), fanwire.ClosedError)
    assert subscriber.recv(PATIENCE) == (b"m",)
