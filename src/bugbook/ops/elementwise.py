"""Launch a Triton kernel over two broadcast operands, each a tensor or a number."""

import struct
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from bugbook.ops.addressing import offsets
from bugbook.ops.arguments import Operand
from bugbook.ops.layout import coalesce, needs_64_bits

_WARPS = 8
_BYTES_PER_THREAD = 16  # one vector load and one vector store


def as_bits(number: Any, dtype: torch.dtype) -> int:
    """A number as an int64 kernel argument. Triton would round a Python float to float32."""
    if dtype.is_floating_point:
        return int(struct.unpack("q", struct.pack("d", number))[0])
    return (int(number) + 2**63) % 2**64 - 2**63


@triton.jit
def from_bits(bits: tl.tensor, dtype: tl.constexpr) -> tl.tensor:
    value = bits.to(tl.int64)
    if dtype.is_floating():
        value = value.to(tl.float64, bitcast=True)
    return widened(value, dtype)


@triton.jit
def widened(value: tl.tensor, dtype: tl.constexpr) -> tl.tensor:
    """`value` in the type that torch computes `dtype` in."""
    return value.to(tl.float32 if dtype.is_fp16() or dtype.is_bf16() else dtype)


@triton.jit
def read(pointer, bits, strides, index, inside, sizes, dtype: tl.constexpr):
    """An operand's values: from memory, or from the launch's own arguments."""
    if pointer is None:
        value = from_bits(bits, dtype)
    else:
        value = tl.load(pointer + offsets(index, sizes, strides), inside)
        if pointer.dtype.element_ty != dtype:
            value = widened(value, pointer.dtype.element_ty).to(dtype)
        value = widened(value, dtype)
    return value


def empty_result(a: Operand, b: Operand, dtype: torch.dtype, device: torch.device) -> Tensor:
    """Memory for the result, in the order of the first operand that has its shape."""
    tensors = [t for t in (a, b) if isinstance(t, Tensor)]
    shape = torch.broadcast_tensors(*tensors)[0].shape
    for tensor in tensors:
        if tensor.shape == shape:
            return torch.empty_like(tensor, dtype=dtype, device=device)
    return torch.empty(shape, dtype=dtype, device=device)


def launch(kernel: triton.JITFunction, out: Tensor, a: Operand, b: Operand, *extra: int) -> None:
    """The kernel takes `out, count, sizes`, then `pointer, bits, strides` for each operand."""
    if out.numel() == 0:
        return
    views = {i: t.expand(out.shape) for i, t in enumerate((a, b)) if isinstance(t, Tensor)}
    sizes, _, *strides = coalesce(out.shape, out.stride(), *(t.stride() for t in views.values()))
    arguments: list[object] = []
    for position, operand in enumerate((a, b)):
        if position in views:
            arguments += [operand, 0, strides.pop(0)]
        else:
            arguments += [None, as_bits(operand, out.dtype), None]
    block = _WARPS * 32 * _BYTES_PER_THREAD // out.itemsize
    kernel[(triton.cdiv(out.numel(), block),)](
        out,
        out.numel(),
        sizes,
        *arguments,
        *extra,
        BLOCK=block,
        WIDE=needs_64_bits(out, *views.values()),
        num_warps=_WARPS,
    )
