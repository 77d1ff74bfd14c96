"""LU of small matrices in Triton, with each matrix held in registers from load to store."""

import math

import torch
import triton
import triton.language as tl
from torch import Tensor

from bugbook.kernels.addressing import offsets, program_number
from bugbook.kernels.layout import (
    Ints,
    Layout,
    blocks,
    coalesce,
    contiguous_strides,
    needs_64_bits,
    next_power_of_2,
)
from bugbook.kernels.plans import Launch, cache_plans
from bugbook.kernels.route import launching_on

_WARPS = 4


@triton.jit
def lu_kernel(
    a, lu, pivots, info, matrices, batch_sizes, batch_strides, row_stride, column_stride,
    M: tl.constexpr, N: tl.constexpr, LANES: tl.constexpr, GROUP: tl.constexpr, WIDE: tl.constexpr,
):  # fmt: skip
    """A thread holds one row. Rows never move: each only tracks the place it will end in."""
    STEPS: tl.constexpr = min(M, N)
    matrix = program_number(WIDE) * GROUP + tl.arange(0, GROUP)[None, :]
    lane, matrix = tl.broadcast(tl.arange(0, LANES)[:, None], matrix)
    inside = (matrix < matrices) & (lane < M)
    a += offsets(matrix, batch_sizes, batch_strides) + lane.to(matrix.dtype) * row_stride
    columns = ()
    for _ in tl.static_range(N):
        columns += (tl.load(a, inside, 0.0),)
        a += column_stride

    place, swaps, first_zero = lane, tl.zeros_like(lane), tl.zeros_like(lane)
    for k in range(STEPS):
        chosen, holder = choose_pivot(columns[0], place, lane, k, M, LANES)
        swaps = tl.where(lane == k, chosen + 1, swaps)
        place = tl.where(place == chosen, k, tl.where(place == k, chosen, place))
        pivot = tl.gather(columns[0], holder, 0)
        first_zero = tl.where((pivot == 0) & (first_zero == 0), k + 1, first_zero)
        columns = subtract_and_rotate(columns, N - k, place > k, pivot, holder)

    for j in tl.static_range(N):
        tl.store(lu + (matrix * N + (j + STEPS) % N) * M + place, columns[j], inside)
    tl.store(pivots + matrix * STEPS + lane, swaps, inside & (lane < STEPS))
    tl.store(info + matrix + lane, first_zero, inside & (lane == 0))  # always, success included


@triton.jit
def choose_pivot(column, place, lane, k, M: tl.constexpr, LANES: tl.constexpr):
    """The place of the first largest entry from `k` down, and the lane that holds it."""
    size = tl.where(column != column, tl.where(place == k, float("inf"), -1.0), tl.abs(column))
    size = tl.where((place >= k) & (lane < M), size, -2.0)
    best = size == tl.max(size, 0, keep_dims=True)
    first = tl.min(tl.where(best, place * LANES + lane, LANES * LANES), 0, keep_dims=True)
    return first // LANES, tl.broadcast_to(first % LANES, lane.shape)


@triton.jit
def subtract_and_rotate(columns, unfinished, below, pivot, holder):
    """Clear the first column and move it to the back, since registers cannot be indexed."""
    divisor = tl.where(pivot == 0, 1.0, pivot)
    # Triton's float32 `/` is approximate, and would miss the exact zeros of a singular matrix.
    factor = tl.div_rn(columns[0], divisor) if pivot.dtype.is_fp32() else columns[0] / divisor
    rotated = ()
    for j in tl.static_range(1, len(columns)):
        updated = columns[j] - factor * tl.gather(columns[j], holder, 0)
        rotated += (tl.where(below & (j < unfinished), updated, columns[j]),)
    return rotated + (tl.where(below, factor, columns[0]),)  # noqa: RUF005 (Triton has no `*`)


def factor(a: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The kernel writes every element of all three outputs, so none is cleared first."""
    launch, lu_layout, pivots_layout, info_layout = _plan(a.shape, a.stride())
    lu = a.new_empty_strided(*lu_layout)
    pivots = a.new_empty_strided(*pivots_layout, dtype=torch.int32)
    info = pivots.new_empty_strided(*info_layout)
    with launching_on(a.device):
        launch.run(a, lu, pivots, info)
    return lu, pivots, info


@cache_plans
def _plan(shape: Ints, strides: Ints) -> tuple[Launch, Layout, Layout, Layout]:
    batch, (rows, columns) = tuple(shape[:-2]), shape[-2:]
    batch_sizes, _, batch_strides = coalesce(batch, contiguous_strides(batch), strides[:-2])
    matrices, lanes = math.prod(batch), next_power_of_2(rows)
    group = _WARPS * 32 // lanes
    launch = Launch(
        lu_kernel, blocks(matrices, group),
        Tensor, Tensor, Tensor, Tensor, matrices, batch_sizes, batch_strides, *strides[-2:],
        M=rows, N=columns, LANES=lanes, GROUP=group,
        WIDE=needs_64_bits(shape, strides), num_warps=_WARPS,
    )  # fmt: skip
    by_columns = (*contiguous_strides(shape)[:-2], 1, rows)  # as LAPACK stores it
    pivots = (*batch, min(rows, columns))
    return (
        launch,
        (tuple(shape), by_columns),
        (pivots, contiguous_strides(pivots)),
        (batch, contiguous_strides(batch)),
    )
