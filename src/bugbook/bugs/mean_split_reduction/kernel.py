"""The mean in Triton: partial sums in parallel, then one more launch that adds and divides."""

import math
from collections.abc import Sequence

import torch
import triton
import triton.language as tl
from torch import Tensor

from bugbook.ops.addressing import offsets, program_number
from bugbook.ops.layout import coalesce, needs_64_bits
from bugbook.ops.route import launching_on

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


def mean(x: Tensor, dims: Sequence[int]) -> Tensor:
    """The result keeps the reduced dims, with size 1."""
    out = x.new_empty([1 if d in dims else size for d, size in enumerate(x.shape)])
    if x.numel() == 0:
        return out.fill_(math.nan)
    with launching_on(x.device):
        _reduce(x, dims, out, divisor=x.numel() // out.numel(), scratch_bytes=_SCRATCH_BYTES)
    return out


def _reduce(x: Tensor, dims: Sequence[int], out: Tensor, divisor: int, scratch_bytes: int) -> None:
    outputs, count = out.numel(), x.numel() // out.numel()
    kept_sizes, _, kept_strides = coalesce(out.shape, out.stride(), x.stride())
    sizes, strides = coalesce([x.size(d) for d in dims], [x.stride(d) for d in dims])
    # Lay the tile's long side along memory, so that neighbouring threads read neighbours.
    if outputs > 1 and kept_strides[-1] < strides[-1]:
        columns = min(_power(count), _TILE // min(128, _power(outputs)))
    else:
        columns = min(_power(count), _TILE)
    rows = min(_power(outputs), _TILE // columns)

    wide = torch.promote_types(x.dtype, torch.float32)
    most_shares = max(1, scratch_bytes // (outputs * wide.itemsize))
    share = columns * max(_STEPS, triton.cdiv(count, columns * most_shares))
    shares = triton.cdiv(count, share)
    final = shares == 1  # the bug's flag: only the last launch may divide
    target = out if final else x.new_empty((outputs, shares), dtype=wide)
    sum_kernel[(triton.cdiv(outputs, rows) * shares,)](
        target, x, outputs, kept_sizes, kept_strides, count, sizes, strides,
        share, shares, divisor if final else 1,
        ROWS=rows, COLUMNS=columns, WIDE=needs_64_bits(x), num_warps=8,
    )  # fmt: skip
    if not final:
        _reduce(target, [1], out.view(outputs, 1), divisor, scratch_bytes=0)


def _power(count: int) -> int:
    return int(triton.next_power_of_2(count))
