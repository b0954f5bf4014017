"""The keyword options. Times are in seconds, and `None` means the default unless it says otherwise."""

from collections.abc import Mapping, Sequence
from os import PathLike
from typing import Literal, TypeAlias, TypedDict

Path: TypeAlias = str | PathLike[str]


class SocketOptions(TypedDict, total=False):
    """Of a `Publisher` or a `Subscriber`."""

    queue_bytes: int
    overflow: Literal["block", "drop-newest", "drop-oldest", "latest-per-topic", "disconnect"]
    failover: bool
    batching: bool
    spin: float
    kernel_send_buffer: int
    kernel_receive_buffer: int
    linger: float | None
    """`None` waits for as long as the peer lives."""
    liveness: float | None
    """`None` turns the checks off."""
    reconnect: tuple[float, float]
    handshake_timeout: float
    max_pending_handshakes: int
    max_message_bytes: int
    max_parts: int
    max_subscriptions: int
    multicast_rate: int
    """In bits a second."""
    multicast_recovery: float
    multicast_window_bytes: int
    multicast_hops: int
    multicast_loopback: bool
    multicast_on_demand: bool
    multicast_peer_repair: bool
    max_multicast_sources: int
    key_file: Path | None
    """The key of a multicast group, from `fanwire keygen`."""
    curve_key: Path | None
    """Our pair, from `fanwire keygen --curve`. With no `curve_server_key`, we are the server."""
    curve_server_key: Path | None
    """The server's public key: its file, or its 40 characters."""
    curve_allow: Path | Sequence[Path] | None
    """The public keys of the only clients to let in."""
    plain_client: tuple[str, str] | None
    plain_server: Mapping[str, str] | None
    """The users to let in, with their passwords."""


class NodeOptions(TypedDict, total=False):
    """Of a `Node`."""

    name: str | None
    seed: str | Sequence[str] | None
    listen: str | None
    beacons: bool
    broker: str | Sequence[str] | None
    zookeeper: str | None
    zookeeper_login: tuple[str, str] | None
    key_file: Path | None
    overflow: Literal["block", "drop-oldest"]
    queue_bytes: int
    history_bytes: int
    history_time: float
    max_message_bytes: int
    linger: float | None
    """`None` waits for as long as the subscribers live."""
    multicast_rate: int
    multicast_recovery: float
    multicast_hops: int
