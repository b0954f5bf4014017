"""The exceptions. Each is also the built-in one that a program would catch."""


class Error(Exception):
    """The base of them all."""

    sent: int = 0
    """From `send_batch`, `publish_batch` or `publish_many`: how many messages went before it."""


class UsageError(Error, ValueError):
    """An endpoint, an option, a key, a settings file or a message is wrong or over a limit."""


class Timeout(Error, TimeoutError):
    """A call's timeout has passed. It has taken nothing, and sent only what `sent` says.

    A request that times out may have been run.
    """


class NotRegistered(Error, LookupError):
    """The topic is not registered for publishing."""


class NotSubscribed(Error, LookupError):
    """There is no such subscription."""


class ClosedError(Error, ValueError):
    """The socket, node or receiver is closed."""


class ForkedError(Error, RuntimeError):
    """The socket or node was made before `fork`, and this is the child."""


class Unavailable(Error, OSError):
    """The host cannot provide an address, an interface or a resource."""


class NoServer(Error, LookupError):
    """No node serves the topic. The request has not been run, unless it was retried."""


class HandlerError(Error, RuntimeError):
    """The server's handler has failed with this text. A handler can raise it to choose the text."""


class ServerGone(Error, ConnectionError):
    """The server has died, closed or been cut off without an answer. It may have run the request."""
