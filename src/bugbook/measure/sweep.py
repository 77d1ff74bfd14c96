"""Measure rival implementations on the same inputs, over a range of sizes."""

import statistics
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import torch

from bugbook.measure.machine import Machine
from bugbook.measure.memory import peak_bytes, without_values
from bugbook.measure.timing import time_calls

Candidates = Mapping[str, Callable[[torch.Tensor], object]]
SMALLEST_BYTES = 4096
_POINTS = 6


@dataclass(frozen=True)
class Point:
    input_bytes: int
    seconds: list[float]  # none on a dry GPU
    peak_bytes: int

    @property
    def median(self) -> float:
        return statistics.median(self.seconds)


def sizes_up_to(largest_bytes: int) -> list[int]:
    """Byte counts evenly spaced on a log scale."""
    step = max(largest_bytes / SMALLEST_BYTES, 8) ** (1 / (_POINTS - 1))
    return [round(SMALLEST_BYTES * step**index) for index in range(_POINTS)]


def sweep(
    candidates: Candidates,
    make_input: Callable[[int], torch.Tensor],
    sizes: Sequence[int],
    repeats: int,
) -> dict[str, list[Point]]:
    """`make_input` takes a number of bytes. The points record the size that it really made."""
    curves: dict[str, list[Point]] = {name: [] for name in candidates}
    for size in sizes:
        with without_values():
            for name, point in _points(candidates, make_input(size), repeats):
                curves[name].append(point)
    return curves


def _points(candidates: Candidates, x: torch.Tensor, repeats: int) -> Iterator[tuple[str, Point]]:
    calls = {name: partial(function, x) for name, function in candidates.items()}
    seconds = {} if Machine(x.device).dry else time_calls(calls, x.device, repeats)
    for name, call in calls.items():
        if not seconds:
            call()  # as timing would have: a first call may allocate a library's workspace
        yield name, Point(x.nbytes, seconds.get(name, []), peak_bytes(call, x.device))
