"""Write values as Python source."""

import enum
import math
import textwrap
from collections.abc import Sequence
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy
import torch
from torch import Tensor

from bugbook.hunt.cases.copying import is_ordinary, memory_of

# A repro stays readable: past these counts a tensor is written as random values in its range.
exact_floats = ContextVar("exact_floats", default=64)
MOST_EXACT = 4096


class NoSource(Exception):
    """Something cannot be written as source. The message says what."""


class Name(str):
    """Source that `literal` passes through as it is."""


class Lambda(Name):
    """The source of a lambda, which can be called too, so that a script shows what ran."""

    def __call__(self, x: Any) -> Tensor:
        result: Tensor = _evaluated(self)(x)
        return result


@lru_cache(maxsize=256)
def _evaluated(source: str) -> Any:
    return eval(source, {"torch": torch})


@dataclass(frozen=True, eq=False)
class Spelled:
    """An argument that has no literal, with the source that stands for it."""

    source: str
    value: Any

    @staticmethod
    def unwrap(argument: Any) -> Any:
        return argument.value if isinstance(argument, Spelled) else argument


def has_literal(value: Any) -> bool:
    with suppress(NoSource):
        return bool(literal(value))
    return False


def literal(value: Any) -> str:
    match value:
        case Name():
            return str(value)
        case Spelled():
            return value.source
        case Tensor():
            return tensor_literal(value, "cpu")
        case enum.Enum():
            pass
        case numpy.generic():
            return literal(value.item())
        case float() if not math.isfinite(value):
            return f'float("{value}")'
        case complex():
            return f"complex({literal(value.real)}, {literal(value.imag)})"
        case None | int() | float() | str() | bytes() | range() | torch.Size():
            return repr(value)
        case torch.dtype() | torch.layout() | torch.memory_format():
            return str(value)
        case torch.device():
            return f'torch.device("{value}")'
        case slice():
            return f"slice{literal((value.start, value.stop, value.step))}"
        case _ if value is Ellipsis:
            return "..."
        case _ if type(value) is list:
            return f"[{', '.join(map(literal, value))}]"
        case _ if type(value) is tuple:
            return f"({', '.join(map(literal, value))}{',' if len(value) == 1 else ''})"
        case _ if type(value) is dict:
            return "{" + ", ".join(f"{literal(k)}: {literal(v)}" for k, v in value.items()) + "}"
    raise NoSource(f"a {type(value).__name__} cannot be written into a script")


def bracketed(opening: str, items: Sequence[str], closing: str) -> str:
    """On one line if that is short, or else with a line for each item."""
    if len(line := f"{opening}{', '.join(items)}{closing}") <= 80 and "\n" not in line:
        return line
    return "\n".join([opening, *(textwrap.indent(f"{item},", "    ") for item in items), closing])


def is_plain(tensor: Tensor) -> bool:
    return tensor.layout == torch.strided and not (
        tensor.is_quantized or tensor.is_nested or tensor.is_meta
    )


def tensor_literal(tensor: Tensor, device: str, exact: bool = False) -> str:
    if not is_plain(tensor):
        raise NoSource("only dense tensors can be written into a script")
    if not is_ordinary(tensor):
        return _strided_literal(tensor.detach(), device, exact)
    tensor = tensor.detach().cpu()
    inexact = tensor.is_floating_point() or tensor.is_complex()
    shape = ", ".join(map(str, tensor.shape))
    dtype = "" if tensor.dtype == torch.float32 else f", dtype={tensor.dtype}"
    if tensor.numel() == 0:
        source = f"torch.zeros({shape}{dtype})"
    elif tensor.numel() <= (exact_floats.get() if inexact and not exact else MOST_EXACT):
        values = tensor.tolist()
        if tensor.dtype == torch.float32:
            values = _shortest(values)
        source = f"torch.tensor({literal(values)}{dtype})"
    elif tensor.is_complex():
        source = f"torch.randn({shape}{dtype})"
    elif inexact:
        low, high = (f"{float(end):.4g}" for end in tensor.float().nan_to_num(0, 0, 0).aminmax())
        source = f"torch.empty({shape}{dtype}).uniform_({low}, {high})"
    else:
        least, most = map(int, tensor.long().aminmax())
        source = f"torch.randint({least}, {most + 1}, {tuple(tensor.shape)}{dtype})"
    return source if device == "cpu" else f'{source}.to("{device}")'


def _strided_literal(tensor: Tensor, device: str, exact: bool) -> str:
    order = sorted(range(tensor.ndim), key=tensor.stride().__getitem__, reverse=True)
    if is_ordinary(stored := tensor.permute(order)):
        back = ", ".join(str(order.index(dim)) for dim in range(tensor.ndim))
        return f"{tensor_literal(stored, device, exact)}.permute({back})"
    layout = f"{tuple(tensor.shape)}, {tensor.stride()}, {tensor.storage_offset()}"
    return f"{tensor_literal(memory_of(tensor), device, exact)}.as_strided({layout})"


def _shortest(values: Any) -> Any:
    """The fewest digits that give the same float32 values."""
    if isinstance(values, list):
        return [_shortest(value) for value in values]
    return float(str(numpy.float32(values)))
