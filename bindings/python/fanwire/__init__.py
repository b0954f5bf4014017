"""Publish-subscribe that speaks ZeroMQ's protocols, and accounts for every message that it loses.

`Publisher` and `Subscriber` are sockets, on TCP, Unix sockets, memory and reliable multicast.
`Node` exchanges named topics with no addresses, in the mesh or through brokers.
"""

from fanwire._core import VERSION as __version__
from fanwire._core import (
    Loan,
    Position,
    RecordedMessage,
    TopicMessage,
    generate_curve_key,
    generate_key,
    metrics,
)
from fanwire.errors import (
    ClosedError,
    Error,
    ForkedError,
    HandlerError,
    NoServer,
    NotRegistered,
    NotSubscribed,
    ServerGone,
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
    RelayClosed,
    Stats,
    TopicGap,
    TopicInfo,
)
from fanwire.relays import Broker, Proxy
from fanwire.serving import Reply
from fanwire.sockets import Publisher, Subscriber

__all__ = [
    "Broker",
    "Closed",
    "ClosedError",
    "Damage",
    "Error",
    "Event",
    "ForkedError",
    "Gap",
    "HandlerError",
    "Loan",
    "Monitor",
    "NoServer",
    "Node",
    "NodeInfo",
    "NodeOptions",
    "NodeStats",
    "NotRegistered",
    "NotSubscribed",
    "Options",
    "PeerStats",
    "Position",
    "Proxy",
    "Publisher",
    "Receiver",
    "RecordedGap",
    "RecordedMessage",
    "Recording",
    "RelayClosed",
    "Reply",
    "ServerGone",
    "Stats",
    "Subscriber",
    "Timeout",
    "TopicGap",
    "TopicHandle",
    "TopicInfo",
    "TopicMessage",
    "Unavailable",
    "UsageError",
    "__version__",
    "generate_curve_key",
    "generate_key",
    "metrics",
    "poll",
]
