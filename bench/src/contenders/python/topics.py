"""The two ends of a row with named topics: Fanwire's nodes, or pyzmq's sockets."""

import json
import sys
from collections.abc import Collection
from pathlib import Path
from typing import Any

from harness import TIMEOUT, fail, inbound, is_ours, outbound, pyzmq_socket, say

# traffic.rs writes this file.
traffic = json.loads(Path(sys.argv[7]).read_text())
SEND_MORE = 2


def node(*, blocks: bool) -> Any:
    import fanwire

    return fanwire.Node("bench", overflow="block" if blocks else None)


def socket(kind: str, *, blocks: bool) -> Any:
    # The row that does not block is on a narrow link, where a large kernel buffer only adds delay.
    return pyzmq_socket(kind) if blocks else pyzmq_socket(kind, traffic["mark"], buffer=-1)


def publisher(topics: Collection[str], *, blocks: bool) -> Any:
    """Returns once each subscriber has subscribed. Every topic has exactly one."""
    if is_ours:
        ours = node(blocks=blocks)
        for topic in topics:
            ours.register_pub(topic)
        say("ready")
        for topic in topics:
            ours.wait_for_subscribers(topic, timeout=TIMEOUT)
        return ours
    theirs = socket("XPUB", blocks=blocks)
    theirs.xpub_nodrop = int(blocks)
    theirs.bind(outbound)
    say("ready")
    for _ in range(traffic["subscribers"]):
        theirs.recv()
    return theirs


def subscriber(*, blocks: bool) -> Any:
    if is_ours:
        on_gap = fail if blocks else lambda _: None
        end = node(blocks=blocks).receiver(traffic["prefix"], prefix=True, on_gap=on_gap)
    else:
        end = socket("SUB", blocks=blocks)
        end.subscribe(traffic["prefix"])
        end.connect(inbound)
    say("ready")
    return end
