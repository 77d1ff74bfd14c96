"""Find an adaptive_avg_pool3d on the CPU whose window's sum has stalled or overflowed."""

from __future__ import annotations

from typing import TYPE_CHECKING

import torch
from torch import Tensor

if TYPE_CHECKING:
    from bugbook.auditing.watch import Watch

_HALF = (torch.bfloat16, torch.float16)
_TERMS = 64  # a smaller window loses too little
_ELEMENTS = 2**22  # that are averaged again, in the first window of each channel
_MATTERS = 0.05  # of the exact mean, or of its terms' norm where they cancel


def install(watch: Watch) -> None:
    @watch.operator(torch.ops.aten._adaptive_avg_pool3d.default)
    def pool(result: Tensor, x: Tensor, size: list[int]) -> None:
        if x.is_cpu and x.dtype in _HALF and x.numel() >= _TERMS * result.numel() > 0:
            watch.suspect(lambda: _error(result, x))


def _error(result: Tensor, x: Tensor) -> str | None:
    if x.ndim == 5:
        result, x = result[0], x[0]
    depth, height, width = (-(-x.shape[dim] // result.shape[dim]) for dim in (1, 2, 3))
    count = depth * height * width
    channels = _ELEMENTS // count
    terms = x[:channels, :depth, :height, :width].double().div_(count)
    got, exact = result[:channels, 0, 0, 0], terms.sum((1, 2, 3))
    error, size = (got - exact).norm().item(), exact.norm().item()
    rounding = torch.finfo(got.dtype).tiny  # a mean may round to zero in any kernel
    if size and error > max(_MATTERS * max(size, terms.norm().item()), rounding):
        harm = f"is off by {error / size:.0%}" if got.isfinite().all() else "overflowed"
        return f"the mean of a window of {count:,} values in {got.dtype} {harm}"
    return None
