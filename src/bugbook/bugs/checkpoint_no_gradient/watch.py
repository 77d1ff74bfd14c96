"""Find trainable parameters that a reentrant checkpoint has left without a gradient."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Iterable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import torch
from torch import nn

if TYPE_CHECKING:
    from bugbook.auditing.hits import Line
    from bugbook.auditing.watch import Watch

_CALLS = ("forward", "__call__", "_call_impl", "_wrapped_call_impl")
# A global hook leaves torch's fast paths on. A new key for each call would cause recompiles.
_PRE_HOOKS, _KEY = nn.modules.module._global_forward_pre_hooks, -1


def install(watch: Watch) -> None:
    # By id: the parameters that ran outside the graph, until their optimizer's next step.
    hidden: dict[int, tuple[weakref.ref[nn.Parameter], Line]] = {}
    thread = threading.local()

    def keep(parameters: Iterable[nn.Parameter], line: Line) -> None:
        hidden.update({id(p): (weakref.ref(p), line) for p in parameters if p.requires_grad})

    def began(cls: type, function: Any, preserve_rng_state: bool, *args: Any) -> None:
        connected = any(torch.is_tensor(arg) and arg.requires_grad for arg in args)
        if connected or not torch.is_grad_enabled():
            return
        if (module := _module_of(function)) is not None:
            keep(module.parameters(), watch.line())
        else:  # see which modules it calls
            thread.function, thread.line = id(function), watch.line()
            _PRE_HOOKS[_KEY] = called

    def called(module: nn.Module, inputs: object) -> None:
        if not torch.compiler.is_compiling() and getattr(thread, "function", None):
            if torch.is_grad_enabled():  # the block has raised, or records a graph of its own
                unhook()
            else:
                keep(module.parameters(recurse=False), thread.line)

    def ended(result: object, cls: type, function: Any, *args: Any) -> None:
        if getattr(thread, "function", None) == id(function):
            unhook()

    def unhook() -> None:
        thread.function = None
        _PRE_HOOKS.pop(_KEY, None)

    @watch.imported("torch.utils.checkpoint")
    def imported(module: Any) -> None:
        # `forward` would be too late to see whether the caller had turned gradients off.
        owner = _Apply(module.CheckpointFunction)
        watch.before(owner, "apply")(began)
        watch.after(owner, "apply")(ended)

    def report(ids: Iterable[int], harm: str) -> None:
        sizes: dict[Line, list[int]] = {}
        for reference, line in [hidden.pop(key) for key in ids if key in hidden]:
            if (p := reference()) is not None and p.requires_grad and p.grad is None:
                sizes.setdefault(line, []).append(p.numel())
        for line, lost in sizes.items():
            watch.suspect(partial(harm.format, len(lost), sum(lost)), at=line)

    @watch.optimizer_step()
    def step(optimizer: Any) -> None:
        if hidden:
            report(
                (id(p) for group in optimizer.param_groups for p in group["params"]),
                "no argument required a gradient, so the optimizer's next step had none for "
                "{:,} of its parameters ({:,} elements) in the checkpointed code",
            )

    @watch.before(torch.autograd, "_engine_run_backward")
    def backward(outputs: Sequence[Any], *args: object, **kwargs: object) -> None:
        if hidden and not any(getattr(output, "requires_grad", True) for output in outputs):
            report(
                list(hidden),
                "no argument required a gradient, so {:,} trainable parameters ({:,} elements) "
                "were left out of the graph, and the loss had no grad_fn",
            )


def _module_of(function: Any) -> nn.Module | None:
    while isinstance(function, partial):
        function = function.func
    if getattr(function, "__name__", None) in _CALLS:
        function = getattr(function, "__self__", None)
    return function if isinstance(function, nn.Module) else None


class _Apply:
    """A Function's `apply` as a plain function, so that a wrapped one still serves a subclass."""

    def __init__(self, owner: Any) -> None:
        def inherited(cls: Any, *args: Any, **kwargs: Any) -> Any:
            return super(owner, cls).apply(*args, **kwargs)  # type: ignore[misc]

        self._owner, self._inherited = owner, inherited

    @property
    def apply(self) -> Any:
        return self._owner.apply.__func__ if "apply" in vars(self._owner) else self._inherited

    @apply.setter
    def apply(self, function: Any) -> None:
        if function is self._inherited:
            del self._owner.apply
        else:
            self._owner.apply = classmethod(function)
