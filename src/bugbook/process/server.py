"""Start the fork server of child.py, send it requests, and keep idle ones warm."""

import atexit
import json
import os
import subprocess
import sys
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bugbook.process import child, sandbox
from bugbook.process.command import Command, plain_environment
from bugbook.process.limits import Finished, Limits
from bugbook.process.supervisor import Message

_WARM_SECONDS = 120  # for which an idle server may be used again
_IDLE_SECONDS = 2 * _WARM_SECONDS  # after which it ends by itself
_MOST_IDLE = 3
# These change from test to test, or with the free memory. A request can bring its own path.
_UNIMPORTANT = dict.fromkeys(("PYTEST_CURRENT_TEST", "BUGBOOK_DRY_BUDGET", "PYTHONPATH"), "")


class ForkServer(Command):
    """A Python that imports `preload` and forks for each request.

    `env` is added to this process's environment. `confined_to` is the one folder that a sandboxed
    server can write in.
    """

    def __init__(
        self,
        env: Mapping[str, str],
        *,
        python: Path | None = None,
        preload: Sequence[str] = (),
        confined_to: Path | None = None,
        idle_seconds: float | None = None,
    ) -> None:
        python = python or Path(sys.executable)
        settings = json.dumps({"preload": list(preload), "idle_seconds": idle_seconds})
        command, variables = [str(python), child.__file__, settings], plain_environment()
        if confined_to:
            kept = sandbox.environment(variables, env)
            command, variables = sandbox.command(python, confined_to, kept) + command, {}
        else:
            variables |= env
        self._own_processes = 1 + (sandbox.PROCESSES if confined_to else 0)
        super().__init__(command, env=variables, stdin=subprocess.PIPE, folder=confined_to)

    def request(self, request: Mapping[str, Any], limits: Limits) -> Iterator[Message]:
        """Yield the messages of one request. Its clock waits until the fork starts it."""
        assert self.process.stdin
        with suppress(BrokenPipeError):  # it has died already, and its output says why
            self.process.stdin.write(f"{json.dumps(request)}\n".encode())
        self.set_limits(limits, waiting=True)
        try:
            yield from self.messages()
        except BaseException:
            self.kill()  # before the caller removes the request's files
            raise

    def finish_request(self) -> Finished:
        """How the request ended. The server goes on only if that left no process behind."""
        return self.finish(keep_alive=len(self.tree()) == self._own_processes)


@dataclass(frozen=True)
class _Idle:
    server: ForkServer
    settings: object  # what it was started with
    since: float

    @property
    def usable(self) -> bool:
        alive = self.server.poll() is None and self.server.channel_file.exists()
        return alive and time.monotonic() - self.since < _WARM_SECONDS


_idle: dict[int, list[_Idle]] = {}  # by process, since a fork must leave its parent's alone
_lock = threading.Lock()


@contextmanager
def server_for(
    env: Mapping[str, str], preload: Sequence[str], *, keep_warm: bool
) -> Iterator[ForkServer]:
    """Lend a server under this Python. With `keep_warm`, it is reused and left for the next."""
    settings = {**os.environ, **env, **_UNIMPORTANT}, list(preload)
    with _lock:
        idle = _idle.setdefault(os.getpid(), [])
        warm = next((i for i in idle if keep_warm and i.usable and i.settings == settings), None)
        if warm:
            idle.remove(warm)
    server = warm.server if warm else ForkServer(env, preload=preload, idle_seconds=_IDLE_SECONDS)
    with ExitStack() as stack:
        yield stack.enter_context(server)
        if keep_warm:
            stack.pop_all()
            with _lock:
                idle.append(_Idle(server, settings, time.monotonic()))
                _close_idle(keep=_MOST_IDLE)


@atexit.register
def _close_idle(keep: int = 0) -> None:
    idle = _idle.get(os.getpid(), [])
    while len(idle) > keep:
        idle.pop(0).server.close()
