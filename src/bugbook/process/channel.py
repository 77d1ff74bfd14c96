"""Messages from a child process to its supervisor, as lines of JSON appended to one file.

Unlike a pipe, a file never blocks its writer, and any thread, rank or spawned process can open it.
Each message has a `kind`. The supervisor itself reads two: `waiting` and `exit`.

This also runs under the interpreter being examined: Python 3.7 or later, without bugbook.
"""

from __future__ import annotations

import json
import os
from collections.abc import Iterator
from contextlib import suppress
from io import FileIO
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    Message = dict[str, Any]

VARIABLE = "BUGBOOK_CHANNEL"
PATH = os.environ.get(VARIABLE, os.devnull)  # read now, since a script may change its environment


def encode(message: Message) -> bytes:
    """The first newline ends any line that a killed process left unfinished."""
    return f"\n{json.dumps(message)}\n".encode()


def send(kind: str, **facts: Any) -> None:
    # One appended write, so that threads and processes cannot mix their lines.
    with FileIO(PATH, "a") as file:  # not open(), which a script may have mocked
        file.write(encode(dict(facts, kind=kind)))


def set_waiting(waiting: bool) -> None:
    """Pause or resume the time limit, around a wait that is not the child's own work."""
    send("waiting", waiting=waiting)


class Reader:
    """Reads by descriptor, so a child that swaps the file for a link cannot redirect it."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor, self._offset, self._unfinished = descriptor, 0, b""

    def new_messages(self) -> Iterator[Message]:
        size = max(0, os.fstat(self._descriptor).st_size - self._offset)
        chunk = os.pread(self._descriptor, size, self._offset)
        self._offset += len(chunk)
        *lines, self._unfinished = (self._unfinished + chunk).split(b"\n")
        for line in filter(None, lines):
            with suppress(ValueError):  # cut short by the end of its process
                message = json.loads(line)
                if isinstance(message, dict) and "kind" in message:
                    yield message
