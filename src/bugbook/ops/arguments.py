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
    if isinstance(dim, bool):
        raise TypeError("a dim must be an int, not bool")
    dim, rank = operator.index(dim), max(ndim, 1)
    if not -rank <= dim < rank:
        raise IndexError(f"dim {dim} is out of range: expected {-rank} to {rank - 1}")
    return dim % rank


def wrap_distinct_dims(dims: Iterable[int], ndim: int) -> list[int]:
    wrapped = [wrap_dim(dim, ndim) for dim in dims]
    if len(set(wrapped)) < len(wrapped):
        raise RuntimeError(f"repeated dim in {wrapped}")
    return wrapped


def is_cpu_scalar(operand: object) -> TypeGuard[Tensor]:
    return isinstance(operand, Tensor) and operand.ndim == 0 and operand.is_cpu


def common_device(*operands: Operand) -> torch.device:
    """The one device that the operands share. Numbers and CPU scalars go with any."""
    devices = {t.device for t in operands if isinstance(t, Tensor) and not is_cpu_scalar(t)}
    if len(devices) > 1:
        found = " and ".join(sorted(map(str, devices)))
        raise RuntimeError(f"Expected all tensors to be on the same device, but found {found}")
    return devices.pop() if devices else CPU
