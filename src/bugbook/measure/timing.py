"""Seconds per call, as a caller would wait for them."""

import math
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager

import torch

from bugbook.core.errors import UsageError
from bugbook.measure.machine import Machine

_BLOCK_SECONDS = 0.005  # long enough to drown the clock's own cost and a GPU's start-up


def time_calls(
    calls: Mapping[str, Callable[[], object]], device: torch.device, repeats: int
) -> dict[str, list[float]]:
    """Time the calls in turn, `repeats` times over, so that drift touches them all alike."""
    with _timing_on(device):
        counts = {}
        for name, call in calls.items():
            call()  # compiles kernels and fills caches
            counts[name] = math.ceil(_BLOCK_SECONDS / _time_block(call, 1, device))
        seconds: dict[str, list[float]] = {name: [] for name in calls}
        for _ in range(repeats):
            for name, call in calls.items():
                seconds[name].append(_time_block(call, counts[name], device))
    return seconds


def time_steps(step: Callable[[], object], count: int, device: torch.device) -> list[float]:
    """The seconds of each of `count` calls, with no warming up, for a cost that changes."""
    with _timing_on(device):
        return [_time_block(step, 1, device) for _ in range(count)]


def _time_block(call: Callable[[], object], count: int, device: torch.device) -> float:
    _wait_for(device)
    started = time.perf_counter()
    for _ in range(count):
        call()
    _wait_for(device)
    return (time.perf_counter() - started) / count


def _wait_for(device: torch.device) -> None:
    if device.type == "cuda":
        torch.cuda.synchronize(device)


@contextmanager
def _timing_on(device: torch.device) -> Iterator[None]:
    """Use one thread: on a busy machine, OpenMP's threads spend the time waiting for each other."""
    if Machine(device).dry:
        raise UsageError("a dry GPU runs no kernel, so it has no times.")
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)
