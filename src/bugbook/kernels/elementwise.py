"""Launch a Triton kernel over two broadcast operands, each a tensor or a number."""

import math
import struct
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from bugbook.kernels.addressing import offsets
from bugbook.kernels.arguments import Operand
from bugbook.kernels.layout import (
    Ints,
    Layout,
    blocks,
    broadcast_strides,
    coalesce,
    needs_64_bits,
    result_strides,
)
from bugbook.kernels.plans import Launch, cache_plans

_WARPS = 8
_BYTES_PER_THREAD = 16  # one vector load and one vector store
_strides = cache_plans(result_strides)
_FLOAT64, _INT64 = struct.Struct("d"), struct.Struct("q")


def as_bits(number: Any, dtype: torch.dtype) -> int:
    """A number as an int64 kernel argument. Triton would round a Python float to float32."""
    if dtype.is_floating_point:
        bits: int = _INT64.unpack(_FLOAT64.pack(number))[0]
        return bits
    return (int(number) + 2**63) % 2**64 - 2**63


@triton.jit
def from_bits(bits: tl.tensor, dtype: tl.constexpr) -> tl.tensor:
    value = bits.to(tl.int64)
    if dtype.is_floating():
        value = value.to(tl.float64, bitcast=True)
    return to_compute_type(value, dtype)


@triton.jit
def to_compute_type(value: tl.tensor, dtype: tl.constexpr) -> tl.tensor:
    """`value` in the type that torch computes `dtype` in."""
    return value.to(tl.float32 if dtype.is_fp16() or dtype.is_bf16() else dtype)


@triton.jit
def read(pointer, bits, strides, index, inside, sizes, dtype: tl.constexpr):
    """Load an operand's values, or decode `bits` if the operand is a number."""
    if pointer is None:
        value = from_bits(bits, dtype)
    else:
        value = tl.load(pointer + offsets(index, sizes, strides), inside)
        if pointer.dtype.element_ty != dtype:
            value = to_compute_type(value, pointer.dtype.element_ty).to(dtype)
        value = to_compute_type(value, dtype)
    return value


def empty_result(a: Operand, b: Operand, dtype: torch.dtype, device: torch.device) -> Tensor:
    """Allocate the result, with the strides that torch would choose."""
    if not (isinstance(a, Tensor) and a.ndim) and isinstance(b, Tensor):
        a, b = b, a
    assert isinstance(a, Tensor)
    pair = (a, b) if isinstance(b, Tensor) and b.ndim else (a,)
    if 0 in a.stride() or a.shape != pair[-1].shape:  # `a` alone does not order the dims
        shape = torch.broadcast_tensors(*pair)[0].shape
        strides = _strides(shape, *((t.shape, t.stride()) for t in pair))
        return torch.empty_strided(shape, strides, dtype=dtype, device=device)
    if a.dtype is dtype and a.device == device:
        return torch.empty_like(a)  # keywords are slow to parse
    return torch.empty_like(a, dtype=dtype, device=device)


def launcher(kernel: triton.JITFunction, extras: int = 0) -> Callable[..., None]:
    """Return a function that launches `kernel`, given the result, two operands and extra numbers.

    The kernel takes `out, count, sizes`, then `pointer, bits, strides` for each operand, and then
    `extras` numbers as `as_bits` encodes them.
    """
    plan = cache_plans(partial(_plan, kernel, extras))

    def launch(out: Tensor, a: Operand, b: Operand, *extra_bits: int) -> None:
        dtype, a_layout, b_layout = out.dtype, None, None
        if isinstance(a, Tensor):
            a_layout = a.shape, a.stride()
        else:
            a = as_bits(a, dtype)
        if isinstance(b, Tensor):
            b_layout = b.shape, b.stride()
        else:
            b = as_bits(b, dtype)
        if found := plan(dtype, out.stride(), a_layout, b_layout):
            found.run(out, a, b, *extra_bits)

    return launch


def _plan(
    kernel: triton.JITFunction,
    extras: int,
    dtype: torch.dtype,
    out_strides: Ints,
    *layouts: Layout | None,
) -> Launch | None:
    """Plan the launch, or give None for an empty result. A number's layout is None."""
    ndim, tensors = len(out_strides), [layout for layout in layouts if layout]
    padded = [(1,) * (ndim - len(sizes)) + tuple(sizes) for sizes, _ in tensors]
    shape = [max(sizes) if all(sizes) else 0 for sizes in zip(*padded, strict=True)]
    if 0 in shape:
        return None
    broadcast = [broadcast_strides(*layout, ndim) for layout in tensors]
    sizes, _, *strides = coalesce(shape, out_strides, *broadcast)
    operands: list[object] = []
    for layout in layouts:
        operands += [Tensor, 0, strides.pop(0)] if layout else [None, int, None]
    count, block = math.prod(shape), _WARPS * 32 * _BYTES_PER_THREAD // dtype.itemsize
    return Launch(
        kernel, blocks(count, block), Tensor, count, sizes, *operands, *[int] * extras,
        BLOCK=block, WIDE=needs_64_bits(shape, out_strides, *broadcast), num_warps=_WARPS,
    )  # fmt: skip
