"""The most tensor memory that a call holds at once, its result included."""

import itertools
import os
from collections.abc import Callable

import torch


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
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")
    with torch.autograd.profiler.profile(profile_memory=True, use_kineto=True) as profile:
        call()
    events = [event for event in profile.kineto_results.events() if event.name() == "[memory]"]
    events.sort(key=lambda event: event.start_ns())
    return int(max(itertools.accumulate((event.nbytes() for event in events), initial=0)))
