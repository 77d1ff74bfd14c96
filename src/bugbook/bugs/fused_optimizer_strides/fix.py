"""Keep a fused optimizer's gradients and state in the layout of their parameters."""

import weakref
from functools import partial
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.optim import Optimizer

AnyOptimizer = TypeVar("AnyOptimizer", bound=Optimizer)


def guard(optimizer: AnyOptimizer) -> AnyOptimizer:
    """Make every step of `optimizer` match the strides first, and return the same optimizer.

    Call it before the first step. It works on any device, and with a closure. After the step each
    `.grad` is the tensor that it was before. A copy or a pickle of the optimizer is guarded too.
    """
    if not isinstance(optimizer, Optimizer):
        raise TypeError(f"expected an optimizer, not {type(optimizer).__name__}")
    if "_strides_guard" not in vars(optimizer):
        hooks = _Hooks()
        optimizer.register_step_pre_hook(hooks.before)
        after = optimizer.register_step_post_hook(hooks.after)
        vars(optimizer)["_optimizer_step_post_hooks"].move_to_end(after.id, last=False)
        # torch leaves hooks out of a copy. The reference is weak, so that `del` frees the state.
        reduce = partial(_reduce, weakref.ref(optimizer))
        vars(optimizer).update(_strides_guard=hooks, __reduce_ex__=reduce)
        for inner in vars(optimizer).values():  # a wrapper, such as ZeroRedundancyOptimizer
            if isinstance(inner, Optimizer):
                guard(inner)
    return optimizer


def match_strides(optimizer: Optimizer) -> None:
    """In fused groups, replace each gradient or state that is not laid out as its parameter.

    A parameter with gaps or overlaps raises ValueError, since others may share its memory.
    """
    _match(optimizer, [])


def _match(optimizer: Optimizer, replaced: list[tuple[Tensor, Tensor]]) -> None:
    for group in optimizer.param_groups:
        for parameter in group["params"] if group.get("fused") else ():
            grad = parameter.grad
            if grad is None or grad.is_sparse:
                continue
            strides = parameter.stride()
            if not (parameter.is_contiguous() or _is_dense(parameter)):
                raise ValueError(
                    f"a fused optimizer cannot update a parameter with gaps or overlaps (shape "
                    f"{tuple(parameter.shape)}, strides {strides}). Make it from a clone()."
                )
            if grad.stride() != strides:
                parameter.grad = _like(parameter, grad)
                replaced.append((parameter, grad))
            state = optimizer.state.get(parameter, {})
            for name, value in state.items():
                if name != "step" and isinstance(value, Tensor) and value.stride() != strides:
                    state[name] = _like(parameter, value)


def _is_dense(tensor: Tensor) -> bool:
    expected = 1
    for stride, size in sorted(zip(tensor.stride(), tensor.shape, strict=True)):
        if size != 1 and stride != expected:
            return False
        expected *= size
    return True


def _like(parameter: Tensor, value: Tensor) -> Tensor:
    if value.shape != parameter.shape:
        raise ValueError(f"state of shape {value.shape} for a parameter of {parameter.shape}")
    return torch.empty_like(parameter, dtype=value.dtype).copy_(value.detach())


class _Hooks:
    def __init__(self) -> None:
        self.replaced: list[tuple[Tensor, Tensor]] = []
        self.unstarted: list[Tensor] = []
        # A compiler is free to choose strides of its own.
        self.match = torch.compiler.disable(_match)

    def before(self, optimizer: Optimizer, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        self.replaced.clear()
        self.unstarted = _without_momentum(optimizer) if hasattr(optimizer, "found_inf") else []
        closure = args[1] if len(args) > 1 else kwargs.get("closure")
        if closure is None and len(optimizer._optimizer_step_pre_hooks) == 1:
            self.match(optimizer, self.replaced)
            return None

        def then_match() -> Any:  # the closure, or a later hook, may set the gradients
            loss = None if closure is None else closure()
            self.match(optimizer, self.replaced)
            return loss

        if len(args) > 1:
            return (args[0], then_match, *args[2:]), kwargs
        return args, {**kwargs, "closure": then_match}

    def after(self, optimizer: Optimizer, args: object, kwargs: object) -> None:
        """Put the gradients back, since each may be a view of a buffer that its owner zeroes."""
        while self.replaced:
            parameter, grad = self.replaced.pop()
            if getattr(optimizer, "grad_scale", None) is not None and parameter.grad is not None:
                grad.detach().copy_(parameter.grad)  # which the kernel has unscaled
            parameter.grad = grad
        # When GradScaler skips fused SGD's first step, the new momentum is uninitialised memory.
        if self.unstarted and vars(optimizer)["found_inf"]:
            for parameter in self.unstarted:
                optimizer.state[parameter].pop("momentum_buffer", None)


def _without_momentum(optimizer: Optimizer) -> list[Tensor]:
    groups = (group for group in optimizer.param_groups if group.get("momentum"))
    stepped = (p for group in groups for p in group["params"] if p.grad is not None)
    return [p for p in stepped if optimizer.state.get(p, {}).get("momentum_buffer") is None]


def _reduce(reference: Any, protocol: int) -> tuple[Any, ...]:
    state = reference().__getstate__()
    kept = {name: state[name] for name in state if name not in ("_strides_guard", "__reduce_ex__")}
    return _guarded_copy, (type(reference()), kept)


def _guarded_copy(kind: type[Optimizer], state: dict[str, Any]) -> Optimizer:
    optimizer = kind.__new__(kind)
    optimizer.__setstate__(state)
    return guard(optimizer)
