"""Confirm suspected hits within a budget of time, and send them to the audit."""

import os
import sys
import sysconfig
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from io import FileIO
from pathlib import Path
from types import FrameType
from typing import Any, NamedTuple

import torch

from ..process import channel

# Confirming may take these seconds, and this share of the run: for one line, and for them all.
_ONE_LINE, _ALL_LINES = (0.2, 0.01), (1.0, 0.03)
_COUNTED_AT_ONCE = 100  # later calls are sent once a second, so a kill loses few

_HERE = Path(__file__).parent
_OURS = (f"{_HERE}/", f"{_HERE.parent}/drygpu/", f"{Path(torch.__file__).parent}/", "<frozen ")
_STANDARD_LIBRARY = f"{sysconfig.get_path('stdlib')}/"


class Line(NamedTuple):
    """The innermost line outside torch, and the user's own if that is in an installed library."""

    file: str
    line: int
    user_file: str | None = None
    user_line: int | None = None


@dataclass
class _Count:
    seen: str | None = None  # the harm, once it is confirmed
    calls: int = 0  # that met the trigger
    sent: int = 0
    sent_at: float = 0
    seconds: float = 0  # spent on confirming
    was_over_budget: bool = False


class Hits:
    def __init__(self, channel_path: str, watcher_files: list[str]) -> None:
        self._channel_path, self._not_the_programs = channel_path, (*_OURS, *watcher_files)
        self._counts: dict[tuple[str, Line], _Count] = {}
        self._began, self._seconds = time.monotonic(), 0.0
        os.register_at_fork(after_in_child=self._forget_parents_calls)

    def send(self, kind: str, **facts: Any) -> None:
        # A worker may outlive the audit.
        with suppress(OSError), FileIO(self._channel_path, "a") as file:
            file.write(channel.encode(dict(facts, kind=kind)))

    def current_line(self) -> Line:
        library: tuple[str, int] | None = None
        frame: FrameType | None = sys._getframe()
        while frame:
            file, line, frame = frame.f_code.co_filename, frame.f_lineno, frame.f_back
            if file.startswith(self._not_the_programs) or file.startswith("<eval_with_key"):
                continue
            if "-packages/" in file:
                library = library or (file, line)
            elif not file.startswith(_STANDARD_LIBRARY):
                return Line(*library, file, line) if library else Line(file, line)
        return Line(*library) if library else Line("", 0)

    def suspect(self, bug: str, line: Line, confirm: Callable[[], str | None]) -> None:
        count = self._counts.setdefault((bug, line), _Count())
        if count.seen is None and self._may_confirm(bug, line, count):
            began = time.thread_time()  # so that a busy machine examines no fewer calls
            with torch.no_grad(), torch._C._DisableAutocast(), torch._C.DisableTorchFunction():
                count.seen = confirm() or None
            count.seconds += (seconds := time.thread_time() - began)
            self._seconds += seconds
        if count.seen:
            count.calls += 1
            if count.calls <= _COUNTED_AT_ONCE or time.monotonic() - count.sent_at > 1:
                self._send_count(bug, line, count)

    def flush(self) -> None:
        for (bug, line), count in list(self._counts.items()):
            if count.calls > count.sent:
                self._send_count(bug, line, count)

    def _may_confirm(self, bug: str, line: Line, count: _Count) -> bool:
        run = time.monotonic() - self._began
        budgets = ((count.seconds, _ONE_LINE), (self._seconds, _ALL_LINES))
        within = all(spent <= seconds + share * run for spent, (seconds, share) in budgets)
        if within or not count.seconds:  # each line is examined at least once
            return True
        if not count.was_over_budget:
            count.was_over_budget = True
            self.send("sampled", bug=bug, **line._asdict())
        return False

    def _send_count(self, bug: str, line: Line, count: _Count) -> None:
        calls, count.sent, count.sent_at = count.calls - count.sent, count.calls, time.monotonic()
        self.send("hit", bug=bug, seen=count.seen, calls=calls, **line._asdict())

    def _forget_parents_calls(self) -> None:
        for count in self._counts.values():
            count.calls = count.sent = 0
