"""A tiled copy in Triton: read along the input's fastest dim, write along the output's."""

import math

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

_SIDE = 64
# A copy only moves bits, so integers serve for the dtypes that Triton lacks or would convert.
_AS_BITS = {torch.bool: torch.int8, torch.complex64: torch.int64}


@triton.jit
def copy_kernel(
    out, x, rows, columns, out_row_stride, x_row_stride, x_column_stride,
    batch_sizes, out_batch_strides, x_batch_strides,
    ROWS: tl.constexpr, COLUMNS: tl.constexpr, WIDE: tl.constexpr,
):  # fmt: skip
    """Each program moves one tile. Triton turns it in shared memory, between load and store."""
    program = program_number(WIDE)
    across, down = tl.cdiv(columns, COLUMNS), tl.cdiv(rows, ROWS)
    column = (program % across * COLUMNS + tl.arange(0, COLUMNS))[None, :]
    row = (program // across % down * ROWS + tl.arange(0, ROWS))[:, None]
    batch = program // across // down
    inside = (row < rows) & (column < columns)
    x += offsets(batch, batch_sizes, x_batch_strides)
    out += offsets(batch, batch_sizes, out_batch_strides)
    tile = tl.load(x + row * x_row_stride + column * x_column_stride, inside)
    tl.store(out + row * out_row_stride + column, tile, inside)


def permuted_copy(x: Tensor, dims: Ints) -> Tensor:
    """`dims` are wrapped already."""
    shape, strides, launch = _plan(x.shape, x.stride(), dims)
    out = x.new_empty_strided(shape, strides)
    if launch is None:
        return out
    with launching_on(x.device):
        if bits := _AS_BITS.get(x.dtype):
            launch.run(out.view(bits), x.view(bits))
        else:
            launch.run(out, x)
    return out


@cache_plans
def _plan(x_shape: Ints, x_strides: Ints, dims: Ints) -> tuple[Ints, Ints, Launch | None]:
    """The result's shape and strides, and the launch that fills it, unless it is empty."""
    shape, strides = tuple(x_shape[d] for d in dims), tuple(x_strides[d] for d in dims)
    out_strides = contiguous_strides(shape)
    if 0 in shape:
        return shape, out_strides, None
    *others, (columns, _, x_column_stride) = zip(
        *coalesce(shape, out_strides, strides), strict=True
    )
    others.sort(key=lambda dim: -dim[2])
    rows, out_row_stride, x_row_stride = others.pop() if others else (1, 0, 0)
    batch = list(zip(*(others or [(1, 0, 0)]), strict=True))

    # A square tile, unless one side is short: then the other takes up the slack.
    tile_rows = min(next_power_of_2(rows), _SIDE)
    tile_columns = min(next_power_of_2(columns), _SIDE**2 // tile_rows)
    tile_rows = min(next_power_of_2(rows), _SIDE**2 // tile_columns)
    tiles = blocks(rows, tile_rows) * blocks(columns, tile_columns)
    launch = Launch(
        copy_kernel, tiles * math.prod(batch[0]),
        Tensor, Tensor, rows, columns, out_row_stride, x_row_stride, x_column_stride, *batch,
        ROWS=tile_rows, COLUMNS=tile_columns, WIDE=needs_64_bits(shape, strides), num_warps=8,
    )  # fmt: skip
    return shape, out_strides, launch
