"""Take a call's results apart. A script repeats these functions if pytree is not enough."""

import types
from typing import Any

import numpy
import torch


def parts_of(value: Any, inside: tuple[int, ...] = ()) -> list[Any]:
    """The tensors, numbers and strings in any container or object, and what cannot be opened."""
    if value is None or isinstance(value, (torch.Tensor, int, float, complex, str, bytes)):
        return [value]
    if isinstance(value, type):
        return [value.__qualname__]
    if isinstance(value, numpy.ndarray | numpy.generic) and value.dtype.kind in "biufc":
        return [torch.from_numpy(numpy.array(value))]
    if id(value) in inside:
        return []
    if isinstance(value, list | tuple):
        items = [*value, *getattr(value, "__dict__", {}).values()]
    elif type(value) is dict:
        items = [*value.values(), *value]
    else:
        try:
            make, *state = value.__reduce_ex__(4)  # what pickle would save
        except Exception:
            return [value]
        if isinstance(make, str):  # from the name of a constant, such as a dtype
            return [value]
        items = [*state[:2], *(list(more or ()) for more in state[2:4])]
    return [part for item in items for part in parts_of(item, (*inside, id(value)))]


def results_of(function: Any, /, *args: Any, **kwargs: Any) -> tuple[list[Any], list[Any]]:
    """What a call returns, and what its arguments hold afterwards."""

    def history(tensor: torch.Tensor) -> object:
        return (tensor if tensor._base is None else tensor._base).grad_fn

    arguments = [(argument, parts_of(argument)) for argument in (*args, *kwargs.values())]
    earlier = {id(t): history(t) for _, its in arguments for t in its if torch.is_tensor(t)}
    result = function(*args, **kwargs)
    returned = parts_of(list(result) if isinstance(result, types.GeneratorType) else result)
    held = []
    for argument, before in arguments:
        after = parts_of(argument)
        for tensor in filter(torch.is_tensor, after):
            # Only a write that autograd has recorded has a gradient of its own.
            own = history(tensor) is not earlier.get(id(tensor))
            held.append(tensor if own and id(tensor) not in map(id, returned) else tensor.detach())
        old, new = ([p for p in its if not torch.is_tensor(p)] for its in (before, after))
        if new != old:  # or else a dim would count as a result
            held += new
    return returned, held
