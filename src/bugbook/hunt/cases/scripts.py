"""Copy bugbook's own functions into a script, with the helpers and constants that they read."""

import ast
import inspect
import textwrap
from collections.abc import Callable, Iterable, Sequence
from types import ModuleType
from typing import Any

from bugbook.hunt.cases.literals import literal
from bugbook.hunt.cases.names import names_read


def source_of(functions: Iterable[Callable[..., Any]]) -> tuple[list[str], str]:
    """The modules to import, and the definitions, with each helper before its first caller.

    A function may read modules, constants that have a literal, and other such functions.
    """
    seen: set[str] = set()
    modules: list[str] = []
    constants: list[str] = []
    definitions: list[str] = []

    def add(name: str, value: Any) -> None:
        if name in seen:
            return
        seen.add(name)
        if isinstance(value, ModuleType):
            modules.append(name)
        elif inspect.isfunction(value):
            source = _without_annotations(inspect.getsource(value))
            for needed in names_read(source):
                if needed in value.__globals__:
                    add(needed, value.__globals__[needed])
            definitions.append(source)
        else:
            constants.append(f"{name} = {literal(value)}")

    for function in functions:
        add(function.__name__, function)
    return modules, joined("\n".join(constants), *definitions)


def _without_annotations(source: str) -> str:
    """Those of signatures, which would need imports from bugbook."""
    lines = source.splitlines()
    functions = (node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.FunctionDef))
    for node in sorted(functions, key=lambda node: -node.lineno):
        for part in ast.walk(node.args):
            if isinstance(part, ast.arg):
                part.annotation = None
        header = f"{' ' * node.col_offset}def {node.name}({ast.unparse(node.args)}):"
        lines[node.lineno - 1 : node.returns.end_lineno if node.returns else node.lineno] = [header]
    return "\n".join(lines)


def define(name: str, parameters: Sequence[str], lines: Sequence[str]) -> str:
    body = textwrap.indent("\n".join(lines), "    ")
    return f"def {name}({', '.join(parameters)}):\n{body}"


def joined(*blocks: str) -> str:
    """With two blank lines between those that are not empty."""
    return "\n\n\n".join(block.strip("\n") for block in blocks if block)
