"""Buffers that follow their module to a device, but not to a dtype."""

import weakref
from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

Model = TypeVar("Model", bound=nn.Module)


def keep_dtype(model: Model, *endings: str) -> Model:
    """Spare the buffers whose names end so from every later cast of the model, and return it.

    The marks survive deepcopy and pickle, but not TorchScript or torch.export. Code that casts the
    tensors itself, as FSDP's `buffer_dtype` does, is not stopped.
    """
    buffers = dict(model.named_buffers(remove_duplicate=False))
    modules = dict(model.named_modules(remove_duplicate=False))
    if not endings:
        raise ValueError('name the buffers to keep, as in keep_dtype(model, "inv_freq").')
    for ending in endings:
        if not any(name.endswith(ending) for name in buffers):
            raise ValueError(f"the model has no buffer whose name ends in {ending!r}.")
    for name in (name for name in buffers if name.endswith(endings)):
        path, _, leaf = name.rpartition(".")
        owner = modules[path]
        if buffers[name].is_floating_point() and buffers[name].element_size() < 4:
            raise ValueError(f"{name} is rounded already. Call keep_dtype before any cast.")
        if isinstance(owner, torch.jit.ScriptModule):
            raise TypeError(f"{name} is in a scripted module. Cast first, and script afterwards.")
        if not isinstance(owner._apply, _Sparing):
            vars(owner)["_apply"] = _Sparing(owner, set())
        vars(owner)["_apply"].names.add(leaf)
    return model


class _Sparing:
    """One module's `_apply`, which every cast and move goes through."""

    def __init__(self, module: nn.Module, names: set[str]) -> None:
        self.module: Any = weakref.ref(module)  # a cycle would keep its memory until gc runs
        self.names = names

    def __call__(self, convert: Callable[[Tensor], Tensor], *args: Any, **kwargs: Any) -> Any:
        module = self.module()
        kept = [module._buffers.get(name) for name in self.names]

        def sparing(old: Tensor) -> Tensor:
            new = convert(old)
            if new.dtype != old.dtype and any(old is buffer for buffer in kept):
                return old.to(new.device)
            return new

        return type(module)._apply(module, sparing, *args, **kwargs)

    def __reduce__(self) -> tuple[Any, ...]:
        return _Sparing, (self.module(), self.names)
