"""Describe strided memory to a kernel in as few dimensions as possible."""

import math
from collections.abc import Sequence

Ints = tuple[int, ...]
Layout = tuple[Ints, Ints]  # sizes and strides
INT32_MAX = 2**31 - 1
# A block of indices may run past the last element before its mask is applied.
_OVERRUN = 2**20


def coalesce(sizes: Sequence[int], *strides: Sequence[int]) -> list[Ints]:
    """Return the sizes, then each tensor's strides, with neighbouring dims merged where all allow.

    The dims come out in the first tensor's memory order, slowest first. Contiguous tensors end
    up with one dim of stride 1, which Triton turns into vector loads.
    """
    dims = [dim for dim in zip(sizes, *strides, strict=True) if dim[0] != 1]
    merged: list[Ints] = []
    for size, *steps in sorted(dims, key=lambda dim: -dim[1]):
        if merged and list(merged[-1][1:]) == [step * size for step in steps]:
            size *= merged.pop()[0]
        merged.append((size, *steps))
    return list(zip(*(merged or [(1,) + (0,) * len(strides)]), strict=True))


def contiguous_strides(sizes: Sequence[int]) -> Ints:
    return tuple(math.prod(max(n, 1) for n in sizes[dim + 1 :]) for dim in range(len(sizes)))


def broadcast_strides(sizes: Sequence[int], strides: Sequence[int], ndim: int) -> Ints:
    """A tensor's strides once it is broadcast to `ndim` dims."""
    own = (0 if size == 1 else step for size, step in zip(sizes, strides, strict=True))
    return (0,) * (ndim - len(sizes)) + tuple(own)


def result_strides(sizes: Sequence[int], *operands: Layout) -> Ints:
    """The strides that torch gives an elementwise result of these sizes."""
    strides = []
    for own_sizes, own_strides in operands:
        added = len(sizes) - len(own_sizes)
        dims = zip(own_sizes, sizes[added:], own_strides, strict=True)
        strides.append([0] * added + [step if own == size else 0 for own, size, step in dims])

    def is_outer(a: int, b: int) -> bool | None:
        """Whether dim `a` is outside dim `b`, in the first operand that orders them, if any."""
        for steps in strides:
            if steps[a] and steps[b] and (steps[a] != steps[b] or sizes[a] > sizes[b]):
                return steps[a] >= steps[b]
        return None

    order = list(reversed(range(len(sizes))))  # innermost first
    for moving in range(1, len(order)):
        for place in reversed(range(moving)):
            outside = is_outer(order[place], order[moving])
            if outside is False:
                break
            if outside:
                order[place], order[moving], moving = order[moving], order[place], place
    inner = {dim: order[:place] for place, dim in enumerate(order)}
    return tuple(math.prod(max(sizes[d], 1) for d in inner[dim]) for dim in range(len(sizes)))


def last_offset(sizes: Sequence[int], strides: Sequence[int]) -> int:
    """How many elements lie between the first and the farthest, in memory."""
    return sum((size - 1) * step for size, step in zip(sizes, strides, strict=True))


def needs_64_bits(sizes: Sequence[int], *strides: Sequence[int]) -> bool:
    farthest = max(last_offset(sizes, steps) for steps in strides)
    return max(math.prod(sizes), farthest) > INT32_MAX - _OVERRUN


def blocks(count: int, block: int) -> int:
    """How many blocks cover `count` elements."""
    return -(-count // block)


def next_power_of_2(count: int) -> int:
    return 1 << (count - 1).bit_length()
