"""Make a pasted script stand alone, and refuse one that cannot."""

import ast
import re
import warnings

from pyflakes import checker, messages

from bugbook.catalog import discovery
from bugbook.core.errors import UsageError
from bugbook.triage import syntax
from bugbook.verdict.outcome import Outcome
from bugbook.verdict.reasons import Reason

# Whose fault it is that a script is refused.
BROKEN = "That is a broken repro, not a PyTorch bug."
MISREAD = "bugbook may have misread the text. Put the whole script in one ```python block."
_IMPORTS = (ast.Import, ast.ImportFrom)
_STANDARD = ("copy", "functools", "gc", "itertools", "math", "os", "random", "sys", "time")
# The imports that people leave out, in the order in which they are added.
_USUAL_IMPORTS = {
    **{name: f"import {name}" for name in _STANDARD},
    "numpy": "import numpy",
    "np": "import numpy as np",
    "torch": "import torch",
    "th": "import torch as th",
    "dist": "import torch.distributed as dist",
    "nn": "import torch.nn as nn",
    "F": "import torch.nn.functional as F",
    "optim": "import torch.optim as optim",
    "Tensor": "from torch import Tensor",
    "Variable": "from torch.autograd import Variable",
    "DataLoader": "from torch.utils.data import DataLoader",
}


def complete(source: str, name: str, changes: list[str], blame: str = BROKEN) -> str:
    """Add what a paste often leaves out: the usual imports, and calls of its test functions."""
    tree = _parse(source, name, blame)
    named = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}
    tests = {n.name for n in tree.body if isinstance(n, ast.FunctionDef) and n.name[:4] == "test"}
    for node in [] if tests & named else tree.body:  # one that picks its tests is left to do so
        if not isinstance(node, ast.FunctionDef) or node.args.args or node.decorator_list:
            continue
        if re.fullmatch(r"test\w*|main|repro", node.name) and node.name not in named:
            source += f"\n\n{node.name}()\n"
            changes.append(f"Added a call of {node.name}(), which nothing called.")
    return _with_imports(source, tree, changes)


def _with_imports(source: str, tree: ast.Module, changes: list[str]) -> str:
    # A module is used for its attributes. `dist + 1` is a variable that was never defined.
    dotted = {ast.unparse(n.value) for n in ast.walk(tree) if isinstance(n, ast.Attribute)}
    missing = _undefined(tree)
    imports = [
        line
        for word, line in _USUAL_IMPORTS.items()
        if word in missing and (word in dotted or line.startswith("from"))
    ]
    if not imports:
        return source
    changes += [f"Added: {line}" for line in imports]
    head = 0
    for statement in tree.body:  # a docstring and __future__ imports have to stay first
        docstring = statement is tree.body[0] and ast.get_docstring(tree) is not None
        if docstring or getattr(statement, "module", "") == "__future__":
            head = statement.end_lineno or head
    lines = source.split("\n")
    gap = [] if re.match(r"import |from |$", lines[head]) else [""]
    return "\n".join([*lines[:head], *imports, *gap, *lines[head:]])


def check(source: str, name: str, blame: str = BROKEN) -> None:
    """Refuse a script that could only fail for a reason of its own."""
    tree = _parse(source, name, blame)
    statements = [node for node in tree.body if not _does_nothing(node)]
    if not statements:
        raise UsageError(f"{name} has no Python code in it.")
    if missing := _undefined(tree):
        line = source.split("\n")[min(missing.values()) - 1].strip()
        raise UsageError(
            f"{name} uses {', '.join(map(repr, list(missing)[:10]))}, which it never defines. "
            f"{blame}\n    {line[:200]}"
        )
    # In a workbook of one's own, a repro may reach torch through its owner's library.
    if (
        not any("torch" in ast.unparse(n) for n in ast.walk(tree) if isinstance(n, _IMPORTS))
        and discovery.current().built_in
    ):
        raise UsageError(f"{name} never uses torch, so it cannot show a PyTorch bug.")
    rest = [node for node in statements if not isinstance(node, _IMPORTS)]
    defined = [node for node in rest if isinstance(node, ast.FunctionDef | ast.ClassDef)]
    has_tests = any(re.search(r"\bdef test|TestCase\b", ast.unparse(node)) for node in defined)
    if rest and defined == rest and not has_tests:
        raise UsageError(f"{name} defines things but never runs them. Add the call that fails.")


def check_outcome(outcome: Outcome, name: str) -> None:
    """Refuse a script whose run showed what `check` could not see."""
    if outcome.reason is Reason.UNDEFINED_NAME:
        raise UsageError(f"{name}: {outcome.detail}. {BROKEN}")


def _does_nothing(statement: ast.stmt) -> bool:
    """A docstring, or a scrap of prose that happens to parse."""
    if isinstance(statement, ast.AnnAssign):
        return statement.value is None
    return isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant | ast.Name)


def _parse(source: str, name: str, blame: str) -> ast.Module:
    try:
        with warnings.catch_warnings(action="ignore"):
            compile(source, name, "exec", dont_inherit=True)  # a stray `return` parses
        tree = syntax.parse(source)
        ast.unparse(tree)  # or a tree too deep to walk
    except SyntaxError as error:
        line = source.split("\n")[(error.lineno or 1) - 1 :][:1]
        raise UsageError(
            f"{name} has a syntax error: {error.msg}. {blame}\n    {''.join(line).strip()[:200]}"
        ) from error
    except syntax.UNPARSABLE as error:
        raise UsageError(f"{name} is too deeply nested, or is not Python.") from error
    return tree


def _undefined(tree: ast.Module) -> dict[str, int]:
    """Each name, with the line of its first use."""
    found: dict[str, int] = {}
    for message in sorted(checker.Checker(tree).messages, key=lambda message: message.lineno):
        if isinstance(message, messages.UndefinedName | messages.UndefinedLocal):
            found.setdefault(message.message_args[0], message.lineno)
    return found
