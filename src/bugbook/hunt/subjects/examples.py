"""A user's example call, checked for what `check` cannot take and moved to the CPU."""

import functools
import inspect
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves

from bugbook.core.errors import UsageError
from bugbook.hunt.cases import CPU
from bugbook.hunt.cases.calls import Call, leaves_of
from bugbook.hunt.cases.copying import copy_to
from bugbook.hunt.cases.literals import is_plain

GIVEN = "operator_under_test"  # how a script names an operator whose source it does not hold


@dataclass(frozen=True, eq=False)
class Example:
    name: str
    call: Call
    device: str  # where its tensors were
    movable: bool  # it holds no tensors but those of the call, so it should work on a GPU


def example_of(
    function: Any, args: tuple[Any, ...], kwargs: Mapping[str, Any], name: str | None = None
) -> Example:
    if isinstance(function, type) and issubclass(function, torch.autograd.Function):
        function = function.apply
    if isinstance(function, type) and issubclass(function, nn.Module):
        raise UsageError(f"check needs a module, not its class: {function.__name__}(...).")
    if not callable(function):
        raise UsageError(
            f"check needs a function first, then its arguments, not a {type(function).__name__}."
        )
    name = name or name_of(function)
    if isinstance(function, functools.partial) and _module_of(function.func) is not None:
        return example_of(
            function.func, function.args + args, {**function.keywords, **kwargs}, name
        )
    others = [leaf for leaf in leaves_of((args, dict(kwargs))) if not isinstance(leaf, Tensor)]
    if (module := _module_of(function)) is None:
        call = Call(function, args, kwargs, GIVEN)
        others.append(function)
    elif any(map(nn.parameter.is_lazy, (*module.parameters(), *module.buffers()))):
        raise UsageError(f"{name} has lazy parameters. Call it once before you check it.")
    elif function is module:
        call = Call.of_module(module, args, kwargs, GIVEN)
    else:
        call = Call.of_module(module, args, kwargs, f"{GIVEN}.__self__", method=function.__name__)
    if not call.operands:
        raise UsageError("the example has no tensor. Pass the arguments to check: check(fn, x).")
    if not all(map(is_plain, call.tensors)):
        raise UsageError("check takes dense tensors: not sparse, quantized, nested or meta ones.")
    device = next((str(tensor.device) for tensor in call.tensors if tensor.is_cuda), CPU)
    on_cpu = call.with_tensors([copy_to(tensor, CPU) for tensor in call.tensors])
    return Example(name, on_cpu, device, movable=not _holds_tensors(others))


def name_of(function: Any) -> str:
    function = getattr(function, "func", function)
    owner = getattr(function, "__self__", None)
    if isinstance(owner, type):
        return owner.__name__
    name = getattr(function, "__name__", None) or getattr(function, "_name", None)
    if isinstance(owner, nn.Module):
        return f"{type(owner).__name__}.{name}".removesuffix(".forward")
    return "operator" if name == "<lambda>" else str(name or type(function).__name__)


def _module_of(function: Any) -> nn.Module | None:
    module: Any = function.__self__ if inspect.ismethod(function) else function
    # TorchScript keeps its weights where they cannot be exchanged.
    ordinary = isinstance(module, nn.Module) and not isinstance(module, torch.jit.ScriptModule)
    return module if ordinary else None


def _holds_tensors(values: list[Any]) -> bool:
    seen: dict[int, Any] = {}
    while values:
        if isinstance(value := values.pop(), Tensor | nn.Module | torch.Generator):
            return True
        if id(value) not in seen:
            seen[id(value)] = value
            values += tree_leaves(list(_parts(value)))
    return False


def _parts(value: Any) -> Iterator[Any]:
    """The values that it holds. A named function's global tensors count as its own code."""
    if isinstance(value, functools.partial):
        yield from (value.func, value.args, value.keywords)
    elif inspect.ismethod(value):
        yield value.__self__
    elif inspect.isfunction(value):
        yield from (value.__defaults__, value.__kwdefaults__)
        for cell in value.__closure__ or ():
            with suppress(ValueError):  # not yet assigned
                yield cell.cell_contents
        for item in map(value.__globals__.get, value.__code__.co_names):
            if value.__name__ == "<lambda>" or not isinstance(item, Tensor):
                yield item
    elif isinstance(value, dict | list | tuple):
        yield from value.values() if isinstance(value, dict) else value
    elif not (inspect.ismodule(value) or inspect.isclass(value)):
        yield from getattr(value, "__dict__", {}).values()
