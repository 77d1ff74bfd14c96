"""Check dims and operands as torch does, with the same kinds of error."""

import operator
from collections.abc import Iterable
from typing import TypeGuard

import torch
from torch import Tensor

Operand = Tensor | int | float | complex
CPU = torch.device("cpu")


def require_tensor(name: str, value: object) -> None:
    if not isinstance(value, Tensor):
        raise TypeError(f"{name} must be a Tensor, not {type(value).__name__}")


def wrap_dim(dim: int, ndim: int) -> int:
    """Count a negative dim from the end. A 0-dim tensor takes 0 and -1."""
    if type(dim) is not int:
        if isinstance(dim, bool):
            raise TypeError("a dim must be an int, not bool")
        dim = operator.index(dim)
    rank = ndim or 1
    if not -rank <= dim < rank:
        raise IndexError(f"dim {dim} is out of range: expected {-rank} to {rank - 1}")
    return dim % rank


def wrap_distinct_dims(dims: Iterable[int], ndim: int) -> list[int]:
    wrapped = [wrap_dim(dim, ndim) for dim in dims]
    if len(set(wrapped)) < len(wrapped):
        raise RuntimeError(f"repeated dim in {wrapped}")
    return wrapped


def is_cpu_scalar(operand: object) -> TypeGuard[Tensor]:
    return isinstance(operand, Tensor) and operand.is_cpu and operand.ndim == 0


def common_device(*operands: Operand) -> torch.device:
    """The one device that the operands share. Numbers and CPU scalars go with any."""
    device = None
    for t in operands:
        if not isinstance(t, Tensor) or (t.is_cpu and t.ndim == 0):
            continue
        if device is None:
            device = t.device
        elif t.device != device:
            tensors = (t for t in operands if isinstance(t, Tensor) and not is_cpu_scalar(t))
            found = " and ".join(sorted({str(t.device) for t in tensors}))
            raise RuntimeError(f"Expected all tensors to be on the same device, but found {found}")
    return CPU if device is None else device
