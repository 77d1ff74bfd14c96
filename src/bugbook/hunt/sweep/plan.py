"""The work that a hunt or a check hands to its workers."""

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass

from bugbook import drygpu
from bugbook.core import host
from bugbook.core.errors import UsageError, unknown
from bugbook.core.host import MIB
from bugbook.core.requirements import require_recent_torch
from bugbook.hunt.cases import CPU, DRY
from bugbook.hunt.detectors import DETECTORS
from bugbook.process.limits import Limits

OUTPUT_BYTES = 256 * MIB  # that an operator may print, over all its cases


@dataclass(frozen=True)
class Task:
    detector: str
    place: str  # CPU, DRY, or a real GPU such as "cuda:0"
    obstacle: str | None = None  # why its cases can be counted but not run

    @property
    def on_real_gpu(self) -> bool:
        return self.place not in (CPU, DRY)


@dataclass(frozen=True)
class Operator:
    """A user's operator and example, as source or as a pickle."""

    name: str
    definitions: str = ""  # the part that a repro repeats
    expression: str = ""  # how a repro names the function, or makes the module
    method: str | None = None  # the one to call, if it is a module
    example: str = ""  # the args and kwargs
    pickled: bytes = b""  # their tensors, or the whole call for an operator that has no source
    note: str = ""  # what to do before a repro can run
    exact: bool = False  # its repros spell out long tensors too
    movable: bool = False  # see Subject


@dataclass(frozen=True)
class Job:
    tasks: tuple[Task, ...]
    ops: tuple[str, ...] = ()  # OpInfo names; none means all
    operators: tuple[Operator, ...] = ()  # instead of OpInfo's
    dry_gpus: int = 0
    dry_values: bool = False  # whether the CPU computes in their place, as matrix products need
    shard: tuple[int, int] = (0, 1)  # take every nth operator, starting from this one
    done: frozenset[str] = frozenset()
    seconds: float = 10  # for one case
    memory_bytes: int = 1536 * MIB  # that one case may add to its process
    large_bytes: int = 8192 * MIB  # the same for a large detector
    env: tuple[tuple[str, str], ...] = ()
    stays_warm: bool = False  # its worker then waits a while for another job
    gradient_obstacle: str | None = None  # why no backward pass can be run

    def limits(self, detector: str) -> Limits:
        large, slow = DETECTORS[detector].large, DETECTORS[detector].slow
        seconds = self.seconds * (30 if large or slow else 1)
        return Limits(seconds, self.large_bytes if large else self.memory_bytes, OUTPUT_BYTES)

    @property
    def on_real_gpu(self) -> bool:
        return self.gpu is not None

    @property
    def gpu(self) -> str | None:
        return next((task.place for task in self.tasks if task.on_real_gpu), None)


def default_workers(detectors: Iterable[str]) -> int:
    """One for each core, as far as the memory goes. A large detector has the memory to itself."""
    if any(DETECTORS[name].large for name in detectors):
        return 1
    return max(1, min(os.cpu_count() or 1, 16, host.free_memory() // (2048 * MIB)))


def large_budget(workers: int = 1) -> int:
    """What a large detector may take in each worker, unless the user says otherwise."""
    return min(8192 * MIB, host.free_memory() // (2 * workers))


def choose_detectors(names: str | Iterable[str] | None) -> tuple[str, ...]:
    """The default, "all", leaves out those that run only when they are named."""
    require_recent_torch("the detectors")
    usual = [name for name, its in DETECTORS.items() if not (its.large or its.slow)]
    names = ["all"] if names is None else [names] if isinstance(names, str) else names
    chosen = tuple(dict.fromkeys(n for name in names for n in (usual if name == "all" else [name])))
    for name in chosen:
        if name not in DETECTORS:
            raise unknown("detector", str(name), DETECTORS)
    if not chosen:
        raise UsageError(f"name at least one detector: {', '.join(DETECTORS)}.")
    return chosen


def parse_device(text: str) -> str:
    device = text.strip().lower()
    if not re.fullmatch(r"cpu|cuda(:(0|[1-9][0-9]?))?", device):
        raise UsageError(f"the device must be cpu, cuda or cuda:N, not {text!r}.")
    return device


def tasks_for(detectors: Iterable[str], device: str, dry_gpus: int) -> tuple[Task, ...]:
    """Where each detector runs. A bare `cuda` allows two GPUs, and `cuda:N` that one alone."""
    if device == "cuda":
        return tuple(Task(name, "cuda:0") for name in detectors)
    if device != CPU:
        alone = f"it needs two GPUs, and only {device} was named (--device cuda or --dry-gpus 2)"
        return tuple(
            Task(name, DRY, alone) if DETECTORS[name].gpus > 1 else Task(name, device)
            for name in detectors
        )
    if dry_gpus:
        drygpu.check_count(dry_gpus)
    obstacle = drygpu.obstacle() if dry_gpus else None
    tasks = []
    for name in detectors:
        needed = DETECTORS[name].gpus
        if needed > dry_gpus:
            gpus = "two GPUs" if needed == 2 else "a GPU"
            tasks.append(Task(name, DRY, f"it needs {gpus}, real or dry (--dry-gpus {needed})"))
        elif needed:
            tasks.append(Task(name, DRY, obstacle))
        else:
            tasks.append(Task(name, CPU))
            if DETECTORS[name].also_on_dry_gpus and dry_gpus and not obstacle:
                tasks.append(Task(name, DRY))
    return tuple(tasks)
