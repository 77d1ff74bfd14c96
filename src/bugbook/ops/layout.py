"""Describe strided memory to a kernel in as few dimensions as possible."""

from collections.abc import Sequence

from torch import Tensor

INT32_MAX = 2**31 - 1
# A block of indices may run past the last element before its mask is applied.
_OVERRUN = 2**20


def coalesce(sizes: Sequence[int], *strides: Sequence[int]) -> list[tuple[int, ...]]:
    """Return the sizes, then each tensor's strides, with neighbouring dims merged where all allow.

    The dims come out in the first tensor's memory order, slowest first. Contiguous tensors end
    up with one dim of stride 1, which Triton turns into vector loads.
    """
    dims = [dim for dim in zip(sizes, *strides, strict=True) if dim[0] != 1]
    merged: list[tuple[int, ...]] = []
    for size, *steps in sorted(dims, key=lambda dim: -dim[1]):
        if merged and list(merged[-1][1:]) == [step * size for step in steps]:
            size *= merged.pop()[0]
        merged.append((size, *steps))
    return list(zip(*(merged or [(1,) + (0,) * len(strides)]), strict=True))


def last_offset(tensor: Tensor) -> int:
    """How many elements lie between the first and the farthest, in memory."""
    return sum((size - 1) * step for size, step in zip(tensor.shape, tensor.stride(), strict=True))


def needs_64_bits(*tensors: Tensor) -> bool:
    return any(max(t.numel(), last_offset(t)) > INT32_MAX - _OVERRUN for t in tensors)
