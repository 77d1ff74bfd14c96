"""Keep a fused optimizer's gradients and state in the layout of their parameters."""

from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.optim import Optimizer

AnyOptimizer = TypeVar("AnyOptimizer", bound=Optimizer)


def guard(optimizer: AnyOptimizer) -> AnyOptimizer:
    """Make every step of `optimizer` call `match_strides` first, and return the same optimizer.

    Call it before the first step. It works on any device, and with a closure. Like any hook it
    survives `load_state_dict`, and not `copy.deepcopy` or pickling of the optimizer itself.
    """
    if not isinstance(optimizer, Optimizer):
        raise TypeError(f"expected an optimizer, not {type(optimizer).__name__}")
    optimizer.register_step_pre_hook(_before_step)
    return optimizer


def match_strides(optimizer: Optimizer) -> None:
    """In fused groups, copy each gradient and state tensor that is not laid out as its parameter.

    A parameter with gaps or overlaps raises ValueError, since others may share its memory.
    """
    for group in optimizer.param_groups:
        for parameter in group["params"] if group.get("fused") else ():
            if parameter.grad is None or parameter.grad.is_sparse:
                continue
            strides = parameter.stride()
            if not (parameter.is_contiguous() or _is_dense(parameter)):
                raise ValueError(
                    f"a fused optimizer cannot update a parameter with gaps or overlaps (shape "
                    f"{tuple(parameter.shape)}, strides {strides}). Make it from a clone()."
                )
            if parameter.grad.stride() != strides:
                parameter.grad = _like(parameter, parameter.grad)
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


def _before_step(
    optimizer: Optimizer, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[tuple[Any, ...], dict[str, Any]] | None:
    closure = args[1] if len(args) > 1 else kwargs.get("closure")
    if closure is None:
        match_strides(optimizer)
        return None

    def then_match() -> Any:  # the gradients do not exist until the closure has run
        loss = closure()
        match_strides(optimizer)
        return loss

    return args[:1], {**kwargs, "closure": then_match}
