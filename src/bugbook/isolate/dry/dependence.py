"""Which statements of a script depend on values that some of its lines obtained.

It follows names through assignments, calls and conditions, in any order and without scopes. So it
errs toward "depends", which costs a verdict and never makes a false one.
"""

import ast
import re
import warnings
from collections.abc import Collection, Iterator

_CLOCKS = re.compile(
    r"(time|perf_counter|monotonic|process_time)(_ns)?|timeit|Timer|default_timer|now"
    r"|elapsed_time|do_bench\w*"
)
_CHECKERS = re.compile(r"_?assert\w*|_?exit|quit|abort|fail|raises|grad(grad)?check|_check|main")
# No kernel's values can change these.
_HOST_FACTS = ("device", "dtype", "is_cuda", "is_cpu", "layout", "requires_grad", "grad_fn")
_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_BRANCHES = (ast.If, ast.While, ast.For, ast.Try, ast.With, ast.Match)


class Script:
    def __init__(self, source: str) -> None:
        try:
            with warnings.catch_warnings(action="ignore"):
                tree = ast.parse(source)
        except (SyntaxError, ValueError):  # written for a later Python than this one
            tree = ast.parse("assert source")
        self._parents = dict(_statements(tree))
        self._modules = {
            (alias.asname or alias.name).partition(".")[0]
            for node in self._parents
            if isinstance(node, ast.Import)
            for alias in node.names
        }
        self._defined = {n.name: n for n in self._parents if isinstance(n, _DEFINITIONS)}
        self.checks = {node for node in self._parents if self._is_check(node)}

    def at(self, lines: Collection[int]) -> set[ast.stmt]:
        """The statements whose own code is on these lines. Line 0 stands for all."""
        return {s for s in self._parents if 0 in lines or not _lines(s).isdisjoint(lines)}

    def clocks(self) -> set[ast.stmt]:
        return {s for s in self._parents if any(map(_CLOCKS.fullmatch, _callees(s)))}

    def expecting_a_fault(self) -> set[ast.stmt]:
        """Blocks that catch what waiting for the GPU may raise."""
        waits = [s for s in self._parents if "synchronize" in _callees(s)]
        return {
            block
            for wait in waits
            for block in self._enclosing(wait)
            if getattr(block, "handlers", None)
            or any(re.search("[rR]aises|suppress", name) for name in _callees(block))
        }

    def depending_on(self, sources: set[ast.stmt]) -> set[ast.stmt]:
        found, names = set(sources), set[str]()
        while True:
            for statement in found:
                names.update(self._affected_by(statement))
            deciding = any(isinstance(s, _BRANCHES) and _may_leave(s) for s in found)
            more = {
                s
                for s in self._parents.keys() - found
                if not names.isdisjoint(_names(s))
                or any(b in found and isinstance(b, _BRANCHES) for b in self._enclosing(s))
                or (deciding and s in self.checks and self._is_unconditional(s))
            }
            if not more:
                return found
            found |= more

    def _enclosing(self, statement: ast.stmt) -> Iterator[ast.stmt]:
        while parent := self._parents[statement]:
            yield (statement := parent)

    def _is_check(self, statement: ast.stmt) -> bool:
        outside = (name for name in _callees(statement) if name not in self._defined)
        return isinstance(statement, ast.Assert | ast.Raise) or any(
            map(_CHECKERS.fullmatch, outside)
        )

    def _is_unconditional(self, check: ast.stmt) -> bool:
        """Such a check fails only because nothing before it took the script elsewhere."""
        if isinstance(check, ast.Assert):
            return isinstance(check.test, ast.Constant)
        ends = isinstance(check, ast.Raise) or any("exit" in name for name in _callees(check))
        return ends and not isinstance(self._parents[check], ast.If)

    def _affected_by(self, statement: ast.stmt) -> Iterator[str]:
        """The names that may hold something of what the statement saw."""
        for node in _own_nodes(statement):
            if isinstance(getattr(node, "ctx", None), ast.Store):
                yield from self._root(node)
            elif isinstance(node, ast.Return | ast.Yield | ast.YieldFrom):
                blocks = self._enclosing(statement)
                yield from (block.name for block in blocks if isinstance(block, _DEFINITIONS))
            elif isinstance(node, ast.Call) and (callee := self._defined.get(_last(node.func))):
                yield from (p.arg for p in ast.walk(callee) if isinstance(p, ast.arg))
        match statement:
            case ast.Expr(ast.Call(ast.Attribute() as method)):  # as in losses.append(...)
                yield from self._root(method)

    def _root(self, node: ast.AST) -> Iterator[str]:
        while isinstance(node, ast.Attribute | ast.Subscript | ast.Call):
            node = node.func if isinstance(node, ast.Call) else node.value
        if isinstance(node, ast.Name) and node.id not in self._modules:
            yield node.id


def _statements(
    node: ast.AST, parent: ast.stmt | None = None
) -> Iterator[tuple[ast.stmt, ast.stmt | None]]:
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.stmt):
            yield child, parent
        yield from _statements(child, child if isinstance(child, ast.stmt) else parent)


def _own_nodes(node: ast.AST, skip: Collection[str] = ()) -> Iterator[ast.AST]:
    """A statement and its expressions, without the statements inside it."""
    yield node
    if not (isinstance(node, ast.Attribute) and node.attr in skip):
        for child in ast.iter_child_nodes(node):
            if not isinstance(child, ast.stmt):
                yield from _own_nodes(child, skip)


def _lines(statement: ast.stmt) -> set[int]:
    spans = [node for node in _own_nodes(statement) if isinstance(node, ast.expr)]
    return {statement.lineno}.union(*(range(n.lineno, (n.end_lineno or 0) + 1) for n in spans))


def _names(statement: ast.stmt) -> set[str]:
    nodes = _own_nodes(statement, skip=_HOST_FACTS)
    return {_last(n) for n in nodes if isinstance(getattr(n, "ctx", None), ast.Load)}


def _last(node: ast.AST) -> str:
    return str(getattr(node, "id", None) or getattr(node, "attr", ""))


def _callees(statement: ast.stmt) -> list[str]:
    return [_last(node.func) for node in _own_nodes(statement) if isinstance(node, ast.Call)]


def _may_leave(block: ast.stmt) -> bool:
    jumps = ast.Return | ast.Break | ast.Continue
    return any(isinstance(node, jumps) or "exit" in _last(node) for node in ast.walk(block))
