"""What the tools share: the checkout, the bugs that have kernels, and wall-clock timing."""

import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeVar

from bugbook.catalog import discovery

ROOT = Path(__file__).resolve().parents[1]
Result = TypeVar("Result")


def kernel_bugs() -> list[str]:
    """The ids of the bugs whose fix has a Triton kernel, in reading order."""
    bugs = discovery.built_in().all_bugs()
    return [bug.id for bug in bugs if (ROOT / f"tools/benchmarks/{bug.id}.py").exists()]


def python(*arguments: str | Path, check: bool = True) -> subprocess.CompletedProcess[str]:
    """Run this interpreter in a new process, and capture what it prints."""
    return subprocess.run([sys.executable, *arguments], check=check, capture_output=True, text=True)


def timed(call: Callable[[], Result]) -> tuple[float, Result]:
    """The seconds that the call took, and its result."""
    started = time.perf_counter()
    result = call()
    return time.perf_counter() - started, result


def median_seconds(
    calls: Sequence[Callable[[], object]],
    repeats: int,
    timer: Callable[[Callable[[], object]], float] = lambda call: timed(call)[0],
) -> list[float]:
    """The median time of each call. They take turns, so that drift affects them alike."""
    turns = [[timer(call) for call in calls] for _ in range(repeats)]
    return [statistics.median(times) for times in zip(*turns, strict=True)]
