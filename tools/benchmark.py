"""One row of `make bench`: a fix against torch's own operator."""

import statistics
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor

from bugbook.measure.memory import peak_bytes, without_values
from bugbook.measure.timing import time_calls

_REPEATS = 7


def same_values(x: Tensor, ours: Tensor, theirs: Tensor) -> None:
    if not torch.equal(ours, theirs):  # which, unlike assert_close, needs no large temporaries
        torch.testing.assert_close(ours, theirs)


@dataclass(frozen=True)
class Benchmark:
    """A fix and torch's operator, and the input on which to compare them."""

    name: str
    target: float  # speed-up over torch, on an H100 or H200
    shape: tuple[int, ...]  # the first dim shrinks where the full size cannot be run
    ours: Callable[[Tensor], Any]
    theirs: Callable[[Tensor], Any]
    dtype: torch.dtype = torch.float32
    tiny_shape: tuple[int, ...] = (8,)
    check: Callable[[Tensor, Any, Any], None] = same_values


@dataclass(frozen=True)
class Measured:
    seconds: float
    torch_seconds: float
    bytes_moved: int  # the least possible: the input once, and the outputs once
    scratch_bytes: int  # peak memory beyond the outputs
    tiny_seconds: float
    torch_tiny_seconds: float


def measure(benchmark: Benchmark, device: torch.device, shrink: int) -> Measured:
    x, tiny = _input(benchmark, device, shrink), checked_tiny_input(benchmark, device)
    benchmark.check(x, benchmark.ours(x), benchmark.theirs(x))
    tiny_calls = {"ours": partial(benchmark.ours, tiny), "theirs": partial(benchmark.theirs, tiny)}
    tiny_seconds = time_calls(tiny_calls, device, _REPEATS)
    return Measured(
        seconds=_seconds(partial(benchmark.ours, x), device),
        torch_seconds=_seconds(partial(benchmark.theirs, x), device),
        bytes_moved=x.nbytes + _bytes_in(benchmark.ours(x)),
        scratch_bytes=_scratch_bytes(benchmark, x),
        tiny_seconds=statistics.median(tiny_seconds["ours"]),
        torch_tiny_seconds=statistics.median(tiny_seconds["theirs"]),
    )


def checked_tiny_input(benchmark: Benchmark, device: torch.device) -> Tensor:
    tiny = _sample(benchmark.tiny_shape, benchmark.dtype, device)
    benchmark.check(tiny, benchmark.ours(tiny), benchmark.theirs(tiny))
    return tiny


def scratch_bytes(benchmark: Benchmark, device: torch.device, shrink: int = 1) -> int:
    with without_values():
        return _scratch_bytes(benchmark, _input(benchmark, device, shrink))


def copy_bandwidth(device: torch.device, size: int) -> float:
    """Bytes read and written per second by a plain copy."""
    source = _sample((size // 4,), torch.float32, device)
    return 2 * source.nbytes / _seconds(partial(torch.empty_like(source).copy_, source), device)


def _sample(shape: tuple[int, ...], dtype: torch.dtype, device: torch.device) -> Tensor:
    # Off centre, so that a mean which is wrong by a factor is not still close to zero.
    generator = torch.Generator(device).manual_seed(0)
    return torch.empty(shape, dtype=dtype, device=device).uniform_(-1, 2, generator=generator)


def _input(benchmark: Benchmark, device: torch.device, shrink: int) -> Tensor:
    first, *rest = benchmark.shape
    return _sample((max(1, first // shrink), *rest), benchmark.dtype, device)


def _bytes_in(result: Any) -> int:
    return sum(t.nbytes for t in (result if isinstance(result, tuple) else [result]))


def _scratch_bytes(benchmark: Benchmark, x: Tensor) -> int:
    output_bytes = _bytes_in(benchmark.ours(x))
    return peak_bytes(partial(benchmark.ours, x), x.device) - output_bytes


def _seconds(call: Callable[[], object], device: torch.device) -> float:
    if device.type != "cuda":
        return statistics.median(time_calls({"": call}, device, _REPEATS)[""])
    from triton.testing import do_bench  # times on the GPU itself, with a cold cache

    return float(do_bench(call, warmup=20, rep=150, return_mode="median")) / 1e3
