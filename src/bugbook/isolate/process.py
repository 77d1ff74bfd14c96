"""Run a command within limits, and leave none of its descendants behind."""

import os
import selectors
import signal
import subprocess
import time
import uuid
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Literal

import psutil

from bugbook import host
from bugbook.host import MIB
from bugbook.isolate import stopping

_POLL_SECONDS = 0.02
_MEMORY_POLL_SECONDS = 0.2

Limit = Literal["time", "memory", "output"]


@dataclass(frozen=True)
class Limits:
    seconds: float = 120
    # Stop just short of the point where the kernel would pick a victim of its own.
    memory_bytes: int = field(default_factory=lambda: int(0.9 * host.free_memory()))
    output_bytes: int = 4 * MIB

    def describe(self, limit: Limit) -> str:
        return {
            "time": f"stopped at the time limit of {self.seconds:g} s",
            "memory": f"stopped at the memory limit of {self.memory_bytes // MIB} MiB",
            "output": f"stopped at the output limit of {self.output_bytes / MIB:g} MiB",
        }[limit]


@dataclass(frozen=True)
class Finished:
    returncode: int
    stdout: str = ""
    stderr: str = ""
    exceeded: Limit | None = None


def run_process(
    command: Sequence[str | Path],
    limits: Limits,
    *,
    env: Mapping[str, str] | None = None,
    cwd: Path | None = None,
    on_stdout: Callable[[bytes], object] = lambda chunk: None,
) -> Finished:
    """`env` is added to this process's environment. The command reads an empty stdin."""
    # Descendants inherit this variable even when they start a session of their own, as
    # Jupyter kernels do, so it finds them after their parents are gone.
    tag = f"BUGBOOK_FAMILY_{uuid.uuid4().hex}"
    with subprocess.Popen(
        command,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        env={**os.environ, **(env or {}), tag: "1"},
        cwd=cwd,
        start_new_session=True,
    ) as child:
        assert child.stdout
        assert child.stderr
        with _Capture(child.stdout, child.stderr, on_stdout) as capture:
            try:
                exceeded = _watch(child, capture, limits)
            finally:
                _kill_family(child.pid, tag)
            while capture.size <= limits.output_bytes and capture.read(timeout=0):
                pass
        if capture.size > limits.output_bytes:
            exceeded = "output"
        stdout, stderr = (data.decode(errors="replace") for data in capture.data)
        return Finished(child.wait(), stdout, stderr, exceeded)


class _Capture(selectors.DefaultSelector):
    def __init__(
        self, stdout: IO[bytes], stderr: IO[bytes], on_stdout: Callable[[bytes], object]
    ) -> None:
        super().__init__()
        self.data = (bytearray(), bytearray())
        self._on_stdout = on_stdout
        self.register(stdout, selectors.EVENT_READ, 0)
        self.register(stderr, selectors.EVENT_READ, 1)

    @property
    def size(self) -> int:
        return sum(map(len, self.data))

    def read(self, timeout: float) -> bool:
        ready = self.select(timeout)
        for key, _ in ready:
            if not (chunk := os.read(key.fd, 65536)):
                self.unregister(key.fileobj)
            elif key.data == 0:
                self._on_stdout(chunk)
            self.data[key.data].extend(chunk)
        return bool(ready)


def _watch(child: subprocess.Popen[bytes], capture: _Capture, limits: Limits) -> Limit | None:
    started = weighed = time.monotonic()
    while child.poll() is None:
        stopping.check()
        capture.read(_POLL_SECONDS)
        now = time.monotonic()
        if capture.size > limits.output_bytes:
            return "output"
        if now - started > limits.seconds:
            return "time"
        if now - weighed > _MEMORY_POLL_SECONDS:
            weighed = now
            if _resident_bytes(child.pid) > limits.memory_bytes:
                return "memory"
    return None


def _tree(pid: int) -> list[psutil.Process]:
    try:
        root = psutil.Process(pid)
        return [root, *root.children(recursive=True)]
    except psutil.Error:
        return []


def _resident_bytes(pid: int) -> int:
    total = 0
    for process in _tree(pid):
        with suppress(psutil.Error):
            total += process.memory_info().rss
    return total


def _tagged(tag: str) -> list[psutil.Process]:
    return [p for p in psutil.process_iter(["environ"]) if tag in (p.info["environ"] or ())]


def _kill_family(pid: int, tag: str) -> None:
    family = _tree(pid) + _tagged(tag)
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(pid, signal.SIGKILL)
    for _ in range(100):  # look again: a member may have forked while the others died
        if not family:
            return
        for process in family:
            with suppress(psutil.Error):
                process.kill()
        time.sleep(_POLL_SECONDS)
        family = _tagged(tag)
