"""A radix sort that keeps every key inside its buffer."""

from torch import Tensor

from bugbook.bugs.sort_radix_overflow.radix import radix_sort, running_starts


def top_byte_starts(counts: list[int]) -> list[int]:
    """Where each bucket of the last pass begins. Negative keys, 0x80 to 0xff, come first."""
    return running_starts(counts, order=[*range(0x80, 0x100), *range(0x80)])


def sort(keys: Tensor) -> Tensor:
    """A vector of signed integers in ascending order, like `keys.sort().values`."""
    return radix_sort(keys, top_byte_starts)
