"""A checkpoint that is never reentrant."""

from typing import Any

import torch
from torch.utils._pytree import tree_leaves


def checkpoint(*args: Any, use_reentrant: bool | None = None, **kwargs: Any) -> Any:
    """`torch.utils.checkpoint.checkpoint`, never reentrant, whatever `use_reentrant` says.

    So autograd records the block, and its parameters get gradients whatever its arguments are.
    """
    import torch.utils.checkpoint as theirs  # slow to import in torch 2.4

    # Torch replays the random numbers of a GPU only if it holds a positional argument.
    if kwargs.get("preserve_rng_state", True) and _gpus(kwargs) - _gpus(args):
        raise ValueError("pass a tensor of each GPU by position, or dropout will not be replayed.")
    return theirs.checkpoint(*args, use_reentrant=False, **kwargs)


def _gpus(arguments: object) -> set[torch.device]:
    tensors = [x for x in tree_leaves(arguments) if isinstance(x, torch.Tensor)]
    return {x.device for x in tensors if x.device.type not in ("cpu", "meta")}
