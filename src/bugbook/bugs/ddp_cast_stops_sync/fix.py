"""A check that DistributedDataParallel can still average every gradient."""

from collections.abc import Collection, Iterator
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch._compile import _disable_dynamo
from torch.autograd.graph import get_gradient_edge
from torch.nn.parallel import DistributedDataParallel

Wrapper = TypeVar("Wrapper", bound=DistributedDataParallel)

_LOST = (
    "DDP would not average the gradient of {}, which was moved, cast, replaced or unfrozen after "
    "it was wrapped. Wrap ddp.module again on every rank. To evaluate only, use torch.no_grad()."
)


def guard_ddp(ddp: Wrapper) -> Wrapper:
    """Make each forward pass with gradients raise if a parameter lacks DDP's hook. Returns `ddp`.

    Call it straight after wrapping, and before `torch.compile`. As with any hook, a direct call
    of `ddp.forward` goes unchecked.
    """
    if not isinstance(ddp, DistributedDataParallel):
        raise TypeError(f"guard_ddp needs a DistributedDataParallel, not {type(ddp).__name__}.")
    if ddp.mixed_precision is not None:
        raise ValueError("DDP's own mixed_precision casts the parameters, so it cannot be guarded.")
    for name, parameter in _trained(ddp.module, ddp.parameters_to_ignore):
        # An accumulator lives only while it is held, so a mark is lost unless DDP holds this one.
        _accumulator(parameter).metadata["held"] = True
        if not _accumulator(parameter).metadata.pop("held", False):
            raise RuntimeError(_LOST.format(name))
    ddp.register_forward_pre_hook(_Guard(ddp.module, ddp.parameters_to_ignore))
    return ddp


class _Guard:
    def __init__(self, module: nn.Module, ignored: Collection[str]) -> None:
        self.module, self.ignored = module, ignored
        self.hooked = {_accumulator(parameter) for _, parameter in _trained(module, ignored)}

    @_disable_dynamo  # torch.compiler.disable would import the compiler at once
    def __call__(self, ddp: DistributedDataParallel, inputs: object) -> None:
        if torch.is_grad_enabled():
            inside = self.module in ddp.modules()  # ddp.module may have been compiled, or replaced
            for name, parameter in _trained(self.module if inside else ddp.module, self.ignored):
                if get_gradient_edge(parameter).node not in self.hooked:
                    raise RuntimeError(_LOST.format(name))

    def __reduce__(self) -> tuple[Any, ...]:  # a copy of DDP hooks the copied parameters
        return _Guard, (self.module, self.ignored)


def _trained(module: nn.Module, ignored: Collection[str]) -> Iterator[tuple[str, Tensor]]:
    for path, owner in module.named_modules():
        for leaf, parameter in owner._parameters.items():
            name = f"{path}.{leaf}"  # as DDP spells it, with a dot even at the top
            if parameter is not None and parameter.requires_grad and name not in ignored:
                yield name.lstrip("."), parameter


def _accumulator(parameter: Tensor) -> Any:
    with torch.inference_mode(False), torch.enable_grad():
        return get_gradient_edge(parameter).node
