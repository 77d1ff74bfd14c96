"""A cdist that subtracts before it squares, whatever the number of rows."""

from typing import Any

import torch
from torch import Tensor

_DEFAULT = "use_mm_for_euclid_dist_if_necessary"
_DIRECT = "donot_use_mm_for_euclid_dist"
_HALVES = (torch.float16, torch.bfloat16)


def cdist(x1: Tensor, x2: Tensor, p: float = 2.0, compute_mode: str = _DEFAULT) -> Tensor:
    """`torch.cdist`, by the direct formula in every `compute_mode`.

    With many columns, that is far slower than torch's matrix product.
    """
    if p != 2 or compute_mode not in (_DEFAULT, _DIRECT, "use_mm_for_euclid_dist"):
        return torch.cdist(x1, x2, p, compute_mode)
    if x1.dtype in _HALVES or x2.dtype in _HALVES:  # the direct kernel has no such dtypes
        if not x1.is_meta and torch.is_autocast_enabled(x1.device.type):  # it asks for float32
            x1, x2 = (x.float() if x.dtype in _HALVES else x for x in (x1, x2))
        elif x1.dtype == x2.dtype:
            return cdist(x1.float(), x2.float()).to(x1.dtype)
    if torch.jit.is_tracing():  # type: ignore[attr-defined]
        return torch.cdist(x1, x2, 2.0, _DIRECT)  # a trace with a Function cannot be saved
    # torch.compile refuses a Function that is given the same tensor twice.
    distances: Tensor = _Distances.apply(x1, x2.view_as(x2))
    return distances


class _Distances(torch.autograd.Function):
    """The direct formula, without torch's backward pass for it.

    That one is wrong under `torch.func.jacrev`, has no derivative on older releases, and on CUDA
    holds the differences of all the pairs at once.
    """

    generate_vmap_rule = True

    @staticmethod
    def forward(x1: Tensor, x2: Tensor) -> Tensor:
        return torch.cdist(x1, x2, 2.0, _DIRECT)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Tensor, Tensor], output: Tensor) -> None:
        ctx.save_for_backward(*inputs, output)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor]:
        x1, x2, distances = ctx.saved_tensors
        # Take as many rows at a time as fit in a CPU's cache, or keep a GPU busy.
        room = 2**18 if x1.is_cpu and not torch.compiler.is_compiling() else 2**25
        step = max(1, room * x1.size(-2) // max(1, distances.numel() * x1.size(-1)))
        columns = x2.mT.contiguous().unsqueeze(-3)
        for_x1, for_x2 = [], x2.new_zeros(())
        blocks = (tensor.split(step, -2) for tensor in (x1, distances, grad))
        for rows, lengths, upstream in zip(*blocks, strict=True):
            # Each pair pulls along its difference, and not at all where the distance is 0.
            weights = upstream / torch.threshold(lengths, 0, torch.inf)
            pulls = (rows.contiguous().unsqueeze(-1) - columns) * weights.unsqueeze(-2)
            for_x1.append(pulls.sum(-1))
            for_x2 = for_x2 - pulls.sum(-3)
        return torch.cat(for_x1, -2).sum_to_size(x1.shape), for_x2.mT.sum_to_size(x2.shape)
