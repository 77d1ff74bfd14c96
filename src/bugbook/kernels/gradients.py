"""Decide whether autograd must know about a call, and refuse derivatives that do not exist."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import torch
from torch import Tensor

Result = TypeVar("Result")


def needs_gradient(*operands: object) -> bool:
    for operand in operands:
        if isinstance(operand, Tensor) and operand.requires_grad:
            return torch.is_grad_enabled()
    return False


def without_derivative(name: str, function: Callable[..., Result], *operands: Tensor) -> Result:
    """Call `function`. Backward raises, where a detached result would drop the gradient."""
    if not needs_gradient(*operands):
        return function(*operands)
    return cast(Result, _NoDerivative.apply(name, function, *operands))


class _NoDerivative(torch.autograd.Function):
    generate_vmap_rule = True

    @staticmethod
    def forward(name: str, function: Callable[..., Any], *operands: Tensor) -> Any:
        return function(*operands)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        ctx.operator = inputs[0]

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> Any:
        raise NotImplementedError(f"the derivative of {ctx.operator} is not implemented")
