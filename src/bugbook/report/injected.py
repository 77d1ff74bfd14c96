"""Refuse a misspelt parameter under plain papermill, which only warns and then runs on."""

import ast
from itertools import pairwise

from IPython.core.getipython import get_ipython

from bugbook.catalog import parameters


def check_names() -> None:
    """Compare the cell that papermill injected with the parameters cell, which it follows."""
    shell = get_ipython()
    kernel = getattr(shell, "kernel", None)
    if not (shell and kernel) or kernel.get_parent().get("content", {}).get("allow_stdin", True):
        return  # a person is at the keyboard, and may type any cell
    cells = shell.user_ns["In"]
    for declared, cell in pairwise(cells):
        if cell.startswith("# Parameters\n") and "device" in _assigned_in(declared):
            parameters.check_names(sorted(_assigned_in(cell) - _assigned_in(declared)))


def _assigned_in(cell: str) -> set[str]:
    names = (node for node in ast.walk(ast.parse(cell)) if isinstance(node, ast.Name))
    return {name.id for name in names if isinstance(name.ctx, ast.Store)}
