"""Find a cdist whose matrix formula has lost its digits."""

from __future__ import annotations

from typing import TYPE_CHECKING

import torch
from torch import Tensor

if TYPE_CHECKING:
    from bugbook.auditing.watch import Watch

_ROWS, _COLUMNS = 32, 2048  # of the result that are computed again
_MATTERS = 0.01  # of the median distance


def install(watch: Watch) -> None:
    @watch.operator(torch.ops.aten._euclidean_dist.default)
    def distances(result: Tensor, x1: Tensor, x2: Tensor) -> None:
        if result.numel():
            watch.suspect(lambda: _error(result, x1, x2))


def _error(result: Tensor, x1: Tensor, x2: Tensor) -> str | None:
    first = (0,) * (result.ndim - 2)  # cdist has broadcast the batch dims by now
    x1, x2, result = x1[first][:_ROWS], x2[first][:_COLUMNS], result[first][:_ROWS, :_COLUMNS]
    exact = torch.cdist(x1.double(), x2.double(), compute_mode="donot_use_mm_for_euclid_dist")
    error, median = (result - exact).abs().max().item(), exact.median().item()
    if error > _MATTERS * median > 0:
        return f"distances are off by up to {error:.2g}, where their median is {median:.2g}"
    return None
