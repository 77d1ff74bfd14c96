"""A radix sort that keeps every key inside its buffer. It teaches, and is too slow to use."""

from collections.abc import Callable, Iterable

import torch
from torch import Tensor

Starts = Callable[[list[int]], list[int]]
_SIGNED = (torch.int8, torch.int16, torch.int32, torch.int64)


def top_byte_starts(counts: list[int]) -> list[int]:
    """Where each bucket of the last pass begins. Negative keys, 0x80 to 0xff, come first."""
    return running_starts(counts, order=[*range(0x80, 0x100), *range(0x80)])


def sort(keys: Tensor) -> Tensor:
    """A vector of signed integers in ascending order, like `keys.sort().values`."""
    return radix_sort(keys, top_byte_starts)


def radix_sort(keys: Tensor, top_byte_starts: Starts) -> Tensor:
    if keys.ndim != 1 or keys.dtype not in _SIGNED:
        raise TypeError(f"expected a vector of signed integers, not {keys.dtype} {[*keys.shape]}")
    for byte in range(keys.itemsize - 1):
        keys = one_pass(keys, byte, running_starts)
    return one_pass(keys, keys.itemsize - 1, top_byte_starts)


def one_pass(keys: Tensor, byte: int, starts_of: Starts) -> Tensor:
    """Deal the keys into 256 buckets by one byte. Within a bucket they keep their order."""
    digits = (keys >> 8 * byte).to(torch.uint8)
    counts = digits.bincount(minlength=256).tolist()
    out = torch.empty_like(keys)
    for bucket, (start, count) in enumerate(zip(starts_of(counts), counts, strict=True)):
        if count:
            out.narrow(0, start, count).copy_(keys[digits == bucket])
    return out


def running_starts(counts: list[int], order: Iterable[int] = range(256)) -> list[int]:
    """Each bucket starts where the one before it in `order` ends."""
    starts, end = [0] * len(counts), 0
    for bucket in order:
        starts[bucket] = end
        end += counts[bucket]
    return starts
