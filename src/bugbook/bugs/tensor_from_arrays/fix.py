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
) -> Tensor:
    """`torch.tensor`, with the same dtype, shape and values, but fast for lists of NumPy arrays.

    The fast path takes lists and tuples, nested to any depth, of plain arrays of one shape. Their
    dtypes may differ, and are promoted by torch's rules, not NumPy's. The result is a copy.
    On the CPU NumPy may own its memory, in which case `resize_` cannot grow it.

    Everything else goes to `torch.tensor`, at its speed and with its errors. That includes ragged
    lists, and casts that torch checks element by element or refuses, such as of floats to integers.
    """
    arrays, shape = _arrays_in(data)
    sources = list(dict.fromkeys(array.dtype for array in arrays))
    if sources and all(source in _TO_TORCH for source in sources):
        target = dtype or _promoted(sources)
        if target and (carrier := _carrier(sources, target)) is not None:
            joined = np.array(arrays, dtype=carrier, order="C").reshape(shape)
            result = torch.from_numpy(joined).to(target)
            result = result.pin_memory() if pin_memory else result
            return torch.as_tensor(result, device=device).requires_grad_(requires_grad)
    return torch.tensor(
        data, dtype=dtype, device=device, requires_grad=requires_grad, pin_memory=pin_memory
    )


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
