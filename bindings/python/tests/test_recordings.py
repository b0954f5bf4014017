"""Recordings and catching up, with MCAP's own reader and writer as the peers."""

import json
import signal
import subprocess
import time
from contextlib import contextmanager
from datetime import UTC, datetime

import fanwire
import mcap.reader
import mcap.writer
import pytest
from conftest import FANWIRE, PATIENCE


@contextmanager
def recorder(folder, place, *flags):
    at = [f"--{name}={value}" for name, value in place.items() if value]
    command = [FANWIRE, "record", "--out", folder, *at, *flags]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        assert "recording to" in process.stderr.readline()
        try:
            yield process
        finally:
            process.send_signal(signal.SIGINT)
            process.communicate(timeout=PATIENCE)


def publish(place, values, topic="px"):
    with fanwire.Node(**place) as node:
        node.register_pub(topic)
        node.wait_for_subscribers(topic, timeout=PATIENCE)
        node.publish_many((topic, b"%d" % value) for value in values)
        return node.id


@pytest.mark.parametrize("compression", ["none", "lz4", "zstd"])
def test_mcaps_own_reader_opens_our_files(tmp_path, cluster, compression):
    place, start = {"cluster": cluster}, time.time_ns()
    with recorder(tmp_path, place, "--compression", compression, "--rotate-bytes", "16KiB"):
        publisher = publish(place, range(5000))
        publish(place, [7], "other")

    files, found = sorted(tmp_path.glob("*.mcap")), []
    for path in files:
        with path.open("rb") as file:
            indexed = mcap.reader.SeekingReader(file, validate_crcs=True)
            messages = list(indexed.iter_messages())
            assert indexed.get_summary().statistics.message_count == len(messages)
            chosen = [each for each in messages if each[1].topic == "px"]
            assert list(indexed.iter_messages(topics=["px"])) == chosen
            found += chosen
            [preamble] = indexed.iter_metadata()
            assert (preamble.name, preamble.metadata["format_version"]) == ("fanwire", "1")
        with path.open("rb") as file:
            linear = mcap.reader.NonSeekingReader(file, validate_crcs=True)
            assert list(linear.iter_messages()) == messages
    assert len(files) > 1
    assert [(it.sequence, it.data) for _, _, it in found] == [(n, b"%d" % n) for n in range(5000)]
    _, channel, first = found[0]
    assert (channel.metadata["publisher"], channel.metadata["registration"]) == (publisher, "0")
    assert start < first.publish_time <= first.log_time < time.time_ns()


def test_a_gap_is_json_that_any_tool_shows(tmp_path):
    for _ in range(2):
        with recorder(tmp_path, {"bind": "tcp://127.0.0.1:5599"}) as process:
            pass
    assert process.returncode == 1
    with max(tmp_path.glob("*.mcap")).open("rb") as file:
        [(schema, channel, message)] = mcap.reader.make_reader(file).iter_messages()
    assert (channel.topic, schema.encoding) == ("fanwire/gaps", "jsonschema")
    assert json.loads(message.data).keys() <= json.loads(schema.data)["properties"].keys()

    gaps = []
    assert list(fanwire.Recording(tmp_path, on_gap=gaps.append)) == []
    assert [(gap.lost, gap.is_open, str(gap)) for gap in gaps] == [
        (0, True, "messages may be lost")
    ]


@pytest.mark.parametrize(
    "options",
    [
        {"compression": mcap.writer.CompressionType.ZSTD},
        {"compression": mcap.writer.CompressionType.LZ4},
        {"compression": mcap.writer.CompressionType.NONE, "enable_crcs": False},
        {"index_types": mcap.writer.IndexType.NONE, "use_statistics": False},
        {"repeat_channels": False},
        {"use_chunking": False},
    ],
)
def test_we_read_what_mcaps_own_writer_has_written(tmp_path, options):
    path = tmp_path / "drive.MCAP"
    with path.open("wb") as file:
        writer = mcap.writer.Writer(file, chunk_size=500, **options)
        writer.start(profile="ros2")
        schema = writer.register_schema("Pose", "jsonschema", b"{}")
        writer.add_attachment(0, 0, "map.png", "image/png", b"picture")
        # One topic follows the other in the file, although their times alternate.
        for odd, topic in enumerate(["/even", "/odd"]):
            channel = writer.register_channel(topic, "json", schema)
            for n in range(odd, 200, 2):
                writer.add_message(channel, (n + 1) * 10**9, b"%d" % n, n, sequence=n)
        writer.finish()

    def read(*topics, **choice):
        recording = fanwire.Recording(path, *topics, on_damage=pytest.fail, **choice)
        return [int(message.value) for message in recording]

    assert read() == list(range(200))
    assert read("/o", prefix=True, since=11, until=datetime.fromtimestamp(15, UTC)) == [11, 13]
    first = next(iter(fanwire.Recording(tmp_path)))
    assert (first.parts, first.publisher, first.log_time) == ((b"/even", b"0"), None, 1.0)

    path.write_bytes(path.read_bytes()[: path.stat().st_size // 3])
    damage = []
    sound = [int(each.value) for each in fanwire.Recording(path, "/even", on_damage=damage.append)]
    assert sound == list(range(0, 2 * len(sound), 2)) and len(sound) > 10
    assert damage[-1].path == path and "its end is missing" in str(damage[-1])


def test_a_receiver_goes_on_from_its_position(tmp_path, place):
    saved = tmp_path / "position"
    with recorder(tmp_path / "day", place):
        since = fanwire.Position.since(time.time())
        publish(place, range(100))
        for expected in (range(60), range(60, 150)):
            with fanwire.Node(**place) as node:
                start = fanwire.Position.load(saved) or since
                receiver = node.catch_up("px", start, on_gap=pytest.fail)
                assert [int(receiver.recv(PATIENCE).value) for _ in expected] == list(expected)
                # This reads a message ahead, which the position must not cover.
                if expected[0] == 0:
                    assert fanwire.poll([receiver], timeout=PATIENCE) == [receiver]
                receiver.position().save(saved)
                assert fanwire.Position(str(receiver.position())) == fanwire.Position.load(saved)
            if expected[0] == 0:
                publish(place, range(100, 150))


def test_mistakes_are_named(tmp_path, cluster):
    with pytest.raises(fanwire.Unavailable, match="no file whose name ends with .mcap"):
        fanwire.Recording(tmp_path)
    with pytest.raises(fanwire.UsageError, match="no position"):
        fanwire.Position("soon")
    with pytest.raises(fanwire.UsageError, match="seconds since 1970"):
        fanwire.Position.since(-600)
    with fanwire.Node(cluster) as node:
        with pytest.raises(fanwire.UsageError, match="catch_up"):
            node.receiver("px").position()
        with pytest.raises(fanwire.UsageError, match="latest-per-topic"):
            node.catch_up("px", fanwire.Position.live(), overflow="latest-per-topic")
        with pytest.raises(fanwire.UsageError, match="s in the future"):
            node.catch_up("px", fanwire.Position.since(time.time() + 3600))
