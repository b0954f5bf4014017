"""Frames that NumPy writes and reads where they lie."""

import asyncio

import fanwire
import numpy as np
import pytest
from conftest import PATIENCE

SHAPE = (1024, 1024)
SIZE = 4 << 20


def filled(lender, number):
    loan = lender.loan(SIZE)
    np.frombuffer(loan, np.float32).reshape(SHAPE)[:] = number
    return loan


def is_in_place(array):
    with open("/proc/self/maps") as maps:
        shared = [line.split()[0].split("-") for line in maps if " r--s " in line]
    return any(int(start, 16) <= array.ctypes.data < int(end, 16) for start, end in shared)


@pytest.mark.parametrize("endpoint", ["shm://*", "tcp://127.0.0.1:*"])
@pytest.mark.parametrize("in_place", [True, False])
def test_frames_stay_as_they_were_sent_while_they_are_held(pair, endpoint, in_place):
    publisher, subscriber = pair(endpoint, in_place=in_place)
    frames = []
    for number in range(8):
        publisher.send("camera", filled(publisher, number))
        frames.append(np.frombuffer(subscriber.recv(PATIENCE, copy=False)[1], np.float32))
    for number, frame in enumerate(frames):
        assert (frame == number).all() and frame.size == SIZE // 4 and not frame.flags.writeable
        assert is_in_place(frame) == (in_place and endpoint.startswith("shm"))


def test_a_loan_is_not_sent_while_it_can_be_written_and_not_written_once_it_is_sent(pair):
    publisher, subscriber = pair("shm://*")
    loan = publisher.loan(SIZE)
    row = np.frombuffer(loan, np.uint8)[:5]
    row[:] = 7
    with pytest.raises(BufferError, match="delete its arrays"):
        publisher.send(loan)
    del row
    with memoryview(loan), pytest.raises(BufferError):
        publisher.send("topic", loan)
    publisher.send(loan)
    with memoryview(loan) as view:
        assert view.readonly and len(view) == len(loan) == SIZE
        asyncio.run(publisher.send_async(loan))
    assert [subscriber.recv(PATIENCE)[0][:6] for _ in range(2)] == [b"\7\7\7\7\7\0"] * 2


def test_a_loan_outlives_its_publisher_and_has_a_limit():
    with fanwire.Publisher() as publisher:
        view = memoryview(publisher.loan(SIZE))
        with pytest.raises(ValueError, match="the loan's size"):
            publisher.loan(1 << 40)
    view[-1] = 1
    assert view[-2:] == b"\0\1"
    with pytest.raises(fanwire.ClosedError):
        publisher.loan(1)


def test_nodes_lend_too(place):
    with fanwire.Node(**place) as camera, fanwire.Node(**place, spin=0.001) as viewer:
        camera.register_pub("frames")
        receiver, handle = viewer.receiver("frames"), camera.topic_handle("frames")
        camera.wait_for_subscribers("frames", timeout=PATIENCE)
        camera.publish("frames", filled(camera, 1))
        handle.publish(filled(handle, 2))
        for number in (1, 2):
            frame = np.frombuffer(receiver.recv(PATIENCE, copy=False).value, np.float32)
            assert (frame == number).all() and is_in_place(frame) == (place["broker"] is None)
