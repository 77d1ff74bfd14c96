"""Leave a mark in memory that the allocator is about to hand out again."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

_BLOCKS = 256


@contextmanager
def recycled_blocks(mark: int, length: int, device: torch.device) -> Iterator[set[int]]:
    """Free many int32 blocks of `length` that hold `mark`. Yields their addresses.

    Allocators prefer a free block of the right size to new memory. Every other block stays
    in use, so that the freed ones are neither merged nor given back to the system.
    """
    blocks = [torch.full((length,), mark, dtype=torch.int32, device=device) for _ in range(_BLOCKS)]
    freed = {block.data_ptr() for block in blocks[1::2]}
    del blocks[1::2]
    yield freed
