"""An nn.Module as a plain function, whose last argument holds its parameters and buffers."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn

from bugbook.hunt.cases.copying import copy_of
from bugbook.hunt.cases.scripts import define, joined, source_of

STATE = "module_state"  # the keyword of that argument
FUNCTION = "call_module"  # its name in a script


def copy_module(
    module: nn.Module,
    state: dict[str, Tensor],
    arguments: Any,
    dtypes: set[torch.dtype],
    shared: Sequence[Any] = (),
) -> nn.Module:
    """A copy with these parameters and buffers, moved to the arguments' device and dtype."""
    from copy import deepcopy

    own = dict([*module.named_parameters(), *module.named_buffers()])
    swaps = {id(x): x for x in shared} | {id(own[name]): x for name, x in state.items()}
    module = deepcopy(module, swaps)
    tensors = list(filter(torch.is_tensor, torch.utils._pytree.tree_leaves((arguments, state))))
    now = {x.dtype for x in tensors if x.is_floating_point() or x.is_complex()}
    device = max((x.device for x in tensors), key=lambda d: d.type != "cpu", default="cpu")
    return module.to(device, now.pop()) if len(now) == 1 and now != dtypes else module.to(device)


_COPY_MODULE = source_of([copy_module])[1]


@dataclass(frozen=True, eq=False)
class ModuleFunction:
    """Each call gets a copy of the module, so that nothing it caches reaches the next."""

    module: nn.Module
    method: str
    dtypes: set[torch.dtype]  # of the example's tensors

    @cached_property
    def buffers(self) -> frozenset[str]:
        return frozenset(name for name, _ in self.module.named_buffers())

    @cached_property
    def _shared(self) -> list[Any]:
        """Attributes that need no copy or can have none, such as a lock."""
        parts = (vars(part).items() for part in self.module.modules())
        containers = ("_modules", "_parameters", "_buffers")
        values = (value for items in parts for name, value in items if name not in containers)
        return [value for value in values if not torch.is_tensor(value) and copy_of(value) is value]

    def __call__(self, *args: Any, module_state: dict[str, Tensor], **kwargs: Any) -> Any:
        fresh = copy_module(self.module, module_state, (args, kwargs), self.dtypes, self._shared)
        return (fresh if self.method == "forward" else getattr(fresh, self.method))(*args, **kwargs)

    def source(self, expression: str) -> str:
        """Defines `FUNCTION`, given an expression that makes the module."""
        method = "" if self.method == "forward" else f".{self.method}"
        lines = [
            f"module = copy_module(module_under_test, {STATE}, (args, kwargs), {self.dtypes})",
            f"return module{method}(*args, **kwargs)",
        ]
        call = define(FUNCTION, ["*args", STATE, "**kwargs"], lines)
        return joined(f"module_under_test = {expression}", _COPY_MODULE, call)
