"""The loss of each sample, which the fix and the reenactment share."""

import torch
from torch import Tensor


def per_sample(
    scores: Tensor, targets: Tensor, p: int, margin: float, weight: Tensor | None
) -> Tensor:
    """How far the wrong classes come within `margin` of the right one, averaged over classes."""
    if p not in (1, 2):
        raise ValueError(f"p must be 1 or 2, not {p}")
    if scores.ndim not in (1, 2) or targets.ndim > 1 or targets.numel() != scores[..., 0].numel():
        raise RuntimeError(f"scores {list(scores.shape)} and targets {list(targets.shape)} differ")
    rows, right = torch.atleast_2d(scores), targets.reshape(-1, 1)
    hinges = (margin - rows.gather(1, right) + rows).relu().scatter(1, right, 0)
    losses: Tensor = (hinges if p == 1 else hinges.square()).mean(1).view(targets.shape)
    return losses if weight is None else losses * weight[targets]
