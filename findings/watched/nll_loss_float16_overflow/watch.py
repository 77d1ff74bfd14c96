"""Find a mean nll_loss or cross_entropy in float16 whose sum or count has overflowed."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

if TYPE_CHECKING:
    from bugbook.auditing.watch import Watch

_MEAN = 1  # the reduction
_TARGETS = 1024  # fewer are unlikely to overflow
_ELEMENTS = 2**21  # targets that are read at once


def install(watch: Watch) -> None:
    aten = torch.ops.aten

    @watch.operator(aten.nll_loss_forward.default, aten.nll_loss2d_forward.default)
    def loss(result: Any, x: Tensor, target: Tensor, weight: Any, how: int, ignored: int) -> None:
        if x.dtype != torch.float16 or how != _MEAN or not target.ndim or not target.numel():
            return
        if not x.is_cpu:
            if target.numel() >= _TARGETS:
                watch.cannot_watch("on a GPU, reading a float16 result would make it wait")
        elif x.ndim > 1 and not all(math.isfinite(t.item()) for t in result):
            watch.suspect(lambda: _error(result[0].item(), x, target, weight, ignored))


def _error(
    got: float, x: Tensor, target: Tensor, weight: Tensor | None, ignored: int
) -> str | None:
    total = count = 0.0
    rows = max(1, _ELEMENTS // target[0].numel())
    for scores, classes in zip(x.split(rows), target.split(rows), strict=True):
        counted = classes != ignored
        classes = classes.long().where(counted, 0)
        losses = -scores.gather(1, classes[:, None])[:, 0][counted].double()
        weights = torch.ones_like(losses) if weight is None else weight[classes[counted]].double()
        total, count = total + losses.dot(weights).item(), count + weights.sum().item()
    fits = count and abs(total / count) < torch.finfo(x.dtype).max
    if fits and not math.isclose(got, total / count, rel_tol=0.05, abs_tol=1e-4):
        return f"the mean loss of {target.numel():,} targets is {got:.3g}, not {total / count:.3g}"
    return None
