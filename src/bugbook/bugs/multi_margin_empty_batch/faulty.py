"""The margin loss with torch's mistake: an empty batch returns before the result is written."""

from torch import Tensor

from bugbook.bugs.multi_margin_empty_batch import fix


def multi_margin_loss(
    input: Tensor,
    target: Tensor,
    p: int = 1,
    margin: float = 1.0,
    weight: Tensor | None = None,
    *,
    reduction: str = "mean",
) -> Tensor:
    """The multi-class hinge loss, like `torch.nn.functional.multi_margin_loss`."""
    losses = fix.multi_margin_loss(input, target, p, margin, weight, reduction="none")
    return reduced(losses, reduction)


def reduced(losses: Tensor, reduction: str) -> Tensor:
    if reduction == "none":
        return losses
    out = losses.new_empty(())
    if losses.numel() == 0:
        return out
    return out.copy_(losses.sum() if reduction == "sum" else losses.mean())
