import inspect
import re
import subprocess
import sys
from pathlib import Path

import fanwire
import pytest
from conftest import FANWIRE, PATIENCE, output, python

ROOT = Path(__file__).parents[3]


def example(name, *arguments):
    command = [sys.executable, ROOT / "bindings/python/examples" / name, *arguments]
    pipe = subprocess.PIPE
    return subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe, text=True)


@pytest.fixture
def settings(place, tmp_path):
    subprocess.run([FANWIRE, "keygen", tmp_path / "fleet.key"], check=True)
    where = f"broker = {place['broker']!r}" if place["broker"] else "key-file = 'fleet.key'"
    (tmp_path / "fleet.toml").write_text(f"cluster = 'fleet'\n{where}\n")
    return tmp_path / "fleet.toml"


def test_the_publisher_takes_a_settings_file(settings):
    with fanwire.Node.from_config(settings) as node:
        news = node.receiver("news")
        publisher = example("publisher.py", "news", "--config", settings)
        assert publisher.communicate("a\n", PATIENCE) == ("", "")
        assert news.recv(PATIENCE).value == b"a"


def test_the_publisher_reaches_the_subscriber(place):
    where = ["--broker", place["broker"]] if place["broker"] else []
    subscriber = example("subscriber.py", "news", "--count", "2", *where)
    assert subscriber.stderr.readline() == "listening\n"
    assert example("publisher.py", "news", *where).communicate("a\nb c\n", PATIENCE) == ("", "")
    assert output(subscriber) == "a\nb c\n"


def test_the_feed_reaches_both_desks():
    assert output(example("market_data.py")).count("after 10000 quotes") == 4


def test_the_dashboard_follows_the_fleet(settings):
    out, warnings = example("telemetry.py", settings).communicate(timeout=PATIENCE)
    assert "van-3" in warnings
    assert sorted(out.splitlines()) == [
        "van-1 has parked, with 87% left",
        "van-2 has parked, with 87% left",
        "van-3 is missing, with 87% left",
    ]


def test_the_base_commands_its_rovers_and_workers_share_their_frames(settings):
    assert output(example("fleet.py", settings)).splitlines() == [
        "rover1 is ready",
        "rover2 is ready",
        "rover1 has taken 20 frames",
        "rover2 has taken 20 frames",
        "refused: rover1 takes at most 20 frames",
        "the workers have looked at 40 different frames",
    ]


def test_each_step_away_from_pyzmq_works():
    assert output(example("from_pyzmq.py")).count("500 readings") == 6


def test_the_manuals_programs_print_what_they_say():
    pages = "".join((ROOT / page).read_text() for page in ["README.md", "docs/python.md"])
    programs = re.findall(r"```python\n(.*?)```", pages, re.S)
    assert programs
    for program in programs:
        assert output(python(program)).splitlines() == re.findall(r"  # prints (.*)", program)


def test_all_that_is_public_has_a_docstring():
    for name in set(fanwire.__all__) - {"__version__"}:
        thing = getattr(fanwire, name)
        assert thing.__doc__, name
        if inspect.isclass(thing) and not issubclass(thing, dict | Exception):
            calls = inspect.getmembers(thing, inspect.isroutine)
            assert [call for call, it in calls if call[0] != "_" and not it.__doc__] == []
