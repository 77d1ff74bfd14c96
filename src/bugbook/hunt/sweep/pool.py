"""Workers from the outside. One that has imported torch can wait for the next check."""

import atexit
import json
import math
import os
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from bugbook.core.errors import UsageError
from bugbook.core.host import MIB
from bugbook.hunt.sweep.plan import WARM_SECONDS
from bugbook.process.supervisor import Limits, describe_exit, start

Message = dict[str, Any]
_PREFIX = b'{"bugbook": '
# Collecting garbage would be a quarter of the time that its imports take.
_WORKER = "import gc; gc.disable(); from bugbook.hunt.sweep.worker import main; main()"
_MOST_IDLE = 3
# These change from test to test, or with the free memory. Each job brings its own path.
_UNIMPORTANT = dict.fromkeys(("PYTEST_CURRENT_TEST", "BUGBOOK_DRY_BUDGET", "PYTHONPATH"), "")


class Worker(ExitStack):
    def __init__(self, env: Mapping[str, str]) -> None:
        super().__init__()
        self.setting = _setting(env)
        self.idle_since = math.inf
        self._unread = b""
        self._heard: list[Message] = []
        command = [sys.executable, "-P", "-c", _WORKER]
        self._family = self.enter_context(
            start(command, env=env, stdin=subprocess.PIPE, on_stdout=self._hear)
        )

    def _hear(self, chunk: bytes) -> None:
        *lines, self._unread = (self._unread + chunk).split(b"\n")
        self._heard += (json.loads(line)["bugbook"] for line in lines if line.startswith(_PREFIX))

    @property
    def usable(self) -> bool:
        waited = time.monotonic() - self.idle_since
        return self._family.root.poll() is None and waited < WARM_SECONDS

    def do(self, job_file: Path, listen: Callable[[Message], None]) -> list[Message]:
        family, messages, statuses = self._family, list[Message](), list[int]()

        def done() -> bool:
            while self._heard:
                if "refusal" in (message := self._heard.pop(0)):
                    raise UsageError(message["refusal"])
                if "exit" in message:
                    statuses.append(message["exit"])
                else:
                    messages.append(message)
                    listen(message)
            return bool(statuses)

        request = [str(job_file), *(str(Path(entry).absolute()) for entry in sys.path)]
        assert family.root.stdin
        with suppress(BrokenPipeError):  # it has died already, and its output says why
            family.root.stdin.write(f"{json.dumps(request)}\n".encode())
        limits = Limits(seconds=math.inf, output_bytes=256 * MIB)  # the worker limits each case
        exceeded = family.watch(limits, lambda: False, done)
        if not statuses:
            family.kill()
        finished = family.collect(limits, exceeded)
        status = statuses[0] if done() else finished.returncode
        if status or finished.exceeded:
            ending = finished.exceeded or describe_exit(status)
            raise OSError(f"a worker failed ({ending}): {finished.stderr.strip()[-500:]}")
        self.idle_since = time.monotonic()
        return messages


def _setting(env: Mapping[str, str]) -> dict[str, str]:
    return {**os.environ, **env, **_UNIMPORTANT}


_idle: dict[int, list[Worker]] = {}  # by process, since a fork must leave its parent's alone
_lock = threading.Lock()


@contextmanager
def worker_for(env: Mapping[str, str], stays_warm: bool) -> Iterator[Worker]:
    with _lock:
        idle, setting = _idle.setdefault(os.getpid(), []), _setting(env)
        worker = next((w for w in idle if stays_warm and w.usable and w.setting == setting), None)
        if worker:
            idle.remove(worker)
    with ExitStack() as stack:
        yield (worker := stack.enter_context(worker or Worker(env)))
        if stays_warm:
            stack.pop_all()
            with _lock:
                idle.append(worker)
                _dismiss(keep=_MOST_IDLE)


@atexit.register
def _dismiss(keep: int = 0) -> None:
    idle = _idle.get(os.getpid(), [])
    while len(idle) > keep:
        idle.pop(0).close()
