"""A margin loss that is defined for an empty batch."""

from torch import Tensor

from bugbook.bugs.multi_margin_empty_batch.losses import per_sample


def reduce(losses: Tensor, reduction: str) -> Tensor:
    if reduction == "none":
        return losses
    out = losses.new_empty(())
    return out.copy_(losses.sum() if reduction == "sum" else losses.mean())


def multi_margin_loss(
    scores: Tensor,
    targets: Tensor,
    p: int = 1,
    margin: float = 1.0,
    weight: Tensor | None = None,
    *,
    reduction: str = "mean",
) -> Tensor:
    """The multi-class hinge loss, like `torch.nn.functional.multi_margin_loss`."""
    if reduction not in ("none", "sum", "mean"):
        raise ValueError(f"reduction must be none, sum or mean, not {reduction!r}")
    return reduce(per_sample(scores, targets, p, margin, weight), reduction)
