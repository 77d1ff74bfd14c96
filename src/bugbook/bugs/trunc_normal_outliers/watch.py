"""Find weights that start training at a far-off bound, where an infinite draw was clamped.

It follows the operators, so it also sees a library's copy of torch's old function.
"""

from __future__ import annotations

import math
import threading
import weakref
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import torch

if TYPE_CHECKING:
    from bugbook.auditing.hits import Line
    from bugbook.auditing.watch import Watch

_FAR = 10  # standard deviations
_HARMFUL = 1.05  # times the std. A lone outlier in a large float32 tensor does less.
_PLAIN = (torch.Tensor, torch.nn.Parameter)
_SAMPLE, _DRAWS_KEPT = 2**16, 1024


class _Outliers(NamedTuple):
    line: Line
    number: int
    bound: float
    std: float  # of the other values
    spoilt_std: float


def install(watch: Watch) -> None:
    last = threading.local()
    drawn: dict[torch.Size, list[_Outliers]] = {}
    examined: weakref.WeakSet[Any] = weakref.WeakSet()  # optimizers

    @watch.operator(torch.ops.aten.erfinv_.default)
    def erfinv(result: torch.Tensor, x: torch.Tensor) -> None:
        last.address = x.data_ptr()

    @watch.before_operator(torch.ops.aten.clamp_.default)
    def clamp(x: torch.Tensor, min: float | None = None, max: float | None = None) -> None:
        address = vars(last).pop("address", None)
        if not address or address != x.data_ptr() or min is None:
            return
        if outliers := _outliers(x.detach(), min, watch.line()):
            drawn.setdefault(x.shape, []).append(outliers)
            del drawn[x.shape][:-_DRAWS_KEPT]
            examined.clear()

    # By now a checkpoint may have replaced the weights, and then no harm was done.
    @watch.optimizer_step()
    def step(optimizer: Any) -> None:
        if drawn and optimizer not in examined:
            examined.add(optimizer)
            for p in (p for group in optimizer.param_groups for p in group["params"]):
                weight = getattr(p, "_local_tensor", p)  # a DTensor is drawn shard by shard
                if type(weight) in _PLAIN and (found := _take(weight, drawn.get(weight.shape, []))):
                    watch.suspect(partial(_describe, found, weight.numel()), at=found.line)


def _outliers(x: torch.Tensor, bound: float, line: Line) -> _Outliers | None:
    if not (number := int(x.isneginf().sum())):
        return None
    sample = x.flatten()[:_SAMPLE].float()
    finite = sample[sample.isfinite()]
    if len(finite) < 2:
        return None
    std, distance = finite.std().item(), abs(bound - finite.mean().item())
    share = number / x.numel()
    spoilt_std = math.sqrt((1 - share) * (std**2 + share * distance**2))
    if not (distance > _FAR * std and spoilt_std > _HARMFUL * std and math.isfinite(bound)):
        return None
    rounded = torch.tensor(bound, dtype=x.dtype, device="cpu").item()
    return _Outliers(line, number, rounded, std, spoilt_std)


def _take(weight: torch.Tensor, draws: list[_Outliers]) -> _Outliers | None:
    """Remove the draw whose outliers this weight has. Counts survive a cast, a move or a copy."""
    numbers = {bound: int((weight == bound).sum()) for bound in {draw.bound for draw in draws}}
    for index, draw in enumerate(draws):
        if numbers[draw.bound] == draw.number:
            return draws.pop(index)
    return None


def _describe(outliers: _Outliers, size: int) -> str:
    return (
        f"{outliers.number:,} of {size:,} weights were set to {outliers.bound:g} and went into "
        f"training so, which made their std {outliers.spoilt_std:.3g} instead of {outliers.std:.3g}"
    )
