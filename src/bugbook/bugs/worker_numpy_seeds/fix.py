"""A DataLoader that seeds NumPy's global generator in each worker, as torch 1.9 and later do."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
import torch

if TYPE_CHECKING:
    from collections.abc import Callable

T = TypeVar("T")


class SeedingLoader(torch.utils.data.DataLoader[T]):
    """`torch.utils.data.DataLoader`, which seeds `np.random` before your `worker_init_fn` runs.

    A generator that the dataset owns still repeats. `bugbook.fixes.DataLoader` reseeds those.
    """

    def _get_iterator(self) -> Any:
        own = self.worker_init_fn
        self.worker_init_fn = partial(_start, own)
        try:
            return super()._get_iterator()
        finally:
            self.worker_init_fn = own


def _start(own: Callable[[int], None] | None, worker: int) -> None:
    base_seed = torch.initial_seed() - worker  # new each time that workers start
    np.random.seed(np.random.SeedSequence([worker, base_seed]).generate_state(4))
    if own is not None:
        own(worker)
