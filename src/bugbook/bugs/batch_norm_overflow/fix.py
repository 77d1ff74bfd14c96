"""Undo what an overflow does to a model's running statistics."""

import warnings
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn

_KINDS = ("running_mean", "running_var", "num_batches_tracked")


@contextmanager
def keep_statistics_finite(model: nn.Module) -> Iterator[None]:
    """If the block leaves any running statistic inf or NaN, put them all back, and warn.

    Put the forward and the backward pass inside, since checkpointing runs a layer in both.
    The block's end waits for the GPU. Statistics that were spoilt before it began raise.
    """
    saved = {name: buffer.detach().clone() for name, buffer in _statistics(model).items()}
    try:
        yield
    finally:
        now = _statistics(model)
        if not _are_finite(now.values()):
            if not _are_finite(saved.values()):
                raise RuntimeError(
                    "The running statistics were not finite before this block. Compute them "
                    "again with torch.optim.swa_utils.update_bn (for an InstanceNorm, call its "
                    "reset_running_stats), and keep every forward and backward pass of training "
                    "inside the block."
                )
            for name, old in saved.items():
                now[name].data.copy_(old)  # by .data, or a backward pass after it would raise
            warnings.warn("Undid an inf or a NaN in the running statistics.", stacklevel=3)


def _statistics(model: nn.Module) -> dict[str, Tensor]:
    return {name: buffer for name, buffer in model.named_buffers() if name.endswith(_KINDS)}


def _are_finite(buffers: Iterable[Tensor]) -> bool:
    by_device = defaultdict(list)  # so as to wait once for each
    for buffer in buffers:
        if buffer.is_floating_point():
            by_device[buffer.device].append(buffer.flatten())
    return all(torch.cat(group).isfinite().all() for group in by_device.values())
