"""Publish-subscribe that speaks ZeroMQ's protocols, and accounts for every message that it loses.

`Publisher` and `Subscriber` are sockets, on TCP, Unix sockets, memory and reliable multicast.
`Node` exchanges named topics with no addresses, in the mesh or through brokers.
"""

from fanwire._core import VERSION as __version__
from fanwire._core import Loan, Position, RecordedMessage, TopicMessage, metrics
from fanwire.errors import (
    ClosedError,
    Error,
    ForkedError,
    NotRegistered,
    NotSubscribed,
    Timeout,
    Unavailable,
    UsageError,
)
from fanwire.monitor import Monitor
from fanwire.node import Node, Receiver, TopicHandle
from fanwire.options import NodeOptions, Options
from fanwire.polling import poll
from fanwire.recording import Recording
from fanwire.records import (
    Closed,
    Damage,
    Event,
    Gap,
    NodeInfo,
    NodeStats,
    PeerStats,
    RecordedGap,
    Stats,
    TopicGap,
    TopicInfo,
)
from fanwire.sockets import Publisher, Subscriber

__all__ = [
    "Closed",
    "ClosedError",
    "Damage",
    "Error",
    "Event",
    "ForkedError",
    "Gap",
    "Loan",
    "TopicMessage",
    "Monitor",
    "Node",
    "NodeInfo",
    "NodeOptions",
    "NodeStats",
    "NotRegistered",
    "NotSubscribed",
    "PeerStats",
    "Position",
    "Publisher",
    "Receiver",
    "RecordedGap",
    "RecordedMessage",
    "Recording",
    "Options",
    "Stats",
    "Subscriber",
    "Timeout",
    "TopicGap",
    "TopicHandle",
    "TopicInfo",
    "Unavailable",
    "UsageError",
    "__version__",
    "metrics",
    "poll",
]
