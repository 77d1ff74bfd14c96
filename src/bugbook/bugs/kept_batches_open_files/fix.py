"""A copy of a batch that holds no shared memory, and so no open file."""

import copy
from typing import Any, TypeVar

import torch
from torch.overrides import TorchFunctionMode

T = TypeVar("T")


def unshared(batch: T) -> T:
    """Copy a batch of any structure, with a clone of each tensor in it.

    Unlike `copy.deepcopy`, it copies only a view's own elements, and not its whole storage.
    So views that overlapped no longer do. A tensor that autograd has computed raises.
    """
    with _CloneTensors():
        return copy.deepcopy(batch)


class _CloneTensors(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is not torch.Tensor.__deepcopy__:
            return func(*args, **(kwargs or {}))
        tensor, memo = args
        if tensor.grad_fn is not None:
            raise ValueError("This tensor's graph may hold its batch. Call detach() on it first.")
        if tensor.is_nested:  # its clone would share the offsets
            raise NotImplementedError("Keep unshared(tensor.unbind()) for a nested tensor.")
        clone = tensor.detach().clone().requires_grad_(tensor.requires_grad)
        clone.grad = copy.deepcopy(tensor.grad, memo)
        vars(clone).update(copy.deepcopy(vars(tensor), memo))
        return clone
