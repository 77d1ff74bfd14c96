"""An IPython extension that keeps only both ends of what a cell prints, if that is too much.

It runs in the kernel, because output that has been sent is queued in memory without a limit.
"""

import sys
from collections import deque
from collections.abc import Callable
from typing import Any

MAX_PRINTED = 1_000_000  # characters of one stream of one cell
_END = MAX_PRINTED // 2


class _Limit:
    """Takes the place of a stream's `write` for one cell."""

    def __init__(self, write: Callable[[str], int]) -> None:
        self.write, self._count, self._last = write, 0, deque[str](maxlen=_END)

    def __call__(self, text: str) -> int:
        room = max(_END - self._count, 0)
        if room or not isinstance(text, str):  # the stream has the right error for bytes
            self.write(text[:room])
        self._count += len(text)
        self._last.extend(text[max(room, len(text) - _END) :])
        return len(text)

    def finish(self) -> None:
        if self._count > MAX_PRINTED:
            self.write(f"\n[{self._count - MAX_PRINTED:,} characters left out]\n")
        self.write("".join(self._last))


def load_ipython_extension(shell: Any) -> None:
    streams: list[Any] = [sys.stdout, sys.stderr]
    running: dict[str, list[_Limit]] = {}  # by the cell's text, since a magic may run another

    def start(info: Any) -> None:
        if not running:
            running[info.raw_cell] = limits = [_Limit(stream.write) for stream in streams]
            for stream, limit in zip(streams, limits, strict=True):
                stream.write = limit

    def finish(result: Any) -> None:
        for stream, limit in zip(streams, running.pop(result.info.raw_cell, ()), strict=False):
            stream.write = limit.write
            limit.finish()

    shell.events.register("pre_run_cell", start)
    shell.events.register("post_run_cell", finish)
