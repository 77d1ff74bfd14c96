"""Saved-tensor hooks that cannot tie an output to its own grad_fn."""

from collections.abc import Callable
from typing import Any

from torch import Tensor
from torch.autograd import graph


class saved_tensors_hooks(graph.saved_tensors_hooks):
    """`torch.autograd.graph.saved_tensors_hooks`, for a `pack_hook` that may keep its argument.

    A tensor with a `grad_fn` reaches `pack_hook` detached: the same storage, but a new object that
    does not require a gradient. Parameters and other leaves arrive as they are. Gradients of
    every order are unchanged, because autograd puts the `grad_fn` back when it unpacks.
    """

    def __init__(
        self, pack_hook: Callable[[Tensor], Any], unpack_hook: Callable[[Any], Tensor]
    ) -> None:
        if not (callable(pack_hook) and callable(unpack_hook)):
            raise TypeError("pack_hook and unpack_hook must both be callable")
        super().__init__(detaching(pack_hook), unpack_hook)


class save_on_cpu(graph.save_on_cpu):
    """`torch.autograd.graph.save_on_cpu`, without the leak of tensors already on the CPU."""

    def __init__(self, pin_memory: bool = False, device_type: str = "cuda") -> None:
        super().__init__(pin_memory, device_type)
        self.pack_hook = detaching(self.pack_hook)


def detaching(pack_hook: Callable[[Tensor], Any]) -> Callable[[Tensor], Any]:
    """`pack_hook`, given no tensor that leads back to the graph."""
    return lambda tensor: pack_hook(tensor if tensor.is_leaf else tensor.detach())
