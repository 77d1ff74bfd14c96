"""A margin loss that is defined for an empty batch."""

from torch import Tensor
from torch.nn import _reduction, functional


def multi_margin_loss(
    input: Tensor,
    target: Tensor,
    p: int = 1,
    margin: float = 1.0,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """`F.multi_margin_loss`. The sum of no losses is 0, and their mean is NaN."""
    if size_average is not None or reduce is not None:
        reduction = _reduction.legacy_get_string(size_average, reduce)
    _reduction.get_enum(reduction)  # torch's own error for an unknown name
    losses = functional.multi_margin_loss(input, target, p, margin, weight, reduction="none")
    return reduced(losses, reduction)


def reduced(losses: Tensor, reduction: str) -> Tensor:
    if reduction == "none":
        return losses
    return losses.sum() if reduction == "sum" else losses.mean()
