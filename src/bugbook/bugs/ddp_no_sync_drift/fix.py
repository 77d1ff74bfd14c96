"""A DistributedDataParallel that averages every gradient. It also runs on torch 1.9 and 2.3."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_flatten, tree_unflatten


class DistributedDataParallel(nn.parallel.DistributedDataParallel):
    """`torch.nn.parallel.DistributedDataParallel`, with the same arguments and the same traffic.

    With `find_unused_parameters=True`, a parameter counts as used if it has a gradient when the
    synchronizing forward pass runs, wherever that came from. The module must then return its
    tensors bare, or in tuples, lists and dicts. A hook from `Tensor.register_hook` on a parameter
    may be called with None. If torch warns that it found no unused parameters, keep the flag.
    """

    def forward(self, *inputs: Any, **kwargs: Any) -> Any:
        searches = self.find_unused_parameters and not self.static_graph
        if not (searches and self.require_backward_grad_sync and torch.is_grad_enabled()):
            return super().forward(*inputs, **kwargs)
        with self.module.register_forward_hook(tie_to_output):
            return super().forward(*inputs, **kwargs)


def tie_to_output(module: nn.Module, inputs: object, output: Any) -> Any:
    """Make the backward pass visit each parameter that has a gradient already."""
    waiting = [p for p in module.parameters() if p.requires_grad and p.grad is not None]
    if not waiting:
        return output
    leaves, structure = tree_flatten(output)
    places = [i for i, leaf in enumerate(leaves) if isinstance(leaf, Tensor) and leaf.requires_grad]
    if not places:
        raise TypeError(
            f"the module returned a {type(output).__name__} with no tensor in it that requires a "
            "gradient. Return such a tensor, bare or in a tuple, a list or a dict."
        )
    tied = iter(_Tie.apply(len(places), *(leaves[i] for i in places), *waiting))
    return tree_unflatten(
        [next(tied) if i in places else x for i, x in enumerate(leaves)], structure
    )


class _Tie(torch.autograd.Function):
    """Pass the first `count` tensors through. The others join the graph, and get no gradient."""

    @staticmethod
    def forward(ctx: Any, count: int, *tensors: Tensor) -> tuple[Tensor, ...]:
        ctx.set_materialize_grads(False)
        ctx.others = len(tensors) - count
        return tuple(tensor.detach() for tensor in tensors[:count])

    @staticmethod
    def backward(ctx: Any, *grads: Tensor | None) -> tuple[Tensor | None, ...]:
        return (None, *grads, *[None] * ctx.others)
