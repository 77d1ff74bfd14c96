"""Saved-tensor hooks that cannot tie an output to its own grad_fn."""

import gc
import sys
from collections.abc import Callable
from types import FunctionType, ModuleType
from typing import Any

from torch import Tensor, nn
from torch.autograd import graph


class saved_tensors_hooks(graph.saved_tensors_hooks):
    """`torch.autograd.graph.saved_tensors_hooks`, for a `pack_hook` that may keep its argument.

    `pack_hook` gets the very tensor that torch would give it. If it returns that tensor or a view
    of it, alone, in a tuple, or as an item or attribute of its result, a detached one is kept
    instead. Gradients of every order are unchanged, because autograd puts the `grad_fn` back when
    it unpacks. A result that holds it in another way, such as a closure, raises
    `NotImplementedError`. So does a hook that keeps it where `unpack_hook` will look it up.
    """

    def __init__(
        self, pack_hook: Callable[[Tensor], Any], unpack_hook: Callable[[Any], Tensor]
    ) -> None:
        if not (callable(pack_hook) and callable(unpack_hook)):
            raise TypeError("pack_hook and unpack_hook must both be callable")
        super().__init__(detaching(pack_hook, unpack_hook), unpack_hook)


class save_on_cpu(graph.save_on_cpu):
    """`torch.autograd.graph.save_on_cpu`, without the leak of tensors already on the CPU."""

    def __init__(self, pin_memory: bool = False, device_type: str = "cuda") -> None:
        super().__init__(pin_memory, device_type)
        self.pack_hook = detaching(self.pack_hook, self.unpack_hook)


def detaching(pack_hook: Callable[[Tensor], Any], unpack_hook: object) -> Callable[[Tensor], Any]:
    """`pack_hook`, with a result that does not lead back to the graph."""

    def pack(tensor: Tensor) -> Any:
        if tensor.is_leaf:  # it has no grad_fn to form a cycle
            return pack_hook(tensor)
        base, references = _base(tensor), sys.getrefcount(tensor)
        packed = _detached(pack_hook(tensor), base)
        if not isinstance(packed, Tensor):
            # The result stands for this tensor alone, so it can be edited.
            parts = packed if isinstance(packed, (list, dict)) else getattr(packed, "__dict__", [])
            if isinstance(parts, (list, dict)):
                for key in range(len(parts)) if isinstance(parts, list) else list(parts):
                    parts[key] = _detached(parts[key], base)
        kept_aside = sys.getrefcount(tensor) > references and _holds(unpack_hook, base)
        if kept_aside or (not isinstance(packed, Tensor) and _holds(packed, base)):
            raise NotImplementedError(
                "pack_hook holds its argument where it cannot be detached, which can leak. "
                "Have the hook keep tensor.detach()."
            )
        return packed

    return pack


def _base(tensor: Tensor) -> Tensor:
    return tensor if tensor._base is None else tensor._base


def _detached(item: Any, base: Tensor) -> Any:
    if isinstance(item, Tensor) and _base(item) is base:
        detached = item.detach()
        vars(detached).update(vars(item))
        return detached
    if type(item) is tuple or (isinstance(item, tuple) and hasattr(item, "_make")):
        return getattr(item, "_make", tuple)([_detached(part, base) for part in item])
    return item


def _holds(item: Any, base: Tensor, depth: int = 5) -> bool:
    """Whether a few references lead from `item` to `base`. A full search could cover the model."""
    if isinstance(item, Tensor):
        return _base(item) is base
    if not depth or not gc.is_tracked(item) or isinstance(item, (type, ModuleType, nn.Module)):
        return False
    if isinstance(item, FunctionType):  # without its globals
        parts = [*(item.__closure__ or ()), item.__defaults__, item.__kwdefaults__]
    else:
        parts = gc.get_referents(item)
    return any(_holds(part, base, depth - 1) for part in parts)
