"""Parse a script, and replace statements in it without disturbing its comments or layout."""

import ast
import re
import warnings
from collections.abc import Iterable, Mapping

UNPARSABLE = (SyntaxError, ValueError, RecursionError, MemoryError)
_BODIES = ("body", "orelse", "finalbody")


def parse(source: str) -> ast.Module:
    with warnings.catch_warnings(action="ignore"):
        return ast.parse(source, "repro.py")


def parses(source: str) -> bool:
    try:
        parse(source)
    except UNPARSABLE:
        return False
    return True


def rewrite(source: str, changes: Mapping[ast.stmt, str]) -> str:
    """Replace each statement with its new text. An empty text deletes it, with its comments."""
    lines = source.encode().splitlines(keepends=True)  # the tree counts columns in bytes
    for node in sorted(changes, key=lambda node: (node.lineno, node.col_offset), reverse=True):
        first = min(part.lineno for part in (node, *getattr(node, "decorator_list", ()))) - 1
        last = (node.end_lineno or node.lineno) - 1
        before, after = lines[first][: node.col_offset], lines[last][node.end_col_offset :]
        if changes[node]:
            text = changes[node].encode()
        elif not before.strip() and re.fullmatch(rb"[\s;]*(#.*\s*)?", after):
            before, text, after = b"", b"", b""
            while first and lines[first - 1].lstrip().startswith(b"#"):
                first -= 1
        elif semicolon := re.match(rb"\s*;\s*(?=[^\s#])", after):
            text, after = b"", after[semicolon.end() :]
        elif before.rstrip().endswith(b";"):
            before, text = before.rstrip()[:-1], b""
        else:
            text = b"pass"
        lines[first : last + 1] = [before + text + after]
    return b"".join(lines).decode()


def with_prints(source: str, expressions: Iterable[ast.stmt]) -> str:
    """Put print() around each of these statements."""
    calls = {node: f"print({ast.get_source_segment(source, node)})" for node in expressions}
    return rewrite(source, calls)


def blocks(tree: ast.AST) -> list[list[ast.stmt]]:
    """Every run of statements in the tree, the outermost first."""
    bodies = (getattr(node, part, None) for node in ast.walk(tree) for part in _BODIES)
    return [body for body in bodies if isinstance(body, list) and body]
