"""The proxy and the broker."""

from collections.abc import Sequence

from fanwire._core import Service
from fanwire._lifetime import Resource
from fanwire.errors import UsageError
from fanwire.options import Options, Path
from fanwire.records import RelayClosed
from fanwire.sockets import Endpoints, several


class _Relay(Resource[RelayClosed]):
    def __init__(self, service: Service) -> None:
        self._service = service
        self._opened()

    def _close(self) -> RelayClosed | None:
        unsent = self._service.close()
        return None if unsent is None else RelayClosed(unsent=unsent)

    def _undelivered(self, outcome: RelayClosed) -> dict[str, int]:
        return {"messages undelivered": outcome.unsent}


class Proxy(_Relay):
    """Forwards from publishers to subscribers until it is closed, on a thread that needs no GIL.

    Publishers meet it at `in_bind` or `in_connect`, and subscribers at `out_bind` or
    `out_connect`. Each is an endpoint or several, and each side has its own socket options.
    """

    in_endpoints: list[str]
    """Those of `in_bind`, with a port of `*` filled in."""
    out_endpoints: list[str]
    """The same for `out_bind`."""

    def __init__(
        self,
        *,
        in_bind: Endpoints = None,
        in_connect: Endpoints = None,
        out_bind: Endpoints = None,
        out_connect: Endpoints = None,
        in_options: Options | None = None,
        out_options: Options | None = None,
    ) -> None:
        source = list(several(in_bind)), list(several(in_connect)), dict(in_options or {})
        sink = list(several(out_bind)), list(several(out_connect)), dict(out_options or {})
        for side, (bind, connect, _) in ("in", source), ("out", sink):
            if not bind and not connect:
                raise UsageError(f"a proxy needs {side}_bind or {side}_connect")
        if shared := {*source[0], *source[1]} & {*sink[0], *sink[1]}:
            if circle := [endpoint for endpoint in shared if not endpoint.endswith("*")]:
                raise UsageError(f"{circle[0]} is on both sides, so messages would circle")
        super().__init__(Service.proxy(source, sink))
        self.in_endpoints, self.out_endpoints = self._service.bound


class Broker(_Relay):
    """Relays between nodes and plain sockets until it is closed, on a thread that needs no GIL.

    The options are the flags of `fanwire broker`, which can also register in ZooKeeper.
    Without `key_file`, it takes the cluster's key from the environment, as a node does.
    """

    endpoints: list[str]
    """Those of `bind`, with a port of `*` filled in. Nodes take them as `broker`."""

    def __init__(
        self,
        bind: Endpoints,
        *,
        key_file: Path | None = None,
        queue_bytes: int | None = None,
        keep_bytes: int | None = None,
        max_message_bytes: int | None = None,
        liveness: float | None = None,
        io_threads: int | None = None,
        dscp: int | None = None,
        ws_origin: str | Sequence[str] | None = None,
    ) -> None:
        if not (endpoints := list(several(bind))):
            raise UsageError("a broker needs an endpoint to bind")
        options = {
            "queue_bytes": queue_bytes,
            "max_message_bytes": max_message_bytes,
            "liveness": liveness,
            "io_threads": io_threads,
            "dscp": dscp,
            "ws_origin": ws_origin,
        }
        super().__init__(Service.broker(endpoints, key_file, keep_bytes, options))
        [self.endpoints] = self._service.bound
