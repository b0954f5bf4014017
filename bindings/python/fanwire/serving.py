"""Running a node's handlers, on threads or as tasks."""

import asyncio
import inspect
import traceback
from collections.abc import Awaitable, Callable, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, TypeAlias

from fanwire._callbacks import CallbackThread
from fanwire._core import Node, Request, Server, TopicMessage
from fanwire._lifetime import log
from fanwire._requests import Headers
from fanwire._waiting import until
from fanwire.errors import ClosedError, HandlerError, UsageError

if TYPE_CHECKING:
    from fanwire._core import _Part


@dataclass(frozen=True, slots=True)
class Reply:
    """What a handler returns to send headers beside its value."""

    value: "_Part"
    headers: Headers | None = None


Answer: TypeAlias = "_Part | Reply | None"
Handler: TypeAlias = Callable[[TopicMessage[bytes]], "Answer | Awaitable[Answer]"]

# An event loop does not keep its tasks.
_tasks: set[asyncio.Task[None]] = set()


def start(node: Node, topic: str, handler: Handler, count: int) -> list[CallbackThread[Request]]:
    """Start `count` servers, and return the threads of those that are not tasks."""
    if not callable(handler):
        raise TypeError(f"a handler is a function, and not {handler!r}")
    if count < 1:
        raise UsageError("concurrency is 1 or more")
    if inspect.iscoroutinefunction(handler) or inspect.iscoroutinefunction(type(handler).__call__):
        try:
            loop = asyncio.get_running_loop()
        except RuntimeError:
            raise UsageError("an async handler needs a running event loop") from None
        for server in [Server(node, topic) for _ in range(count)]:
            task = loop.create_task(_run_task(node, server, handler), name=f"fanwire {topic}")
            _tasks.add(task)
            task.add_done_callback(_tasks.discard)
        return []
    threads = []
    for server in [Server(node, topic) for _ in range(count)]:
        threads.append(CallbackThread(topic, partial(_answer, handler)))
        threads[-1].begin(_requests(node, server))
    return threads


def _requests(_node: Node, server: Server) -> Iterator[Request]:
    """While this runs, it keeps the node open."""
    with closing(server):
        yield from server


def _answer(handler: Handler, request: Request) -> None:
    try:
        _reply(request, handler(request.message))
    except BaseException as error:
        _fail(request, error)


async def _run_task(_node: Node, server: Server, handler: Callable[..., Any]) -> None:
    """While this runs, it keeps the node open."""
    with closing(server), suppress(ClosedError):
        while True:
            if (request := server.poll()) is None:
                request = await until(server.readiness, server.poll, None)
            try:
                _reply(request, await handler(request.message))
            except asyncio.CancelledError:
                request.fail("it was cancelled")
                if (task := asyncio.current_task()) and task.cancelling():
                    raise
            except Exception as error:
                _fail(request, error)


def _reply(request: Request, answer: Any) -> None:
    if inspect.iscoroutine(answer):
        answer.close()
        raise TypeError("the handler has returned a coroutine; define the handler with `async def`")
    if isinstance(answer, Reply):
        request.reply(answer.value, answer.headers)
    else:
        request.reply(b"" if answer is None else answer, None)


def _fail(request: Request, error: BaseException) -> None:
    if isinstance(error, HandlerError):
        text = str(error)
    else:
        log.error("the handler for the topic %r has failed", request.message.topic, exc_info=error)
        text = "".join(traceback.format_exception_only(error)).strip()
    request.fail(text.encode(errors="replace").decode())
