"""Cut definitions out of a source file, without importing it: a kernel may need Triton."""

import ast
import difflib
from pathlib import Path


def definitions(path: Path, *names: str) -> str:
    lines = path.read_text(encoding="utf-8-sig").splitlines()
    found = {
        node.name: "\n".join(lines[_first_line(node) - 1 : node.end_lineno])
        for node in ast.parse("\n".join(lines)).body
        if isinstance(node, ast.FunctionDef | ast.ClassDef)
    }
    if missing := [name for name in names if name not in found]:
        raise LookupError(f"{path.name} does not define {', '.join(missing)}")
    return "\n\n\n".join(found[name].replace("  # fmt: skip", "") for name in names)


def difference(before: str, after: str) -> str:
    """Every line of both, marked as in a diff."""
    lines = difflib.unified_diff(before.splitlines(), after.splitlines(), n=1000, lineterm="")
    return "\n".join(list(lines)[3:])


def _first_line(node: ast.FunctionDef | ast.ClassDef) -> int:
    return min(part.lineno for part in (node, *node.decorator_list))
