"""Run a command within limits, and leave none of its descendants behind."""

import json
import math
import os
import selectors
import signal
import subprocess
import time
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Literal

import psutil

from bugbook.core import host
from bugbook.core.host import MIB
from bugbook.process import stopping

_POLL_SECONDS = 0.01
_CENSUS_SECONDS = 0.1
# Nothing of ours runs after a SIGKILL, but our end of a pipe closes. A shell waits for that, and
# then kills the process group, and whatever has left the group but still has the family's tag.
_WATCHDOG = """
read -r line; kill -s KILL -- "-$0"
for round in 1 2 3; do kill -s KILL $(grep -ls "$1" /proc/[0-9]*/environ | cut -d/ -f3); done
"""
# Set on dry GPUs. It holds, as JSON, what each variable that they changed was before.
OUTSIDE = "BUGBOOK_DRY_OUTSIDE"

Limit = Literal["time", "memory", "output", "processes"]


@dataclass(frozen=True)
class Limits:
    seconds: float = 120
    memory_bytes: int = field(default_factory=host.usable_memory)
    output_bytes: int = 4 * MIB
    processes: int = 256

    def amount(self, limit: Limit) -> str:
        return {
            "time": f"{self.seconds:g} s",
            "memory": f"{self.memory_bytes // MIB} MiB",
            "output": f"{self.output_bytes / MIB:g} MiB",
            "processes": str(self.processes),
        }[limit]

    def describe(self, limit: Limit) -> str:
        if limit == "processes":
            return f"stopped at the limit of {self.processes} processes"
        return f"stopped at the {limit} limit of {self.amount(limit)}"


class Clock:
    """Time does not count while the file `waiting` exists, though it has a limit of its own."""

    def __init__(self, seconds: float, waiting: Path | None, waiting_seconds: float) -> None:
        self._waiting = waiting
        self._left = {False: seconds, True: waiting_seconds}
        self._read_at = time.monotonic()

    def overdue(self) -> bool:
        previous, self._read_at = self._read_at, time.monotonic()
        self._left[bool(self._waiting and self._waiting.exists())] -= self._read_at - previous
        return min(self._left.values()) < 0


@dataclass(frozen=True)
class Finished:
    returncode: int
    stdout: str = ""
    stderr: str = ""
    exceeded: Limit | None = None

    @property
    def last_stderr_line(self) -> str:
        return self.stderr.strip().rpartition("\n")[2]

    def failure(self, limits: Limits) -> str | None:
        """Why it did not end well, in one line."""
        if self.exceeded:
            return limits.describe(self.exceeded)
        if self.returncode < 0:
            return describe_exit(self.returncode)
        return (
            (self.last_stderr_line or describe_exit(self.returncode)) if self.returncode else None
        )


def describe_exit(returncode: int) -> str:
    names = {-number.value: number.name for number in signal.Signals}
    return names.get(returncode, f"exit status {returncode}")


def run_process(
    command: Sequence[str | Path],
    limits: Limits,
    *,
    env: Mapping[str, str] | None = None,
    cwd: Path | None = None,
    on_stdout: Callable[[bytes], object] = lambda chunk: None,
    waiting: Path | None = None,
) -> Finished:
    """`env` is added to this process's environment. The command reads an empty stdin."""
    with start(command, env=env, cwd=cwd, on_stdout=on_stdout) as family:
        exceeded = family.watch(limits, Clock(limits.seconds, waiting, math.inf).overdue)
        family.kill()
        return family.collect(limits, exceeded)


@contextmanager
def start(
    command: Sequence[str | Path],
    *,
    env: Mapping[str, str] | None = None,
    cwd: Path | None = None,
    stdin: int = subprocess.DEVNULL,
    on_stdout: Callable[[bytes], object] = lambda chunk: None,
    inherit: bool = True,
) -> Iterator["ProcessTree"]:
    # Descendants inherit this variable even when they start a session of their own, as
    # Jupyter kernels do, so it finds them after their parents are gone.
    tag = f"BUGBOOK_FAMILY_{uuid.uuid4().hex}"
    with subprocess.Popen(
        command,
        bufsize=0,
        stdin=stdin,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        env={**(plain_environment() if inherit else {}), **(env or {}), tag: "1"},
        cwd=cwd,
        start_new_session=True,
    ) as root:
        assert root.stdout
        assert root.stderr
        with _Capture(root.stdout, root.stderr, on_stdout) as capture:
            family = ProcessTree(root, tag, capture)
            try:
                family.guard()
                yield family
            finally:
                family.kill()


def plain_environment() -> dict[str, str]:
    """Dry GPUs are not inherited, or a child's result on them would pass for a real one."""
    variables = {**os.environ, **json.loads(os.environ.get(OUTSIDE, "{}")), OUTSIDE: None}
    return {name: value for name, value in variables.items() if value is not None}


class ProcessTree:
    """A running command and its descendants."""

    def __init__(self, root: "subprocess.Popen[bytes]", tag: str, capture: "_Capture") -> None:
        self.root = root
        self.killed = False
        self._tag = tag
        self._capture = capture
        self._watchdog: subprocess.Popen[bytes] | None = None

    def guard(self) -> None:
        """Have the family killed if this process dies first."""
        self._watchdog = subprocess.Popen(
            ["/bin/sh", "-c", _WATCHDOG, str(self.root.pid), self._tag],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )

    def watch(
        self, limits: Limits, overdue: Callable[[], bool], done: Callable[[], bool] = lambda: False
    ) -> Limit | None:
        """Wait until the command ends, `done` says so, or a limit is passed."""
        counted = time.monotonic()
        while self.root.poll() is None and not done():
            stopping.check()
            self._capture.read(_POLL_SECONDS)
            if self._capture.size > limits.output_bytes:
                return "output"
            if overdue():
                return "time"
            if time.monotonic() - counted > _CENSUS_SECONDS:
                members = self.tree()
                if len(members) > limits.processes:
                    return "processes"
                if _resident_bytes(members) > limits.memory_bytes:
                    return "memory"
                counted = time.monotonic()
        return None

    def collect(self, limits: Limits, exceeded: Limit | None) -> Finished:
        """Take the output so far. The return code means something once the family is killed."""
        while self._capture.size <= limits.output_bytes and self._capture.read(timeout=0):
            pass
        if self._capture.size > limits.output_bytes:
            exceeded = "output"
        stdout, stderr = self._capture.take()
        return Finished(self.root.wait() if self.killed else 0, stdout, stderr, exceeded)

    def tree(self) -> list[psutil.Process]:
        if self.root.returncode is not None:  # its number may be another's by now
            return []
        try:
            root = psutil.Process(self.root.pid)
            return [root, *root.children(recursive=True)]
        except psutil.Error:
            return []

    def kill(self) -> None:
        if self.killed:
            return
        self._signal_group(signal.SIGSTOP)  # so that it cannot grow while it is counted
        members = self.tree()
        self._signal_group(signal.SIGKILL)
        for _ in range(100):  # look again: a member may have forked while the others died
            members += _tagged(self._tag)
            if not members:
                break
            for process in members:
                with suppress(psutil.Error):
                    process.kill()
            time.sleep(_POLL_SECONDS)
            members = []
        if self._watchdog:
            with self._watchdog:
                self._watchdog.kill()
        self.killed = True

    def _signal_group(self, number: int) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self.root.pid, number)


class _Capture(selectors.DefaultSelector):
    def __init__(
        self, stdout: IO[bytes], stderr: IO[bytes], on_stdout: Callable[[bytes], object]
    ) -> None:
        super().__init__()
        self._data = (bytearray(), bytearray())
        self._on_stdout = on_stdout
        self.register(stdout, selectors.EVENT_READ, 0)
        self.register(stderr, selectors.EVENT_READ, 1)

    @property
    def size(self) -> int:
        return sum(map(len, self._data))

    def read(self, timeout: float) -> bool:
        ready = self.select(timeout)
        for key, _ in ready:
            if not (chunk := os.read(key.fd, 65536)):
                self.unregister(key.fileobj)
            elif key.data == 0:
                self._on_stdout(chunk)
            self._data[key.data].extend(chunk)
        return bool(ready)

    def take(self) -> list[str]:
        taken, self._data = self._data, (bytearray(), bytearray())
        return [data.decode(errors="replace") for data in taken]


def _resident_bytes(processes: Sequence[psutil.Process]) -> int:
    total = 0
    for process in processes:
        with suppress(psutil.Error):
            total += process.memory_info().rss
    return total


def _tagged(tag: str) -> list[psutil.Process]:
    # Not process_iter, whose shared objects two threads would fill at once.
    found = []
    for pid in psutil.pids():
        with suppress(psutil.Error, OSError):
            if tag in (process := psutil.Process(pid)).environ():
                found.append(process)
    return found
