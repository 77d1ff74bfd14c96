"""Let one thread ask another to abandon its work. Signals reach the main thread only."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_request: ContextVar[threading.Event | None] = ContextVar("stop_request", default=None)


class Stopped(BaseException):
    """Like KeyboardInterrupt, it passes through `except Exception`."""


@contextmanager
def stop_on(request: threading.Event) -> Iterator[None]:
    """Within this block, `check` raises once `request` is set."""
    token = _request.set(request)
    try:
        check()
        yield
    finally:
        _request.reset(token)


def check() -> None:
    """Whatever waits calls this often."""
    if (request := _request.get()) and request.is_set():
        raise Stopped
