"""The radix sort with 2023's mistake: the end marker lands on the last bucket's start."""

from torch import Tensor

from bugbook.bugs.sort_radix_overflow.fix import radix_sort, running_starts


def top_byte_starts(counts: list[int]) -> list[int]:
    """Where each bucket of the last pass begins. Negative keys, 0x80 to 0xff, come first."""
    starts = running_starts(counts, order=[*range(0x80, 0x100), *range(0x80)])
    starts[0x7F] = sum(counts)  # meant to mark where the last bucket ends
    return starts


def sort(keys: Tensor) -> Tensor:
    """A vector of signed integers in ascending order, like `keys.sort().values`."""
    return radix_sort(keys, top_byte_starts)
