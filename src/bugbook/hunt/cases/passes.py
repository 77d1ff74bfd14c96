"""The forward and the backward pass of a call. Scripts repeat these functions."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

Op = Callable[..., list[Any]]  # takes a call's tensors, and gives a flat list of its results
Pass = Callable[[Op, list[Tensor]], list[Any]]
Change = Callable[[Tensor], Tensor]


def forward_pass(op: Op, inputs: list[Tensor]) -> list[Any]:
    return op(*inputs)


def backward_pass(op: Op, inputs: list[Tensor]) -> list[Any]:
    leaves, outs = tracked(inputs), tracked(op(*inputs))
    upstream = [random_like(out) for out in outs]
    return list(torch.autograd.grad(outs, leaves, upstream, allow_unused=True)) if outs else []


def tracked(values: Sequence[Any]) -> list[Tensor]:
    return [value for value in values if torch.is_tensor(value) and value.requires_grad]


def random_like(x: Tensor) -> Tensor:
    """The same values on every device, and in every precision."""
    return torch.rand(x.shape, dtype=torch.cfloat if x.is_complex() else None).to(x)


def changed(tensors: Sequence[Tensor], change: Change, at: Sequence[int]) -> list[Tensor]:
    return [change(x) if index in at else x for index, x in enumerate(tensors)]
