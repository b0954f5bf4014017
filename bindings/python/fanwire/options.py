"""The keyword options. Times are in seconds, and `None` means the default unless it says otherwise."""

from collections.abc import Mapping, Sequence
from os import PathLike
from typing import Literal, TypeAlias, TypedDict

Path: TypeAlias = str | PathLike[str]
CurveKey: TypeAlias = Path | bytes
"""A key's file, or its 40 characters as `bytes`, as pyzmq has them."""
NodeOverflow: TypeAlias = Literal["block", "drop-oldest", "latest-per-topic"]
"""What a full history or queue of a node causes."""


class Options(TypedDict, total=False):
    """The options of a `Publisher` or a `Subscriber`."""

    queue_bytes: int | None
    overflow: (
        Literal["block", "drop-newest", "drop-oldest", "latest-per-topic", "disconnect"] | None
    )
    failover: bool | None
    batching: bool | None
    spin: float | None
    in_place: bool | None
    io_threads: int | None
    kernel_send_buffer: int | None
    kernel_receive_buffer: int | None
    linger: float | None
    """`None` waits for as long as the peer lives."""
    liveness: float | None
    """`None` turns the checks off."""
    reconnect: Sequence[float] | None
    handshake_timeout: float | None
    max_pending_handshakes: int | None
    max_message_bytes: int | None
    max_parts: int | None
    max_subscriptions: int | None
    rate: float | None
    """In bits a second."""
    recovery: float | None
    recovery_bytes: int | None
    hops: int | None
    packet_bytes: int | None
    dscp: int | None
    loopback: bool | None
    on_demand: bool | None
    peer_repair: bool | None
    max_sources: int | None
    shm_user: int | Sequence[int] | None
    ws_origin: str | Sequence[str] | None
    """The origins of the web pages that may connect to `ws://` endpoints."""
    key_file: Path | None
    """The key of a multicast group, from `fanwire keygen`."""
    curve_key: CurveKey | None
    """Our secret key. With no `curve_server_key`, we are the server."""
    curve_server_key: CurveKey | None
    """The server's public key."""
    allow: CurveKey | Sequence[CurveKey] | None
    """The public keys of the only clients to let in."""
    plain_client: tuple[str, str] | None
    plain_server: Mapping[str, str] | None
    """The users to let in, with their passwords."""


class NodeOptions(TypedDict, total=False):
    """The options of a `Node`."""

    name: str | None
    seed: str | Sequence[str] | None
    listen: str | None
    advertise: str | Sequence[str] | None
    beacon: bool | None
    broker: str | Sequence[str] | None
    zookeeper: str | None
    zookeeper_login: tuple[str, str] | None
    key_file: Path | None
    overflow: NodeOverflow | None
    queue_bytes: int | None
    history_bytes: int | None
    history_time: float | None
    spin: float | None
    in_place: bool | None
    liveness: float | None
    max_message_bytes: int | None
    linger: float | None
    """`None` waits for as long as the subscribers live."""
    rate: float | None
    recovery: float | None
    hops: int | None
    packet_bytes: int | None
    dscp: int | None
