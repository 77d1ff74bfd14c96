"""An nn.Module as a plain function, whose last argument holds its parameters and buffers."""

import copy
import inspect
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn

from bugbook.hunt.cases.copying import copy_of

STATE = "module_state"  # the keyword of that argument
FUNCTION = "call_module"  # its name in a script

_SOURCE = '''\
from copy import deepcopy
from typing import Any


{helpers}

def call_module(*args, module_state, **kwargs):
    """Call a copy of the module, whose parameters and buffers are those given."""
    own = dict([*module_under_test.named_parameters(), *module_under_test.named_buffers()])
    swaps = {{id(own[name]): tensor for name, tensor in module_state.items()}}
    module = deepcopy(module_under_test, swaps)
    return moved(module, (args, kwargs, module_state), {dtypes}){method}(*args, **kwargs)


module_under_test = {expression}'''


def moved(module: torch.nn.Module, arguments: Any, dtypes: set[torch.dtype]) -> torch.nn.Module:
    """Follow the arguments with `.to()`, which may move more than parameters and buffers."""
    tensors = list(filter(torch.is_tensor, torch.utils._pytree.tree_leaves(arguments)))
    now = {t.dtype for t in tensors if t.is_floating_point() or t.is_complex()}
    device = max((t.device for t in tensors), key=lambda d: d.type != "cpu", default="cpu")
    return module.to(device, now.pop()) if len(now) == 1 and now != dtypes else module.to(device)


@dataclass(frozen=True, eq=False)
class ModuleFunction:
    """Each call gets a copy of the module, so that nothing it caches reaches the next."""

    module: nn.Module
    method: str
    dtypes: set[torch.dtype]  # of the example's tensors

    @cached_property
    def state(self) -> dict[str, Tensor]:
        return dict([*self.module.named_parameters(), *self.module.named_buffers()])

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
        swaps = {id(value): value for value in self._shared}
        swaps |= {id(self.state[name]): tensor for name, tensor in module_state.items()}
        fresh = moved(copy.deepcopy(self.module, swaps), (args, kwargs, module_state), self.dtypes)
        return (fresh if self.method == "forward" else getattr(fresh, self.method))(*args, **kwargs)

    def source(self, expression: str) -> str:
        """Defines `FUNCTION`, given an expression that makes the module."""
        method = "" if self.method == "forward" else f".{self.method}"
        helpers, dtypes = inspect.getsource(moved), self.dtypes
        return _SOURCE.format(expression=expression, method=method, helpers=helpers, dtypes=dtypes)
