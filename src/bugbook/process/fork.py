"""Run a function as a supervised child, in a fork of this process."""

import faulthandler
import os
import resource
import signal
import sys
import tempfile
import traceback
import warnings
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import NoReturn

import psutil

from bugbook.process import channel
from bugbook.process.supervisor import Child, Message


class Fork(Child):
    """Its messages are what `work` yields. Its memory limit is for what it adds to ours."""

    def __init__(self, work: Callable[[], Iterable[Message]]) -> None:
        super().__init__()
        messages = self.enter_context(tempfile.TemporaryFile()).fileno()  # noqa: SIM115
        stderr, its_stderr = os.pipe()
        self.callback(os.close, stderr)
        self._returncode: int | None = None
        self._inherited_bytes, parent = _private_bytes(psutil.Process()), os.getpid()
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            pid = os.fork()
        if pid == 0:
            _run(work, parent, messages, its_stderr)
        os.close(its_stderr)
        self.attach(pid, messages, None, stderr)

    def poll(self) -> int | None:
        return self._wait(os.WNOHANG)

    def kill(self) -> None:
        if self.poll() is None:
            os.kill(self.pid, signal.SIGKILL)
            self._wait(0)

    def census(self) -> tuple[int, int]:
        with suppress(psutil.Error):  # it has just ended
            return 1, _private_bytes(psutil.Process(self.pid)) - self._inherited_bytes
        return 0, 0

    def _wait(self, options: int) -> int | None:
        if self._returncode is None:
            pid, status = os.waitpid(self.pid, options)
            self._returncode = os.waitstatus_to_exitcode(status) if pid else None
        return self._returncode


def _private_bytes(process: psutil.Process) -> int:
    """Resident memory without libraries' pages, which a fork counts only once it touches them."""
    memory = process.memory_info()
    return int(memory.rss - getattr(memory, "shared", 0))


def _run(
    work: Callable[[], Iterable[Message]], parent: int, messages: int, stderr: int
) -> NoReturn:
    try:
        # This may be a fork of a notebook's kernel or of pytest, so use none of their streams.
        nowhere = os.open(os.devnull, os.O_RDWR)
        for source, target in ((nowhere, 0), (nowhere, 1), (stderr, 2)):
            os.dup2(source, target)
        os.close(stderr)
        sys.stdin, sys.stdout, sys.stderr = open(0), open(1, "w"), open(2, "w", 1)  # noqa: SIM115
        faulthandler.disable()
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        for message in work():
            os.write(messages, channel.encode(message))
            if os.getppid() != parent:  # it was killed, and nobody listens
                break
        os.write(messages, channel.encode({"kind": "exit", "code": 0}))
        os.close(2)  # which wakes the supervisor
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(1)  # at once, with no further call to a GPU that may have faulted
