"""Find a margin loss of an empty batch whose sum or mean was never written."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

if TYPE_CHECKING:
    from bugbook.auditing.watch import Watch

_MEAN, _SUM = 1, 2  # torch's numbers for the reductions


def install(watch: Watch) -> None:
    @watch.operator(torch.ops.aten.multi_margin_loss.default)
    def margin_loss(loss: Tensor, scores: Tensor, *rest: Any) -> None:
        if not scores.numel():
            reduction = rest[4] if len(rest) > 4 else _MEAN  # a default is not passed on
            watch.suspect(lambda: _garbage(loss, reduction))


def _garbage(loss: Tensor, reduction: int) -> str | None:
    if reduction == _SUM and (value := loss.item()) != 0:
        return f"the sum of no losses was {value:.2g}, not 0"
    if reduction == _MEAN and not math.isnan(value := loss.item()):
        return f"the mean of no losses was {value:.2g}, not NaN"
    return None
