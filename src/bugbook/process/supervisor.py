"""Supervise a child process: pass on its messages and output, and hold it to its limits."""

import os
import selectors
import time
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack
from typing import Any

from bugbook.process import channel, stopping
from bugbook.process.limits import Finished, Limit, Limits

Message = dict[str, Any]
_POLL_SECONDS = 0.01
_CENSUS_SECONDS = 0.1


class Child(ExitStack, ABC):
    """A running process. Leaving its `with` block kills it. `Command` and `Fork` start one."""

    def __init__(self) -> None:
        super().__init__()
        self.exceeded: Limit | None = None
        self.exit: Message | None = None  # the message that ended its work, if one has
        self._unread = deque[Message]()
        self._output = (bytearray(), bytearray())
        self._counted_at = time.monotonic()

    def attach(self, pid: int, channel_file: int, stdout: int | None, stderr: int) -> None:
        """Take over a process that has just started."""
        self.pid, self._reader = pid, channel.Reader(channel_file)
        self._pipes = self.enter_context(selectors.DefaultSelector())
        for pipe, output in zip((stdout, stderr), self._output, strict=True):
            if pipe is not None:
                self._pipes.register(pipe, selectors.EVENT_READ, output)
        self.callback(self.kill)

    @abstractmethod
    def poll(self) -> int | None:
        """Its return code, or None while it runs."""

    @abstractmethod
    def kill(self) -> None:
        """End it, and wait for it."""

    @abstractmethod
    def census(self) -> tuple[int, int]:
        """The processes and the bytes of memory that count toward its limits."""

    def set_limits(self, limits: Limits, *, waiting: bool = False) -> None:
        """Hold it to `limits` from now on, with the clock started again."""
        self._limits, self._waiting, self._timed_at = limits, waiting, time.monotonic()
        self._seconds_left = {False: limits.seconds, True: limits.waiting_seconds}

    def messages(self) -> Iterator[Message]:
        """Yield what it sends, until it ends, says that its work has, or passes a limit."""
        self.exit = None
        while True:
            stopping.check()
            ended = self.poll() is not None
            self._unread.extend(self._reader.new_messages())
            while self._unread:
                message = self._unread.popleft()
                if message["kind"] == "exit":
                    self.exit = message
                    return
                if message["kind"] == "waiting":
                    self._waiting = message["waiting"]
                else:
                    yield message
            if ended:
                return
            self.exceeded = self._limit_passed()
            if self.exceeded:
                self.kill()
                return
            self._read_output(_POLL_SECONDS)

    def finish(self, *, keep_alive: bool = False) -> Finished:
        """Take its output and its return code, once `messages` has ended."""
        if not keep_alive:
            self.kill()
        while not self._floods() and self._read_output(timeout=0):
            pass
        if self._floods():
            self.exceeded = "output"
            self.kill()
        stdout, stderr = (output.decode(errors="replace") for output in self._output)
        for output in self._output:
            output.clear()
        code = self.exit["code"] if self.exit and not self.exceeded else self.poll()
        return Finished(code or 0, stdout, stderr, self.exceeded)

    def _limit_passed(self) -> Limit | None:
        before, self._timed_at = self._timed_at, time.monotonic()
        self._seconds_left[self._waiting] -= self._timed_at - before
        if self._floods():
            return "output"
        if min(self._seconds_left.values()) < 0:
            return "time"
        if self._timed_at - self._counted_at > _CENSUS_SECONDS:
            (processes, memory_bytes), self._counted_at = self.census(), time.monotonic()
            if processes > self._limits.processes:
                return "processes"
            if memory_bytes > self._limits.memory_bytes:
                return "memory"
        return None

    def _floods(self) -> bool:
        return sum(map(len, self._output)) > self._limits.output_bytes

    def _read_output(self, timeout: float) -> bool:
        ready = self._pipes.select(timeout)
        for key, _ in ready:
            if chunk := os.read(key.fd, 65536):
                key.data.extend(chunk)
            else:
                self._pipes.unregister(key.fd)
        return bool(ready)
