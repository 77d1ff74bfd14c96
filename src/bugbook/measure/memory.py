"""The most tensor memory that a call holds at once, its result included."""

import itertools
from collections.abc import Callable

import torch

from bugbook.measure.operators import profiled


def peak_bytes(call: Callable[[], object], device: torch.device) -> int:
    return _cuda_peak(call, device) if device.type == "cuda" else _cpu_peak(call)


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
