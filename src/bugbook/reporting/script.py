"""What can be told about a repro without running it."""

import ast
import re
import warnings

from pyflakes import checker, messages

from bugbook.errors import UsageError
from bugbook.model import Outcome, Verdict
from bugbook.reporting import syntax

BROKEN = "That is a broken repro, not a PyTorch bug."
_IMPORTS = (ast.Import, ast.ImportFrom)
_STANDARD = ("copy", "functools", "gc", "itertools", "math", "os", "random", "sys", "time")
# The imports that people leave out, in the order in which they are added.
_CUSTOMARY = {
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


def with_imports(source: str, name: str, changes: list[str]) -> str:
    tree = _parse(source, name)
    # A module is used for its attributes. `dist + 1` is a variable that was never defined.
    dotted = {ast.unparse(n.value) for n in ast.walk(tree) if isinstance(n, ast.Attribute)}
    missing = _undefined(tree)
    imports = [
        line
        for word, line in _CUSTOMARY.items()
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


def check(source: str, name: str) -> None:
    """Refuse a script that could only fail for a reason of its own."""
    tree = _parse(source, name)
    if all(isinstance(getattr(node, "value", None), ast.Constant | ast.Name) for node in tree.body):
        raise UsageError(f"{name} has no Python code in it.")
    if missing := _undefined(tree):
        line = source.split("\n")[min(missing.values()) - 1].strip()
        raise UsageError(
            f"{name} uses {', '.join(map(repr, list(missing)[:10]))}, which it never defines. "
            f"{BROKEN}\n    {line[:200]}"
        )
    if not any("torch" in ast.unparse(n) for n in ast.walk(tree) if isinstance(n, _IMPORTS)):
        raise UsageError(f"{name} never uses torch, so it cannot show a PyTorch bug.")


def is_complete(source: str) -> bool:
    return syntax.parses(source) and not _undefined(syntax.parse(source))


def check_outcome(outcome: Outcome, name: str) -> None:
    """Refuse a script whose run showed what `check` could not see."""
    if outcome.verdict is Verdict.CANNOT_RUN and re.search(
        r"\((Name|UnboundLocal)Error", outcome.detail
    ):
        raise UsageError(f"{name}: {outcome.detail}. {BROKEN}")


def gpus_needed(source: str) -> int:
    """The GPUs that the script names. One that looks before it uses a GPU needs none."""
    code = _code(source)
    if re.search(r"cuda\.(is_available|device_count)", code):
        return 0
    indices = re.findall(
        r"(?:'cuda:|\.cuda\((?:device=)?|'cuda', (?:index=)?|cuda\.(?:set_)?device\()(\d{1,2})\b",
        code,
    )
    uses_one = re.search(r"'cuda[:']|\.cuda\(|torch\.cuda\.(?!manual_seed|empty_cache)", code)
    return max(map(int, indices), default=0) + 1 if uses_one else 0


def _code(source: str) -> str:
    """Without comments, and with every string in single quotes."""
    return ast.unparse(syntax.parse(source))


def _parse(source: str, name: str) -> ast.Module:
    try:
        with warnings.catch_warnings(action="ignore"):
            compile(source, name, "exec", dont_inherit=True)  # a stray `return` parses
        tree = syntax.parse(source)
        ast.unparse(tree)  # or a tree too deep to walk
    except SyntaxError as error:
        line = source.split("\n")[(error.lineno or 1) - 1 :][:1]
        raise UsageError(
            f"{name} has a syntax error: {error.msg}. {BROKEN}\n    {''.join(line).strip()[:200]}"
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
