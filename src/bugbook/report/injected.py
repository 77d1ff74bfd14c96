"""Catch a misspelt parameter, which papermill would set without a word."""

import ast
from itertools import pairwise

from IPython.core.getipython import get_ipython

from bugbook.catalog import parameters


def check_names() -> None:
    """papermill's cell follows the parameters cell, in a kernel that allows no `input()`."""
    shell = get_ipython()
    if not shell or getattr(getattr(shell, "kernel", None), "_allow_stdin", True):
        return
    cells = shell.user_ns["In"]
    for declared, cell in pairwise(cells):
        if cell.startswith("# Parameters\n") and "device" in _assigned_in(declared):
            parameters.check_names(sorted(_assigned_in(cell) - _assigned_in(declared)))


def _assigned_in(cell: str) -> set[str]:
    names = (node for node in ast.walk(ast.parse(cell)) if isinstance(node, ast.Name))
    return {name.id for name in names if isinstance(name.ctx, ast.Store)}
