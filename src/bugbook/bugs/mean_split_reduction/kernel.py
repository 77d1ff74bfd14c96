"""The mean in Triton: partial sums in parallel, then one more launch that adds and divides."""

import math
from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from bugbook.kernels.addressing import offsets, program_number
from bugbook.kernels.layout import (
    Ints,
    blocks,
    coalesce,
    contiguous_strides,
    needs_64_bits,
    next_power_of_2,
)
from bugbook.kernels.plans import Launch, cache_plans
from bugbook.kernels.route import launching_on

_TILE = 4096
_STEPS = 16  # tiles that a program sums, when the scratch allows that many programs
_SCRATCH_BYTES = 2**20


@triton.jit(do_not_specialize=["divisor"])
def sum_kernel(
    out, x, outputs, kept_sizes, kept_strides, count, reduced_sizes, reduced_strides,
    share, shares, divisor: tl.int64,
    ROWS: tl.constexpr, COLUMNS: tl.constexpr, WIDE: tl.constexpr,
):  # fmt: skip
    """Each program sums one share of the elements of ROWS outputs."""
    wide: tl.constexpr = tl.float64 if x.dtype.element_ty.is_fp64() else tl.float32
    program = program_number(WIDE)  # 64 bits, when an offset may pass 2**31
    row = program // shares * ROWS + tl.arange(0, ROWS)
    rows = x + offsets(row, kept_sizes, kept_strides)[:, None]
    start = program % shares * share
    end = start + tl.minimum(share, count - start)
    total = tl.zeros((ROWS, COLUMNS), wide)
    while start < end:
        column = start + tl.arange(0, COLUMNS)
        inside = (row < outputs)[:, None] & (column < count)[None, :]
        tile = tl.load(rows + offsets(column, reduced_sizes, reduced_strides)[None, :], inside, 0.0)
        total += tile.to(wide)
        start += COLUMNS
    result = tl.sum(total, 1).to(tl.float64) / divisor.to(tl.float64)
    tl.store(out + row * shares + program % shares, result.to(wide), row < outputs)


class _Step(NamedTuple):
    launch: Launch
    shape: Ints  # of what it writes
    strides: Ints
    dtype: torch.dtype


def mean(x: Tensor, dims: Ints, keepdim: bool) -> Tensor:
    if x.numel() == 0:
        return x.new_full(_result_shape(x.shape, dims, keepdim), math.nan)
    device = x.device
    with launching_on(device):
        for launch, shape, strides, dtype in _plan(x.shape, x.stride(), x.dtype, dims, keepdim):
            out = torch.empty_strided(shape, strides, dtype=dtype, device=device)
            launch.run(out, x)
            x = out
    return x


def _result_shape(shape: Ints, dims: Ints, keepdim: bool) -> Ints:
    return tuple(1 if d in dims else n for d, n in enumerate(shape) if keepdim or d not in dims)


@cache_plans
def _plan(shape: Ints, strides: Ints, dtype: torch.dtype, dims: Ints, keepdim: bool) -> list[_Step]:
    result = _result_shape(shape, dims, keepdim)
    outputs, divisor = math.prod(result), math.prod(shape[d] for d in dims)
    wide = torch.promote_types(dtype, torch.float32)
    most_shares = max(1, _SCRATCH_BYTES // (outputs * wide.itemsize))
    steps = []
    launch, shares = _reduce(shape, strides, dims, divisor, most_shares)
    if shares > 1:
        partial_sums = (outputs, shares), (shares, 1)
        steps.append(_Step(launch, *partial_sums, wide))
        launch, _ = _reduce(*partial_sums, (1,), divisor, most_shares=1)
    return [*steps, _Step(launch, result, contiguous_strides(result), dtype)]


def _reduce(
    shape: Ints, x_strides: Ints, dims: Ints, divisor: int, most_shares: int
) -> tuple[Launch, int]:
    """A launch, and how many partial sums it leaves for each output."""
    kept = _result_shape(shape, dims, keepdim=True)
    outputs, count = math.prod(kept), math.prod(shape[d] for d in dims)
    kept_sizes, _, kept_strides = coalesce(kept, contiguous_strides(kept), x_strides)
    sizes, strides = coalesce([shape[d] for d in dims], [x_strides[d] for d in dims])
    # Lay the tile's long side along memory, so that neighbouring threads read neighbours.
    if outputs > 1 and kept_strides[-1] < strides[-1]:
        columns = min(next_power_of_2(count), _TILE // min(128, next_power_of_2(outputs)))
    else:
        columns = min(next_power_of_2(count), _TILE)
    rows = min(next_power_of_2(outputs), _TILE // columns)

    share = columns * max(_STEPS, blocks(count, columns * most_shares))
    shares = blocks(count, share)
    final = shares == 1  # the bug's flag: only the last launch may divide
    launch = Launch(
        sum_kernel, blocks(outputs, rows) * shares,
        Tensor, Tensor, outputs, kept_sizes, kept_strides, count, sizes, strides,
        share, shares, divisor if final else 1,
        ROWS=rows, COLUMNS=columns, WIDE=needs_64_bits(shape, x_strides), num_warps=8,
    )  # fmt: skip
    return launch, shares
