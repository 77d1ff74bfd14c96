"""Find a gradient that arrives at another accumulator than the one that DDP hooked."""

from __future__ import annotations

import weakref
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

if TYPE_CHECKING:
    from bugbook.auditing.hits import Line
    from bugbook.auditing.watch import Watch


class Slot(NamedTuple):
    owner: nn.Module
    leaf: str
    hooked: Any

    def stray(self) -> Any:
        """The parameter's accumulator, if DDP has no hook on it."""
        parameter = self.owner._parameters.get(self.leaf)
        if parameter is None or not parameter.requires_grad or parameter.is_inference():
            return None
        return None if (node := _accumulator(parameter)) is self.hooked else node


@dataclass
class Wrapped:
    slots: list[Slot]
    ranks: int
    by_owner: dict[int, list[Slot]] = field(default_factory=dict)
    line: Line | None = None  # where the hooks were lost
    passes: int = 0
    strays: list[tuple[Any, Any]] = field(default_factory=list)  # with our hooks' handles
    arrived: list[int] = field(default_factory=list)  # the sizes of their gradients

    def forget_pass(self) -> None:
        for _, handle in self.strays:
            handle.remove()
        self.strays, self.arrived = [], []


def install(watch: Watch) -> None:
    models: weakref.WeakKeyDictionary[nn.Module, Wrapped] = weakref.WeakKeyDictionary()

    @watch.after(DistributedDataParallel, "_ddp_init_helper")
    def wrapped(result: None, ddp: Any, parameters: list[Tensor], *args: object) -> None:
        # These two modes do not rely on the accumulators that are hooked here.
        exempt = getattr(ddp, "mixed_precision", None) or getattr(ddp, "_use_python_reducer", False)
        if exempt or (ranks := torch.distributed.get_world_size(ddp.process_group)) == 1:
            return
        model, waiting = Wrapped([], ranks), set(map(id, parameters))
        for owner in ddp.module.modules():
            for leaf, parameter in owner._parameters.items():
                if id(parameter) in waiting:
                    waiting.remove(id(parameter))
                    model.slots.append(Slot(owner, leaf, _accumulator(parameter)))
                    model.by_owner.setdefault(id(owner), []).append(model.slots[-1])
        if model.slots:
            models[ddp] = model

    @watch.after(nn.Module, "_apply")
    @watch.after(nn.Module, "_load_from_state_dict")
    def changed(result: object, module: nn.Module, /, *args: object, **kwargs: object) -> None:
        for model in models.values() if models else ():
            if not model.line and any(slot.stray() for slot in model.by_owner.get(id(module), ())):
                model.line = watch.line()

    @watch.before(DistributedDataParallel, "_pre_forward")
    def forward(ddp: Any, /, *args: object, **kwargs: object) -> None:
        model = models.get(ddp)
        if not (model and torch.is_grad_enabled() and ddp.require_backward_grad_sync):
            return
        model.passes += 1
        # One parameter in each pass is enough to find, in time, a write to `.data`.
        if not model.line and model.slots[model.passes % len(model.slots)].stray():
            model.line = watch.line()
        if model.line:
            model.forget_pass()
            for node in filter(None, map(Slot.stray, model.slots)):
                hook = partial(_note, model.arrived, node.variable.numel())
                model.strays.append((node, node.register_hook(hook)))

    @watch.after(torch.autograd, "_engine_run_backward")
    def backward(result: object, *args: object, **kwargs: object) -> None:
        if not models or torch._C._current_autograd_node():  # a checkpoint's inner pass
            return
        for model in models.values():
            if model.arrived:
                watch.suspect(partial(_harm, model), at=model.line)
                model.forget_pass()


def _note(arrived: list[int], size: int, *gradients: object) -> None:
    arrived.append(size)


def _harm(model: Wrapped) -> str:
    return (
        f"{len(model.arrived):,} of {len(model.slots):,} parameters "
        f"({sum(model.arrived):,} elements) had lost DDP's hook by this line, so a later backward "
        f"pass did not average their gradients over the {model.ranks} ranks"
    )


def _accumulator(parameter: Tensor) -> Any:
    with torch.inference_mode(False), torch.enable_grad():
        return torch.autograd.graph.get_gradient_edge(parameter).node
