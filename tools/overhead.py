"""The host's time for one call on a tiny input, beside that of a bare Triton launch."""

import math
import timeit
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import torch
import triton
import triton.language as tl
from torch import Tensor

from tools.benchmark import Benchmark

_CALLS = 50  # in a turn: too few to fill a GPU's queue, so that no launch waits for it


@dataclass(frozen=True)
class Overheads:
    """Seconds per call."""

    ours: dict[str, float]
    bare: float  # allocate the output, and launch
    launch_alone: float


@triton.jit
def _copy_kernel(out, x, count, BLOCK: tl.constexpr):
    index = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + index, tl.load(x + index, index < count), index < count)


def _bare(x: Tensor) -> Tensor:
    out = torch.empty_like(x)
    _copy_kernel[(1,)](out, x, 8, BLOCK=1024)
    return out


def _launch_alone(out: Tensor, x: Tensor) -> None:
    _copy_kernel[(1,)](out, x, 8, BLOCK=1024)


def measure(benchmarks: Mapping[str, Benchmark], turns: int) -> Overheads:
    """Time each fix's tiny call on the current GPU, without waiting for the GPU."""
    calls = [
        partial(
            benchmark.ours, torch.ones(benchmark.tiny_shape, dtype=benchmark.dtype, device="cuda")
        )
        for benchmark in benchmarks.values()
    ]
    x = torch.ones(8, device="cuda")
    calls += [partial(_bare, x), partial(_launch_alone, torch.empty_like(x), x)]
    *ours, bare, launch_alone = _fastest_turns(calls, turns)
    return Overheads(dict(zip(benchmarks, ours, strict=True)), bare, launch_alone)


def _fastest_turns(calls: Sequence[Callable[[], object]], turns: int) -> list[float]:
    """Each call's least time in any turn, since other work on the machine can only add time."""
    for call in calls:
        call()  # compiles its kernel
    seconds = [math.inf] * len(calls)
    for _ in range(turns):
        for i, call in enumerate(calls):
            torch.cuda.synchronize()
            seconds[i] = min(seconds[i], timeit.timeit(call, number=_CALLS) / _CALLS)
    return seconds
