"""Gaps, events and counters. Later releases may add fields, and kinds of events."""

from dataclasses import dataclass, field
from pathlib import Path


@dataclass(frozen=True, slots=True, kw_only=True)
class Gap:
    """Messages are missing at this place in one publisher's stream.

    Where a counted loss and a loss of unknown size meet, there are two gaps in a row.
    """

    lost: int | None
    """How many. `None` where that cannot be known, as after a broken connection."""
    upper_bound: bool
    """Whether `lost` counts all topics, wanted or not, as on multicast and behind a proxy."""
    peer: int
    """The `id` of the peer in whose stream it is."""

    def __str__(self) -> str:
        if self.lost is None:
            return "an unknown number of messages may be lost"
        return f"{'up to ' * self.upper_bound}{self.lost} message{'s' * (self.lost != 1)} lost"


@dataclass(frozen=True, slots=True, kw_only=True)
class TopicGap:
    """Messages are missing at this place in one node's topic."""

    lost: int
    """How many are known to be missing. That is exact unless the gap is open."""
    topic: str
    publisher: str
    is_open: bool = False
    """Whether more may be missing, because nobody can count them any more."""
    is_coarse: bool = False
    """Whether it stands for several of its publisher's topics. Its `topic` is then empty."""

    def __str__(self) -> str:
        count = f"{'at least ' * self.is_open}{self.lost} message{'s' * (self.lost != 1)} lost"
        if self.is_open and not self.lost:
            count = "messages may be lost"
        topic = "several topics" if self.is_coarse else self.topic
        if self.publisher == "0" * 16:
            cause = "in catching up, this means that no recorder holds all that was asked for"
            return f"{count} on {topic} from unknown publishers; {cause}"
        return f"{count} on {topic} from node {self.publisher}"


@dataclass(frozen=True, slots=True, kw_only=True)
class RecordedGap:
    """A recorder has missed messages at this place."""

    lost: int
    """How many are known to be missing."""
    topic: str
    """It is empty if the gap stands for several topics."""
    publisher: str | None
    is_open: bool
    """Whether more may be missing."""
    upper_bound: bool
    """Whether fewer may be missing, as behind a proxy."""
    log_time: float
    text: str

    def __str__(self) -> str:
        return self.text


@dataclass(frozen=True, slots=True, kw_only=True)
class Damage:
    """The bytes of a file from `start` to `end` cannot be read."""

    path: Path
    start: int
    end: int
    text: str

    def __str__(self) -> str:
        return self.text


@dataclass(frozen=True, slots=True, kw_only=True)
class PeerStats:
    """One connection, multicast source or multicast subscriber of a socket."""

    id: int
    """A reconnect is a new peer."""
    endpoint: str
    """Ours, through which it came."""
    address: str
    user: str | None
    """At a PLAIN or CURVE server, the name or public key that it has shown."""
    fanwire: bool
    """Whether it is known to be Fanwire, and so counts losses with us."""
    sent: int
    """Messages addressed to it, the lost ones included."""
    received: int
    lost: int
    unknown_gaps: int
    queued_messages: int
    """Its lag."""
    queued_bytes: int
    unconfirmed_bytes: int
    """Once it has died: what was on its way to it."""
    subscriptions: int
    naks: int
    """Multicast packets that were asked for again."""
    repairs: int
    peer_repairs: int
    rate: int | None
    """In bits a second."""
    round_trip: float | None
    """On multicast, in seconds."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Stats:
    """A socket's counters. The totals include peers that have left."""

    sent: int
    """Messages that the program has sent, whether or not anyone wanted them."""
    offered: int
    """Each of those once for each peer that wanted it."""
    received: int
    lost: int
    unknown_gaps: int
    naks: int
    repairs: int
    bad_connections: int
    bad_datagrams: int
    wrong_key_datagrams: int
    replayed_datagrams: int
    peers: list[PeerStats]


@dataclass(frozen=True, slots=True, kw_only=True)
class Closed:
    """What closing a socket left undone."""

    unsent: int
    """Messages that never went out, once for each peer."""
    unconfirmed_bytes: int
    """What was on its way when closing gave up. It may have arrived."""
    stats: Stats


@dataclass(frozen=True, slots=True, kw_only=True)
class RelayClosed:
    """What closing a proxy or a broker left undone."""

    unsent: int
    """Messages that never went out to plain subscribers, once for each."""


@dataclass(frozen=True, slots=True, kw_only=True)
class NodeStats:
    """A node's counters."""

    published: int
    transmitted: int
    """Once for each subscribing node or group, and again after a break."""
    unconfirmed: int
    """Once for each subscriber. After a close, these may not have arrived."""
    overrun: int
    """Messages that had left the history before a subscriber could be sent them."""
    stranded: int
    """Messages that left the history while there was no broker."""
    subscribers: int
    unreached_subscribers: int
    """Nodes that want a topic of ours, and have not connected for it."""
    publishers: int
    received: int
    received_by_multicast: int
    lost: int
    """Messages that were reported in gaps."""
    bad_datagrams: int
    wrong_key_datagrams: int
    replayed_datagrams: int
    bad_messages: int


@dataclass(frozen=True, slots=True, kw_only=True)
class NodeInfo:
    """A member of a cluster."""

    id: str
    name: str
    addresses: list[str]
    """Where it listens. With brokers there are none."""
    published: list[str]
    subscribed: list[str]
    """The topics that it asks for by their whole names."""
    prefixes: list[str]
    patterns: list[str] = field(default_factory=list)
    served: list[str] = field(default_factory=list)
    """The topics on which it answers requests."""
    workers: list[tuple[str, str]] = field(default_factory=list)
    """The group and the filter of each of its workers."""


@dataclass(frozen=True, slots=True, kw_only=True)
class TopicInfo:
    """A topic that some node publishes, or asks for by its whole name."""

    name: str
    publishers: list[str]
    """The nodes' identifiers."""
    subscribers: list[str]
    keep_last: int
    groups: list[str]


@dataclass(frozen=True, slots=True, kw_only=True)
class Event:
    """Something that happened to a socket or a node. The fields that do not apply are `None`."""

    kind: str
    """Such as `connected`, `disconnected`, `overflow`, `joined`, `left` or `broker_down`."""
    text: str
    """All of it, for people to read."""
    peer: PeerStats | None
    node: NodeInfo | None
    endpoint: str | None
    reason: str | None
    """Such as `closed` after a goodbye, `failed` after an exception, or `timed_out`."""
    count: int | None
    """Of messages lost, of events missed, or of keys."""
    topic: str | None = None
    """That of a `topic_added` or `topic_removed`."""
    publisher: str | None = None
    """The `id` of the node that publishes it."""

    def __str__(self) -> str:
        return self.text
