"""The most tensor memory that a call holds at once, its result included."""

import itertools
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch

from bugbook.isolate import dry
from bugbook.isolate.dry import counters
from bugbook.measure.operators import profiled


def peak_bytes(call: Callable[[], object], device: torch.device) -> int:
    return _cuda_peak(call, device) if device.type == "cuda" else _cpu_peak(call)


@contextmanager
def without_values() -> Iterator[None]:
    """Dry GPUs count memory just as well when nothing is computed, and at any size."""
    if not dry.active():
        yield
        return
    budget = counters.exchange_budget(0)
    try:
        yield
    finally:
        counters.exchange_budget(budget)


def _cuda_peak(call: Callable[[], object], device: torch.device) -> int:
    # Requested bytes, because the caching allocator may hand out a larger block than asked for.
    torch.cuda.reset_peak_memory_stats(device)
    before: int = torch.cuda.memory_stats(device).get("requested_bytes.all.current", 0)
    call()
    peak: int = torch.cuda.memory_stats(device).get("requested_bytes.all.peak", 0)
    return peak - before


def _cpu_peak(call: Callable[[], object]) -> int:
    # tracemalloc cannot see tensors and sampling misses short peaks; the profiler is exact.
    events = [event for event in profiled(call, profile_memory=True) if event.name() == "[memory]"]
    return int(max(itertools.accumulate((event.nbytes() for event in events), initial=0)))
