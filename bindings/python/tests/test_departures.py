"""What a watchdog sees of the ways in which a node's program can end."""

import asyncio

import fanwire
import pytest
from conftest import PATIENCE, python


def wait_for(monitor, kind):
    while (event := monitor.recv(PATIENCE)).kind != kind:
        pass
    return event


@pytest.fixture
def monitor(place):
    with fanwire.Node(**place) as watchdog:
        yield watchdog.monitor()


def test_a_with_block_that_fails_is_no_goodbye(place, monitor):
    for error, reason in [
        (ValueError(), "failed"),
        (SystemExit(3), "failed"),
        (SystemExit(), "closed"),
        (KeyboardInterrupt(), "closed"),
    ]:
        with pytest.raises(type(error)), fanwire.Node(**place):
            wait_for(monitor, "joined")
            raise error
        assert wait_for(monitor, "left").reason == reason


def test_a_task_that_fails_is_no_goodbye_and_one_that_is_cancelled_is(place, monitor):
    async def work(error):
        async with fanwire.Node(**place) as node:
            node.register_pub("t")
            wait_for(monitor, "joined")
            raise error

    for error, reason in (ValueError, "failed"), (asyncio.CancelledError, "closed"):
        with pytest.raises(error):
            asyncio.run(work(error))
        assert wait_for(monitor, "left").reason == reason


@pytest.mark.parametrize(("end", "reason"), [("1 / 0", "failed"), ("pass", "closed")])
def test_an_uncaught_exception_is_no_goodbye(place, monitor, end, reason):
    process = python(f"import fanwire; node = fanwire.Node(**{place}); input(); {end}", stdin=-1)
    wait_for(monitor, "joined")
    process.communicate("\n", timeout=PATIENCE)
    assert wait_for(monitor, "left").reason == reason
