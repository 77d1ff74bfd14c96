"""A checkpoint that is never reentrant."""

from typing import Any

import torch
from torch.utils._pytree import tree_leaves


def checkpoint(*args: Any, use_reentrant: bool | None = None, **kwargs: Any) -> Any:
    """`torch.utils.checkpoint.checkpoint`, never reentrant, whatever `use_reentrant` says.

    So autograd records the block, and its parameters get gradients whatever its arguments are.
    """
    import torch.utils.checkpoint as theirs  # slow to import in torch 2.4

    if "function" in kwargs:
        args = (kwargs.pop("function"), *args)
    # Torch notices a change in place, and replays a GPU's random numbers, by positional tensors.
    nested = [x for x in args[1:] if not isinstance(x, torch.Tensor)]
    others = [x for x in tree_leaves((nested, kwargs)) if isinstance(x, torch.Tensor)]
    if not others or torch.compiler.is_compiling():  # the compiler does its own bookkeeping
        return theirs.checkpoint(*args, use_reentrant=False, **kwargs)
    function, count = args[0], len(args) - 1

    def block(*given: Any, **named: Any) -> Any:
        return function(*given[:count], **named)

    return theirs.checkpoint(block, *args[1:], *others, use_reentrant=False, **kwargs)
