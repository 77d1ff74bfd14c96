"""A tiled copy in Triton: read along the input's fastest dim, write along the output's."""

import math

import torch
import triton
import triton.language as tl
from torch import Tensor

from bugbook.ops.addressing import offsets, program_number
from bugbook.ops.layout import coalesce, needs_64_bits
from bugbook.ops.route import launching_on

_SIDE = 64
# A copy only moves bits, so one kernel per element size serves every dtype.
_BITS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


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


def contiguous_copy(x: Tensor) -> Tensor:
    out = x.new_empty(x.shape)
    if out.numel() == 0:
        return out
    *others, (columns, _, x_column_stride) = zip(
        *coalesce(x.shape, out.stride(), x.stride()), strict=True
    )
    others.sort(key=lambda dim: -dim[2])
    rows, out_row_stride, x_row_stride = others.pop() if others else (1, 0, 0)
    batch = list(zip(*(others or [(1, 0, 0)]), strict=True))

    # A square tile, unless one side is short: then the other takes up the slack.
    tile_rows = min(triton.next_power_of_2(rows), _SIDE)
    tile_columns = min(triton.next_power_of_2(columns), _SIDE**2 // tile_rows)
    tile_rows = min(triton.next_power_of_2(rows), _SIDE**2 // tile_columns)
    tiles = triton.cdiv(rows, tile_rows) * triton.cdiv(columns, tile_columns)
    bits = _BITS[x.itemsize]
    with launching_on(x.device):
        copy_kernel[(tiles * math.prod(batch[0]),)](
            out.view(bits), x.view(bits), rows, columns,
            out_row_stride, x_row_stride, x_column_stride, *batch,
            ROWS=tile_rows, COLUMNS=tile_columns, WIDE=needs_64_bits(x), num_warps=8,
        )  # fmt: skip
    return out
