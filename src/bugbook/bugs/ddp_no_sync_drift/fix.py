"""A DistributedDataParallel that averages every gradient. It also runs on torch 2.3."""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

if not hasattr(nn.parallel.DistributedDataParallel, "_run_ddp_forward"):
    raise ImportError(f"this DistributedDataParallel cannot run on torch {torch.__version__}.")


class DistributedDataParallel(nn.parallel.DistributedDataParallel):
    """`torch.nn.parallel.DistributedDataParallel`, with the same arguments and the same traffic.

    With `find_unused_parameters=True`, a parameter counts as used if it has a gradient when the
    synchronizing forward pass runs, wherever that came from. If torch warns that it found no
    unused parameters, keep the flag.
    """

    def _run_ddp_forward(self, *inputs: Any, **kwargs: Any) -> Any:
        output = super()._run_ddp_forward(*inputs, **kwargs)
        searches = self.find_unused_parameters and not self.static_graph
        if searches and self.require_backward_grad_sync and torch.is_grad_enabled():
            return tie_to_output(self.module, output)
        return output


def tie_to_output(module: nn.Module, output: Any) -> Any:
    """Make the backward pass visit each parameter that has a gradient already."""
    waiting = [p for p in module.parameters() if p.requires_grad and p.grad is not None]
    found: dict[int, Tensor] = {}
    _map(lambda tensor: found.setdefault(id(tensor), tensor), output)
    if not (waiting and found):
        return output
    for parameter in waiting:
        _skip_empty_visits(parameter)
    tied = _Tie.apply(len(found), *found.values(), *waiting)
    places = {key: place for place, key in enumerate(found)}
    return _map(lambda tensor: tied[places[id(tensor)]], output)


def _map(function: Callable[[Tensor], Tensor], value: Any) -> Any:
    """Replace the tensors that require a gradient, in the containers that DDP looks into."""
    if isinstance(value, Tensor):
        return function(value) if value.requires_grad else value
    items: dict[Any, Any] = {}
    if isinstance(value, (list, tuple)):
        items = dict(enumerate(value))
    elif isinstance(value, dict):
        items = value
    elif dataclasses.is_dataclass(value) and not isinstance(value, type):
        items = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    mapped = {key: _map(function, item) for key, item in items.items()}
    changed = {key: item for key, item in mapped.items() if item is not items[key]}
    if not changed:
        return value
    if isinstance(value, tuple):
        return getattr(type(value), "_make", type(value))(list(mapped.values()))
    result = copy.copy(value)
    for key, item in changed.items():
        if isinstance(result, (list, dict)):
            result[key] = item
        else:
            object.__setattr__(result, key, item)  # it may be frozen
    return result


def _skip_empty_visits(parameter: Tensor) -> None:
    """Keep the parameter's own hooks from being called by a visit that brings no gradient."""
    before = parameter._backward_hooks or {}
    after = getattr(parameter, "_post_accumulate_grad_hooks", None) or {}
    if not (before or after):
        return
    visit = next((hook for hook in before.values() if isinstance(hook, _Visit)), None)
    if visit is None:
        parameter.register_hook(visit := _Visit())
    for hooks in (before, after):
        for key, hook in hooks.items():
            # Leave ours, and those of register_multi_grad_hook, which counts the visits.
            if getattr(hook, "__module__", None) not in (__name__, "torch.autograd.graph"):
                hooks[key] = visit.skipping(hook, gets_gradient=hooks is before)


class _Visit:
    empty = False

    def __call__(self, grad: Tensor | None) -> None:
        self.empty = grad is None

    def skipping(self, hook: Callable[[Any], Any], gets_gradient: bool) -> Callable[[Any], Any]:
        return lambda x: None if (x is None if gets_gradient else self.empty) else hook(x)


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
