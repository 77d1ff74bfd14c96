"""Triton helpers that turn a program's number into addresses."""

import triton
import triton.language as tl


@triton.jit
def program_number(WIDE: tl.constexpr) -> tl.tensor:
    """This program's id, as int64 if `WIDE`. Every index that is derived from it is as wide."""
    return tl.program_id(0).to(tl.int64 if WIDE else tl.int32)


@triton.jit
def offsets(index: tl.tensor, sizes: tl.tuple, strides: tl.tuple) -> tl.tensor:
    """The memory offsets of the elements with these row-major indices."""
    offset = tl.zeros_like(index)
    for dim in tl.static_range(len(sizes) - 1, 0, -1):
        offset += index % sizes[dim] * strides[dim]
        index = index // sizes[dim]
    return offset + index * strides[0]
