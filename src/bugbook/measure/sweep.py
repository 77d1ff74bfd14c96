"""Measure rival implementations on the same inputs, over a range of sizes."""

import statistics
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch

from bugbook.measure.machine import Machine
from bugbook.measure.memory import peak_bytes, python_peak_bytes, timeline, without_values
from bugbook.measure.placement import check_tensors, tensors_in
from bugbook.measure.timing import time_calls

Candidates = Mapping[str, Callable[[Any], object]]
SMALLEST_BYTES = 4096
_POINTS = 6


@dataclass(frozen=True)
class Point:
    """One candidate's cost at one size."""

    input_bytes: int
    seconds: list[float]  # none on a dry GPU
    peak_bytes: int
    count: int | None = None  # of rows or steps, where the sizes count those

    @property
    def size(self) -> int:
        return self.input_bytes if self.count is None else self.count

    @property
    def median(self) -> float:
        return statistics.median(self.seconds)


def sizes_up_to(largest_bytes: int) -> list[int]:
    """Byte counts evenly spaced on a log scale."""
    step = max(largest_bytes / SMALLEST_BYTES, 8) ** (1 / (_POINTS - 1))
    return [round(SMALLEST_BYTES * step**index) for index in range(_POINTS)]


def sweep(
    candidates: Candidates,
    make_input: Callable[[int], Any],
    sizes: Sequence[int],
    repeats: int,
    device: torch.device,
    *,
    counted: bool = False,
    python_memory: bool = False,
) -> dict[str, list[Point]]:
    """Time each candidate, and take its peak memory, at each size.

    Sizes are bytes, unless `counted`. A point has the bytes of the input that was really made.
    """
    curves: dict[str, list[Point]] = {name: [] for name in candidates}
    for size in sizes:
        with without_values():
            for name, point in _points(
                candidates, make_input(size), repeats, device, python_memory
            ):
                curves[name].append(replace(point, count=size if counted else None))
    return curves


def _points(
    candidates: Candidates, x: object, repeats: int, device: torch.device, python_memory: bool
) -> Iterator[tuple[str, Point]]:
    calls = {name: partial(function, x) for name, function in candidates.items()}
    size = sum(tensor.nbytes for tensor in tensors_in(x) if tensor.layout == torch.strided)
    seconds = {} if Machine(device).dry else time_calls(calls, device, repeats)
    for name, call in calls.items():
        if not seconds:
            call()  # as timing would have: a first call may allocate a library's workspace
        peak = peak_bytes(call, device)
        if device.type == "cpu":
            check_tensors(x, device)
        elif not peak:  # a view or a change in place, unless the work ran elsewhere
            timeline(call, device)
            check_tensors((x, call()), device)
        if python_memory:
            peak += python_peak_bytes(call)
        yield name, Point(size, seconds.get(name, []), peak)
