"""Find a multilabel_margin_loss of an empty batch that was never written."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import torch
from torch import Tensor

if TYPE_CHECKING:
    from bugbook.auditing.watch import Watch

_MEAN, _SUM = 1, 2  # reductions


def install(watch: Watch) -> None:
    @watch.operator(torch.ops.aten.multilabel_margin_loss_forward.default)
    def loss(result: tuple[Tensor, Tensor], x: Tensor, target: Tensor, reduction: int) -> None:
        if not x.numel() and reduction in (_MEAN, _SUM):
            watch.suspect(lambda: _error(result[0].item(), reduction))


def _error(got: float, reduction: int) -> str | None:
    if reduction == _MEAN and not math.isnan(got):
        return f"the mean loss of an empty batch is {got:.3g} from unwritten memory, not nan"
    if reduction == _SUM and got != 0:
        return f"the summed loss of an empty batch is {got:.3g} from unwritten memory, not 0"
    return None
