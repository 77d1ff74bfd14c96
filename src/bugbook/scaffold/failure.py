"""Find a failure in its script: the statements that failed, and those that may have led to it."""

import ast
import dataclasses
import re
from collections.abc import Iterator

from bugbook.triage import syntax
from bugbook.verdict.outcome import Outcome

_MUTATING = re.compile(
    r"\w*[^_]_|backward|step|zero_grad|load_state_dict|append|extend|insert|pop|update|add_module"
    r"|register_\w+|next"
)
_SETTING = re.compile(r"seed|\b(set|use|enable|disable|allow|register)_")
_JUMPS = (ast.Return, ast.Break, ast.Continue, ast.Raise, ast.Global, ast.Nonlocal)
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)

Ancestors = dict[ast.stmt, tuple[ast.stmt, ...]]  # the outermost first


def ancestors(node: ast.AST, above: tuple[ast.stmt, ...] = ()) -> Ancestors:
    """Every statement, in the order of the text."""
    found: Ancestors = {}
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.stmt):
            found[child] = above
            found |= ancestors(child, (*above, child))
        elif not isinstance(child, ast.expr):
            found |= ancestors(child, above)
    return found


def failing(tree: ast.Module, outcome: Outcome) -> list[ast.stmt]:
    """The statements in the traceback, the deepest last. With no traceback, those that exit."""
    statements = list(ancestors(tree))
    traceback = outcome.stderr.rpartition("Traceback (most recent call last)")[2]
    found = []
    for line in map(int, re.findall(r'File "repro\.py", line (\d+)', traceback)):
        found += [s for s in statements if s.lineno <= line <= (s.end_lineno or 0)][-1:]
    exits = (s for s in statements if isinstance(s, ast.Expr | ast.Raise))
    return found or [s for s in exits if re.search(r"[eE]xit\(", ast.unparse(s))]


def with_named_assert(source: str, outcome: Outcome) -> tuple[str, Outcome]:
    """Give a failing assert a message, where a signature could not tell it from the others."""
    tree = syntax.parse(source)
    bare = [node for node in ast.walk(tree) if isinstance(node, ast.Assert) and not node.msg]
    last = failing(tree, outcome)[-1:]
    if outcome.failure != "AssertionError" or len(bare) < 2 or not last or last[0] not in bare:
        return source, outcome
    message = ast.unparse(last[0]).removeprefix("assert ")[:60].strip()
    named = f"{ast.get_source_segment(source, last[0])}, {message!r}"
    return syntax.rewrite(source, {last[0]: named}), dataclasses.replace(outcome, message=message)


def leading_to(tree: ast.Module, failed: list[ast.stmt]) -> set[ast.stmt]:
    """`failed`, and whatever may bear on the values there. It errs on the side of keeping.

    Names are compared without regard to scope or order, and any result may be a view of what it
    was made from.
    """
    above = ancestors(tree)
    binds = {statement: _bound(statement) for statement in above}
    defined = set().union(*binds.values())
    uses = {statement: _names(statement) & defined for statement in above}
    changing = {statement for statement in above if _may_change_things(statement, defined)}
    seeds = {*failed, *(statement for statement in above if _is_setting(statement, defined))}
    kept: set[ast.stmt] = set()
    needed: set[str] = set()
    views: set[str] = set()
    before = None
    while before != (before := (len(kept), len(views))):
        for statement, parents in reversed(above.items()):
            if (
                statement in seeds
                or binds[statement] & needed
                or (statement in changing and uses[statement] & views)
                or (isinstance(statement, _JUMPS) and _steers(statement, parents, kept))
                or any(isinstance(parent, ast.ClassDef) and parent in kept for parent in parents)
            ):
                kept.update((statement, *parents))
                needed.update(*(uses[part] for part in (statement, *parents)))
        views |= needed
        for statement in above:
            if uses[statement] & views:
                views |= binds[statement]
    return kept


def _own_nodes(node: ast.AST) -> Iterator[ast.AST]:
    """A statement without the statements inside it."""
    yield node
    for child in ast.iter_child_nodes(node):
        if not isinstance(child, ast.stmt):
            yield from _own_nodes(child)


def _names(statement: ast.stmt) -> set[str]:
    loaded = {node.id for node in _own_nodes(statement) if isinstance(node, ast.Name)}
    return loaded | _bound(statement)


def _bound(statement: ast.stmt) -> set[str]:
    bound = set()
    for node in _own_nodes(statement):
        if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
            bound.add(node.id)
        elif isinstance(node, ast.arg):
            bound.add(node.arg)
        elif isinstance(node, (*_FUNCTIONS, ast.ClassDef)):
            bound.add(node.name)
    return bound


def _callees(statement: ast.stmt) -> list[str]:
    return [ast.unparse(node.func) for node in _own_nodes(statement) if isinstance(node, ast.Call)]


def _may_change_things(statement: ast.stmt, defined: set[str]) -> bool:
    for node in _own_nodes(statement):
        if isinstance(node, ast.keyword) and node.arg in ("out", "inplace"):
            return True
        if isinstance(node, ast.Subscript | ast.Attribute) and not isinstance(node.ctx, ast.Load):
            return True
    callees = _callees(statement)
    # Calling a module or the script's own function may change it, or its arguments.
    if any(name in defined or _MUTATING.fullmatch(name.rpartition(".")[2]) for name in callees):
        return True
    for_its_effect = isinstance(statement, ast.Expr) and callees and callees[0] != "print"
    return bool(for_its_effect) or isinstance(statement, ast.AugAssign)


def _is_setting(statement: ast.stmt, defined: set[str]) -> bool:
    """Such as torch.set_default_dtype(...) or torch.backends.mkldnn.enabled = False."""
    if isinstance(statement, ast.Assign):
        target = ast.unparse(statement.targets[0])
        return "." in target and re.split(r"\W", target)[0] not in defined | {""}
    called = _callees(statement)[:1] if isinstance(statement, ast.Expr) else []
    return any(_SETTING.search(name) and name.partition(".")[0] not in defined for name in called)


def _steers(jump: ast.stmt, parents: tuple[ast.stmt, ...], kept: set[ast.stmt]) -> bool:
    """Whether the loop or the function that `jump` belongs to is kept."""
    kinds = (ast.For, ast.While) if isinstance(jump, ast.Break | ast.Continue) else _FUNCTIONS
    owners = [parent for parent in parents if isinstance(parent, kinds)]
    return bool(owners) and owners[-1] in kept
