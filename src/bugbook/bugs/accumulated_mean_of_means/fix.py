"""A cross-entropy for gradient accumulation, in which every label of a step counts alike."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Literal

import torch
from torch import Tensor, distributed


def split_cross_entropy(
    targets: Iterable[Tensor],
    *,
    weight: Tensor | None = None,
    ignore_index: int = -100,
    label_smoothing: float = 0.0,
    group: distributed.ProcessGroup | Literal["local"] | None = None,
) -> list[Callable[[Tensor], Tensor]]:
    """Given the targets of one step's micro-batches, return a loss function for each.

    Each takes logits, laid out as for `cross_entropy`. Their losses add up to the whole batch's
    mean, so do not divide them again. They are computed in at least float32.

    In a distributed run, every rank of `group` must call this, and their gradients must then be
    averaged, as by DDP. With `group="local"`, only this rank's labels count.
    """
    targets = list(targets)
    if not targets:
        raise ValueError("a step needs the targets of at least one micro-batch")
    if weight is not None:
        weight = _widen(weight)
    count = torch.stack([_count(target, weight, ignore_index) for target in targets]).sum()
    ranks = 1
    if group is None:
        if distributed.is_available() and distributed.is_initialized():
            raise ValueError(
                "say whose labels count: group=torch.distributed.group.WORLD, another group that "
                'averages its gradients, or "local"'
            )
    elif group != "local":
        distributed.all_reduce(count, group=group)
        ranks = distributed.get_world_size(group)

    def loss_for(target: Tensor) -> Callable[[Tensor], Tensor]:
        def loss(logits: Tensor) -> Tensor:
            total = torch.nn.functional.cross_entropy(
                _widen(logits),
                target,
                weight,
                ignore_index=ignore_index,
                label_smoothing=label_smoothing,
                reduction="sum",
            )
            return total * ranks / count

        return loss

    return [loss_for(target) for target in targets]


def _count(target: Tensor, weight: Tensor | None, ignore_index: int) -> Tensor:
    """What `reduction="mean"` would divide this micro-batch's sum by."""
    if target.is_floating_point():  # class probabilities, whose mean takes no account of weights
        positions = target.shape[:1] + target.shape[2:] if target.ndim > 1 else torch.Size()
        return target.new_full((), positions.numel(), dtype=torch.int64)
    target = target.long()  # uint8 would wrap -100 around, and index as a mask
    kept = target != ignore_index
    return kept.sum() if weight is None else weight[target * kept].where(kept, 0).sum()


def _widen(tensor: Tensor) -> Tensor:
    """A sum of many losses overflows float16, and loses its low bits in bfloat16."""
    return tensor.float() if tensor.dtype in (torch.float16, torch.bfloat16) else tensor
