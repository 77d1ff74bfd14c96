"""Write a live function as source, with all that it needs, so that a new process can define it.

A pickle would carry a function too, but a repro has to be read.
"""

import ast
import collections
import enum
import functools
import inspect
import re
import sys
import sysconfig
from collections.abc import Callable
from pathlib import Path
from types import BuiltinFunctionType, FunctionType, MethodType, ModuleType
from typing import Any, TypeVar

import numpy
import torch
from torch._library.custom_ops import OPDEFS, CustomOpDef
from torch.nn.utils import parametrize

from bugbook.hunt.cases.literals import (
    MOST_EXACT,
    NoSource,
    bracketed,
    has_literal,
    literal,
    tensor_literal,
)
from bugbook.hunt.cases.names import names_read
from bugbook.hunt.subjects.instances import (
    PARAMETRIZE,
    RESTORE,
    attributes_of,
    constructor_of,
)
from bugbook.hunt.subjects.sources import (
    class_source,
    defaults_by_name,
    function_source,
    innermost,
    scope_of,
)

_MOST_OBJECTS = 5000

Result = TypeVar("Result")


class _Shared(Exception):
    """An object has come up a second time, so it needs a name."""


def written(write: Callable[["Writer"], Result]) -> Result:
    """Call `write` with a new writer, again if need be, until shared objects all have names."""

    def attempt(copy_loose_modules: bool) -> Result:
        shared: set[int] = set()
        while True:
            try:
                return write(Writer(copy_loose_modules, shared))
            except _Shared as again:
                shared.add(again.args[0])
            except RecursionError:
                raise NoSource("it holds an object that refers to itself") from None

    try:
        return attempt(copy_loose_modules=True)
    except NoSource:
        return attempt(copy_loose_modules=False)


def write_out(function: Any) -> tuple[str, str]:
    """The definitions, and the expression that names `function` after them."""
    return written(lambda writer: (writer.expression(function), writer.definitions))[::-1]


class Writer:
    """Writes values as expressions, and collects the definitions that those need.

    Packages are imported. Code from a notebook or script is copied, and so is a single-file
    module's if `copy_loose_modules` is set.
    """

    def __init__(self, copy_loose_modules: bool, shared: set[int]) -> None:
        self._copy_loose_modules = copy_loose_modules
        self._bound: dict[str, Any] = {"torch": torch}
        self._imports: list[str] = []
        self._statements: list[str] = []
        self._shared = shared  # these three hold objects' ids
        self._made: dict[int, str] = {}
        self._blank: set[int] = set()
        self.local_packages: dict[str, None] = {}  # imported, but not installed

    @property
    def definitions(self) -> str:
        return "\n\n\n".join(
            filter(None, ["\n".join(self._imports), *map(str.strip, self._statements)])
        )

    def module_without_weights(self, module: torch.nn.Module) -> str:
        self._blank = set(map(id, (*module.parameters(), *module.buffers())))
        return self.expression(module)

    def expression(self, value: Any) -> str:
        if isinstance(value, torch._ops.OpOverload | torch._ops.OpOverloadPacket):
            self._define_operator(str(value))
            return f"torch.ops.{value}"
        if isinstance(value, functools.partial):
            self._bind("functools", functools)
            parts = [self.expression(item) for item in (value.func, *value.args)]
            parts += [f"{key}={self.expression(item)}" for key, item in value.keywords.items()]
            return f"functools.partial({', '.join(parts)})"
        if isinstance(getattr(value, "__self__", None), type):  # such as a Function's apply
            return f"{self.expression(value.__self__)}.{value.__name__}"
        if isinstance(value, torch.Tensor | torch.nn.Module):
            return self._once(value)
        if type(value) in _CONTAINERS:
            return self._container(value)
        if isinstance(value, enum.Enum) and str(value.name).isidentifier():
            return f"{self.expression(type(value))}.{value.name}"
        if type(value) is numpy.ndarray and value.size <= MOST_EXACT:
            self._bind("numpy", numpy)
            return f"numpy.array({literal(value.tolist())}, {str(value.dtype)!r})"
        if _is_triton_constant(value):
            self._bind("triton", sys.modules["triton"])
            return f"triton.language.constexpr({literal(value.value)})"
        if path := _path_in_torch(value):
            return path
        if has_literal(value):
            return literal(value)
        if isinstance(value, MethodType):
            return f"{self.expression(value.__self__)}.{value.__name__}"
        if _is_instance(value) and not self._importable(value):
            return self._once(value)
        name = getattr(innermost(value), "__name__", "")
        name = name if name.isidentifier() else "operator"
        while self._bound.get(name, value) is not value:
            name += "_"
        self._bind(name, value)
        return name

    def _container(self, value: Any) -> str:
        if isinstance(value, dict):
            items = [f"{self.expression(k)}: {self.expression(v)}" for k, v in value.items()]
            source = bracketed("{", items, "}")
        else:
            source = bracketed("[", [self.expression(item) for item in value], "]")
        if type(value) in (list, dict):
            return source
        if type(value) is tuple:
            comma = "," if len(value) == 1 and "\n" not in source else ""
            return f"({source[1:-1]}{comma})"
        if type(value) is collections.OrderedDict:
            return f"{self.expression(type(value))}({source})"
        return f"{type(value).__name__}({source})"

    def _once(self, value: Any) -> str:
        """An object that is used in two places, such as a tied weight, stays one object."""
        if id(value) in self._shared and id(value) in self._made:
            return self._made[id(value)]
        source = self._tensor(value) if isinstance(value, torch.Tensor) else self._object(value)
        self._note(value)
        if id(value) not in self._shared:
            return source
        name = self._made[id(value)] = f"shared{sum(map(bool, self._made.values()))}"
        self._statements.append(f"{name} = {source}")
        return name

    def _note(self, value: Any) -> None:
        if id(value) in self._made:
            raise _Shared(id(value))
        if len(self._made) > _MOST_OBJECTS:
            raise NoSource(f"it holds more than {_MOST_OBJECTS:,} objects")
        self._made[id(value)] = ""

    def _tensor(self, tensor: torch.Tensor) -> str:
        if id(tensor) in self._blank:
            source = f"torch.zeros({list(tensor.shape)})"
        else:
            source = tensor_literal(tensor, str(tensor.device), exact=True)
        if not isinstance(tensor, torch.nn.Parameter):
            return source
        frozen = not tensor.requires_grad and id(tensor) not in self._blank
        return f"torch.nn.Parameter({source}{', requires_grad=False' if frozen else ''})"

    def _object(self, value: Any) -> str:
        if isinstance(value, torch.nn.Module) and (source := constructor_of(value)):
            weights = [*value.parameters(), *value.buffers()]
            if all(id(weight) in self._blank - self._shared for weight in weights):
                for weight in weights:
                    self._note(weight)
                return source
        attributes = attributes_of(value)
        if type(value) is torch.nn.Sequential and list(attributes) == ["_modules"]:
            layers = attributes["_modules"]
            if list(layers) == list(map(str, range(len(layers)))):
                return bracketed("torch.nn.Sequential(", [*map(self.expression, value)], ")")
        parametrized = isinstance(value, torch.nn.Module) and parametrize.is_parametrized(value)
        cls = parametrize.type_before_parametrizations(value) if parametrized else type(value)
        source = f"restore_object({self.expression(cls)}, {self.expression(attributes)})"
        helpers = [RESTORE, PARAMETRIZE] if parametrized else [RESTORE]
        self._statements += [helper for helper in helpers if helper not in self._statements]
        return f"with_parametrizations({source})" if parametrized else source

    def _import(self, module: str, statement: str) -> None:
        self._imports.append(statement)
        package = module.partition(".")[0]
        file = Path(getattr(sys.modules.get(package), "__file__", None) or "")
        homes = map(sysconfig.get_path, ("stdlib", "purelib", "platlib"))
        if package not in sys.stdlib_module_names and not any(map(file.is_relative_to, homes)):
            self.local_packages[package] = None

    def _bind(self, name: str, value: Any) -> None:
        if name in self._bound:
            if self._bound[name] is not value:
                raise NoSource(f"the name {name} stands for two different things")
            return
        self._bound[name] = value
        if isinstance(value, ModuleType):
            self._import(value.__name__, f"import {value.__name__}{_alias(value.__name__, name)}")
        elif home := self._importable(value):
            self._import(home[0], f"from {home[0]} import {home[1]}{_alias(home[1], name)}")
        elif isinstance(value, type):
            self._copy(name, *class_source(value))
        elif (
            isinstance(value, _NAMED_BY_EXPRESSION)
            or _is_triton_constant(value)
            or _is_instance(value)
        ):
            if (expression := self.expression(value)) == name:
                raise NoSource(f"the source of {name} is not available")
            self._statements.append(f"{name} = {expression}")
        elif isinstance(inner := innermost(value), FunctionType):
            self._copy_function(name, value, inner)
        else:
            raise NoSource(f"a {type(value).__name__} cannot be written into a script")

    def _importable(self, value: Any) -> tuple[str, str] | None:
        inner = innermost(value)
        module = sys.modules.get(getattr(inner, "__module__", None) or "")
        spec = getattr(module, "__spec__", None)
        if not callable(value) or not module or not spec or module.__name__ == "__main__":
            return None
        installed = "." in spec.name or spec.submodule_search_locations is not None
        loose = not installed and spec.name not in sys.stdlib_module_names
        if loose and self._copy_loose_modules and isinstance(inner, FunctionType | type):
            return None
        return next(((spec.name, k) for k, v in vars(module).items() if v is value), None)

    def _copy_function(self, name: str, value: Any, inner: FunctionType) -> None:
        node, source = function_source(inner.__code__)
        decorated = bool(getattr(node, "decorator_list", ()))
        if value is not inner and not decorated:
            raise NoSource(f"{name} was wrapped by a call, not by a decorator")
        if isinstance(node, ast.Lambda):
            source = f"{name} = {source if source.count(chr(10)) == 0 else f'({source})'}"
        elif value is inner and decorated:  # as the decorator received it, or gave it back
            source = re.sub(r"(?ms)\A.*?^(?=def )", "", source)
        scope = scope_of([inner]) | defaults_by_name(node, inner)
        self._copy(name, getattr(node, "name", name), source, scope)
        if isinstance(value, CustomOpDef):
            self._copy_registrations(name, value)

    def _copy(self, name: str, own_name: str, source: str, scope: dict[str, Any]) -> None:
        if self._bound.setdefault(own_name, self._bound[name]) is not self._bound[name]:
            raise NoSource(f"the name {own_name} stands for two different things")
        for needed in names_read(source):
            if needed in scope and needed != own_name and not needed.startswith("__"):
                self._bind(needed, scope[needed])
                self._import_submodules(needed, source)
        for path in re.findall(r"torch\.ops\.(\w+\.\w+)", source):
            self._define_operator(path)
        self._statements.append(source)
        if name != own_name:
            self._statements.append(f"{name} = {own_name}")

    def _import_submodules(self, name: str, source: str) -> None:
        """`import a.b` binds only `a`."""
        if getattr(self._bound[name], "__name__", None) == name != "torch":
            for path in re.findall(rf"\b({name}\.\w+)\.", source):
                if path in sys.modules and f"import {path}" not in self._imports:
                    self._imports.append(f"import {path}")

    def _define_operator(self, path: str) -> None:
        namespace, name = path.split(".")[:2]
        if definition := OPDEFS.get(f"{namespace}::{name}"):
            self.expression(definition)
        elif namespace in sys.modules and namespace not in self._bound:
            self._bind(namespace, sys.modules[namespace])  # an extension registers its own

    def _copy_registrations(self, name: str, op: CustomOpDef) -> None:
        for device, wrapper in op._backend_fns.items():
            kernel = inspect.getclosurevars(inspect.unwrap(wrapper)).nonlocals["fn"]
            if kernel is not op._init_fn:
                function = self.expression(kernel)
                self._statements.append(f"{name}.register_kernel({device!r}, {function})")
        if op._backward_fn:
            backward, setup = map(self.expression, (op._backward_fn, op._setup_context_fn))
            self._statements.append(f"{name}.register_autograd({backward}, setup_context={setup})")


_CONTAINERS = (list, tuple, dict, set, frozenset, collections.OrderedDict)
_NAMED_BY_EXPRESSION = (
    functools.partial,
    MethodType,
    torch._ops.OpOverload,
    torch._ops.OpOverloadPacket,
    BuiltinFunctionType,
)


def _alias(original: str, name: str) -> str:
    return "" if original == name else f" as {name}"


def _is_instance(value: Any) -> bool:
    """Whether it is neither a class nor a function, bare or decorated."""
    inner = innermost(value)
    return not (isinstance(inner, type) or inspect.isroutine(inner))


def _is_triton_constant(value: Any) -> bool:
    return type(value).__module__.startswith("triton.") and type(value).__name__ == "constexpr"


def _path_in_torch(value: Any) -> str | None:
    name = getattr(value, "__name__", "") if callable(value) else ""
    for prefix in ("", "nn", "nn.functional", "linalg", "special", "fft", "Tensor"):
        home = functools.reduce(getattr, filter(None, prefix.split(".")), torch)
        short = name.removeprefix(f"{prefix}_")
        if name and inspect.getattr_static(home, short, None) is value:
            return ".".join(filter(None, ("torch", prefix, short)))
    return None
