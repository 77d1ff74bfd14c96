"""Write a live function as source, with all that it needs, so that a new process can define it.

A pickle would carry a function too, but a repro has to be read.
"""

import ast
import functools
import inspect
import linecache
import re
import symtable
import sys
import textwrap
from collections.abc import Iterator
from contextlib import suppress
from types import BuiltinFunctionType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import torch
from torch._library.custom_ops import OPDEFS, CustomOpDef

from bugbook.hunt.cases.literals import NoSource, literal, tensor_literal

EXACT_FLOATS = 4096


def write_out(function: Any) -> tuple[str, str]:
    """The definitions, and the expression that names `function` after them."""
    try:
        return _Writer(copy_loose_modules=True).write(function)
    except NoSource:
        return _Writer(copy_loose_modules=False).write(function)


class _Writer:
    """Packages are imported. Code from a notebook or script is copied; a lone module's may be."""

    def __init__(self, copy_loose_modules: bool) -> None:
        self._copy_loose_modules = copy_loose_modules
        self._bound: dict[str, Any] = {"torch": torch}
        self._imports: list[str] = []
        self._statements: list[str] = []

    def write(self, function: Any) -> tuple[str, str]:
        expression = self._expression(function)
        parts = ["\n".join(self._imports), *self._statements]
        return "\n\n\n".join(filter(None, parts)), expression

    def _expression(self, value: Any) -> str:
        if isinstance(value, torch._ops.OpOverload | torch._ops.OpOverloadPacket):
            self._define_operator(str(value))
            return f"torch.ops.{value}"
        if isinstance(value, functools.partial):
            self._bind("functools", functools)
            parts = [self._expression(item) for item in (value.func, *value.args)]
            parts += [f"{key}={self._expression(item)}" for key, item in value.keywords.items()]
            return f"functools.partial({', '.join(parts)})"
        if isinstance(getattr(value, "__self__", None), type):  # such as a Function's apply
            return f"{self._expression(value.__self__)}.{value.__name__}"
        if isinstance(value, torch.Tensor):
            return tensor_literal(value, str(value.device), EXACT_FLOATS)
        if _is_triton_constant(value):
            self._bind("triton", sys.modules["triton"])
            return f"triton.language.constexpr({literal(value.value)})"
        if path := _path_in_torch(value):
            return path
        if not callable(value):
            return literal(value)
        if isinstance(value, MethodType):
            raise NoSource(f"a method of a {type(value.__self__).__name__} cannot be copied")
        name = getattr(_innermost(value), "__name__", "")
        name = name if name.isidentifier() else "operator"
        while self._bound.get(name, value) is not value:
            name += "_"
        self._bind(name, value)
        return name

    def _bind(self, name: str, value: Any) -> None:
        if name in self._bound:
            if self._bound[name] is not value:
                raise NoSource(f"the name {name} stands for two different things")
            return
        if re.fullmatch(r"arg\d+|run|mixed|on_gpu|outs|dim|mark", name):
            raise NoSource(f"a repro needs the name {name} for itself")
        self._bound[name] = value
        if isinstance(value, ModuleType):
            self._imports.append(f"import {value.__name__}{_alias(value.__name__, name)}")
        elif home := self._importable(value):
            self._imports.append(f"from {home[0]} import {home[1]}{_alias(home[1], name)}")
        elif isinstance(value, type):
            self._copy(name, *_class_source(value))
        elif (
            isinstance(value, _NAMED_BY_EXPRESSION)
            or _is_triton_constant(value)
            or not callable(value)
        ):
            if (expression := self._expression(value)) == name:
                raise NoSource(f"the source of {name} is not available")
            self._statements.append(f"{name} = {expression}")
        elif isinstance(inner := _innermost(value), FunctionType):
            self._copy_function(name, value, inner)
        else:
            raise NoSource(f"a {type(value).__name__} cannot be written into a script")

    def _importable(self, value: Any) -> tuple[str, str] | None:
        inner = _innermost(value)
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
        node, source = _function_source(inner.__code__)
        decorated = bool(getattr(node, "decorator_list", ()))
        if value is not inner and not decorated:
            raise NoSource(f"{name} was wrapped by a call, not by a decorator")
        if isinstance(node, ast.Lambda):
            source = f"{name} = {source if source.count(chr(10)) == 0 else f'({source})'}"
        elif value is inner and decorated:  # as the decorator received it, or gave it back
            source = re.sub(r"(?ms)\A.*?^(?=def )", "", source)
        scope = _scope_of([inner]) | _defaults_by_name(node, inner)
        self._copy(name, getattr(node, "name", name), source, scope)
        if isinstance(value, CustomOpDef):
            self._copy_registrations(name, value)

    def _copy(self, name: str, own_name: str, source: str, scope: dict[str, Any]) -> None:
        if self._bound.setdefault(own_name, self._bound[name]) is not self._bound[name]:
            raise NoSource(f"the name {own_name} stands for two different things")
        for needed in _names_read(source):
            if needed in scope and needed != own_name and not needed.startswith("__"):
                self._bind(needed, scope[needed])
                self._import_submodules(needed, source)
        for path in re.findall(r"torch\.ops\.(\w+\.\w+)", source):
            self._define_operator(path)
        self._statements.append(source + (f"\n\n\n{name} = {own_name}" * (name != own_name)))

    def _import_submodules(self, name: str, source: str) -> None:
        """`import a.b` binds only `a`."""
        if getattr(self._bound[name], "__name__", None) == name != "torch":
            for path in re.findall(rf"\b({name}\.\w+)\.", source):
                if path in sys.modules and f"import {path}" not in self._imports:
                    self._imports.append(f"import {path}")

    def _define_operator(self, path: str) -> None:
        namespace, name = path.split(".")[:2]
        if definition := OPDEFS.get(f"{namespace}::{name}"):
            self._expression(definition)

    def _copy_registrations(self, name: str, op: CustomOpDef) -> None:
        for device, wrapper in op._backend_fns.items():
            kernel = inspect.getclosurevars(inspect.unwrap(wrapper)).nonlocals["fn"]
            if kernel is not op._init_fn:
                function = self._expression(kernel)
                self._statements.append(f"{name}.register_kernel({device!r}, {function})")
        if op._backward_fn:
            backward, setup = map(self._expression, (op._backward_fn, op._setup_context_fn))
            self._statements.append(f"{name}.register_autograd({backward}, setup_context={setup})")


_NAMED_BY_EXPRESSION = (
    functools.partial,
    MethodType,
    torch._ops.OpOverload,
    torch._ops.OpOverloadPacket,
    BuiltinFunctionType,
)


def _alias(original: str, name: str) -> str:
    return "" if original == name else f" as {name}"


def _is_triton_constant(value: Any) -> bool:
    return type(value).__module__.startswith("triton.") and type(value).__name__ == "constexpr"


def _path_in_torch(value: Any) -> str | None:
    name = getattr(value, "__name__", "") if callable(value) else ""
    for prefix in ("", "nn.functional", "linalg", "special", "fft", "Tensor"):
        home = functools.reduce(getattr, filter(None, prefix.split(".")), torch)
        short = name.removeprefix(f"{prefix}_")
        if name and inspect.getattr_static(home, short, None) is value:
            return ".".join(filter(None, ("torch", prefix, short)))
    return None


def _innermost(value: Any) -> Any:
    """The Python function under the decorators: torch.library's, Triton's, or functools.wraps."""
    if isinstance(value, CustomOpDef):
        inner = value._init_fn
        if inner.__code__.co_name == "backend_fn":  # triton_op's wrapper
            inner = inspect.getclosurevars(inner).nonlocals["fn"]
        return _innermost(inner)
    if type(value).__module__.startswith("triton.") and hasattr(value, "fn"):
        return _innermost(value.fn)
    wrapped = getattr(value, "__dict__", {}).get("__wrapped__")
    return _innermost(wrapped) if wrapped else value


def _scope_of(functions: list[FunctionType]) -> dict[str, Any]:
    scope = dict(functions[0].__globals__)
    for function in functions:
        cells = function.__closure__ or ()
        for name, cell in zip(function.__code__.co_freevars, cells, strict=True):
            with suppress(ValueError):  # not yet assigned
                scope[name] = cell.cell_contents
    return scope


def _defaults_by_name(node: ast.FunctionDef | ast.Lambda, function: FunctionType) -> dict[str, Any]:
    """A default such as `k=k` was fixed when the function was made, and k may have moved on."""
    written = [*node.args.defaults, *filter(None, node.args.kw_defaults)]
    values = [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]
    pairs = zip(written, values, strict=False)
    return {default.id: value for default, value in pairs if isinstance(default, ast.Name)}


def _parsed(code: CodeType) -> tuple[str, ast.Module]:
    text = "".join(linecache.getlines(code.co_filename))
    if text:
        with suppress(SyntaxError):
            return text, ast.parse(text)
    raise NoSource(f"the source of {code.co_name} is not available")


def _whole_lines(text: str, node: ast.FunctionDef | ast.ClassDef) -> str:
    lines = text.split("\n")[_first_line(node) - 1 : node.end_lineno]
    source = textwrap.dedent("\n".join(lines))
    return ast.unparse(node) if source[0].isspace() else source  # a string kept it from moving


def _first_line(node: Any) -> int:
    return int(min(part.lineno for part in (node, *getattr(node, "decorator_list", ()))))


def _function_source(code: CodeType) -> tuple[ast.FunctionDef | ast.Lambda, str]:
    text, tree = _parsed(code)
    spans = [(line, column) for line, _, column, end in code.co_positions() if line and end]
    found = [
        node
        for node in ast.walk(tree)
        if isinstance(node, ast.FunctionDef | ast.Lambda)
        and _first_line(node) == code.co_firstlineno
        and getattr(node, "name", "<lambda>") == code.co_name
        and (isinstance(node, ast.FunctionDef) or all(_holds(node.body, *at) for at in spans))
    ]
    if not found:
        raise NoSource(f"the source of {code.co_name} is not available")
    node = found[-1]  # of lambdas within lambdas, the innermost that holds all the code
    if isinstance(node, ast.Lambda):
        return node, ast.get_source_segment(text, node) or ast.unparse(node)
    return node, _whole_lines(text, node)


def _holds(node: Any, line: int, column: int | None = 0) -> bool:
    start, end = (node.lineno, node.col_offset), (node.end_lineno, node.end_col_offset)
    return bool(start <= (line, column or 0) <= end)


def _class_source(cls: type) -> tuple[str, str, dict[str, Any]]:
    """Found through its methods, because a class in a notebook does not know its own cell."""
    members = (_innermost(getattr(member, "__func__", member)) for member in vars(cls).values())
    methods = [m for m in members if isinstance(m, FunctionType) and m.__module__ == cls.__module__]
    for method in methods:
        text, tree = _parsed(method.__code__)
        line = method.__code__.co_firstlineno
        for node in ast.walk(tree):
            if isinstance(node, ast.ClassDef) and node.name == cls.__name__ and _holds(node, line):
                return cls.__name__, _whole_lines(text, node), _scope_of(methods)
    raise NoSource(f"the source of {cls.__name__} is not available")


def _names_read(source: str) -> Iterator[str]:
    """The names that `source` takes from outside itself."""
    try:
        tables = [symtable.symtable(source, "<operator>", "exec")]
    except SyntaxError as error:  # a nonlocal statement, say
        raise NoSource(f"its source does not stand alone: {error.msg}") from error
    for table in tables:
        tables += table.get_children()
        # In a class body, `f = staticmethod(f)` reads the outer f.
        in_class = isinstance(table, symtable.Class)
        for symbol in table.get_symbols():
            if symbol.is_referenced() and (in_class or symbol.is_global()):
                yield symbol.get_name()
