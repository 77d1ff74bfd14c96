"""Make memory that nobody wrote show itself."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch


@contextmanager
def nan_in_new_memory() -> Iterator[None]:
    """In its deterministic mode, torch fills every new floating-point tensor with NaN."""
    before = torch.get_deterministic_debug_mode()
    torch.set_deterministic_debug_mode("warn")
    try:
        yield
    finally:
        torch.set_deterministic_debug_mode(before)
