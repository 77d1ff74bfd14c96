"""What a child process may use, and how one ended."""

import math
import signal
from dataclasses import dataclass, field
from typing import Literal

from bugbook.core import host
from bugbook.core.host import MIB

Limit = Literal["time", "memory", "output", "processes"]


@dataclass(frozen=True)
class Limits:
    seconds: float = 120
    memory_bytes: int = field(default_factory=host.usable_memory)
    output_bytes: int = 4 * MIB
    processes: int = 256
    waiting_seconds: float = math.inf  # beside `seconds`: see channel.set_waiting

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
