"""The tensor memory that a call holds: at its peak, over time, and from step to step."""

import itertools
import tracemalloc
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch

from bugbook import drygpu
from bugbook.measure.operators import profiled
from bugbook.measure.placement import check_allocations, device_of

_STEP = "bugbook: the end of a step"


def peak_bytes(call: Callable[[], object], device: torch.device) -> int:
    """The most tensor memory that `call` holds at once, its result included."""
    return _cuda_peak(call, device) if device.type == "cuda" else max(timeline(call, device))


def python_peak_bytes(call: Callable[[], object]) -> int:
    """The peak of Python's objects and NumPy's arrays, which torch's allocator never sees."""
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def timeline(call: Callable[[], object], device: torch.device) -> list[int]:
    """The bytes held at the start, which is 0, and after each allocation and release in `call`."""
    # tracemalloc cannot see tensors and sampling misses short peaks; the profiler is exact.
    changes = (_change(event, device) for event in _memory_events(call, device))
    return list(itertools.accumulate(filter(None, changes), initial=0))


def held_by_step(step: Callable[[], object], count: int, device: torch.device) -> list[int]:
    """The bytes held at the start, which is 0, and after each call. Results are dropped."""

    def steps() -> None:
        for _ in range(count):
            step()
            with torch.profiler.record_function(_STEP):
                pass

    held, total = [0], 0
    for event in _memory_events(steps, device):
        total += _change(event, device)
        if event.name() == _STEP:
            held.append(total)
    return held


@contextmanager
def without_values() -> Iterator[None]:
    """Have dry GPUs compute nothing. They then count memory just as well, and at any size."""
    if not drygpu.active():
        yield
        return
    before = drygpu.keep_values(False)
    try:
        yield
    finally:
        drygpu.keep_values(before)


def _cuda_peak(call: Callable[[], object], device: torch.device) -> int:
    # Requested bytes, because the caching allocator may hand out a larger block than asked for.
    torch.cuda.reset_peak_memory_stats(device)
    before: int = torch.cuda.memory_stats(device).get("requested_bytes.all.current", 0)
    call()
    peak: int = torch.cuda.memory_stats(device).get("requested_bytes.all.peak", 0)
    return peak - before


def _memory_events(call: Callable[[], object], device: torch.device) -> list[Any]:
    events = profiled(call, profile_memory=True)
    check_allocations(events, device)
    return events


def _change(event: Any, device: torch.device) -> int:
    here = event.name() == "[memory]" and device_of(event) == device
    return int(event.nbytes()) if here else 0
