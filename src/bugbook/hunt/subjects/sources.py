"""Find the source of a live function or class, and the values that it can see."""

import ast
import inspect
import linecache
import sys
import textwrap
from contextlib import suppress
from types import CodeType, FunctionType
from typing import Any

from torch._library.custom_ops import CustomOpDef

from bugbook.hunt.cases.literals import NoSource


def innermost(value: Any) -> Any:
    """The Python function under the decorators: torch.library's, Triton's, or functools.wraps."""
    if isinstance(value, CustomOpDef):
        inner = value._init_fn
        if inner.__code__.co_name == "backend_fn":  # triton_op's wrapper
            inner = inspect.getclosurevars(inner).nonlocals["fn"]
        return innermost(inner)
    if type(value).__module__.startswith("triton.") and hasattr(value, "fn"):
        return innermost(value.fn)
    wrapped = getattr(value, "__dict__", {}).get("__wrapped__")
    return innermost(wrapped) if wrapped else value


def scope_of(functions: list[FunctionType]) -> dict[str, Any]:
    scope = dict(functions[0].__globals__)
    for function in functions:
        cells = function.__closure__ or ()
        for name, cell in zip(function.__code__.co_freevars, cells, strict=True):
            with suppress(ValueError):  # not yet assigned
                scope[name] = cell.cell_contents
    return scope


def defaults_by_name(node: ast.FunctionDef | ast.Lambda, function: FunctionType) -> dict[str, Any]:
    """The values of defaults such as `k=k`, since the outer k may have changed since."""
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


def function_source(code: CodeType) -> tuple[ast.FunctionDef | ast.Lambda, str]:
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


def class_source(cls: type) -> tuple[str, str, dict[str, Any]]:
    """Its name, source and scope, from its methods: a notebook's class does not know its cell."""
    members = (innermost(getattr(member, "__func__", member)) for member in vars(cls).values())
    methods = [m for m in members if isinstance(m, FunctionType) and m.__module__ == cls.__module__]
    # A dataclass also has methods that were generated.
    methods = [method for method in methods if linecache.getlines(method.__code__.co_filename)]
    for method in methods:
        text, tree = _parsed(method.__code__)
        line = method.__code__.co_firstlineno
        for node in ast.walk(tree):
            if isinstance(node, ast.ClassDef) and node.name == cls.__name__ and _holds(node, line):
                return cls.__name__, _whole_lines(text, node), scope_of(methods)
    with suppress(OSError, TypeError):  # it has no method of its own
        source = textwrap.dedent(inspect.getsource(cls))
        return cls.__name__, source, vars(sys.modules[cls.__module__])
    raise NoSource(f"the source of {cls.__name__} is not available")
