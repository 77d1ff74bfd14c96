"""A `torch.tensor` that copies a list of NumPy arrays an array at a time."""

from functools import reduce
from typing import Any

import numpy as np
import torch
from torch import Tensor

_MOST_DIMS = 32  # NumPy 1's limit; it also ends the search in a list that holds itself
_NAMES = "bool uint8 uint16 uint32 int8 int16 int32 int64 float16 float32 float64"
_NAMES += " complex64 complex128"
_TO_TORCH: dict[np.dtype[Any], torch.dtype] = {
    np.dtype(n): getattr(torch, n) for n in _NAMES.split()
}
_TO_NUMPY = {value: key for key, value in _TO_TORCH.items()}
_FLOATS = (torch.float16, torch.bfloat16, torch.float32, torch.float64)


def tensor(
    data: Any,
    *,
    dtype: torch.dtype | None = None,
    device: torch.device | str | int | None = None,
    requires_grad: bool = False,
    pin_memory: bool = False,
    **options: Any,
) -> Tensor:
    """`torch.tensor`, with the same dtype, shape and values, but fast for lists of NumPy arrays.

    The fast path takes lists and tuples, nested to any depth, of plain arrays of one shape. Their
    dtypes may differ, and are promoted by torch's rules, not NumPy's. The result is a copy.
    On the CPU NumPy may own its memory, in which case `resize_` raises if it has to grow.

    Everything else goes to `torch.tensor`, at its speed and with its errors. That includes ragged
    lists, and casts that torch checks element by element or refuses, such as of floats to integers.
    """
    # The compiler would trace NumPy's calls with other rules for dtypes.
    if _starts_with_an_array(data) and not options and not torch.compiler.is_compiling():
        result = _joined(data, dtype)
        if result is not None:
            result = result.pin_memory() if pin_memory else result
            result = result.to(torch.empty(0, device=device).device)  # None is the default device
            return result.requires_grad_() if requires_grad else result
    if dtype is None and device is None and not (requires_grad or pin_memory or options):
        return torch.tensor(data)  # parsing the keywords takes as long as a small tensor
    options.update(requires_grad=requires_grad, pin_memory=pin_memory)
    return torch.tensor(data, dtype=dtype, device=device, **options)


def _starts_with_an_array(data: Any) -> bool:
    """A first look, so that a long list of numbers is not searched."""
    depth = 0
    while type(data) in (list, tuple) and data and depth < _MOST_DIMS:
        data, depth = data[0], depth + 1
    return depth > 0 and type(data) is np.ndarray


def _joined(data: Any, dtype: torch.dtype | None) -> Tensor | None:
    """The tensor, on the CPU, or None where NumPy might not give what torch does."""
    arrays, shape = _arrays_in(data)
    sources = list(dict.fromkeys(array.dtype for array in arrays))
    if not sources or any(source not in _TO_TORCH for source in sources):
        return None
    target = _promoted(sources) if dtype is None else dtype
    if target is None or (carrier := _carrier(sources, target)) is None:
        return None
    return torch.from_numpy(np.array(arrays, dtype=carrier, order="C").reshape(shape)).to(target)


def _arrays_in(data: Any) -> tuple[list[Any], list[int]]:
    """The arrays of a regular nest of lists, and the whole's shape. Otherwise no arrays."""
    level, shape = [data], list[int]()
    while set(map(type, level)) <= {list, tuple} and len(shape) < _MOST_DIMS:
        if len(lengths := set(map(len, level))) != 1:
            return [], []
        shape += lengths
        level = [item for items in level for item in items]
    # Subclasses, such as masked arrays, may have elements other than those in their memory.
    if shape and set(map(type, level)) == {np.ndarray} and len({a.shape for a in level}) == 1:
        shape += level[0].shape
        if level[0].ndim and level[0].size and len(shape) <= _MOST_DIMS:
            return level, shape
    return [], []


def _promoted(sources: list[np.dtype[Any]]) -> torch.dtype | None:
    try:
        return reduce(torch.promote_types, [_TO_TORCH[source] for source in sources])
    except RuntimeError:  # uint16 and uint32 have few rules
        return None


def _carrier(sources: list[np.dtype[Any]], target: torch.dtype) -> np.dtype[Any] | None:
    """A dtype to join the arrays in, from which `target` gets the values that torch would store."""
    choices = [_TO_NUMPY[target]] if target in _TO_NUMPY else []
    if target in _FLOATS:  # torch reads each element as a double, and rounds that
        choices += [np.dtype("float32"), np.dtype("float64")]
    elif choices and choices[0].kind in "iu" and np.dtype("bool") in sources:
        return None  # torch does not take NumPy's bools for integers
    return next((c for c in choices if all(np.can_cast(s, c) for s in sources)), None)
