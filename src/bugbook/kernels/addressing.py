"""Triton helpers that turn a program's number into addresses."""

import triton
import triton.language as tl


@triton.jit
def program_number(WIDE: tl.constexpr) -> tl.tensor:
    """Every index is derived from this, so widening it here widens them all."""
    return tl.program_id(0).to(tl.int64 if WIDE else tl.int32)


@triton.jit
def offsets(index: tl.tensor, sizes: tl.tuple, strides: tl.tuple) -> tl.tensor:
    """Where the elements numbered `index` lie. The last dim counts fastest."""
    offset = tl.zeros_like(index)
    for dim in tl.static_range(len(sizes) - 1, 0, -1):
        offset += index % sizes[dim] * strides[dim]
        index = index // sizes[dim]
    return offset + index * strides[0]
